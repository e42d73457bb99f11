"""Exact int32 arithmetic for indexes and masks, on devices that have few int32 operations."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from nnapi_py.codes import MAX_COPIED_VALUE_SIZE, Activation, Op
from nnapi_py.spec import Array, Shape

from ...graph.model import Tensor
from ...rewrites.bounds import INT32, bounds_of, combined, lies_within
from ..builder import Builder
from ..carriers import bounded, cast, require_exact_floats
from ..refusal import Kind, Unsupported
from .broadcast import binary, broadcast_to, common_shape, unary
from .lookup import MAX_GENERATED, require_small, require_within, take

IntegerValues: TypeAlias = "Integers | Array | int"

_IN_NUMPY: dict[Op, np.ufunc] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: np.floor_divide,
    Op.MAXIMUM: np.maximum,
    Op.MINIMUM: np.minimum,
}
_NEUTRAL = {Op.ADD: (0, 0), Op.SUB: (0, 0), Op.MUL: (1, 1), Op.DIV: (1, 1)}


def _constant(b: Builder, value: Array | int) -> Tensor:
    data = np.asarray(value).astype(np.int32)
    return b.constant(data) if data.nbytes <= MAX_COPIED_VALUE_SIZE else _table(data.tobytes(), data.shape)


@lru_cache(maxsize=16)
def _table(data: bytes, shape: Shape) -> Tensor:
    """Each layer of a model asks for the same tables. As one tensor they are sent, and worked on, once."""
    return Tensor("int32", shape, data=np.frombuffer(data, np.int32).reshape(shape))


class Integers:
    """An int32 tensor in a formula. Each result knows its bounds, and operations that they make idle go."""

    __slots__ = ("b", "bounds", "tensor")
    __array_ufunc__ = None  # so that `array + integers` is one operation, and not one for each element

    def __init__(self, b: Builder, value: Tensor | Array | int) -> None:
        self.b = b
        self.tensor = value if isinstance(value, Tensor) else _constant(b, value)
        b.operand(self.tensor)  # refuses what int32 can't hold
        low, high = bounds_of(self.tensor)
        self.bounds = max(low, INT32[0]), min(high, INT32[1])

    def __add__(self, other: IntegerValues) -> Integers:
        return self._apply(Op.ADD, other)

    def __sub__(self, other: IntegerValues) -> Integers:
        return self._apply(Op.SUB, other)

    def __rsub__(self, other: Array | int) -> Integers:
        return Integers(self.b, other) - self

    def __mul__(self, other: IntegerValues) -> Integers:
        return self._apply(Op.MUL, other)

    def __floordiv__(self, other: IntegerValues) -> Integers:
        return self._apply(Op.DIV, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def at_least(self, other: IntegerValues) -> Integers:
        return self._apply(Op.MAXIMUM, other)

    def at_most(self, other: IntegerValues) -> Integers:
        return self._apply(Op.MINIMUM, other)

    def clamped(self, low: IntegerValues, high: IntegerValues) -> Integers:
        return self.at_least(low).at_most(high)

    def known_within(self, low: int, high: int) -> Integers:
        """The same values, where the formula proves bounds that its single steps don't."""
        return Integers(self.b, bounded(self.b, self.tensor, (low, high)))

    def reshaped(self, shape: Shape) -> Integers:
        return Integers(self.b, self.b.reshape(self.tensor, shape)).known_within(*self.bounds)

    def picking(self, table: Any) -> Integers:
        """The entries of a constant list at these indexes. One that is out of range fails the execution."""
        entries = Integers(self.b, table).tensor
        require_within(self.tensor, entries.size)
        if self.tensor.data is not None:
            return Integers(self.b, np.asarray(table)[self.tensor.data])
        return Integers(self.b, take(self.b, entries, self.tensor, 0))

    def checked(self, limit: int, factor: int = 1) -> Integers:
        """These indexes times `factor`. One that is negative, or not below `limit`, fails the execution."""
        require_within(self.tensor, limit)

        def by_table() -> Integers:
            require_small(limit, "indexes")
            return self.picking(np.arange(limit) * factor)

        if lies_within(self.bounds, (0, limit - 1)):
            return self.b.first(lambda: self * factor, by_table)
        return self.b.first(by_table, lambda: self.checked_each(np.array(limit)) * factor)

    def checked_each(self, limits: Array) -> Integers:
        """As `checked`, with `limits` that broadcast against the indexes."""
        nearest = self.clamped(0, limits - 1)
        return self if nearest is self else nearest + (self - nearest).picking([0])

    def _apply(self, code: Op, other: IntegerValues) -> Integers:
        b, y = self.b, other if isinstance(other, Integers) else Integers(self.b, other)
        shape = common_shape(self.tensor.shape, y.tensor.shape)
        if self.tensor.data is not None and y.tensor.data is not None and math.prod(shape) <= MAX_GENERATED:
            return Integers(b, _IN_NUMPY[code](self.tensor.data, y.tensor.data))
        if shape == self.tensor.shape and self._is_kept(code, y):
            return self
        bounds = combined("FLOOR_DIV" if code == Op.DIV else code.name, self.bounds, y.bounds)
        rest = () if code in (Op.MAXIMUM, Op.MINIMUM) else (Activation.NONE,)

        def in_floats() -> Tensor:
            for each in self.bounds, y.bounds, bounds:
                require_exact_floats(b, each)
            floats = cast(b, self.tensor, "float32"), cast(b, y.tensor, "float32")
            return cast(b, binary(b, code, *floats, *rest), "int32")

        ways = [lambda: binary(b, code, self.tensor, y.tensor, *rest)]
        if code != Op.DIV:  # a float quotient may be off by an ulp, which FLOOR would make a whole unit
            ways.append(in_floats)
        if code == Op.SUB:
            ways.append(lambda: (self + y._negated()).tensor)
        if code == Op.MUL:
            variable, constant = (self, y) if y.tensor.data is not None else (y, self)
            ways.append(lambda: broadcast_to(b, variable._by_doubling(constant).tensor, shape))
        return Integers(b, bounded(b, b.first(*ways), bounds))

    def _is_kept(self, code: Op, other: Integers) -> bool:
        """Whether the operation leaves every element of `self` as it is."""
        if code == Op.MAXIMUM:
            return self.bounds[0] >= other.bounds[1]
        if code == Op.MINIMUM:
            return self.bounds[1] <= other.bounds[0]
        return other.tensor.data is not None and other.bounds == _NEUTRAL[code]

    def _negated(self) -> Integers:
        b, x = self.b, self.tensor
        if x.data is not None:
            return Integers(b, -x.data)
        minus_one = Integers(b, -1).tensor
        return Integers(
            b, b.first(lambda: unary(b, Op.NEG, x), lambda: binary(b, Op.MUL, x, minus_one, Activation.NONE))
        )

    def _by_doubling(self, constant: Integers) -> Integers:
        """The product with one constant number, from additions alone."""
        self.b.value(constant.tensor, "the factor")
        factor = constant.bounds[0]
        if factor != constant.bounds[1]:
            raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, "the factor is not one number")
        total = self if factor else self - self
        for bit in f"{abs(factor):b}"[1:]:
            total = total + total + self if bit == "1" else total + total
        return 0 - total if factor < 0 else total


def numbered(b: Builder, shape: Shape, start: int = 0) -> Integers:
    """The elements of a tensor of `shape` numbered from `start`. A large one is a sum of two constants."""
    *leading, last = shape or (1,)
    require_small(max(math.prod(leading), last), "indexes")
    rows = np.arange(math.prod(leading)).reshape(*leading, 1) * last + start
    return Integers(b, rows) + np.arange(last)
