"""`nnapi verify`: the delegate against TFLite's CPU kernels, output by output and node by node."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from nnapi_py.files import write_atomically

from ..agreement import INVOCATIONS
from ..runtimes import interpreter_module
from ..tools import tables
from ..tools.array_files import encode_npz
from ..tools.verification import AGREES, NodeResult, Verification
from ..tools.verify import REPEATS, default_tolerance, verify
from .delegate_flags import make_delegate
from .explain import say_reasons
from .exports import add_export_flags, export
from .flags import add_switch, at_least, require_driver
from .model_flags import (
    add_model_command,
    add_model_flags,
    check_outputs,
    open_workload,
    say_origins,
    say_placement,
)
from .terminal import FAILED, FINE, Styled, print_json, print_table, progress, say

_SUMMARY = "compare with TFLite's CPU kernels, and find the node that is wrong"
_EXAMPLES = """
    nnapi verify model.tflite
    nnapi verify model.tflite --input cat.jpg --html report.html
    nnapi verify model.tflite --backend neuron --reduce smallest.tflite
"""
_FAULTY_SHOWN, _WORST_SHOWN = 20, 3


def add_parser(subparsers: Any) -> None:
    parser = add_model_command(subparsers, "verify", _SUMMARY, _EXAMPLES)
    add = parser.add_argument
    add(
        "--reduce",
        metavar="OUT.tflite",
        help="write the smallest model that differs, and its inputs as OUT.npz",
    )
    add_switch(parser, "--nodes", help="list every node, not only the wrong ones or the furthest off")
    add_export_flags(parser)
    add("--repeats", type=at_least(1), default=REPEATS, metavar="N", help="extra runs; default: %(default)s")
    add(
        "--steps",
        type=at_least(0),
        metavar="N",
        help="the quantisation steps that one op may be off; default: 1",
    )
    add("--relative", type=at_least(0.0), metavar="X", help="how far one float op may be off; default: 1e-5")
    add("--max-error", type=at_least(0.0), default=0.0, metavar="X", help="a higher limit for the outputs")
    add_model_flags(parser)
    require_driver(parser)


def run(args: argparse.Namespace) -> int:
    workload = open_workload(args, INVOCATIONS)
    reduced = [args.reduce, str(Path(args.reduce).with_suffix(".npz"))] if args.reduce else []
    check_outputs(args, [args.html, args.node_data, *reduced])
    interpreter_module()
    delegate = make_delegate(args)
    given = {name: value for name in ("steps", "relative") if (value := getattr(args, name)) is not None}
    with progress("Verifying") as update:
        result = verify(
            workload,
            delegate,
            repeats=args.repeats,
            tolerance=default_tolerance(delegate)._replace(**given),
            max_error=args.max_error,
            reduce=bool(reduced),
            progress=update,
        )
    if reduction := result.reduction:
        write_atomically(reduced[1], encode_npz(reduction.input_names, reduction.inputs))
        write_atomically(reduced[0], reduction.model)
    written = export(args, result)
    if args.json:
        print_json(result.to_json() | {"inputs": workload.to_json()})
        return FAILED if result.failed else FINE
    say_placement(result.explanation.report, workload.entry.index)
    say_origins(workload)
    _print(result, args.nodes)
    if reduction:
        nodes = f"node{'s' * (len(reduction.nodes) > 1)} {tables.ranges(reduction.nodes)}"
        say(f"Wrote {reduced[0]}, with {nodes}, and its inputs as {reduced[1]}")
    elif reduced:
        say(f"No node is wrong, so {args.reduce} is not written")
    for path in written:
        say(f"Wrote {path}")
    return FAILED if result.failed else FINE


def _print(result: Verification, every_node: bool) -> None:
    print_table(*tables.outputs(result))
    if not result.outputs:
        say_reasons(result.explanation)
    faulty = [node for node in result.nodes if node.faulty]
    right = [node for node in result.nodes if node.status == AGREES and node.isolated and node.isolated.error]
    worst = sorted(right, key=lambda node: node.isolated or (), reverse=True)[:_WORST_SHOWN]
    heading = "Op" if every_node else "Wrong" if faulty else "Furthest off"
    shown = result.nodes if every_node else faulty[:_FAULTY_SHOWN] or worst
    print_table([">Node", heading, ">Isolated", ">Accumulated", "Result"], map(_row, shown))
    if len(faulty) > len(shown):
        say(f"and {len(faulty) - len(shown)} more; --nodes lists them all")
    say()
    say(result.verdict, "bold green" if result.passed else "bold red" if result.failed else "bold yellow")
    if first := result.first_divergence:
        say(f"Output {tables.brief(first.name)}: {first.detail}")
    elif result.instability:
        say(result.instability.detail)


def _row(node: NodeResult) -> list[object]:
    status = Styled(node.status, "red" if node.faulty else "")
    return [node.node, node.op, tables.off_by(node.isolated), tables.off_by(node.accumulated), status]
