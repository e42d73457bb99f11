"""A TFLite model as immutable plain data. Weights are read-only views of the model's own bytes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from nnapi_py.spec import Array, Shape

#: In a node's inputs, an optional tensor that is left out.
ABSENT = -1


class Channels(NamedTuple):
    """Per-channel quantisation: a float32 scale and an integer zero point for each index along `axis`."""

    scales: Array
    zero_points: Array
    axis: int = 0


class Blocks(NamedTuple):
    """Block-wise quantisation of a matrix: each run of `size` elements in a row has its own scale.

    `scales`, usually float16, has the shape (rows, columns // size). So has `zero_points`, or None for zeros.
    """

    scales: Array
    zero_points: Array | None
    size: int


class SparseDimension(NamedTuple):
    """One level of a sparse tensor: dense with a size, or compressed, with `segments` and `indices` (CSR)."""

    dense_size: int = 0
    segments: Array | None = None
    indices: Array | None = None


class Sparsity(NamedTuple):
    """How a sparse constant is stored. Axes past the rank lie within blocks of `block_map`'s axes."""

    traversal_order: tuple[int, ...]
    block_map: tuple[int, ...]
    dimensions: tuple[SparseDimension, ...]


class Tensor(NamedTuple):
    """One tensor. `dtype` is TFLite's type name in lower case, as in numpy where numpy has the type.

    A quantised tensor has a `scale` above 0, `channels` or `blocks`. A constant has `data`, of its shape and
    dtype. The exceptions hold what the file stores, flat: a sparse constant has only its stored elements,
    and a type that numpy lacks (string, int4, int2) has bytes as uint8.
    """

    dtype: str
    shape: Shape
    scale: float = 0.0
    zero_point: int = 0
    data: Array | None = None
    channels: Channels | None = None
    name: str = ""
    #: The shape with -1 on each axis that may change, if the model says so.
    signature: Shape | None = None
    #: Recurrent state, which nodes update in place.
    variable: bool = False
    sparsity: Sparsity | None = None
    #: The shape depends on values computed at run time, so `shape` is only a placeholder.
    dynamic: bool = False
    #: The least and the greatest value of a run-time tensor of whole numbers, where `resolve` can prove them.
    bounds: tuple[int, int] | None = None
    blocks: Blocks | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def storage(self) -> tuple[str, Shape, float, int]:
        """The type, shape, scale and zero point. Tensors that agree in these give bytes the same meaning."""
        return self.dtype, self.shape, self.scale, self.zero_point

    @property
    def quantized(self) -> bool:
        return self.scale > 0 or self.channels is not None or self.blocks is not None


class Node(NamedTuple):
    """One operator. Inputs and outputs are positions in the subgraph's tensors.

    `op` is the builtin's name, such as "CONV_2D", or a custom op's own name. `options` has the schema's field
    names, with enumerations as names such as "SAME". A custom op has `custom_options`, even if empty.
    """

    op: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Any] = MappingProxyType({})
    version: int = 1
    custom_options: bytes | None = None
    intermediates: tuple[int, ...] = ()


class Subgraph(NamedTuple):
    """Tensors, and nodes in execution order. A live interpreter doesn't show `inputs` and `outputs`."""

    tensors: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    name: str = ""


class Signature(NamedTuple):
    """A named entry point: a subgraph, with names for its input and output tensors."""

    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


class Graph(NamedTuple):
    """A whole model. The first subgraph is the primary one."""

    subgraphs: tuple[Subgraph, ...]
    signatures: Mapping[str, Signature] = MappingProxyType({})
    description: str = ""
    #: The model's metadata by name, as flat bytes, apart from what refers to its nodes and tensors by index.
    metadata: Mapping[str, Array] = MappingProxyType({})
    #: The files that are attached to the model, such as its labels, by name.
    attachments: Mapping[str, bytes] = MappingProxyType({})
