"""Finds the fastest options with which a model passes `verify` on a driver."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from nnapi_py import DriverError, DriverLostError

from ..agreement import INVOCATIONS
from ..engine.delegates import DriverDelegate
from ..engine.errors import NothingDelegatedWarning
from ..engine.nnapi_driver import REFERENCE_DEVICE
from ..engine.report import Report
from ..engine.settings import MadeFor, settings_document, storable_options
from ..graph import ModelFile
from ..graph.model_file import Source
from .failures import describe_failure
from .system_delegate import reconnected, system_delegate
from .timing import Latency, Schedule, remote_of, time_cpu, time_runs
from .verification import Verification
from .verify import verify
from .workarounds import work_around
from .workload import Entry, Progress, Workload

SCHEDULE = Schedule(num_runs=20, max_secs=2.0)
#: A change is kept only if it leaves this share of the time, or less. A smaller gain may be noise.
GAIN = 0.95
#: The same for all devices together, which often comes to the fastest one again, with the choice left open.
UNNAMED_GAIN = 0.75
_PREFERENCES = {
    "nnapi": ("fast_single_answer", "sustained_speed"),
    "neuron": ("fast_single_answer", "sustained_speed", "turbo_boost"),
}
#: In how many groups, smallest first, partitions are tried on the CPU.
_PARTITION_GROUPS = 8


@dataclass
class Candidate:
    """One configuration that was tried."""

    description: str
    delegate: DriverDelegate
    #: None if it was not verified, because it was no faster than one that had been.
    passed: bool | None = None
    #: Why it did not pass, or could not be timed.
    problem: str = ""
    #: The largest relative L2 error of any output.
    error: float | None = None
    latency: Latency | None = None
    report: Report | None = None

    def to_json(self) -> dict[str, Any]:
        shown = {name: getattr(self, name) for name in ("description", "passed", "problem", "error")}
        return shown | {"latency_ms": self.latency and self.latency._asdict()}


@dataclass
class Tuning:
    """What `tune` tried. If no candidate passes, there is no `best` and there are no `settings`."""

    entry: Entry
    candidates: list[Candidate]
    best: Candidate | None
    #: JSON data, for a delegate's `settings` or for a file.
    settings: dict[str, Any] | None
    #: TFLite alone, with XNNPACK. It is not timed beside a remote driver, whose CPU is another.
    cpu_latency: Latency | None = None
    #: The name of the connection to a remote driver. Its times are by the device's clock.
    remote: str | None = None

    @property
    def cpu_wins(self) -> bool:
        """Whether TFLite's own kernels are faster than the best candidate."""
        ours = self.best and self.best.latency
        return bool(ours and self.cpu_latency and self.cpu_latency.p50 < ours.p50)

    def to_json(self) -> dict[str, Any]:
        return {
            "candidates": [candidate.to_json() for candidate in self.candidates],
            "best": self.best and self.best.to_json(),
            "settings": self.settings,
            "cpu_latency_ms": self.cpu_latency and self.cpu_latency._asdict(),
            "cpu_wins": self.cpu_wins,
            "remote": self.remote,
        }


def tune(
    model: Source | ModelFile | Workload,
    delegate: DriverDelegate | None = None,
    *,
    inputs: Any = (),
    signature: str | None = None,
    shapes: Mapping[Any, Sequence[int]] | None = None,
    seed: int = 0,
    fixed: Collection[str] = (),
    schedule: Schedule = SCHEDULE,
    num_threads: int = 1,
    progress: Progress = lambda done, total: None,
    **checks: Any,
) -> Tuning:
    """Work around the nodes that a driver gets wrong, and time devices and options among what then passes.

    delegate: by default an `NnapiDelegate` on the system's driver. The options that it was given stay.
    fixed: the names of more options that must keep their values, such as "allow_fp16".
    num_threads: for the CPU's run.
    checks: keywords of `verify`, such as `max_error` and `reference`.
    """
    if not isinstance(model, Workload):
        model = Workload(
            Entry(model, signature, shapes), inputs, invocations=INVOCATIONS, seed=seed, folders=True
        )
    delegate = system_delegate() if delegate is None else delegate
    if not isinstance(delegate, DriverDelegate) or delegate.runtime is None:
        raise ValueError("tune needs an NnapiDelegate or a NeuronDelegate that has a driver")
    made_for, remote = MadeFor.of(model.entry.file.data, delegate.runtime), remote_of(delegate)
    search = _Search(model, {*fixed, *_changed_options(delegate)}, schedule, checks, progress)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NothingDelegatedWarning)
        best = search.run(delegate)
    settings = None
    if best:
        backend, changed = delegate.report.backend, _changed_options(best.delegate)
        stored = {name: changed[name] for name in storable_options(backend) if name in changed}
        settings = settings_document(stored, backend, made_for)
    cpu_latency = None if remote else time_cpu(model, schedule, num_threads)[0]
    return Tuning(
        model.entry, search.candidates, best, settings, cpu_latency, remote.name if remote else None
    )


def _changed_options(delegate: DriverDelegate) -> dict[str, Any]:
    values = ((field, getattr(delegate.options, field.name)) for field in fields(delegate.options))
    return {field.name: value for field, value in values if value not in (field.default, frozenset())}


