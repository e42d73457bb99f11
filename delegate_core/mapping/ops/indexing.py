"""Ops that pick elements by index."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ..builder import Builder
from ..carriers import bounded, carried
from ..lowering import moves
from ..lowering.axes import around, axis_of, integer, require_rank
from ..lowering.in_float import picks_elements
from ..lowering.integers import Integers, numbered
from ..lowering.lookup import require_small, require_within, take
from ..lowering.masks import choose
from ..operands import MAX_RANK
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)

_PROJECTIONS = {"DENSE": 2, "SPARSE": 3}
_MAX_SLICES = 64


@mappings.maps("GATHER", version=8, integers=True, indexes=[1])
@picks_elements
def gather(b: Builder, x: Tensor, indexes: Tensor, *, axis: int, batch_dims: int) -> Tensor:
    axis, batch_axes = axis_of(axis, x.rank), batch_dims + indexes.rank * (batch_dims < 0)
    if not 0 <= batch_axes <= axis or x.shape[:batch_axes] != indexes.shape[:batch_axes]:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"batch_dims={batch_dims} does not fit the shapes")
    require_within(indexes, x.shape[axis])
    return _masks_once(b, lambda x: _take_in_batches(b, x, indexes, axis, batch_axes), x)


def _masks_once(b: Builder, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function(x)`, where a mask changes type once for all of its moves, and not for each."""
    return carried(b, function, x) if x.dtype == "bool" else function(x)


def _take_in_batches(b: Builder, x: Tensor, indexes: Tensor, axis: int, batch_axes: int) -> Tensor:
    """As `take`, where the leading axes of `indexes` are those of `x`, and each batch has its own indexes."""
    shape = x.shape[:axis] + indexes.shape[batch_axes:] + x.shape[axis + 1 :]
    batches = math.prod(x.shape[:batch_axes])
    if batches == 1:
        return b.reshape(_take_any_way(b, x, indexes, axis), shape)
    before, length, after = around(x.shape, axis)
    require_small(before, "indexes")
    # Unchecked, an index past the end of its batch would read the next one.
    within = Integers(b, indexes).checked(length).reshaped((batches, 1, indexes.size // batches))
    rows = within + np.arange(before).reshape(batches, -1, 1) * length
    return b.reshape(_take_any_way(b, b.reshape(x, (before * length, after)), rows.tensor, 0), shape)


def _take_any_way(b: Builder, x: Tensor, indexes: Tensor, axis: int) -> Tensor:
    """As `take`. With no operation that looks up, each run of constant indexes is a slice."""

    def by_slices() -> Tensor:
        chosen = b.value(indexes, "the indexes").ravel()
        runs = np.split(chosen, np.flatnonzero(np.diff(chosen) != 1) + 1)
        require_small(len(runs), "slices", _MAX_SLICES)
        parts = [moves.part(b, x, axis, int(run[0]), int(run[-1]) + 1) for run in runs]
        shape = x.shape[:axis] + indexes.shape + x.shape[axis + 1 :]
        return b.reshape(moves.concatenate(b, parts, axis), shape)

    b.operand(indexes)  # refuses empty ones
    if indexes.data is not None and (np.diff(indexes.data.ravel()) == 1).all():
        return b.first(by_slices, lambda: take(b, x, indexes, axis))
    return b.first(lambda: take(b, x, indexes, axis), by_slices)


@mappings.maps("GATHER_ND", version=6, integers=True, indexes=[1])
@picks_elements
def gather_nd(b: Builder, x: Tensor, indexes: Tensor) -> Tensor:
    """The indexed axes are merged, and each tuple of indexes becomes one row number."""
    last = axis_of(-1, indexes.rank)
    sizes = x.shape[: axis_of(indexes.shape[last] - 1, x.rank) + 1]
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    require_within(indexes, sizes)
    if indexes.data is not None:
        indexes = b.constant(np.asarray(indexes.data @ strides))
    elif len(sizes) > 1:
        # Each is checked by itself, since one that is out of range could still give a valid row number.
        columns = moves.split(b, indexes, last, [1] * len(sizes))
        first, *others = (Integers(b, each).checked(*rest) for each, *rest in zip(columns, sizes, strides))
        indexes = sum(others, first).tensor

    def rows(x: Tensor) -> Tensor:
        table = b.reshape(x, around(x.shape, 0, len(sizes))[1:])
        return b.reshape(_take_any_way(b, table, indexes, 0), b.output.shape)

    return _masks_once(b, rows, x)


@mappings.maps("HASHTABLE_LOOKUP", integers=True)
def hashtable_lookup(b: Builder, lookups: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
    if values.dtype == "int8":  # as uint8, a miss would give -128
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"{values.name!r} is int8")
    rows = values if values.rank <= MAX_RANK else b.reshape(values, around(values.shape, 0)[1:])
    return b.ops(Op.HASHTABLE_LOOKUP, lookups, keys, rows, like=b.outputs)


@mappings.maps("LSH_PROJECTION")
def lsh_projection(
    b: Builder, seeds: Tensor, x: Tensor, weights: Tensor | None = None, *, type: str
) -> Tensor:
    require_rank(x, 1, 2, 3, 4)
    if type not in _PROJECTIONS:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"NNAPI has no projection of type {type}")
    if x.dtype in ("int8", "int64"):  # the hash is of bytes, and these reach the driver as other bytes
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"{x.name!r} is {x.dtype}")
    if type == "SPARSE" and b.level < 3:
        raise Unsupported(Kind.UNSUPPORTED_ANDROID_VERSION, "the sparse projection needs feature level 3")
    if type == "SPARSE" and weights is not None:
        raise Unsupported(Kind.UNSUPPORTED_OPERATOR_VARIANT, "NNAPI's sparse projection takes no weights")
    if type == "DENSE" and weights is None:
        weights = moves.filled(b, b.constant(np.ones((), np.float32)), x.shape[:1])
    return b.named(Op.LSH_PROJECTION, hash=seeds, x=x, weights=weights, mode=_PROJECTIONS[type])[0]


