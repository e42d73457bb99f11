"""Operations over numbered values: the form in which a partition is simplified."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from nnapi_py.codes import MAX_COPIED_VALUE_SIZE
from nnapi_py.spec import Extension, Operand
from nnapi_py.table import Violation

from .fragment import Port
from .target import Target

_TWINS_TRIED = 8


class Lowered(NamedTuple):
    """An operation on the values with these numbers, and the node that it comes from."""

    code: int | Extension
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    node: int


#: Looks at one operation. It returns None to keep it, the operations to put in its place, or the number of
#: an earlier value that equals its only output.
Pass: TypeAlias = "Callable[[Dataflow, Lowered], Sequence[Lowered] | int | None]"


class Dataflow:
    """A value is a constant, enters from outside, or is written by one operation."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.values: list[Operand] = []
        #: In an order in which they can run.
        self.operations: list[Lowered] = []
        #: The values that come from outside, each with the port that it enters by.
        self.entries: dict[int, Port] = {}
        #: The ports that must be filled, each with its value.
        self.results: list[tuple[Port, int]] = []
        #: While `rewrite` runs: the operation that writes each value so far, and how often each is read.
        self.writers: dict[int, Lowered] = {}
        self.readers: Counter[int] = Counter()

    def add_value(self, operand: Operand) -> int:
        """Number a new value."""
        self.values.append(operand)
        return len(self.values) - 1

    def operands(self, numbers: Sequence[int]) -> list[Operand]:
        """The values with these numbers."""
        return [self.values[number] for number in numbers]

    def allows(self, operation: Lowered) -> bool:
        """Whether a new operation is valid at the target's level, and not one that the device has refused."""
        inputs, outputs = self.operands(operation.inputs), self.operands(operation.outputs)
        try:
            inferred, level = self.target.table.infer(operation.code, inputs, outputs)
        except Violation:
            return False
        return (
            level <= self.target.level
            and [value.storage for value in inferred] == [value.storage for value in outputs]
            and not self.target.refusal(operation.code, inputs, outputs)
        )

    def count_readers(self) -> Counter[int]:
        """How many operations and results read each value."""
        inputs = chain.from_iterable(operation.inputs for operation in self.operations)
        return Counter(chain(inputs, (value for _, value in self.results)))

    def rewrite(self, passes: Mapping[int | Extension, Sequence[Pass]]) -> bool:
        """Apply the passes for each operation's code, first operation first. Return whether any applied.

        An operation that repeats an earlier one is dropped, and its readers take the earlier results.
        """
        self.readers, self.writers = self.count_readers(), {}
        pending, self.operations = self.operations[::-1], []
        equal: dict[int, int] = {}
        similar: dict[tuple[int | Extension, tuple[int, ...], int], list[Lowered]] = {}
        changed = False

        def equate(outputs: Sequence[int], earlier: Sequence[int]) -> None:
            for output, value in zip(outputs, earlier):
                equal[output] = value
                self.readers[value] += self.readers[output]

        while pending:
            operation = pending.pop()
            if not equal.keys().isdisjoint(operation.inputs):
                operation = operation._replace(inputs=tuple(equal.get(i, i) for i in operation.inputs))
            outcome = None
            for apply in passes.get(operation.code, ()):
                if (outcome := apply(self, operation)) is not None:
                    break
            if isinstance(outcome, int):
                equate(operation.outputs, [outcome])
            elif outcome is not None:
                pending += reversed(outcome)
                changed = True
            else:
                variable = tuple(i for i in operation.inputs if self.values[i].value is None)
                others = similar.setdefault((operation.code, variable, self._first_constant(operation)), [])
                if twin := others and self._twin(operation, others):
                    equate(operation.outputs, twin.outputs)
                    continue
                others.append(operation)
                self.operations.append(operation)
                for output in operation.outputs:
                    self.writers[output] = operation
        self.results = [(port, equal.get(value, value)) for port, value in self.results]
        return changed or bool(equal)

    def drop_unread(self) -> None:
        """Remove the operations that no result depends on."""
        needed, kept = {value for _, value in self.results}, []
        for operation in reversed(self.operations):
            if not needed.isdisjoint(operation.outputs):
                needed.update(operation.inputs)
                kept.append(operation)
        self.operations = kept[::-1]

    def _first_constant(self, operation: Lowered) -> int:
        """Tells apart operations on constants alone, such as the DEQUANTIZE of each weight."""
        first = operation.inputs[0]
        return first if self.values[first].shape else -1

    def _twin(self, operation: Lowered, others: Sequence[Lowered]) -> Lowered | None:
        """The one of `others` that computes the same. Only the latest few are tried, to stay linear."""
        outputs = [value.storage for value in self.operands(operation.outputs)]
        for other in others[-_TWINS_TRIED:]:
            if (
                len(other.inputs) == len(operation.inputs)
                and all(map(self._same, other.inputs, operation.inputs))
                and [value.storage for value in self.operands(other.outputs)] == outputs
            ):
                return other
        return None

    def _same(self, first: int, second: int) -> bool:
        """Whether two numbers are one value, or small constants with the same bytes."""
        if first == second:
            return True
        x, y = self.values[first], self.values[second]
        if x.storage != y.storage or x.channels or y.channels:
            return False
        if isinstance(x.value, np.ndarray) and isinstance(y.value, np.ndarray):
            return x.value.nbytes <= MAX_COPIED_VALUE_SIZE and x.value.tobytes() == y.value.tobytes()
        return isinstance(x.value, int) and x.value == y.value
