"""Hashes of a file's nodes and tensors. `sources/recognise.c` computes the same from a live interpreter."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..graph import Node, Tensor
from ..graph.codes import C_TYPES, CUSTOM, NEVER_QUANTIZED, builtin_code
from ..graph.model import Channels, Sparsity
from ..graph.option_table import BOOL, BYTES, FLOAT, FLOATS, INTS, LAYOUTS, TEXT, FieldType
from ..graph.options import UNKNOWN
from .hashing import Hash


class NodePrint(NamedTuple):
    """The hash of a node's op and tensors, that of its options, and a letter for each field of those."""

    hash: int
    options: int
    fields: str


class TensorPrint(NamedTuple):
    """The hash of what describes a tensor, or 0 if that can't be known, and the hash and size of its data."""

    hash: int
    values: int = 0
    size: int = 0


def node_print(node: Node) -> NodePrint:
    code = builtin_code(node.op) if node.custom_options is None else CUSTOM
    head = Hash().words(code, node.version).ints(node.inputs).ints(node.outputs).ints(node.intermediates)
    options, letters = Hash(), ""
    if node.custom_options is not None:
        options.data(node.op.encode()).data(node.custom_options)
    elif node.op in LAYOUTS and UNKNOWN not in node.options:
        for field in LAYOUTS[node.op].fields:
            if field.kind.c and field.since <= node.version:
                letters += _add_option(options, field.kind, node.options[field.name])
    return NodePrint(head.value, options.value, letters)


def tensor_print(tensor: Tensor) -> TensorPrint:
    if (
        tensor.dtype not in C_TYPES
    ):  # the file has more to say of it than we read, so no delegated node uses it
        return TensorPrint(0)
    size = 0 if tensor.data is None else tensor.data.nbytes
    described = Hash().words(C_TYPES.index(tensor.dtype), 2 * bool(size) + tensor.variable)
    if size or tensor.variable:
        described.ints(tensor.shape)
    if tensor.sparsity:
        _add_sparsity(described, tensor.sparsity)
    if tensor.blocks:
        described.data(tensor.blocks.scales)
        if tensor.blocks.zero_points is not None:
            described.data(tensor.blocks.zero_points)
        described.words(tensor.blocks.size)
    elif tensor.channels:
        _add_channels(described, tensor.channels)
    elif tensor.dtype not in NEVER_QUANTIZED:
        described.words(_bits(tensor.scale), tensor.zero_point)
    return TensorPrint(described.value, 0 if tensor.data is None else Hash().data(tensor.data).value, size)


def _add_option(options: Hash, kind: FieldType, value: Any) -> str:
    """Hash a value as TFLite's C struct has it. Returns the letter that tells C how to read the field."""
    if kind.names:  # of two numbers with one meaning, one is 0
        numbers = {name: number for number, name in enumerate(kind.c_names)}
        options.words(numbers[value])
        return str(numbers[kind.c_names[0]])
    if kind is TEXT or kind is BYTES:
        options.data(value.encode() if kind is TEXT else value)
        return "t" if kind is TEXT else "b"
    if kind is FLOATS:
        options.data(np.array(value, np.float32))
        return "f"
    if kind is INTS:
        options.ints(value)
        return "v"
    options.words(_bits(value) if kind is FLOAT else int(value))
    return "?" if kind is BOOL else "w"


def _add_channels(described: Hash, channels: Channels) -> None:
    zero_points = channels.zero_points.astype(np.int32)
    described.data(channels.scales).words(channels.axis)
    if np.ptp(zero_points):
        described.data(zero_points)
    else:
        described.words(int(zero_points[0]))


def _add_sparsity(described: Hash, sparsity: Sparsity) -> None:
    described.ints(sparsity.traversal_order).ints(sparsity.block_map)
    for size, segments, indices in sparsity.dimensions:
        if segments is None or indices is None:
            described.words(size)
        else:
            described.data(segments.astype(np.int32)).data(indices.astype(np.int32))


def _bits(number: float) -> int:
    return int(np.float32(number).view(np.uint32))
