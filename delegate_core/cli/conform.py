"""`nnapi conform`: holds a driver against the reference kernels, operation by operation."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnapi_py.files import write_atomically

from .flags import BACKENDS, add_command, add_driver_flags, add_switch, at_least
from .terminal import FAILED, FINE, INTERRUPTED, Styled, complain, print_json, print_table, progress, say

if TYPE_CHECKING:
    from nnapi_py import ModelSpec
    from stub_driver.conformance import Case, Report

_EXAMPLES = """
    nnapi conform --driver stub
    nnapi conform --remote adb --ops CONV_2D,ADD --seed 7
    nnapi conform --remote adb --time-budget 600 --resume run.json
    nnapi conform --driver ./libmine.so --model mobilenet.tflite
    nnapi conform --driver ./libmine.so --replay nnapi-findings
    nnapi conform --compare before.json after.json
    nnapi conform --backend neuron --write-known-failures known.txt
    nnapi conform --backend neuron --known-failures known.txt --junit report.xml
"""
_SETTINGS = (
    "examples",
    "seed",
    "time_budget",
    "timeout",
    "shrink_seconds",
    "known_failures",
    "findings_dir",
    "in_process",
)
#: Where standard error is no terminal, a line says how far the run is once in this many seconds.
_PROGRESS_SECONDS = 30
_STYLES = {"passed": "green", "failed": "red", "known": "yellow", "skipped": "dim"}


def add_parser(subparsers: Any) -> None:
    parser = add_command(subparsers, "conform", "test a driver with generated models", _EXAMPLES)
    add_driver_flags(parser)
    parser.add_argument(
        "--accelerator-name", "--device", dest="device", metavar="NAME", help="default: the first accelerator"
    )
    add = (search := parser.add_argument_group("the search")).add_argument
    add("--ops", nargs="+", action="extend", metavar="OP", help="only these operations, as in ADD,CONV_2D")
    add(
        "--examples",
        type=at_least(1),
        metavar="N",
        help="models for each operation in each type; default: 13 to 60, and more with few --ops",
    )
    add("--seed", type=int, metavar="N", help="another seed gives other models; default: 0")
    add("--time-budget", type=float, metavar="SECONDS", help="search for this long, shared among all rows")
    add("--resume", metavar="FILE", help="keep the report in this file, and go on from it if it exists")
    add("--timeout", type=float, metavar="SECONDS", help="when a call has hung; default: 10")
    add("--shrink-seconds", type=float, metavar="SECONDS", help="to spend on each finding; default: 10")
    add_switch(search, "--in-process", help="start no child process, and save each case before it runs")
    add = (
        parser.add_argument_group("in place of generated models").add_mutually_exclusive_group().add_argument
    )
    add("--model", metavar="FILE", help="the layers of a .tflite model, as the delegate would send them")
    add("--vectors", metavar="DIR", help="Android's CTS vectors, as JSON lines")
    add("--replay", metavar="DIR", help="the findings of an earlier run")
    add = parser.add_argument_group("tolerances").add_argument
    add("--atol", type=float, metavar="X", help="absolute, for floats; default: CTS's for the type")
    add("--rtol", type=float, metavar="X", help="relative, for floats; default: CTS's for the type")
    add("--steps", type=at_least(0), default=1, metavar="N", help="for quantised types; default: 1")
    add = parser.add_argument_group("files").add_argument
    add("--findings-dir", metavar="DIR", help="for each finding's files; default: nnapi-findings")
    add("--junit", "--junit-xml", metavar="FILE", help="write the results as JUnit XML")
    add("--known-failures", metavar="FILE", help="failures to expect")
    add("--write-known-failures", metavar="FILE", help="add this run's findings to such a file")
    add(
        "--compare",
        nargs="+",
        metavar="REPORT",
        help="show the rows that differ from a saved --json report; given two, compare those and run nothing",
    )


def run(args: argparse.Namespace) -> int:
    from stub_driver.conformance import Interrupted, junit_xml, read_report
    from stub_driver.conformance.known import add_known, read_known

    saved = [read_report(path) for path in args.compare or ()]
    if len(saved) > 2:
        raise ValueError(f"--compare takes one report or two, not {len(saved)}")
    if len(saved) == 2:
        return _compare(saved[0], saved[1], as_json=args.json)
    for path in filter(None, (args.junit, args.write_known_failures, args.resume)):
        if not Path(path).resolve().parent.is_dir() or Path(path).is_dir():
            raise ValueError(f"{path} can't be written: it must be a file in a folder that exists")
    if args.write_known_failures and os.path.exists(args.write_known_failures):
        read_known(args.write_known_failures)  # any other kind of file is refused now, not after the run
    try:
        report = _test(args)
    except Interrupted as interrupted:
        if not (report := interrupted.report).rows:
            raise KeyboardInterrupt from None
    if args.json:
        print_json(report.to_json() | ({"differences": _differences(saved[0], report)} if saved else {}))
    else:
        _print(report)
        if saved:
            _compare(saved[0], report, as_json=False)
    if args.junit:
        write_atomically(args.junit, junit_xml(report))
    if args.write_known_failures:
        add_known(args.write_known_failures, report.findings)
    return INTERRUPTED if report.stopped == "interrupted" else FINE if report.ok else FAILED


def _test(args: argparse.Namespace) -> Report:
    from stub_driver.conformance import Tolerances, conform

    settings = {name: getattr(args, name) for name in _SETTINGS if getattr(args, name) is not None}
    if args.remote_timeout:
        settings.setdefault("timeout", args.remote_timeout)
    tolerances, cases = Tolerances(args.atol, args.rtol, args.steps), _given_cases(args)
    with progress("Testing") as advance:
        return conform(
            args.driver,
            backend=args.backend,
            device=args.device,
            remote=args.remote,
            ops=args.ops and ",".join(args.ops),
            cases=cases,
            resume=args.resume,
            progress=_reporter(advance),
            tolerances=tolerances,
            keep_going=bool(args.write_known_failures),
            **settings,
        )


def _reporter(advance: Callable[[int, int], None]) -> Callable[[Report, int], None]:
    """Moves the bar, or where none is shown writes a line now and then."""
    due = time.monotonic() + _PROGRESS_SECONDS

    def report_progress(report: Report, total: int) -> None:
        nonlocal due
        advance(len(report.rows), total)
        if time.monotonic() > due and not sys.stderr.isatty():
            due = time.monotonic() + _PROGRESS_SECONDS
            complain(
                f"row {len(report.rows)} of {total}: {report.passed} passed, {len(report.findings)} found"
            )

    return report_progress


def _given_cases(args: argparse.Namespace) -> dict[str, list[Case]] | None:
    from nnapi_py.supervisor import call_in_child
    from stub_driver.conformance.folder import saved_cases
    from stub_driver.conformance.layers import layer_cases
    from stub_driver.conformance.vectors import vector_cases

    if args.model:
        planning = partial(_partitions, args)
        specs = planning() if args.remote or args.in_process else call_in_child(planning)
        if not specs:
            raise ValueError(f"the device takes no node of {args.model}; nnapi explain says why")
        return layer_cases(specs, args.seed or 0)
    return vector_cases(args.vectors) if args.vectors else saved_cases(args.replay) if args.replay else None


def _partitions(args: argparse.Namespace) -> list[ModelSpec]:
    """The models that the delegate would send to the device under test."""
    from stub_driver.conformance import Target

    from ..engine.delegates import NeuronDelegate, NnapiDelegate

    target = Target(args.backend, args.driver, args.device, args.remote)
    runtime = target.load()
    device = target.device_of(runtime)
    kind = NnapiDelegate if args.backend == "nnapi" else NeuronDelegate
    try:
        return kind(driver=runtime, accelerator_name=device and device.name).plan(args.model).specs()
    finally:
        if runtime.remote:
            runtime.remote.close()


def _differences(old: Report, new: Report) -> list[dict[str, str]]:
    from stub_driver.conformance import differences

    return [dict(zip(("row", "before", "after"), found)) for found in differences(old, new)]


def _compare(old: Report, new: Report, as_json: bool) -> int:
    """Print the rows that differ. The status is that of a failure if one of them has come to fail."""
    found = _differences(old, new)
    if as_json:
        print_json({"differences": found})
    else:
        print_table(["Row", "Before", "After"], ([*row.values()] for row in found))
        say(f"Rows that differ: {len(found)}.")
    return FAILED if any(row["after"].startswith("failed") for row in found) else FINE


def _print(report: Report) -> None:
    driver = report.driver
    if driver.path:
        where = f"{driver.path} on {driver.remote}" if driver.remote else driver.path
        say(f"{BACKENDS[driver.backend]}{' stub' * driver.is_stub} at {where}")
        device = driver.device or "(the default)"
        say(f"Device {device}, version {driver.version}, feature level {driver.feature_level}")
    if driver.other_devices:
        say(f"Not tested: {', '.join(driver.other_devices)}. Choose one with --accelerator-name.", "dim")
    if not report.isolated:
        say("The driver ran in this process, so a crash or hang would have ended the run.", "dim")
    print_table(
        ["Operation", "Result", ">Passed", ">Skipped", ">Rejected", ">Known", "Note"],
        (
            [
                row.name,
                Styled(row.status, _STYLES[row.status]),
                *(row.passed, row.skipped, row.rejected, row.known),
                ", ".join(f"{found.property} {found.type}".strip() for found in row.findings) or row.note,
            ]
            for row in report.rows
        ),
    )
    for finding in report.findings:
        say()
        say(str(finding), "red")
        for line in finding.output.splitlines():
            say(f"  the driver printed: {line}", "dim")
        say(f"  to reproduce it: python {finding.script}")
        if finding.c_program:
            say(f"  or in C: cc {finding.c_program} -ldl -lm && ./a.out {driver.path or 'LIBRARY'}")
        if finding.cts_spec:
            say(f"  as a spec for Android's tests: {finding.cts_spec}")
    say()
    for entry in report.unused_known:
        say(f"This known failure did not occur: {entry}", "yellow")
    for name in report.dropped_trials:
        say(f"Having failed in several rows, this was then left out: {name}", "yellow")
    if report.stopped:
        cause = "The time ran out" if report.stopped == "time" else "The run was interrupted"
        say(f"{cause}, so this is part of a full run. --resume FILE lets one go on later.", "yellow")
    totals = report.to_json()
    say(
        f"Findings: {len(report.findings)}. Models: {totals['passed']} passed, {totals['skipped']} skipped, "
        f"{totals['rejected']} rightly rejected, {totals['known']} known to fail. Seed: {report.seed}.",
        "green" if report.ok else "red",
    )
    if not report.passed:
        say("Nothing passed, so the run has failed.", "red")
