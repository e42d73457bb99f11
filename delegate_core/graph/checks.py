"""Checks that a graph's indexes are in range, that it has no cycle, and that each node is sound."""

from __future__ import annotations

from collections.abc import Iterable

from .limits import MAX_NESTING, ModelError
from .model import ABSENT, Graph, Subgraph
from .node_checks import node_damage
from .options import called_subgraphs


def check_graph(graph: Graph) -> None:
    """Raise `ModelError` unless every index is in range and the nodes can run in their order."""
    if not graph.subgraphs:
        raise ModelError("it has no subgraph")
    for index, subgraph in enumerate(graph.subgraphs):
        try:
            _check_subgraph(subgraph)
        except ModelError as error:
            raise ModelError(f"subgraph {index}: {error}") from None
    _check_calls(graph)
    for key, (index, inputs, outputs) in graph.signatures.items():
        what = f"signature {key[:80]!r}"
        if not 0 <= index < len(graph.subgraphs):
            raise ModelError(f"{what} names subgraph {index}, and there are {len(graph.subgraphs)}")
        _check_range(what, [*inputs.values(), *outputs.values()], graph.subgraphs[index])


def _check_range(what: str, indexes: Iterable[int], subgraph: Subgraph, lowest: int = 0) -> None:
    for index in indexes:
        if not lowest <= index < len(subgraph.tensors):
            raise ModelError(f"{what} names tensor {index}, and there are {len(subgraph.tensors)}")


def _check_subgraph(subgraph: Subgraph) -> None:
    tensors = subgraph.tensors
    _check_range("an input", subgraph.inputs, subgraph)
    _check_range("an output", subgraph.outputs, subgraph)
    inputs = set(subgraph.inputs)
    written: set[int] = set()
    first_reader: dict[int, int] = {}
    for position, node in enumerate(subgraph.nodes):
        what = f"node {position}"
        _check_range(what, node.inputs + node.intermediates, subgraph, ABSENT)
        _check_range(what, node.outputs, subgraph)
        if damage := node_damage(node, tensors):
            raise ModelError(f"{what} ({node.op}): {damage}")
        for index in node.inputs:
            first_reader.setdefault(index, position)
        for index in node.outputs:
            if tensors[index].variable:
                continue
            if tensors[index].data is not None or index in inputs or index in written:
                raise ModelError(f"{what} writes tensor {index}, which already has a value")
            if index in first_reader:
                raise ModelError(
                    f"node {first_reader[index]} reads tensor {index} before {what} has written it: "
                    "the nodes form a cycle or are out of order"
                )
            written.add(index)


def _check_calls(graph: Graph) -> None:
    depths: dict[int, int] = {}

    def depth(index: int, callers: tuple[int, ...]) -> int:
        if not 0 <= index < len(graph.subgraphs):
            raise ModelError(
                f"subgraph {callers[-1]} calls subgraph {index}, and there are {len(graph.subgraphs)}"
            )
        if index in callers:
            raise ModelError(f"subgraph {index} calls itself: the calls form a cycle")
        if len(callers) + depths.get(index, 0) > MAX_NESTING:
            raise ModelError(f"its subgraphs nest past the limit of {MAX_NESTING} levels")
        if index not in depths:
            callees = {callee for node in graph.subgraphs[index].nodes for callee in called_subgraphs(node)}
            depths[index] = max((1 + depth(callee, (*callers, index)) for callee in callees), default=0)
        return depths[index]

    for index in range(len(graph.subgraphs)):
        depth(index, ())
