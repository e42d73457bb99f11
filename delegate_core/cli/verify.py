"""`nnapi verify`: the delegate against TFLite's CPU kernels, output by output and node by node."""

from __future__ import annotations

import argparse
import os
from functools import partial
from pathlib import Path
from typing import Any

from nnapi_py.files import write_atomically

from ..agreement import INVOCATIONS
from ..runtimes import interpreter_module
from ..tools import tables
from ..tools.array_files import encode_npz
from ..tools.failures import FailureSearch
from ..tools.plugins import load_function
from ..tools.reference import default_tolerance
from ..tools.verification import AGREES, NodeResult, Verification
from ..tools.verify import REPEATS, verify
from ..tools.workload import Workload
from .delegate_flags import make_delegate
from .explain import say_reasons
from .export import verify_exported
from .flags import add_switch, at_least, require_driver
from .model_flags import (
    add_model_command,
    add_model_flags,
    check_outputs,
    open_workload,
    say_origins,
    say_placement,
)
from .result_files import add_export_flags, export
from .terminal import FAILED, FINE, Styled, print_json, print_table, progress, say

_SUMMARY = "compare with TFLite's CPU kernels, and find the node that is wrong"
_EXAMPLES = """
    nnapi verify model.tflite
    nnapi verify model.tflite --input cat.jpg --html report.html
    nnapi verify model.tflite --backend neuron --reduce smallest.tflite
    nnapi verify model.tflite --input samples/ --reference my_checks.py:torch_model
"""
_FAULTY_SHOWN, _WORST_SHOWN = 20, 3


def add_parser(subparsers: Any) -> None:
    parser = add_model_command(subparsers, "verify", _SUMMARY, _EXAMPLES)
    add = parser.add_argument
    add(
        "--reduce",
        metavar="OUT.tflite",
        help="write the smallest model that fails, with its inputs as OUT.npz, and OUT.c",
    )
    add("--exported", metavar="DIR", help="check what `nnapi export` and make have built there")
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
    add_check_flags(parser)
    add_model_flags(parser)
    parser.set_defaults(after_crash=blame_crash)
    require_driver(parser)


def add_check_flags(parser: argparse.ArgumentParser) -> None:
    """The flags that `own_checks` reads."""
    parser.add_argument(
        "--max-error", type=at_least(0.0), default=0.0, metavar="X", help="a higher limit for the outputs"
    )
    own = parser.add_argument_group("your own reference; a FUNCTION is MODULE:NAME or FILE.py:NAME")
    own.add_argument(
        "--reference",
        metavar="FILE|FOLDER|FUNCTION",
        help="the right outputs: .npz or .npy, a folder of those to go with --input FOLDER, or a function",
    )
    own.add_argument(
        "--comparator", metavar="FUNCTION", help="(name, actual, expected) -> whether an output agrees"
    )
    own.add_argument(
        "--op-reference",
        action="append",
        default=[],
        metavar="OP=FUNCTION",
        help="a numpy function for an op that TFLite has no kernel for",
    )


def run(args: argparse.Namespace) -> int:
    if args.exported:
        return verify_exported(args, own_checks(args))
    workload = open_workload(args, INVOCATIONS, folders=True)
    check_outputs(args, [args.html, args.node_data, *_reduced_paths(args)])
    interpreter_module()
    own, delegate = own_checks(args), make_delegate(args)
    given = {name: value for name in ("steps", "relative") if (value := getattr(args, name)) is not None}
    with progress("Verifying") as update:
        result = verify(
            workload,
            delegate,
            repeats=args.repeats,
            tolerance=default_tolerance(delegate)._replace(**given),
            reduce=bool(args.reduce),
            progress=update,
            **own,
        )
    return _report(args, workload, result)


def blame_crash(args: argparse.Namespace) -> int:
    """After `run` has crashed, and in a process that has loaded no driver, find the node to blame."""
    if args.exported:
        return FAILED
    workload = open_workload(args, INVOCATIONS, folders=True)
    with progress("Looking for the node"):
        search = FailureSearch(workload, partial(make_delegate, args), in_children=True)
        result = search.verification("the process crashed", bool(args.reduce))
    return _report(args, workload, result)


def own_checks(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `verify` that say how the outputs are judged."""
    functions = {}
    for text in args.op_reference:
        op, _, name = text.partition("=")
        if not name:
            raise ValueError(f"--op-reference {text!r} is not like MyOp=my_checks.py:function")
        functions[op] = load_function(name)
    is_function = args.reference and ":" in args.reference and not os.path.exists(args.reference)
    return {
        "max_error": args.max_error,
        "reference": load_function(args.reference) if is_function else args.reference,
        "comparator": load_function(args.comparator) if args.comparator else None,
        "op_references": functions,
    }


def _reduced_paths(args: argparse.Namespace) -> list[str]:
    """Where a reduction's model, inputs and C program go."""
    return (
        [args.reduce, *(str(Path(args.reduce).with_suffix(end)) for end in (".npz", ".c"))]
        if args.reduce
        else []
    )


def _report(args: argparse.Namespace, workload: Workload, result: Verification) -> int:
    reduced = _reduced_paths(args)
    if reduction := result.reduction:
        write_atomically(reduced[1], encode_npz(reduction.input_names, reduction.inputs))
        write_atomically(reduced[0], reduction.model)
        if reduction.c_source:
            write_atomically(reduced[2], reduction.c_source.encode())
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
        if reduction.c_source:
            say(f"Wrote {reduced[2]}, which gives the driver the same operations; build it with cc -ldl -lm")
    elif reduced and result.first_divergence:
        say(f"No model made from this one fails by itself, so {args.reduce} is not written")
    elif reduced:
        say(f"No node is wrong, so {args.reduce} is not written")
    for path in written:
        say(f"Wrote {path}")
    return FAILED if result.failed else FINE


def _print(result: Verification, every_node: bool) -> None:
    print_table(*tables.outputs(result))
    if not (result.outputs or result.instability):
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
    for note in result.notes:
        say(note, "yellow")


def _row(node: NodeResult) -> list[object]:
    status = Styled(node.status, "red" if node.faulty else "")
    return [node.node, node.op, tables.off_by(node.isolated), tables.off_by(node.accumulated), status]
