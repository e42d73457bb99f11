"""`nnapi tune`: the fastest options with which a model passes verify, as a settings file."""

from __future__ import annotations

import argparse
import json
from typing import Any

from nnapi_py.files import write_atomically

from ..agreement import INVOCATIONS
from ..runtimes import interpreter_module
from ..tools import tables
from ..tools.timing import Schedule
from ..tools.tune import SCHEDULE, Candidate, Tuning, tune
from .bench import STUB_TIMES, add_schedule_flags, milliseconds
from .delegate_flags import given_options, make_delegate
from .flags import require_driver
from .model_flags import add_model_command, add_model_flags, check_outputs, open_workload, say_origins
from .terminal import FAILED, FINE, Styled, print_json, print_table, progress, say
from .verify import add_check_flags, own_checks

_SUMMARY = "work around wrong nodes, and find the fastest options that pass verify"
_EXAMPLES = """
    nnapi tune model.tflite --output settings.json
    nnapi tune model.tflite --input samples/ --allow-fp16=false --output settings.json
    nnapi run model.tflite --settings settings.json
"""


def add_parser(subparsers: Any) -> None:
    parser = add_model_command(subparsers, "tune", _SUMMARY, _EXAMPLES)
    parser.add_argument("-o", "--output", metavar="FILE", help="write the best options, for --settings")
    add_schedule_flags(parser, SCHEDULE)
    add_check_flags(parser)
    add_model_flags(parser)
    require_driver(parser)


def run(args: argparse.Namespace) -> int:
    workload = open_workload(args, INVOCATIONS, folders=True)
    check_outputs(args, [args.output])
    interpreter_module()
    checks, delegate = own_checks(args), make_delegate(args)
    with progress("Tuning") as update:
        result = tune(
            workload,
            delegate,
            fixed=given_options(args),
            schedule=Schedule(*(getattr(args, name) for name in Schedule._fields)),
            num_threads=max(args.num_threads, 1),
            progress=update,
            **checks,
        )
    if result.settings and args.output:
        write_atomically(args.output, (json.dumps(result.settings, indent=2) + "\n").encode())
    if args.json:
        print_json(result.to_json() | {"inputs": workload.to_json()})
    else:
        say(tables.target(delegate.report))
        say_origins(workload)
        if delegate.report.driver == "stub":
            say(STUB_TIMES, "bold yellow")
        _print(result, args.output)
    return FINE if result.best else FAILED


def _print(result: Tuning, output: str | None) -> None:
    rows = [_row(result, candidate) for candidate in result.candidates]
    if result.cpu_latency:
        rows.append(["TFLite CPU", "", "", milliseconds(result.cpu_latency.p50), ""])
    print_table(["Configuration", ">Delegated", ">Error", ">p50 ms", "Result"], rows)
    say()
    if result.remote:
        say(f"Times are the driver's alone, by the clock of {result.remote}. Its CPU is not timed.")
    if result.best is None:
        say("FAILED: no configuration passes verify, so run this model on the CPU", "bold red")
        return
    say(f"Best: {result.best.description}", "bold green")
    options, main = result.best.delegate.options, result.entry.index
    for name in sorted({name for _, _, name in options.avoid_operations}):
        nodes = sorted((s, n) for s, n, avoided in options.avoid_operations if avoided == name)
        say(f"Nodes in another form, without {name}: {tables.places(nodes, main)}")
    if options.skip_nodes:
        say(f"Nodes left on the CPU: {tables.places(sorted(options.skip_nodes), main)}")  # type: ignore[arg-type]
    if result.cpu_wins:
        say("The plain CPU is faster than any of these: use no delegate for this model", "bold yellow")
    say(f"Wrote {output}" if output else "--output FILE saves these settings")


def _row(result: Tuning, candidate: Candidate) -> list[object]:
    main = candidate.report and candidate.report.subgraph(result.entry.index)
    outcome = {
        True: Styled("passes", ""),
        False: Styled(candidate.problem, "red"),
        None: Styled("no faster", ""),
    }
    return [
        candidate.description,
        f"{main.delegated} of {len(main.nodes)}" if main else "",
        "" if candidate.error is None else f"{candidate.error:.2g}",
        milliseconds(candidate.latency and candidate.latency.p50),
        Styled("best", "bold green") if candidate is result.best else outcome[candidate.passed],
    ]
