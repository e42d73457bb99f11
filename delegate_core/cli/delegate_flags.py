"""The delegates' options as flags, generated from their dataclasses."""

from __future__ import annotations

import argparse
from dataclasses import Field, fields
from typing import Any

from ..engine.delegates import DriverDelegate, NeuronDelegate, NnapiDelegate
from ..engine.options import NO_DRIVER, NeuronOptions, NnapiOptions
from ..engine.settings import settings_backend
from ..tools.plugins import load_plugins
from .flags import add_driver_flags, add_switch, load_runtime

#: The commands set these themselves.
_NOT_FLAGS = {
    "driver",
    "remote",
    "made_for",
    "mappings",
    "model",
    "measure_timing",
    "before_execution",
    "max_execution_cache_size",
}
_FIELDS = {
    backend: {option.name: option for option in fields(options) if option.name not in _NOT_FLAGS}
    for backend, options in (("nnapi", NnapiOptions), ("neuron", NeuronOptions))
}
#: What TFLite's benchmark_model calls the same options.
_BENCHMARK_NAMES = {
    "accelerator_name": "nnapi_accelerator_name",
    "allow_fp16": "nnapi_allow_fp16",
    "cache_dir": "delegate_serialize_dir",
    "model_token": "delegate_serialize_token",
    "execution_preference": "nnapi_execution_preference",
    "execution_priority": "nnapi_execution_priority",
    "disallow_nnapi_cpu": "disable_nnapi_cpu",
    "use_burst_computation": "nnapi_use_burst_mode",
}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _nodes(text: str) -> list[tuple[int, int]]:
    """Nodes as in "3,7,1:0", where the last is node 0 of subgraph 1."""
    try:
        pairs = (word.rpartition(":") for word in _words(text))
        return [(int(subgraph or 0), int(node)) for subgraph, _, node in pairs]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list like 3,7 or SUBGRAPH:NODE") from None


def _operations(text: str) -> list[tuple[int, int, str]]:
    """Operations of nodes, as in "3:ADD,1:0:MUL"."""
    pairs = [word.rpartition(":") for word in _words(text)]
    if not all(node and name for node, _, name in pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list like 3:ADD or SUBGRAPH:NODE:OPERATION")
    return [(*place, name) for node, _, name in pairs for place in _nodes(node)]


def _name_or_number(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _add_option(group: Any, option: Field[Any]) -> None:
    names = [_flag(name) for name in (option.name, _BENCHMARK_NAMES.get(option.name)) if name]
    names += ["--device"] * (option.name == "accelerator_name")
    kind, text, choices = str(option.type), option.metadata["help"], option.metadata["choices"]
    settings = {
        "dest": option.name,
        "default": None,
        "help": f"{text}: {', '.join(choices)}" if choices else text,
    }
    if kind.startswith("bool"):
        add_switch(
            group, *names, **settings | {"help": f"{text}; on unless =false" if option.default else text}
        )
    elif kind.startswith("Collection"):
        parse = {"skip_ops": _words, "skip_nodes": _nodes, "avoid_operations": _operations}[option.name]
        group.add_argument(*names, type=parse, action="extend", metavar="A,B", **settings)
    elif kind in ("int", "int | None"):
        group.add_argument(*names, type=int, metavar="N", **settings)
    else:
        parse_one = _name_or_number if "int" in kind else str
        group.add_argument(*names, type=parse_one, metavar=option.name.split("_")[-1].upper(), **settings)


def add_delegate_flags(parser: argparse.ArgumentParser) -> None:
    """The driver flags, `--plugin`, and every option of either delegate."""
    shared = parser.add_argument_group("driver and delegate")
    add_driver_flags(shared, backend=None)
    shared.add_argument(
        "--settings",
        "--stable-delegate-settings-file",
        metavar="FILE",
        help="options from `nnapi tune`, or in TFLite's JSON; flags override them",
    )
    shared.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or .py file with `Mappings` to add to the built-in ones",
    )
    own = {backend: parser.add_argument_group(f"with --backend {backend}") for backend in _FIELDS}
    for name, option in (_FIELDS["nnapi"] | _FIELDS["neuron"]).items():
        backends = [backend for backend in _FIELDS if name in _FIELDS[backend]]
        _add_option(shared if backends[1:] else own[backends[0]], option)
    add_switch(own["nnapi"], "--use-nnapi", default=True, help=argparse.SUPPRESS)


def given_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options of either delegate that have a flag on the command line."""
    given = {name: getattr(args, name) for name in (*_FIELDS["nnapi"], *_FIELDS["neuron"], "settings")}
    return {name: value for name, value in given.items() if value is not None}


def make_delegate(args: argparse.Namespace) -> DriverDelegate:
    """The delegate that the flags describe. With no `--backend`, that is the settings' one, or else NNAPI."""
    args.backend = args.backend or (args.settings and settings_backend(args.settings)) or "nnapi"
    options = given_options(args)
    if options.get("execution_priority") == "default":  # benchmark_model's word
        options["execution_priority"] = "medium"
    known = {*_FIELDS[args.backend], "settings"}
    for name in options.keys() - known:
        other = next(backend for backend in _FIELDS if backend != args.backend)
        raise ValueError(f"{_flag(name)} needs --backend {other}")
    if args.backend == "nnapi" and not args.use_nnapi:
        raise ValueError("--use_nnapi=false leaves nothing to do; `nnapi bench` always times the CPU too")
    if args.plugin:
        options["mappings"] = load_plugins(args.plugin)
    driver = NO_DRIVER if args.driver == NO_DRIVER else load_runtime(args)
    return (NnapiDelegate if args.backend == "nnapi" else NeuronDelegate)(driver=driver, **options)
