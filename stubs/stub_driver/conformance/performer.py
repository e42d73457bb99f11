"""Does a trial's steps on a driver."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nnapi_py import DriverError, Model, OutputInsufficientSizeError
from nnapi_py.codes import MAX_COPIED_VALUE_SIZE, Duration
from nnapi_py.spec import DTYPES, ChannelScales, ModelSpec

from . import usage
from .buffers import Buffers, Layout, Place
from .case import Broken
from .inspector import Inspector
from .reference import specified
from .samples import Sample
from .steps import (
    Allocate,
    Bind,
    Build,
    Compile,
    Finish,
    Free,
    Mode,
    OpenBurst,
    Repeat,
    Start,
    Step,
    Together,
    Watch,
    Write,
)
from .target import Subject

#: How long after its execution has started a late fence is signalled.
LATE_SECONDS = 0.05


class Unavailable(Exception):
    """The trial can't go on, and that is no fault: the driver need not offer what it asks for."""


class Performer:
    """Holds the objects that steps have made. What executions leave goes to the `inspector`."""

    def __init__(self, subject: Subject, inspector: Inspector) -> None:
        self._subject, self._runtime, self._inspector = subject, subject.runtime, inspector
        self._made: dict[Step, Any] = {}
        #: Each model's weights, the sample in each set of buffers, and each execution's event.
        self._weights: dict[Step, Buffers] = {}
        self._holding: dict[Step, Sample] = {}
        self._events: dict[Step, Any] = {}
        self._supported: set[ModelSpec] = set()
        self._meeting: threading.Barrier | None = None
        self._cache, self._cleanup = "", ExitStack()

    def perform(self, steps: Iterable[Step]) -> None:
        """Do the steps. Raises `Broken`, a `DriverError` or `Unavailable`."""
        for step in steps:
            _DOERS[type(step)](self, step)

    def close(self) -> None:
        """Free whatever is left, the latest first."""
        for objects in (self._events, self._made, self._weights):
            while objects:
                objects.popitem()[1].close()
        self._cleanup.close()

    def _build(self, step: Build) -> None:
        spec, memories = step.spec, []
        if step.place:
            weights = step.weights
            layout = Layout.of([*weights.values()], (), step.place)
            self._weights[step] = buffers = Buffers(self._runtime, layout).write([*weights.values()])
            spec, memories = replace(spec, operands=[*spec.operands]), buffers.memories
            for index, view in zip(weights, buffers.inputs):
                spec.operands[index] = spec.operands[index]._replace(value=view)
        self._made[step] = (
            self._through_scratch(spec) if step.scratch else self._runtime.model(spec, memories)
        )
        if step.optional and step.spec not in self._supported:
            if not self._subject.supports(self._made[step]):
                raise Unavailable
            self._supported.add(step.spec)

    def _through_scratch(self, spec: ModelSpec) -> Model:
        model, scratch = self._runtime.model(), np.zeros(MAX_COPIED_VALUE_SIZE, np.uint8)
        for operand in spec.operands:
            value, channels = operand.value, operand.channels
            if isinstance(value, int | float | np.ndarray) and operand.type in DTYPES:
                array = np.asarray(value, DTYPES[operand.type])
                if array.nbytes <= scratch.size:
                    value = scratch[: array.nbytes].view(array.dtype).reshape(array.shape)
                    value[...] = array
            channels = channels and ChannelScales(np.array(channels.scales, np.float32), channels.axis)
            model.add_operand(operand._replace(value=value, channels=channels))
            scratch[:] = 1
            if channels:
                channels.scales[:] = 1
        for operation in spec.operations:
            model.add_operation(*operation)
        model.identify_inputs_and_outputs(spec.inputs, spec.outputs)
        if spec.relaxed:
            model.relax()
        model.finish()
        return model

    def _compile(self, step: Compile) -> None:
        if step.token and not self._cache:
            self._cache = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="nnapi-cache-"))
        caching = {"cache_dir": self._cache, "cache_token": step.token} if step.token else {}
        model = self._made[step.model]
        self._made[step] = self._subject.compile(
            model, preference=step.preference, priority=step.priority, **caching
        )
        if step.restored:
            with self._made.pop(step) as compilation:
                self._made[step] = self._runtime.restore(compilation.store())  # type: ignore[attr-defined]

    def _open_burst(self, step: OpenBurst) -> None:
        is_first = not self._subject.has_made_a_burst
        with _tolerated(is_first), self._runtime.library.unbatched() if is_first else nullcontext():
            self._made[step] = self._made[step.compilation].burst()
        self._subject.has_made_a_burst = True

    def _allocate(self, step: Allocate) -> None:
        with _tolerated(step.place is Place.DEVICE):
            self._made[step] = Buffers(self._runtime, step.layout, self._made.get(step.compilation))  # type: ignore[arg-type]
        self._made[step].write(step.sample.inputs, step.fill)
        self._holding[step] = step.sample

    def _write(self, step: Write) -> None:
        self._made[step.buffers].write(step.sample.inputs)
        self._holding[step.buffers] = step.sample

    def _bind(self, step: Bind) -> None:
        self._made[step] = execution = self._made[step.compilation].execution()
        if step.reusable:
            execution.set_reusable()
        if step.timed:
            execution.set_measure_timing()
        self._made[step.buffers].lend(execution, step.backwards)

    def _start(self, step: Start) -> None:
        execution = self._made[step.execution]
        if self._meeting:
            self._meeting.wait()
        if step.late:
            self._start_late(step.execution, step.late)
        elif step.mode is not Mode.SYNCHRONOUS:
            after = [self._events[step.after]] if step.after else []
            self._events[step.execution] = execution.start(after if step.mode is Mode.FENCED else None)
        elif step.execution.buffers.place is Place.SHORT:
            with suppress(OutputInsufficientSizeError), self._runtime.library.unbatched():
                execution.compute()
                raise Broken("builds", "an execution succeeded although its outputs were too short")
        else:
            execution.compute(self._made.get(step.burst))  # type: ignore[arg-type]

    def _start_late(self, execution: Bind, write: Write) -> None:
        """A pipe stands in for the fence. A driver may refuse it, but must not compute before it is ready."""
        fence, signal = os.pipe()

        def release() -> None:
            self._write(write)
            os.write(signal, b"1")

        timer = threading.Timer(LATE_SECONDS, release)
        timer.start()
        try:
            with _tolerated(True), self._runtime.event_from_fence(fence) as event:
                self._made[execution].start([event]).wait()
        finally:
            timer.join()
            os.close(fence)
            os.close(signal)

    def _finish(self, step: Finish) -> None:
        bind = step.execution
        execution, buffers, sample = self._made[bind], self._made[bind.buffers], self._holding[bind.buffers]
        is_short = bind.buffers.place is Place.SHORT
        if bind in self._events:
            with self._events.pop(bind) as event:
                event.wait()
        if bind.timed:
            hardware, driver = (
                execution.duration_ns(kind) for kind in (Duration.ON_HARDWARE, Duration.IN_DRIVER)
            )
            if hardware is not None and driver is not None and hardware > driver:
                raise Broken("agrees", f"it took {hardware} ns on the hardware, but only {driver} ns in all")
        if not (is_short or sample.has_fixed_outputs) and self._runtime.has("Execution_getOutputOperandRank"):
            for position in specified(sample.case):
                if (shape := execution.output_shape(position)) != (wanted := sample.expected[position].shape):
                    raise Broken("agrees", f"output {position} has the shape {shape}, not {wanted}")
        if is_short:
            self._inspector.guards(buffers)
        else:
            self._inspector.results(buffers, sample, step.check)
        if weights := self._weights.get(bind.compilation.model):
            self._inspector.guards(weights, "constant")

    def _free(self, step: Free) -> None:
        self._made.pop(step.made).close()
        if step.made in self._weights:
            self._weights.pop(step.made).close()

    def _repeat(self, step: Repeat) -> None:
        for _ in range(step.times):
            self.perform(step.steps)

    def _watch(self, step: Watch) -> None:
        def repeat(times: int) -> None:
            for _ in range(times):
                self._supported.clear()  # a support query may be what leaks
                self.perform(step.steps)
            self._inspector.settle()

        if step.steps and (problem := usage.leak(repeat, self._runtime.remote)):
            raise Broken("frees", problem)

    def _together(self, step: Together) -> None:
        def work(steps: Iterable[Step]) -> None:
            try:
                self.perform(steps)
            except threading.BrokenBarrierError:
                pass  # another thread has failed
            except BaseException:
                meeting.abort()
                raise

        self._meeting = meeting = threading.Barrier(len(step.threads))
        try:
            with ThreadPoolExecutor(len(step.threads)) as pool:
                list(pool.map(work, step.threads))
        finally:
            self._meeting = None


_DOERS: dict[type, Any] = {
    Build: Performer._build,
    Compile: Performer._compile,
    OpenBurst: Performer._open_burst,
    Allocate: Performer._allocate,
    Write: Performer._write,
    Bind: Performer._bind,
    Start: Performer._start,
    Finish: Performer._finish,
    Free: Performer._free,
    Repeat: Performer._repeat,
    Watch: Performer._watch,
    Together: Performer._together,
}


@contextmanager
def _tolerated(may_fail: bool) -> Iterator[None]:
    try:
        yield
    except DriverError:
        if may_fail:
            raise Unavailable from None
        raise
