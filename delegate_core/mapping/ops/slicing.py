"""Ops that take parts of a tensor by position."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ...rewrites import geometry
from ..builder import Builder
from ..lowering import moves
from ..lowering.axes import axis_of, integer, integers
from ..lowering.in_float import picks_elements
from ..lowering.integers import Integers, numbered
from ..lowering.lookup import take
from ..operands import MAX_RANK
from ..refusal import Kind, Unsupported, or_refuse
from ..registry import Mappings

mappings = Mappings(builtin=False)


@mappings.maps("SLICE", version=8, integers=True, indexes=[1])
@picks_elements
def plain_slice(b: Builder, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    if begin.data is None:
        return _slice_anywhere(
            b, x, b.reshape(begin, (x.rank,)), integers(b, size, "the slice's size", x.rank)
        )
    bounds = integers(b, begin, "the slice's begin"), integers(b, size, "the slice's size")
    return moves.sliced(b, x, or_refuse(geometry.plain_slices, x.shape, *bounds).slices)


def _slice_anywhere(b: Builder, x: Tensor, begin: Tensor, sizes: Sequence[int]) -> Tensor:
    """Each axis that is cut is gathered. A slice that leaves `x` fails the execution, as in TFLite."""
    room = np.subtract(x.shape, sizes)
    if min(*sizes, 1) < 1 or room.min(initial=0) < 0:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_SIZE, f"a slice of {sizes} doesn't fit {list(x.shape)}")
    starts = Integers(b, begin).checked_each(room + 1).tensor
    for axis in np.flatnonzero(room).tolist() or range(x.rank)[:1]:  # with no room, only for the check
        start = Integers(b, moves.part(b, starts, 0, axis, axis + 1))
        x = take(b, x, (start + numbered(b, (sizes[axis],))).tensor, axis)
    return x


@mappings.maps("STRIDED_SLICE", version=8, integers=True)
@picks_elements
def strided_slice(
    b: Builder,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
    offset: bool,
) -> Tensor:
    bounds = [integers(b, bound, "the slice's bound") for bound in (begin, end, strides)]
    slicing = or_refuse(geometry.strided_slices, x.shape, *bounds, b.node.options)
    return b.reshape(moves.sliced(b, x, slicing.slices), slicing.shape)


@mappings.maps("SPLIT", version=5, integers=True)
@picks_elements
def split(b: Builder, axis: Tensor, x: Tensor, *, num_splits: int) -> list[Tensor]:
    along = axis_of(integer(b, axis, "the axis"), x.rank)
    sizes = [x.shape[along] // max(num_splits, 1)] * len(b.outputs)
    return moves.split(b, x, along, or_refuse(geometry.split_sizes, x.shape[along], sizes))


@mappings.maps("SPLIT_V", version=3, ignores=["num_splits"], integers=True)
@picks_elements
def split_by_sizes(b: Builder, x: Tensor, sizes: Tensor, axis: Tensor) -> list[Tensor]:
    along = axis_of(integer(b, axis, "the axis"), x.rank)
    lengths = or_refuse(geometry.split_sizes, x.shape[along], integers(b, sizes, "the sizes"))
    return moves.split(b, x, along, lengths)


@mappings.maps("UNPACK", version=6, ignores=["num"], integers=True)
@picks_elements
def unpack(b: Builder, x: Tensor, *, axis: int) -> list[Tensor]:
    return moves.unstack(b, x, axis_of(axis, x.rank))


@mappings.maps("REVERSE_V2", version=4, integers=True)
@picks_elements
def reverse(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    chosen = or_refuse(geometry.axes, integers(b, axes, "the axes"), x.rank)
    slices = [slice(None, None, -1 if axis in chosen else 1) for axis in range(x.rank)]
    if len(chosen) == 1 and x.rank <= MAX_RANK:
        return b.first(lambda: b.op(Op.REVERSE, x, chosen), lambda: moves.sliced(b, x, slices))
    return moves.sliced(b, x, slices)
