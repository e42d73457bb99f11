"""Holds what an export has built against TFLite's CPU kernels."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from nnapi_py import DriverLostError
from nnapi_py.supervisor import call_in_child

from ..agreement import FP16, TIGHT, OutputAgreement, without_hybrid_ops
from ..agreement.op_references import OpReferences
from ..tools.own_reference import Comparator, expected_outputs, judge_outputs
from ..tools.reference import Cpu, Limits, Reference
from ..tools.workload import Entry, Workload
from .folder import Record, read_record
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


def exported_shapes(folder: Path, entry: Entry) -> list[tuple[int, ...]]:
    """The shape that each input of an entry is fixed at. The folder must be an export of its model."""
    record = read_record(folder)
    if record.model_sha256 != hashlib.sha256(entry.file.data).hexdigest():
        raise ValueError(f"{folder} was exported from a model other than {entry.name}")
    primary = next(iter(record.shapes))
    return [tuple(shape) for shape in record.shapes[primary if entry.signature is None else entry.signature]]


def verify_export(
    folder: Path,
    workload: Workload,
    driver: str | None = None,
    *,
    max_error: float = 0.0,
    reference: Any = None,
    comparator: Comparator | None = None,
    op_references: OpReferences | None = None,
) -> list[ProductResult]:
    """Run each product in a child process, on the library at `driver`. The keywords are those of `verify`."""
    record, entry, inputs = read_record(folder), workload.entry, workload.runs
    shapes = exported_shapes(folder, entry)
    for given in ([array.shape for array in arrays] for arrays in inputs):
        if given != shapes:
            raise ValueError(f"the inputs have the shapes {given}, and {folder} was exported for {shapes}")
    runners = {"delegate.so": run_delegate} | ({"libmodel.so": run_library} if record.whole else {})
    for name in runners:
        if not (folder / name).is_file():
            raise ValueError(f"{folder / name} has not been built; run: make -C {folder}")

    cpu = _reference(record, workload, op_references or {})
    own = None if reference is None else expected_outputs(reference, workload)
    limits, results = Limits(FP16 if record.allow_fp16 else TIGHT, max_error), []
    for name, run in runners.items():
        try:
            actual = call_in_child(partial(run, folder, entry, inputs, driver))
        except (RuntimeError, ValueError, OSError, DriverLostError) as error:
            results.append(ProductResult(name, failure=" ".join(str(error).split())))
        else:
            results.append(
                ProductResult(name, judge_outputs(actual, cpu, own, limits, comparator, entry.outputs))
            )
    return results


def _reference(record: Record, workload: Workload, op_references: OpReferences) -> Reference:
    entry = workload.entry
    graph = entry.as_primary()
    plain = without_hybrid_ops(graph, frozenset(entry.place(*node) for node in record.on_cpu))
    source = entry.file.source if plain is graph and not entry.index else None
    return Reference(Cpu(op_references), plain, workload.runs, source=source)
