"""Recipes for the operations that move, join, cut and look up elements."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import Shape
from nnapi_py.table.checks import ZERO_POINTS
from nnapi_py.table.ops.lookup import Projection
from nnapi_py.table.ops.slicing import MirrorMode

from .draft import Draft, recipe
from .focus import Sizes


def divisor(op: Draft, size: int, most: float = math.inf) -> int:
    """A number up to `most` that divides `size`."""
    small = [number for number in range(1, math.isqrt(size) + 1) if size % number == 0]
    return op.pick([number for number in sorted({*small, *(size // n for n in small)}) if number <= most])


def _growth(op: Draft, shape: Shape, usual: int) -> list[list[int]]:
    """Elements to add before and after each axis, few enough that the result stays about as large."""
    pairs = [[op.unusual(usual + 1, 4, 5, 9, 18) - 1 for _ in range(2)] for _ in shape]
    for axis in np.argsort(shape):
        if math.prod(size + sum(pair) for size, pair in zip(shape, pairs)) > 2 * math.prod(shape) + 20_000:
            pairs[axis] = [0, 0]
    return pairs


@recipe(Op.RESHAPE)
def reshape(op: Draft) -> None:
    left, sizes = math.prod(op.lead("x").shape), []
    for _ in range(op.pick(op.ranks("x")) - 1):
        sizes.append(divisor(op, left))
        left //= sizes[-1]
    sizes.append(left)
    if op.flag():
        sizes[op.axis(len(sizes))] = -1
    op.set(shape=sizes)


@recipe(Op.SQUEEZE)
def squeeze(op: Draft) -> None:
    shape = op.lead("x", tuple(op.pick((1, size)) for size in op.shape(op.ranks("x")))).shape
    axes = [axis - len(shape) * op.flag() for axis, size in enumerate(shape) if size == 1 and op.flag()]
    if axes:
        op.set(axes=axes)


@recipe(Op.EXPAND_DIMS)
def expand_dims(op: Draft) -> None:
    op.set(axis=op.axis(len(op.lead("x").shape) + 1))


@recipe(Op.TRANSPOSE)
def transpose(op: Draft) -> None:
    axes = list(range(len(op.lead("x").shape)))
    if len(axes) != 2 or op.flag():
        op.set(perm=[axes.pop(op.number(0, len(axes) - 1)) for _ in range(len(axes))])


@recipe(Op.CONCATENATION)
def concatenation(op: Draft) -> None:
    first = op.lead("xs")
    axis = op.number(0, len(first.shape) - 1)
    like = None if op.flag(3) else first.operand
    layer = math.prod(first.shape) // first.shape[axis]
    count = op.unusual(3, 4, 5, 8, 9, 16, 17, 33, 70, most=max(Sizes.TILED.value // layer, 1))
    for _ in range(count):
        shape = *first.shape[:axis], op.size(3, layer * count), *first.shape[axis + 1 :]
        op.tensor("xs", shape, like=like)
    if like:
        op.output_like["y"] = like
    op.set(axis=axis)


@recipe(Op.PACK)
def pack(op: Draft) -> None:
    first = op.lead("xs")
    for _ in range(op.unusual(3, 5, 9, 17, 33, most=max(Sizes.BULKY.value // math.prod(first.shape), 2)) - 1):
        op.tensor("xs", first.shape, like=first.operand)
    op.output_like["y"] = first.operand
    op.set(axis=op.number(0, len(first.shape)))


@recipe(Op.TILE)
def tile(op: Draft) -> None:
    shape = op.lead("x", op.shape(op.ranks("x"), cost=4)).shape
    multiples: list[int] = []
    for _ in shape:
        multiples.append(op.size(3 if len(shape) < 3 else 2, math.prod((*shape, *multiples))))
    op.set(multiples=multiples)


@recipe(Op.CHANNEL_SHUFFLE)
def channel_shuffle(op: Draft) -> None:
    sizes = list(op.shape(op.ranks("x"), cost=4))
    axis = op.axis(len(sizes))
    sizes[axis] *= op.pick((1, 6, 4))
    shape = op.lead("x", tuple(sizes), ranks=[len(sizes)]).shape
    op.set(axis=axis, groups=divisor(op, shape[axis]))


@recipe(Op.FILL)
def fill(op: Draft) -> None:
    op.data("shape", op.shape(range(1, 5)))
    op.set(value=op.pick((3, -7, 0, 100)))


@recipe(Op.SLICE)
def slice_(op: Draft) -> None:
    shape = op.lead("x").shape
    begin = [op.number(0, size - 1) for size in shape]
    op.set(begin=begin, size=[op.number(0, size - at) or -1 for size, at in zip(shape, begin)])


@recipe(Op.STRIDED_SLICE)
def strided_slice(op: Draft) -> None:
    begins, ends, strides = [], [], []
    masks = dict.fromkeys(("begin_mask", "end_mask", "shrink_axis_mask"), 0)
    for axis, size in enumerate(op.lead("x").shape):
        stride, first = op.pick((1, 2, -1, -2, 1, 3, 5, -3)), op.number(0, size - 1)
        end = op.number(first + 1, size) if stride > 0 else op.number(0, first) - 1 - size
        if mask := op.pick((None, None, *masks)):
            masks[mask] |= 1 << axis
        if mask == "shrink_axis_mask":
            stride, end = 1, first + 1
        begins.append(first - size * op.flag(3))
        ends.append(end)
        strides.append(stride)
    op.set(begin=begins, end=ends, strides=strides, **masks)


@recipe(Op.SPLIT)
def split(op: Draft) -> None:
    shape = op.lead("x").shape
    axis = op.axis(len(shape))
    op.output_count = divisor(op, shape[axis], most=70)
    op.set(axis=axis, count=op.output_count)


@recipe(Op.REVERSE)
def reverse(op: Draft) -> None:
    x = op.lead("x")
    op.output_like["y"] = x.operand
    op.set(axis=[op.number(0, len(x.shape) - 1)])


@recipe(Op.PAD, Op.PAD_V2)
def pad(op: Draft) -> None:
    op.set(paddings=_growth(op, op.lead("x").shape, 2))
    op.set(value=op.pick((3, 0, *ZERO_POINTS.get(op.main, (-2,)))))


@recipe(Op.MIRROR_PAD)
def mirror_pad(op: Draft) -> None:
    shape, edge = op.lead("x").shape, op.setting("mode") == MirrorMode.REFLECT
    op.set(paddings=[[min(n, size - edge) for n in pair] for size, pair in zip(shape, _growth(op, shape, 2))])


def _indexes(op: Draft, name: str, size: int, shape: Shape) -> None:
    """Indexes below `size`. The highest one is common, since too few bits lose it first."""
    op.data(name, lambda: np.minimum(op.rng.integers(size + size // 4 + 1, size=shape), size - 1))


@recipe(Op.GATHER)
def gather(op: Draft) -> None:
    shape = op.lead("x").shape
    axis = op.axis(len(shape))
    op.set(axis=axis)
    layer = math.prod(shape) // shape[axis]
    count = op.size(6, layer)
    _indexes(op, "indices", shape[axis], (op.size(3, layer * count), count) if op.flag() else (count,))


@recipe(Op.EMBEDDING_LOOKUP)
def embedding_lookup(op: Draft) -> None:
    rows, *rest = op.lead("values").shape
    _indexes(op, "lookups", rows, (op.size(5, math.prod(rest)),))


@recipe(Op.HASHTABLE_LOOKUP)
def hashtable_lookup(op: Draft) -> None:
    rows, *rest = op.lead("values").shape
    keys = np.cumsum(op.rng.integers(1, 3, rows)) - 3
    op.data("keys", keys)
    op.data("lookups", partial(op.rng.integers, -3, keys[-1] + 2, op.size(5, math.prod(rest))))


@recipe(Op.LSH_PROJECTION)
def lsh_projection(op: Draft) -> None:
    rows = op.tensor("x", op.shape((1, 2, 3), cost=100, most=70)).shape[0]
    op.weights("hash", (op.number(1, 3), op.number(1, 4)))
    if op.setting("mode") == Projection.DENSE:
        op.tensor("weights", (rows,), 0.25, 2)


@recipe(Op.RANDOM_MULTINOMIAL)
def random_multinomial(op: Draft) -> None:
    """There are enough samples to judge their distribution. Seeds of 0 would ask for new draws each time."""
    op.tensor("x", (op.unusual(2, 5, 9), 1 + op.unusual(4, 16, 32, 300)))
    op.set(samples=1024, seeds=op.rng.integers(1, 1000, 2))
