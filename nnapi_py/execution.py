"""One computation of a compiled model, and the events and bursts that go with it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import as_buffer
from .codes import Duration
from .errors import DriverError, InputError
from .explain import Given, explain_buffer, explain_compute
from .handle import Handle
from .memory import Memory, memory_of
from .operands import has_known_shape, label
from .spec import DTYPES, Array, ModelSpec, Operand, Shape

if TYPE_CHECKING:
    from .runtime import Runtime

_NOT_MEASURED = 2**64 - 1


class Burst(Handle):
    """Lets a driver keep its state between executions of one compilation, which lowers their latency."""


class Event(Handle):
    """Work in flight, or a sync fence. It holds the work's buffers, and closing or dropping it waits."""

    def __init__(
        self, runtime: Runtime, raw: Any, *pinned: Any, explain: Callable[[int], str] | None = None
    ) -> None:
        calls = runtime.calls
        super().__init__(runtime, raw, partial(_wait_and_free, calls.Event_wait, calls.Event_free), *pinned)
        self._explain = explain
        self._is_done = False
        self._watcher: threading.Thread | None = None

    def wait(self) -> None:
        """Block until the work is done, and raise if it failed."""
        code = self._calls.Event_wait(self.ptr)
        self._is_done = True
        if code:
            raise self._calls.api.error("Event_wait", code, self._explain(code) if self._explain else "")

    def done(self) -> bool:
        """Whether `wait` would return at once, with a result or an error. It does not block.

        NNAPI can't be asked this, so the first call starts a thread that waits, and gives it a millisecond.
        """
        if self._is_done:
            return True
        if self._watcher is None:
            self._watcher = threading.Thread(target=self._calls.Event_wait, args=[self.ptr], daemon=True)
            self._watcher.start()
            self._watcher.join(0.001)
        return not self._watcher.is_alive()

    def fence(self) -> int:
        """A new descriptor of the event's sync fence, for the caller to close. Not every event has one."""
        return self._calls.get("int", "Event_getSyncFenceFd", self.ptr)

    def close(self) -> None:
        if self._watcher is not None:
            self._watcher.join()
        super().close()
        self._explain = None


def _wait_and_free(wait: Callable[[Any], int], free: Callable[[Any], None], raw: Any) -> None:
    wait(raw)
    free(raw)


