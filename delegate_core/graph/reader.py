"""Decodes the bytes of a .tflite model into a Graph."""

from __future__ import annotations

import math
import mmap
import struct
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import TypeVar

import numpy as np

from nnapi_py.spec import Array, Shape

from . import schema
from .attachments import read_attachments
from .blocks import StoredBlocks, with_blocks
from .checks import check_graph
from .codes import CUSTOM, FILE_TYPES, NEVER_QUANTIZED, NUMPY_TYPES, PACKED_BITS, builtin_name
from .collector import collecting_rarely
from .flat_reader import FlatReader
from .limits import MAX_ELEMENTS, MAX_RANK, ModelError
from .model import Channels, Graph, Node, Signature, SparseDimension, Sparsity, Subgraph, Tensor
from .options import has_newer_fields, read_options
from .sparsity import stored_count

T = TypeVar("T")

_FLOAT32, _INT64 = NUMPY_TYPES["float32"], NUMPY_TYPES["int64"]
#: Reading a buffer's length maps the weights around it too, so the pages are let go after this many bytes.
_RESIDENT_BYTES = 8 << 20
#: Metadata about the numbering or layout of one file, which would be wrong for a changed graph.
_LAYOUT_METADATA = {
    "buffer_location",
    "debug_metadata",
    "model_control_dependencies",
    "OfflineMemoryAllocation",
}
_PAST_THE_END = "an offset points outside the file, which is truncated or damaged"
_OTHER_FORMATS = {
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the model with `git lfs pull`",
    b"PK\x03\x04": "it is a zip archive; extract the .tflite model from it",
    b"\x1f\x8b\x08": "it is compressed with gzip; decompress it first",
    b"\x89HDF": "it is an HDF5 file; convert it to a .tflite model first",
    b"<": "it is an HTML or XML page, not a TFLite model",
}


@collecting_rarely()
def decode(data: bytes | mmap.mmap) -> Graph:
    """The checked graph that `data` holds. Its weights are views of `data`."""
    if data[4:8] != schema.IDENTIFIER:
        raise ModelError(_what_it_is(data[:256]))
    try:
        graph = _Reader(data).graph()
    except struct.error:
        raise ModelError(_PAST_THE_END) from None
    check_graph(graph)
    return graph


def nodes_with_unknown_options(data: bytes | mmap.mmap, subgraph: int, among: Iterable[int]) -> list[int]:
    """Which of some nodes of a subgraph have fields in their tables of options that we don't know."""
    flat = FlatReader(data)
    try:
        subgraphs = flat.tables(flat.table(flat.root(), schema.MODEL)[2])
        nodes = flat.tables(flat.table(subgraphs[subgraph], schema.SUBGRAPH)[3])
        return [index for index in among if _has_unknown_options(flat, nodes[index])]
    except (struct.error, IndexError):
        raise ModelError(_PAST_THE_END) from None


def _has_unknown_options(flat: FlatReader, node: int) -> bool:
    _, _, _, type_1, table_1, *_, type_2, table_2, _ = flat.table(node, schema.OPERATOR)
    return has_newer_fields(flat, 1, type_1, table_1) or has_newer_fields(flat, 2, type_2, table_2)


def _what_it_is(head: bytes) -> str:
    if not head:
        return "it is empty"
    for start, meaning in _OTHER_FORMATS.items():
        if head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(start):
            return meaning
    if len(head) < 8:
        return f"it is truncated or not a TFLite model: it has only {len(head)} bytes"
    return "it is not a TFLite model: it lacks the identifier TFL3"


