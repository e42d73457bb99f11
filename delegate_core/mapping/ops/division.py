"""Quotients and remainders. On integers NNAPI's DIV rounds down, and TFLite's rounds towards zero."""

from __future__ import annotations

import numpy as np

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering.activation import activate, fuse_code
from ..lowering.broadcast import broadcast_to, unary
from ..lowering.integers import Integers
from ..lowering.lookup import take
from ..lowering.quantization import INT
from ..lowering.terms import Term, evaluate
from ..lowering.unsaturated import scaled
from ..refusal import Kind, Unsupported
from ..registry import Mappings
from .arithmetic import arithmetic

mappings = Mappings(builtin=False)


@mappings.maps("DIV", version=2)
def div(b: Builder, x: Tensor, y: Tensor, *, fused_activation_function: str) -> Tensor:
    fused = fuse_code(fused_activation_function)
    if x.dtype == "int32":
        return activate(b, _truncated(Integers(b, x), _divisor(b, y)).tensor, fused_activation_function)
    if x.quantized:
        return evaluate(b, lambda x, real: x.combine(Op.DIV, _quantized_divisor(real, y), fused), x, y)

    def by_reciprocal() -> Tensor:
        with np.errstate(all="ignore"):
            reciprocal = 1 / b.value(y, "the divisor")
        if y.dtype != "float32" or not np.isfinite(reciprocal).all():
            raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, "the divisor has no float32 reciprocal")
        return arithmetic(b, Op.MUL, x, b.constant(reciprocal), fused_activation_function)

    return b.first(lambda: arithmetic(b, Op.DIV, x, y, fused_activation_function), by_reciprocal)


@mappings.maps("FLOOR_DIV", version=3)
def floor_div(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == "int32":
        return (Integers(b, x) // _divisor(b, y)).tensor
    power = _power_of_two(b, y)

    def formula(x: Term) -> Term:  # rounded first, a tiny negative number can't vanish
        whole = Term(b, scaled(b, x.tensor, np.sign(power))).floor()
        return whole if abs(power) == 1 else Term(b, scaled(b, whole.tensor, 1 / abs(power))).floor()

    return broadcast_to(b, evaluate(b, formula, x), b.output.shape)


@mappings.maps("FLOOR_MOD", version=2)
def floor_mod(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == "int32":
        dividend, divisor = Integers(b, x), _divisor(b, y)
        return (dividend - dividend // divisor * divisor).tensor
    power = _power_of_two(b, y)

    def formula(x: Term) -> Term:  # the last term makes NaN of an infinity, which the others clamp
        whole = (x if power > 0 else -x).floor()
        return x - (whole * (1 / abs(power))).floor() * power + x * 0

    return broadcast_to(b, evaluate(b, formula, x), b.output.shape)


def _power_of_two(b: Builder, y: Tensor) -> float:
    """The one divisor of floats. With any other, a rounded quotient can be off by many whole units."""
    values = np.unique(b.value(y, "the divisor of floats"))
    if not y.dtype.startswith("float") or values.size != 1 or abs(values[0]) not in 2.0 ** np.arange(15):
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_VALUE,
            f"{b.node.op} on {y.dtype} is exact only for one divisor that is 1, 2, 4 or a like power of two",
            "int32 in the model",
        )
    return float(values[0])


def _require_no_zero(y: Tensor) -> None:
    if y.data is not None and (y.data == y.zero_point).any():
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"the divisor {y.name!r} holds a zero")


def _divisor(b: Builder, y: Tensor) -> Integers:
    """The integers `y`. A zero among them fails the execution, as in TFLite, where NNAPI would give 0."""
    _require_no_zero(y)
    divisor = Integers(b, y)
    if y.data is not None or not divisor.bounds[0] <= 0 <= divisor.bounds[1]:
        return divisor
    return divisor + (_is_nonzero(divisor) - 1).picking([0])


def _quantized_divisor(real: Term, y: Tensor) -> Term:
    """As `_divisor`, for the `real` values of a quantised `y`."""
    _require_no_zero(y)
    if y.data is not None:
        return real
    b = real.b
    is_zero = unary(b, Op.CAST, (real.apply(Op.ABS) * (-1 / y.scale) + 1.5).relu().tensor, like=INT)
    return real + Term(b, take(b, b.constant(np.zeros(1, np.float32)), is_zero, 0))


def _is_nonzero(x: Integers) -> Integers:
    sign = x.clamped(-1, 1)
    return sign.at_least(0 - sign).known_within(0, 1)


def _truncated(x: Integers, y: Integers) -> Integers:
    """The quotient rounded towards zero: 1 more than NNAPI's, where that is negative and inexact."""
    quotient = x // y
    if quotient.bounds[0] >= 0:
        return quotient
    return quotient + _is_nonzero(x - quotient * y).at_most(0 - quotient.clamped(-1, 0))
