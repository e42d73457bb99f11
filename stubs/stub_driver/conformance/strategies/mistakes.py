"""Models with one mistake. The operation table confirms each, and says which rule it breaks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnapi_py.codes import OperandCode
from nnapi_py.spec import DTYPES, OMITTED, SCALAR_TYPES, ModelSpec, Operand
from nnapi_py.table import NNAPI, Kind, OperationTable, Stage, Violation
from nnapi_py.table.checks import ZERO_POINTS
from nnapi_py.table.parameters import spread

from ..case import Case
from ..variants import Variant
from .sketch import Sketch, Unfit
from .valid import one_operation

#: Each lists the ways to make one kind of mistake in a model of one operation.
Mistakes = Callable[[ModelSpec], list[ModelSpec]]
_NO_SUCH_OPERATION = 5000
_TRUSTING = "LSTM", "RNN", "SVDF", "RANDOM_MULTINOMIAL"


def _with_operand(spec: ModelSpec, index: int, **fields: Any) -> ModelSpec:
    operands = [*spec.operands]
    operands[index] = operands[index]._replace(**fields)
    return replace(spec, operands=operands)


def _operands(change: Callable[[Operand], list[dict[str, Any]]]) -> Mistakes:
    """Mistakes in one operand. `change` lists the fields to replace."""

    def mistakes(spec: ModelSpec) -> list[ModelSpec]:
        return [
            _with_operand(spec, at, **fields)
            for at, operand in enumerate(spec.operands)
            if operand.type in DTYPES and operand.value is not OMITTED
            for fields in change(operand)
        ]

    return mistakes


def _is_variable(operand: Operand) -> bool:
    return operand.value is None and operand.type not in SCALAR_TYPES and all(operand.shape)


@_operands
def wrong_size(operand: Operand) -> list[dict[str, Any]]:
    shape = operand.shape
    return [{"shape": (*shape[:-1], shape[-1] + 1)}] if _is_variable(operand) else []


@_operands
def wrong_rank(operand: Operand) -> list[dict[str, Any]]:
    return [{"shape": (1, *operand.shape)}] if _is_variable(operand) else []


def wrong_value(spec: ModelSpec) -> list[ModelSpec]:
    """A number that doesn't fit the shapes. Not a code, such as a padding scheme: Android takes any."""
    ((code, inputs, outputs),) = spec.operations
    call = NNAPI.bind(code, *([spec.operands[index] for index in side] for side in (inputs, outputs)))
    return [
        _with_operand(spec, index, value=value)
        for index, parameter in zip(inputs, spread(call.signature.inputs, len(inputs)) or ())
        if spec.operands[index].type == OperandCode.INT32 and not parameter.choices
        for value in (9, 2)
    ]


@_operands
def wrong_type(operand: Operand) -> list[dict[str, Any]]:
    is_float = operand.type == OperandCode.TENSOR_FLOAT32
    other = OperandCode.TENSOR_INT32 if is_float else OperandCode.TENSOR_FLOAT32
    return [{"type": other, "scale": 0.0, "zero_point": 0}] if _is_variable(operand) else []


@_operands
def wrong_quantization(operand: Operand) -> list[dict[str, Any]]:
    if operand.type not in ZERO_POINTS:
        return [{"scale": -1.0}]
    return [{"scale": 0.0}, {"zero_point": ZERO_POINTS[operand.type][1] + 1}]


@_operands
def wrong_length(operand: Operand) -> list[dict[str, Any]]:
    return [] if operand.value is None else [{"value": bytes(3) + np.asarray(operand.value).tobytes()}]


def wrong_operation(spec: ModelSpec) -> list[ModelSpec]:
    ((_, inputs, outputs),) = spec.operations
    changes: list[dict[str, Any]] = [
        {"inputs": inputs[:-1]},
        {"inputs": (*inputs, inputs[0])},
        {"inputs": (len(spec.operands), *inputs[1:])},
        {"outputs": ()},
        {"outputs": (*outputs, outputs[0])},
        {"code": _NO_SUCH_OPERATION},
    ]
    return [replace(spec, operations=[spec.operations[0]._replace(**fields)]) for fields in changes]


def wrong_graph(spec: ModelSpec) -> list[ModelSpec]:
    (operation,) = spec.operations
    cycle = operation._replace(inputs=(operation.outputs[0], *operation.inputs[1:]))
    return [
        replace(spec, operations=[operation, operation]),
        replace(spec, operations=[cycle]),
        replace(spec, outputs=[*spec.outputs, spec.inputs[0]]),
        replace(spec, outputs=[*spec.outputs, spec.outputs[0]]),
        replace(spec, inputs=spec.inputs[:-1]),
    ]


_KINDS = (
    wrong_size,
    wrong_rank,
    wrong_value,
    wrong_type,
    wrong_quantization,
    wrong_length,
    wrong_operation,
    wrong_graph,
)


def _is_enforced(violation: Violation, spec: ModelSpec) -> bool:
    """Whether Android's own device rejects the mistake. No driver is held to more.

    When it computes, it trusts many scalars, and the shapes of some operations' inputs. A window that is
    larger than its image gives an empty result there, and no error.
    """
    if violation.stage is not Stage.COMPUTE:
        return violation.stage is not Stage.COMPILATION
    is_trusted = violation.operand not in spec.outputs and violation.operation_name.endswith(_TRUSTING)
    return violation.kind is not Kind.VALUE and not is_trusted and "the window spans" not in violation.rule


def with_mistake(sketch: Sketch, choices: Sequence[Variant], table: OperationTable = NNAPI) -> Case:
    """A model of one operation with one mistake, which Android rejects by the time that it computes."""
    valid = one_operation(sketch, choices)
    first = sketch.pick(range(len(_KINDS)))
    for kind in _KINDS[first:] + _KINDS[:first]:
        specs = kind(valid.spec)
        start = sketch.number(0, len(specs))
        for spec in specs[start:] + specs[:start]:
            operands = [spec.operands[index] for index in spec.inputs]
            inputs = [
                np.resize(old, new.shape).astype(DTYPES[new.type]) for old, new in zip(valid.inputs, operands)
            ]
            violation = table.violation(spec, inputs)
            if violation and _is_enforced(violation, spec):
                return Case(spec, tuple(inputs), mistake=str(violation))
    raise Unfit
