"""A model taken apart: any of its nodes as a model of their own, with any of their results visible."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nnapi_py.spec import Array

from ..agreement import Runs, without_hybrid_ops
from ..graph import ABSENT, Graph, Subgraph, Tensor, boundary, extract
from ..graph.codes import NUMPY_TYPES
from ..graph.options import called_subgraphs
from ..rewrites import resolve

#: What some tensors held in each invocation, by tensor index.
Values = dict[int, Sequence[Array]]
#: A node of any subgraph: the subgraph's index, and the node's.
Place = tuple[int, int]

_DECODERS = "DEQUANTIZE", "DENSIFY"


class Part(NamedTuple):
    """Some nodes as a model of their own. `inputs` and `outputs` are tensor indexes in the whole model."""

    graph: Graph
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    #: Where each node of the whole model is in this one.
    places: Mapping[Place, Place]
    #: The nodes, in this model, that stay on the CPU when the whole model runs.
    on_cpu: frozenset[Place]

    @property
    def cpu_graph(self) -> Graph:
        """The model that the CPU runs for it, in which delegated hybrid ops are float ops."""
        return without_hybrid_ops(self.graph, self.on_cpu)

    def feed(self, values: Values, invocations: int) -> list[list[Array]]:
        """Its inputs for each invocation."""
        return [[values[index][number] for index in self.inputs] for number in range(invocations)]

    def seen(self, values: Values) -> list[list[Array]]:
        """Its outputs in each invocation."""
        return [list(arrays) for arrays in zip(*(values[index] for index in self.outputs))]

    def values(self, outputs: Runs) -> Values:
        return dict(zip(self.outputs, zip(*outputs)))


class Dissection:
    """The primary subgraph of `graph`, for inputs with the shapes of `sample`.

    on_cpu: the nodes that the delegate leaves on the CPU.
    """

    def __init__(self, graph: Graph, sample: Sequence[Array], on_cpu: Iterable[Place] = ()) -> None:
        self._graph, self._on_cpu = graph, frozenset(on_cpu)
        self.main = main = graph.subgraphs[0]
        shapes = {index: array.shape for index, array in zip(main.inputs, sample)}
        resolved = resolve(main, shapes, subgraphs=graph.subgraphs)
        #: The node that decodes each stored weight. It goes with its readers, as it does in the whole model.
        self._decoders = _decoders(main)
        self._tensors = [
            stated if found.dynamic or index in self._decoders else found._replace(signature=None)
            for index, (stated, found) in enumerate(zip(main.tensors, resolved.tensors))
        ]
        #: The nodes whose results are constants.
        self.folded = {
            *self._decoders.values(),
            *(
                n
                for n in resolved.folded
                if all(self._tensors[i].data is not None for i in main.nodes[n].outputs)
            ),
        }
        #: The other nodes, in order.
        self.running = [position for position in range(len(main.nodes)) if position not in self.folded]
        #: Whether nodes share something that can't be passed between models, such as a resource variable.
        self.is_indivisible = any(
            main.tensors[index].dtype not in NUMPY_TYPES
            for n in self.running
            for index in main.nodes[n].outputs
        )

    def results(self, nodes: Iterable[int]) -> list[int]:
        """The tensors that nodes write, but for those that aren't arrays."""
        written = (index for position in nodes for index in self.main.nodes[position].outputs)
        return [index for index in written if self._tensors[index].dtype in NUMPY_TYPES]

    def result_bytes(self, nodes: Iterable[int]) -> int:
        return sum(_bytes(self._tensors[index]) for index in self.results(nodes))

    def stages(self, nodes: Iterable[int], most_bytes: int) -> Iterator[list[int]]:
        """Some nodes, as consecutive runs whose results each take about `most_bytes` or less."""
        stage, size = list[int](), 0
        for position in nodes:
            added = self.result_bytes([position])
            if stage and size + added > most_bytes and not self.is_indivisible:
                yield stage
                stage, size = [], 0
            stage.append(position)
            size += added
        if stage:
            yield stage

    def read_after(self, position: int) -> set[int]:
        """The tensors that the nodes after one read, and the model's outputs."""
        return set(self.main.outputs).union(*(node.inputs for node in self.main.nodes[position + 1 :]))

    def live_after(self, nodes: Sequence[int]) -> list[int]:
        """The results of some nodes that are still needed after the last of them, which include its own."""
        wanted = self.read_after(nodes[-1]) | set(self.main.nodes[nodes[-1]].outputs)
        return [index for index in self.results(nodes) if index in wanted]

    def stands_alone(self, position: int) -> bool:
        """Whether a node shares nothing with the others but arrays."""
        node = self.main.nodes[position]
        used = (self._tensors[index] for index in node.inputs + node.outputs if index != ABSENT)
        return bool(node.outputs) and all(t.data is not None or t.dtype in NUMPY_TYPES for t in used)

    def callees(self, position: int) -> list[int]:
        """The subgraphs that a node runs, directly or through others."""
        called = called_subgraphs(self.main.nodes[position])
        for index in called:  # it grows while it is walked
            inner = {
                callee for node in self._graph.subgraphs[index].nodes for callee in called_subgraphs(node)
            }
            called += inner.difference(called)
        return called

    def cut(
        self, nodes: Sequence[int], outputs: Sequence[int] | None = None, known: Values | None = None
    ) -> Part:
        """Some running nodes, by default with every result an output. `known` gives inputs their shapes."""
        positions = list(nodes)
        for position in positions:  # it grows while it is walked
            positions += (self._decoders[i] for i in self.main.nodes[position].inputs if i in self._decoders)
        positions = sorted(set(positions))
        tensors = self._tensors.copy()
        main = Subgraph(tuple(tensors), tuple(self.main.nodes[position] for position in positions))
        inputs, _ = boundary(main, range(len(positions)))
        for index in inputs:
            if known and index in known:
                tensors[index] = tensors[index]._replace(
                    shape=known[index][0].shape, signature=None, dynamic=False
                )
        main = main._replace(tensors=tuple(tensors))
        shown = tuple(self.results(nodes) if outputs is None else outputs)
        source = Graph((main, *self._graph.subgraphs[1:]))
        graph = extract(source, range(len(positions)), outputs=shown)
        places = {(0, position): (0, number) for number, position in enumerate(positions)}
        places |= _callee_places(source, graph)
        return Part(graph, inputs, shown, places, frozenset(places[p] for p in self._on_cpu & places.keys()))


def has_state(graph: Graph) -> bool:
    """Whether one invocation of a model can affect the next."""
    return any(t.variable or t.dtype == "resource" for subgraph in graph.subgraphs for t in subgraph.tensors)


def _bytes(tensor: Tensor) -> int:
    return tensor.size * NUMPY_TYPES[tensor.dtype].itemsize


def _decoders(main: Subgraph) -> dict[int, int]:
    found: dict[int, int] = {}
    for position, node in enumerate(main.nodes):
        if node.op in _DECODERS and (
            node.inputs[0] in found or main.tensors[node.inputs[0]].data is not None
        ):
            found[node.outputs[0]] = position
    return found


def _callee_places(source: Graph, extracted: Graph) -> dict[Place, Place]:
    """Where `extract` has put the nodes of the subgraphs that are called."""
    origins = {0: 0}
    for number, subgraph in enumerate(extracted.subgraphs):
        for old, new in zip(source.subgraphs[origins[number]].nodes, subgraph.nodes):
            origins.update(zip(called_subgraphs(new), called_subgraphs(old)))
    return {
        (origin, node): (number, node)
        for number, origin in origins.items()
        if number
        for node in range(len(source.subgraphs[origin].nodes))
    }
