"""Says why a driver refused a call. Drivers give only a code, so the reason comes from the operation table.

Nothing here runs, and the table is not even imported, until a call has failed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .causes import usual_cause
from .codes import OperandCode
from .operands import label, typed
from .spec import Array, Extension, ModelSpec, Operand, Shape

if TYPE_CHECKING:
    from .runtime import Runtime

_MAX_LISTED = 5


class Given(NamedTuple):
    """What an execution got for an operand. `array` is None for memory that this process can't read."""

    length: int
    array: Array | None
    shape: Shape | None
    omitted: bool


def explain_model_call(runtime: Runtime, spec: ModelSpec, call: str, index: int, argument: Any) -> str:
    """Why a call failed that was to add `argument`, for operand or operation `index`, to the model so far."""
    from . import table

    if any(isinstance(operand.type, Extension) for operand in spec.operands):
        return ""  # only their vendor knows the rules
    subject = ""
    try:
        if call == "Model_finish":
            runtime.table.check_finish(spec)
        elif call == "Model_identifyInputsAndOutputs":
            table.check_inputs_and_outputs(argument)
        elif call == "Model_addOperation":
            level = runtime.table.check_operation(spec.operands, argument, index)
            return _with_level(runtime, _operation_label(runtime, index, argument.code), level)
        elif call == "Model_addOperand":
            subject = label("operand", index, argument)
            table.check_operand(argument)
            return _with_level(runtime, subject, table.checks.TYPE_LEVELS.get(argument.type, 1))
        elif not 0 <= index < len(spec.operands):
            return f"there is no operand {index}; the model has {len(spec.operands)}"
        else:
            subject = label("operand", index, spec.operands[index])
            if call.endswith("QuantParams"):
                table.check_channels(spec.operands[index], argument)
            else:
                table.check_value(spec.operands[index], argument or None)
    except table.Violation as violation:
        return f"{subject}: {violation.rule}" if subject else str(violation)
    return _with_cause(subject, call, "BAD_DATA")


def _with_cause(subject: str, call: str, result: str) -> str:
    return ": ".join(filter(None, (subject, usual_cause(call, result))))


def _operation_label(runtime: Runtime, index: int, code: Any) -> str:
    return f"operation {index} ({runtime.table[code].name if code in runtime.table else code})"


def _with_level(runtime: Runtime, subject: str, level: int) -> str:
    if level <= runtime.feature_level:
        return subject
    return f"{subject}: it needs feature level {level}, and this device has level {runtime.feature_level}"


def explain_buffer(name: str, operand: Operand | None, given: Given, call: str, result: str) -> str:
    """Why `call` refused a buffer, with the named result."""
    from .table import Violation, check_buffer

    if operand is None:
        return f"the model has no {name}"
    if result == "BAD_STATE" or _is_opaque(given):
        return _with_cause(name, call, result)
    try:
        check_buffer(operand, given.shape, given.length or None, output=name.startswith("output"))
    except Violation as violation:
        return f"{name}: {violation.rule}"
    return name


def _is_opaque(given: Given) -> bool:
    """Whether it is memory in a device's own layout."""
    return not given.length and not given.omitted


def explain_unsupported(runtime: Runtime, spec: ModelSpec, supported: Sequence[bool]) -> str:
    """Names the operations that the chosen devices don't take."""
    refused = [index for index, flag in enumerate(supported) if not flag]
    labels = [_operation_label(runtime, i, spec.operations[i].code) for i in refused[:_MAX_LISTED]]
    more = f" and {len(refused) - _MAX_LISTED} more" if len(refused) > _MAX_LISTED else ""
    return f"the chosen devices do not support {', '.join(labels)}{more}" if refused else ""


def explain_model(runtime: Runtime, spec: ModelSpec, code: int, inputs: Sequence[Any] | None = None) -> str:
    """The rule that a finished model breaks, if `code` is the kind of result that a broken rule gives."""
    results = runtime.calls.api.results
    if code not in (results["BAD_DATA"], results["OP_FAILED"]) or not _is_in_table(runtime, spec):
        return ""
    return runtime.table.explain(spec, inputs) or ""


def _is_in_table(runtime: Runtime, spec: ModelSpec) -> bool:
    """Whether the table can judge the model. It can't judge a vendor's own parts, or a restored network."""
    types = {operand.type for operand in spec.operands}
    codes = {operation.code for operation in spec.operations}
    return bool(codes) and types <= set(OperandCode) and all(code in runtime.table for code in codes)


def explain_compute(
    runtime: Runtime, spec: ModelSpec, buffers: Mapping[tuple[str, int], Given], code: int
) -> str:
    """Why a computation failed. `buffers` are by role ("input" or "output") and position."""
    if code == runtime.calls.api.results["BAD_STATE"]:
        return ""  # that is about the order of calls
    for role, indexes in (("input", spec.inputs), ("output", spec.outputs)):
        for position, index in enumerate(indexes):
            if (role, position) not in buffers:
                return f"{label(role, position, spec.operands[index])} has no buffer"
    inputs = _input_arrays(spec, buffers)
    if code == runtime.calls.api.results["OUTPUT_INSUFFICIENT_SIZE"]:
        return _small_output(runtime, spec, inputs, buffers)
    failed = code == runtime.calls.api.results["OP_FAILED"]
    return explain_model(runtime, spec, code, inputs) or (_unusable_buffer(buffers) if failed else "")


def _unusable_buffer(buffers: Mapping[tuple[str, int], Given]) -> str:
    for (role, position), given in buffers.items():
        if role == "output" and given.omitted:
            return f"output {position} is omitted, but an operation writes it"
        if role == "input" and _is_opaque(given):
            return f"input {position} is memory from a description, which must be written before it is read"
    return ""


def _input_arrays(spec: ModelSpec, buffers: Mapping[tuple[str, int], Given]) -> list[Any] | None:
    """The execution's inputs as the table takes them, or None if one of them can't be read."""
    arrays: list[Any] = []
    for position, index in enumerate(spec.inputs):
        given, operand = buffers["input", position], spec.operands[index]
        shaped = operand._replace(shape=given.shape or operand.shape)
        value = None if given.array is None else typed(shaped, given.array)
        if not given.omitted and isinstance(value, (bytes, type(None))):
            return None
        arrays.append(None if given.omitted else np.asarray(value))
    return arrays


def _small_output(
    runtime: Runtime, spec: ModelSpec, inputs: list[Any] | None, buffers: Mapping[tuple[str, int], Given]
) -> str:
    from .table import Violation, byte_size

    try:
        shapes = runtime.table.check_compute(spec, inputs) if _is_in_table(runtime, spec) else []
    except Violation as violation:
        return str(violation)
    for position, (index, shape) in enumerate(zip(spec.outputs, shapes)):
        result, length = spec.operands[index]._replace(shape=shape), buffers["output", position].length
        if byte_size(result) > length:
            needs = f"the result of shape {list(shape)} needs {byte_size(result)} bytes"
            return f"{label('output', position, result)}: {needs}, but its buffer has {length}"
    return "an output's buffer is smaller than its result, whose shape output_shape() gives"
