"""The live reader: a TfLiteContext as a Subgraph, equal to what the file reader gives.

It runs at every start-up, so the table of tensors is unpacked in one call and arrays are read by address.
"""

from __future__ import annotations

import functools
import struct
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy import frombuffer, ndarray

from delegate_core.framework import abi
from delegate_core.framework.abi import ffi
from delegate_core.framework.compatibility import changed
from delegate_core.framework.weights import ModelBytes, Weights
from delegate_core.graph.blocks import StoredBlocks, with_blocks
from delegate_core.graph.codes import BUILTIN_CODES, CUSTOM, NEVER_QUANTIZED, NUMPY_TYPES, builtin_name
from delegate_core.graph.memory import read_bytes, read_elements, read_ints, read_strings, read_struct
from delegate_core.graph.model import Channels, Node, SparseDimension, Sparsity, Subgraph, Tensor
from delegate_core.graph.options import UNKNOWN, default_options, options_from_c
from delegate_core.graph.reader import nodes_with_unknown_options
from delegate_core.graph.sparsity import stored_count
from nnapi_py.spec import Array

_BLOCKWISE = 2  # TfLiteQuantizationType
_DENSE = 0  # TfLiteDimensionType
_FLOAT32 = NUMPY_TYPES["float32"]
_DELEGATE = BUILTIN_CODES["DELEGATE"]
#: More than any enumeration in a tensor has members, and less than nearly any pointer or size.
_MOST_CODES = 128
_MOST_OPERATORS = 4096
#: A struct of another size shows within this many tensors.
_SAMPLE = 32
_FORMATS = {"int": "i", "int32_t": "i", "float": "f", "_Bool": "?", "uintptr_t": "P", "size_t": "N"}


def _layout(name: str, fields: str) -> struct.Struct:
    """A Struct for some fields of a C struct, at the offsets that cffi gives them on this platform."""
    declared = dict(ffi.typeof(name).fields)
    layout = "@"
    for field in map(declared.__getitem__, fields.split()):
        layout += f"{field.offset - struct.calcsize(layout)}x{_FORMATS[field.type.cname]}"
    return struct.Struct(f"{layout}{ffi.sizeof(name) - struct.calcsize(layout)}x")


_TENSOR = _layout(
    "TfLiteTensor",
    "type data dims scale zero_point allocation_type bytes allocation is_variable quantization_type "
    "quantization sparsity dims_signature",
)
_NAME_OFFSET = ffi.offsetof("TfLiteTensor", "name")
_CHANNELS = _layout("TfLiteAffineQuantization", "scale zero_point quantized_dimension")
_BLOCKS = struct.Struct("3i")  # the start of TfLiteBlockwiseQuantization


def read_subgraph(context: Any, index: int, model: ModelBytes) -> tuple[Subgraph, Weights, tuple[int, ...]]:
    """The model's own nodes and tensors, what its constants are views of, and the unclaimed nodes in order.

    `context` must be open to delegates. `model` has the interpreter's model, and `index` is the subgraph's.
    """
    found = ffi.new("uintptr_t *")
    abi.check(context.GetExecutionPlan(context, found), "GetExecutionPlan")
    plan = read_ints(found[0])
    table, count = int(ffi.cast("uintptr_t", context.tensors)), context.tensors_size
    rows = list(_TENSOR.iter_unpack(read_bytes(table, count * _TENSOR.size)))
    if not all(0 <= row[0] | row[5] | row[9] < _MOST_CODES for row in rows[:_SAMPLE]):  # its enumerations
        raise changed("the layout of TfLiteTensor")
    names = read_strings(table + _NAME_OFFSET, count, _TENSOR.size)
    weights = model.weights(next((row[7] for row in rows if row[7] and row[5] == abi.MMAP_RO), 0))
    nodes = _with_file_options(_read_nodes(context, max(plan, default=-1) + 1), model, index)
    tensors = _read_tensors(rows, names, weights)
    return Subgraph(tensors, nodes), weights, tuple([i for i in plan if i < len(nodes)])


def _with_file_options(nodes: list[Node], model: ModelBytes, subgraph: int) -> tuple[Node, ...]:
    """Mark the nodes whose options have fields newer than ours, which a C struct can't reveal."""
    with_options = [index for index, node in enumerate(nodes) if node.options]
    for index in nodes_with_unknown_options(model.content, subgraph, with_options):
        nodes[index] = nodes[index]._replace(
            options=MappingProxyType({**nodes[index].options, UNKNOWN: True})
        )
    return tuple(nodes)


