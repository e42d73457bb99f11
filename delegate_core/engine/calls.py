"""What the nodes that call other subgraphs mean for planning those."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence

from ..graph import Node, Subgraph, Tensor
from ..graph.options import called_subgraphs


def callees(nodes: Iterable[Node]) -> set[int]:
    """The subgraphs that any of some nodes runs."""
    return {index for node in nodes for index in called_subgraphs(node)}


def unsettled_inputs(
    nodes: Iterable[Node], tensors: Sequence[Tensor], subgraphs: Sequence[Subgraph]
) -> Iterator[tuple[int, int]]:
    """The (subgraph, tensor) of each input that `nodes` may give another shape from one call to the next."""
    for node in nodes:
        for callee in called_subgraphs(node):
            arguments = node.inputs[node.op == "IF" :]
            results = node.outputs if node.op == "WHILE" else arguments
            for parameter, before, after in zip(subgraphs[callee].inputs, arguments, results):
                first, last = tensors[before], tensors[after]
                if first.dynamic or last.dynamic or first.shape != last.shape:
                    yield callee, parameter


def with_dynamic_inputs(subgraph: Subgraph, unsettled: Container[int]) -> Subgraph:
    """A called subgraph, in which the `unsettled` inputs and those with an open axis are dynamic."""
    written = {i for node in subgraph.nodes for i in node.outputs}
    return subgraph._replace(
        tensors=tuple(
            tensor._replace(dynamic=True)
            if i in unsettled or (i not in written and -1 in (tensor.signature or ()))
            else tensor
            for i, tensor in enumerate(subgraph.tensors)
        )
    )