class _Reader(FlatReader):
    _passed = 0

    def graph(self) -> Graph:
        version, codes, subgraphs, description, buffers, _, metadata, signatures, _ = self.table(
            self.root(), schema.MODEL
        )
        if version != schema.VERSION:
            raise ModelError(f"it has schema version {version}, and only {schema.VERSION} is known")
        self._buffers = self._each("buffer", buffers, self._buffer)
        self._codes = self._each("operator code", codes, self._operator_code)
        return Graph(
            self._each("subgraph", subgraphs, self._subgraph),
            MappingProxyType(dict(self._each("signature", signatures, self._signature))),
            self.text(description),
            MappingProxyType(self._metadata(metadata)),
            read_attachments(self.data),
        )

    def _metadata(self, vector: int) -> dict[str, Array]:
        found = {}
        for position in self.tables(vector):
            name, buffer, _ = self.table(position, schema.METADATA)
            if self.text(name) not in _LAYOUT_METADATA and buffer < len(self._buffers):
                start, size = self._buffers[buffer]
                found[self.text(name)] = self.memory[start : start + size]
        return found

    def _each(self, what: str, vector: int, read: Callable[[int], T]) -> tuple[T, ...]:
        """Read a vector of tables. An error says which of them was at fault."""
        items: list[T] = []
        positions = self.tables(vector)
        try:
            for position in positions:
                items.append(read(position))
        except ModelError as error:
            raise ModelError(f"{what} {len(items)}: {error}") from None
        except struct.error:
            raise ModelError(f"{what} {len(items)}: {_PAST_THE_END}") from None
        return tuple(items)

    def _buffer(self, position: int) -> tuple[int, int]:
        data, offset, size, _ = self.table(position, schema.BUFFER)
        if offset <= 1:  # the converter's placeholder is 1
            offset, size = self.span(data)
        elif offset + size > self.size:
            raise struct.error
        self._passed += size
        if self._passed > _RESIDENT_BYTES and isinstance(self.data, mmap.mmap):
            self.data.madvise(mmap.MADV_DONTNEED)
            self._passed = 0
        return offset, size

    def _operator_code(self, position: int) -> tuple[str, int, bool]:
        old_code, custom, version, code, _ = self.table(position, schema.OPERATOR_CODE)
        code = max(old_code, code)
        if code < 0:
            raise ModelError(f"its code is {code}")
        return self.text(custom) if code == CUSTOM else builtin_name(code), version, code == CUSTOM

    def _subgraph(self, position: int) -> Subgraph:
        tensors, inputs, outputs, nodes, name, _ = self.table(position, schema.SUBGRAPH)
        read = self._each("tensor", tensors, self._tensor)
        stored = {index: blocks for index, (_, blocks) in enumerate(read) if blocks}
        return Subgraph(
            with_blocks([tensor for tensor, _ in read], stored),
            self._each("node", nodes, self._node),
            self.numbers(inputs),
            self.numbers(outputs),
            self.text(name),
        )

    def _node(self, position: int) -> Node:
        fields = self.table(position, schema.OPERATOR)
        code, inputs, outputs, type_1, table_1, custom, _, _, inner, offset, size, type_2, table_2, _ = fields
        if code >= len(self._codes):
            raise ModelError(f"it names operator code {code}, and there are {len(self._codes)}")
        op, version, is_custom = self._codes[code]
        inputs, outputs, inner = self.numbers(inputs), self.numbers(outputs), self.numbers(inner)
        if is_custom:
            blob = self.blob(offset, size) if offset > 1 else self.blob(*self.span(custom))
            return Node(op, inputs, outputs, version=version, custom_options=blob, intermediates=inner)
        options = read_options(self, op, version, ((type_1, table_1), (type_2, table_2)))
        return Node(op, inputs, outputs, options, version, None, inner)

    def _tensor(self, position: int) -> tuple[Tensor, StoredBlocks | None]:
        fields = self.table(position, schema.TENSOR)
        shape, code, buffer, name, quantization, variable, sparse, signature, _, _, external, _ = fields
        shape = self._shape(shape)
        dtype = FILE_TYPES[code] if code < len(FILE_TYPES) else f"type_{code}"
        scale, zero_point, channels, blocks = 0.0, 0, None, None
        if quantization:
            _, _, scales, zero_points, scheme, details, axis, _ = self.table(
                quantization, schema.QUANTIZATION
            )
            if scheme == schema.BLOCKWISE_DETAILS and details:
                scales_index, zero_points_index, size, _ = self.table(details, schema.BLOCKWISE)
                blocks = scales_index, zero_points_index, size
            elif scheme:
                dtype = f"specially_quantized_{dtype}"
            elif scales:
                stated = self._quantization(scales, zero_points, axis, shape)
                if dtype not in NEVER_QUANTIZED:
                    scale, zero_point, channels = stated
        if external:
            dtype = f"external_{dtype}"
        sparsity = self._sparsity(sparse) if sparse else None
        count = stored_count(sparsity, shape) if sparsity else math.prod(shape)
        data = self._data(buffer, dtype, (count,) if sparsity else shape) if buffer else None
        if variable and data is not None:
            raise ModelError("it is both a variable and a constant")
        if sparsity and data is None and not count:
            data = np.empty(0, NUMPY_TYPES.get(dtype, np.uint8))
        signature = self.numbers(signature) or None
        tensor = Tensor(
            dtype, shape, scale, zero_point, data, channels, self.text(name), signature, variable, sparsity
        )
        return tensor, blocks

    def _shape(self, position: int) -> Shape:
        shape = self.numbers(position)
        if len(shape) > MAX_RANK:
            raise ModelError(f"its rank of {len(shape)} is past the limit of {MAX_RANK}")
        if shape and min(shape) < 0:
            raise ModelError(f"its shape {list(shape)} has a negative size")
        if math.prod(filter(None, shape)) > MAX_ELEMENTS:
            raise ModelError(f"its shape {list(shape)} is past the limit of {MAX_ELEMENTS} elements")
        return shape

    def _data(self, buffer: int, dtype: str, shape: Shape) -> Array | None:
        if buffer >= len(self._buffers):
            raise ModelError(f"it names buffer {buffer}, and there are {len(self._buffers)}")
        start, size = self._buffers[buffer]
        if not size:
            return None
        element = NUMPY_TYPES.get(dtype)
        bits = PACKED_BITS.get(dtype, 0) if element is None else 8 * element.itemsize
        needed = (math.prod(shape) * bits + 7) // 8
        if size < needed:
            raise ModelError(f"{dtype} {list(shape)} needs {needed} bytes, and its buffer has {size}")
        if element is None:
            return self.memory[start : start + size]
        return np.ndarray(shape, element, self.memory, start)

    def _quantization(
        self, scales_at: int, zero_points_at: int, axis: int, shape: Shape
    ) -> tuple[float, int, Channels | None]:
        scales_start, count = self.span(scales_at, 4)
        zero_points_start, zero_count = self.span(zero_points_at, 8)
        if not count:
            return 0.0, 0, None
        if zero_count not in (0, 1, count):
            raise ModelError(f"it has {count} scales and {zero_count} zero points")
        zero_point = struct.unpack_from("<q", self.data, zero_points_start)[0] if zero_count else 0
        if count == 1:
            return struct.unpack_from("<f", self.data, scales_start)[0], zero_point, None
        if len(shape) == 1:
            axis = 0  # old converters gave a bias its filter's axis
        if shape and not (0 <= axis < len(shape) and shape[axis] == count):
            raise ModelError(f"it has {count} scales for axis {axis} of shape {list(shape)}")
        if zero_count == count:
            zero_points = self.array(zero_points_at, _INT64)
        else:
            zero_points = np.broadcast_to(np.int64(zero_point), count)
        return 0.0, 0, Channels(self.array(scales_at, _FLOAT32), zero_points, axis)

    def _sparsity(self, position: int) -> Sparsity:
        order, blocked, dimensions, _ = self.table(position, schema.SPARSITY)
        return Sparsity(
            self.numbers(order), self.numbers(blocked), self._each("level", dimensions, self._dimension)
        )

    def _dimension(self, position: int) -> SparseDimension:
        compressed, size, segment_type, segments, index_type, indices, _ = self.table(
            position, schema.DIMENSION
        )
        if not compressed:
            return SparseDimension(size)
        return SparseDimension(0, self._indexes(segment_type, segments), self._indexes(index_type, indices))

    def _indexes(self, code: int, position: int) -> Array:
        if code not in schema.INDEX_TYPES or not position:
            raise ModelError("its sparse indexes are missing")
        return self.array(self.table(position, schema.INDEX_VECTOR)[0], schema.INDEX_TYPES[code])

    def _signature(self, position: int) -> tuple[str, Signature]:
        inputs, outputs, key, _, subgraph, _ = self.table(position, schema.SIGNATURE)
        return self.text(key), Signature(subgraph, self._names(inputs), self._names(outputs))

    def _names(self, vector: int) -> Mapping[str, int]:
        entries = (self.table(position, schema.TENSOR_MAP) for position in self.tables(vector))
        return MappingProxyType({self.text(name): index for name, index, _ in entries})
