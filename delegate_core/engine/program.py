"""The actions of partitions, tied to a set of arrays and to a driver."""

from __future__ import annotations

import time
from collections.abc import Callable, MutableMapping, MutableSequence, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nnapi_py.codes import Duration
from nnapi_py.spec import Array

from ..mapping.conversion import converter
from ..mapping.fragment import Slot, Variable
from .actions import Buffer, Execute, actions_of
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
        array = partial(self._array, {})
        for action in actions_of(partition):
            if isinstance(action, Execute):
                self._add_execution(action, array)
            else:
                to, source = action
                self.actions.append(converter(array(to), to.encoding, array(source), source.encoding))
        if timings is not None:
            measured = self.bindings[bindings:] if self._compiler.driver.reports_timing else []
            self.actions[actions:] = [partial(_run_timed, self.actions[actions:], measured, timings)]

    def _add_execution(self, execute: Execute, array: Callable[[Buffer], Array]) -> None:
        driver, spec = self._compiler.driver, execute.spec
        inputs, outputs = (
            [array(buffer).reshape(spec.operands[i].shape) for buffer, i in zip(buffers, operands)]
            for buffers, operands in ((execute.inputs, spec.inputs), (execute.outputs, spec.outputs))
        )
        self.bindings.append(driver.bind(self._compiler.compile(spec), inputs, outputs, self._pad_to))
        if driver.options.before_execution is not None:
            self.actions.append(partial(driver.options.before_execution, outputs))
        self.actions.append(self.bindings[-1].invoke)

    def _array(self, own: dict[Buffer, Array], buffer: Buffer) -> Array:
        """The memory of a buffer. `own` keeps that of those with no slot."""
        if isinstance(buffer.slot, Variable):
            return self._state[buffer.slot]
        if buffer.data is not None:
            return np.array(buffer.data)
        kept: MutableMapping[Any, Array] = own if buffer.slot is None else self.arrays
        key = buffer if buffer.slot is None else buffer.slot
        if key not in kept:
            kept[key] = self._arena.buffer(buffer.shape, buffer.encoding.dtype)
        return kept[key]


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
