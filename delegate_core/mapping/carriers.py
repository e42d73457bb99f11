"""Moves bool and int32 elements through operations that don't take those types, and keeps each value.

A mask is a bool tensor. Only SELECT turns one back into numbers, so on a device without SELECT every mapping
computes its masks as the int32 numbers 0 and 1, and the conversions between neighbours cancel.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nnapi_py.codes import Activation, Op

from ..graph.model import Tensor
from ..rewrites.bounds import FLOAT32, INT32, WIDE_INTEGERS, Bounds, is_whole, lies_within, spanning
from .refusal import Kind, Unsupported

if TYPE_CHECKING:
    from .builder import Builder

Move = Callable[..., Tensor]

#: The integers of which float16 holds every one.
_FLOAT16 = -(2**11), 2**11
#: The greatest int32 that float32 holds.
_LAST_FLOAT = 2**31 - 128
#: The most elements of a constant that stands in for an operation.
SMALL = 4096
#: Comparisons with a constant that tell 1 from 0.
_TESTS_FOR_ONE = (Op.NOT_EQUAL, 0), (Op.GREATER, 0), (Op.EQUAL, 1)
#: Operands of SELECT, to ask whether a device has that operation for any type.
_SELECTIONS = [
    (Tensor("bool", (2,)), Tensor(dtype, (2,)), Tensor(dtype, (2,)))
    for dtype in ("float32", "uint8", "int32")
]


def bounded(b: Builder, x: Tensor, bounds: Bounds) -> Tensor:
    """The integers `x`, marked as lying within `bounds`. Bounds beyond int32 say nothing, as `x` may wrap."""
    return b.view(x, bounds=bounds) if x.data is None and lies_within(bounds, INT32) else x


def cast(b: Builder, x: Tensor, dtype: str) -> Tensor:
    """The whole numbers `x` as another type that holds them all."""
    if x.data is not None:
        return b.constant(x.data.astype(dtype))
    like = Tensor(dtype, (1,))
    return b.first(lambda: b.reshape(b.op(Op.CAST, x, like=like), x.shape), lambda: b.converted(x, like))


def require_exact_floats(b: Builder, bounds: Bounds) -> None:
    """Refuse unless the device's floats hold every integer within `bounds`."""
    exact = _FLOAT16 if b.mapper.target.relaxed else FLOAT32
    if not lies_within(bounds, exact):
        raise Unsupported(
            Kind.UNSUPPORTED_INPUT_TYPE, f"floats can't stand in for integers beyond {exact[1]}"
        )


def bools_or_numbers(b: Builder, on_bools: Callable[[], Tensor], on_numbers: Callable[[], Tensor]) -> Tensor:
    """The result of one of two ways to work with masks, preferring the one that suits the device."""
    if any(b.takes(Op.SELECT, *operands) for operands in _SELECTIONS):
        return b.first(on_bools, on_numbers)
    try:
        return b.first(on_numbers)
    except Unsupported:  # the reason to report is that of the plain way
        return on_bools()


def as_numbers(b: Builder, mask: Tensor) -> Tensor:
    """A mask as the int32 numbers 0 and 1."""
    if mask.data is not None:
        return b.constant(mask.data.astype(np.int32))

    def selected() -> Tensor:
        return b.first(
            lambda: _selected_bits(b, mask, "int32"),
            lambda: cast(b, _selected_bits(b, mask, "uint8"), "int32"),
            lambda: cast(b, _selected_bits(b, mask, "float32"), "int32"),
        )

    return bounded(b, bools_or_numbers(b, selected, lambda: b.converted(mask, Tensor("int32", (1,)))), (0, 1))


def as_mask(b: Builder, numbers: Tensor) -> Tensor:
    """The int32 numbers 0 and 1 as a mask."""
    if numbers.data is not None:
        return b.constant(numbers.data.astype(bool))

    def compared() -> Tensor:
        return b.first(*(partial(_each, b, code, numbers, [value]) for code, value in _TESTS_FOR_ONE))

    return bools_or_numbers(b, compared, lambda: b.converted(numbers, Tensor("bool", (1,))))


