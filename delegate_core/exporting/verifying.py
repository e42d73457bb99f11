"""Holds what an export has built against TFLite's CPU kernels."""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from nnapi_py import DriverLostError, Runtime
from nnapi_py.spec import Shape
from nnapi_py.supervisor import call_in_child

from ..agreement import FP16, TIGHT, OutputAgreement, Runs, without_hybrid_ops
from ..agreement.op_references import OpReferences
from ..tools.own_reference import Comparator, expected_outputs, judge_outputs
from ..tools.reference import Cpu, Limits, Reference
from ..tools.workload import Entry, Workload
from .folder import ExportRecord, read_record
from .remote_running import run_remotely
from .running import run_delegate, run_library


class ProductResult(NamedTuple):
    """One built file: each of its outputs, or else why it gave none."""

    name: str
    outputs: Sequence[OutputAgreement] = ()
    failure: str = ""

    @property
    def passed(self) -> bool:
        return not self.failure and all(output.agrees for output in self.outputs)

    @property
    def failed(self) -> bool:
        """Unlike `not passed`, this leaves out an output that can't be judged."""
        return bool(self.failure) or any(output.differs for output in self.outputs)

    def to_json(self) -> dict[str, Any]:
        outputs = [each._asdict() | {"agrees": each.agrees, "result": each.result} for each in self.outputs]
        return self._asdict() | {"outputs": outputs, "passed": self.passed}


def exported_shapes(folder: Path, entry: Entry) -> list[Shape]:
    """The shape that each input of an entry is fixed at. The folder must be an export of its model."""
    record = read_record(folder)
    if record.model_sha256 != hashlib.sha256(entry.file.data).hexdigest():
        raise ValueError(f"{folder} was exported from a model other than {entry.name}")
    return _of_entry(record.inputs, entry)


def _of_entry(shapes: Mapping[str, Sequence[Sequence[int]]], entry: Entry) -> list[Shape]:
    return [*map(tuple, shapes[next(iter(shapes)) if entry.signature is None else entry.signature])]


def verify_export(
    folder: Path,
    workload: Workload,
    runtime: Runtime,
    *,
    max_error: float = 0.0,
    reference: Any = None,
    comparator: Comparator | None = None,
    op_references: OpReferences | None = None,
) -> list[ProductResult]:
    """Run each product on a runtime's library, and on its machine. The keywords are those of `verify`."""
    record, entry, inputs = read_record(folder), workload.entry, workload.runs
    shapes = exported_shapes(folder, entry)
    for given in ([array.shape for array in arrays] for arrays in inputs):
        if given != shapes:
            raise ValueError(f"the inputs have the shapes {given}, and {folder} was exported for {shapes}")
    runners = _runners(folder, record, workload, runtime)
    cpu = _reference(record, workload, op_references or {})
    own = None if reference is None else expected_outputs(reference, workload)
    limits, results = Limits(FP16 if record.allow_fp16 else TIGHT, max_error), []
    for name, run in runners.items():
        try:
            actual = run()
        except (RuntimeError, ValueError, OSError, DriverLostError) as error:
            results.append(ProductResult(name, failure=" ".join(str(error).split())))
        else:
            results.append(
                ProductResult(name, judge_outputs(actual, cpu, own, limits, comparator, entry.outputs))
            )
    return results


def _runners(
    folder: Path, record: ExportRecord, workload: Workload, runtime: Runtime
) -> dict[str, Callable[[], Runs]]:
    """By the name of each product, what runs it in another process."""
    entry, inputs, driver, remote = workload.entry, workload.runs, str(runtime.path), runtime.remote
    runners: dict[str, Callable[[], Runs]]
    if remote is None or remote.name == "local":
        runs = {"delegate.so": run_delegate} | ({"libmodel.so": run_library} if record.whole else {})
        runners = {
            name: partial(call_in_child, partial(run, folder, entry, inputs, driver))
            for name, run in runs.items()
        }
        advice = f"run: make -C {shlex.quote(str(folder))}"
    elif record.whole:
        name, shapes = f"{remote.machine.platform.name}/main", _of_entry(record.outputs, entry)
        runners = {name: partial(run_remotely, remote, folder / name, entry, shapes, inputs, driver)}
        advice = f"export with --build {remote.machine.platform.name}"
    else:
        raise ValueError(
            f"the model is delegated in part, and {remote.name} has no interpreter to run the rest"
        )
    for name in runners:
        if not (folder / name).is_file():
            raise ValueError(f"{folder / name} has not been built; {advice}")
    return runners


def _reference(record: ExportRecord, workload: Workload, op_references: OpReferences) -> Reference:
    entry = workload.entry
    graph = entry.as_primary()
    plain = without_hybrid_ops(graph, frozenset(entry.place(*node) for node in record.on_cpu))
    source = entry.file.source if plain is graph and not entry.index else None
    return Reference(Cpu(op_references), plain, workload.runs, source=source)
