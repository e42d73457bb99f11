"""Cuts some nodes out of a case, as a case of their own whose inputs are what those nodes saw."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from nnapi_py.spec import Array

from ..agreement import Runs
from ..graph import boundary, extract
from .case import Case


def can_be_cut(case: Case) -> bool:
    """Whether the case has several nodes, which TFLite runs and which share nothing but tensors."""
    main = case.graph.subgraphs[0]
    return (
        len(main.nodes) > 1
        and not case.reference
        and all(tensor.dtype != "resource" for tensor in main.tensors)
    )


class Exposed:
    """A case's `graph` with the result of every node as an output. `runs` are that graph's outputs."""

    def __init__(self, case: Case) -> None:
        self._case = case
        main, *others = case.graph.subgraphs
        #: The node that makes each tensor of decoded weights, after those that it needs.
        self._decoders: dict[int, list[int]] = {}
        #: The positions of all other nodes.
        self.computing: list[int] = []
        for position, node in enumerate(main.nodes):
            source = node.inputs[0] if node.op in ("DEQUANTIZE", "DENSIFY") else None
            if source is not None and (source in self._decoders or main.tensors[source].data is not None):
                self._decoders[node.outputs[0]] = [*self._decoders.get(source, ()), position]
            else:
                self.computing.append(position)
        results = (index for position in self.computing for index in main.nodes[position].outputs)
        main = main._replace(outputs=tuple(dict.fromkeys((*main.outputs, *results))))
        self.graph = case.graph._replace(subgraphs=(main, *others))

    def values(self, tensors: Sequence[int], runs: Runs) -> tuple[tuple[Array, ...], ...]:
        """What some inputs or results held in each invocation."""
        main = self.graph.subgraphs[0]
        known = (
            dict(zip(main.inputs + main.outputs, (*x, *y))) for x, y in zip(self._case.invocations, runs)
        )
        return tuple(tuple(values[index] for index in tensors) for values in known)

    def cut(self, nodes: Sequence[int], runs: Runs, outputs: Iterable[int] | None = None) -> Case:
        """A case of some computing nodes, and those that decode their weights."""
        main = self._case.graph.subgraphs[0]
        reads = (index for position in nodes for index in main.nodes[position].inputs)
        kept = [*nodes, *(position for index in reads for position in self._decoders.get(index, ()))]
        inputs, results = boundary(main, kept)
        outputs = [index for index in results if index not in self._decoders] if outputs is None else outputs
        graph = extract(self._case.graph, kept, outputs=outputs)
        return Case(graph, self.values(inputs, runs), profile=self._case.profile)
