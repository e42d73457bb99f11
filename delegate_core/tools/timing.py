"""Times inferences. With a remote driver, the device's own clock and the link's time are kept apart."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from nnapi_py.supervisor import call_in_child

from ..agreement import run_interpreter
from ..agreement.cpu import CANNOT_RUN
from ..engine.delegates import DriverDelegate
from ..framework import SimpleDelegate
from ..graph import write
from ..runtimes import MissingRuntimeError, make_interpreter
from .workload import Progress, Workload

if TYPE_CHECKING:
    from nnapi_py.remote import Remote

T = TypeVar("T")


class Schedule(NamedTuple):
    """After `warmup_runs`, runs go on until both `num_runs` and `min_secs` are reached, or `max_secs` is."""

    num_runs: int = 50
    warmup_runs: int = 1
    min_secs: float = 0.0
    max_secs: float = 10.0


class Latency(NamedTuple):
    """The times of some inferences, in milliseconds."""

    runs: int
    min: float
    p50: float
    p90: float
    p99: float
    max: float
    mean: float

    @classmethod
    def of(cls, times: Sequence[float]) -> Latency:
        p50, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
        return cls(len(times), min(times), p50, p90, p99, max(times), sum(times) / len(times))


class Elapsed(NamedTuple):
    """The milliseconds that one step took. With a driver in this process, only `total` is above 0."""

    #: All but the link's time.
    total: float
    #: Inside the driver's calls, by the remote device's clock.
    device: float
    link: float


def remote_of(delegate: SimpleDelegate) -> Remote | None:
    """The connection to a delegate's driver, if that is on another machine or in another process."""
    return delegate.runtime.remote if isinstance(delegate, DriverDelegate) and delegate.runtime else None


def timed(step: Callable[[], T], remote: Remote | None = None) -> tuple[T, Elapsed]:
    """What a step returns, and how long it took."""
    before = remote.usage if remote else None
    start = time.perf_counter_ns()
    result = step()
    wall = time.perf_counter_ns() - start
    if remote is None or before is None:
        return result, Elapsed(wall / 1e6, 0.0, 0.0)
    used = remote.usage - before
    return result, Elapsed((wall - used.link_ns) / 1e6, used.device_ns / 1e6, used.link_ns / 1e6)


def time_runs(
    invoke: Callable[[], object],
    schedule: Schedule,
    remote: Remote | None = None,
    progress: Progress = lambda done, total: None,
) -> list[Elapsed]:
    """The time of each run that a schedule asks for."""
    for _ in range(schedule.warmup_runs):
        invoke()
    times, start = [timed(invoke, remote)[1]], time.monotonic()
    while (elapsed := time.monotonic() - start) < schedule.max_secs and (
        len(times) < schedule.num_runs or elapsed < schedule.min_secs
    ):
        progress(len(times), max(schedule.num_runs, len(times) + 1))
        times.append(timed(invoke, remote)[1])
    return times


def time_cpu(workload: Workload, schedule: Schedule, num_threads: int) -> tuple[Latency | None, str]:
    """The latency of TFLite alone, with XNNPACK, or else why it can't run the model."""
    entry = workload.entry

    def measure() -> Latency:
        source = write(entry.as_primary()) if entry.index else entry.file.source
        interpreter = make_interpreter(source, kernels="xnnpack", num_threads=num_threads)
        run_interpreter(interpreter, workload.runs[:1])
        return Latency.of([each.total for each in time_runs(interpreter.invoke, schedule)])

    try:
        return call_in_child(measure), ""
    except (MissingRuntimeError, *CANNOT_RUN) as error:
        return None, str(error).strip().partition("\n")[0]
