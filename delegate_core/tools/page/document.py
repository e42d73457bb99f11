"""Lays out the page."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from ...engine.report import NodeReport
from .. import tables
from ..explain import Explanation
from ..verification import NodeResult, Verification
from .charts import colour, error_plot, partition_picture
from .markup import Markup, tag

_PLACES = {"": "All nodes", "compute": "Without weights", "driver": "Delegated", "cpu": "On the CPU"}


def render_page(result: Explanation | Verification) -> str:
    """The page, which loads nothing from anywhere else."""
    verification = result if isinstance(result, Verification) else None
    explanation = result.explanation if isinstance(result, Verification) else result
    title = explanation.entry.name
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title}: nnapi {'verify' if verification else 'explain'}"),
        tag("style", _asset("page.css")),
    )
    header = tag("header", tag("h1", title), tag("p", tables.target(explanation.report), class_="note"))
    main = tag("main", header, *_sections(explanation, verification))
    body = tag("body", main, tag("script", _asset("page.js")))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _asset(name: str) -> Markup:
    return Markup(resources.files(__package__).joinpath(name).read_text("utf-8"))


def _sections(explanation: Explanation, verification: Verification | None) -> Iterator[Markup]:
    results = verification.nodes if verification else []
    if verification:
        first = verification.first_divergence
        mood = "good" if verification.passed else "bad" if verification.failed else "unsure"
        yield tag(
            "p", tag("strong", verification.verdict), first.detail if first else "", class_=f"verdict {mood}"
        )
        yield from (tag("p", note, class_="note") for note in verification.notes)
    yield _figures(explanation)
    yield _partitions(explanation, {result.node for result in results if result.faulty})
    if verification and verification.outputs:
        legend = _legend(p0="Its own error", accumulated="Accumulated", fault="Wrong")
        plot = error_plot(explanation.main, results)
        yield _section("Relative error by node", legend, plot, _table(tables.outputs(verification)))
    if explanation.reasons:
        yield _section("Why nodes stay on the CPU", _table(tables.reasons(explanation)))
    if explanation.notes:
        yield _section("Rewrites and forms that were not used", _table(tables.notes(explanation)))
    yield _nodes(explanation, results)


def _section(title: str, *content: Markup) -> Markup:
    return tag("section", tag("h2", title), *content)


def _legend(**keys: str) -> Markup:
    return tag("p", *(tag("span", tag("i", class_=key), text) for key, text in keys.items()), class_="legend")


def _figures(explanation: Explanation) -> Markup:
    main = explanation.main
    crossing = sum(partition.input_bytes + partition.output_bytes for partition in main.partitions)
    figures = {
        "nodes delegated": f"{main.delegated} of {len(main.nodes)}",
        "on the CPU": len(main.refused),
        "partition" + "s" * (len(main.partitions) != 1): len(main.partitions),
        "in and out on each run": tables.size(crossing),
    }
    return tag("div", *(tag("p", tag("b", value), name) for name, value in figures.items()), class_="figures")


def _partitions(explanation: Explanation, faulty: set[int]) -> Markup:
    entry, reports = explanation.entry, explanation.report.subgraphs
    content = [_legend(p0="Delegated", cpu="On the CPU", skip="Skips nodes", crossing="Crosses a boundary")]
    for report in sorted(reports, key=lambda report: report.index != entry.index):
        if reports[1:]:
            content.append(tag("h3", f"Subgraph {report.index} {report.name}: {report.summary}"))
        marked = faulty if report.index == entry.index else set()
        content.append(partition_picture(report, entry.graph.subgraphs[report.index], marked))
    if hidden := sum(node.weights for report in reports for node in report.nodes):
        content.append(tag("p", f"Not drawn: {hidden} nodes that only decode weights.", class_="note"))
    return _section("Partitions", *content, _table(tables.partitions(explanation)))


def _cells(name: str, columns: Sequence[str], values: Iterable[object]) -> Iterator[Markup]:
    for column, value in zip(columns, values):
        yield tag(name, value, class_="number") if column.startswith(">") else tag(name, value)


def _frame(columns: Sequence[str], rows: Iterable[Markup], **attributes: object) -> Markup:
    head = tag("thead", tag("tr", *_cells("th", columns, (column.lstrip(">") for column in columns))))
    return tag("div", tag("table", head, tag("tbody", *rows), **attributes), class_="scroll")


def _table(table: tables.TextTable) -> Markup:
    rows = [tag("tr", *_cells("td", table.columns, row)) for row in table.rows]
    return _frame(table.columns, rows) if rows else Markup()


def _nodes(explanation: Explanation, results: Sequence[NodeResult]) -> Markup:
    main = explanation.entry.index
    columns = [">Node", "Op", "Output", "Runs on", "Became, or why not"]
    columns += [">Isolated", ">Accumulated", "Result"] if results else []
    rows = []
    for report in explanation.report.subgraphs:
        for node in report.nodes:
            result = results[node.index] if results and report.index == main else None
            values = [
                tables.label(report.index, node.index, main),
                *_node_cells(explanation.brief(report.index, node), result),
            ]
            kinds = ["cpu" if node.refusal else "driver", "weights" if node.weights else "compute"]
            kinds += ["wrong"] if result and result.faulty else []
            cells = _cells("td", columns, values)
            rows.append(tag("tr", *cells, id=f"node-{report.index}-{node.index}", data_kinds=" ".join(kinds)))
    kinds_offered = _PLACES | ({"wrong": "Wrong"} if results else {})
    controls = tag(
        "p",
        tag(
            "input",
            id="filter",
            type="search",
            placeholder="Filter by op, name or reason",
            aria_label="Filter",
        ),
        tag(
            "select",
            *(tag("option", v, value=k) for k, v in kinds_offered.items()),
            id="kind",
            aria_label="Show",
        ),
        tag("span", id="count", class_="note"),
        class_="controls",
    )
    return _section("Nodes", controls, _frame(columns, rows, id="nodes"))


def _node_cells(node: NodeReport, result: NodeResult | None) -> list[str]:
    where = tag("span", tag("i", class_=colour(node)), tables.place(node), class_="place")
    cells = [
        node.op,
        tag("span", node.name, class_="tensor", title=node.name),
        where,
        tables.became(node),
    ]
    if result is None:
        return [*cells, "", "", ""]
    status = tag("span", result.status, class_="place", title=result.detail)
    return [*cells, tables.off_by(result.isolated), tables.off_by(result.accumulated), status]
