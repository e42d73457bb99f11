"""Pieces of long formulas that choose among values by arithmetic, since many devices lack SELECT."""

from __future__ import annotations

import math

import numpy as np

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ..builder import Builder
from .lookup import require_small
from .terms import Term


def floats(b: Builder, values: object) -> Term:
    """A float32 constant."""
    return Term(b, b.constant(np.array(values, np.float32)))


def cast(x: Term, like: Tensor) -> Term:
    """`x` in the type of `like`."""
    return Term(x.b, x.b.op(Op.CAST, x.tensor, like=like))


def gate(margin: Term) -> Term:
    """The lowest float where `margin` is negative, and the highest elsewhere. MINIMUM applies it."""
    return (margin.floor() + 0.5) * math.inf


def require_exact(b: Builder, count: int) -> None:
    """Refuse to count to `count` in floats, if the target's floats can't hold every number on the way."""
    require_small(count, "positions as floats", 2**11 if b.mapper.target.relaxed else 2**24)
