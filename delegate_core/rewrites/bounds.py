"""The least and the greatest value that a tensor of integers can hold, whatever the model's inputs are.

Bounds let int64 arithmetic run as int32, float32 carry integers, and checks of indexes be left out.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..graph.model import Node, Tensor
from .geometry import integer
from .rules import OpTable, require

Bounds: TypeAlias = tuple[int, int]

INT32: Bounds = (-(2**31), 2**31 - 1)
#: The integers of which float32 holds every one.
FLOAT32: Bounds = (-(2**24), 2**24)
WIDE_INTEGERS = ("int32", "int64")

#: Each is monotonic in both arguments, so its extremes lie at the corners of their bounds.
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "MAXIMUM": max,
    "MINIMUM": min,
}

#: Converters move positions through these as floats, which have bounds for as long as they stay whole.
_FLOAT_MOVES = frozenset(
    {"CONCATENATION", "EXPAND_DIMS", "PACK", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE"}
)

#: `rule(node, *inputs)` gives the bounds of every output, or a list with those of each.
RULES = OpTable()


def bounds_of(tensor: Tensor) -> Bounds:
    """The bounds of a constant, those that `resolve` found, or else the limits of the tensor's type.

    It raises `ValueError` for floats that may have fractions.
    """
    if tensor.dtype == "bool":
        return 0, 1
    if tensor.data is not None and tensor.data.size:
        require(tensor.dtype != "float32" or is_whole(tensor), "the constant has fractions")
        return int(tensor.data.min()), int(tensor.data.max())
    if tensor.bounds is not None:
        return tensor.bounds
    limits = np.iinfo(tensor.dtype)
    return limits.min, limits.max


def is_whole(tensor: Tensor) -> bool:
    """Whether a float tensor is known to hold only whole numbers."""
    data = tensor.data
    return (
        tensor.bounds is not None
        if data is None
        else bool((np.isfinite(data) & (data == np.rint(data))).all())
    )


def lies_within(inner: Bounds, outer: Bounds) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def spanning(*tensors: Tensor) -> Bounds:
    """The bounds of a tensor whose elements are taken from these."""
    lows, highs = zip(*map(bounds_of, tensors))
    return min(lows), max(highs)


def combined(op: str, x: Bounds, y: Bounds) -> Bounds:
    """The bounds of ADD, SUB, MUL, MAXIMUM, MINIMUM or FLOOR_DIV, if nothing overflows."""
    if op == "FLOOR_DIV" and y[0] <= 0 <= y[1]:
        largest = max(map(abs, x))
        return -largest, largest
    corners = list(itertools.starmap(_MONOTONIC.get(op, operator.floordiv), itertools.product(x, y)))
    return min(corners), max(corners)


def output_bounds(node: Node, inputs: Sequence[Tensor], output: Tensor) -> list[Bounds | None]:
    """The bounds of each output of a node that has a rule, given its last. None unless they fit in int32."""
    if output.dtype == "float32":
        if node.op == "CAST" or (node.op in _FLOAT_MOVES and any(x.bounds for x in inputs)):
            whole = RULES[node.op](node, *inputs)
            if lies_within(whole, INT32):
                return [whole if lies_within(whole, FLOAT32) else INT32]  # beyond that, they round
        return []
    if output.dtype not in WIDE_INTEGERS:
        return []
    found = RULES[node.op](node, *inputs)
    each = found if isinstance(found, list) else [found] * len(node.outputs)
    return [bounds if bounds and lies_within(bounds, INT32) else None for bounds in each]


@RULES.on("ADD SUB MUL MAXIMUM MINIMUM FLOOR_DIV DIV")
def arithmetic(node: Node, x: Tensor, y: Tensor) -> Bounds | None:
    if node.options.get("fused_activation_function", "NONE") != "NONE":
        return None
    if node.op != "DIV":
        return combined(node.op, bounds_of(x), bounds_of(y))
    low, high = combined("FLOOR_DIV", bounds_of(x), bounds_of(y))
    return low, high + (high < 0)  # it rounds towards zero


@RULES.on("FLOOR_MOD")
def remainder(node: Node, x: Tensor, y: Tensor) -> Bounds:
    low, high = bounds_of(y)
    return min(low + 1, 0), max(high - 1, 0)


@RULES.on("NEG ABS SIGN")
def signed(node: Node, x: Tensor) -> Bounds:
    low, high = bounds_of(x)
    if node.op == "SIGN":
        return min(max(low, -1), 1), min(max(high, -1), 1)
    return (-high, -low) if node.op == "NEG" else (0, max(-low, high))


@RULES.on(
    "BROADCAST_TO EXPAND_DIMS GATHER GATHER_ND MIRROR_PAD REDUCE_MAX REDUCE_MIN RESHAPE REVERSE_SEQUENCE "
    "REVERSE_V2 SLICE SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK"
)
def of_first(node: Node, x: Tensor, *others: Tensor) -> Bounds:
    return bounds_of(x)


@RULES.on("EMBEDDING_LOOKUP FILL SELECT SELECT_V2 SPLIT")
def of_all_but_first(node: Node, first: Tensor, *others: Tensor) -> Bounds:
    return spanning(*others)


@RULES.on("CONCATENATION PACK")
def of_all(node: Node, *parts: Tensor) -> Bounds | None:
    return spanning(*parts) if node.options.get("fused_activation_function", "NONE") == "NONE" else None


@RULES.on("CAST")
def cast(node: Node, x: Tensor) -> Bounds:
    return bounds_of(x)


@RULES.on("SUM CUMSUM")
def sums(node: Node, x: Tensor, axes: Tensor) -> Bounds:
    return combined("MUL", bounds_of(x), (0, x.size))


@RULES.on("ARG_MAX ARG_MIN")
def position(node: Node, x: Tensor, axis: Tensor) -> Bounds:
    return 0, x.shape[integer(axis)] - 1


@RULES.on("TOPK_V2")
def top_k(node: Node, x: Tensor, k: Tensor) -> list[Bounds | None]:
    return [bounds_of(x) if x.dtype in WIDE_INTEGERS else None, (0, x.shape[-1] - 1)]
