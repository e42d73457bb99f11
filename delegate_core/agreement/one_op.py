"""How far the result of one op may be from the expected one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nnapi_py.comparison import EXACT, Margin, bias, mismatch
from nnapi_py.quantization import to_real, to_stored
from nnapi_py.spec import Array

from ..graph.model import Tensor

#: A quantised tensor whose step is smaller than this holds nothing but the converter's rounding noise.
NEGLIGIBLE_SCALE = 1e-30
FLOAT16_MAX = float(np.finfo(np.float16).max)


class Tolerance(NamedTuple):
    """How far one op's result may be off. Integers, indexes and booleans are always exact.

    A float may be off by `relative` times its magnitude plus that of the op's largest input (at least 1).
    With `fp16`, an infinity may stand for a value of its sign that float16 can't hold, as in a mask.
    """

    steps: int = 1
    relative: float = 1e-5
    fp16: bool = False


TIGHT = Tolerance()
#: For float32 computed as float16, which has 11 significant bits.
FP16 = Tolerance(relative=5 * 2.0**-10, fp16=True)


def real_values(values: Array, tensor: Tensor) -> Array:
    """The numbers that a tensor's elements stand for, in double precision."""
    if tensor.channels is not None:
        return to_real(values, *tensor.channels, dtype=np.float64)
    if tensor.scale:
        return to_real(values, tensor.scale, tensor.zero_point, dtype=np.float64)
    return values.astype(np.result_type(values.dtype, np.float64))


def stored_values(values: Array, tensor: Tensor) -> Array:
    """Real numbers as a tensor with one scale, or with none, would hold them."""
    if tensor.scale:
        return to_stored(values, tensor.dtype, tensor.scale, tensor.zero_point)
    return np.asarray(values, tensor.dtype)


def magnitude_of(arrays: Iterable[Array]) -> float:
    """The largest finite magnitude in any float array, and at least 1. Rounding errors grow with it."""
    floats = (np.abs(array) for array in arrays if array.dtype.kind == "f")
    return max((float(array.max(initial=1, where=np.isfinite(array))) for array in floats), default=1.0)


def without_overflow(actual: Array, expected: Array) -> Array:
    """`actual`, with the expected value wherever both are beyond float16's range on the same side."""
    if actual.dtype.kind != "f" or actual.shape != expected.shape:
        return actual
    low, high = ((sign * actual >= FLOAT16_MAX) & (sign * expected >= FLOAT16_MAX) for sign in (-1, 1))
    return np.where(low | high, expected, actual).astype(actual.dtype, copy=False)


def difference(
    actual: Array, expected: Array, tensor: Tensor, tolerance: Tolerance = TIGHT, magnitude: float = 1.0
) -> str | None:
    """How one op's output differs from the expected one, or None if they agree.

    `tensor` describes the output, and `magnitude` is `magnitude_of` the op's inputs.
    """
    if expected.dtype.kind in "fc":
        relative = max(tolerance.relative, float(np.finfo(expected.dtype).eps))
        actual = without_overflow(actual, expected) if tolerance.fp16 else actual
        return mismatch(actual, expected, Margin(relative * magnitude, relative))
    if not tensor.quantized:
        return mismatch(actual, expected, EXACT)
    if 0 < tensor.scale < NEGLIGIBLE_SCALE:
        return mismatch(actual, expected, Margin(np.inf))
    found = mismatch(actual, expected, Margin(tolerance.steps))
    return found or (bias(actual, expected) if tolerance.steps == 1 else None)
