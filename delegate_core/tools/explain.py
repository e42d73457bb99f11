"""Where each node of a model would run, and why the rest stay on the CPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..engine.delegates import DriverDelegate, NnapiDelegate
from ..engine.report import NodeReport, Report, SubgraphReport
from ..framework import SimpleDelegate
from ..graph import ModelFile, Subgraph
from ..graph.model_file import Source
from ..mapping.refusal import Refusal
from .workload import Entry


class Reason(NamedTuple):
    """The nodes of one op that stay on the CPU for the same reason."""

    subgraph: int
    op: str
    refusal: Refusal
    nodes: list[int]


@dataclass
class Explanation:
    """A delegate's `report`, with the entry that it was asked about."""

    entry: Entry
    report: Report

    @property
    def main(self) -> SubgraphReport:
        """The report of the entry's subgraph."""
        return self.report.subgraph(self.entry.index)

    @property
    def on_cpu(self) -> frozenset[tuple[int, int]]:
        """The (subgraph, node) of each node that stays on the CPU, numbered as in `entry.as_primary()`."""
        refused = ((found.index, node.index) for found in self.report.subgraphs for node in found.refused)
        return frozenset(self.entry.place(*node) for node in refused)

    @property
    def reasons(self) -> list[Reason]:
        """The refusals of every subgraph with repeats grouped, the most frequent first."""
        groups = [
            Reason(subgraph.index, op, refusal, nodes)
            for subgraph in self.report.subgraphs
            for (op, refusal), nodes in subgraph.refusals().items()
        ]
        return sorted(groups, key=lambda group: (group.subgraph != self.entry.index, -len(group.nodes)))

    def to_json(self) -> dict[str, Any]:
        """`Report.to_json` with the grouped reasons, and every partition and node."""
        return self.report.to_json(self.entry.index) | {
            "subgraph": self.entry.index,
            "reasons": [
                {
                    "subgraph": subgraph,
                    "op": op,
                    "nodes": nodes,
                    "reason": refusal.reason,
                    "hint": refusal.hint,
                }
                for subgraph, op, refusal, nodes in self.reasons
            ],
            "subgraphs": [
                _subgraph_json(found, self.entry.graph.subgraphs[found.index])
                for found in self.report.subgraphs
            ],
        }


def explain(
    model: Source | ModelFile | Entry,
    delegate: SimpleDelegate | None = None,
    *,
    signature: str | None = None,
    shapes: Mapping[Any, Sequence[int]] | None = None,
) -> Explanation:
    """Plan and compile a model without running it. Our two delegates need no TFLite runtime for that.

    delegate: any, by default `NnapiDelegate()`. With `driver="none"` it needs no driver either.
    shapes: input shapes in place of the model's own, by position or name.
    """
    entry = model if isinstance(model, Entry) else Entry(model, signature, shapes)
    delegate = NnapiDelegate() if delegate is None else delegate
    if not isinstance(delegate, DriverDelegate):
        with entry.session(delegate) as session:
            return Explanation(entry, session.report)
    return Explanation(entry, delegate.plan(entry.file, {entry.index: entry.shapes}).report)


def _subgraph_json(report: SubgraphReport, subgraph: Subgraph) -> dict[str, Any]:
    partitions = [
        {
            "nodes": list(partition.nodes),
            "inputs": [subgraph.tensors[index].name for index in partition.inputs],
            "outputs": [subgraph.tensors[index].name for index in partition.outputs],
            "input_bytes": partition.input_bytes,
            "output_bytes": partition.output_bytes,
            "note": partition.note,
        }
        for partition in report.partitions
    ]
    nodes = list(map(_node_json, report.nodes))
    return {"index": report.index, "name": report.name, "partitions": partitions, "nodes": nodes}


def _node_json(node: NodeReport) -> dict[str, Any]:
    return {
        "node": node.index,
        "op": node.op,
        "name": node.name,
        "partition": node.partition,
        "operations": list(node.operations),
        "decodes_weights": node.weights,
    }
