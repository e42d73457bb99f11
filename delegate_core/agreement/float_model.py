"""The float model that hybrid ops are held to. A hybrid op has quantised weights and float activations."""

from __future__ import annotations

import numpy as np

from ..graph.model import ABSENT, Graph, Node, Subgraph, Tensor
from ..rewrites.weights import dequantize

_HYBRID_OPS = frozenset(
    {"BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "SVDF", "TRANSPOSE_CONV"}
    | {
        prefix + cell
        for prefix in ("", "UNIDIRECTIONAL_SEQUENCE_", "BIDIRECTIONAL_SEQUENCE_")
        for cell in ("LSTM", "RNN")
    }
)
_WEIGHT_TYPES = "int8", "uint8", "int4", "int2"


def hybrid_weights(node: Node, subgraph: Subgraph) -> list[int]:
    """The quantised constants of a hybrid op, by tensor index. Any other node has none."""
    return _quantized_constants(node, subgraph) if node.op in _HYBRID_OPS else []


def _quantized_constants(node: Node, subgraph: Subgraph) -> list[int]:
    tensors = subgraph.tensors
    if tensors[node.outputs[0]].dtype != "float32":
        return []
    stored = ((index, tensors[index]) for index in node.inputs if index != ABSENT)
    return [
        index
        for index, tensor in stored
        if tensor.data is not None
        and not tensor.sparsity
        and tensor.quantized
        and tensor.dtype in _WEIGHT_TYPES
    ]


def without_hybrid_ops(graph: Graph, kept: frozenset[tuple[int, int]] = frozenset()) -> Graph:
    """The model with the weights of its hybrid ops dequantised. With no such op, `graph` itself.

    kept: the (subgraph, node) of hybrid ops to leave as they are, such as those that stay on the CPU.
    """
    subgraphs = tuple(
        _without_hybrid_ops(subgraph, {node for owner, node in kept if owner == index})
        for index, subgraph in enumerate(graph.subgraphs)
    )
    changed = any(new is not old for new, old in zip(subgraphs, graph.subgraphs))
    return graph._replace(subgraphs=subgraphs) if changed else graph


def _without_hybrid_ops(subgraph: Subgraph, kept: set[int]) -> Subgraph:
    tensors, nodes = list(subgraph.tensors), list(subgraph.nodes)
    floats: dict[int, int] = {}
    # A lookup is exact, but old runtimes read a table with a scale for each row as zeros.
    ops = _HYBRID_OPS | {"EMBEDDING_LOOKUP"} if any(hybrid_weights(node, subgraph) for node in nodes) else ()
    for position, node in enumerate(nodes):
        weights = _quantized_constants(node, subgraph) if node.op in ops and position not in kept else []
        for index in weights:
            if index not in floats:
                floats[index] = len(tensors)
                tensors.append(_as_float(tensors[index]))
        if weights:
            nodes[position] = node._replace(inputs=tuple(floats.get(i, i) for i in node.inputs), version=1)
    return subgraph._replace(tensors=tuple(tensors), nodes=tuple(nodes)) if floats else subgraph


def _as_float(stored: Tensor) -> Tensor:
    stored = stored._replace(zero_point=0)  # the hybrid kernels take a tensor's one scale as symmetric
    if stored.dtype == "uint8" and stored.data is not None:  # and read these bytes as int8
        stored = stored._replace(dtype="int8", data=stored.data.view(np.int8))
    return Tensor("float32", stored.shape, data=dequantize(stored), name=stored.name)
