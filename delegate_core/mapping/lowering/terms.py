"""Formulas over tensors, written with Python's operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nnapi_py.codes import Activation, Op

from ...graph.model import Tensor
from ..builder import Builder
from .broadcast import binary, unary
from .quantization import dequantize, quantize


class Term:
    """A float32 or int32 tensor in a formula. Arithmetic on it emits the operations that the device has."""

    __slots__ = ("b", "tensor")

    def __init__(self, b: Builder, tensor: Tensor) -> None:
        self.b, self.tensor = b, tensor

    @property
    def is_integer(self) -> bool:
        return self.tensor.dtype != "float32"

    def apply(self, code: int, *rest: Any) -> Term:
        """The result of an operation that keeps the shape, or of its equivalent if the device lacks it."""
        if self.is_integer or code not in _EQUIVALENTS:
            return self._only(code, *rest)
        forms = (partial(form, self) for form in _EQUIVALENTS[code])
        return self.b.first(partial(self._only, code), *forms)

    def _only(self, code: int, *rest: Any) -> Term:
        return Term(self.b, unary(self.b, code, self.tensor, *rest))

    def combine(self, code: int, other: Term | float, *rest: Any) -> Term:
        """The result of a broadcasting operation."""
        return Term(self.b, binary(self.b, code, self.tensor, self._term(other).tensor, *rest))

    def _term(self, value: Term | float) -> Term:
        if isinstance(value, Term):
            return value
        return Term(self.b, self.b.constant(np.array(value, "int32" if self.is_integer else "float32")))

    def __add__(self, other: Term | float) -> Term:
        return self.combine(Op.ADD, other, Activation.NONE)

    def __mul__(self, other: Term | float) -> Term:
        return self.combine(Op.MUL, other, Activation.NONE)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Term | float) -> Term:
        if not isinstance(other, Term):
            return self + -other
        return self.b.first(lambda: self.combine(Op.SUB, other, Activation.NONE), lambda: self + -other)

    def __rsub__(self, other: float) -> Term:
        return self._term(other) - self

    def __truediv__(self, other: Term | float) -> Term:
        """On integers, NNAPI's division rounds down."""
        return self.combine(Op.DIV, other, Activation.NONE)

    def __neg__(self) -> Term:
        data = self.tensor.data
        if data is not None:
            return Term(self.b, self.b.constant(np.asarray(-data)))
        return self.b.first(lambda: self._only(Op.NEG), lambda: self * -1)

    def times_within_one(self, factor: float) -> Term:
        """`self * factor`, clamped to between -1 and 1. Unlike Android's RELU1, this keeps NaN."""
        return self.combine(Op.MUL, factor, Activation.RELU1)

    def times_above_zero(self, factor: float) -> Term:
        """`self * factor`, or 0 where that is negative. Unlike Android's RELU, this keeps NaN."""
        return self.combine(Op.MUL, factor, Activation.RELU)

    def gated(self, gate: Term) -> Term:
        """`self * gate`, for a gate from 0 to 1.

        Android's MUL makes infinities finite. PRELU does not, and multiplies the elements of one sign.
        """
        return self._unsaturated(
            lambda: -(-self.combine(Op.PRELU, gate)).combine(Op.PRELU, gate), lambda: self * gate
        )

    def squared(self) -> Term:
        """`self * self`, which is infinite where it overflows. See `gated`."""

        def by_prelu() -> Term:
            below_zero = self._only(Op.ABS)._only(Op.NEG)
            return below_zero.combine(Op.PRELU, below_zero)

        return self._unsaturated(by_prelu, lambda: self * self)

    def _unsaturated(self, exact: Callable[[], Term], plain: Callable[[], Term]) -> Term:
        """Where float16 may be used, large results are lost anyway."""
        return plain() if self.is_integer or self.b.mapper.target.relaxed else self.b.first(exact, plain)

    def relu(self) -> Term:
        return self.combine(Op.MAXIMUM, 0) if self.is_integer else self.apply(Op.RELU)

    def relu1(self) -> Term:
        """Clamped to between -1 and 1."""
        return (
            self.combine(Op.MAXIMUM, -1).combine(Op.MINIMUM, 1) if self.is_integer else self.apply(Op.RELU1)
        )

    def relu6(self) -> Term:
        return self.relu().combine(Op.MINIMUM, 6) if self.is_integer else self.apply(Op.RELU6)

    def floor(self) -> Term:
        return self.apply(Op.FLOOR)

    def ceil(self) -> Term:
        return -(-self).floor()


#: For float32 operations with no parameters, the same function from other operations, best first.
_EQUIVALENTS: dict[int, list[Callable[[Term], Term]]] = {
    Op.ABS: [
        lambda x: x.combine(Op.MAXIMUM, -x),
        lambda x: x.times_above_zero(1) + x.times_above_zero(-1),
    ],
    Op.EXP: [lambda x: x._term(math.e).combine(Op.POW, x)],
    Op.LOGISTIC: [lambda x: (x * 0.5)._only(Op.TANH) * 0.5 + 0.5],
    Op.RELU: [lambda x: x.times_above_zero(1)],
    Op.RELU1: [lambda x: x.times_within_one(1)],
    Op.RELU6: [lambda x: x.combine(Op.MUL, 1, Activation.RELU6)],
    Op.RSQRT: [
        lambda x: x._only(Op.SQRT).combine(Op.POW, -1),
        lambda x: (x._only(Op.LOG) * -0.5)._only(Op.EXP),
        lambda x: x._term(1) / x._only(Op.SQRT),
    ],
    Op.SQRT: [
        lambda x: x._only(Op.RSQRT).combine(Op.POW, -1),
        lambda x: (x._only(Op.LOG) * 0.5)._only(Op.EXP),
        lambda x: x._term(1) / x._only(Op.RSQRT),
    ],
    Op.TANH: [lambda x: (x * 2)._only(Op.LOGISTIC) * 2 - 1],
}


def evaluate(b: Builder, formula: Callable[..., Term], *inputs: Tensor) -> Tensor:
    """The node's output as a formula of `inputs`. Quantised and float16 ones are computed in float32."""
    terms = [Term(b, x if x.dtype == "int32" else dequantize(b, x)) for x in inputs]
    return quantize(b, formula(*terms).tensor, b.output)


def native_or_float(b: Builder, code: int, x: Tensor, *rest: Any) -> Tensor:
    """The node's output from one shape-keeping operation: on `x` as it is stored, or else in float32."""
    return b.first(
        lambda: unary(b, code, x, *rest, like=b.output),
        lambda: evaluate(b, lambda term: term.apply(code, *rest), x),
    )
