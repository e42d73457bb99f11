"""Decodes the forms in which weights are stored: sparse, float16, quantised and packed."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nnapi_py.spec import Array, Shape

from ..graph.codes import NUMPY_TYPES
from ..graph.model import Tensor
from ..graph.sparsity import positions

#: The bits in an element of each type that is stored several to a byte.
PACKED_BITS = {"int4": 4, "int2": 2}
#: From this many elements on, weights are worth more operations to keep them in 8 bits.
LARGE_WEIGHTS = 2**14


class Scattered(NamedTuple):
    """A sparse constant as its stored values and their positions in the flattened dense tensor."""

    values: Array
    positions: Array

    @classmethod
    def of(cls, tensor: Tensor) -> Scattered:
        if tensor.data is None or tensor.sparsity is None or tensor.dtype not in NUMPY_TYPES:
            raise ValueError(f"{tensor.name!r} is not a sparse constant")
        where = positions(tensor.sparsity, tensor.shape)
        return cls(tensor.data[: len(where)], where)

    def dense(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        dense = np.zeros(shape, dtype)
        dense.ravel()[self.positions] = self.values.astype(dtype, copy=False)
        return dense


def densify(tensor: Tensor) -> Array:
    """A sparse constant with its zeros filled in."""
    return Scattered.of(tensor).dense(tensor.shape, NUMPY_TYPES[tensor.dtype])


def unpack(tensor: Tensor) -> Array:
    """The values of an int4 or int2 constant as int8. Each byte stores several, the lowest bits first."""
    bits = PACKED_BITS[tensor.dtype]
    if tensor.data is None or tensor.data.size * 8 < tensor.size * bits:
        raise ValueError(f"{tensor.name!r} is {tensor.dtype}, but is not a whole constant")
    values = np.empty((tensor.data.size, 8 // bits), np.int8)
    for place in range(8 // bits):
        on_top = (tensor.data << (8 - bits * (place + 1))).view(np.int8)
        np.right_shift(on_top, 8 - bits, out=values[:, place])
    return values.ravel()[: tensor.size].reshape(tensor.shape)


class Groups(NamedTuple):
    """A constant's quantisation as arrays that broadcast against its values, once those have `shape`."""

    shape: Shape
    scales: Array
    zero_points: Array

    @classmethod
    def of(cls, tensor: Tensor) -> Groups:
        """The groups of a tensor that is quantised as a whole, by channel or in blocks."""
        if tensor.blocks is not None:
            scales, zero_points, size = tensor.blocks
            if scales.size * size != tensor.size:
                raise ValueError(f"{tensor.name!r} has {scales.size} scales for blocks of {size}")
            zero_points = np.zeros((), np.int8) if zero_points is None else zero_points
            return cls((*scales.shape, size), scales[..., None], zero_points[..., None])
        if tensor.channels is not None:
            scales, zero_points, axis = tensor.channels
            along = (-1,) + (1,) * (tensor.rank - axis - 1)
            return cls(tensor.shape, scales.reshape(along), zero_points.reshape(along))
        return cls(tensor.shape, np.array(tensor.scale), np.array(tensor.zero_point))


def dequantize(tensor: Tensor) -> Array:
    """The float32 values of a float16 or quantised constant."""
    data = tensor.data
    if data is None or tensor.sparsity is not None:
        raise ValueError(f"{tensor.name!r} is not a dense constant")
    if tensor.dtype == "float16":
        return data.astype(np.float32)
    if tensor.dtype not in (*PACKED_BITS, "int8", "uint8", "int16") or not tensor.quantized:
        raise ValueError(f"{tensor.name!r} is not quantised in a known way")
    shape, scales, zero_points = Groups.of(tensor)
    real = (unpack(tensor) if tensor.dtype in PACKED_BITS else data).astype(np.float32).reshape(shape)
    real -= zero_points.astype(np.float32)
    real *= scales.astype(np.float32)
    return real.reshape(tensor.shape)
