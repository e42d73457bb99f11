"""The page's pictures, as SVG. Both have the nodes along the same axis, without those that decode weights."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from ...engine.report import NodeReport, SubgraphReport
from ...graph import Subgraph
from .. import tables
from ..verification import Distance, NodeResult
from .markup import Markup, tag

_WIDTH, _LEFT, _RIGHT = 1100, 76, 12
_ARC_HEIGHT, _LANE, _DRIVER_TOP, _CPU_TOP, _PICTURE_HEIGHT = 44, 30, 50, 108, 166
_PLOT_TOP, _PLOT_BOTTOM, _ZERO, _PLOT_HEIGHT = 14, 190, 214, 246
_COLOURS = 4


class _Axis:
    """Gives each node a slot of the same width."""

    def __init__(self, report: SubgraphReport) -> None:
        self.nodes = [node for node in report.nodes if not node.weights]
        self.step = (_WIDTH - _LEFT - _RIGHT) / max(len(self.nodes), 1)
        self.left = {node.index: _LEFT + slot * self.step for slot, node in enumerate(self.nodes)}

    def middle(self, node: int) -> float:
        return self.left[node] + self.step / 2

    def labels(self, y: int) -> Iterator[Markup]:
        yield tag("text", "Node", x=_LEFT - 10, y=y, class_="side")
        for node in self.nodes[:: math.ceil(56 / self.step)]:
            yield tag("text", node.index, x=self.middle(node.index), y=y, class_="tick")


def _svg(description: str, height: int, *parts: Markup) -> Markup:
    return tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {height}", role="img", aria_label=description)


def colour(node: NodeReport) -> str:
    """The CSS class with the colour of a node's partition."""
    return "cpu" if node.partition is None else f"p{node.partition % _COLOURS}"


def partition_picture(report: SubgraphReport, subgraph: Subgraph, faulty: set[int]) -> Markup:
    """A lane for the driver and one for the CPU, with the tensors that skip nodes or cross between lanes."""
    axis = _Axis(report)
    parts = list(_edges(axis, subgraph))
    for title, top in (("Driver", _DRIVER_TOP), ("CPU", _CPU_TOP)):
        parts.append(tag("rect", x=_LEFT, y=top, width=_WIDTH - _LEFT - _RIGHT, height=_LANE, class_="lane"))
        parts.append(tag("text", title, x=_LEFT - 10, y=top + 19, class_="side"))
    for node in axis.nodes:
        cell = tag(
            "rect",
            tag("title", f"{node.index} {node.op}, {tables.place(node)}: {tables.became(node)}"),
            x=axis.left[node.index],
            y=_CPU_TOP if node.partition is None else _DRIVER_TOP,
            width=axis.step - (axis.step > 3) * 0.8,
            height=_LANE,
            class_="node " + ("fault" if node.index in faulty else colour(node)),
        )
        parts.append(tag("a", cell, href=f"#node-{report.index}-{node.index}"))
    named: set[int | None] = {None}
    for partition, group in groupby(axis.nodes, lambda node: node.partition):
        run = list(group)
        width = len(run) * axis.step
        if partition not in named and width > 18:
            named.add(partition)
            name = f"partition {partition}" if width > 90 else str(partition)
            parts.append(
                tag("text", name, x=axis.left[run[0].index] + width / 2, y=_DRIVER_TOP + 19, class_="name")
            )
    return _svg("Where each node runs", _PICTURE_HEIGHT, *parts, *axis.labels(_PICTURE_HEIGHT - 8))


def _edges(axis: _Axis, subgraph: Subgraph) -> Iterator[Markup]:
    writers = {tensor: node for node in axis.nodes for tensor in subgraph.nodes[node.index].outputs}
    for reader in axis.nodes:
        for tensor in dict.fromkeys(subgraph.nodes[reader.index].inputs):
            if (writer := writers.get(tensor)) is None:
                continue
            start, end = axis.middle(writer.index), axis.middle(reader.index)
            if writer.partition != reader.partition:
                lower, upper = _CPU_TOP, _DRIVER_TOP + _LANE
                ends, bend, kind = (
                    [lower if n.partition is None else upper for n in (writer, reader)],
                    (lower + upper) / 2,
                    "crossing",
                )
            elif reader.partition is not None and end - start > 1.5 * axis.step:
                ends, bend, kind = (
                    [_DRIVER_TOP] * 2,
                    _DRIVER_TOP - min(6 + (end - start) / 3, _ARC_HEIGHT * 1.3),
                    "skip",
                )
            else:
                continue
            path = f"M{start:.1f} {ends[0]}C{start:.1f} {bend:.1f} {end:.1f} {bend:.1f} {end:.1f} {ends[1]}"
            about = f"{subgraph.tensors[tensor].name}: node {writer.index} to node {reader.index}"
            yield tag("path", tag("title", about), d=path, class_=kind)


def error_plot(report: SubgraphReport, results: Sequence[NodeResult]) -> Markup:
    """Each node's relative error on a log scale: dots when fed the CPU's inputs, a line as it builds up."""
    axis = _Axis(report)
    shown = [results[node.index] for node in axis.nodes]
    errors = [found.error for result in shown for found in (result.isolated, result.accumulated) if found]
    powers = [math.log10(error) for error in errors if 0 < error < math.inf]
    low, high = math.floor(min(powers, default=-7)), math.floor(max(powers, default=-6)) + 1

    def height(power: float) -> float:
        return _PLOT_BOTTOM - (min(power, high) - low) / (high - low) * (_PLOT_BOTTOM - _PLOT_TOP)

    def y(found: Distance) -> float:
        return height(math.log10(found.error)) if found.error else _ZERO

    parts = []
    decades = range(high, low - 1, -math.ceil((high - low) / 8))
    for name, level in [("exact", _ZERO), *((f"1e{power}", height(power)) for power in decades)]:
        parts.append(tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=level, y2=level, class_="grid"))
        parts.append(tag("text", name, x=_LEFT - 10, y=level + 4, class_="side"))
    points = (f"{axis.middle(r.node):.1f},{y(r.accumulated):.1f}" for r in shown if r.accumulated)
    parts.append(tag("polyline", points=" ".join(points), class_="accumulated"))
    for result in sorted(shown, key=lambda result: result.faulty):
        if found := result.isolated:
            dot = tag(
                "circle",
                tag("title", f"{result.node} {result.op}: {tables.off_by(found)}"),
                cx=axis.middle(result.node),
                cy=y(found),
                r=5 if result.faulty else min(3.2, max(1.5, axis.step / 2.4)),
                class_="node fault" if result.faulty else "node p0",
            )
            parts.append(tag("a", dot, href=f"#node-{report.index}-{result.node}"))
    return _svg("Error by node", _PLOT_HEIGHT, *parts, *axis.labels(_PLOT_HEIGHT - 8))
