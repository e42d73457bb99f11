"""Tensor contents on which correct drivers agree.

Floats lie on a binary grid, so that the sums of their products with weights are exact in any order.
"""

from __future__ import annotations

import math

import numpy as np

from nnapi_py.quantization import to_real, to_stored
from nnapi_py.spec import DTYPES, Array, Operand, Shape
from nnapi_py.table.checks import ZERO_POINTS

#: The grid's steps between 0 and the largest value. Float16 holds the coarse grid, and not the fine one.
COARSE, FINE = 8, 4096
_INTEGER_REACH = 25
#: The sum of two stays within int32.
_LARGEST_INTEGER = 2**30 - 1


def stored_range(code: int) -> tuple[int, int]:
    """The lowest and highest number that an integer type holds."""
    limits = np.iinfo(DTYPES[code])
    return limits.min, limits.max


def middle(code: int) -> int:
    """The zero point in the middle of those that a quantised type allows."""
    low, high = ZERO_POINTS.get(code, (0, 0))
    return (low + high + 1) // 2


def stored(operand: Operand, reals: Array) -> Array:
    """Real numbers as the operand stores them."""
    if operand.type in ZERO_POINTS:
        reals = to_stored(reals, DTYPES[operand.type], operand.scale, operand.zero_point)
    return np.ascontiguousarray(reals, DTYPES[operand.type]).reshape(operand.shape)


def real(operand: Operand, values: Array) -> Array:
    """The real numbers that an operand's stored values stand for."""
    return to_real(values, operand.scale or 1, operand.zero_point, dtype=np.float64)


def uniform(rng: np.random.Generator, operand: Operand, low: float, high: float, steps: int) -> Array:
    """Values from `low` to `high`. A signed range stands for all that a quantised type holds."""
    dtype, shape = DTYPES[operand.type], operand.shape
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        grid = 2.0 ** math.ceil(math.log2(max(-low, high))) / steps
        steps_taken = rng.integers(math.ceil(low / grid), int(high / grid), shape, np.int16, endpoint=True)
        return (steps_taken * np.float32(grid)).astype(dtype)
    if dtype == np.int32:
        unit = operand.scale or 1 / _INTEGER_REACH
        first, last = (
            int(np.clip(limit / unit, -_LARGEST_INTEGER, _LARGEST_INTEGER)) for limit in (low, high)
        )
        return rng.integers(first, last, shape, np.int32, endpoint=True)
    if low >= 0:
        return stored(operand, rng.uniform(low, high, shape))
    first, last = stored_range(operand.type)
    return rng.integers(first + _is_symmetric(operand), last, shape, dtype, endpoint=True)


def _is_symmetric(operand: Operand) -> bool:
    """Such a type's lowest number is left unused."""
    return ZERO_POINTS.get(operand.type, (0, 0)) == (0, 0)


def one_sided(rng: np.random.Generator, operand: Operand, values: Array, upper: bool) -> Array:
    """Values like these, all near the upper or the lower end of their range."""
    if operand.type in ZERO_POINTS or operand.channels:
        first, last = stored_range(operand.type)
        offsets = rng.integers(24, size=values.shape)
        return (last - offsets if upper else first + _is_symmetric(operand) + offsets).astype(values.dtype)
    return values if values.dtype.kind == "b" else np.abs(values) * values.dtype.type(1 if upper else -1)


def sparse(rng: np.random.Generator, operand: Operand, values: Array) -> Array:
    """The values with two thirds of them made 0, and then a run of a third of them all."""
    flat, start = values.reshape(-1), rng.integers(values.size)
    flat[rng.random(flat.size) < 2 / 3] = flat[start : start + flat.size // 3] = operand.zero_point
    return values


def magnitudes(rng: np.random.Generator, shape: Shape, lowest: int, highest: int, bits: int) -> Array:
    """Positive numbers of `bits` significant bits, spread over the powers of two in a range."""
    fractions = rng.integers(2 ** (bits - 1), 2**bits, shape)
    return np.ldexp(fractions.astype(np.float64), rng.integers(lowest, highest, shape) + 1 - bits)


def with_winners(rng: np.random.Generator, shape: Shape, axis: int, count: int) -> Array:
    """Whole numbers that int8 holds. Along an axis the `count` largest all differ, since ties are open."""
    size = shape[axis]
    if size <= 200:
        return rng.random(shape).argsort(axis) - size // 2
    numbers = rng.integers(-127, 128 - count, shape)
    places = np.take(np.argpartition(rng.random(shape), count - 1, axis), range(count), axis)
    np.put_along_axis(numbers, places, 127 - rng.random(places.shape).argsort(axis), axis)
    return numbers
