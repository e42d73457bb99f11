"""A ModelSpec as text to read: one line for each operation, with its arguments by name."""

from __future__ import annotations

from typing import Any

import numpy as np

from .codes import OperandCode
from .spec import DTYPES, OMITTED, SCALAR_TYPES, ModelSpec, Operand, Operation
from .table import NNAPI, OperationTable, Parameter
from .table.models import referenced
from .table.violation import operation_name, type_name

_MOST_ELEMENTS_SHOWN = 8


def listing(spec: ModelSpec, table: OperationTable | None = None) -> str:
    """The model, then each one that it refers to. `%3` is operand 3. An invalid model is listed too."""
    models = [spec, *(model for model in dict.fromkeys(referenced(spec)) if model is not spec)]
    return "\n\n".join(_Lister(model, models, NNAPI if table is None else table).text() for model in models)


class _Lister:
    def __init__(self, spec: ModelSpec, models: list[ModelSpec], table: OperationTable) -> None:
        self._spec, self._models, self._table = spec, models, table

    def text(self) -> str:
        spec = self._spec
        read = dict.fromkeys(index for operation in spec.operations for index in operation.inputs)
        lines = [
            f"model {self._models.index(spec)}{', relaxed to float16' if spec.relaxed else ''}",
            *(f"  input {self._declared(index)}" for index in spec.inputs),
            *(f"  constant {self._declared(index)}" for index in read if self._is_weight(index)),
            *(f"  {position}: {self._operation(found)}" for position, found in enumerate(spec.operations)),
            f"  outputs {', '.join(f'%{index}' for index in spec.outputs) or 'none'}",
        ]
        return "\n".join(lines)

    def _operand(self, index: int) -> Operand | None:
        return self._spec.operands[index] if 0 <= index < len(self._spec.operands) else None

    def _is_weight(self, index: int) -> bool:
        """Whether it is a constant that takes a line of its own, for its size or its quantisation."""
        operand = self._operand(index)
        if operand is None or not isinstance(operand.value, np.ndarray | bytes):
            return False
        is_small = isinstance(operand.value, np.ndarray) and operand.value.size <= _MOST_ELEMENTS_SHOWN
        return not is_small or bool(operand.scale or operand.channels)

    def _declared(self, index: int) -> str:
        operand = self._operand(index)
        if operand is None:
            return f"%{index} (no such operand)"
        words = [f"%{index}", *([repr(operand.name)] if operand.name else []), _type(operand)]
        if operand.channels:
            words.append(f"{len(operand.channels.scales)} scales along axis {operand.channels.axis}")
        elif operand.scale:
            words.append(f"scale {operand.scale:.6g} zero point {operand.zero_point}")
        return " ".join(words)

    def _operation(self, operation: Operation) -> str:
        code, inputs, outputs = operation
        arguments = map(self._argument, inputs, self._parameters(operation))
        name = self._table[code].name if code in self._table else operation_name(code)
        name = name if name.isprintable() else repr(name)
        return f"{name}({', '.join(arguments)}) -> {', '.join(map(self._declared, outputs))}"

    def _parameters(self, operation: Operation) -> list[Parameter | None]:
        """The parameter of each input, where one signature of the operation fits their number and types."""
        operands = list(map(self._operand, operation.inputs))
        for signature in self._table[operation.code].signatures if operation.code in self._table else ():
            if len(signature.inputs) == len(operands) and all(map(_fits, signature.inputs, operands)):
                return list(signature.inputs)
        return [None] * len(operands)

    def _argument(self, index: int, parameter: Parameter | None) -> str:
        operand = self._operand(index)
        if operand is None or operand.value is None or self._is_weight(index):
            return f"%{index}"
        text = self._value(operand.value, parameter)
        return f"{parameter.name}={text}" if parameter and not parameter.variadic else text

    def _value(self, value: Any, parameter: Parameter | None) -> str:
        if value is OMITTED:
            return "None"
        if isinstance(value, ModelSpec):
            return f"model {self._models.index(value)}"
        if parameter and parameter.choices and value in list(parameter.choices):
            return parameter.choices(value).name.lower()
        numbers = np.array2string(np.asarray(value), separator=", ", formatter={"all": lambda x: f"{x:.7g}"})
        return str(value) if isinstance(value, int) else " ".join(numbers.split())


def _fits(parameter: Parameter, operand: Operand | None) -> bool:
    if operand is None:
        return False
    is_flag = parameter.types == OperandCode.BOOL
    return not is_flag or operand.type == OperandCode.BOOL


def _type(operand: Operand) -> str:
    name = str(DTYPES[operand.type]) if operand.type in DTYPES else type_name(operand.type)
    if operand.type in SCALAR_TYPES:
        return name
    return f"{name}[{', '.join(str(size or '?') for size in operand.shape) or '...'}]"
