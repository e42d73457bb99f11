"""The steps that run a partition on a set of arrays: conversions, the driver's executions, and copies."""

from __future__ import annotations

import time
from collections.abc import Callable, MutableMapping, MutableSequence, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from nnapi_py.codes import Duration
from nnapi_py.spec import Array

from ..mapping.conversion import converter, encoding
from ..mapping.fragment import Port, Slot, Variable
from ..mapping.link import Segment
from .arena import ALIGNMENT, Arena
from .compiler import Compiler
from .plan import PartitionPlan
from .report import Timing

if TYPE_CHECKING:
    from nnapi_py import Binding

Action: TypeAlias = Callable[[], object]


class Program:
    """Fill the arrays of the inputs, call `invoke`, and read those of the outputs.

    arrays: by tensor, in its type and shape. Those that are missing are added. The driver works on them in
        place, unless it holds the tensor in another type.
    state: the value of each resource variable.
    foreign: some of the arrays are a user's own memory, so the bytes after them are not ours to pad with.
    """

    def __init__(
        self,
        compiler: Compiler,
        arena: Arena,
        arrays: MutableMapping[Slot, Array],
        state: MutableMapping[Slot, Array],
        foreign: bool,
    ) -> None:
        self.arrays, self._state = arrays, state
        self._compiler, self._arena = compiler, arena
        self._pad_to = 1 if foreign else ALIGNMENT
        self.actions: list[Action] = []
        self.bindings: list[Binding] = []

    @property
    def invoke(self) -> Action:
        """What does all the actions so far."""
        return self.actions[0] if len(self.actions) == 1 else partial(_run, self.actions)

    def add(self, partition: PartitionPlan, timings: MutableSequence[Timing] | None) -> None:
        """Append the actions of a partition. With `timings`, each run adds its times there."""
        actions, bindings = len(self.actions), len(self.bindings)
        for segment in partition.segments:
            self._add_segment(segment)
        if timings is not None:
            measured = self.bindings[bindings:] if self._compiler.driver.reports_timing else []
            self.actions[actions:] = [partial(_run_timed, self.actions[actions:], measured, timings)]

    def _add_segment(self, segment: Segment) -> None:
        driver = self._compiler.driver
        # New values of state go to spare arrays first, since the driver and the copies read the old ones.
        written = [*segment.outputs, *(port for port, _ in segment.copies)]
        spares = {port.slot: self._new(port) for port in written if _is_state(port)}
        targets = {port.slot: spares[port.slot] if _is_state(port) else self._array(port) for port in written}

        inputs = [self._buffer(port, self._array(port)) for port in segment.inputs]
        for port, buffer in zip(segment.inputs, inputs):
            if encoding(port.tensor) != encoding(port.operand):
                self.actions.append(
                    converter(buffer, encoding(port.operand), self._array(port), encoding(port.tensor))
                )
        outputs = [self._buffer(port, targets[port.slot]) for port in segment.outputs]
        if segment.computes:
            self.bindings.append(
                driver.bind(self._compiler.compile(segment.spec), inputs, outputs, self._pad_to)
            )
            if driver.options.before_execution is not None:
                self.actions.append(partial(driver.options.before_execution, outputs))
            self.actions.append(self.bindings[-1].invoke)

        results = {
            id(port): (buffer, encoding(port.operand)) for port, buffer in zip(segment.outputs, outputs)
        }
        converted = [
            (port, port) for port in segment.outputs if encoding(port.tensor) != encoding(port.operand)
        ]
        for port, source in (*converted, *segment.copies):
            values = results.get(id(source)) or (self._array(source), encoding(source.tensor))
            self.actions.append(converter(targets[port.slot], encoding(port.tensor), *values))
        for port in filter(_is_state, written):
            self.actions.append(partial(np.copyto, self._array(port), spares[port.slot]))

    def _array(self, port: Port) -> Array:
        """Where a slot's value is kept between segments."""
        if port.slot is None:
            assert port.tensor.data is not None
            return np.array(port.tensor.data)
        if isinstance(port.slot, Variable):
            return self._state[port.slot]
        if port.slot not in self.arrays:
            self.arrays[port.slot] = self._new(port)
        return self.arrays[port.slot]

    def _new(self, port: Port) -> Array:
        return self._arena.buffer(port.tensor.shape, encoding(port.tensor).dtype)

    def _buffer(self, port: Port, array: Array) -> Array:
        """What the driver is given for an array: the array itself, unless its elements are converted."""
        if encoding(port.tensor) == encoding(port.operand):
            return array.reshape(port.operand.shape)
        return self._arena.buffer(port.operand.shape, encoding(port.operand).dtype)


def _is_state(port: Port) -> bool:
    return port.tensor.variable or isinstance(port.slot, Variable)


def _run(actions: Sequence[Action]) -> None:
    for action in actions:
        action()


def _run_timed(
    actions: Sequence[Action], bindings: Sequence[Binding], timings: MutableSequence[Timing]
) -> None:
    start = time.perf_counter_ns()
    _run(actions)
    wall = time.perf_counter_ns() - start
    totals = []
    for kind in (Duration.IN_DRIVER, Duration.ON_HARDWARE):
        parts = [part for binding in bindings if (part := binding.duration_ns(kind)) is not None]
        totals.append(sum(parts) if parts else None)
    timings.append(Timing(wall, *totals))
