"""What Neuron adds to an execution."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import nnapi_py
from nnapi_py.spec import ModelSpec, Operand

from .codes import CacheFlush

_MAX_MILLISECONDS = 2**16 - 1


class Execution(nnapi_py.Execution):
    """One computation. It can be repeated, and its buffers can't supply shapes.

    Buffers that go by pointer are set again before each computation, as Neuron's known clients do.
    """

    def __init__(self, runtime: nnapi_py.Runtime, compilation: Any, spec: ModelSpec) -> None:
        super().__init__(runtime, compilation, spec)
        #: By role and position, the call that sets a pointer again.
        self._pointers: dict[tuple[str, int], Callable[[], int]] = {}

    def _note_buffer(self, role: str, index: int, pointer: Any, length: int) -> None:
        if pointer is None:
            self._pointers.pop((role, index), None)
        else:
            call, null = getattr(self._calls, f"Execution_set{role}"), self._calls.ffi.NULL
            self._pointers[role, index] = partial(call, self.ptr, index, null, pointer, length)

    def prepare(self, burst: nnapi_py.Burst | None = None) -> Callable[[], int]:
        compute, pointers = super().prepare(burst), self._pointers
        return partial(self._library.batch, lambda: _call_each(pointers.values()) or compute())

    def start(self, after: Iterable[nnapi_py.Event] | None = None, *, timeout_ns: int = 0) -> nnapi_py.Event:
        if code := _call_each(self._pointers.values()):
            raise self.compute_error(code)
        return super().start(after, timeout_ns=timeout_ns)

    def close(self) -> None:
        super().close()
        self._pointers = {}

    def pad_buffers(self, multiple: int) -> None:
        self._pad_to = multiple

    def _c_type(self, operand: Operand | None, shape: Sequence[int] | None) -> tuple[Any, Any]:
        return self._calls.ffi.NULL, None

    def set_reusable(self, reusable: bool = True) -> None:
        """Does nothing: every Neuron execution is reusable."""

    def set_timeout(self, nanoseconds: int) -> None:
        """`set_abort_time`, rounded up to a millisecond and limited to the 65 seconds that it can express."""
        self.set_abort_time(min(-(-nanoseconds // 1_000_000), _MAX_MILLISECONDS))

    def set_abort_time(self, milliseconds: int) -> None:
        """Let the driver give up after this long."""
        self._calls("Execution_setAbortTime", self.ptr, milliseconds)

    def set_deadline(self, milliseconds: int) -> None:
        """Tell the driver how soon the result is wanted."""
        self._calls("Execution_setDeadline", self.ptr, milliseconds)

    def set_boost(self, boost: int) -> None:
        """Hint at a clock speed, from 0 (lowest) to 100 (highest)."""
        self._calls("Execution_setBoostHint", self.ptr, boost)

    def set_cache_flush(self, hint: CacheFlush) -> None:
        """Leave out cache maintenance for memory that the CPU does not touch. Call it before setting any."""
        self._calls("Execution_setCacheFlushHint", self.ptr, hint)


def _call_each(calls: Iterable[Callable[[], int]]) -> int:
    """The code of the first call that fails, or 0."""
    for call in list(calls):  # other threads may set buffers meanwhile
        if code := call():
            return code
    return 0
