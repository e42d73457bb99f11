"""Between stored and real values, with the rounding of Android's CPU kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnapi_py.codes import Activation, OperandCode
from nnapi_py.quantization import round_half_away, to_stored
from nnapi_py.spec import DTYPES, Array, Operand

_FLOAT_MAX = float(np.finfo(np.float32).max)
_ACTIVATION_RANGES: dict[int, tuple[float, float]] = {
    Activation.RELU: (0.0, _FLOAT_MAX),
    Activation.RELU1: (-1.0, 1.0),
    Activation.RELU6: (0.0, 6.0),
}


def is_quantized(operand: Operand) -> bool:
    """Whether the operand's integers stand for real values. An int32 tensor's scale is only a label."""
    return operand.channels is not None or (operand.scale != 0 and operand.type != OperandCode.TENSOR_INT32)


def saturate(values: Array, dtype: Any) -> Array:
    """`values` clamped to the range of the integer `dtype`, as that type."""
    limits = np.iinfo(dtype)
    return values.clip(limits.min, limits.max).astype(dtype)


def _along_channels(values: Array, stored: Array, operand: Operand, dtype: Any) -> Array:
    """One value for each channel, in a shape that broadcasts against `stored`."""
    assert operand.channels is not None
    return np.asarray(values, dtype).reshape(-1, *[1] * (stored.ndim - 1 - operand.channels.axis))


def centered(stored: Array, operand: Operand, dtype: Any = np.float32) -> Array:
    """`stored` less its zero point, as `dtype`. It is `stored` itself if there is nothing to do."""
    if operand.channels is not None and operand.channels.zero_points is not None:
        return stored.astype(dtype) - _along_channels(operand.channels.zero_points, stored, operand, dtype)
    if not operand.zero_point:
        return stored.astype(dtype, copy=False)
    values = stored.astype(dtype)
    values -= operand.zero_point
    return values


def to_real(stored: Array, operand: Operand) -> Array:
    """Quantised and float16 tensors as float32. Others stay as they are."""
    if operand.channels is not None:
        return centered(stored, operand) * _along_channels(
            operand.channels.scales, stored, operand, np.float32
        )
    if is_quantized(operand):
        return centered(stored, operand) * np.float32(operand.scale)
    return stored.astype(np.float32) if stored.dtype == np.float16 else stored


def quantize(real: Array, operand: Operand) -> Array:
    """The nearest stored values. NaN becomes the largest, as it does on Android."""
    return to_stored(real, DTYPES[operand.type], operand.scale, operand.zero_point)


def requantize(stored: Array, source: Operand, target: Operand) -> Array:
    """Stored values of `source` as those of `target`. Ties round away from the stored 0."""
    if not is_quantized(target) or (source.scale, source.zero_point) == (target.scale, target.zero_point):
        return stored
    steps = to_real(stored, source).astype(np.float64) / target.scale + target.zero_point
    return saturate(round_half_away(steps), stored.dtype)


def activation_range(activation: int, operand: Operand) -> tuple[Any, Any]:
    """The stored values that a fused activation clamps to. Even NONE makes float32 infinities finite."""
    limits = np.array(_ACTIVATION_RANGES.get(activation, (-_FLOAT_MAX, _FLOAT_MAX)), np.float32)
    low, high = quantize(limits, operand) if is_quantized(operand) else limits
    return low, high


def tabulated(function: Callable[..., Array], *dtypes: Any) -> Callable[..., Array]:
    """An elementwise function of one or two 8-bit arrays, as a lookup in a table of all its results."""
    codes = np.ix_(*[np.arange(256, dtype=np.uint8)] * len(dtypes))
    table = function(*(axis.view(dtype) for axis, dtype in zip(codes, dtypes))).ravel()

    def look_up_one(x: Array) -> Array:
        return table.take(x.view(np.uint8))

    def look_up_two(a: Array, b: Array) -> Array:
        return table.take(a.view(np.uint8).astype(np.uint16) * np.uint16(256) + b.view(np.uint8))

    return look_up_one if len(dtypes) == 1 else look_up_two
