"""The flags that name a model, its inputs and the files to write, with benchmark_model's syntax too."""

from __future__ import annotations

import argparse
import errno
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..engine.report import Report
from ..tools.tables import brief, target
from ..tools.workload import Entry, InputFile, Workload
from .delegate_flags import add_delegate_flags
from .flags import Parser, add_command, add_switch, at_least
from .terminal import say


def add_model_command(subparsers: Any, name: str, summary: str, examples: str) -> Parser:
    """The parser of a command that takes a model. Finish it with `add_model_flags`."""
    parser = add_command(subparsers, name, summary, examples, usage="%(prog)s MODEL [options]")
    parser.add_argument("model", nargs="?", metavar="MODEL", help="a .tflite file; also as --graph=MODEL")
    parser.add_argument("--graph", help=argparse.SUPPRESS)
    parser.set_defaults(supervised=True)
    return parser


def add_model_flags(parser: Parser, *, values: bool = True) -> None:
    """The signature, the inputs' shapes, with `values` their contents, and the delegate's flags."""
    group = parser.add_argument_group("inputs")
    group.add_argument("--signature", "--signature-to-run-for", metavar="NAME", help="the signature to run")
    group.add_argument(
        "--shape",
        "--input-layer-shape",
        type=_shapes,
        default=[],
        metavar="1,8,8,3:1,4",
        help="new shapes for the inputs, in order, or for those that --input-layer names",
    )
    group.add_argument("--input-layer", metavar="A,B", help="the names of the inputs that --shape is for")
    if values:
        _add_value_flags(group)
    add_delegate_flags(parser)


def _add_value_flags(group: Any) -> None:
    group.add_argument(
        "-i",
        "--input",
        "--inputs",
        action="extend",
        nargs=1,
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy file or an image for the next input, or a .npz with inputs by name; default: random",
    )
    group.add_argument(
        "--input-layer-value-files",
        type=_value_files,
        default=[],
        metavar="NAME:FILE,...",
        help="as --input with --fill-missing, and a file may hold the tensor's bare bytes",
    )
    add_switch(group, "--fill-missing", help="use random values for the inputs that have no file")
    group.add_argument(
        "--input-layer-value-range",
        type=_value_ranges,
        default={},
        metavar="NAME,LOW,HIGH:...",
        help="the range of an integer input's random values, with both ends",
    )
    group.add_argument(
        "--seed", type=at_least(0), default=0, metavar="N", help="for random values; default: 0"
    )
    group.add_argument(
        "--image-range",
        type=_image_range,
        metavar="LOW,HIGH",
        help="the real values of black and white, as in --image-range=-1,1; default: 0,1 or all 8 bits",
    )


def _split(text: str, separator: str) -> list[str]:
    """The parts between separators. A backslash makes a colon part of a name."""
    return [part.strip() for part in re.split(rf"(?<!\\){separator}", text)]


def _shapes(text: str) -> list[tuple[int, ...]]:
    shapes = [re.split("[,x]", part.strip("[]() ")) for part in text.split(":")]
    if not all(size.strip().isdecimal() for shape in shapes for size in shape):
        raise argparse.ArgumentTypeError(f"{text!r} is not shapes like 1,224,224,3:1,10")
    return [tuple(map(int, shape)) for shape in shapes]


def _value_files(text: str) -> list[InputFile]:
    pairs = [_split(item, ":") for item in _split(text, ",")]
    if any(len(pair) != 2 for pair in pairs):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not like NAME:FILE,NAME:FILE (write a name's : as \\:)"
        )
    return [InputFile(path, name.replace("\\:", ":"), raw=True) for name, path in pairs]


def _value_ranges(text: str) -> dict[str, tuple[int, int]]:
    try:
        triples = [item.split(",") for item in _split(text, ":")]
        return {name.replace("\\:", ":"): (int(low), int(high)) for name, low, high in triples}
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like NAME,0,9:NAME,1,2") from None


def _image_range(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like -1,1") from None
    return low, high


def _input_files(args: argparse.Namespace) -> list[InputFile]:
    files = []
    for text in args.input:
        name, equals, path = text.partition("=")
        files.append(InputFile(path, name) if equals and not os.path.exists(text) else InputFile(text))
    return files + args.input_layer_value_files


def open_entry(args: argparse.Namespace) -> Entry:
    """The model, signature and shapes that the flags name."""
    if (args.model is None) == (args.graph is None):
        raise ValueError(f"name one model, as in: nnapi {args.command} model.tflite")
    names = range(len(args.shape)) if args.input_layer is None else _split(args.input_layer, ",")
    if args.shape and len(names) != len(args.shape):
        raise ValueError(f"--input-layer names {len(names)} inputs, but there are {len(args.shape)} shapes")
    entry = Entry(args.graph or args.model, args.signature, dict(zip(names, args.shape)))
    for name in names:
        entry.position(name)
    return entry


def open_workload(args: argparse.Namespace, invocations: int = 1, *, folders: bool = False) -> Workload:
    """The model with the inputs that the flags name."""
    return Workload(
        open_entry(args),
        _input_files(args),
        invocations=invocations,
        seed=args.seed,
        fill=args.fill_missing or bool(args.input_layer_value_files),
        ranges=args.input_layer_value_range,
        image_range=args.image_range,
        folders=folders,
    )


def check_outputs(args: argparse.Namespace, paths: Iterable[str | os.PathLike[str] | None]) -> None:
    """Before any work, refuse to write into a missing folder, over a file that is read, or twice to one."""
    sources = [args.model, args.graph, args.settings, args.driver, *args.plugin]
    sources += [getattr(args, "reference", None)]
    sources += [file.path for file in _input_files(args)] if "input" in args else []
    read = [source for source in sources if source and os.path.exists(source)]
    written: set[Path] = set()
    for path in (Path(path) for path in paths if path is not None):
        if path.is_dir():
            raise OSError(errno.EISDIR, "it is a folder, not a file to write", str(path))
        if not path.resolve().parent.is_dir():
            raise OSError(errno.ENOENT, "its folder does not exist", str(path))
        if path.is_file() and any(path.samefile(source) for source in read):
            raise ValueError(f"{path} is an input of this command, so it can't also be an output")
        if path.resolve() in written:
            raise ValueError(f"{path} is named for two outputs")
        written.add(path.resolve())


def say_placement(report: Report, subgraph: int) -> None:
    """The driver, its devices, and how much of a subgraph they take."""
    say(target(report))
    say(report.subgraph(subgraph).summary, "bold")


def say_origins(workload: Workload) -> None:
    """Where each input's values came from."""
    random = set(workload.origins) == {workload.random_origin}
    if random:
        say(f"Inputs are {workload.random_origin}; give your own with --input")
    for name, origin in zip(() if random else workload.entry.inputs.names, workload.origins):
        say(f"Input {brief(name)}: {origin}")