def _read_nodes(context: Any, count: int) -> list[Node]:
    node_out, registration_out = ffi.new("TfLiteNode **"), ffi.new("TfLiteRegistration **")
    get_node = context.GetNodeAndRegistration
    nodes = []
    for index in range(count):
        if status := get_node(context, index, node_out, registration_out):
            abi.check(status, "GetNodeAndRegistration")
        node, registration = node_out[0], registration_out[0]
        code, version = registration.builtin_code, registration.version
        if not 0 <= code < _MOST_OPERATORS:
            raise changed("the layout of TfLiteRegistration")
        if code == _DELEGATE:
            break  # delegates add their nodes after the model's
        if code == CUSTOM:
            op = ffi.string(registration.custom_name).decode(errors="replace")
            options = default_options("CUSTOM")
            custom = read_bytes(node.custom_initial_data, node.custom_initial_data_size)
        else:
            op, custom = builtin_name(code), None
            options = options_from_c(op, version, node.builtin_data)
        inputs, outputs = read_ints(node.inputs), read_ints(node.outputs)
        intermediates = read_ints(node.intermediates)
        nodes.append(Node(op, inputs, outputs, options, version, custom, intermediates))
    return nodes


def _read_tensors(
    rows: list[tuple[Any, ...]], names: list[bytes | None], held: Weights
) -> tuple[Tensor, ...]:
    weights, start, end = held.data.data, held.start, held.start and held.start + len(held.data)
    tensors: list[Tensor] = []
    blocks: dict[int, StoredBlocks] = {}
    for row, name in zip(rows, names):
        code, at, dims, scale, zero, kind, size, _, variable, scheme, params, sparse, axes = row
        dtype, shape = abi.type_name(code), read_ints(dims)
        data = channels = None
        sparsity = _read_sparsity(sparse) if sparse else None
        if scheme == _BLOCKWISE:
            blocks[len(tensors)] = read_struct(_BLOCKS, params)
        elif scheme > _BLOCKWISE:
            dtype = f"specially_quantized_{dtype}"
        elif dtype in NEVER_QUANTIZED:
            scale, zero = 0.0, 0
        elif scheme and not scale:
            channels = _read_channels(params, len(shape))
        if kind == abi.MMAP_RO and at:
            # One outside the model is TFLite's copy of misaligned data, freed with the interpreter.
            memory, offset = (weights, at - start) if start <= at <= end - size else (read_bytes(at, size), 0)
            if dtype not in NUMPY_TYPES:
                data = np.frombuffer(memory, np.uint8, size, offset)
            else:
                stored = (stored_count(sparsity, shape),) if sparsity else shape
                data = ndarray(stored, NUMPY_TYPES[dtype], memory, offset)
        text = name.decode("utf-8", "replace") if name else ""
        signature = (axes and read_ints(axes)) or None
        tensors.append(Tensor(dtype, shape, scale, zero, data, channels, text, signature, variable, sparsity))
    return with_blocks(tensors, blocks)


def _read_channels(address: int, rank: int) -> Channels | None:
    scales_at, zero_points_at, axis = read_struct(_CHANNELS, address)
    scales = frombuffer(read_elements(scales_at), _FLOAT32)
    count = len(scales)
    if count < 2:
        return None
    zeros, zero_points = _zeros(count)
    if not zeros.startswith(stored := read_elements(zero_points_at)):
        # Where all are the same, newer runtimes store only one.
        zero_points = np.broadcast_to(np.frombuffer(stored, np.int32).astype(np.int64), count)
    return Channels(scales, zero_points, 0 if rank == 1 else axis)


@functools.lru_cache(maxsize=256)
def _zeros(count: int) -> tuple[bytes, Array]:
    """The zero points that nearly every tensor has, as bytes and as an array."""
    zeros = bytes(8 * count)
    return zeros, np.frombuffer(zeros, np.int64)


def _read_sparsity(address: int) -> Sparsity:
    sparsity = ffi.cast("TfLiteSparsity *", address)
    levels = []
    for level in sparsity.dim_metadata[0 : sparsity.dim_metadata_size]:
        if level.format == _DENSE:
            levels.append(SparseDimension(level.dense_size))
        else:
            segments = np.frombuffer(read_elements(level.array_segments), np.int32)
            indices = np.frombuffer(read_elements(level.array_indices), np.int32)
            levels.append(SparseDimension(0, segments, indices))
    return Sparsity(read_ints(sparsity.traversal_order), read_ints(sparsity.block_map), tuple(levels))
