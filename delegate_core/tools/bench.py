"""Times a model's start and its inferences on a delegate, and on TFLite's CPU kernels."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..agreement import run_interpreter
from ..engine.delegates import DriverDelegate, NnapiDelegate
from ..engine.options import NO_DRIVER
from ..engine.report import PartitionReport, Report
from ..engine.session import Session
from ..graph import ModelFile, write
from ..graph.model_file import Source
from ..runtimes import MissingRuntimeError, make_interpreter
from .workload import Entry, Progress, Workload

#: The partitions' times come from runs of their own, since measuring slows a driver down.
_MEASURED_RUNS = 10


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


class PartitionTime(NamedTuple):
    """A partition's median times in milliseconds: around the call, and as the driver reports them."""

    subgraph: int
    partition: int
    nodes: int
    wall_ms: float | None
    in_driver_ms: float | None
    on_hardware_ms: float | None


@dataclass
class Benchmark:
    """Times in milliseconds. A start lasts until the model is ready, and a warm one finds a full cache."""

    entry: Entry
    report: Report
    cold_start_ms: float
    warm_start_ms: float
    first_inference_ms: float
    latency: Latency
    partitions: list[PartitionTime]
    #: TFLite alone, with XNNPACK. If it can't run the model, `cpu_problem` says why.
    cpu_latency: Latency | None = None
    cpu_problem: str = ""

    @property
    def on_stub(self) -> bool:
        """Whether the times are those of the stub's numpy kernels, and so say nothing about a device."""
        return self.report.driver == "stub"

    def to_json(self) -> dict[str, Any]:
        return self.report.to_json(self.entry.index) | {
            "on_stub": self.on_stub,
            "cold_start_ms": self.cold_start_ms,
            "warm_start_ms": self.warm_start_ms,
            "first_inference_ms": self.first_inference_ms,
            "latency_ms": self.latency._asdict(),
            "partition_times": [partition._asdict() for partition in self.partitions],
            "cpu_latency_ms": self.cpu_latency and self.cpu_latency._asdict(),
            "cpu_problem": self.cpu_problem,
        }


def bench(
    model: Source | ModelFile | Workload,
    delegate: DriverDelegate | None = None,
    *,
    inputs: Sequence[Any] | Mapping[str, Any] = (),
    signature: str | None = None,
    shapes: Mapping[Any, Sequence[int]] | None = None,
    num_threads: int = 1,
    progress: Progress = lambda done, total: None,
    **schedule: Any,
) -> Benchmark:
    """Time a model on a delegate, by default `NnapiDelegate()`. The other keywords are a `Schedule`'s.

    inputs: arrays or files, in order or by name. With none they are random.
    num_threads: for the CPU's run.
    """
    workload = model if isinstance(model, Workload) else Workload(Entry(model, signature, shapes), inputs)
    entry, delegate, plan = workload.entry, delegate or NnapiDelegate(), Schedule(**schedule)
    # A dry plan loads our own modules, which would otherwise count against the cold start.
    delegate.replace(driver=NO_DRIVER, cache_dir=None).plan(entry.file, {entry.index: entry.shapes})
    parent = delegate.options.cache_dir and os.path.expanduser(delegate.options.cache_dir)
    if parent:
        os.makedirs(parent, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="nnapi-bench-", dir=parent) as folder:
        cached = delegate.replace(cache_dir=folder, measure_timing=False)
        session, cold = _start(workload, cached)
        with session:
            first = _time(session.invoke)
        session, warm = _start(workload, cached)
        with session:
            latency = _latency(session.invoke, plan, progress)
        measured = cached.replace(measure_timing=True)
        with _start(workload, measured)[0] as session:
            _latency(
                session.invoke,
                plan._replace(num_runs=min(latency.runs, _MEASURED_RUNS), min_secs=0),
                progress,
            )
    partitions = [
        _partition_time(subgraph.index, number, partition)
        for subgraph in measured.report.subgraphs
        for number, partition in enumerate(subgraph.partitions)
        if partition.timings
    ]
    result = Benchmark(entry, measured.report, cold, warm, first, latency, partitions)
    try:
        source = write(entry.as_primary()) if entry.index else entry.file.source
        interpreter = make_interpreter(source, kernels="xnnpack", num_threads=num_threads)
        run_interpreter(interpreter, workload.runs[:1])
        result.cpu_latency = _latency(interpreter.invoke, plan, progress)
    except (MissingRuntimeError, RuntimeError, ValueError) as error:
        result.cpu_problem = str(error).strip().partition("\n")[0]
    return result


def _time(step: Callable[[], object]) -> float:
    start = time.perf_counter_ns()
    step()
    return (time.perf_counter_ns() - start) / 1e6


def _start(workload: Workload, delegate: DriverDelegate) -> tuple[Session, float]:
    """A session with its inputs in place, and how long it took to open."""
    start = time.perf_counter_ns()
    session = workload.entry.session(delegate)
    elapsed = (time.perf_counter_ns() - start) / 1e6
    for position, array in enumerate(workload.runs[0]):
        session.inputs[position] = array
    return session, elapsed


def _latency(invoke: Callable[[], object], plan: Schedule, progress: Progress) -> Latency:
    for _ in range(plan.warmup_runs):
        invoke()
    times, start = [_time(invoke)], time.monotonic()
    while (elapsed := time.monotonic() - start) < plan.max_secs and (
        len(times) < plan.num_runs or elapsed < plan.min_secs
    ):
        progress(len(times), max(plan.num_runs, len(times) + 1))
        times.append(_time(invoke))
    p50, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
    return Latency(len(times), min(times), p50, p90, p99, max(times), sum(times) / len(times))


def _partition_time(subgraph: int, number: int, partition: PartitionReport) -> PartitionTime:
    return PartitionTime(subgraph, number, len(partition.nodes), *map(_median_ms, zip(*partition.timings)))


def _median_ms(nanoseconds: Iterable[int | None]) -> float | None:
    known = [value for value in nanoseconds if value is not None]
    return float(np.median(known)) / 1e6 if known else None
