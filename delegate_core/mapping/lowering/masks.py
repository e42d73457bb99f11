"""Comparisons, logic and selection: on bool tensors, or on the numbers 0 and 1 (see `carriers`)."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import Shape

from ...graph.model import Tensor
from ...rewrites.bounds import INT32, WIDE_INTEGERS, spanning
from ..builder import Builder
from ..carriers import as_mask, as_numbers, bools_or_numbers, bounded
from ..operands import MAX_RANK
from .axes import around, widened
from .broadcast import binary, broadcast_to, common_shape, limits_like, require_within_float32, unary
from .integers import Integers, numbered
from .lookup import take
from .moves import concatenate
from .quantization import alike, dequantize

#: The comparison that holds for the same operands in the other order.
_MIRRORED = {
    Op.LESS: Op.GREATER,
    Op.GREATER: Op.LESS,
    Op.LESS_EQUAL: Op.GREATER_EQUAL,
    Op.GREATER_EQUAL: Op.LESS_EQUAL,
}


def compare(b: Builder, code: Op, x: Tensor, y: Tensor) -> Tensor:
    """The mask of one of the six comparisons."""
    ways = [partial(binary, b, code, x, y)]
    if code in _MIRRORED:
        ways.append(partial(binary, b, _MIRRORED[code], y, x))
    else:
        opposite = Op.EQUAL if code == Op.NOT_EQUAL else Op.NOT_EQUAL
        ways.append(partial(lambda: unary(b, Op.LOGICAL_NOT, binary(b, opposite, x, y))))
    return bools_or_numbers(b, lambda: b.first(*ways), lambda: as_mask(b, holds(b, code, x, y).tensor))


def holds(b: Builder, code: Op, x: Tensor, y: Tensor) -> Integers:
    """1 where a comparison holds and 0 elsewhere, without any bool tensor."""
    if x.dtype == "bool":
        x, y = as_numbers(b, x), as_numbers(b, y)
    elif x.dtype not in WIDE_INTEGERS and not alike(b, x, y):
        x, y = dequantize(b, x), dequantize(b, y)
    if code in (Op.GREATER, Op.GREATER_EQUAL):
        code, x, y = _MIRRORED[code], y, x
    if code == Op.LESS:
        return _less(b, x, y)
    unequal = _less(b, y, x) if code == Op.LESS_EQUAL else _less(b, x, y).at_least(_less(b, y, x))
    if not x.dtype.startswith("float"):
        return unequal if code == Op.NOT_EQUAL else 1 - unequal
    result = (_is_number(b, x).at_most(_is_number(b, y)) - unequal).known_within(0, 1)
    return 1 - result if code == Op.NOT_EQUAL else result


def _less(b: Builder, x: Tensor, y: Tensor) -> Integers:
    """Integers are clamped to within 1 of each other, so that their difference can't overflow."""
    if x.dtype not in WIDE_INTEGERS:
        return _second_is_larger(b, x, y)
    low, high = Integers(b, x), Integers(b, y)
    if x.data is not None:
        return (high.clamped(low, low.at_most(INT32[1] - 1) + 1) - low).known_within(0, 1)
    return (high - low.clamped(high.at_least(INT32[0] + 1) - 1, high)).known_within(0, 1)


def _second_is_larger(b: Builder, x: Tensor, y: Tensor) -> Integers:
    """ARGMAX over a pair compares any type, infinities included, and gives a number."""
    shape = common_shape(x.shape, y.shape)
    view = shape if 0 < len(shape) < MAX_RANK else (math.prod(shape[:-2]), *shape[-2:])
    pair = [b.reshape(broadcast_to(b, each, shape), (1, *view)) for each in (x, y)]
    return Integers(b, b.op(Op.ARGMAX, concatenate(b, pair, 0), 0)).known_within(0, 1).reshaped(shape)


def _is_number(b: Builder, x: Tensor) -> Integers:
    """0 for NaN, and 1 for any other float."""
    if x.data is not None:
        return Integers(b, ~np.isnan(x.data))
    return _second_is_larger(b, b.constant(np.array(-1, x.dtype)), unary(b, Op.ABS, x))


def negation(b: Builder, mask: Tensor) -> Tensor:
    """LOGICAL_NOT."""

    def on_bools() -> Tensor:
        return b.first(
            lambda: unary(b, Op.LOGICAL_NOT, mask), lambda: unary(b, Op.EQUAL, mask, np.zeros(1, bool))
        )

    return bools_or_numbers(b, on_bools, lambda: as_mask(b, (1 - _numbers(b, mask)).tensor))


