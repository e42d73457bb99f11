"""Slicing, joining, padding and repeating, for any rank and type and with the operations of any level."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from nnapi_py.codes import Op, OperandCode
from nnapi_py.spec import Operand, Shape

from ...graph.model import Tensor
from ..builder import Builder
from ..carriers import carried
from ..operands import MAX_RANK
from ..refusal import Kind, Unsupported
from .axes import around, transpose
from .broadcast import binary, broadcast_to, limits_like, zeros
from .lookup import MAX_GENERATED, rearranged, require_small, take_along_axes
from .quantization import alike, requantize

T = TypeVar("T")

#: The most copies of a tensor that are joined where there is no TILE.
_MAX_COPIES = 64


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def by_axes(
    b: Builder, x: Tensor, changes: Sequence[T], none: T, apply: Callable[[Tensor, Sequence[T]], Tensor]
) -> Tensor:
    """`apply(x, changes)` with a change or `none` for each axis. Above rank 4, one axis changes at a time."""
    axes = [axis for axis, change in enumerate(changes) if change != none]
    if axes and x.rank <= MAX_RANK:
        return apply(x, changes)
    shape = x.shape
    for axis in axes:
        x = apply(b.reshape(x, around(shape, axis)), (none, changes[axis], none))
        shape = _resized(shape, axis, x.shape[1])
    return b.reshape(x, shape)


def permute(b: Builder, x: Tensor, order: Sequence[int]) -> Tensor:
    """`x` with its axes in another order."""
    return rearranged(b, x, lambda x: transpose(b, x, order), lambda array: array.transpose(order))


def sliced(b: Builder, x: Tensor, slices: Sequence[slice]) -> Tensor:
    """`x[slices]`, with a slice for each axis."""
    ranges = [range(size)[part] for size, part in zip(x.shape, slices)]
    changes = [None if part == range(size) else part for size, part in zip(x.shape, ranges)]
    if id(x) in b.joined and (parts := _parts_within(b, b.joined[id(x)][1], changes)):
        return concatenate(b, parts, 0)

    def apply(x: Tensor, changes: Sequence[range | None]) -> Tensor:
        parts = [range(size) if part is None else part for size, part in zip(x.shape, changes)]
        begin = [part.start for part in parts]
        steps = [part.step if len(part) > 1 else 1 for part in parts]
        end = [start + step * len(part) for start, step, part in zip(begin, steps, parts)]
        to_front = sum(1 << axis for axis, stop in enumerate(end) if stop < 0)
        ways = [lambda: b.op(Op.STRIDED_SLICE, x, begin, end, steps, 0, to_front, 0)]
        if set(steps) == {1}:
            ways.insert(0, lambda: b.op(Op.SLICE, x, begin, [len(part) for part in parts]))
        return b.first(*ways, lambda: take_along_axes(b, x, changes), lambda: _split_off(b, x, changes))

    return rearranged(b, x, lambda x: by_axes(b, x, changes, None, apply), lambda array: array[(*slices,)])


def _parts_within(b: Builder, parts: Sequence[Tensor], ranges: Sequence[range | None]) -> list[Tensor]:
    """The parts of a concatenation that a slice of its first axis keeps, or none if it cuts a computed one.

    An unrolled loop slices and joins its list of results in each round. This way the list is joined once.
    """
    kept, *others = ranges
    if not kept or kept.step != 1 or any(each is not None for each in others):
        return []
    found, offset = [], 0
    for x in parts:
        start, stop = max(kept.start - offset, 0), min(kept.stop - offset, x.shape[0])
        offset += x.shape[0]
        if stop - start == x.shape[0]:
            found.append(x)
        elif start < stop:
            if x.data is None:
                return []
            found.append(b.constant(x.data[start:stop], x.scale, x.zero_point))
    return found


def _split_off(b: Builder, x: Tensor, ranges: Sequence[range | None]) -> Tensor:
    """Split each axis into equal pieces, and join those that lie in its range."""
    for axis, kept in enumerate(ranges):
        if kept is not None:
            size = math.gcd(x.shape[axis], kept.start, len(kept)) if kept.step == 1 else 1
            require_small(x.shape[axis] // size, "pieces", _MAX_COPIES)
            pieces = b.ops(Op.SPLIT, x, axis, x.shape[axis] // size)
            x = concatenate(b, [pieces[index // size] for index in kept[::size]], axis)
    return x


def part(b: Builder, x: Tensor, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
    """`x` sliced along one axis."""
    return sliced(b, x, [slice(start, stop, step) if i == axis else slice(None) for i in range(x.rank)])


def split(b: Builder, x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    """`x` in parts of these sizes along an axis."""

    def equal_parts() -> list[Tensor]:
        view, along = (x, axis) if x.rank <= MAX_RANK else (b.reshape(x, around(x.shape, axis)), 1)
        parts = b.ops(Op.SPLIT, view, along, len(sizes))
        return [b.reshape(each, _resized(x.shape, axis, sizes[0])) for each in parts]

    def slices() -> list[Tensor]:
        stops = np.cumsum(sizes).tolist()
        return [part(b, x, axis, stop - size, stop) for size, stop in zip(sizes, stops)]

    return b.first(equal_parts, slices) if len(sizes) > 1 and len(set(sizes)) == 1 else slices()


def unstack(b: Builder, x: Tensor, axis: int) -> list[Tensor]:
    """The slices of `x` along an axis, without that axis."""
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [b.reshape(each, shape) for each in split(b, x, axis, [1] * x.shape[axis])]


def concatenate(b: Builder, xs: Sequence[Tensor], axis: int, like: Tensor | None = None) -> Tensor:
    """`xs` joined along an axis. Quantised ones are rescaled if `like` is stored in another way."""
    if len({_resized(x.shape, axis, 0) for x in xs}) > 1 or any(x.rank <= axis for x in xs):
        shapes = " and ".join(str(list(x.shape)) for x in xs)
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_SIZE, f"{shapes} can't be joined along axis {axis}")
    shape = _resized(xs[0].shape, axis, sum(x.shape[axis] for x in xs))

    def join(*xs: Tensor, like: Tensor | None = None) -> Tensor:
        if len(xs) == 1 and like is None:
            return xs[0]
        views = xs if len(shape) <= MAX_RANK else [b.reshape(x, around(x.shape, axis)) for x in xs]
        along = axis if len(shape) <= MAX_RANK else 1
        ways = [lambda: b.op(Op.CONCATENATION, *views, along, like=like or xs[0])]
        if like is None:
            ways += [lambda: _overlaid(b, views, along), lambda: _packed(b, views, along)]
        return b.reshape(b.first(*ways), shape)

    if like is not None and like.quantized and not all(alike(b, x, like) for x in xs):
        return b.first(
            lambda: join(*xs, like=like),
            lambda: carried(b, join, *(requantize(b, x, like, nearest=True) for x in xs)),
        )
    if axis:
        return carried(b, join, *xs)
    parts = [part for x in xs for part in b.joined.get(id(x), (x, [x]))[1]]
    result = b.first(lambda: carried(b, join, *parts), lambda: carried(b, join, *xs))
    b.joined[id(result)] = result, parts
    return result


def _packed(b: Builder, xs: Sequence[Tensor], axis: int) -> Tensor:
    """Parts of one shape are stacked, and the new axis is merged with the next."""
    if len({x.shape for x in xs}) > 1:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_SIZE, "the parts differ in size")
    before = math.prod(xs[0].shape[:axis])
    return b.op(Op.PACK, 1, *(b.reshape(x, (before, x.size // before)) for x in xs))


def _overlaid(b: Builder, xs: Sequence[Tensor], axis: int) -> Tensor:
    """Stretch each part over the whole axis, and keep it where it belongs. The constant ones go together."""
    sizes = [x.shape[axis] for x in xs]
    shape, like = _resized(xs[0].shape, axis, sum(sizes)), xs[0]
    require_small(shape[axis], "flags")
    owners = np.repeat(range(len(xs)), sizes).reshape(-1, *(1,) * (len(shape) - axis - 1))
    is_float = like.dtype.startswith("float")
    result = None
    if any(x.data is not None for x in xs):
        require_small(math.prod(shape), "constants")
        blank = zeros(b, (), like) if is_float else limits_like(b, like, np.array(False))
        filler = b.value(blank, "the filler")
        blocks = [np.broadcast_to(filler if x.data is None else x.data, x.shape) for x in xs]
        result = b.constant(np.concatenate(blocks, axis), like.scale, like.zero_point)
    for position, x in enumerate(xs):
        if x.data is not None:
            continue
        if sizes[position] > 1:
            nearest = np.clip(np.arange(shape[axis]) - sum(sizes[:position]), 0, sizes[position] - 1)
            x = take_along_axes(b, x, [None] * axis + [nearest.tolist()])
        if is_float:
            require_small(math.prod(shape), "flags")
            own, x = b.constant(np.broadcast_to(owners == position, shape)), broadcast_to(b, x, shape)
            result = x if result is None else b.op(Op.SELECT, own, x, result)
        else:
            x = binary(b, Op.MINIMUM, x, limits_like(b, like, owners == position), like=like)
            result = x if result is None else binary(b, Op.MAXIMUM, x, result, like=like)
    assert result is not None
    return result


def stack(b: Builder, xs: Sequence[Tensor], axis: int, like: Tensor | None = None) -> Tensor:
    """`xs` joined along a new axis."""
    first = xs[0].shape
    shape = (*first[:axis], len(xs), *first[axis:])

    def joined() -> Tensor:
        views = xs if axis < len(first) else [b.reshape(x, (*first, 1)) for x in xs]
        return b.reshape(concatenate(b, views, axis, like), shape)

    if 0 < len(first) < MAX_RANK:
        return b.first(lambda: b.op(Op.PACK, axis, *xs, like=like), joined)
    return joined()


def tile(b: Builder, x: Tensor, counts: Sequence[int]) -> Tensor:
    """`x` repeated as often as `counts` says for each axis."""

    def copies(x: Tensor, counts: Sequence[int]) -> Tensor:
        for axis, count in enumerate(counts):
            require_small(count, "copies", _MAX_COPIES)
            x = concatenate(b, [x] * count, axis)
        return x

    def gathered(x: Tensor, counts: Sequence[int]) -> Tensor:
        require_small(max(size * count for size, count in zip(x.shape, counts)), "indexes")
        indexes = [None if count == 1 else [*range(size)] * count for size, count in zip(x.shape, counts)]
        return take_along_axes(b, x, indexes)

    def apply(x: Tensor, counts: Sequence[int]) -> Tensor:
        return b.first(
            lambda: b.op(Op.TILE, x, list(counts)), lambda: copies(x, counts), lambda: gathered(x, counts)
        )

    return rearranged(b, x, lambda x: by_axes(b, x, counts, 1, apply), lambda array: np.tile(array, counts))


def stored_zero(b: Builder, like: Tensor) -> Tensor:
    """One element of zero bytes, with which TFLite clears a tensor whatever its zero point."""
    b.operand(like)  # refuses the types that numpy lacks
    return b.constant(np.zeros((), like.dtype), like.scale, like.zero_point)


def filled(b: Builder, value: Tensor, shape: Shape) -> Tensor:
    """A tensor of `shape` that holds the one element of `value` throughout."""
    b.operand(value)  # refuses the types that numpy lacks
    if value.data is not None and np.prod(shape) <= MAX_GENERATED:
        return b.constant(np.broadcast_to(value.data.reshape(()), shape), value.scale, value.zero_point)
    return tile(b, b.reshape(value, (1,) * len(shape)), shape)


def require_defined_padding(b: Builder, x: Tensor) -> None:
    """Before level 3, NNAPI does not say what value pads a quantised tensor."""
    if b.level < 3 and b.operand(x).scale:
        raise Unsupported(Kind.UNSUPPORTED_ANDROID_VERSION, f"padding {x.dtype} needs feature level 3")


def pad(b: Builder, x: Tensor, amounts: Sequence[tuple[int, int]], value: Tensor) -> Tensor:
    """`x` with so many elements before and after each axis. `value` is one element, stored as `x` is."""

    def native(x: Tensor, amounts: Sequence[tuple[int, int]], value: Tensor) -> Tensor:
        require_defined_padding(b, x)
        b.value(value, "the pad value")
        operand = b.operand(value)
        number = operand.value.item()
        scalar = Operand(OperandCode.FLOAT16, value=number) if x.dtype == "float16" else number
        ways = [lambda: b.op(Op.PAD_V2, x, amounts, scalar)]
        if number == operand.zero_point:
            ways.insert(0, lambda: b.op(Op.PAD, x, amounts))
        return b.first(*ways)

    def joined(x: Tensor, amounts: Sequence[tuple[int, int]], value: Tensor) -> Tensor:
        for axis, sizes in enumerate(amounts):
            before, after = ([filled(b, value, _resized(x.shape, axis, n))] if n else [] for n in sizes)
            x = concatenate(b, [*before, x, *after], axis)
        return x

    def move(x: Tensor, value: Tensor) -> Tensor:
        def apply(x: Tensor, amounts: Sequence[tuple[int, int]]) -> Tensor:
            return b.first(lambda: native(x, amounts, value), lambda: joined(x, amounts, value))

        return by_axes(b, x, amounts, (0, 0), apply)

    return carried(b, move, x, value)
