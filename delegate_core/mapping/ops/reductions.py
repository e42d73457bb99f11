"""Reductions along axes, and running sums. The output's rank says whether a reduction keeps its axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ...rewrites import geometry
from ...rewrites.bounds import WIDE_INTEGERS
from ..builder import Builder
from ..carriers import as_mask, as_numbers, bools_or_numbers, bounded, in_one_piece
from ..lowering.axes import around, axis_of
from ..lowering.broadcast import binary, require_within_float32, unary, zeros
from ..lowering.in_float import picks_elements
from ..lowering.integers import Integers
from ..lowering.moves import pad, part, permute
from ..lowering.quantization import alike, negated, require_alike
from ..lowering.reduce import by_rows, convolved, count_of, halved, pooled, reduced
from ..lowering.terms import Term, evaluate
from ..lowering.unsaturated import added, running_sums, scaled
from ..operands import MAX_RANK
from ..refusal import Kind, Unsupported, or_refuse
from ..registry import Mappings

mappings = Mappings(builtin=False)


def _axes(b: Builder, x: Tensor, axes: Tensor) -> Sequence[int]:
    return or_refuse(geometry.axes, b.value(axes, "the axes").ravel().tolist(), x.rank)


def _axis(b: Builder, x: Tensor, axis: Tensor) -> int:
    b.value(axis, "the axis")
    return axis_of(or_refuse(geometry.integer, axis), x.rank)


def _pooled_mean(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """For values that are quantised, or were. A pool would clamp an infinite mean."""
    return b.first(lambda: reduced(b, Op.MEAN, x, axes), lambda: pooled(b, Op.AVERAGE_POOL_2D, x, axes))


def _float_sum(b: Builder, x: Tensor, axes: Sequence[int], divisor: int) -> Tensor:
    """The sum over `divisor`, which is 1 or the number of terms."""
    count = count_of(x, axes)
    ways = [
        lambda: scaled(b, reduced(b, Op.REDUCE_SUM, x, axes), 1 / divisor),
        lambda: scaled(b, reduced(b, Op.MEAN, x, axes), count / divisor),
    ]
    return b.first(
        *(ways if divisor == 1 else ways[::-1]),
        lambda: scaled(b, by_rows(b, x, axes), 1 / divisor),
        lambda: scaled(b, halved(b, partial(added, b), x, axes), 1 / divisor),
    )


def _sum(b: Builder, x: Tensor, axes: Sequence[int], divisor: int) -> Tensor:
    """As `_float_sum`, for any real type, and stored as the node's output is."""
    count = count_of(x, axes)

    def in_float(formula: Callable[[Tensor], Term]) -> Tensor:
        require_within_float32(x, count)
        return evaluate(b, lambda real: formula(real.tensor), x)

    def summed() -> Tensor:
        return in_float(lambda real: Term(b, _float_sum(b, real, axes, divisor)))

    def by_pool() -> Tensor:
        return in_float(lambda real: Term(b, _pooled_mean(b, real, axes)) * (count / divisor))

    return b.first(lambda: convolved(b, x, axes, 1 / divisor), summed, by_pool) if x.quantized else summed()


def _integer_join(b: Builder, operation: Callable[[Integers, Integers], Integers]) -> Callable[..., Tensor]:
    return lambda x, y: operation(Integers(b, x), Integers(b, y)).tensor


@mappings.maps("MEAN", version=3, ignores=["keep_dims"])
def mean(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    chosen = _axes(b, x, axes)
    ways = [lambda: _sum(b, x, chosen, count_of(x, chosen))]
    if alike(b, x, b.output):  # which also refuses an empty tensor. NNAPI's MEAN can't requantise
        if x.dtype == "int32":
            raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"{x.name!r} is int32, and NNAPI's MEAN is not")
        ways.insert(0, lambda: _pooled_mean(b, x, chosen) if x.quantized else reduced(b, Op.MEAN, x, chosen))
    return b.first(*ways)


