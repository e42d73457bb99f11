"""Parses the command line, runs a subcommand, and turns whatever goes wrong into a line and a status."""

from __future__ import annotations

import argparse
import errno
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module

from nnapi_py import DriverError, DriverLostError

from ..engine.errors import DelegationError
from .flags import Parser
from .supervisor import supervise
from .terminal import BAD_INPUT, CLOSED_PIPE, FAILED, INTERRUPTED, complain

COMMANDS = "run", "explain", "verify", "bench", "tune", "export", "conform", "doctor", "stub"

_EPILOG = """\
examples:
  nnapi run model.tflite --input image.npy --output scores.npy
  nnapi explain model.tflite --feature-level 3
  nnapi verify model.tflite --backend neuron --html report.html

The exit status is 0 if all is well, 1 if a check or the driver failed, and 2 for bad input or usage.
Set NNAPI_TRACEBACK=1 to see where an error came from."""


def build_parser() -> Parser:
    parser = Parser(
        prog="nnapi",
        description="Run, explain, verify and time TFLite models on NNAPI and Neuron, and test drivers.",
        epilog=_EPILOG,
    )
    parser.set_defaults(supervised=False, after_crash=None, remote=None, connection=None)
    subparsers = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f".{name}", __package__)
        module.add_parser(subparsers)
        subparsers.choices[name].set_defaults(handler=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. Given `argv`, all the work stays in this process."""
    try:
        args = build_parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    work = partial(_guarded, args.handler, args)
    if args.supervised and argv is None and sys.platform in ("linux", "android"):
        return supervise(work, args.after_crash and partial(_guarded, args.after_crash, args))
    return work()


def _guarded(handler: Callable[[argparse.Namespace], int], args: argparse.Namespace) -> int:
    try:
        with warnings.catch_warnings(record=True) as caught:  # after an error, its line is all that shows
            status = handler(args)
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            complain(f"warning: {message}")
        return status
    except KeyboardInterrupt as interrupt:
        complain(str(interrupt) or "interrupted")
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("NNAPI_TRACEBACK"):
            raise
        complain(f"error: {_describe(error)}")
        for line in _last_output(error, args).splitlines():
            complain(f"  {line}")
        if isinstance(error, OSError) and error.errno == errno.EPIPE:
            return CLOSED_PIPE
        return FAILED if isinstance(error, DriverError | DriverLostError | DelegationError) else BAD_INPUT


def _last_output(error: Exception, args: argparse.Namespace) -> str:
    """What a driver that failed has printed, or has logged on a phone."""
    if isinstance(error, DriverLostError):
        return error.output
    return args.connection.log() if isinstance(error, DriverError) and args.connection else ""


def _describe(error: Exception) -> str:
    if isinstance(error, DriverLostError):
        return f"the driver was lost: {error.message}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, DriverError):
        return f"the driver failed: {error}"
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    if isinstance(error, ValueError | RuntimeError | ImportError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error}"