@mappings.maps("TOPK_V2", version=3, integers=True)
@picks_elements
def top_k(b: Builder, x: Tensor, k: Tensor) -> list[Tensor]:
    """Of equal values TFLite takes the first and Android the last, so the search runs on reversed rows."""
    last = axis_of(-1, x.rank)
    count = integer(b, k, "k")

    def reversed_rows() -> list[Tensor]:
        values, places = b.ops(Op.TOPK_V2, moves.part(b, x, last, None, None, -1), count)
        found = Integers(b, places).known_within(0, x.shape[last] - 1)

        def by_table() -> Integers:
            require_small(x.shape[last], "indexes")
            return found.picking(np.arange(x.shape[last])[::-1])

        return [values, b.first(by_table, lambda: x.shape[last] - 1 - found).tensor]

    def largest() -> list[Tensor]:
        rows = b.reshape(x, around(x.shape, last)[:2])
        places = bounded(b, b.op(Op.ARGMAX, rows, 1), (0, x.shape[last] - 1))
        return [_take_in_batches(b, rows, places, 1, 1), places]

    return b.first(reversed_rows, largest) if count == 1 else reversed_rows()


@mappings.maps("REVERSE_SEQUENCE", integers=True, indexes=[1])
@picks_elements
def reverse_sequence(b: Builder, x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int) -> Tensor:
    axes = [axis_of(batch_dim, x.rank), axis_of(seq_dim, x.rank)]
    if axes[0] == axes[1]:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"axis {seq_dim} is both batch and sequence")
    order = axes + [axis for axis in range(x.rank) if axis not in axes]
    batches, count = (x.shape[axis] for axis in axes)
    ends = Integers(b, lengths).at_least(0).checked(count + 1).reshaped((batches, 1))
    forward = numbered(b, (count,))
    backward = ends - (forward + 1)
    if backward.tensor.data is None:
        places = choose(b, (backward + 1).clamped(0, 1), backward.tensor, forward.tensor)
    else:
        places = b.constant(np.where(backward.tensor.data < 0, np.arange(count), backward.tensor.data))
    result = _take_in_batches(b, moves.permute(b, x, order), bounded(b, places, (0, count - 1)), 1, 1)
    return moves.permute(b, result, np.argsort(order).tolist())
