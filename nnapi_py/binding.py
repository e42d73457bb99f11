"""A compilation tied to its buffers, for computing again and again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from .codes import Duration
from .execution import Burst, Event, Execution
from .handle import Closable
from .spec import Shape


class _Executions:
    """Makes a new execution for each computation, where the runtime can't reuse one."""

    def __init__(self, create: Callable[[], Execution], burst: Burst | None, reusable: bool) -> None:
        self.create, self.burst, self.reusable = create, burst, reusable
        self.latest = create()  # now, so that a wrong buffer is reported by `bind`
        self._spent = False

    def take(self) -> Execution:
        if self._spent:
            self.latest = self.create()
        self._spent = not self.reusable
        return self.latest

    def compute(self) -> int:
        return self.take().prepare(self.burst)()


def _fail() -> int:
    """Stands in for the computation of a closed binding, so that `invoke` goes on to find out why."""
    return -1


class Binding(Closable):
    """What `Compilation.bind` returns: write the inputs in place, `invoke`, and read the outputs in place.

    It has one set of buffers, so it serves one computation at a time.
    """

    def __init__(self, create: Callable[[], Execution], burst: Burst | None, reusable: bool) -> None:
        super().__init__()
        executions = _Executions(create, burst, reusable)
        self._executions: _Executions | None = executions
        self._library = executions.latest.runtime.library
        self._compute: Callable[[], int] = (
            executions.latest.prepare(burst) if reusable else partial(self._library.batch, executions.compute)
        )

    def invoke(self) -> None:
        """Compute and wait."""
        if code := self._compute():
            raise self.execution.compute_error(code, self._open().burst)

    def submit(self, after: Iterable[Event] | None = None) -> Event:
        """Start computing, once any events in `after` complete. Wait for it before touching the buffers."""
        executions, events = self._open(), None if after is None else list(after)
        return self._library.batch(lambda: executions.take().start(events))

    @property
    def execution(self) -> Execution:
        """The execution of the latest computation."""
        return self._open().latest

    def output_shape(self, index: int) -> Shape:
        """An output's shape in the latest computation."""
        return self.execution.output_shape(index)

    def duration_ns(self, kind: Duration = Duration.ON_HARDWARE) -> int | None:
        """How long the latest computation took, if it was bound with `timing` and the driver measures."""
        return self.execution.duration_ns(kind)

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._executions is None

    def close(self) -> None:
        self._compute, self._executions = _fail, None

    def _open(self) -> _Executions:
        executions = self._executions
        if executions is None:
            raise self._closed_error()
        return executions
