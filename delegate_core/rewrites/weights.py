"""Decodes the forms in which weights are stored: sparse, float16, quantised and packed."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import numpy as np

from nnapi_py.spec import Array, Shape

from ..graph.codes import NUMPY_TYPES
from ..graph.model import ABSENT, Subgraph, Tensor
from ..graph.sparsity import positions

#: The bits in an element of each type that is stored several to a byte.
PACKED_BITS = {"int4": 4, "int2": 2}
#: From this many elements on, weights are worth more operations to keep them in 8 bits.
LARGE_WEIGHTS = 2**14
#: The ops whose built-in mappings take such weights in place of the result of a DEQUANTIZE node.
WEIGHT_READERS = frozenset({"FULLY_CONNECTED", "EMBEDDING_LOOKUP"})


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


def kept_small(subgraph: Subgraph, readers: Container[str]) -> dict[int, Tensor]:
    """For results of DEQUANTIZE nodes, the large quantised matrices that can stand for them undecoded.

    That holds where a result is only the weights of nodes whose ops are among `readers`, and those mean
    the same with hybrid weights.
    """
    tensors = subgraph.tensors
    found = {
        node.outputs[0]: tensors[node.inputs[0]]
        for node in subgraph.nodes
        if node.op == "DEQUANTIZE"
        and len(node.inputs) == len(node.outputs) == 1
        and tensors[node.outputs[0]].dtype == "float32"
        and node.outputs[0] not in subgraph.outputs
        and _is_large_symmetric_matrix(tensors[node.inputs[0]])
    }
    for node in subgraph.nodes if found else ():
        is_hybrid = (
            node.op in readers
            and node.options.get("fused_activation_function") != "TANH"  # only hybrid kernels apply it
            and all(tensors[index].dtype == "float32" for index in node.outputs)
        )
        for position, index in enumerate(node.inputs):
            if position != 1 or not is_hybrid:
                found.pop(index, None)
    return found


def _is_large_symmetric_matrix(tensor: Tensor) -> bool:
    if tensor.data is None or tensor.rank != 2 or tensor.size < LARGE_WEIGHTS or tensor.sparsity:
        return False
    by_row = tensor.channels is not None and not (tensor.channels.axis or tensor.channels.zero_points.any())
    whole_bytes = not tensor.shape[1] * PACKED_BITS.get(tensor.dtype, 8) % 8
    is_symmetric = by_row or (tensor.scale > 0 and not tensor.zero_point)
    return tensor.dtype in (*PACKED_BITS, "int8") and is_symmetric and whole_bytes


def as_stated(resolved: Subgraph, stated: Subgraph, nodes: Iterable[int]) -> Subgraph:
    """`resolved` with the weights of these nodes decoded, where they were `kept_small`."""
    tensors = list(resolved.tensors)
    for index in {index for node in nodes for index in stated.nodes[node].inputs if index != ABSENT}:
        if tensors[index].dtype != stated.tensors[index].dtype:
            tensors[index] = stated.tensors[index]._replace(data=dequantize(tensors[index]))
    return resolved._replace(tensors=tuple(tensors))
