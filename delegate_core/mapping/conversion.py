"""Copies elements between two ways of storing the same real values, such as a tensor's and its operand's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from nnapi_py.spec import DTYPES, Array, Operand

from ..graph.codes import NUMPY_TYPES
from ..graph.model import Tensor


class Encoding(NamedTuple):
    """How elements are stored: a stored `q` means `(q - zero_point) * scale`. Plain numbers have scale 1."""

    dtype: np.dtype[Any]
    scale: float
    zero_point: int


def encoding(value: Tensor | Operand) -> Encoding:
    """How the elements of a tensor or an operand are stored."""
    dtype = NUMPY_TYPES[value.dtype] if isinstance(value, Tensor) else DTYPES[value.type]
    is_quantized = dtype.kind in "iu" and dtype.itemsize < 4 and value.scale > 0
    return Encoding(dtype, *((value.scale, value.zero_point) if is_quantized else (1.0, value.zero_point)))


def method(to: Encoding, source: Encoding) -> Literal["copy", "flip", "exact", "round"]:
    """What a conversion does.

    copy: nothing changes. flip: each byte's top bit changes, between int8 and uint8.
    exact: int32 or int64 goes to another type, and a value that this type can't hold is an error.
    round: each real value goes to the nearest one that the new type holds, halves away from zero.
    """
    if to == source:
        return "copy"
    kinds = to.dtype.char + source.dtype.char
    if to.scale == source.scale and to.zero_point - source.zero_point == {"Bb": 128, "bB": -128}.get(kinds):
        return "flip"
    return "exact" if source.dtype.kind == "i" and source.dtype.itemsize >= 4 else "round"


def converter(destination: Array, to: Encoding, values: Array, source: Encoding) -> Callable[[], object]:
    """A function that fills `destination` from `values`. Both are contiguous, with as many elements."""
    destination, values = destination.reshape(-1), values.reshape(-1)
    how = method(to, source)
    if how == "copy":
        return partial(np.copyto, destination, values)
    if how == "flip":
        return partial(np.bitwise_xor, values.view(np.uint8), np.uint8(128), destination.view(np.uint8))
    return partial(_exactly if how == "exact" else _rounded, destination, to, values, source)


def converted_constant(x: Tensor, like: Tensor) -> Tensor:
    """A constant with its real values stored as `like` stores them. `ValueError` if it can't hold them."""
    if x.data is None or x.dtype not in NUMPY_TYPES or x.channels or x.sparsity:
        raise ValueError(f"the constant {x.name!r} is not stored in a way that can be converted")
    data = np.empty(x.shape, like.dtype)
    try:
        converter(data, encoding(like), np.ascontiguousarray(x.data), encoding(x))()
    except OverflowError as error:
        raise ValueError(f"the constant {x.name!r} can't be converted: {error}") from None
    return like._replace(data=data)


def _rounded(destination: Array, to: Encoding, values: Array, source: Encoding) -> None:
    if source[1:] != (1, 0):
        values = (values.astype(np.float32) - source.zero_point) * np.float32(source.scale)
    if to.dtype.kind in "iu" and (values.dtype.kind != "b" or to[1:] != (1, 0)):
        steps, limits = np.divide(values, to.scale, dtype=np.float64), np.iinfo(to.dtype)
        steps = np.trunc(steps + np.copysign(0.5, steps)) + to.zero_point
        values = np.clip(np.nan_to_num(steps, nan=to.zero_point), limits.min, limits.max)
    np.copyto(destination, values, casting="unsafe")


def _exactly(destination: Array, to: Encoding, values: Array, source: Encoding) -> None:
    if to[1:] == (1, 0):
        np.copyto(destination, values, casting="unsafe")
        lost = destination != values
    else:
        _rounded(destination, to, values, source)
        lost = (destination.astype(np.float64) - to.zero_point) * to.scale != values
    if lost.any():
        raise OverflowError(
            f"the {source.dtype} value {values[lost][0]} is out of range for the driver's {to.dtype}"
        )
