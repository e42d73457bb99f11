"""A case with its expected results, and the related models and data that trials put beside it."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.operands import has_known_shape
from nnapi_py.spec import SCALAR_TYPES, Array, ModelSpec, Operand, Operation
from nnapi_py.table import Violation

from ..executor import Executor
from .case import Case
from .reference import UNORDERED

#: The shapes of their results depend on their data, or on the models that they run.
_ODD_SHAPES = {*UNORDERED, Op.IF, Op.WHILE}
#: Halves of two sets of their inputs may together hold a tie, or too many factors.
_UNMIXABLE = {Op.ARGMAX, Op.ARGMIN, Op.TOPK_V2, Op.REDUCE_PROD}


class Sample:
    """One model and one set of inputs. The results are compared with `expected` only if it is `judged`."""

    def __init__(self, case: Case, judged: bool = True, executor: Executor | None = None) -> None:
        self.case, self.spec, self.inputs, self.judged = case, case.spec, case.inputs, judged
        self._executor = executor
        if case.expected is None:
            self._executor = executor or Executor(case.spec)
            self.expected = self._executor.run(case.inputs)
        else:
            self.expected = list(case.expected)

    @property
    def has_fixed_outputs(self) -> bool:
        """Whether the model states the shape of every output."""
        return all(has_known_shape(self.spec.operands[index]) for index in self.spec.outputs)

    @cached_property
    def with_other_inputs(self) -> Sample:
        """The same model on other inputs, or this very sample if it has none that are valid."""
        inputs = tuple(self._alternative(index, array) for index, array in zip(self.spec.inputs, self.inputs))
        return self._if_valid(replace(self.case, inputs=inputs), self._executor)

    @cached_property
    def with_other_weights(self) -> Sample:
        """A model that differs only in its constants, or this very sample if there is no such model."""
        operands = [
            operand
            if operand.value is None
            else operand._replace(value=self._alternative(index, operand.value))
            for index, operand in enumerate(self.spec.operands)
        ]
        if all(new.value is old.value for new, old in zip(operands, self.spec.operands)):
            return self
        return self._if_valid(replace(self.case, spec=replace(self.spec, operands=operands)))

    def changed_at_the_end(self, weights: bool) -> Sample | None:
        """The sample with other contents in only the second half of its last input, or of its weights."""
        spec, alternatives = self.spec, self.case.alternatives or {}
        values = {at: operand.value for at, operand in enumerate(spec.operands) if operand.value is not None}
        values = values if weights else dict(zip(spec.inputs, self.inputs))
        chosen = [index for index in values if index in alternatives]
        if not chosen or any(operation.code in _UNMIXABLE for operation in spec.operations):
            return None
        index = max(chosen, key=lambda at: values[at].size) if weights else chosen[-1]
        mixed, half = values[index].copy(), values[index].size // 2
        mixed.reshape(-1)[half:] = alternatives[index].reshape(-1)[half:]
        changed = Sample(replace(self.case, alternatives={index: mixed}), executor=self._executor)
        return changed.with_other_weights if weights else changed.with_other_inputs

    def with_constant_first_input(self) -> Sample | None:
        """The model with its first input as a constant, if it has another."""
        spec, value = self.spec, self.inputs[0]
        if len(spec.inputs) < 2 or self.case.expected is not None:
            return None
        operands = [*spec.operands]
        operands[spec.inputs[0]] = operands[spec.inputs[0]]._replace(value=value)
        spec = replace(spec, operands=operands, inputs=spec.inputs[1:])
        return Sample(replace(self.case, spec=spec, inputs=self.inputs[1:]))

    def _alternative(self, index: int, value: Array) -> Array:
        if self.case.alternatives is not None:
            return self.case.alternatives.get(index, value)
        is_data = (
            isinstance(value, np.ndarray) and value.dtype != np.int32
        )  # those are often shapes or indexes
        return np.flip(value).copy() if is_data else value

    def _if_valid(self, case: Case, executor: Executor | None = None) -> Sample:
        """Reversed contents may bring near ties, so their results are not judged."""
        if case.expected is not None:
            return self
        try:
            other = Sample(case, case.alternatives is not None, executor)
        except Violation:
            return self
        alike = all(new.shape == old.shape for new, old in zip(other.expected, self.expected))
        return other if alike and (len(case.spec.operations) == 1 or other._stays_tame()) else self

    def _stays_tame(self) -> bool:
        """Whether no result in a graph is far out. Its operations were chosen to suit the first values."""
        tame = True

        def watch(position: int | None, call: object, outputs: list[Array]) -> list[Array]:
            nonlocal tame
            tame &= all(y.dtype.kind != "f" or np.abs(y).max(initial=0) < 2**14 for y in outputs)
            return outputs

        Executor(self.spec, tamper=watch).run(self.inputs)
        return tame

    def rearranged(self, any_order: bool) -> Sample:
        """The same model with its operands numbered in reverse order, and equal scalars merged.

        With `any_order`, its operations are reversed too.
        """
        spec, places = self.spec, {}
        operands: list[Operand] = []
        moved = {}
        for index, operand in reversed(list(enumerate(spec.operands))):
            is_number = operand.type in SCALAR_TYPES and isinstance(operand.value, int | float)
            key = (operand.type, operand.value) if is_number else index
            if key not in places:
                places[key] = len(operands)
                operands.append(operand)
            moved[index] = places[key]
        operations = [
            Operation(code, *(tuple(moved[index] for index in side) for side in sides))
            for code, *sides in spec.operations[:: -1 if any_order else 1]
        ]
        inputs, outputs = ([moved[index] for index in side] for side in (spec.inputs, spec.outputs))
        return Sample(replace(self.case, spec=ModelSpec(operands, operations, inputs, outputs, spec.relaxed)))

    def opened(self, inputs: bool) -> Sample | None:
        """The model with the sizes of its results left open, and perhaps those of its inputs."""
        spec = self.spec
        if any(operation.code in _ODD_SHAPES for operation in spec.operations) or self.case.expected:
            return None
        chosen = {*spec.outputs, *(spec.inputs[:1] if inputs else ())}
        if any(spec.operands[i].channels or spec.operands[i].type in SCALAR_TYPES for i in chosen):
            return None
        if inputs:
            chosen.update(index for operation in spec.operations for index in operation.outputs)
        operands = [
            operand._replace(shape=(0,) * len(operand.shape)) if index in chosen else operand
            for index, operand in enumerate(spec.operands)
        ]
        return Sample(replace(self.case, spec=replace(spec, operands=operands)))

    def doubled(self) -> Sample | None:
        """This opened model on a first input of twice the batches, if it then gives each result twice."""
        inputs = np.concatenate([self.inputs[0]] * 2), *self.inputs[1:]
        try:
            other = Sample(replace(self.case, inputs=inputs), executor=self._executor)
        except Violation:
            return None
        pairs = zip(other.expected, self.expected)
        return other if all(y.ndim and np.array_equal(x, np.concatenate([y, y])) for x, y in pairs) else None