def connect(b: Builder, code: Op, x: Tensor, y: Tensor) -> Tensor:
    """LOGICAL_AND or LOGICAL_OR."""

    def on_numbers() -> Tensor:
        extreme = Integers.at_most if code == Op.LOGICAL_AND else Integers.at_least
        return as_mask(b, extreme(_numbers(b, x), _numbers(b, y)).tensor)

    return bools_or_numbers(b, lambda: binary(b, code, x, y), on_numbers)


def _numbers(b: Builder, mask: Tensor) -> Integers:
    return Integers(b, as_numbers(b, mask))


def select(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` where `condition` holds and `y` elsewhere. All three broadcast."""
    if x.dtype == "bool":
        others = connect(b, Op.LOGICAL_AND, negation(b, condition), y)
        return connect(b, Op.LOGICAL_OR, connect(b, Op.LOGICAL_AND, condition, x), others)
    shape = common_shape(condition.shape, x.shape, y.shape)

    def on_bools() -> Tensor:
        require_within_float32(x)  # Android's SELECT passes quantised values through it
        return unary(b, Op.SELECT, *(broadcast_to(b, t, shape) for t in (condition, x, y)), like=x)

    return bools_or_numbers(b, on_bools, lambda: choose(b, _numbers(b, condition), x, y))


def choose(b: Builder, flags: Integers, x: Tensor, y: Tensor) -> Tensor:
    """`x` where `flags` is 1 and `y` where it is 0, without SELECT.

    Nothing is multiplied, since an infinity or NaN that is not chosen must leave no trace.
    """
    shape = common_shape(flags.tensor.shape, x.shape, y.shape)

    def from_pair() -> Tensor:
        pair = concatenate(b, [b.reshape(y, (1,)), b.reshape(x, (1,))], 0)
        return b.reshape(take(b, pair, flags.tensor, 0), shape)

    varying = [axis for axis, size in enumerate(widened(flags.tensor.shape, len(shape))) if size > 1] or [0]
    spans = (varying[0], varying[-1] + 1), (0, len(shape))
    ways = [partial(_gathered, b, flags, x, y, shape, *span) for span in spans]
    if not x.dtype.startswith("float"):
        ways.insert(0, partial(_gated, b, flags, x, y))
    result = b.first(from_pair, *ways) if x.size == y.size == 1 else b.first(*ways)
    return bounded(b, result, spanning(x, y)) if x.dtype in WIDE_INTEGERS else result


def _gated(b: Builder, flags: Integers, x: Tensor, y: Tensor) -> Tensor:
    """Lower each side to the least value of its type where it is not chosen, and take the larger side."""
    sides = [
        binary(b, Op.MINIMUM, side, take(b, limits_like(b, x, np.array(opens)), flags.tensor, 0), like=x)
        for side, opens in ((x, [False, True]), (y, [True, False]))
    ]
    return binary(b, Op.MAXIMUM, *sides, like=x)


def _gathered(
    b: Builder, flags: Integers, x: Tensor, y: Tensor, shape: Shape, start: int, stop: int
) -> Tensor:
    """Join the two sides, and gather from them. `flags` varies only along the axes from `start` to `stop`."""
    before, _, after = around(shape, start, stop)
    parts, places, count = [], [], 0
    for side in (y, x) if y.size <= x.size else (x, y):
        own = widened(side.shape, len(shape))[start:stop]
        size = math.prod(own)
        whole = broadcast_to(b, side, shape[:start] + own + shape[stop:])
        parts.append(b.reshape(whole, (size,) if before == after == 1 else (before, size, after)))
        places.append(numbered(b, own + (1,) * len(shape[stop:]), count))
        count += size
    # The second part's places are the larger ones, so a gate of 0 leaves those of the first.
    gate = flags.picking([0, count] if y.size <= x.size else [count, 0])
    indexes, axis = places[1].at_most(gate).at_least(places[0]), parts[0].rank // 2
    return b.reshape(take(b, concatenate(b, parts, axis), indexes.tensor, axis), shape)


def indicator(b: Builder, condition: Tensor, dtype: str) -> Tensor:
    """1 where `condition` holds and 0 elsewhere."""
    if dtype == "int32":
        return as_numbers(b, condition)
    return select(b, condition, b.constant(np.ones((), dtype)), b.constant(np.zeros((), dtype)))
