"""The rows and phrases that the terminal and the page both show. A heading with ">" aligns to the right."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from ..engine.report import NodeReport, Report
from .explain import Explanation, Reason
from .grouping import gist
from .verification import Distance, Verification

BACKENDS = {"nnapi": "NNAPI", "neuron": "Neuron"}
_RANGES_SHOWN, _NAME_SHOWN, _NOTES_SHOWN = 6, 56, 2


class TextTable(NamedTuple):
    columns: Sequence[str]
    rows: list[list[str]]


def target(report: Report) -> str:
    """The API, the driver, its devices and the feature level."""
    if report.backend not in BACKENDS:
        return f"{report.backend}, in TFLite's interpreter"
    driver = {"stub": "on the stub driver", "none": "with no driver"}.get(
        report.driver, f"on {report.driver}"
    )
    devices = f" ({', '.join(report.devices)})" if report.devices else ""
    return f"{BACKENDS[report.backend]} {driver}{devices}, feature level {report.feature_level}"


def brief(name: str) -> str:
    """The ends of a tensor's name. Converters join the names of its modules, and of the ops they fuse."""
    start = _NAME_SHOWN // 3
    return name if len(name) <= _NAME_SHOWN else f"{name[:start]}...{name[start + 3 - _NAME_SHOWN :]}"


def size(count: int) -> str:
    """A count of bytes, in the largest unit that it reaches."""
    for unit, scale in (("MiB", 2**20), ("KiB", 2**10)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def ranges(nodes: Iterable[int]) -> str:
    """Ascending numbers, as in "0-4, 7"."""
    runs = [[node for _, node in run] for _, run in groupby(enumerate(nodes), lambda pair: pair[1] - pair[0])]
    shown = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:_RANGES_SHOWN])
    return shown + (f" and {sum(map(len, runs[_RANGES_SHOWN:]))} more" if runs[_RANGES_SHOWN:] else "")


def places(nodes: Sequence[tuple[int, int]], main: int) -> str:
    """Nodes given as (subgraph, index). Those of one subgraph are listed, and the rest counted."""
    shown = main if any(subgraph == main for subgraph, _ in nodes) else nodes[0][0]
    listed = sorted(node for subgraph, node in nodes if subgraph == shown)
    text = ranges(listed) + f" of subgraph {shown}" * (shown != main)
    return text + f", and {len(nodes) - len(listed)} in other subgraphs" * (len(listed) < len(nodes))


def label(subgraph: int, number: int, main: int) -> str:
    """A node or a partition. Outside the `main` subgraph it is SUBGRAPH:NUMBER."""
    return str(number) if subgraph == main else f"{subgraph}:{number}"


def place(node: NodeReport) -> str:
    return "CPU" if node.partition is None else f"partition {node.partition}"


def became(node: NodeReport) -> str:
    """The operations that a node became, or why it stays on the CPU."""
    if node.refusal:
        return str(node.refusal)
    counts = Counter(node.operations)
    text = ", ".join(name + f" x{count}" * (count > 1) for name, count in counts.items()) or "no operation"
    return text + f" (rewrite {node.rewrite})" * bool(node.rewrite)


def off_by(found: Distance | None) -> str:
    if found is None:
        return ""
    return f"{found.error:.2g}" + (f" ({found.steps} step{'s' * (found.steps > 1)})" if found.steps else "")


def partitions(explanation: Explanation) -> TextTable:
    """Each partition, with the bytes that cross its boundary on every run."""
    rows = [
        [
            label(subgraph.index, number, explanation.entry.index),
            str(len(partition.nodes)),
            size(partition.input_bytes),
            size(partition.output_bytes),
            ranges(sorted(partition.nodes)) + (f"; it {partition.note}" if partition.note else ""),
        ]
        for subgraph in explanation.report.subgraphs
        for number, partition in enumerate(subgraph.partitions)
    ]
    return TextTable([">Partition", ">Nodes", ">In", ">Out", "Node indexes"], rows)


def reasons(explanation: Explanation) -> TextTable:
    """The nodes on the CPU, grouped by op and reason across all subgraphs, the most frequent first."""
    groups: dict[Hashable, tuple[Reason, list[tuple[int, int]]]] = {}
    for reason in explanation.reasons:
        key = reason.op, gist(reason.refusal.reason), gist(reason.refusal.hint)
        groups.setdefault(key, (reason, []))[1].extend((reason.subgraph, node) for node in reason.nodes)
    rows = [
        [
            op,
            str(len(nodes)),
            places(nodes, explanation.entry.index),
            refusal.reason.removeprefix(f"{op}: "),
            refusal.hint,
        ]
        for (_, op, refusal, _), nodes in sorted(groups.values(), key=lambda group: -len(group[1]))
    ]
    columns = ["On the CPU", ">Count", "Nodes", "Reason", "Would help"]
    shown = len(columns) if any(row[-1] for row in rows) else -1
    return TextTable(columns[:shown], [row[:shown] for row in rows])


def notes(explanation: Explanation) -> TextTable:
    """The rewrites that were not used and the forms that were tried, grouped by op and remark."""
    main = explanation.entry.index
    rows = [
        [op, str(len(nodes)), places(nodes, main), _first_few(texts)]
        for op, texts, nodes in explanation.notes
    ]
    return TextTable(["Op", ">Count", "Nodes", "Note"], rows)


def _first_few(texts: Sequence[str]) -> str:
    more = [f"and {len(texts) - _NOTES_SHOWN} more"] * (len(texts) > _NOTES_SHOWN)
    return "; ".join([*texts[:_NOTES_SHOWN], *more])


def outputs(verification: Verification) -> TextTable:
    """Each output's relative L2 error against the nearest of TFLite's kernel sets."""
    names = verification.explanation.entry.outputs.names
    rows = [
        [
            brief(name),
            f"{found.error:.2g}",
            f"{found.limit:.2g}" if found.judged and found.accepted is None else "",
            found.nearest,
            found.result
            + f"; {found.outlier} is left out, as an outlier" * bool(found.outlier and found.judged)
            + f": {found.doubt}" * (not found.judged),
        ]
        for name, found in zip(names, verification.outputs)
    ]
    return TextTable(["Output", ">Error", ">Limit", "Nearest kernels", "Result"], rows)
