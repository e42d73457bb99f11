"""Where each node of a model runs, or why it can't be delegated. Plain data, which outlives the model."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nnapi_py.text import printable

from ..mapping.refusal import Refusal

#: How many of a partition's latest timings are kept.
TIMINGS_KEPT = 10_000
_REASONS_SHOWN = 10


class NodeReport(NamedTuple):
    """One node. It has either a `partition` or a `refusal`."""

    index: int  # type: ignore[assignment]
    op: str
    #: The name of its first output.
    name: str
    partition: int | None
    refusal: Refusal | None
    #: The operations that the driver is sent for it. A node that is folded or simplified away has none.
    operations: tuple[str, ...]
    #: It only decodes a constant: a DEQUANTIZE or DENSIFY of weights.
    weights: bool
    #: The name of the rewrite that maps it together with other nodes, if one does.
    rewrite: str = ""
    #: Remarks, such as why a rewrite that matched the node was not used.
    notes: tuple[str, ...] = ()


class Timing(NamedTuple):
    """One run of a partition, in nanoseconds. The driver's own times are None if it reports none."""

    wall: int
    in_driver: int | None
    on_hardware: int | None


@dataclass
class PartitionReport:
    """Nodes that run as one delegate kernel, and the run-time tensors that cross its boundary."""

    nodes: tuple[int, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    input_bytes: int
    output_bytes: int
    #: How many models the driver compiled for it. More than one means that it was split, as `note` says.
    compilations: int
    note: str = ""
    #: Filled in as it runs, given the option `measure_timing`.
    timings: deque[Timing] = field(default_factory=lambda: deque(maxlen=TIMINGS_KEPT), repr=False)


@dataclass
class SubgraphReport:
    """One subgraph that TFLite would run. Those that a delegated node includes have no report."""

    index: int
    name: str
    nodes: list[NodeReport]
    partitions: list[PartitionReport]

    @property
    def refused(self) -> list[NodeReport]:
        """The nodes that stay on the CPU."""
        return [node for node in self.nodes if node.partition is None]

    @property
    def delegated(self) -> int:
        return len(self.nodes) - len(self.refused)

    @property
    def summary(self) -> str:
        """The share of nodes delegated, and the count of partitions."""
        count = len(self.partitions)
        return (
            f"{self.delegated} of {len(self.nodes)} nodes delegated, in {count} partition{'s' * (count != 1)}"
        )

    def refusals(self) -> dict[tuple[str, Refusal], list[int]]:
        """The nodes that stay on the CPU, by op and reason."""
        groups: dict[tuple[str, Refusal], list[int]] = {}
        for node in self.nodes:
            if node.refusal:
                groups.setdefault((node.op, node.refusal), []).append(node.index)
        return groups

    def reasons(self) -> list[str]:
        """A line for each op and reason among the refused nodes."""
        return [
            f"{printable(op)} (node{'s' * (len(nodes) > 1)} {', '.join(map(str, nodes))}): {refusal}"
            for (op, refusal), nodes in self.refusals().items()
        ]

    def __str__(self) -> str:
        lines = [f"subgraph {self.index}: {self.summary}"]
        lines += [f"  partition {i} {printable(p.note)}" for i, p in enumerate(self.partitions) if p.note]
        for node in self.nodes:
            where = f"CPU: {node.refusal}" if node.partition is None else f"partition {node.partition}"
            lines.append(f"  {node.index:>5} {printable(node.op):<24} {where}")
        return "\n".join(lines)


@dataclass
class Report:
    """A delegate's decisions for one model. The counts are those of the primary subgraph."""

    backend: str
    driver: str
    devices: list[str]
    feature_level: int
    subgraphs: list[SubgraphReport] = field(default_factory=list)

    @property
    def nodes(self) -> list[NodeReport]:
        return self.subgraphs[0].nodes if self.subgraphs else []

    @property
    def partitions(self) -> list[PartitionReport]:
        return self.subgraphs[0].partitions if self.subgraphs else []

    @property
    def delegated(self) -> int:
        return self.subgraphs[0].delegated if self.subgraphs else 0

    @property
    def fully_delegated(self) -> bool:
        """Whether no node of any subgraph stays on the CPU."""
        return bool(self.subgraphs) and not any(subgraph.refused for subgraph in self.subgraphs)

    def subgraph(self, index: int) -> SubgraphReport:
        """The report of a subgraph, which is empty if it was not planned."""
        return next((s for s in self.subgraphs if s.index == index), SubgraphReport(index, "", [], []))

    def reasons(self) -> str:
        """The first few refusals of all subgraphs as indented lines, with repeats grouped."""
        lines = [
            f"subgraph {subgraph.index}: {line}" if subgraph.index else line
            for subgraph in self.subgraphs
            for line in subgraph.reasons()
        ]
        if len(lines) > _REASONS_SHOWN:
            lines[_REASONS_SHOWN:] = [f"and {len(lines) - _REASONS_SHOWN} more; see the delegate's report"]
        return "".join(f"\n  {line}" for line in lines)

    def to_json(self, counted: int = 0) -> dict[str, Any]:
        """The counts of one subgraph and the refusals of all, as JSON data."""
        main = self.subgraph(counted)
        return {
            "backend": self.backend,
            "driver": self.driver,
            "devices": self.devices,
            "feature_level": self.feature_level,
            "nodes": len(main.nodes),
            "delegated": main.delegated,
            "partitions": len(main.partitions),
            "refusals": [
                {"subgraph": subgraph.index, "node": node.index, "op": node.op, "name": node.name}
                | node.refusal._asdict()
                | {"kind": node.refusal.kind.name}
                for subgraph in self.subgraphs
                for node in subgraph.nodes
                if node.refusal
            ],
        }

    def __str__(self) -> str:
        devices = ", ".join(self.devices) or "no named device"
        head = printable(f"{self.backend} on {self.driver}: {devices}, feature level {self.feature_level}")
        return "\n".join([head, *map(str, self.subgraphs)])
