"""Operations on each element of a tensor, or on each pair of two broadcast tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import DTYPES, Array

from .quantization import requantize
from .registry import Site, kernel

_FLOAT_MAX = np.finfo(np.float32).max
_ONE = np.array(1, np.float32)


def logistic(x: Array) -> Array:
    """`1 / (1 + exp(-x))`."""
    y = np.exp(-x)
    y += _ONE
    return np.reciprocal(y, y)


def _clamp(low: Any, high: Any) -> Callable[[Array], Array]:
    """Android's RELU operations turn NaN into the lower limit."""

    def clamp(x: Array) -> Array:
        y = x.clip(low, high)
        return np.fmax(y, low) if np.isnan(y.max()) else y

    return clamp


UNARY: dict[Op, Callable[[Array], Array]] = {
    Op.ABS: np.abs,
    Op.EXP: np.exp,
    Op.FLOOR: np.floor,
    Op.HARD_SWISH: lambda x: x * (x + 3).clip(0, 6) / 6,
    Op.LOG: np.log,
    Op.LOGICAL_NOT: np.logical_not,
    Op.LOGISTIC: logistic,
    Op.NEG: np.negative,
    Op.RELU: _clamp(0, _FLOAT_MAX),
    Op.RELU1: _clamp(-1, 1),
    Op.RELU6: _clamp(0, 6),
    Op.RSQRT: lambda x: 1 / np.sqrt(x),
    Op.SIN: np.sin,
    Op.SQRT: np.sqrt,
    Op.TANH: np.tanh,
}


def _divide(a: Array, b: Array) -> Array:
    """An integer over 0 is 0. The lowest one over -1 wraps, which in 32 bits numpy 1.23 would make 0."""
    return (a.astype(np.int64) // b).astype(a.dtype) if a.dtype.kind == "i" else a / b


BINARY: dict[Op, Callable[[Array, Array], Array]] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: _divide,
    Op.POW: np.power,
    Op.LOGICAL_AND: np.logical_and,
    Op.LOGICAL_OR: np.logical_or,
    Op.EQUAL: np.equal,
    Op.NOT_EQUAL: np.not_equal,
    Op.LESS: np.less,
    Op.LESS_EQUAL: np.less_equal,
    Op.GREATER: np.greater,
    Op.GREATER_EQUAL: np.greater_equal,
}


def _register_unary(code: Op, function: Callable[[Array], Array]) -> None:
    kernel(code, elementwise=True)(lambda x: function(x))


def _register_binary(code: Op, function: Callable[[Array, Array], Array]) -> None:
    kernel(code)(lambda a, b: function(a, b))


for _code, _unary in UNARY.items():
    _register_unary(_code, _unary)
for _code, _binary in BINARY.items():
    _register_binary(_code, _binary)


@kernel(Op.QUANTIZE, Op.DEQUANTIZE)
def same_real_values(x: Array) -> Array:
    return x


@kernel(Op.CAST, stored=True)
def cast(x: Array, site: Site) -> Array:
    """It ignores scales and zero points, truncates, and saturates as ARM processors do."""
    dtype = DTYPES[site.y.type]
    if dtype == x.dtype or dtype.kind not in "iu":
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    return np.nan_to_num(x.astype(np.float64)).clip(limits.min, limits.max).astype(dtype)


@kernel(Op.ELU)
def elu(x: Array, alpha: float) -> Array:
    return np.fmax(x, 0) + np.fmin(alpha * (np.exp(x) - 1), 0)


@kernel(Op.PRELU)
def prelu(x: Array, alpha: Array) -> Array:
    if 0 < alpha.min() <= alpha.max() <= 1:
        y = x * alpha
        return np.maximum(x, y, out=y)
    return np.where(x >= 0, x, x * alpha)


@kernel(Op.MAXIMUM, stored=True, elementwise=True)
def maximum(a: Array, b: Array, site: Site) -> Array:
    a, b = _in_output_scale(a, b, site)
    return _keep_first_nan(np.fmax(a, b), a)


@kernel(Op.MINIMUM, stored=True, elementwise=True)
def minimum(a: Array, b: Array, site: Site) -> Array:
    a, b = _in_output_scale(a, b, site)
    return _keep_first_nan(np.fmin(a, b), a)


@kernel(Op.SELECT, stored=True)
def select(condition: Array, a: Array, b: Array, site: Site) -> Array:
    return np.where(condition, *_in_output_scale(a, b, site))


def _in_output_scale(a: Array, b: Array, site: Site) -> tuple[Array, Array]:
    return requantize(a, site.operands["a"], site.y), requantize(b, site.operands["b"], site.y)


def _keep_first_nan(result: Array, a: Array) -> Array:
    """Where either operand is NaN, C++'s `max` and `min` give the first."""
    missing = np.isnan(a)
    return np.where(missing, a, result) if missing.any() else result
