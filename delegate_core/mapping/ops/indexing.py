"""Ops that pick elements by index."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering import moves
from ..lowering.axes import around, axis_of, integer, require_rank
from ..lowering.broadcast import binary, select
from ..lowering.lookup import require_small, require_within, take, take_in_batches
from ..lowering.terms import Term
from ..operands import MAX_RANK
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)

_PROJECTIONS = {"DENSE": 2, "SPARSE": 3}


@mappings.maps("GATHER", version=8, integers=True, indexes=[1])
def gather(b: Builder, x: Tensor, indexes: Tensor, *, axis: int, batch_dims: int) -> Tensor:
    axis, batch_axes = axis_of(axis, x.rank), batch_dims + indexes.rank * (batch_dims < 0)
    if not 0 <= batch_axes <= axis or x.shape[:batch_axes] != indexes.shape[:batch_axes]:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"batch_dims={batch_dims} does not fit the shapes")
    require_within(indexes, x.shape[axis])
    return take_in_batches(b, x, indexes, axis, batch_axes)


@mappings.maps("GATHER_ND", version=6, integers=True, indexes=[1])
def gather_nd(b: Builder, x: Tensor, indexes: Tensor) -> Tensor:
    """The indexed axes are merged, and each tuple of indexes becomes one row number."""
    last = axis_of(-1, indexes.rank)
    sizes = x.shape[: axis_of(indexes.shape[last] - 1, x.rank) + 1]
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    require_within(indexes, sizes)
    if indexes.data is not None:
        indexes = b.constant(np.asarray(indexes.data @ strides))
    elif len(sizes) > 1:
        steps = Term(b, indexes) * Term(b, b.constant(np.array(strides)))
        parts = moves.split(b, steps.tensor, last, [1] * len(sizes))
        indexes = reduce(Term.__add__, (Term(b, part) for part in parts)).tensor
    return take(b, b.reshape(x, around(x.shape, 0, len(sizes))[1:]), indexes, 0)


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
def top_k(b: Builder, x: Tensor, k: Tensor) -> list[Tensor]:
    """Of equal values TFLite takes the first and Android the last, so the search runs on reversed rows."""
    last = axis_of(-1, x.rank)
    require_small(x.shape[last], "indexes")
    values, places = b.ops(Op.TOPK_V2, moves.part(b, x, last, None, None, -1), integer(b, k, "k"))
    return [values, take(b, b.constant(np.arange(x.shape[last])[::-1]), places, 0)]


@mappings.maps("REVERSE_SEQUENCE", integers=True, indexes=[1])
def reverse_sequence(b: Builder, x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int) -> Tensor:
    axes = [axis_of(batch_dim, x.rank), axis_of(seq_dim, x.rank)]
    if axes[0] == axes[1]:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"axis {seq_dim} is both batch and sequence")
    order = axes + [axis for axis in range(x.rank) if axis not in axes]
    batches, count = (x.shape[axis] for axis in axes)
    require_small(batches * count, "indexes")
    require_within(lengths, count + 1)
    ends, steps = b.reshape(lengths, (batches, 1)), np.arange(count)
    if ends.data is None:
        forward = b.constant(steps)
        backward = Term(b, ends) + Term(b, b.constant(-1 - steps))
        places = select(b, binary(b, Op.LESS, forward, ends), backward.tensor, forward)
    else:
        places = b.constant(np.where(steps < ends.data, ends.data - 1 - steps, steps))
    result = take_in_batches(b, moves.permute(b, x, order), places, 1, 1)
    return moves.permute(b, result, np.argsort(order).tolist())
