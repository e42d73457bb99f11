"""Elements by index. With constant indexes, this does any rearrangement that has no operation of its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import Array, Shape

from ...graph.model import Tensor
from ..builder import Builder
from ..carriers import carried
from ..operands import MAX_RANK
from ..refusal import Kind, Unsupported
from .axes import around, transpose

#: The most elements that a lowering makes up as one constant.
MAX_GENERATED = 2**18
#: The most elements whose positions are followed to find a rearrangement's indexes.
_MAX_FOLLOWED = 2**22


def require_small(count: int, what: str, limit: int = MAX_GENERATED) -> None:
    """Refuse a lowering that would grow too large."""
    if count > limit:
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_SIZE, f"its lowering needs {count} {what}, and the limit is {limit}"
        )


def positions(b: Builder, count: int, following: int = 0) -> Tensor:
    """0 up to `count`, along an axis that has so many `following` it."""
    require_small(count, "indexes")
    return b.constant(np.arange(count, dtype=np.int32).reshape(-1, *(1,) * following))


def take(b: Builder, x: Tensor, indexes: Tensor, axis: int) -> Tensor:
    """The slices of `x` along an axis, as numpy's `take` gives them. No index may be negative."""
    shape = x.shape[:axis] + indexes.shape + x.shape[axis + 1 :]
    before, length, after = around(x.shape, axis)

    def gather(x: Tensor) -> Tensor:
        if max(x.rank, x.rank + max(indexes.rank, 1) - 1) <= MAX_RANK:
            return b.op(Op.GATHER, x, axis, indexes)
        return b.op(Op.GATHER, b.reshape(x, (before, length, after)), 1, b.reshape(indexes, (indexes.size,)))

    def look_up(x: Tensor) -> Tensor:
        rows = indexes
        if before > 1:
            require_small(before * indexes.size, "indexes")
            starts = np.arange(before)[:, None] * length
            rows = b.constant(starts + b.value(indexes, "the indexes").ravel())
        rows, table = b.reshape(rows, (rows.size,)), b.reshape(x, (before * length, after))

        def by_key() -> Tensor:
            b.value(rows, "the indexes")  # one that is out of range would be a miss, and no error
            return b.op(Op.HASHTABLE_LOOKUP, rows, positions(b, table.shape[0]), table)

        return b.first(lambda: b.op(Op.EMBEDDING_LOOKUP, rows, table), by_key)

    def look_up_transposed(x: Tensor) -> Tensor:
        table = transpose(b, b.reshape(x, (before, length, after)), (1, 0, 2))
        rows = b.op(Op.EMBEDDING_LOOKUP, b.reshape(indexes, (indexes.size,)), table)
        return transpose(b, rows, (1, 0, 2))

    def move(x: Tensor) -> Tensor:
        return b.reshape(b.first(lambda: gather(x), lambda: look_up(x), lambda: look_up_transposed(x)), shape)

    return carried(b, move, x)


def require_within(indexes: Tensor, limits: int | Shape) -> None:
    """Refuse constant indexes that don't lie below `limits`, which may differ along the last axis."""
    if indexes.data is not None and (wrong := (indexes.data < 0) | (indexes.data >= limits)).any():
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_VALUE, f"index {indexes.data[wrong][0]} is out of range for {limits}"
        )


def take_along_axes(b: Builder, x: Tensor, indexes: Sequence[Sequence[int] | None]) -> Tensor:
    """`x` with a list of constant indexes taken along each axis, or with None the whole axis."""
    for axis, chosen in enumerate(indexes):
        if chosen is not None:
            require_small(len(chosen), "indexes")
            x = take(b, x, b.constant(np.array(chosen, np.int32)), axis)
    return x


def rearranged(
    b: Builder, x: Tensor, move: Callable[[Tensor], Tensor], in_numpy: Callable[[Array], Array]
) -> Tensor:
    """`move(x)`, which only moves elements. Where it refuses, they are looked up as `in_numpy` moves them."""
    return carried(b, lambda x: b.first(lambda: move(x), lambda: looked_up(b, x, in_numpy)), x)


def looked_up(b: Builder, x: Tensor, in_numpy: Callable[[Array], Array]) -> Tensor:
    """`x` rearranged as `in_numpy` rearranges an array, in rows as long as the elements stay together."""
    b.operand(x)  # refuses what has no elements to follow
    require_small(max(x.size, *(output.size for output in b.outputs)), "positions", _MAX_FOLLOWED)
    positions = in_numpy(np.arange(x.size, dtype=np.int32).reshape(x.shape))
    flat = positions.ravel()
    breaks = np.flatnonzero(np.diff(flat, prepend=-2) != 1)
    row = math.gcd(x.size, flat.size, int(np.gcd.reduce(breaks)), int(np.gcd.reduce(flat[breaks])))
    require_small(flat.size // row, "indexes")
    rows = take(b, b.reshape(x, (x.size // row, row)), b.constant(flat[::row] // row), 0)
    return b.reshape(rows, positions.shape)
