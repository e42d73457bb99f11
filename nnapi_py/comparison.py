"""Compares an array with the expected one. Every check of a driver or a mapping ends here."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .spec import Array

#: Rounding can't move this many different values all the same way. A wrong zero point does.
BIASED_VALUES = 16
#: Large arrays are widened this many elements at a time, which bounds the memory used.
_BLOCK = 1 << 16


class Margin(NamedTuple):
    """An element agrees when `|actual - expected| <= atol + rtol * |expected|`."""

    atol: float = 0.0
    rtol: float = 0.0


EXACT = Margin()


def blocks(*arrays: Array) -> Iterator[tuple[Array, ...]]:
    """The same run of elements from each of some arrays of one size, flattened, until all have been given."""
    flat = [array.reshape(-1) for array in arrays]
    for start in range(0, flat[0].size, _BLOCK):
        yield tuple(array[start : start + _BLOCK] for array in flat)


def mismatch(actual: Array, expected: Array, margin: Margin) -> str | None:
    """How `actual` differs from `expected`, or None if they agree. NaN agrees only with NaN."""
    if actual.shape != expected.shape:
        return f"the shape is {actual.shape}, expected {expected.shape}"
    if actual.dtype != expected.dtype:
        return f"the type is {actual.dtype}, expected {expected.dtype}"
    count, largest, worst = 0, 0.0, 0
    for number, (got, wanted) in enumerate(blocks(actual, expected)):
        errors = _errors_beyond(got, wanted, margin)
        count += int(np.count_nonzero(errors))
        if errors.max() > largest:
            largest, worst = errors.max(), number * _BLOCK + int(errors.argmax())
    if not count:
        return None
    at = tuple(int(index) for index in np.unravel_index(worst, expected.shape))
    allowed = [f"{name} {value:.3g}" for name, value in margin._asdict().items() if value]
    return (
        f"{count} of {expected.size} elements differ; the worst, at {list(at)}, "
        f"is {actual[at]!s}, expected {expected[at]!s}" + (f" ({', '.join(allowed)})" if allowed else "")
    )


def _errors_beyond(actual: Array, expected: Array, margin: Margin) -> Array:
    """The size of each error that is beyond the margin, and 0 for every other element."""
    unequal = actual != expected
    if expected.dtype.kind not in "iufc" or not unequal.any():
        return unequal
    if expected.dtype.kind in "iu":  # float64 can't tell large 64-bit integers apart
        errors = np.maximum(actual, expected).astype(np.uint64) - np.minimum(actual, expected).astype(
            np.uint64
        )
        return errors * (errors > margin.atol + margin.rtol * np.abs(expected.astype(np.float64)))
    with np.errstate(all="ignore"):
        wanted = expected.astype(np.result_type(expected.dtype, np.float64))
        errors = np.abs(actual - wanted)
        if np.isfinite(errors).all():
            return errors * (errors > margin.atol + margin.rtol * np.abs(wanted))
        close = np.isclose(actual, wanted, margin.rtol, margin.atol, equal_nan=True)
        return np.where(close, 0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf))


def bias(actual: Array, expected: Array) -> str | None:
    """Notice quantised values that are all one step off in the same direction, as from a wrong zero point.

    A margin of one step lets those through. The least and greatest values may be clamped, and don't count.
    """
    if not expected.size:
        return None
    inner = (expected > expected.min()) & (expected < expected.max())
    got, wanted = actual[inner], expected[inner]
    for step, higher, lower in (("high", got, wanted), ("low", wanted, got)):
        if np.array_equal(higher, lower + 1) and np.unique(wanted).size >= BIASED_VALUES:
            return f"all {wanted.size} unclamped elements are one step too {step}, which is not rounding"
    return None
