"""`nnapi doctor`: the platform, each library tried, its devices, and the TFLite runtimes."""

from __future__ import annotations

import argparse
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ..tools.tables import BACKENDS
from . import capabilities
from .flags import add_command, add_driver_flags, add_switch, at_least
from .terminal import FAILED, FINE, Styled, print_json, print_table, progress, say

if TYPE_CHECKING:
    from nnapi_py.probe import Probe

_EXAMPLES = """
    nnapi doctor
    nnapi doctor --backend neuron --driver /vendor/lib64/libneuron_adapter.so
    nnapi doctor --remote adb
    nnapi doctor --remote adb --capabilities --save-profile phone.json
    nnapi doctor --remote ssh:root@board --clean
"""
_STYLES = {"ok": "green", "absent": "dim"}


def add_parser(subparsers: Any) -> None:
    parser = add_command(subparsers, "doctor", "list this machine's drivers, devices and runtimes", _EXAMPLES)
    add_driver_flags(parser, backend=None)
    parser.add_argument(
        "--timeout", type=at_least(1), default=30, metavar="SECONDS", help="for each library; default: 30"
    )
    capabilities.add_flags(parser)
    add_switch(parser, "--clean", help="remove the agent's folder from the --remote machine, and do no more")


def run(args: argparse.Namespace) -> int:
    from ..tools.doctor import diagnose

    if args.clean:
        return _clean(args)
    if capabilities.is_asked_for(args):
        return capabilities.run(args)
    is_path = args.driver not in (None, "stub")
    backends = [args.backend or "nnapi"] if args.backend or is_path else list(BACKENDS)
    with progress("Probing"):
        diagnosis = diagnose(
            args.driver, backends, timeout=args.remote_timeout or args.timeout, remote=args.remote
        )
    if args.json:
        print_json(asdict(diagnosis) | {"healthy": diagnosis.healthy})
        return FINE if diagnosis.healthy else FAILED
    lacking = [
        BACKENDS[backend]
        for backend, probes in diagnosis.libraries.items()
        if all(found.status == "absent" or found.is_stub for found in probes) and probes[-1].is_stub
    ]
    if lacking and args.driver is None:
        say(f"No {' or '.join(lacking)} library is installed, so the stub driver stands in, on the CPU.")
    say(", ".join(f"{name} {value}" for name, value in diagnosis.platform.items()))
    if diagnosis.remote:
        say("Remote: " + ", ".join(f"{name} {value}" for name, value in diagnosis.remote.items()))
    runtimes = ", ".join(f"{name} {version}" for name, version in diagnosis.runtimes.items())
    say("TFLite runtimes: " + (runtimes or "none, so only wholly delegated models run"))
    for backend, probes in diagnosis.libraries.items():
        _print_backend(BACKENDS[backend], probes)
    return FINE if diagnosis.healthy else FAILED


def _clean(args: argparse.Namespace) -> int:
    from nnapi_py.remote import clean

    if args.remote is None:
        raise ValueError("--clean needs --remote, to say which machine's folder to remove")
    folder = clean(args.remote)
    if args.json:
        print_json({"removed": folder})
    else:
        say(f"Removed {folder}")
    return FINE


def _print_backend(title: str, probes: list[Probe]) -> None:
    print_table(
        [f"{title} library", "Status", "Details"],
        (
            [
                found.name,
                Styled(found.status, _STYLES.get(found.status, "red")),
                found.message or f"{found.version}, at {found.path}",
            ]
            for found in probes
        ),
    )
    for found in probes:
        for line in found.output.splitlines():
            say(f"{found.name} printed: {line}", "dim")
        for line in found.advice.splitlines():
            say(line, "yellow")
        if found.devices:
            rows = ([d["name"], d["type"], d["feature_level"], d["version"]] for d in found.devices)
            print_table([f"{title} device", "Type", ">Feature level", "Version"], rows)
