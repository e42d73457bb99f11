"""Times a model's start and its inferences on a delegate, and on TFLite's CPU kernels."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..engine.delegates import DriverDelegate
from ..engine.options import NO_DRIVER
from ..engine.report import Report
from ..framework import SimpleDelegate
from ..graph import ModelFile
from ..graph.model_file import Source
from .explain import explain
from .system_delegate import system_delegate
from .timing import Latency, Schedule, remote_of, time_cpu, time_runs, timed
from .workload import Entry, Progress, Workload

#: The partitions' times come from runs of their own, since measuring slows a driver down.
_MEASURED_RUNS = 10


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
    """Times in milliseconds. A start lasts until the model is ready, and a warm one finds a full cache.

    With a remote driver, the link's time is in `link_latency` and in no other figure.
    """

    entry: Entry
    report: Report
    cold_start_ms: float
    warm_start_ms: float
    first_inference_ms: float
    latency: Latency
    partitions: list[PartitionTime]
    #: TFLite alone on this machine, with XNNPACK. If it can't run the model, `cpu_problem` says why.
    cpu_latency: Latency | None = None
    cpu_problem: str = ""
    #: The name of the connection to a remote driver.
    remote: str | None = None
    #: The part of `latency` that a remote driver's calls took, by its device's clock.
    device_latency: Latency | None = None
    link_latency: Latency | None = None

    @property
    def on_stub(self) -> bool:
        """Whether the times are those of the stub's numpy kernels, and so say nothing about a device."""
        return self.report.driver == "stub"

    @property
    def uses_delegate(self) -> bool:
        """Whether the delegate computes anything. If not, `latency` is that of TFLite's own kernels."""
        return any(node.operations for subgraph in self.report.subgraphs for node in subgraph.nodes)

    def to_json(self) -> dict[str, Any]:
        latencies = ("latency", "cpu_latency", "device_latency", "link_latency")
        return self.report.to_json(self.entry.index) | {
            "on_stub": self.on_stub,
            "uses_delegate": self.uses_delegate,
            "remote": self.remote,
            "cold_start_ms": self.cold_start_ms,
            "warm_start_ms": self.warm_start_ms,
            "first_inference_ms": self.first_inference_ms,
            **{f"{name}_ms": (found := getattr(self, name)) and found._asdict() for name in latencies},
            "partition_times": [partition._asdict() for partition in self.partitions],
            "cpu_problem": self.cpu_problem,
        }


def bench(
    model: Source | ModelFile | Workload,
    delegate: SimpleDelegate | None = None,
    *,
    inputs: Sequence[Any] | Mapping[str, Any] = (),
    signature: str | None = None,
    shapes: Mapping[Any, Sequence[int]] | None = None,
    num_threads: int = 1,
    progress: Progress = lambda done, total: None,
    **schedule: Any,
) -> Benchmark:
    """Time a model on any delegate, by default an `NnapiDelegate` on the system's driver.

    inputs: arrays or files, in order or by name. With none they are random.
    num_threads: for the CPU's run.
    The other keywords are a `Schedule`'s.
    """
    workload = model if isinstance(model, Workload) else Workload(Entry(model, signature, shapes), inputs)
    entry, plan = workload.entry, Schedule(**schedule)
    delegate = system_delegate() if delegate is None else delegate
    remote = remote_of(delegate)
    with _with_empty_cache(entry, delegate) as cached:
        session, cold = timed(partial(entry.session, cached), remote)
        with session:
            _, first = timed(partial(session.run, *workload.runs[0]), remote)
        session, warm = timed(partial(entry.session, cached), remote)
        with session:
            session.run(*workload.runs[0])
            times = time_runs(
                session.invoke, plan._replace(warmup_runs=plan.warmup_runs - 1), remote, progress
            )
            report = session.report
        partitions = _partition_times(workload, cached, min(len(times), _MEASURED_RUNS), plan.max_secs)
    total, device, link = map(Latency.of, zip(*times))
    result = Benchmark(entry, report, cold.total, warm.total, first.total, total, partitions)
    result.cpu_latency, result.cpu_problem = time_cpu(workload, plan, num_threads)
    if remote:
        result.remote, result.device_latency, result.link_latency = remote.name, device, link
    return result


@contextmanager
def _with_empty_cache(entry: Entry, delegate: SimpleDelegate) -> Iterator[SimpleDelegate]:
    """The delegate with a temporary cache, after a dry plan has loaded our own modules."""
    if not isinstance(delegate, DriverDelegate):
        explain(entry, delegate)
        yield delegate
        return
    explain(entry, delegate.replace(driver=NO_DRIVER, cache_dir=None))
    parent = delegate.options.cache_dir and os.path.expanduser(delegate.options.cache_dir)
    if parent:
        os.makedirs(parent, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="nnapi-bench-", dir=parent) as folder:
        yield delegate.replace(cache_dir=folder, measure_timing=False)


def _partition_times(
    workload: Workload, delegate: SimpleDelegate, runs: int, seconds: float
) -> list[PartitionTime]:
    if not isinstance(delegate, DriverDelegate):
        return []
    with workload.entry.session(delegate.replace(measure_timing=True)) as session:
        session.run(*workload.runs[0])
        time_runs(session.invoke, Schedule(runs, 0, max_secs=seconds))
        report = session.report
    times = [
        PartitionTime(subgraph.index, number, len(partition.nodes), *map(_median_ms, zip(*partition.timings)))
        for subgraph in report.subgraphs
        for number, partition in enumerate(subgraph.partitions)
        if partition.timings
    ]
    # The time around a remote call is mostly the link's.
    return [each._replace(wall_ms=None) for each in times] if remote_of(delegate) else times


def _median_ms(nanoseconds: Iterable[int | None]) -> float | None:
    known = [value for value in nanoseconds if value is not None]
    return float(np.median(known)) / 1e6 if known else None
