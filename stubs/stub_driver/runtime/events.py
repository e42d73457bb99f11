"""The other ways to compute: in the background, after fences, and in a burst."""

from __future__ import annotations

import os
import select
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from . import shutdown
from .api import Api, Handle, Rejected, as_rejection, entry, require_buffer, resolve_all
from .compilation import Compilation
from .execution import Execution

_POLL_MS = 20


class Event(Handle):
    """A sync fence: a descriptor, owned by the event, that becomes readable."""

    kind = "Event"

    def __init__(self, api: Api, fence: int | None) -> None:
        self.api, self.fence = api, fence
        if fence is not None:
            weakref.finalize(
                self, os.close, fence
            ).atexit = False  # work that waits for it may outlast the handle

    @entry("Event_getSyncFenceFd")
    def get_fence(self, result: Any) -> None:
        result[0] = -1
        if self.fence is None:
            raise Rejected("BAD_DATA", "this event has no sync fence")
        result[0] = os.dup(self.fence)

    def is_ready(self, patience_ms: int = 0) -> bool:
        """Whether it has happened, after waiting that long at most."""
        assert self.fence is not None
        poll = select.poll()
        poll.register(self.fence, select.POLLIN)
        return bool(poll.poll(patience_ms))

    def join(self) -> Rejected | None:
        """Wait until it has happened, and give its failure if it has one."""
        epoch = shutdown.epoch
        while not self.is_ready(_POLL_MS):
            if epoch != shutdown.epoch:
                return Rejected("DEAD_OBJECT", "the process is ending")
        return None

    def wait(self) -> Rejected | None:
        """`join`, when the client itself waits."""
        return self.join()

    def release(self) -> None:
        self.wait()
        super().release()


class Computation(Event):
    """The event of an execution. As on Android, a fenced one is running until the client has waited."""

    def __init__(self, execution: Execution, *, fenced: bool) -> None:
        has_fence = fenced and execution.compilation.compiled.accelerated
        super().__init__(execution.api, os.eventfd(0) if has_fence else None)
        self.spec = execution.spec
        self._fenced = execution if fenced else None
        self._finished = threading.Event()
        self._failure: Rejected | None = None
        self._worker: threading.Thread | None = None

    def start(self, execution: Execution, dependencies: Sequence[Event] = (), timeout_ns: int = 0) -> None:
        """Compute in another thread, after the dependencies."""

        def work() -> None:
            try:
                _join_all(dependencies)
                execution.run(timeout_ns)
            except BaseException as error:
                self._failure = as_rejection(error)
            self.finish(execution)

        self._worker = shutdown.start_worker(work)

    def finish(self, execution: Execution) -> None:
        """Signal the event and its fence."""
        if self._fenced is None:
            execution.state = "done"
        if self.fence is not None:
            os.eventfd_write(self.fence, 1)
        self._finished.set()

    def after_fork(self) -> None:
        if not self._finished.is_set():
            self._failure = Rejected("DEAD_OBJECT", "it was started before a fork, and goes on in the parent")
            self._finished = threading.Event()
            self._finished.set()

    def join(self) -> Rejected | None:
        self._finished.wait()
        return self._failure

    def wait(self) -> Rejected | None:
        failure = self.join()
        if self._worker:
            self._worker.join()  # so that it no longer holds the execution's memories
        execution, self._fenced = self._fenced, None
        if execution:
            execution.state = "done"
        return failure


def _join_all(dependencies: Sequence[Event]) -> None:
    """Android passes on the failure of a fence, but not that of an event without one."""
    for event in dependencies:
        if (failure := event.join()) and event.fence is not None:
            raise Rejected("OP_FAILED", f"a dependency failed: {failure.reason}")


@entry("Event_wait")
def wait(event: Event) -> None:
    if failure := event.wait():
        raise Rejected(failure.result, failure.reason)


@entry("Event_createFromSyncFenceFd")
def create_from_fence(api: Api, fd: int) -> Event:
    try:
        if fd > 0:
            return Event(api, os.dup(fd))
    except OSError as error:
        raise Rejected("BAD_DATA", f"descriptor {fd} can't be used: {error.strerror}") from None
    raise Rejected("BAD_DATA", f"descriptor {fd} is not a sync fence")


@entry("Execution_startCompute")
def start_compute(execution: Execution) -> Event:
    event, attempt = Computation(execution, fenced=False), object()
    try:
        execution.begin(attempt)
        event.start(execution)
    except BaseException:
        if execution.started_by is attempt:
            execution.state = "done"
        raise
    return event


@entry("Execution_startComputeWithDependencies", nullable=("dependencies",))
def start_after(execution: Execution, handles: Any, count: int, timeout_ns: int) -> Event:
    require_buffer(handles, count)
    dependencies = resolve_all(execution.api.backend, "Event", handles, count)
    compilation, attempt = execution.compilation, object()
    try:
        execution.begin(attempt, fenced=True)
        if timeout_ns:
            compilation.require_one_device("a timeout")
        event = Computation(execution, fenced=True)
        # Where NNAPI may use its CPU, it computes before returning, so that failures come from this call.
        may_use_cpu = any(device.is_cpu for device in compilation.devices)
        if may_use_cpu and all(each.fence is None or each.is_ready() for each in dependencies):
            _join_all(dependencies)
            execution.run(timeout_ns)
            event.finish(execution)
        else:
            event.start(execution, dependencies, timeout_ns)
    except BaseException:
        if execution.started_by is attempt:
            execution.state = "done"
        raise
    return event


class Burst(Handle):
    """Runs one execution at a time, all of one compilation."""

    kind = "Burst"

    def __init__(self, compilation: Compilation) -> None:
        compilation.require_ready()
        self.api, self.compilation = compilation.api, compilation
        #: Holds the computation that is running, under the key "user".
        self.running: dict[str, object] = {}

    def after_fork(self) -> None:
        self.running.clear()


entry("Burst_create")(Burst)


@entry("Execution_burstCompute")
def burst_compute(execution: Execution, burst: Burst) -> None:
    if burst.compilation is not execution.compilation:
        raise Rejected("BAD_DATA", "the burst and the execution belong to different compilations")
    running, attempt = burst.running, object()
    try:
        if running.setdefault("user", attempt) is not attempt:
            raise Rejected("BAD_STATE", "the burst is running another execution")
        execution.compute()
    finally:  # with no call in it, Ctrl-C can't strike here
        if "user" in running and running["user"] is attempt:
            del running["user"]
