"""Elementwise operations on tensors of any rank, with numpy's broadcasting."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nnapi_py.codes import Activation, Op
from nnapi_py.spec import Array, Extension, Shape

from ...graph.model import Tensor
from ...rewrites import geometry
from ..builder import Builder
from ..carriers import SMALL, bools_or_numbers, carried
from ..operands import MAX_RANK
from ..refusal import Kind, Unsupported, or_refuse
from .axes import around, merged, runs, widened
from .lookup import require_small, take_along_axes

_MAX_ZEROS = 2**22


def common_shape(*shapes: Shape) -> Shape:
    """The shape that all of `shapes` broadcast to."""
    return or_refuse(geometry.broadcast, *shapes)


def zeros(b: Builder, shape: Shape, like: Tensor) -> Tensor:
    """A constant that is zero in real terms, with the type and quantisation of `like`."""
    b.operand(like)  # refuses the types that numpy lacks
    require_small(math.prod(shape), "zeros", _MAX_ZEROS)
    return b.constant(np.full(shape, like.zero_point, like.dtype), like.scale, like.zero_point)


def require_within_float32(x: Tensor, count: int = 1) -> None:
    """Refuse a quantised tensor if the sum of `count` of its real values could overflow float32."""
    if x.scale and x.dtype in ("uint8", "int8", "int16"):
        limits = np.iinfo(x.dtype)
        steps = max(limits.max - x.zero_point, x.zero_point - limits.min)
        if x.scale * steps * count > float(np.finfo(np.float32).max):
            raise Unsupported(Kind.UNSUPPORTED_QUANTIZATION_PARAMETERS, f"{x.name!r} reaches beyond float32")


def limits_like(b: Builder, like: Tensor, greatest: Array) -> Tensor:
    """A constant stored as `like` is: the greatest value where a flag is set, else the least."""
    b.operand(like)  # refuses the types that numpy lacks
    if like.dtype == "bool":
        return b.constant(greatest)
    require_within_float32(like)  # Android's MINIMUM and MAXIMUM pass quantised values through it
    limits = np.iinfo("int32" if like.dtype == "int64" else like.dtype)
    data = np.where(greatest, limits.max, limits.min).astype(limits.dtype)
    return b.constant(data, like.scale, like.zero_point)


def unary(b: Builder, code: int | Extension, x: Tensor, *rest: Any, like: Tensor | None = None) -> Tensor:
    """An operation whose result has the shape of `x`."""
    return b.reshape(b.op(code, x, *rest, like=like), x.shape)


def binary(
    b: Builder, code: int | Extension, x: Tensor, y: Tensor, *rest: Any, like: Tensor | None = None
) -> Tensor:
    """An operation that broadcasts `x` against `y`."""
    shape = common_shape(x.shape, y.shape)
    if len(shape) > MAX_RANK:
        x, y = _within_rank(b, x, y, shape)
    return b.reshape(b.op(code, x, y, *rest, like=like), shape)


def _within_rank(b: Builder, x: Tensor, y: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
    """Views of `x` and `y` whose operands broadcast as the tensors do."""
    shapes = widened(x.shape, len(shape)), widened(y.shape, len(shape))
    labels = [(first == 1, second == 1) for first, second in zip(*shapes)]
    leading = len(shape) - MAX_RANK + 1
    if len(runs(shape[:leading], labels)) <= 1:  # the axes that operands merge anyway
        return b.reshape(x, shapes[0]), b.reshape(y, shapes[1])
    groups = runs(shape, labels)
    if len(groups) > MAX_RANK:
        return broadcast_to(b, x, shape), broadcast_to(b, y, shape)
    return b.reshape(x, merged(shapes[0], groups)), b.reshape(y, merged(shapes[1], groups))


def broadcast_to(b: Builder, x: Tensor, shape: Shape) -> Tensor:
    """`x` repeated along the axes on which it has size 1 and `shape` does not."""
    if common_shape(x.shape, shape) != shape:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_SIZE, f"{list(x.shape)} can't grow to {list(shape)}")
    if x.data is not None and x.channels is None and x.size < np.prod(shape) <= SMALL:
        return b.constant(np.broadcast_to(x.data, shape), x.scale, x.zero_point)
    current = widened(x.shape, len(shape))
    if current == shape:
        return b.first(lambda: b.reshape(x, shape), lambda: _repeat(b, x, (1,) * len(shape)))
    if len(shape) <= MAX_RANK:
        return _repeat(b, x, tuple(want // have for want, have in zip(shape, current)))
    for run in runs(shape, [size == 1 for size in current]):
        if current[run[0]] == 1:
            start, stop = run[0], run[-1] + 1
            x = _repeat(b, b.reshape(x, around(current, start, stop)), (1, around(shape, start, stop)[1], 1))
            current = current[:start] + shape[start:stop] + current[stop:]
    return b.reshape(x, shape)


def _repeat(b: Builder, x: Tensor, counts: Shape) -> Tensor:
    """`x` repeated along axes of size 1. Where TILE won't do, an idle operation broadcasts it."""
    shape = widened(x.shape, len(counts))

    def gathered(x: Tensor) -> Tensor:
        return take_along_axes(b, b.reshape(x, shape), [None if n == 1 else [0] * n for n in counts])

    def lowest(x: Tensor) -> Tensor:
        require_small(math.prod(counts), "constants", _MAX_ZEROS)
        return limits_like(b, x, np.zeros(counts, bool))

    def move(x: Tensor) -> Tensor:
        ways = [lambda: b.op(Op.TILE, b.reshape(x, shape), counts)]
        if not x.dtype.startswith("float"):  # these would lose an infinity or NaN
            ways += [
                lambda: b.op(Op.MAXIMUM, x, lowest(x), like=x),
                lambda: b.op(Op.ADD, x, zeros(b, counts, x), Activation.NONE, like=x),
            ]
        return b.first(*ways, lambda: gathered(x))

    if x.dtype != "bool":
        return carried(b, move, x)
    return bools_or_numbers(
        b, lambda: b.op(Op.LOGICAL_OR, x, zeros(b, counts, x)), lambda: carried(b, move, x)
    )
