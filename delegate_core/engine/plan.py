"""A plan: what runs where, for one model, one device and one set of input shapes. It is plain data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from nnapi_py.spec import Array, ModelSpec
from nnapi_py.text import printable

from ..graph.codes import NUMPY_TYPES
from ..graph.model import Subgraph, Tensor
from ..mapping.fragment import Variable
from ..mapping.link import Segment
from ..mapping.refusal import Refusal
from .report import NodeReport, PartitionReport, Report, SubgraphReport


@dataclass(frozen=True, eq=False)
class PartitionPlan:
    """Nodes that run on the driver with no CPU node between them, and the tensors at their edges."""

    nodes: tuple[int, ...]
    #: The tensors that the nodes read and don't write, and those that they write and others read.
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    #: The models to run, in order. There is one, unless the driver could compile only parts.
    segments: tuple[Segment, ...]
    #: The names of the operations that each node became.
    operations: Mapping[int, tuple[str, ...]]
    note: str = ""

    @property
    def specs(self) -> list[ModelSpec]:
        """The models that the driver is given."""
        return [segment.spec for segment in self.segments if segment.computes]

    def report(self, tensors: Sequence[Tensor]) -> PartitionReport:
        """The partition as a report shows it, with only the tensors that cross its edges at run time."""
        crossing = [
            tuple(i for i in edge if tensors[i].data is None and tensors[i].dtype != "resource")
            for edge in (self.inputs, self.outputs)
        ]
        sizes = [sum(_byte_size(tensors[i]) for i in edge) for edge in crossing]
        return PartitionReport(
            self.nodes, crossing[0], crossing[1], sizes[0], sizes[1], len(self.specs), self.note
        )


@dataclass(frozen=True, eq=False)
class SubgraphPlan:
    """The nodes of a subgraph, or some of them. Each is in a partition or has a refusal."""

    index: int
    #: With every shape worked out, and the results of folded nodes as constants.
    subgraph: Subgraph
    #: In execution order.
    partitions: tuple[PartitionPlan, ...]
    refusals: Mapping[int, Refusal]
    #: For each node that a rewrite maps together with others, the name of the rewrite.
    rewrites: Mapping[int, str]
    #: Remarks on some nodes, such as why a rewrite that matched them was not used.
    notes: Mapping[int, tuple[str, ...]]

    def cpu_stages(self) -> list[list[int]]:
        """The nodes that the CPU must run before each partition, and those after the last one."""
        nodes, tensors = self.subgraph.nodes, self.subgraph.tensors
        stages: list[list[int]] = [[] for _ in range(len(self.partitions) + 1)]
        ready = {i: place + 1 for place, partition in enumerate(self.partitions) for i in partition.outputs}
        for index in sorted(self.refusals):
            node = nodes[index]
            if not node.outputs or tensors[node.outputs[0]].data is None:  # it is not folded
                stage = max((ready.get(i, 0) for i in node.inputs if tensors[i].data is None), default=0)
                stages[stage].append(index)
                ready.update(dict.fromkeys(node.outputs, stage))
        return stages

    def values_read(self, inputs: Iterable[int]) -> list[int]:
        """Those of a partition's inputs whose values it must be given at run time."""
        tensors = self.subgraph.tensors
        return [i for i in inputs if tensors[i].data is None and tensors[i].dtype != "resource"]

    def values_written(self, outputs: Iterable[int]) -> list[int]:
        """Those of a partition's outputs that need a value. A node that reads a folded one has a copy."""
        tensors, exposed = self.subgraph.tensors, self.subgraph.outputs
        valued = (i for i in outputs if tensors[i].dtype != "resource")
        return [i for i in valued if tensors[i].data is None or i in exposed]

    def first_refusal(self) -> str:
        """Says which node is the first to stay on the CPU at these shapes, and why."""
        index, refusal = min(self.refusals.items())
        node = self.subgraph.nodes[index]
        shapes = ", ".join(str(list(self.subgraph.tensors[i].shape)) for i in node.inputs if i >= 0)
        return (
            f"node {index} ({printable(node.op)}) of subgraph {self.index} can't be delegated "
            f"now that its inputs have shapes {shapes}: {refusal}"
        )

    def report(self) -> SubgraphReport:
        """The report of a whole subgraph."""
        subgraph, tensors = self.subgraph, self.subgraph.tensors
        places = {node: place for place, part in enumerate(self.partitions) for node in part.nodes}
        operations = {node: names for part in self.partitions for node, names in part.operations.items()}
        decoded: set[int] = set()
        nodes = []
        for index, node in enumerate(subgraph.nodes):
            is_weights = node.op in ("DEQUANTIZE", "DENSIFY") and any(
                i in decoded or tensors[i].data is not None for i in node.inputs[:1]
            )
            if is_weights:
                decoded.update(node.outputs)
            name = tensors[node.outputs[0]].name if node.outputs else ""
            outcome = places.get(index), self.refusals.get(index), operations.get(index, ())
            remarks = self.rewrites.get(index, ""), self.notes.get(index, ())
            nodes.append(NodeReport(index, node.op, name, *outcome, is_weights, *remarks))
        return SubgraphReport(
            self.index, subgraph.name, nodes, [part.report(tensors) for part in self.partitions]
        )


@dataclass(frozen=True, eq=False)
class Plan:
    """What a delegate has decided for a model. It holds none of the driver's objects."""

    backend: str
    driver: str
    devices: tuple[str, ...]
    feature_level: int
    #: By index: each subgraph that TFLite would run. One that a delegated node includes has no plan.
    subgraphs: Mapping[int, SubgraphPlan]
    #: The first value of each resource variable that the delegate keeps in place of TFLite.
    variables: Mapping[Variable, Array]

    @cached_property
    def report(self) -> Report:
        """Where each node runs, or why it stays on the CPU."""
        subgraphs = [self.subgraphs[index].report() for index in sorted(self.subgraphs)]
        return Report(self.backend, self.driver, list(self.devices), self.feature_level, subgraphs)

    @property
    def partitions(self) -> tuple[PartitionPlan, ...]:
        """Those of the primary subgraph."""
        return self.subgraphs[0].partitions

    def specs(self) -> list[ModelSpec]:
        """Every model that the driver is given, in the order of the subgraphs and their partitions."""
        plans = (self.subgraphs[index] for index in sorted(self.subgraphs))
        return [spec for plan in plans for partition in plan.partitions for spec in partition.specs]


def _byte_size(tensor: Tensor) -> int:
    return tensor.size * NUMPY_TYPES[tensor.dtype].itemsize if tensor.dtype in NUMPY_TYPES else 0
