"""Runs a model on TFLite's CPU kernels."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from nnapi_py import DriverLostError
from nnapi_py.spec import Array
from nnapi_py.supervisor import call_in_child

from ..graph import ModelError, read, write
from ..runtimes import KERNEL_SETS, interpreter_module, make_interpreter
from .float_model import without_hybrid_ops

Model: TypeAlias = "str | os.PathLike[str] | bytes"
#: The inputs, or the outputs, of each of several successive invocations.
Runs: TypeAlias = Sequence[Sequence[Array]]

#: Among `cpu_outputs`, those of the float model that a model's hybrid ops stand for.
DEQUANTIZED = "dequantised"
#: How a kernel set in a child process fails: it refuses the model, or it aborts.
CANNOT_RUN = RuntimeError, ValueError, DriverLostError


def run_interpreter(interpreter: Any, invocations: Runs) -> list[list[Array]]:
    """The outputs of a new stock `Interpreter` for each invocation. It is resized to fit each."""
    inputs = interpreter.get_input_details()
    outputs = [detail["index"] for detail in interpreter.get_output_details()]
    shapes = {detail["index"]: tuple(detail["shape"]) for detail in inputs}
    results: list[list[Array]] = []
    for arrays in invocations:
        given = list(zip((detail["index"] for detail in inputs), arrays, strict=True))
        resized = {index: array.shape for index, array in given if array.shape != shapes[index]}
        for index, shape in resized.items():
            interpreter.resize_tensor_input(index, shape)
        if resized or not results:
            interpreter.allocate_tensors()
        shapes |= resized
        for index, array in given:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        results.append([np.asarray(interpreter.get_tensor(index)) for index in outputs])
    return results


def run_kernels(
    model: Model, kernels: str, invocations: Runs, delegates: Sequence[Any] = ()
) -> list[list[Array]]:
    """The outputs on one of TFLite's kernel sets. Raises RuntimeError or ValueError if it can't give them."""
    return run_interpreter(make_interpreter(model, kernels=kernels, delegates=delegates), invocations)


def cpu_outputs(model: Model, invocations: Runs) -> dict[str, list[list[Array]]]:
    """The outputs on each of TFLite's kernel sets that can run the model. If none can, it raises.

    Each set runs in a child process, since some abort on valid models. For a model with hybrid ops, the
    float model's outputs are there too, under `DEQUANTIZED`.
    """
    interpreter_module()
    runs = {kernels: partial(run_kernels, model, kernels, invocations) for kernels in KERNEL_SETS}
    if float_model := _float_model(model):
        runs[DEQUANTIZED] = partial(run_kernels, float_model, "optimised", invocations)
    results, errors = {}, {}
    for name, run in runs.items():
        try:
            results[name] = call_in_child(run)
        except CANNOT_RUN as error:
            errors[name] = error
    if not results.keys() - {DEQUANTIZED}:
        raise errors["xnnpack"]
    return results


def _float_model(model: Model) -> bytes | None:
    try:
        graph = read(model)
        plain = without_hybrid_ops(graph)
        return None if plain is graph else write(plain)
    except (ModelError, ValueError):  # TFLite runs some models that our reader or writer refuses
        return None