def carried(b: Builder, move: Move, *xs: Tensor) -> Tensor:
    """`move(*xs)`, which only moves elements. If it refuses their type, another type carries them."""
    if xs[0].dtype == "bool":
        return bools_or_numbers(
            b,
            lambda: b.first(lambda: _as_bytes(b, move, xs), lambda: move(*xs)),
            lambda: as_mask(b, carried(b, move, *(as_numbers(b, x) for x in xs))),
        )
    if holds_positions(b, *xs):
        return b.first(lambda: _as_integers(b, move, xs), lambda: move(*xs))
    if xs[0].dtype not in WIDE_INTEGERS:
        return move(*xs)
    for x in xs:
        b.operand(x)  # refuses what int32 can't hold
    return b.first(lambda: in_one_piece(b, move, *xs), lambda: _as_two_floats(b, move, xs))


def holds_positions(b: Builder, *xs: Tensor) -> bool:
    """Whether these floats are integers that float16 could round, so that they should stay int32."""
    return (
        b.mapper.target.relaxed
        and any(x.dtype == "float32" and x.bounds and not lies_within(x.bounds, _FLOAT16) for x in xs)
        and all(map(is_whole, xs))
    )


def in_one_piece(b: Builder, function: Move, *xs: Tensor) -> Tensor:
    """A `function` that picks among integers: on int32, or else on a type that holds their bounds."""
    bounds = spanning(*xs)

    def as_type(dtype: str) -> Tensor:
        if dtype == "float32":
            require_exact_floats(b, bounds)
        elif not lies_within(bounds, (0, 255)):
            raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, "the integers don't fit in a byte")
        return cast(b, function(*(cast(b, x, dtype) for x in xs)), "int32")

    result = b.first(lambda: function(*xs), lambda: as_type("float32"), lambda: as_type("uint8"))
    return bounded(b, result, bounds)


def _as_integers(b: Builder, move: Move, xs: tuple[Tensor, ...]) -> Tensor:
    return b.converted(carried(b, move, *(b.converted(x, Tensor("int32", (1,))) for x in xs)), xs[0])


def _each(b: Builder, code: Op, x: Tensor, *rest: object, like: Tensor | None = None) -> Tensor:
    return b.reshape(b.op(code, x, *rest, like=like), x.shape)


def _selected_bits(b: Builder, mask: Tensor, dtype: str) -> Tensor:
    """1 where `mask` holds and 0 elsewhere, by SELECT, which doesn't broadcast."""
    shape = b.operand(mask).shape

    def filled(bit: int) -> Tensor:
        if mask.size <= SMALL:
            return b.constant(np.full(shape, bit, dtype))
        return b.op(Op.TILE, b.constant(np.full((1,) * len(shape), bit, dtype)), shape)

    return _each(b, Op.SELECT, mask, filled(1), filled(0), like=Tensor(dtype, (1,)))


def _as_bytes(b: Builder, move: Move, xs: tuple[Tensor, ...]) -> Tensor:
    moved = move(*(_selected_bits(b, x, "uint8") if x.data is None else cast(b, x, "uint8") for x in xs))
    return _each(b, Op.NOT_EQUAL, moved, np.zeros(1, np.uint8))


def _as_two_floats(b: Builder, move: Move, xs: tuple[Tensor, ...]) -> Tensor:
    """Each element moves as the nearest float32, and as what that rounding took off."""
    require_exact_floats(b, FLOAT32)
    to_float = partial(_each, b, Op.CAST, like=Tensor("float32", (1,)))
    to_integer = partial(_each, b, Op.CAST, like=Tensor("int32", (1,)))

    def parts(x: Tensor) -> list[Tensor]:
        if x.data is not None:
            rounded = np.minimum(x.data, _LAST_FLOAT).astype(np.float32)
            return [b.constant(rounded), b.constant((x.data - rounded.astype(np.int32)).astype(np.float32))]
        nearest = to_float(_each(b, Op.MINIMUM, x, [_LAST_FLOAT]))
        return [nearest, to_float(_each(b, Op.SUB, x, to_integer(nearest), Activation.NONE))]

    nearest, rest = (to_integer(move(*part)) for part in zip(*map(parts, xs)))
    return _each(b, Op.ADD, nearest, rest, Activation.NONE)
