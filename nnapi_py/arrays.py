"""Turns what users pass into arrays that C can read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .errors import InputError
from .spec import Array

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def coerce(value: Any, shape: Sequence[int | None] | None, dtype: DTypeLike, name: str) -> Array:
    """`value` as a contiguous array of `dtype`, copied only if it has to be.

    An array may have any dtype that converts without loss. Plain Python numbers have no dtype, so they only
    need to fit. A size of None in `shape` matches any size, and a `shape` of None any shape.
    """
    dtype = np.dtype(dtype)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} is not an array: {error}") from None
    if shape is not None and array.shape != shape and not _matches(array.shape, shape):
        raise InputError(
            f"{name} must be {_describe(dtype, shape)}, not {_describe(array.dtype, array.shape)}"
        )
    if array.dtype != dtype:
        if isinstance(value, (list, tuple, int, float)) and not isinstance(value, np.generic):
            return convert_values(array, dtype, name)
        if not np.can_cast(array.dtype, dtype, "safe"):
            raise InputError(
                f"{name} must be {_describe(dtype, shape)}, not {_describe(array.dtype, array.shape)}, "
                f"which may not convert without loss; {_advice(array.dtype, dtype)}"
            )
    elif array.flags.c_contiguous and array.flags.aligned:
        return array
    return array.astype(dtype, order="C")


def _advice(given: np.dtype[Any], wanted: np.dtype[Any]) -> str:
    if given.kind == "f" and wanted.kind in "iu" and wanted.itemsize <= 2:
        return (
            "it is quantised, so convert real numbers with nnapi_py.quantize(values, compilation.inputs[i])"
        )
    if given.kind == "f" and wanted.kind != "f":
        return "it holds whole numbers, so round the values and convert them"
    return f"use .astype(np.{wanted.name}) if that is intended"


def convert_values(value: Any, dtype: np.dtype[Any], name: str) -> Array:
    """The numbers in `value` as `dtype`. Floats are rounded; any other change of value is an error."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold {dtype} numbers, not {array.dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
    changed = np.isfinite(converted) != np.isfinite(array) if dtype.kind == "f" else converted != array
    if changed.any():
        raise InputError(f"{name} must hold {dtype} numbers, and {array[changed].flat[0]} is not one")
    return converted


def as_buffer(value: Any, name: str, *, writable: bool = False) -> Array:
    """An array over the very memory of `value`: an array, a ctypes object or any other buffer."""
    if isinstance(value, np.ndarray):
        array, has_objects = value, value.dtype.hasobject
    else:
        try:
            view = memoryview(value)
        except TypeError:
            raise InputError(f"{name} must be an array or a buffer, not {type(value).__name__}") from None
        if not view.c_contiguous:
            raise InputError(f"{name} must be contiguous, since the driver uses it in place")
        array = np.frombuffer(view, np.uint8)
        has_objects = view.format.endswith("O")
    if has_objects:
        raise InputError(f"{name} must hold numbers, not Python objects")
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise InputError(f"{name} must be C-contiguous and aligned, since the driver uses it in place")
    if writable and not array.flags.writeable:
        raise InputError(f"{name} is read-only")
    return array


def _matches(actual: Sequence[int], wanted: Sequence[int | None]) -> bool:
    return len(actual) == len(wanted) and all(size in (None, real) for real, size in zip(actual, wanted))


def _describe(dtype: np.dtype[Any], shape: Sequence[int | None] | None) -> str:
    return str(dtype) if shape is None else f"{dtype} of shape {tuple(shape)}".replace("None", "any")
