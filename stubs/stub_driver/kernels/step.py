"""One operation of a model: checked against the table and planned once for each set of input shapes."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from nnapi_py.codes import OperandCode
from nnapi_py.spec import OMITTED, SCALAR_TYPES, Array, ModelSpec, Operand, Operation, Shape
from nnapi_py.table import Call, Kind, OperationTable, Violation

from .plan import BoundKernel, make_plan
from .registry import Kernel

#: Each plan may hold packed weights, so a step keeps only a few.
_MOST_PLANS = 8
#: Constants up to this many bytes, such as biases, are compared by content.
_LARGEST_COMPARED = 2**14
#: The table's rules read the values of scalars, of these parameters, and of int32 tensors other than data.
_CHECKED_TENSORS = frozenset({"rois", "boxes", "anchors"})
_DATA_TENSORS = frozenset({"x", "a", "b", "xs", "values"})

#: A plan and the shapes of its outputs.
_Planned: TypeAlias = tuple[BoundKernel, list[Shape]]
#: A plan's function, what picks its arguments, and the operand and the shape of its output, or of each.
_Link: TypeAlias = tuple[Callable[..., Any], Callable[[list[Any]], Any], Any, Any]


class KernelCall:
    """`run(values)` reads the operation's inputs from the values of a model's operands, and adds its outputs.

    `constants` has the values that are the same in every run, by operand, and `inputs` are the model's. Steps
    that differ only in which variables they connect, as in an unrolled loop, share plans through `shared`.
    """

    def __init__(
        self,
        spec: ModelSpec,
        operation: Operation,
        table: OperationTable,
        kernel: Kernel,
        constants: Mapping[int, Any],
        inputs: Container[int],
        shared: dict[Hashable, Any],
    ) -> None:
        self._link: _Link | None = None
        self.operation = operation
        self._table, self._kernel = table, kernel
        self._inputs = [spec.operands[index] for index in operation.inputs]
        self._outputs = [spec.operands[index] for index in operation.outputs]
        #: The operands that are only known when the model runs.
        self.variables = [index for index in operation.inputs if index not in constants]
        self._varies = [index not in constants for index in operation.inputs]
        self._settings = [index for index in self._value_readers() if index not in constants]
        likeness = (
            operation.code,
            *map(_likeness, self._inputs + self._outputs),
            *[_identity(constants[index]) if index in constants else ... for index in operation.inputs],
        )
        self._plans: dict[Hashable, _Planned] = shared.setdefault(likeness, {}) if self.variables else {}
        # The step that writes an operand holds it to its declared shape. A model's input may be omitted.
        self._settled = not self._settings and all(
            spec.operands[index].shape and all(spec.operands[index].shape) and index not in inputs
            for index in self.variables
        )

    def run(self, values: list[Any]) -> None:
        """Compute the outputs."""
        compute, gather, target, shape = self._link or self._connect(values)
        result = compute(*gather(values))
        if type(target) is not tuple:
            values[target] = result
            if result.shape != shape:
                _check_shape(len(self._inputs), result, shape)
            return
        for position, output in enumerate(result):
            values[target[position]] = output
            if output.shape != shape[position]:
                _check_shape(len(self._inputs) + position, output, shape[position])

    def _connect(self, values: list[Any]) -> _Link:
        """The plan for these inputs, applied to this operation. It is kept if no input can change it."""
        key = (
            *[getattr(values[index], "shape", None) for index in self.variables],
            *[values[index].tobytes() for index in self._settings if values[index] is not None],
        )
        planned = self._plans.get(key)
        if planned is None:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            planned = self._plans[key] = self._plan(values)
        (plan, shapes), targets = planned, self.operation.outputs
        sources = [self.operation.inputs[position] for position in plan.positions]
        only = slice(sources[0], sources[0] + 1) if sources else slice(0)
        gather = itemgetter(*sources) if len(sources) > 1 else itemgetter(only)
        target, shape = (targets[0], shapes[0]) if len(targets) == 1 else (tuple(targets), shapes)
        link: _Link = plan.run, gather, target, shape
        if self._settled:
            self._link = link
        return link

    def call(self, values: Sequence[Any]) -> Call:
        """The operation with the values of its inputs and the shapes that follow, checked as compute does."""
        code, indexes = self.operation.code, self.operation.inputs
        inputs = [_with_value(operand, values[index]) for operand, index in zip(self._inputs, indexes)]
        shapes = self._table.output_shapes(code, inputs, self._outputs)
        outputs = [output._replace(shape=tuple(shape)) for output, shape in zip(self._outputs, shapes)]
        return self._table.bind(code, inputs, outputs)

    def _value_readers(self) -> list[int]:
        """The operands whose values, and not only shapes, a plan depends on."""
        if not self.variables:
            return []
        call = self._table.bind(self.operation.code, self._inputs, self._outputs)
        found = []
        for name, position in call.positions.items():
            positions = range(len(self._inputs))[position] if isinstance(position, slice) else [position]
            found += [self.operation.inputs[at] for at in positions if _is_setting(name, self._inputs[at])]
        return found

    def _plan(self, values: Sequence[Any]) -> _Planned:
        call = self.call(values)
        fixed = {}
        for position, (operand, index) in enumerate(zip(call.inputs, self.operation.inputs)):
            value = values[index]
            if isinstance(value, np.ndarray) and operand.type in SCALAR_TYPES:
                fixed[position] = operand.value
            elif value is None or not self._varies[position]:
                fixed[position] = value
        return make_plan(self._kernel, call, fixed), [output.shape for output in call.outputs]


def _check_shape(slot: int, result: Array, shape: Shape) -> None:
    """Where data decides an output's size, it must still fit what the model declares."""
    if not fits(result.shape, shape):
        rule = f"the result has the shape {list(result.shape)}, but it must be {list(shape)}"
        raise Violation(rule, Kind.SHAPE, slot=slot)


def fits(actual: Shape, declared: Shape) -> bool:
    """Whether a shape, in which 0 is a real size, is one that a declared shape allows."""
    if len(actual) != len(declared):
        return not declared
    return all(size in (0, found) for size, found in zip(declared, actual))


def _likeness(operand: Operand) -> Hashable:
    """All that a plan can take from an operand's declaration."""
    channels = operand.channels and tuple(np.asarray(part, np.float64).tobytes() for part in operand.channels)
    omitted = operand.value is OMITTED
    return operand.type, tuple(operand.shape), operand.scale, operand.zero_point, channels, omitted


def _identity(constant: Any) -> Hashable:
    """Equal for constants that are known to be the same: small ones by content, large ones by place."""
    if not isinstance(constant, np.ndarray):
        return id(constant)
    if constant.nbytes <= _LARGEST_COMPARED:
        return constant.shape, constant.tobytes()
    return constant.shape, constant.strides, constant.ctypes.data


def _is_setting(name: str, operand: Operand) -> bool:
    if operand.type == OperandCode.TENSOR_INT32:
        return name not in _DATA_TENSORS
    return operand.type in SCALAR_TYPES or name in _CHECKED_TENSORS


def _with_value(operand: Operand, value: Any) -> Operand:
    """The operand as the table sees it when the model runs."""
    if value is None:
        return operand._replace(value=OMITTED)
    if not isinstance(value, np.ndarray):
        return operand
    if operand.type in SCALAR_TYPES:
        return operand._replace(value=value.item())
    return operand._replace(shape=value.shape, value=value)
