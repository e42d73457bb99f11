"""`nnapi explain`: the partitions, and why each other node stays on the CPU."""

from __future__ import annotations

import argparse
from typing import Any

from ..engine.options import NO_DRIVER
from ..tools import tables
from ..tools.explain import Explanation, explain
from .delegate_flags import make_delegate
from .flags import add_switch
from .model_flags import add_model_command, add_model_flags, check_outputs, open_entry, say_placement
from .result_files import add_export_flags, export
from .terminal import FAILED, FINE, complain, print_json, print_table, progress, say

_SUMMARY = "show what is delegated, and why the rest is not"
_EXAMPLES = """
    nnapi explain model.tflite
    nnapi explain model.tflite --feature-level 3    (needs no driver)
    nnapi explain model.tflite --backend neuron --operations --html report.html
"""
_GROUPS_SHOWN, _OTHERS_SHOWN = 20, 8


def add_parser(subparsers: Any) -> None:
    parser = add_model_command(subparsers, "explain", _SUMMARY, _EXAMPLES)
    add_switch(parser, "--operations", "--nodes", help="list each node with the operations that it became")
    add_export_flags(parser)
    add_model_flags(parser, values=False)


def run(args: argparse.Namespace) -> int:
    entry = open_entry(args)
    check_outputs(args, [args.html, args.node_data])
    if args.feature_level is not None and not (args.driver or args.accelerator_name):
        args.driver = NO_DRIVER
    delegate = make_delegate(args)
    with progress("Planning"):
        explanation = explain(entry, delegate)
    written = export(args, explanation)
    if args.json:
        print_json(explanation.to_json())
    else:
        _print(explanation, args.operations)
        for path in written:
            say(f"Wrote {path}")
    if args.require_full_delegation and not explanation.report.fully_delegated:
        complain("error: full delegation is required, but nodes stay on the CPU")
        return FAILED
    return FINE


def say_reasons(explanation: Explanation, most: int | None = _GROUPS_SHOWN) -> None:
    """The grouped refusals."""
    _say_groups("On the CPU:", tables.reasons(explanation).rows, most)


def _say_groups(heading: str, rows: list[list[str]], most: int | None) -> None:
    """Remarks on groups of nodes. They are too long for a table's cells in a terminal."""
    if rows:
        say()
        say(heading)
    for op, count, nodes, text, *hint in rows[:most]:
        say(f"  {op}, node {nodes}" if count == "1" else f"  {op}, {count} nodes: {nodes}", "bold")
        say(f"    {text}")
        if any(hint):
            say(f"    would help: {hint[0]}", "green")
    _say_more(len(rows), most, "groups")


def _say_more(count: int, most: int | None, things: str) -> None:
    if most is not None and count > most:
        say(f"and {count - most} more {things}; --operations lists them all")


def _print(explanation: Explanation, operations: bool) -> None:
    report, main = explanation.report, explanation.entry.index
    few, many = (None, None) if operations else (_OTHERS_SHOWN, _GROUPS_SHOWN)
    say_placement(report, main)
    others = [subgraph for subgraph in report.subgraphs if subgraph.index != main]
    for subgraph in others[:few]:
        say(f"Subgraph {subgraph.index} {tables.brief(subgraph.name)!r}: {subgraph.summary}")
    _say_more(len(others), few, "subgraphs")
    columns, partitions = tables.partitions(explanation)
    print_table(columns, partitions[:many])
    _say_more(len(partitions), many, "partitions")
    say_reasons(explanation, many)
    _say_groups("Rewrites and forms that were not used:", tables.notes(explanation).rows, few)
    if operations:
        rows = (
            [
                tables.label(subgraph.index, node.index, main),
                node.op,
                tables.brief(node.name),
                tables.place(node),
                tables.became(explanation.brief(subgraph.index, node)),
            ]
            for subgraph in report.subgraphs
            for node in subgraph.nodes
        )
        print_table([">Node", "Op", "Output", "Runs on", "Became, or why not"], rows)
