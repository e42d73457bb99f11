"""A model prepared for some devices, and the ways to run it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from enum import IntEnum, IntFlag
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from . import runner
from .arrays import coerce
from .binding import Binding
from .codes import CACHE_TOKEN_SIZE, Preference, Priority
from .errors import InputError
from .execution import Burst, Execution
from .explain import explain_model
from .handle import Handle
from .memory import Memory
from .spec import Array, ModelSpec, Operand

if TYPE_CHECKING:
    from .device import Device
    from .runtime import Runtime


def enum_value(kind: type[IntEnum] | type[IntFlag], value: int | str) -> int:
    """A number as it is, or the member of `kind` that a word such as "low_power" names."""
    if not isinstance(value, str):
        return value
    if value.upper() not in kind.__members__:
        raise ValueError(f"{value!r} is not one of {', '.join(kind.__members__).lower()}")
    return kind[value.upper()]


class Compilation(Handle):
    """A compiled model. `Model.compile` makes a finished one, and `Model.compilation` an unfinished one."""

    _preferences: type[IntEnum] = Preference
    _preference = 0

    def __init__(
        self, runtime: Runtime, raw: Any, model: Any, spec: ModelSpec, devices: Sequence[Device] = ()
    ) -> None:
        super().__init__(runtime, raw, runtime.calls.Compilation_free, model)
        self.devices = list(devices)
        #: The operands that `run` takes and returns.
        self.inputs: list[Operand] = [spec.operands[index] for index in spec.inputs]
        self.outputs: list[Operand] = [spec.operands[index] for index in spec.outputs]
        self._spec = spec
        self._output_sizes: dict[int, int] = {}  # for outputs of unknown shape: the most they have needed
        self._idle: list[runner.Stage | None] = []

    def set_preference(self, preference: int | str) -> None:
        """Tune for "low_power", "fast_single_answer" or "sustained_speed"."""
        number = enum_value(self._preferences, preference)
        self._calls("Compilation_setPreference", self.ptr, number)
        self._preference = number

    def set_priority(self, priority: int | str) -> None:
        """Rank it "low", "medium" or "high" among this application's work."""
        self._calls("Compilation_setPriority", self.ptr, enum_value(Priority, priority))

    def set_timeout(self, nanoseconds: int) -> None:
        """Let the driver give up compiling after this long. There must be exactly one device."""
        self._calls("Compilation_setTimeout", self.ptr, nanoseconds)

    def set_caching(self, directory: str | os.PathLike[str], token: bytes) -> None:
        """Let the driver keep its work in `directory`. It trusts the token to differ when the model does."""
        if not isinstance(token, (bytes, bytearray)) or len(token) != CACHE_TOKEN_SIZE:
            raise InputError(f"a cache token must be {CACHE_TOKEN_SIZE} bytes, such as a SHA-256 digest")
        lent = os.fsencode(directory), bytes(token)
        self._calls("Compilation_setCaching", self._pin(lent), *lent)

    def add_extension_attribute(self, extension: str, code: int, data: bytes) -> None:
        """Pass a vendor's own setting."""
        data = bytes(data)
        call = "Compilation_addExtensionAttribute"
        self._calls(call, self._pin(data), extension.encode(), code, data, len(data))

    def finish(self) -> None:
        """Compile."""
        if code := self._calls.Compilation_finish(self.ptr):
            explanation = explain_model(self.runtime, self._spec, code)
            if self._preference < 0:  # Android takes it, and fails only now
                explanation = f"{self._preference} is not a preference"
            raise self._calls.api.error("Compilation_finish", code, explanation)

    def input_alignment(self, index: int) -> int:
        """The alignment in bytes that the driver prefers for an input's buffer."""
        return self._calls.get("uint32_t", "Compilation_getPreferredMemoryAlignmentForInput", self.ptr, index)

    def output_alignment(self, index: int) -> int:
        """The alignment in bytes that the driver prefers for an output's buffer."""
        return self._calls.get(
            "uint32_t", "Compilation_getPreferredMemoryAlignmentForOutput", self.ptr, index
        )

    def input_padding(self, index: int) -> int:
        """The driver prefers an input's length to be a multiple of this."""
        return self._calls.get("uint32_t", "Compilation_getPreferredMemoryPaddingForInput", self.ptr, index)

    def output_padding(self, index: int) -> int:
        """The driver prefers an output's length to be a multiple of this."""
        return self._calls.get("uint32_t", "Compilation_getPreferredMemoryPaddingForOutput", self.ptr, index)

    def execution(self) -> Execution:
        """A new execution, with no buffers yet."""
        return self._execution_factory()()

    def _execution_factory(self) -> Callable[[], Execution]:
        """Makes executions, even after this handle is closed."""
        return partial(Execution, self.runtime, self.ptr, self._spec)

    @property
    def prefers_burst(self) -> bool:
        """Whether its devices are of feature levels 5 to 7, on which TFLite's delegate uses a burst."""
        if not (self.devices and self._calls.has("Burst_create")):
            return False
        return 5 <= min(self.runtime.feature_level, max(device.feature_level for device in self.devices)) <= 7

    def burst(self) -> Burst:
        """A new burst, for `Execution.compute` or `bind`."""
        raw = self._calls.get("ANeuralNetworksBurst*", "Burst_create", self.ptr)
        return Burst(self.runtime, raw, self._calls.Burst_free, self.ptr)

    def run(self, *arrays: Any) -> list[Array]:
        """Compute the outputs, as new arrays, from one array for each input. None omits an input.

        Arrays may have any layout, and any dtype that converts without loss. Threads may call this at the
        same time, and other threads run while the driver computes.
        """
        idle = self._idle
        try:
            stage = idle.pop()
        except IndexError:
            stage = runner.new_stage(self)
        if stage is None or len(arrays) != len(stage[0]):
            idle.append(stage)
            return runner.run_in_place(self, arrays, self._spec, self._output_sizes)
        slots, compute, results, execution = stage
        for index, buffer, shape, dtype, name in slots:
            array = arrays[index]
            if type(array) is not ndarray or array.dtype is not dtype or array.shape != shape:
                if array is None:
                    idle.append(stage)
                    return runner.run_in_place(self, arrays, self._spec, self._output_sizes)
                array = coerce(array, shape, dtype, name)
            buffer[...] = array
        if code := compute():
            raise execution.compute_error(code)
        outputs = []
        for result in results:  # before Python 3.12 a comprehension costs a call
            outputs.append(result.copy())
        idle.append(stage)
        return outputs

    def bind(
        self,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        *,
        burst: bool | Burst = False,
        timeout_ns: int | None = None,
        loop_timeout_ns: int | None = None,
        timing: bool = False,
        pad_to: int = 1,
    ) -> Binding:
        """Tie every input and output to a buffer that is used in place; see `Execution` for what one can be.

        Views of a `Memory` reach the driver with no copy. A timeout or `timing` needs a compilation for
        exactly one device. `pad_to` is for `Execution.pad_buffers`.
        """
        runner.check_count(self.inputs, inputs, "inputs")
        runner.check_count(self.outputs, outputs, "outputs")
        new_execution, reusable = self._execution_factory(), self.runtime.reuses_executions
        inputs, outputs = [_held(buffer) for buffer in inputs], [_held(buffer) for buffer in outputs]

        def create() -> Execution:
            execution = new_execution()
            if reusable:
                execution.set_reusable()
            if timeout_ns:
                execution.set_timeout(timeout_ns)
            if loop_timeout_ns:
                execution.set_loop_timeout(loop_timeout_ns)
            if timing:
                execution.set_measure_timing()
            if pad_to > 1:
                execution.pad_buffers(pad_to)
            for index, buffer in enumerate(inputs):
                execution.set_input(index, buffer)
            for index, buffer in enumerate(outputs):
                execution.set_output(index, buffer)
            return execution

        return self._library.batch(
            lambda: Binding(create, self.burst() if burst is True else burst or None, reusable)
        )

    def close(self) -> None:
        super().close()
        self._spec, self._idle = ModelSpec(), []


def _held(buffer: Any) -> Any:
    """A mapped memory as a view, which later executions can use even if the memory is closed by then."""
    return buffer.view() if isinstance(buffer, Memory) and buffer.region else buffer
