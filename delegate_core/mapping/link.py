"""Joins the fragments of consecutive nodes into one NNAPI model."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from nnapi_py.codes import Op
from nnapi_py.spec import SCALAR_TYPES, ModelSpec, Operand, Operation

from .dataflow import Dataflow, Lowered
from .fragment import Fragment, Port, Slot
from .operands import tensor_of
from .simplify import simplify
from .target import Target

_CONTROL_FLOW = frozenset({Op.IF, Op.WHILE})


class Segment(NamedTuple):
    """Nodes that compile as one model, and how values enter and leave it.

    `inputs` and `outputs` have a port for each input and output of `spec`. A port whose slot is None stands
    for a constant, which is its tensor's data. A model with no other input is passed one of those.
    """

    nodes: tuple[int, ...]
    spec: ModelSpec
    #: The node that each operation comes from.
    owners: tuple[int, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    #: Ports that need no model output, each with its source: one of `outputs`, or else a constant or a
    #: slot's value from before the model runs.
    copies: tuple[tuple[Port, Port], ...]

    @property
    def computes(self) -> bool:
        """Whether there is anything for a driver to do."""
        return bool(self.spec.outputs)


class OperandMapping:
    """Numbers values as operands: one for each tensor in each representation, and any generated ones."""

    def __init__(self, target: Target) -> None:
        self._flow = Dataflow(target)
        #: The port and the value of each slot that has been written so far.
        self.written: dict[Slot, tuple[Port, int]] = {}
        self._nodes: list[int] = []
        self._numbers: dict[int, int] = {}  # by the id of an operand, which its fragment keeps alive
        self._entered: dict[Slot, int] = {}

    def add(self, node: int, fragment: Fragment) -> None:
        """Append a node's operations."""
        self._nodes.append(node)
        flow = self._flow
        for port in fragment.reads:
            if port.slot in self.written:
                value = self.written[port.slot][1]
            elif (value := self._entered.get(port.slot, -1)) < 0:
                value = self._entered[port.slot] = flow.add_value(port.operand)
                flow.entries[value] = port
            self._numbers[id(port.operand)] = value
        for step in fragment.steps:
            flow.operations.append(
                Lowered(step.code, self.numbers(step.inputs), self.numbers(step.outputs), node)
            )
        for port in fragment.writes:
            self.written[port.slot] = port, self.numbers([port.operand])[0]

    def numbers(self, operands: Iterable[Operand]) -> tuple[int, ...]:
        """The number of each operand's value. One that has not been met is numbered now."""
        known, values, found = self._numbers, self._flow.values, []
        for operand in operands:
            number = known.get(id(operand))
            if number is None:
                number = known[id(operand)] = len(values)
                values.append(operand)
            found.append(number)
        return tuple(found)

    def finish(self, wanted: Iterable[Slot], *, called: bool = False) -> Segment:
        """The simplified segment that leaves the values of the `wanted` slots, which must have been written.

        called: it is a model for IF or WHILE. Each slot that was read is then an input, in order, and each
            that is wanted is an output of its own.
        """
        flow = self._flow
        flow.results = [self.written[slot] for slot in wanted]
        simplify(flow, at_edges=not called)
        self._copy_unfit_results(called)

        outputs: dict[int, Port] = {}
        copies = []
        for port, value in flow.results:
            port = port._replace(operand=flow.values[value])
            if port.operand.value is not None:
                copies.append((port, _constant_port(port.operand)))
            elif value in flow.entries:
                copies.append((port, flow.entries[value]))
            elif outputs.setdefault(value, port) is not port:
                copies.append((port, outputs[value]))

        used = set(chain.from_iterable(operation.inputs + operation.outputs for operation in flow.operations))
        inputs = {value: port for value, port in flow.entries.items() if called or value in used}
        if outputs and not inputs:
            inputs = self._constant_as_input(used)
        spec = self._spec(sorted(used.union(inputs)), inputs, outputs)
        owners = tuple(operation.node for operation in flow.operations)
        return Segment(
            tuple(self._nodes), spec, owners, (*inputs.values(),), (*outputs.values(),), (*copies,)
        )

    def _spec(self, used: list[int], inputs: Iterable[int], outputs: Iterable[int]) -> ModelSpec:
        """The model, with only the `used` values as its operands."""
        flow = self._flow
        index = {value: position for position, value in enumerate(used)}.__getitem__
        return ModelSpec(
            flow.operands(used),
            [
                Operation(step.code, (*map(index, step.inputs),), (*map(index, step.outputs),))
                for step in flow.operations
            ],
            [*map(index, inputs)],
            [*map(index, outputs)],
            flow.target.relaxed,
        )

    def _copy_unfit_results(self, called: bool) -> None:
        """Copy with a CAST each result that can't be a model's output as it is.

        Android aborts if a later operation reads a called model's output, or one that IF or WHILE writes.
        Each output of a called model must also be written by an operation, and be listed once.
        """
        flow = self._flow
        steps = [step for step in flow.operations if called or step.code in _CONTROL_FLOW]
        if not (steps or called):
            return
        readers, writers = (
            flow.count_readers(),
            {value: step.node for step in steps for value in step.outputs},
        )
        for position, (port, value) in enumerate(flow.results):
            if readers[value] > 1 if value in writers else called:
                copy = flow.add_value(flow.values[value]._replace(value=None))
                flow.operations.append(
                    Lowered(Op.CAST, (value,), (copy,), writers.get(value, self._nodes[-1]))
                )
                flow.results[position] = port, copy

    def _constant_as_input(self, used: Iterable[int]) -> dict[int, Port]:
        values = self._flow.values
        number = min(
            number
            for number in used
            if values[number].value is not None
            and not (values[number].type in SCALAR_TYPES or values[number].channels)
        )
        port = _constant_port(values[number])
        values[number] = port.operand
        return {number: port}


def _constant_port(constant: Operand) -> Port:
    return Port(None, tensor_of(constant)._replace(data=constant.value), constant._replace(value=None))
