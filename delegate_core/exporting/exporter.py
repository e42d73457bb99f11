"""`export`: plans a model, and writes the plan as a folder of C."""

from __future__ import annotations

import hashlib
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import neuron_py.c_source
import neuron_py.runtime
import nnapi_py.c_source
from nnapi_py.c_source import Printer, comment, string_literal
from nnapi_py.spec import Shape

from ..engine.delegates import DriverDelegate
from ..engine.endpoints import Arrays
from ..engine.errors import DelegationError, NothingDelegatedWarning
from ..engine.plan import Plan
from ..engine.report import Report
from ..framework.declarations import DECLARATIONS
from ..graph import ModelFile
from ..graph.model_file import Source
from ..tools.system_delegate import system_delegate
from ..tools.workload import Entry
from .building import cross_build, find_platform
from .folder import ExportRecord, write_folder
from .readme import readme
from .tables import Tables, is_whole, signatures_of

_ALWAYS = """system.h plan.h runtime.h runtime.c memory.c convert.c hash.c recognise.h recognise.c delegate.c
    CMakeLists.txt"""
_FOR_WHOLE_MODELS = "model.h", "model.c", "main.c"


@dataclass(frozen=True)
class Export:
    """What `export` has written."""

    folder: Path
    #: Where each node runs, or why it stays on the CPU.
    report: Report
    #: Whether the model is delegated whole, so that `make` also builds libmodel.so and main.
    whole: bool
    #: For each signature, the shape that each input is fixed at.
    shapes: Mapping[str, Mapping[str, Shape]]
    #: The files that were built for `platforms`.
    built: Sequence[Path]


def export(
    model: Source | ModelFile | Entry,
    output: str | os.PathLike[str],
    delegate: DriverDelegate | None = None,
    *,
    signature: str | None = None,
    shapes: Mapping[Any, Sequence[int]] | None = None,
    platforms: Iterable[str] = (),
) -> Export:
    """Write C to the folder `output` that runs a model as a delegate would, with all of its signatures.

    delegate: its driver, options and mappings make the plan. By default, NNAPI on the system's driver.
    shapes: those of the inputs of `signature`, by position or name, in place of the model's own.
    platforms: also build for these, such as "android-arm64". It takes the `remote` extra.
    """
    entry = model if isinstance(model, Entry) else Entry(model, signature, shapes)
    wanted = [
        find_platform(name)
        for name in dict.fromkeys([platforms] if isinstance(platforms, str) else platforms)
    ]
    delegate = system_delegate() if delegate is None else delegate
    if not isinstance(delegate, DriverDelegate):
        raise TypeError(f"only an NnapiDelegate or a NeuronDelegate has a plan to export, not {delegate!r}")
    plan, folder = delegate.plan(entry.file, {entry.index: entry.shapes}), Path(output)
    refused = [[index, node] for index, planned in plan.subgraphs.items() for node in planned.refusals]
    if refused and delegate.options.require_full_delegation:
        raise DelegationError(
            f"full delegation is required, but nodes stay on the CPU:{plan.report.reasons()}"
        )
    if refused and not any(planned.partitions for planned in plan.subgraphs.values()):
        message = f"no node is delegated, so the exported delegate will claim none:{plan.report.reasons()}"
        warnings.warn(message, NothingDelegatedWarning, stacklevel=2)

    whole, signatures = is_whole(entry.graph, plan), signatures_of(entry.graph)
    inputs = {name: _shapes(plan, index, ends) for name, (index, ends, _) in signatures.items()}
    outputs = {name: _shapes(plan, index, ends) for name, (index, _, ends) in signatures.items()}
    digest, allow_fp16 = hashlib.sha256(entry.file.data).hexdigest(), delegate.options.allow_fp16
    record = ExportRecord(
        digest, plan.backend, plan.feature_level, allow_fp16, whole, inputs, outputs, refused, {}
    )
    write_folder(folder, _files(entry, plan, delegate, whole), record)
    built = [path for platform in wanted for path in cross_build(folder, platform, whole)]
    by_name = {name: dict(zip(ends.names, inputs[name])) for name, (_, ends, _) in signatures.items()}
    return Export(folder, plan.report, whole, by_name, built)


def _shapes(plan: Plan, subgraph: int, ends: Arrays) -> list[Shape]:
    return [plan.subgraphs[subgraph].subgraph.tensors[index].shape for index in ends.indexes]


def _files(entry: Entry, plan: Plan, delegate: DriverDelegate, whole: bool) -> dict[str, bytes | bytearray]:
    printer = (nnapi_py if plan.backend == "nnapi" else neuron_py).c_source.Printer(separate_weights=True)
    copied = {name: name for name in (*_ALWAYS.split(), *(_FOR_WHOLE_MODELS if whole else ()))}
    copied |= {"driver.c": f"{plan.backend}_driver.c", "Makefile": "Makefile.txt"}
    texts = {
        name: files(f"{__package__}.sources").joinpath(source).read_text() for name, source in copied.items()
    }
    texts["plan.c"] = Tables(entry.graph, plan, delegate.options, printer).text
    texts["nn.h"], texts["tflite.h"] = _api_header(printer), _tflite_header()
    texts["README.md"] = readme(entry.name, entry.graph, plan, whole)
    return {"weights.bin": printer.weights, **{name: text.encode() for name, text in texts.items()}}


def _api_header(printer: Printer) -> str:
    if printer.api.backend == "nnapi":
        return printer.runtime()
    direct = [name for name in printer.api.library_names if name not in neuron_py.runtime.SERVICE_ADAPTERS]
    return (
        f"#define NEURON_DIRECT_ADAPTERS {', '.join(map(string_literal, direct))}\n"
        f"#define NEURON_FIRST_WITH_SERVICE {neuron_py.runtime.FIRST_WITH_SERVICE}\n{printer.runtime()}"
    )


def _tflite_header() -> str:
    """The structs that the Python delegates use, without libc's functions that are declared after them."""
    structs = DECLARATIONS[: DECLARATIONS.rindex("};") + 2]
    note = comment("TFLite's public C structs, as far as a delegate needs them. Most pointers are uintptr_t.")
    return f"{note}\n{re.sub(r'(?m)^    struct {', '    __extension__ struct {', structs)}\n"