@mappings.maps("SUM", version=2, ignores=["keep_dims"])
def total(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    chosen = _axes(b, x, axes)
    b.operand(x)  # refuses an empty tensor
    return (
        halved(b, _integer_join(b, Integers.__add__), x, chosen)
        if x.dtype == "int32"
        else _sum(b, x, chosen, 1)
    )


@mappings.maps("REDUCE_PROD", version=2, ignores=["keep_dims"])
def reduce_prod(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    chosen = _axes(b, x, axes)
    if x.quantized:
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"{x.name!r} is quantised: TFLite rounds each step")
    if x.dtype == "int32":
        return halved(b, _integer_join(b, Integers.__mul__), x, chosen)
    return reduced(b, Op.REDUCE_PROD, x, chosen)


@mappings.maps("REDUCE_MAX", "REDUCE_MIN", version=3, ignores=["keep_dims"])
@picks_elements
def extreme(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    require_alike(b, x, b.output)
    return _extreme(b, x, _axes(b, x, axes), largest=b.node.op == "REDUCE_MAX")


def _extreme(b: Builder, x: Tensor, axes: Sequence[int], *, largest: bool) -> Tensor:
    def by_pool(x: Tensor) -> Tensor:
        if x.dtype == "float32":  # the pool clamps an infinity. Halved, no finite value reaches that clamp
            half = 0.5 if largest else -0.5
            return scaled(b, pooled(b, Op.MAX_POOL_2D, (Term(b, x) * half).tensor, axes), 1 / half)
        if largest:
            return pooled(b, Op.MAX_POOL_2D, x, axes)
        return negated(b, pooled(b, Op.MAX_POOL_2D, negated(b, x), axes))

    def native(x: Tensor) -> Tensor:
        return reduced(b, Op.REDUCE_MAX if largest else Op.REDUCE_MIN, x, axes)

    def by_halves() -> Tensor:
        return halved(b, partial(binary, b, Op.MAXIMUM if largest else Op.MINIMUM), x, axes)

    if x.dtype == "int32":  # an extreme is one of the elements, so a type that holds them all can carry it
        return b.first(lambda: in_one_piece(b, native, x), by_halves)
    return b.first(lambda: native(x), by_halves, lambda: by_pool(x))


@mappings.maps("REDUCE_ALL", "REDUCE_ANY", ignores=["keep_dims"])
def logical(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    chosen, is_any = _axes(b, x, axes), b.node.op == "REDUCE_ANY"
    join = partial(binary, b, Op.LOGICAL_OR if is_any else Op.LOGICAL_AND)
    return b.first(
        lambda: bools_or_numbers(
            b,
            lambda: reduced(b, Op[b.node.op], x, chosen),
            lambda: as_mask(b, _extreme(b, as_numbers(b, x), chosen, largest=is_any)),
        ),
        lambda: halved(b, join, x, chosen),
    )


@mappings.maps("ARG_MAX", "ARG_MIN", version=3, ignores=["output_type"], integers=True)
@picks_elements
def index_of_extreme(b: Builder, x: Tensor, axis: Tensor) -> Tensor:
    position = _axis(b, x, axis)
    if x.dtype == "bool":
        x = as_numbers(b, x)
    merged = max(x.rank - MAX_RANK, 0)  # the operand has these axes as part of the next one
    if merged and position <= merged:
        x, position, merged = b.reshape(x, around(x.shape, position)), 1, 0
    code, opposite = (Op.ARGMAX, Op.ARGMIN) if b.node.op == "ARG_MAX" else (Op.ARGMIN, Op.ARGMAX)

    def mirrored() -> Tensor:
        if x.dtype in WIDE_INTEGERS:
            return (-1 - Integers(b, x)).tensor  # which can't overflow
        return negated(b, x) if x.quantized else unary(b, Op.NEG, x)

    places = b.first(
        lambda: b.op(code, x, position - merged), lambda: b.op(opposite, mirrored(), position - merged)
    )
    return bounded(b, places, (0, x.shape[position] - 1))


@mappings.maps("CUMSUM")
def cumsum(b: Builder, x: Tensor, axis: Tensor, *, exclusive: bool, reverse: bool) -> Tensor:
    sizes = around(x.shape, _axis(b, x, axis))

    def formula(terms: Term) -> Term:
        x = terms.tensor
        sums = b.first(lambda: _sums_in_order(b, x, reverse), lambda: _sums_by_doubling(b, x, reverse))
        return Term(b, _shifted(b, sums, 1, reverse) if exclusive else sums)

    return evaluate(b, formula, b.reshape(x, sizes))


def _sums_in_order(b: Builder, x: Tensor, reverse: bool) -> Tensor:
    """The running sums along the middle of three axes, added up as TFLite adds them."""
    if reverse:
        return part(b, _sums_in_order(b, part(b, x, 1, None, None, -1), False), 1, None, None, -1)
    outer, count, inner = x.shape
    if inner == 1:
        return running_sums(b, x, time_major=False)
    steps = b.reshape(permute(b, x, (1, 0, 2)), (count, outer * inner, 1))
    return permute(b, b.reshape(running_sums(b, steps, time_major=True), (count, outer, inner)), (1, 0, 2))


def _sums_by_doubling(b: Builder, x: Tensor, reverse: bool) -> Tensor:
    """Each round adds the sums so far from twice as far back."""
    add = _integer_join(b, Integers.__add__) if x.dtype == "int32" else partial(added, b)
    for power in range((x.shape[1] - 1).bit_length()):
        x = add(x, _shifted(b, x, 2**power, reverse))
    return x


def _shifted(b: Builder, x: Tensor, distance: int, reverse: bool) -> Tensor:
    """`x` moved along the middle of its three axes, with zeros coming in."""
    padded = pad(b, x, [(0, 0), (0, distance) if reverse else (distance, 0), (0, 0)], zeros(b, (1,), x))
    return part(b, padded, 1, distance, None) if reverse else part(b, padded, 1, 0, x.shape[1])
