"""Ops that place elements among others."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering import moves
from ..lowering.axes import axis_of, integer, integers
from ..lowering.in_float import picks_elements
from ..lowering.integers import Integers, numbered
from ..lowering.lookup import positions, require_small, take
from ..lowering.masks import compare, select
from ..lowering.quantization import require_alike
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)


@mappings.maps("ONE_HOT", integers=True)
def one_hot(b: Builder, indexes: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int) -> Tensor:
    require_alike(b, b.output, on, off)
    axis = axis_of(axis, indexes.rank + 1)
    view = b.reshape(indexes, (*indexes.shape[:axis], 1, *indexes.shape[axis:]))
    hot = compare(b, Op.EQUAL, view, positions(b, integer(b, depth, "the depth"), indexes.rank - axis))
    return select(b, hot, b.reshape(on, ()), b.reshape(off, ()))


@mappings.maps("MATRIX_DIAG", integers=True)
def matrix_diag(b: Builder, diagonal: Tensor) -> Tensor:
    return _with_diagonal(b, moves.stored_zero(b, diagonal), diagonal)


@mappings.maps("MATRIX_SET_DIAG", integers=True)
def matrix_set_diag(b: Builder, x: Tensor, diagonal: Tensor) -> Tensor:
    require_alike(b, x, diagonal)
    return _with_diagonal(b, x, diagonal)


def _with_diagonal(b: Builder, x: Tensor, diagonal: Tensor) -> Tensor:
    axis_of(-2, b.output.rank)
    *batches, rows, columns = b.output.shape
    require_small(rows * columns, "flags")
    shape = (*batches, rows, 1) if rows <= columns else (*batches, 1, columns)
    return select(b, b.constant(np.eye(rows, columns, dtype=bool)), b.reshape(diagonal, shape), x)


@mappings.maps("DYNAMIC_UPDATE_SLICE", version=6, integers=True)
@picks_elements
def dynamic_update_slice(b: Builder, x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    """Each start is clamped so that the update fits."""
    require_alike(b, x, update)
    room = [size - length for size, length in zip(x.shape, update.shape)]
    if update.rank != x.rank or starts.shape != (x.rank,) or min(room, default=0) < 0:
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_SIZE, f"an update of {list(update.shape)} doesn't fit {list(x.shape)}"
        )
    if starts.data is None:
        return _update_anywhere(b, x, update, starts)
    return _update_at(b, x, update, np.clip(integers(b, starts, "the starts"), 0, room).tolist())


def _update_at(b: Builder, x: Tensor, update: Tensor, starts: Sequence[int]) -> Tensor:
    """Along the first axis that is updated in part, join what lies before, within and after that part."""
    axis = next((axis for axis in range(x.rank) if update.shape[axis] < x.shape[axis]), None)
    if axis is None:
        return update
    start, stop = starts[axis], starts[axis] + update.shape[axis]
    if update.shape[axis + 1 :] != x.shape[axis + 1 :]:
        update = _update_at(b, moves.part(b, x, axis, start, stop), update, starts)
    before = [moves.part(b, x, axis, 0, start)] if start else []
    after = [moves.part(b, x, axis, stop, None)] if stop < x.shape[axis] else []
    return moves.concatenate(b, [*before, update, *after], axis)


def _update_anywhere(b: Builder, x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    """As `_update_at`, for starts that are known only at run time."""
    axis = next((axis for axis in range(x.rank) if update.shape[axis] < x.shape[axis]), None)
    if axis is None:
        return update
    size, length = x.shape[axis], update.shape[axis]
    room = size - length
    start = Integers(b, moves.part(b, starts, 0, axis, axis + 1)).clamped(0, room)
    if update.shape[axis + 1 :] != x.shape[axis + 1 :]:
        window = take(b, x, (start + numbered(b, (length,))).tensor, axis)
        update = _update_anywhere(b, window, update, starts)

    def gathered() -> Tensor:
        """The update is appended to `x`. Its places there slide along with the start, among zeros."""
        sliding = np.pad(np.arange(size, size + length), room)
        places = (numbered(b, (size,), room) - start).picking(sliding).at_least(numbered(b, (size,)))
        return take(b, moves.concatenate(b, [x, update], axis), places.tensor, axis)

    def selected() -> Tensor:
        """The update is stretched over `x`, and selected where it belongs."""
        offsets = Integers(b, positions(b, size, x.rank - axis - 1)) - start
        nearest = offsets.clamped(0, length - 1)
        stretched = update if length == 1 else take(b, update, nearest.reshaped((size,)).tensor, axis)
        return select(b, compare(b, Op.EQUAL, offsets.tensor, nearest.tensor), stretched, x)

    return b.first(gathered, selected)
