"""Encodes a Graph as a .tflite model."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nnapi_py.spec import Array

from . import schema
from .attachments import with_attachments
from .blocks import StoredBlocks, store_blocks
from .codes import CUSTOM, FILE_TYPES, NUMPY_TYPES, builtin_code
from .flat_writer import FlatWriter
from .model import Graph, Node, Signature, SparseDimension, Sparsity, Subgraph, Tensor
from .options import write_options

_TYPE_CODES = {name: code for code, name in enumerate(FILE_TYPES)}
_INDEX_CODES = {dtype: code for code, dtype in schema.INDEX_TYPES.items()}
_LAST_OLD_CODE = 127


def write(graph: Graph) -> bytes:
    """The graph as a .tflite file. Indexes are not checked, so that tests can write broken models."""
    return with_attachments(_Writer().model(graph), graph.attachments)


class _Writer(FlatWriter):
    def __init__(self) -> None:
        super().__init__()
        self._buffers = [self.table(schema.BUFFER, None, None, None)]
        self._buffer_of: dict[int, int] = {}
        self._codes: dict[tuple[str, int, bool], int] = {}

    def model(self, graph: Graph) -> bytes:
        stored = [store_blocks(subgraph.tensors) for subgraph in graph.subgraphs]
        # The weights lie apart from the structure, so that reading that maps few pages.
        for tensor in (tensor for tensors, _ in stored for tensor in tensors):
            if tensor.data is not None:
                self._add_buffer(tensor, tensor.data)
        subgraphs = self.tables(
            [self._subgraph(each, *parts) for each, parts in zip(graph.subgraphs, stored)]
        )
        codes = self.tables([self._operator_code(*code) for code in self._codes])
        signatures = self.tables([self._signature(*entry) for entry in graph.signatures.items()])
        metadata = (
            self.tables([self._metadata(*entry) for entry in graph.metadata.items()])
            if graph.metadata
            else None
        )
        description, buffers = self.text(graph.description), self.tables(self._buffers)
        root = self.table(
            schema.MODEL, schema.VERSION, codes, subgraphs, description, buffers, None, metadata, signatures
        )
        return self.finish(root, schema.IDENTIFIER)

    def _metadata(self, name: str, data: Array) -> int:
        self._buffers.append(self.table(schema.BUFFER, self.blob(bytes(data)), None, None))
        return self.table(schema.METADATA, self.text(name), len(self._buffers) - 1)

    def _operator_code(self, op: str, version: int, is_custom: bool) -> int:
        code = CUSTOM if is_custom else builtin_code(op)
        name = self.text(op) if is_custom else None
        return self.table(schema.OPERATOR_CODE, min(code, _LAST_OLD_CODE), name, version, code)

    def _subgraph(self, subgraph: Subgraph, tensors: list[Tensor], blocks: dict[int, StoredBlocks]) -> int:
        return self.table(
            schema.SUBGRAPH,
            self.tables([self._tensor(tensor, blocks.get(index)) for index, tensor in enumerate(tensors)]),
            self.numbers(subgraph.inputs),
            self.numbers(subgraph.outputs),
            self.tables([self._node(node) for node in subgraph.nodes]),
            self.text(subgraph.name),
        )

    def _node(self, node: Node) -> int:
        custom = node.custom_options
        code = self._codes.setdefault((node.op, node.version, custom is not None), len(self._codes))
        unions = write_options(self, node.op, node.options) if custom is None else [None] * 4
        return self.table(
            schema.OPERATOR,
            code,
            self.numbers(node.inputs),
            self.numbers(node.outputs),
            *unions[:2],
            self.blob(custom) if custom else None,
            None,
            None,
            self.numbers(node.intermediates) if node.intermediates else None,
            None,
            None,
            *unions[2:],
        )

    def _tensor(self, tensor: Tensor, blocks: StoredBlocks | None) -> int:
        if tensor.dtype not in _TYPE_CODES:
            raise ValueError(f"tensor {tensor.name!r} has type {tensor.dtype!r}, which can't be written")
        return self.table(
            schema.TENSOR,
            self.numbers(tensor.shape),
            _TYPE_CODES[tensor.dtype],
            0 if tensor.data is None else self._buffer_of[id(tensor.data)],
            self.text(tensor.name),
            self._blocks(blocks) if blocks else self._quantization(tensor),
            tensor.variable,
            self._sparsity(tensor.sparsity) if tensor.sparsity else None,
            self.numbers(tensor.signature) if tensor.signature else None,
            True,
            None,
            None,
        )

    def _add_buffer(self, tensor: Tensor, data: Array) -> None:
        dtype = NUMPY_TYPES.get(tensor.dtype)
        if dtype is not None and (data.dtype != dtype or not (tensor.sparsity or data.size == tensor.size)):
            raise ValueError(
                f"tensor {tensor.name!r} is {tensor.dtype} {list(tensor.shape)}, "
                f"and its data is {data.dtype} {list(data.shape)}"
            )
        if id(data) not in self._buffer_of:
            self._buffer_of[id(data)] = len(self._buffers)
            self._buffers.append(self.table(schema.BUFFER, self.array(data, data.nbytes), None, None))

    def _quantization(self, tensor: Tensor) -> int | None:
        if tensor.channels is not None:
            scales, zero_points, axis = tensor.channels
        elif tensor.scale or tensor.zero_point:
            scales, zero_points, axis = np.array([tensor.scale]), np.array([tensor.zero_point]), 0
        else:
            return None
        scales_at = self.array(np.asarray(scales, np.float32))
        zero_points_at = self.array(np.asarray(zero_points, np.int64))
        return self.table(schema.QUANTIZATION, None, None, scales_at, zero_points_at, None, None, axis)

    def _blocks(self, blocks: StoredBlocks) -> int:
        details = self.table(schema.BLOCKWISE, *blocks)
        return self.table(
            schema.QUANTIZATION, None, None, None, None, schema.BLOCKWISE_DETAILS, details, None
        )

    def _sparsity(self, sparsity: Sparsity) -> int:
        dimensions = self.tables([self._dimension(dimension) for dimension in sparsity.dimensions])
        order, blocked = self.numbers(sparsity.traversal_order), self.numbers(sparsity.block_map)
        return self.table(schema.SPARSITY, order, blocked, dimensions)

    def _dimension(self, dimension: SparseDimension) -> int:
        size, segments, indices = dimension
        if segments is None or indices is None:
            return self.table(schema.DIMENSION, 0, size, None, None, None, None)
        return self.table(schema.DIMENSION, 1, size, *self._indexes(segments), *self._indexes(indices))

    def _indexes(self, values: Array) -> tuple[int, int]:
        if values.dtype not in _INDEX_CODES:
            values = values.astype(np.int32)
        return _INDEX_CODES[values.dtype], self.table(schema.INDEX_VECTOR, self.array(values))

    def _signature(self, key: str, signature: Signature) -> int:
        inputs, outputs = self._names(signature.inputs), self._names(signature.outputs)
        return self.table(schema.SIGNATURE, inputs, outputs, self.text(key), None, signature.subgraph)

    def _names(self, tensors: Mapping[str, int]) -> int:
        return self.tables(
            [self.table(schema.TENSOR_MAP, self.text(name), index) for name, index in tensors.items()]
        )
