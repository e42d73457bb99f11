"""Executions: binding buffers, computing, and what can be asked afterwards."""

from __future__ import annotations

import threading
import time
from typing import Any

from nnapi_py.codes import Duration, Result
from nnapi_py.spec import Array, Extension, ModelSpec, Shape
from nnapi_py.table import Violation, byte_size, check_buffer, check_operand, check_result_size, merge_shapes

from .. import settings
from ..executor import DEFAULT_LOOP_TIMEOUT_NS, Cancelled, LoopTimeout
from ..faults import KernelFault, Overrun, Unwritten
from . import shutdown
from .api import Api, Handle, Rejected, entry, read_operand, require_buffer, require_length
from .arguments import Argument
from .call_faults import trigger
from .compilation import Compilation
from .memory import Memory, Role

MAX_LOOP_TIMEOUT_NS = 15_000_000_000
_NO_DURATION = 2**64 - 1
_SIDES = "input", "output"


class Execution(Handle):
    """Goes from "open" to "running" to "done", and back to "running" if it is reusable."""

    kind = "Execution"
    spec: ModelSpec

    def __init__(self, compilation: Compilation) -> None:
        compilation.require_ready()
        compilation.require_alive("execution")
        self.api, self.compilation, self.spec = compilation.api, compilation, compilation.spec
        self.state = "open"
        self.bound: dict[str, dict[int, Argument]] = {"input": {}, "output": {}}
        self.reusable = self.padded = self._measure = self._has_bound = False
        self.timeout_ns = 0
        self._loop_timeout_ns = DEFAULT_LOOP_TIMEOUT_NS
        self._attributes: set[Extension] = set()
        self._lock = threading.Lock()
        #: What the latest computation gave to `begin`.
        self.started_by: object = None
        #: After a computation: each output's shape and whether it fitted, and on success the time taken.
        self._results: list[tuple[Shape, bool]] | None = None
        self._duration_ns: int | None = None

    @entry("Execution_setInput", nullable=("type", "buffer"))
    def set_input(self, index: int, described: Any, buffer: Any, length: int) -> None:
        self._bind("input", index, described, length, pointer=buffer)

    @entry("Execution_setOutput", nullable=("type", "buffer"))
    def set_output(self, index: int, described: Any, buffer: Any, length: int) -> None:
        self._bind("output", index, described, length, pointer=buffer)

    @entry("Execution_setInputFromMemory", nullable=("type",))
    def set_input_from_memory(
        self, index: int, described: Any, memory: Memory, offset: int, length: int
    ) -> None:
        self._bind("input", index, described, length, memory=memory, offset=offset)

    @entry("Execution_setOutputFromMemory", nullable=("type",))
    def set_output_from_memory(
        self, index: int, described: Any, memory: Memory, offset: int, length: int
    ) -> None:
        self._bind("output", index, described, length, memory=memory, offset=offset)

    def _bind(
        self,
        side: str,
        index: int,
        described: Any,
        length: int,
        pointer: Any = None,
        memory: Memory | None = None,
        offset: int = 0,
    ) -> None:
        if memory is None:
            require_buffer(pointer, length)
        self.require_open()
        operand, output = self.compilation.operand(side, index), side == "output"
        try:
            shape = (
                self.given_shape(described, complete=not output and bool(pointer or memory))
                if described
                else None
            )
            check_buffer(operand, shape, None, output=output)
            if memory:
                length = memory.check_region(Role(self.compilation.address, side, index), offset, length)
                if memory.operand and shape and merge_shapes(memory.operand.shape, shape) is None:
                    raise Rejected(
                        "BAD_DATA", f"the memory holds a tensor of shape {list(memory.operand.shape)}"
                    )
            self.check_binding(side, index, length if memory else None)
            self._has_bound = True
            if memory is None:
                require_length(pointer, length, "the buffer")
            nbytes = length if pointer or memory else None
            shape = check_buffer(operand, shape, nbytes, output=output, padded=self.padded)
        except Violation as violation:
            raise Rejected("BAD_DATA", f"{side} {index}: {violation}") from None
        self.bound[side][index] = Argument(operand._replace(shape=shape), length, pointer, memory, offset)

    def given_shape(self, described: Any, complete: bool) -> Shape:
        """The shape in a `type` argument. Android checks the rest of it, and then ignores that."""
        given = read_operand(described)
        check_operand(given)
        if complete and not byte_size(given):
            raise Rejected(
                "BAD_DATA", f"an input's shape must be fully known, and {list(given.shape)} is not"
            )
        return given.shape

    def check_binding(self, side: str, index: int, region_length: int | None) -> None:
        if index in self.bound[side]:
            raise Rejected("BAD_STATE", f"{side} {index} is already set")

    @entry("Execution_enableInputAndOutputPadding")
    def enable_padding(self, enable: bool) -> None:
        self.require_open()
        if self._has_bound:
            raise Rejected("BAD_STATE", "padding must be chosen before any input or output is set")
        self.padded = bool(enable)

    @entry("Execution_setReusable")
    def set_reusable(self, reusable: bool) -> None:
        self.require_open()
        self.reusable = bool(reusable)

    @entry("Execution_setMeasureTiming")
    def set_measure_timing(self, measure: bool) -> None:
        self.compilation.require_one_device("timing")
        self.require_open()
        self._measure = bool(measure)

    @entry("Execution_setTimeout")
    def set_timeout(self, duration: int) -> None:
        self.compilation.require_one_device("a timeout")
        self.require_open()
        self.timeout_ns = duration

    @entry("Execution_setLoopTimeout")
    def set_loop_timeout(self, duration: int) -> None:
        self.require_open()
        self._loop_timeout_ns = min(duration, MAX_LOOP_TIMEOUT_NS)

    @entry("Execution_addExtensionAttribute", nullable=("data",))
    def add_attribute(self, name: Any, code: int, data: Any, length: int) -> None:
        require_buffer(data, length)
        self.compilation.require_one_device("an extension attribute")
        self.require_open()
        self.compilation.note_attribute(self._attributes, name, code)

    @entry("Execution_compute")
    def compute(self) -> None:
        attempt = object()
        try:
            self.begin(attempt)
            self.run()
        finally:  # with no call in it, Ctrl-C can't strike here
            if self.started_by is attempt:
                self.state = "done"

    def begin(self, attempt: object, *, fenced: bool = False) -> None:
        """Enter the running state, and note `attempt` as the reason. An incomplete request uses it up."""
        with self._lock:
            if self.state == "running" or (self.state == "done" and not self.reusable):
                raise Rejected("BAD_STATE", f"the execution is {self.state}, and not ready to compute again")
            self.state, self.started_by = "running", attempt
        self._results = self._duration_ns = None
        self.compilation.require_alive("execution")
        for side, indexes in zip(_SIDES, (self.spec.inputs, self.spec.outputs)):
            if len(self.bound[side]) < len(indexes):
                missing = min(set(range(len(indexes))) - set(self.bound[side]))
                raise Rejected("BAD_DATA", f"{side} {missing} was never set")
        if fenced and any(out.length and not byte_size(out.operand) for out in self.bound["output"].values()):
            raise Rejected("BAD_DATA", "a fenced execution needs the full shape of every output")

    def run(self, timeout_ns: int = 0) -> None:
        """Compute and write the outputs. `timeout_ns` is a limit besides the execution's own."""
        start, epoch = time.monotonic_ns(), shutdown.epoch
        limit = min(self.timeout_ns or timeout_ns, timeout_ns or self.timeout_ns)

        def cancelled() -> bool:
            return epoch != shutdown.epoch or 0 < limit < time.monotonic_ns() - start

        outputs = [self.bound["output"][position] for position in range(len(self.spec.outputs))]
        try:
            self._deliver(outputs, self._evaluate(outputs, cancelled))
            self._duration_ns = time.monotonic_ns() - start
        except Violation as violation:
            if violation.result != Result.OUTPUT_INSUFFICIENT_SIZE:
                self._results = None
            raise
        except LoopTimeout as error:
            raise Rejected("MISSED_DEADLINE_TRANSIENT", str(error)) from None
        except Cancelled:
            if epoch != shutdown.epoch:
                raise Rejected("DEAD_OBJECT", "the process is ending") from None
            raise Rejected("MISSED_DEADLINE_PERSISTENT", f"computing took more than {limit} ns") from None
        finally:
            for output in outputs:
                if output.memory:
                    output.memory.note_write(self._duration_ns is not None)

    def _evaluate(self, outputs: list[Argument], cancelled: Any) -> list[Array]:
        compiled = self.compilation.compiled
        if settings.planted and compiled.accelerated:
            trigger(("compute",), self.spec, cancelled)
        for position, output in enumerate(outputs):
            if not output.length:
                raise Rejected("OP_FAILED", f"output {position} is omitted, but an operation writes it")
        inputs = [self.bound["input"][position].read() for position in range(len(self.spec.inputs))]
        results = compiled.executor().run(inputs, loop_timeout_ns=self._loop_timeout_ns, cancelled=cancelled)
        if compiled.delay:
            time.sleep(compiled.delay)
        if cancelled():
            raise Cancelled
        return results

    def _deliver(self, outputs: list[Argument], results: list[Array]) -> None:
        pairs = list(enumerate(zip(outputs, results, strict=True)))
        for position, (output, result) in pairs:
            output.check_result(position, result.shape)
        for position, (output, result) in pairs:
            if result.nbytes <= output.length:
                output.write(result, self._output_faults(position) if settings.planted else [])
        self._results = [(result.shape, result.nbytes <= output.length) for _, (output, result) in pairs]
        for position, (output, result) in pairs:
            if result.nbytes > output.length:
                check_result_size(self.spec, position, result.shape, output.length)

    def _output_faults(self, position: int) -> list[KernelFault]:
        faults = (each.fault for each in settings.planted if isinstance(each.fault, Unwritten | Overrun))
        return [fault for fault in faults if self.compilation.compiled.strikes_output(fault, position)]

    @entry("Execution_getOutputOperandRank")
    def get_output_rank(self, index: int, rank: Any) -> None:
        shape, fitted = self._result(index)
        rank[0] = len(shape)
        _require_fitted(index, fitted)

    @entry("Execution_getOutputOperandDimensions")
    def get_output_dimensions(self, index: int, dimensions: Any) -> None:
        shape, fitted = self._result(index)
        if not shape:
            raise Rejected("BAD_DATA", f"output {index} is a scalar, so it has no dimensions")
        dimensions[0 : len(shape)] = shape
        _require_fitted(index, fitted)

    def _result(self, index: int) -> tuple[Shape, bool]:
        if self.state != "done" or self._results is None:
            raise Rejected("BAD_STATE", "the execution has not finished, or it has failed")
        self.compilation.operand("output", index)
        return self._results[index]

    @entry("Execution_getDuration")
    def get_duration(self, code: int, duration: Any) -> None:
        if code not in tuple(Duration):
            raise Rejected("BAD_DATA", f"{code} is not a kind of duration")
        duration[0] = _NO_DURATION
        if self.state != "done" or self._duration_ns is None or not self._measure:
            raise Rejected("BAD_STATE", "a duration needs an execution that asked for timing and succeeded")
        if self.compilation.compiled.accelerated:
            duration[0] = self._duration_ns

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        if self.state == "running":
            self.state = "done"

    def require_open(self) -> None:
        if self.state != "open":
            raise Rejected("BAD_STATE", "the execution has been started, so it can't be changed")

    def release(self) -> None:
        if self.state == "running":
            raise Rejected("BAD_STATE", "the execution is still running, so it is leaked and not freed")
        super().release()


def _require_fitted(index: int, fitted: bool) -> None:
    if not fitted:
        raise Rejected("OUTPUT_INSUFFICIENT_SIZE", f"output {index} did not fit in its buffer")


entry("Execution_create")(Execution)


@entry("getDefaultLoopTimeout")
def get_default_loop_timeout(api: Api) -> int:
    return DEFAULT_LOOP_TIMEOUT_NS


@entry("getMaximumLoopTimeout")
def get_maximum_loop_timeout(api: Api) -> int:
    return MAX_LOOP_TIMEOUT_NS
