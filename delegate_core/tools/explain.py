"""Where each node of a model would run, and why the rest stay on the CPU."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ..engine.delegates import DriverDelegate, NnapiDelegate
from ..engine.report import NodeReport, Report, SubgraphReport
from ..framework import SimpleDelegate
from ..graph import ModelFile, Subgraph
from ..graph.model_file import Source
from ..mapping.refusal import Refusal
from .grouping import gist, without_names
from .workload import Entry


class Reason(NamedTuple):
    """The nodes of one op that stay on the CPU for the same reason."""

    subgraph: int
    op: str
    refusal: Refusal
    nodes: list[int]


class Note(NamedTuple):
    """The remarks on some nodes of one op. `places` has the subgraph and the index of each."""

    op: str
    texts: tuple[str, ...]
    places: list[tuple[int, int]]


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
        """The refusals of every subgraph, the most frequent first.

        Those that differ only in names and numbers are one group, which has the first one's text.
        """
        groups: dict[Hashable, Reason] = {}
        for subgraph in self.report.subgraphs:
            for node in subgraph.nodes:
                if refusal := self.brief(subgraph.index, node).refusal:
                    key = subgraph.index, node.op, gist(refusal.reason), gist(refusal.hint)
                    groups.setdefault(key, Reason(subgraph.index, node.op, refusal, [])).nodes.append(
                        node.index
                    )
        return sorted(
            groups.values(), key=lambda group: (group.subgraph != self.entry.index, -len(group.nodes))
        )

    @property
    def notes(self) -> list[Note]:
        """Why rewrites were not used, and which other forms were tried, grouped as `reasons` are."""
        groups: dict[Hashable, Note] = {}
        for subgraph in self.report.subgraphs:
            for node in subgraph.nodes:
                if node.notes:
                    texts = self.brief(subgraph.index, node).notes
                    group = groups.setdefault((node.op, *map(gist, texts)), Note(node.op, texts, []))
                    group.places.append((subgraph.index, node.index))
        return sorted(groups.values(), key=lambda group: -len(group.places))

    def brief(self, subgraph: int, node: NodeReport) -> NodeReport:
        """A node's report, without the names of its tensors in its refusal and its notes."""
        owner = self.entry.graph.subgraphs[subgraph]
        short = partial(without_names, node=owner.nodes[node.index], subgraph=owner)
        refusal = node.refusal and node.refusal._replace(
            reason=short(node.refusal.reason), hint=short(node.refusal.hint)
        )
        return node._replace(refusal=refusal, notes=tuple(map(short, node.notes)))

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
            "notes": [note._asdict() for note in self.notes],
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
        "rewrite": node.rewrite,
        "notes": list(node.notes),
    }
