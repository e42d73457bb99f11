"""Joins the fragments of consecutive nodes into one NNAPI model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from nnapi_py.codes import Op
from nnapi_py.spec import SCALAR_TYPES, ModelSpec, Operand, Operation

from .fragment import EMPTY, Fragment, Port, Slot, Step
from .operands import tensor_of

_CONTROL_FLOW = frozenset({Op.IF, Op.WHILE})


class Segment(NamedTuple):
    """Nodes that compile as one model, and how values enter and leave it.

    `inputs` and `outputs` have a port for each input and output of `spec`. A port whose slot is None stands
    for a constant that is passed as an input, because a model needs at least one.
    """

    nodes: tuple[int, ...]
    spec: ModelSpec
    #: The node that each operation comes from.
    owners: list[int]
    inputs: list[Port]
    outputs: list[Port]
    #: Slots that need no model output, each with the input, output or constant that it is a copy of.
    copies: list[tuple[Port, Port]]

    @property
    def computes(self) -> bool:
        """Whether there is anything for a driver to do."""
        return bool(self.spec.outputs)


class OperandMapping:
    """Numbers values as operands: one for each tensor in each representation, and any generated ones."""

    def __init__(self, relaxed: bool = False) -> None:
        self.spec = ModelSpec(relaxed=relaxed)
        self.owners: list[int] = []
        #: The value that each slot written so far holds.
        self.written: dict[Slot, Port] = {}
        self._nodes: list[int] = []
        self._numbers: dict[int, int] = {}  # by id of the value
        self._values: dict[int, Operand] = {}  # for a read of a written slot, by id: the value that it sees
        self._entries: dict[int, Port] = {}  # values from outside, by id
        self._entered: dict[Slot, Operand] = {}
        self._shared: dict[Any, Sequence[Operand]] = {}  # the results of each shared step
        self._fragments: list[Fragment] = []  # keeps every id its own

    def add(self, node: int, fragment: Fragment) -> None:
        """Append a node's operations."""
        self._nodes.append(node)
        if fragment is EMPTY:
            return
        self._fragments.append(fragment)
        steps, reads, writes, _ = fragment
        written, values = self.written, self._values
        for port in reads:
            slot, _, operand = port
            if slot in written:
                values[id(operand)] = written[slot].operand
            else:
                value = values[id(operand)] = self._entered.setdefault(slot, operand)
                self._entries.setdefault(id(value), port)
        for step in steps:
            self._emit(node, step)
        for port in writes:
            seen = values.get(id(port.operand))
            written[port.slot] = port if seen is None else port._replace(operand=seen)

    def numbers(self, values: Iterable[Operand]) -> tuple[int, ...]:
        """The operands' indexes in the model. A run-time value from outside becomes a model input."""
        seen, numbers, operands = self._values, self._numbers, self.spec.operands
        found = []
        for value in values:
            key = id(value)
            if key in seen:
                value = seen[key]
                key = id(value)
            number = numbers.get(key)
            if number is None:
                number = numbers[key] = len(operands)
                operands.append(value)
                if value.value is None:
                    self.spec.inputs.append(number)
            found.append(number)
        return tuple(found)

    def _emit(self, node: int, step: Step) -> None:
        code, given, results, shared = step
        numbers, operands = self._numbers, self.spec.operands
        if shared:
            key = code, self.numbers(given[:1]), results[0].storage
            first = self._shared.setdefault(key, results)
            if first is not results:
                for value, same in zip(results, first):
                    numbers[id(value)] = numbers[id(same)]
                return
        inputs, outputs = self.numbers(given), []
        for value in results:
            numbers[id(value)] = number = len(operands)
            outputs.append(number)
            operands.append(value)
        self.spec.operations.append(Operation(code, inputs, tuple(outputs)))
        self.owners.append(node)

    def finish(self, wanted: Iterable[Slot], *, called: bool = False) -> Segment:
        """The segment that leaves the values of the `wanted` slots, which must have been written.

        called: whether it is a model for IF or WHILE.
        """
        spec = self.spec
        inputs = [self._entries[id(spec.operands[index])] for index in spec.inputs]
        outputs: dict[int, Port] = {}
        copies = []
        for slot in wanted:
            port = self.written[slot]
            value = port.operand
            if value.value is not None or id(value) in self._entries:
                copies.append((port, self._entries.get(id(value), port)))
            elif (first := outputs.setdefault(self._numbers[id(value)], port)) is not port:
                copies.append((port, first))
        spec.outputs = list(outputs)
        self._copy_read_outputs(called)
        if outputs and not inputs:
            inputs = [self._constant_as_input()]
        return Segment(tuple(self._nodes), spec, self.owners, inputs, list(outputs.values()), copies)

    def _copy_read_outputs(self, called: bool) -> None:
        """Android aborts if a later step reads a called model's output, or one that IF or WHILE writes."""
        spec = self.spec
        writers = {
            index: owner
            for (code, _, outputs), owner in zip(spec.operations, self.owners)
            if called or code in _CONTROL_FLOW
            for index in outputs
        }
        read = {index for operation in spec.operations for index in operation.inputs} if writers else ()
        for position, index in enumerate(spec.outputs):
            if index in writers and index in read:
                spec.outputs[position] = len(spec.operands)
                spec.operations.append(Operation(Op.CAST, (index,), (len(spec.operands),)))
                spec.operands.append(spec.operands[index])
                self.owners.append(writers[index])

    def _constant_as_input(self) -> Port:
        operands = self.spec.operands
        index = next(i for i, o in enumerate(operands) if o.type not in SCALAR_TYPES and not o.channels)
        constant = operands[index]
        operands[index] = constant._replace(value=None)
        self.spec.inputs.append(index)
        return Port(None, tensor_of(constant)._replace(data=constant.value), operands[index])
