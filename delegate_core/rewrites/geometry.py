"""TFLite's index arithmetic, for shape rules, folding and mappings. Bad arguments raise `ValueError`."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from nnapi_py.spec import Shape

from ..graph.model import Tensor
from ..graph.option_table import PADDING

#: The most values that a shape may depend on.
MAX_INTEGERS = 4096


def integers(tensor: Tensor) -> list[int]:
    """The values of a constant that holds sizes, axes or indexes, flattened."""
    data = tensor.data
    if data is None:
        raise ValueError(f"the values of {tensor.name!r} are known only at run time")
    if tensor.dtype not in ("int32", "int64", "int16", "int8") or tensor.sparsity or data.size > MAX_INTEGERS:
        raise ValueError(f"{tensor.name!r} is not a short list of integers")
    return data.ravel().tolist()


def integer(tensor: Tensor) -> int:
    """The value of a constant that holds one integer."""
    (value,) = integers(tensor)
    return value


def pairs(tensor: Tensor) -> list[tuple[int, int]]:
    """The (before, after) of each axis, from a constant of paddings or crops."""
    values = integers(tensor)
    if values and min(values) < 0:
        raise ValueError(f"{tensor.name!r} has a negative entry")
    return list(zip(values[::2], values[1::2], strict=True))


def axis_of(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes(values: Iterable[int], rank: int) -> tuple[int, ...]:
    """Axes counted from the front, in order, each once. A scalar has none, whatever is asked for."""
    return tuple(sorted({axis_of(axis, rank) for axis in values})) if rank else ()


def broadcast(first: Shape, *others: Shape) -> Shape:
    """The shape that these all broadcast to."""
    for other in others:
        if other != first:
            a, b = (1,) * (len(other) - len(first)) + first, (1,) * (len(first) - len(other)) + other
            if any(m != n and m != 1 and n != 1 for m, n in zip(a, b)):
                raise ValueError(f"shapes {list(first)} and {list(other)} don't broadcast")
            first = tuple([n if m == 1 else m for m, n in zip(a, b)])
    return first


@functools.lru_cache(maxsize=1024)
def output_size(scheme: str, size: int, window: int, stride: int, dilation: int = 1) -> int:
    """The length of one axis after a convolution or pooling with "SAME" or "VALID" padding."""
    if stride < 1 or dilation < 1 or window < 1:
        raise ValueError("a window, stride or dilation is below 1")
    if scheme == "VALID":
        size -= (window - 1) * dilation
    if size <= -2 * stride + 1:
        raise ValueError("the window is larger than the input")
    return max(0, (size + stride - 1) // stride)


def padding(scheme: str, size: int, window: int, stride: int, dilation: int = 1) -> tuple[int, int]:
    """What "SAME" or "VALID" adds before and after one axis. An odd element goes after."""
    reach = (output_size(scheme, size, window, stride, dilation) - 1) * stride + (window - 1) * dilation + 1
    total = max(0, reach - size)
    return total // 2, total - total // 2


def transpose_bias_options(custom_options: bytes) -> tuple[str, int, int]:
    """The padding, width stride and height stride of MediaPipe's Convolution2DTransposeBias: a C struct."""
    if len(custom_options) >= 12:
        code, stride_w, stride_h = struct.unpack_from("<Iii", custom_options)
        if code < len(PADDING.c_names) and (scheme := PADDING.c_names[code]) and min(stride_w, stride_h) > 0:
            return scheme, stride_w, stride_h
    raise ValueError("the custom options are not a padding and two strides")


class Slicing(NamedTuple):
    """The result is `x[slices].reshape(shape)`.

    There is a slice for each axis of `x`, with a start and a step. Its stop is None only where a negative
    step runs through index 0.
    """

    slices: tuple[slice, ...]
    shape: Shape


def plain_slices(shape: Shape, begin: Sequence[int], size: Sequence[int]) -> Slicing:
    """What SLICE takes. A size of -1 runs to the end."""
    slices = []
    for length, start, count in zip(shape, begin, size, strict=True):
        stop = length if count == -1 else start + count
        if not 0 <= start <= stop <= length:
            raise ValueError(f"{count} elements from {start} don't fit an axis of {length}")
        slices.append(slice(start, stop, 1))
    return Slicing(tuple(slices), tuple([part.stop - part.start for part in slices]))


def strided_slices(
    shape: Shape, begin: Sequence[int], end: Sequence[int], strides: Sequence[int], options: Mapping[str, Any]
) -> Slicing:
    """What STRIDED_SLICE takes, with all five masks and `offset` applied. An absent option is 0."""
    count = len(begin)
    ellipsis = options.get("ellipsis_mask", 0) & ((1 << count) - 1)
    added = options.get("new_axis_mask", 0) & ((1 << count) - 1) & ~ellipsis
    spare = len(shape) - (count - added.bit_count() - ellipsis.bit_count())
    # TFLite gives an ellipsis at least one axis, so one that stands for none is right only at the end.
    if spare < 0 or ellipsis.bit_count() > 1 or (not spare and 0 < ellipsis < 1 << (count - 1)):
        raise ValueError(f"the indexes and masks don't fit rank {len(shape)}")
    if options.get("offset") and (ellipsis or added or spare):
        raise ValueError("with `offset`, TFLite needs exactly one index for each axis")
    slices: list[slice] = []
    result: list[int] = []

    def take_whole(how_many: int) -> None:
        for length in shape[len(slices) : len(slices) + how_many]:
            slices.append(slice(0, length, 1))
            result.append(length)

    for position, entry in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << position
        if ellipsis & bit:
            take_whole(spare)
        elif added & bit:
            result.append(1)
        else:
            taken = _strided_range(shape[len(slices)], *entry, bit, options)
            stop = None if taken.stop < 0 else taken.stop
            slices.append(slice(taken.start, stop, taken.step) if taken else slice(0, 0, 1))
            if not options.get("shrink_axis_mask", 0) & bit:
                result.append(len(taken))
    take_whole(len(shape))
    return Slicing(tuple(slices), tuple(result))


def _strided_range(
    length: int, begin: int, end: int, stride: int, bit: int, options: Mapping[str, Any]
) -> range:
    first = None if options.get("begin_mask", 0) & bit else begin
    start = slice(first, None, stride).indices(length)[0]
    if options.get("shrink_axis_mask", 0) & bit:
        if stride < 0 or start >= length:
            raise ValueError(f"index {begin} with stride {stride} takes nothing from an axis of {length}")
        return range(start, start + 1)
    offset = options.get("offset")
    last = None if options.get("end_mask", 0) & bit else start + end if offset else end
    taken = range(*slice(first, last, stride).indices(length))
    if offset and len(taken) != len(range(0, end, stride)):
        raise ValueError(f"an offset of {end} from {start} doesn't fit an axis of {length}")
    return taken


def split_sizes(length: int, sizes: Sequence[int]) -> list[int]:
    """The sizes of SPLIT_V's parts, where one may be -1."""
    rest = length - sum(sizes) - 1
    filled = [rest if size == -1 else size for size in sizes]
    if sum(filled) != length or min(filled) < 0 or list(sizes).count(-1) > 1:
        raise ValueError(f"sizes {list(sizes)} don't add up to {length}")
    return filled
