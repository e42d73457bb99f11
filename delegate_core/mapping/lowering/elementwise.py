"""Chooses how a function of each element is computed, by the type of its input."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...graph.model import Tensor
from ..builder import Builder
from . import int16_tables
from .broadcast import unary
from .int16_tables import Function
from .piecewise import piecewise
from .quantization import BYTES
from .terms import Term, evaluate

#: The ops whose int16 kernels interpolate in a table of their own, and those that share a fixed one.
_SAMPLED, _SQUASHED = ("EXP", "GELU", "LOG", "RSQRT"), ("LOGISTIC", "TANH")


def elementwise(
    b: Builder, x: Tensor, function: Function, formula: Callable[[Term], Term], *operation: Any
) -> Tensor:
    """The node's output, which is `function` of each element of `x`.

    It comes from the `operation`, given as a code and any further inputs, if that takes `x` as it is stored.
    Otherwise an 8-bit result is `piecewise`, an int16 one comes from a table if TFLite's does, and for the
    rest `formula` computes it in float32.
    """
    op, y = b.node.op, b.output
    ways = [lambda: unary(b, operation[0], x, *operation[1:], like=y)] if operation else []
    if x.dtype in BYTES:
        ways.append(lambda: piecewise(b, function, x, y))
    if x.dtype == "int16" and op in _SAMPLED:
        ways.append(lambda: int16_tables.by_table(b, x, lambda: int16_tables.sampled(function, x, y)))
    elif x.dtype == "int16" and op in _SQUASHED:
        ways.append(lambda: int16_tables.by_table(b, x, lambda: int16_tables.squashed(x, tanh=op == "TANH")))
    else:
        ways.append(lambda: evaluate(b, formula, x))
    return b.first(*ways)
