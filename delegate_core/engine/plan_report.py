"""Writes down what a planner decided."""

from __future__ import annotations

from collections.abc import Iterable

from ..graph.codes import NUMPY_TYPES
from ..graph.model import Subgraph, Tensor
from ..mapping.refusal import Kind, Refusal
from .planner import Planner
from .report import NodeReport, PartitionReport, SubgraphReport

_LEFT_OVER = Refusal(
    Kind.NEEDED_ON_CPU, "its result is a constant that the CPU needs, or that joins no partition"
)


def describe(planner: Planner) -> SubgraphReport:
    """The report of the planner's subgraph."""
    translation, name_of = planner.translation, planner.driver.target.table.name_of
    subgraph, tensors = translation.subgraph, translation.tensors
    home = {node: place for place, partition in enumerate(planner.partitions) for node in partition.nodes}
    decoding, fragments = _decoding_weights(subgraph), translation.fragments
    nodes = []
    for index, node in enumerate(subgraph.nodes):
        name = tensors[node.outputs[0]].name if node.outputs else ""
        place, refusal, operations = home.get(index), None, []
        if place is None:
            refusal = translation.refusals.get(index, _LEFT_OVER)
        else:
            for step in fragments[index].steps:
                operations.append(name_of(step.code))
        fields = index, node.op, name, place, refusal, tuple(operations), index in decoding
        nodes.append(NodeReport(*fields))

    partitions = []
    for partition, compiler in planner.partitions.items():
        crossing = [
            {i: tensors[i] for i in indexes if tensors[i].data is None and tensors[i].dtype != "resource"}
            for indexes in (partition.inputs, partition.outputs)
        ]
        count = sum(piece.segment.computes for piece in compiler.pieces)
        partitions.append(
            PartitionReport(
                partition.nodes,
                tuple(crossing[0]),
                tuple(crossing[1]),
                _bytes(crossing[0].values()),
                _bytes(crossing[1].values()),
                count,
                f"was split in {count}, because {compiler.split_after}" if count > 1 else "",
            )
        )
    return SubgraphReport(planner.index, subgraph.name, nodes, partitions)


def _decoding_weights(subgraph: Subgraph) -> set[int]:
    """The nodes that only decode a constant."""
    found: set[int] = set()
    decoded: set[int] = set()
    for index, node in enumerate(subgraph.nodes):
        if node.op in ("DEQUANTIZE", "DENSIFY") and node.inputs:
            source = node.inputs[0]
            if source in decoded or subgraph.tensors[source].data is not None:
                found.add(index)
                decoded.update(node.outputs)
    return found


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(
        tensor.size * NUMPY_TYPES[tensor.dtype].itemsize for tensor in tensors if tensor.dtype in NUMPY_TYPES
    )
