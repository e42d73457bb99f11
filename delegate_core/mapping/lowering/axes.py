"""Views and permutations of axes, for operations that stop at rank 4."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence

from nnapi_py.codes import Op
from nnapi_py.spec import Shape

from ...graph.model import Tensor
from ...rewrites import geometry
from ..builder import Builder
from ..operands import MAX_RANK
from ..refusal import Kind, Unsupported, or_refuse


def axis_of(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    return or_refuse(geometry.axis_of, int(axis), rank)


def integers(b: Builder, tensor: Tensor, role: str, count: int | None = None) -> list[int]:
    """The values of an input that has to be a constant list of integers, and of `count` if that is given."""
    b.value(tensor, role)
    values = or_refuse(geometry.integers, tensor)
    if count not in (None, len(values)):
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_SIZE, f"{role} {values} should be {count} numbers")
    return values


def integer(b: Builder, tensor: Tensor, role: str) -> int:
    """The value of an input that has to be one constant integer."""
    return integers(b, tensor, role, 1)[0]


def pairs(b: Builder, tensor: Tensor, role: str, count: int) -> list[tuple[int, int]]:
    """The constant amounts before and after each of `count` axes."""
    integers(b, tensor, role, 2 * count)
    return or_refuse(geometry.pairs, tensor)


def require_rank(x: Tensor, *ranks: int) -> None:
    """Refuse a tensor of any other rank, before its axes are read by position."""
    if x.rank not in ranks:
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_RANK, f"{x.name!r} has rank {x.rank}, not {' or '.join(map(str, ranks))}"
        )


def widened(shape: Shape, rank: int) -> Shape:
    """`shape` with leading axes of size 1, as broadcasting reads it."""
    return (1,) * (rank - len(shape)) + shape


def runs(shape: Shape, labels: Sequence[Hashable]) -> list[list[int]]:
    """The axes longer than 1, in runs of neighbours with equal labels. A run can be merged into one axis."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    return [list(run) for _, run in itertools.groupby(axes, labels.__getitem__)]


def merged(shape: Shape, groups: Sequence[Sequence[int]]) -> Shape:
    """The shape with one axis for each group of axes."""
    return tuple(math.prod(shape[axis] for axis in group) for group in groups)


def around(shape: Shape, start: int, stop: int | None = None) -> Shape:
    """Three sizes: of the axes before `start`, of those up to `stop` (by default one), and of the rest."""
    stop = start + 1 if stop is None else stop
    return math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])


def transpose(b: Builder, x: Tensor, order: Sequence[int]) -> Tensor:
    """`x` with its axes in another order, as numpy's `transpose` gives it."""
    shape = tuple(x.shape[axis] for axis in order)
    if x.data is not None and x.channels is None and x.sparsity is None:
        return b.constant(x.data.transpose(order), x.scale, x.zero_point)
    kept = [axis for axis, size in enumerate(x.shape) if size != 1]
    moves = [kept.index(axis) for axis in order if axis in kept]
    if moves == sorted(moves):
        return b.first(lambda: b.reshape(x, shape), lambda: b.op(Op.TRANSPOSE, x, list(order)))
    if x.rank <= MAX_RANK:
        return b.op(Op.TRANSPOSE, x, list(order))
    # Axes that stay neighbours move as one.
    steps = itertools.groupby(enumerate(moves), lambda pair: pair[1] - pair[0])
    wanted = [[kept[move] for _, move in group] for _, group in steps]
    groups = sorted(wanted)
    if len(groups) <= MAX_RANK:
        x = b.op(Op.TRANSPOSE, b.reshape(x, merged(x.shape, groups)), [groups.index(g) for g in wanted])
        return b.reshape(x, shape)
    source = x.shape
    for target, group in enumerate(wanted):
        position = groups.index(group)
        if position != target:
            sizes = merged(source, groups)
            before, passed, _ = around(sizes, target, position)
            view = b.reshape(x, (before, passed, *around(sizes, position)[1:]))
            x = b.op(Op.TRANSPOSE, view, [0, 2, 1, 3])
            groups.insert(target, groups.pop(position))
    return b.reshape(x, shape)