class _Search:
    """Verifies and times each device at each precision, then changes one option at a time on the fastest."""

    def __init__(
        self,
        workload: Workload,
        fixed: set[str],
        schedule: Schedule,
        checks: dict[str, Any],
        progress: Progress,
    ) -> None:
        self._workload, self._fixed, self._schedule = workload, fixed, schedule
        self._checks, self._progress = checks, progress
        self.candidates: list[Candidate] = []
        # Settings hold for a whole model, so its other signatures must pass too.
        entry = workload.entry
        names = {found.subgraph: name for name, found in entry.graph.signatures.items()}
        self._others = [
            Workload(Entry(entry.file, name), invocations=INVOCATIONS)
            for i, name in names.items()
            if i != entry.index
        ]

    def run(self, delegate: DriverDelegate) -> Candidate | None:
        best = None
        precisions = [delegate.options.allow_fp16] if "allow_fp16" in self._fixed else [False, True]
        for fp16, device in itertools.product(precisions, self._devices(delegate)):
            changed = reconnected(delegate).replace(accelerator_name=device, allow_fp16=fp16)
            candidate = self._add((device or "the default devices") + ", fp16" * fp16, changed)
            self._repair(candidate)
            if candidate.passed and self._time(candidate) and (best is None or self._beats(candidate, best)):
                best = candidate
            delegate = reconnected(delegate)
        if best is None:
            return None
        for description, options in self._changes(best):
            options["skip_nodes"] = {*options.get("skip_nodes", ()), *best.delegate.options.skip_nodes}
            candidate = self._add(
                f"{best.description}, {description}", reconnected(best.delegate).replace(**options)
            )
            if self._time(candidate) and self._beats(candidate, best):
                self._record(candidate, [self._verify(each, candidate.delegate) for each in self._workloads])
                best = candidate if candidate.passed else best
        return best

    @property
    def _workloads(self) -> list[Workload]:
        return [self._workload, *self._others]

    def _devices(self, delegate: DriverDelegate) -> list[str | None]:
        """Each accelerator by itself, and then all together."""
        if "accelerator_name" in self._fixed or not (
            delegate.runtime and delegate.runtime.has("Device_getName")
        ):
            return [delegate.options.accelerator_name]
        names = [device.name for device in delegate.runtime.devices if device.name != REFERENCE_DEVICE]
        return [*names] if len(names) == 1 else [*names, None]

    def _changes(self, start: Candidate) -> Iterator[tuple[str, dict[str, Any]]]:
        """The options to try, each on the best candidate so far."""
        backend, entry = start.delegate.report.backend, self._workload.entry
        if "execution_preference" not in self._fixed:
            others = (
                p for p in _PREFERENCES[backend] if p != vars(start.delegate.options)["execution_preference"]
            )
            yield from ((preference, {"execution_preference": preference}) for preference in others)
        if backend == "nnapi" and "use_burst_computation" not in self._fixed:
            yield "bursts", {"use_burst_computation": True}
            yield "no bursts", {"use_burst_computation": False}
        # A remote device's CPU can't be timed, so what a partition saves there is not known.
        if start.report and not (remote_of(start.delegate) or start.delegate.options.require_full_delegation):
            partitions = start.report.subgraph(entry.index).partitions
            smaller = sorted(range(len(partitions)), key=lambda number: len(partitions[number].nodes))[:-1]
            for group in filter(len, np.array_split(smaller, _PARTITION_GROUPS)):
                nodes = {(entry.index, node) for number in group for node in partitions[number].nodes}
                which = f"partition {group[0]}" if len(group) == 1 else f"{len(group)} partitions"
                yield f"{which} on the CPU", {"skip_nodes": nodes}

    def _add(self, description: str, delegate: DriverDelegate) -> Candidate:
        self._progress(len(self.candidates), 0)
        self.candidates.append(Candidate(description, delegate))
        return self.candidates[-1]

    def _verify(self, workload: Workload, delegate: DriverDelegate) -> Verification:
        shared = {
            name: value for name, value in self._checks.items() if name not in ("reference", "comparator")
        }
        return verify(
            workload, reconnected(delegate), **self._checks if workload is self._workload else shared
        )

    def _repair(self, candidate: Candidate) -> None:
        results = []
        for workload in self._workloads:
            candidate.delegate, result = work_around(workload, candidate.delegate, self._verify)
            results.append(result)
        self._record(candidate, results)

    def _record(self, candidate: Candidate, results: list[Verification]) -> None:
        # Another signature may be left wholly on the CPU, but the one that is being tuned may not.
        wrong = [r for r in results if not r.passed and (r is results[0] or r.outputs or r.instability)]
        candidate.passed, candidate.problem = not wrong, wrong[0].verdict if wrong else ""
        candidate.error = max((output.error for output in results[0].outputs), default=None)
        candidate.report = results[0].explanation.report

    def _time(self, candidate: Candidate) -> bool:
        remote = remote_of(candidate.delegate)
        try:
            with self._workload.entry.session(candidate.delegate) as session:
                session.run(*self._workload.runs[0])
                times, candidate.report = time_runs(session.invoke, self._schedule, remote), session.report
        except (DriverError, DriverLostError) as error:
            candidate.passed, candidate.problem = False, describe_failure(error)
            return False
        candidate.latency = Latency.of([each.device if remote else each.total for each in times])
        return True

    def _beats(self, candidate: Candidate, best: Candidate) -> bool:
        assert candidate.latency and best.latency and candidate.report and best.report  # noqa: PT018
        ours, theirs = (
            len(each.subgraph(self._workload.entry.index).refused) for each in (candidate.report, best.report)
        )
        if remote_of(best.delegate) and ours != theirs:  # the time of the nodes on its CPU is not known
            return ours < theirs
        unnamed = best.delegate.options.accelerator_name and not candidate.delegate.options.accelerator_name
        gain = UNNAMED_GAIN if unnamed else GAIN
        return (
            candidate.latency.p50 < gain * best.latency.p50
            and candidate.latency.min < gain * best.latency.min
        )
