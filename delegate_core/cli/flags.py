"""The parser, and the flags that several commands share."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NoReturn

import nnapi_py

from ..tools.tables import BACKENDS as BACKENDS
from .terminal import BAD_INPUT, complain, say

if TYPE_CHECKING:
    from nnapi_py.remote import Remote

_TRUTH = {"true": True, "1": True, "false": False, "0": False}


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise argparse.ArgumentTypeError(f"{text!r} is not true or false")
    return _TRUTH[text.lower()]


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def _format_action_invocation(self, action: argparse.Action) -> str:
        """Show a flag's value once, after all of its names."""
        if not action.option_strings or action.nargs == 0:
            return super()._format_action_invocation(action)
        value = "" if action.type is _truth else " " + self._format_args(action, action.dest.upper())
        return ", ".join(action.option_strings) + value


class Parser(argparse.ArgumentParser):
    """Takes `_` for `-` in a flag's name, and a switch alone or with `=true` or `=false`, as TFLite does."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=_Formatter, allow_abbrev=False, **settings)

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        words = list(sys.argv[1:] if args is None else args)
        end = words.index("--") if "--" in words else len(words)
        return super().parse_known_args([*map(self._respell, words[:end]), *words[end:]], namespace)

    def error(self, message: str) -> NoReturn:
        complain(f"error: {message} (see {self.prog} --help)")
        self.exit(BAD_INPUT)

    def _respell(self, word: str) -> str:
        name, equals, value = word.partition("=")
        name = name.replace("_", "-")
        action = self._option_string_actions.get(name)
        if action is None:
            return word
        return f"{name}=true" if action.type is _truth and not equals else name + equals + value


def add_command(subparsers: Any, name: str, summary: str, examples: str, **settings: Any) -> Parser:
    """A subcommand's parser. `examples` are command lines, one to a line."""
    epilog = "examples:" + "".join(f"\n  {line.strip()}" for line in examples.strip().splitlines())
    description = f"{summary[0].upper()}{summary[1:]}."
    return subparsers.add_parser(name, help=summary, description=description, epilog=epilog, **settings)


def add_switch(parser: Any, *names: str, **settings: Any) -> None:
    """A flag that is on when given alone, and also takes `=true` and `=false`."""
    parser.add_argument(*names, type=_truth, metavar="BOOL", **{"default": False} | settings)


def at_least(least: float) -> Callable[[str], float]:
    """The type of a flag that takes a number, which must be whole if `least` is an int."""

    def number(text: str) -> float:
        value = type(least)(text)
        if not value >= least:
            raise argparse.ArgumentTypeError(f"{text} is not {least:g} or more")
        return value

    return number


def add_driver_flags(parser: Any, backend: str | None = "nnapi") -> None:
    """`--backend`, `--driver`, `--remote` with its timeout, and `--json`."""
    parser.set_defaults(stub_fallback=True, connection=None)
    parser.add_argument("--backend", choices=BACKENDS, default=backend, help="the API to use")
    parser.add_argument(
        "--driver", metavar="stub|PATH", help="the stub, or the path of a library; default: the system's"
    )
    parser.add_argument(
        "--remote",
        metavar="adb[:SERIAL]|ssh:HOST|local",
        help="use the driver of a phone, of a board, or in a child process",
    )
    parser.add_argument(
        "--remote-timeout",
        type=at_least(1.0),
        metavar="SECONDS",
        help="when a remote call has hung; default: 300",
    )
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")


def require_driver(parser: Any) -> None:
    """For a command that tests or times a driver: it gets the stub only with `--driver stub`.

    Call it after `add_driver_flags`.
    """
    parser.set_defaults(stub_fallback=False)


def announce_stub(args: argparse.Namespace) -> None:
    """Say that the stub stands in. With `--json` it goes to standard error."""
    message = f"No {BACKENDS[args.backend]} library is installed, so the stub driver stands in, on the CPU."
    (complain if args.json else say)(message)


def connect(args: argparse.Namespace) -> Remote | None:
    """A new agent where `--remote` says, if it is given. It is also left in `args.connection`."""
    if args.remote is not None:
        from nnapi_py.remote.connection import DEFAULT_TIMEOUT, Remote

        args.connection = Remote(args.remote, args.remote_timeout or DEFAULT_TIMEOUT)
    return args.connection


def load_runtime(args: argparse.Namespace) -> nnapi_py.Runtime:
    """The runtime that the driver flags name. Call it before printing anything: it may announce the stub."""
    import neuron_py

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nnapi_py.StubWarning)
        load = nnapi_py.load if args.backend == "nnapi" else neuron_py.load
        runtime = load(args.driver, remote=connect(args), stub_fallback=args.stub_fallback)
    if runtime.is_stub and args.driver is None:
        announce_stub(args)
    return runtime
