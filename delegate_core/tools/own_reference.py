"""The user's own idea of a model's right outputs, and of what agreeing with them means."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from nnapi_py import InputError
from nnapi_py.spec import Array

from ..agreement import OutputAgreement, Runs, model_agreement, real_values
from ..agreement.one_op import stored_values
from ..engine.endpoints import Arrays
from .array_files import NPY_MAGIC, read_npy, read_npz
from .reference import Limits, NoReferenceError, Reference
from .workload import Workload, member_position

#: Given an output's name, the delegate's values and the expected ones, says whether they agree.
Comparator: TypeAlias = Callable[[str, Array, Array], object]

OWN = "your reference"


def expected_outputs(reference: Any, workload: Workload) -> list[list[Array]]:
    """The outputs of the first invocations, or of all, according to `verify`'s `reference`."""
    outputs = workload.entry.outputs
    if callable(reference):
        return [
            _arranged(reference(*(array.copy() for array in arrays)), outputs) for arrays in workload.runs
        ]
    if workload.random_origin in workload.origins:
        raise InputError("stored reference outputs need the inputs that they were made from")
    if isinstance(reference, str | os.PathLike) and os.path.isdir(reference):
        if not workload.samples:
            raise InputError("a folder of reference outputs needs a folder of inputs, with the same names")
        return [
            _arranged(_read(_file_for(Path(reference), name), outputs), outputs) for name in workload.samples
        ]
    if workload.samples[1:]:
        raise InputError("a folder of inputs needs a folder of reference outputs, or a function")
    return [
        _arranged(
            _read(reference, outputs) if isinstance(reference, str | os.PathLike) else reference, outputs
        )
    ]


def judge_outputs(
    actual: Runs,
    cpu: Reference,
    own: Runs | None,
    limits: Limits,
    comparator: Comparator | None,
    outputs: Arrays,
) -> list[OutputAgreement]:
    """Each output against `own`, or else the CPU's, by the comparator or else by the usual limit."""
    if own is None:
        found = [
            output._replace(judged=False) if output.differs and output.doubt else output
            for output in cpu.agreement(actual, limits)
        ]
    else:
        fp16 = limits.tolerance.fp16
        found = model_agreement(cpu.graph, actual[: len(own)], {OWN: own}, floor=limits.floor, fp16=fp16)
        if comparator is None and not all(output.agrees for output in found):
            with suppress(
                NoReferenceError
            ):  # rounding moves this model as far from any reference as from the CPU
                spread = model_agreement(
                    cpu.graph, actual, dict(cpu.outputs()), floor=limits.floor, fp16=fp16
                )
                found = [output._replace(spread=s.spread, limit=s.limit) for output, s in zip(found, spread)]
    if comparator is None:
        return found

    def accepts(position: int, nearest: str) -> bool:
        name, tensor = outputs.names[position], outputs.tensors[position]
        pairs = ([arrays[position] for arrays in runs] for runs in zip(actual, own or cpu.known[nearest]))
        real = (
            [real_values(array, tensor) if tensor.quantized else array for array in pair] for pair in pairs
        )
        answers = [comparator(name, ours, theirs) for ours, theirs in real]
        if not all(isinstance(answer, bool | np.bool_) for answer in answers):
            raise TypeError(f"the comparator must return True or False, not {answers[0]!r:.60}")
        return all(answers)

    return [
        output._replace(judged=True, accepted=accepts(i, output.nearest)) for i, output in enumerate(found)
    ]


def _file_for(folder: Path, sample: str) -> Path:
    for suffix in (".npz", ".npy"):
        if (path := folder / (sample + suffix)).is_file():
            return path
    raise InputError(f"{str(folder)!r} has no {sample}.npz or {sample}.npy")


def _read(path: str | os.PathLike[str], outputs: Arrays) -> Any:
    # An output's shape may depend on the inputs, so any size on any axis is read.
    tensors = [tensor._replace(signature=(-1,) * tensor.rank) for tensor in outputs.tensors]
    try:
        with open(path, "rb") as file:
            is_npy, size = file.read(len(NPY_MAGIC)) == NPY_MAGIC, os.fstat(file.fileno()).st_size
            file.seek(0)
            if is_npy:
                return read_npy(file, tensors[0], size, size)
            return read_npz(file, lambda key, count: tensors[member_position(outputs, key)])
    except InputError as error:
        raise InputError(f"can't use {os.fspath(path)!r} as reference outputs: {error}") from None


def _arranged(given: Any, outputs: Arrays) -> list[Array]:
    """One array, or arrays in order or by name, as the model's outputs would hold them."""
    if isinstance(given, Mapping):
        arrays = {member_position(outputs, key): value for key, value in given.items()}
    else:
        several = isinstance(given, Sequence) and all(hasattr(each, "shape") for each in given)
        arrays = dict(enumerate(given if several else [given]))
    if len(arrays) != len(outputs):
        raise InputError(f"the reference has {len(arrays)} outputs, and the model has {outputs.names}")
    arranged = []
    for position, tensor in enumerate(outputs.tensors):
        array = np.asarray(arrays[position])
        array = array[None] if array.ndim == tensor.rank - 1 and tensor.shape[0] == 1 else array
        arranged.append(stored_values(array, tensor) if array.dtype.kind == "f" else array)
    return arranged