class Execution(Handle):
    """One computation, call by call. `Compilation.run` and `bind` cover the usual cases.

    A buffer is an array, a ctypes object or any other buffer, which is used in place; a `Memory` or a view of
    one; or None to omit the operand. It is kept alive as long as the execution.
    """

    _pad_to = 1

    def __init__(self, runtime: Runtime, compilation: Any, spec: ModelSpec) -> None:
        calls = runtime.calls
        raw = calls.get(f"{calls.api.prefix}Execution*", "Execution_create", compilation)
        #: By role and position. Neuron can set a buffer again, which lets go of the one before.
        self._lent: dict[tuple[str, int], Any] = {}
        super().__init__(runtime, raw, calls.Execution_free, compilation, self._lent)
        self._spec = spec
        self._buffers: dict[tuple[str, int], Given] = {}  # to explain a failure

    def set_input(
        self,
        index: int,
        buffer: Any,
        *,
        shape: Sequence[int] | None = None,
        offset: int = 0,
        length: int | None = None,
    ) -> None:
        """Give an input its buffer, or the `length` bytes of it at `offset`.

        Sizes that the model leaves unknown come from `shape`, or else from the array.
        """
        operand = self._operand(self._spec.inputs, index)
        is_whole_array = isinstance(buffer, np.ndarray) and not offset and length is None
        if shape is None and is_whole_array and operand and not has_known_shape(operand):
            shape = buffer.shape or (1,)
        self._set("Input", index, operand, buffer, shape, offset, length)

    def set_output(
        self,
        index: int,
        buffer: Any,
        *,
        shape: Sequence[int] | None = None,
        offset: int = 0,
        length: int | None = None,
    ) -> None:
        """Give an output its buffer. Where its shape is unknown, any buffer that is large enough will do."""
        self._set("Output", index, self._operand(self._spec.outputs, index), buffer, shape, offset, length)

    def _operand(self, indexes: list[int], index: int) -> Operand | None:
        return self._spec.operands[indexes[index]] if 0 <= index < len(indexes) else None

    def _set(
        self,
        role: str,
        index: int,
        operand: Operand | None,
        buffer: Any,
        shape: Sequence[int] | None,
        offset: int,
        length: int | None,
    ) -> None:
        """Lend a buffer: by memory where possible, else by pointer."""
        ffi, name = self._calls.ffi, label(role.lower(), index, operand)
        array, memory = None, None
        if isinstance(buffer, Memory) and buffer.registered:
            memory, length = buffer, _checked_length(buffer.size, offset, length, name)
            if role == "Output" and memory.region and not memory.region.writable:
                raise InputError(f"{name} is read-only")
        elif buffer is None:
            length = 0
        else:
            whole = buffer.view() if isinstance(buffer, Memory) else buffer
            array = _part(whole, operand, offset, length, name, writable=role == "Output")
            length = array.nbytes
            memory, offset = memory_of(array, self.runtime) or (None, 0)
        held = self._lent  # before the pointer, so that a close in between is noticed
        operand_type, _sizes = self._c_type(operand, shape)
        if memory is None:
            call, lent = f"Execution_set{role}", ffi.from_buffer(array) if length else ffi.NULL
            place: tuple[int, ...] = (length,)
        else:
            call, lent = f"Execution_set{role}FromMemory", self.runtime.pointer_of(memory)
            padded = length + -length % self._pad_to
            place = memory.lead + offset, padded if offset + padded <= memory.size else length
        code = getattr(self._calls, call)(self.ptr, index, operand_type, lent, *place)
        given = Given(length, array, None if shape is None else tuple(shape), memory is None and not length)
        if code:
            del lent, held
            result = next((known.name for known in self._calls.api.results if known == code), "")
            raise self._calls.api.error(call, code, explain_buffer(name, operand, given, call, result))
        held[role, index] = lent
        self._note_buffer(role, index, lent if memory is None else None, length)
        self._buffers[role.lower(), index] = given

    def _note_buffer(self, role: str, index: int, pointer: Any, length: int) -> None:
        """Called once a buffer is set. `pointer` is None for one that went as part of a memory."""

    def _c_type(self, operand: Operand | None, shape: Sequence[int] | None) -> tuple[Any, Any]:
        """The OperandType argument that supplies `shape`, and the sizes that it points to."""
        if operand is None or shape is None:
            return self._calls.ffi.NULL, None
        ffi = self._calls.ffi
        sizes = ffi.new("uint32_t[]", tuple(shape)) if len(shape) else ffi.NULL
        return [(operand.type, len(shape), sizes, operand.scale, operand.zero_point)], sizes

    def set_timeout(self, nanoseconds: int) -> None:
        """Let the driver give up after this long. The compilation must be for exactly one device."""
        self._calls("Execution_setTimeout", self.ptr, nanoseconds)

    def set_loop_timeout(self, nanoseconds: int) -> None:
        """Stop a WHILE after this long."""
        self._calls("Execution_setLoopTimeout", self.ptr, nanoseconds)

    def set_measure_timing(self, measure: bool = True) -> None:
        """Have the driver time its work, for `duration_ns`. The compilation must be for one device."""
        self._calls("Execution_setMeasureTiming", self.ptr, measure)

    def set_reusable(self, reusable: bool = True) -> None:
        """Allow more than one computation on the same buffers."""
        self._calls("Execution_setReusable", self.ptr, reusable)

    def enable_padding(self, enable: bool = True) -> None:
        """Allow buffers that are longer than their operands. Call it before setting any."""
        self._calls("Execution_enableInputAndOutputPadding", self.ptr, enable)

    def pad_buffers(self, multiple: int) -> None:
        """Round up the length of each buffer in a `Memory` to this `multiple`, where the runtime allows.

        A driver may then overwrite the bytes up to there, and can spare a copy. Call it before setting any.
        """
        if self._calls.has("Execution_enableInputAndOutputPadding"):
            self.enable_padding()
            self._pad_to = multiple

    def add_extension_attribute(self, extension: str, code: int, data: bytes) -> None:
        """Pass a vendor's own setting."""
        data = bytes(data)
        self._calls(
            "Execution_addExtensionAttribute", self._pin(data), extension.encode(), code, data, len(data)
        )

    def compute(self, burst: Burst | None = None) -> None:
        """Compute and wait. Other Python threads run meanwhile."""
        in_use = list(self._lent.values())  # whatever other threads set meanwhile
        code = self.prepare(burst)()
        del in_use
        if code:
            raise self.compute_error(code, burst)

    def prepare(self, burst: Burst | None = None) -> Callable[[], int]:
        """The bare call behind `compute`. It keeps the execution alive, and returns the result code."""
        calls = self._calls
        if burst is not None:
            return partial(calls.Execution_burstCompute, self.ptr, self.runtime.pointer_of(burst))
        if calls.has("Execution_compute"):
            return partial(calls.Execution_compute, self.ptr)
        return self._start_and_wait

    def _start_and_wait(self) -> int:
        with self.start() as event:
            event.wait()
        return 0

    def compute_error(self, code: int, burst: Burst | None = None) -> DriverError:
        """The explained error for a result of the call from `prepare`."""
        call = "Execution_compute" if burst is None else "Execution_burstCompute"
        return self._calls.api.error(call, code, self._explainer()(code))

    def _explainer(self) -> Callable[[int], str]:
        return partial(explain_compute, self.runtime, self._spec, self._buffers)

    def start(self, after: Iterable[Event] | None = None, *, timeout_ns: int = 0) -> Event:
        """Start computing and return at once.

        With `after`, even an empty list, the execution is fenced: it begins when those events complete, and
        from then on may take `timeout_ns`.
        """
        calls = self._calls
        awaited = [self.runtime.pointer_of(event) for event in after or ()]
        if after is None and not timeout_ns and calls.has("Execution_startCompute"):
            call, arguments = "Execution_startCompute", []
        else:
            call = "Execution_startComputeWithDependencies"
            arguments = [awaited or calls.ffi.NULL, len(awaited), timeout_ns]
        in_use = list(self._lent.values())
        share, event = self.ptr, calls.ffi.new(f"{calls.api.prefix}Event**")
        if code := getattr(calls, call)(share, *arguments, event):
            del share, in_use
            raise calls.api.error(call, code, self._explainer()(code))
        return Event(self.runtime, event[0], share, *awaited, in_use, explain=self._explainer())

    def output_shape(self, index: int) -> Shape:
        """An output's shape after computing. If its buffer was too small, the shape that it needs."""
        rank = self._shape_query("Execution_getOutputOperandRank", index, 1)[0]
        return tuple(self._shape_query("Execution_getOutputOperandDimensions", index, rank)) if rank else ()

    def _shape_query(self, call: str, index: int, count: int) -> Any:
        answer = self._calls.ffi.new("uint32_t[]", count)
        code = getattr(self._calls, call)(self.ptr, index, answer)
        if code and code != self._calls.api.results["OUTPUT_INSUFFICIENT_SIZE"]:
            raise self._calls.api.error(call, code)
        return answer

    def duration_ns(self, kind: Duration = Duration.ON_HARDWARE) -> int | None:
        """How long the computation took, after `set_measure_timing`. None if the driver can't tell."""
        duration = self._calls.get("uint64_t", "Execution_getDuration", self.ptr, kind)
        return None if duration == _NOT_MEASURED else duration

    def close(self) -> None:
        super().close()
        self._spec, self._buffers, self._lent = ModelSpec(), {}, {}


def _checked_length(size: int, offset: int, length: int | None, name: str) -> int:
    length = size - offset if length is None else length
    if not 0 <= offset <= offset + length <= size:
        raise InputError(f"{name} can't be {length} bytes at offset {offset} of a buffer of {size} bytes")
    return length


def _part(
    buffer: Any, operand: Operand | None, offset: int, length: int | None, name: str, writable: bool
) -> Array:
    """The part of `buffer` to lend. It must have the operand's dtype, or be plain bytes."""
    array = as_buffer(buffer, name, writable=writable)
    dtype = DTYPES.get(operand.type) if operand else None
    if dtype is not None and array.dtype != dtype and array.dtype != np.uint8:
        raise InputError(f"{name} must be {dtype}, not {array.dtype}")
    if not offset and length is None:
        return array
    length = _checked_length(array.nbytes, offset, length, name)
    return array.reshape(-1).view(np.uint8)[offset : offset + length]
