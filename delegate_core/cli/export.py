"""`nnapi export`: a model's plan as C. Also `nnapi verify --exported`, which checks what that builds."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path
from typing import Any

from nnapi_py.remote.toolchain import PLATFORMS

from ..agreement import INVOCATIONS
from ..engine.options import NO_DRIVER
from ..runtimes import interpreter_module
from ..tools import tables
from ..tools.explain import Explanation
from .delegate_flags import make_delegate
from .explain import say_reasons
from .flags import load_runtime, require_driver
from .model_flags import (
    add_model_command,
    add_model_flags,
    open_entry,
    open_workload,
    say_origins,
    say_placement,
)
from .terminal import FAILED, FINE, print_json, print_table, progress, say

_SUMMARY = "write a model's plan as C: a TFLite delegate, and a library that needs no TFLite"
_EXAMPLES = """
    nnapi export model.tflite --output out --remote adb    (plans and builds for that phone)
    nnapi export model.tflite --output out --feature-level 4 --build android-arm64    (needs no driver)
    nnapi export model.tflite --output out --driver stub --plugin my_mappings.py && make -C out
"""
#: `verify`'s flags that need the Python delegate's view of single nodes.
_NOT_FOR_EXPORTS = "reduce", "nodes", "html", "node_data"


def add_parser(subparsers: Any) -> None:
    parser = add_model_command(subparsers, "export", _SUMMARY, _EXAMPLES)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder to write")
    parser.add_argument(
        "--build",
        action="append",
        default=[],
        choices=PLATFORMS,
        metavar="PLATFORM",
        help=f"also build, with no NDK, for any of {', '.join(PLATFORMS)}; default: that of --remote",
    )
    add_model_flags(parser, values=False)
    require_driver(parser)


def run(args: argparse.Namespace) -> int:
    from ..exporting.exporter import export

    entry = open_entry(args)
    if args.feature_level is not None and not (args.driver or args.remote):
        args.driver = NO_DRIVER
    delegate, platforms = make_delegate(args), args.build
    if args.connection and args.remote != "local" and not platforms:
        platforms = [args.connection.machine.platform.name]
    with progress("Exporting"):
        done = export(entry, args.output, delegate, platforms=platforms)
    if args.json:
        facts = {"folder": str(done.folder), "whole": done.whole, "shapes": done.shapes}
        print_json(done.report.to_json(entry.index) | facts | {"built": [*map(str, done.built)]})
        return FINE
    say_placement(done.report, entry.index)
    say_reasons(Explanation(entry, done.report))
    for signature, shapes in done.shapes.items():
        where = f" of {tables.brief(signature)}" * (len(done.shapes) > 1)
        for name, shape in shapes.items():
            say(f"Input {tables.brief(name)}{where} is fixed at {list(shape)}")
    products = "delegate.so, libmodel.so and main" if done.whole else "delegate.so"
    say(f"Wrote {done.folder}. To build {products}: make -C {shlex.quote(str(done.folder))}")
    for path in done.built:
        say(f"Built {path}")
    return FINE


def verify_exported(args: argparse.Namespace, checks: dict[str, Any]) -> int:
    """`nnapi verify --exported DIR`. `checks` are the keywords that say how the outputs are judged."""
    from ..exporting.folder import read_record
    from ..exporting.verifying import exported_shapes, verify_export

    for name in _NOT_FOR_EXPORTS:
        if getattr(args, name):
            raise ValueError(f"--{name.replace('_', '-')} can't be used with --exported")
    interpreter_module()
    folder = Path(args.exported)
    shapes = exported_shapes(folder, open_entry(args))
    args.backend, args.shape = read_record(folder).backend, args.shape or shapes
    workload, runtime = open_workload(args, INVOCATIONS, folders=True), load_runtime(args)
    with progress("Verifying"):
        results = verify_export(folder, workload, runtime, **checks)
    passed, failed = all(each.passed for each in results), any(each.failed for each in results)
    if args.json:
        products = [result.to_json() for result in results]
        print_json({"passed": passed, "products": products, "inputs": workload.to_json()})
        return FAILED if failed else FINE
    say_origins(workload)
    rows = [
        [
            result.name,
            tables.brief(name),
            f"{found.error:.2g}",
            f"{found.limit:.2g}",
            found.nearest,
            found.result,
        ]
        for result in results
        for name, found in zip(workload.entry.outputs.names, result.outputs)
    ]
    print_table(["File", "Output", ">Error", ">Limit", "Nearest kernels", "Result"], rows)
    for result in results:
        verdict = "agrees" if result.passed else "differs" if result.failed else "can't be judged"
        text = f"fails: {result.failure}" if result.failure else verdict
        say(
            f"{result.name} {text}",
            "bold green" if result.passed else "bold red" if result.failed else "bold yellow",
        )
    return FAILED if failed else FINE
