"""Between real numbers and the integers of a quantised tensor: real = scale * (stored - zero point)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .errors import InputError
from .spec import DTYPES, Array, Operand

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from .model import Tensor


def round_half_away(values: Array) -> Array:
    """Round as C does. Adding just under a half keeps the largest value below 0.5 from rounding up."""
    half = values.dtype.type(0.5)
    return np.trunc(values + np.copysign(np.nextafter(half, -half), values))


def to_stored(real: ArrayLike, dtype: DTypeLike, scale: Any, zero_point: Any = 0, axis: int = 0) -> Array:
    """The nearest integers of `dtype`, rounded and clamped as on Android, where NaN becomes the largest.

    `scale` and `zero_point` are numbers, or have one for each index along `axis`.
    """
    values, limits = np.asarray(real), np.iinfo(np.dtype(dtype).name)
    exact = np.float32 if values.dtype == np.float32 and limits.bits <= 16 else np.float64
    with np.errstate(over="ignore"):
        steps = np.asarray(values.astype(exact, copy=False) / _along(scale, axis, values, exact))
    steps = round_half_away(steps) + _along(zero_point, axis, values, exact)
    return np.asarray(np.fmax(np.fmin(steps, limits.max), limits.min), dtype)


def to_real(
    stored: ArrayLike, scale: Any, zero_point: Any = 0, axis: int = 0, dtype: DTypeLike = np.float32
) -> Array:
    """The real numbers that stored integers stand for. The arguments are those of `to_stored`."""
    real = np.array(stored, dtype)
    if np.ndim(zero_point) or zero_point:
        real -= _along(zero_point, axis, real, dtype)
    real *= _along(scale, axis, real, dtype)
    return real


def _along(values: Any, axis: int, array: Array, dtype: DTypeLike) -> Array:
    """One number, or one for each channel, in a shape that broadcasts against `array`."""
    numbers = np.asarray(values, dtype)
    return numbers.reshape((-1,) + (1,) * (array.ndim - axis - 1)) if numbers.ndim else numbers


def quantize(values: ArrayLike, like: Tensor | Operand) -> Array:
    """Real numbers as the integers that a quantised tensor stores. Those out of its range are clamped."""
    operand, real = _operand(like), np.asarray(values)
    if real.dtype.kind not in "biuf" or np.isnan(real).any():
        raise InputError("only numbers can be quantised, and NaN is not one")
    return to_stored(real, DTYPES[operand.type], *_parameters(operand, real))


def dequantize(stored: ArrayLike, like: Tensor | Operand) -> Array:
    """The float32 numbers that the stored integers of a quantised tensor stand for."""
    integers = np.asarray(stored)
    if integers.dtype.kind not in "iu":
        raise InputError(f"only integers can be dequantised, and these are {integers.dtype}")
    return to_real(integers, *_parameters(_operand(like), integers))


def _operand(like: Tensor | Operand) -> Operand:
    operand = like if isinstance(like, Operand) else like.operand
    if not (operand.scale or operand.channels) or operand.type not in DTYPES:
        raise InputError(f"{operand.name or 'the tensor'} is not quantised: it has no scale")
    return operand


def _parameters(operand: Operand, values: Array) -> tuple[Any, Any, int]:
    """The scale or scales, the zero point or points, and the axis."""
    if operand.channels is None:
        return operand.scale, operand.zero_point, 0
    scales, axis, zero_points = operand.channels
    if values.ndim != len(operand.shape) or values.shape[axis] != len(scales):
        raise InputError(
            f"the tensor has a scale for each channel, so the shape must be like {operand.shape}"
        )
    return scales, 0 if zero_points is None else zero_points, axis
