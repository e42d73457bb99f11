"""Tries a row's cases on a driver, and turns what fails into findings."""

from __future__ import annotations

import math
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import product

from nnapi_py.codes import OperandCode
from nnapi_py.table import NNAPI

from .case import Broken, Case
from .folder import FindingsFolder
from .hosts import DriverHost, InProcess, NoChild, host_for
from .known import COMBINED, Known, read_known
from .results import Finding, Row
from .series import Made, Schedule, Series, given
from .settings import Settings
from .shrinking import Shrinker
from .target import DriverInfo, Target
from .variants import Variant, named_operations, variants

_QUICK_EXAMPLES = 3
#: An operation's types take turns up to these parts of their cases, so a run that ends early has seen all.
_PARTS = 0.1, 0.25, 0.5, 1
#: A row of given cases goes on after a finding, until it has this many.
_MOST_GIVEN = 10
#: Findings after these get a tenth of the time for shrinking, and no second try in a new process.
_CAREFUL_FINDINGS = 5
#: A trial that has failed in this many rows has a fault that is not about the operation, and is left out.
_ROWS_FOR_A_TRIAL = 3
#: How many of the latest cases are kept, for a failure that needs what ran before it, and their largest size.
_RECENT, _RECENT_BYTES = 24, 2**18


class Suite:
    """A driver that is ready to be tested. `operations` are those that the run will test, by default all."""

    def __init__(self, target: Target, settings: Settings, operations: Sequence[str] | None = None) -> None:
        self.target, self.settings, self._operations = target, settings, operations
        self.known = read_known(settings.known_failures) if settings.known_failures else []
        #: The entries of `known` that have matched a failure.
        self.matched: set[Known] = set()
        self.info = DriverInfo(target.backend)
        #: No case is started after this reading of `time.monotonic`.
        self.deadline = math.inf
        self._host: DriverHost = host_for(target, settings.tolerances, settings.timeout, settings.in_process)
        self._folder = FindingsFolder(target, settings)
        self._recent: deque[Case] = deque(maxlen=_RECENT)
        self._failed_trials: Counter[str] = Counter()
        self._maker = ThreadPoolExecutor(1, "nnapi-cases")

    def open(self) -> None:
        """Load the driver, in another process unless the settings or the platform forbid it.

        Raises `Broken` if that kills it.
        """
        if self._host.isolated:
            with suppress(NoChild):
                self.info = self._host.open()
                return
        self._host = host = InProcess(self.target, self.settings.tolerances, self.settings.timeout)
        host.before = lambda case: self._folder.note_running(case, self.info)
        self._folder.note_running(None, self.info)
        self.info = host.open()

    def close(self) -> None:
        """End the other process, or remove the record of the latest case."""
        self._host.close()
        self._folder.close()
        self._maker.shutdown()

    @property
    def isolated(self) -> bool:
        """Whether the driver is in another process."""
        return self._host.isolated

    @property
    def dropped_trials(self) -> list[str]:
        """The trials that are no longer tried, having failed in several rows."""
        counts = self._failed_trials.items() if not self.settings.keep_going else ()
        return [name for name, count in counts if name and count >= _ROWS_FOR_A_TRIAL]

    def check(self, case: Case) -> bool:
        """Raise `Broken` if the case breaks a property. Returns False if the device doesn't support it."""
        return self._host.check(case, self.settings.timeout)

    def operation(self, name: str, row: Row | None = None, share: float = 1) -> Row:
        """Valid models of one operation in each type, then invalid ones. A finding ends the row.

        Given a `row`, it goes on from there, until `share` of a full run's cases have been tried.
        """
        row, schedule = row or Row(named_operations([name])[0].name), self._schedule()
        for part, series in product(_PARTS, schedule.valid(row.name)):
            self._try(row, series, share * part)
        listed = variants([name], self.info.feature_level)
        if passing := [variant for variant in listed if variant.type.name in row.types]:
            for series in schedule.after_valid(row.name, passing):
                self._try(row, series, share)
        reason = "not supported" if listed else f"not in feature level {self.info.feature_level}"
        return self._explained(row, reason)

    def combined(
        self, name: str, choices: Sequence[Variant], row: Row | None = None, share: float = 1
    ) -> Row:
        """One of the rows "graphs", "lifetime" and "calls", with models made of `choices`."""
        row = row or Row(name)
        for series in self._schedule().combined(name, choices) if choices else ():
            self._try(row, series, share)
        return self._explained(row, "not supported" if choices else "no operation passed")

    def given(self, row: Row, cases: Sequence[Case], share: float = 1) -> Row:
        """These very cases. One that needs a higher feature level than the driver's is skipped."""
        self._try(row, given(cases), share)
        return self._explained(row, "not supported")

    def passing_variants(self) -> list[Variant]:
        """The operations and types in which a few models pass and none fails. It is a quick look."""
        schedule, passing = self._schedule(), []
        for code in named_operations():
            for variant, series in zip(variants([code], self.info.feature_level), schedule.valid(code.name)):
                cases = [made.case for made in map(series.make, range(_QUICK_EXAMPLES)) if made]
                with suppress(Broken):
                    passing += [variant] * any([self.check(case) for case in cases])  # noqa: C419
        return passing

    def finding(self, name: str, case: Case | None, broken: Broken, type: str = "") -> Finding:
        """Describe a failure, and save its files."""
        found = Finding(
            name, broken.property, broken.message, type, broken.call, broken.signal, broken.output
        )
        if case and case.mistake and broken.property != "rejects":
            found.message += f", on an invalid model: {case.mistake}"
        elif case and case.trials and broken.property == "survives":
            found.message += f", with {' or '.join(case.trials)}"
        if case and case.label:
            found.message += f" ({case.label})"
        found.case, found.operations = case, case.operations if case else []
        self._folder.save(found, self.info)
        return found

    def _schedule(self) -> Schedule:
        tested = len(variants(self._operations, self.info.feature_level))
        return Schedule(self.info, self.settings.seed, self.settings.examples, tested)

    def _explained(self, row: Row, reason: str) -> Row:
        is_late = time.monotonic() > self.deadline and not row.skipped
        row.note = "" if row.status != "skipped" else "not tried: out of time" if is_late else reason
        return row

    def _try(self, row: Row, series: Series, share: float) -> None:
        length = math.ceil(series.length * (share if series.endless else min(share, 1)))
        first, start = row.tried.get(series.name, 0), time.monotonic()
        if first >= length or self._has_ended(row, series):
            return
        for number, made in enumerate(self._cases(series, range(first, length)), first):
            goes_on = not made or self._try_case(row, series, made)
            row.tried[series.name] = number + 1 if goes_on else 2**31
            row.seconds, start = row.seconds + time.monotonic() - start, time.monotonic()
            if not goes_on or self._has_ended(row, series):
                return

    def _has_ended(self, row: Row, series: Series) -> bool:
        has_enough = bool(row.findings) and (series.endless or len(row.findings) >= _MOST_GIVEN)
        return (has_enough and not self.settings.keep_going) or time.monotonic() >= self.deadline

    def _cases(self, series: Series, numbers: range) -> Iterator[Made | None]:
        """Each case is made while the driver works on the one before, if that is in another process."""
        if not self.isolated:
            yield from map(series.make, numbers)
            return
        made = series.make(numbers[0])
        for number in numbers[1:]:
            upcoming = self._maker.submit(series.make, number)
            yield made
            made = upcoming.result()
        yield made

    def _try_case(self, row: Row, series: Series, made: Made) -> bool:
        """Count what comes of a case. Returns False if its series should end."""
        case = made.case
        if case.trials and (dropped := self.dropped_trials):
            case = replace(case, trials=tuple(name for name in case.trials if name not in dropped))
        try:
            is_too_new = (
                not (series.endless or case.mistake)
                and NNAPI.feature_level(case.spec) > self.info.feature_level
            )
            supported = not is_too_new and self.check(case)
        except Broken as broken:
            self._failed(row, series, made._replace(case=case), broken)
            return broken.property != "survives" or not series.endless  # each costs a process, or a timeout
        count = "rejected" if case.mistake else "passed" if supported else "skipped"
        setattr(row, count, getattr(row, count) + 1)
        if count == "passed" and series.type and series.type not in row.types:
            row.types.append(series.type)
        if count == "passed" and series.endless and sum(x.nbytes for x in case.inputs) < _RECENT_BYTES:
            self._recent.append(replace(case, calls=(), others=()))
        return True

    def _failed(self, row: Row, series: Series, made: Made, broken: Broken) -> None:
        type = series.type if series.endless or row.name in COMBINED else _main_type(made.case)
        failure, settings = (row.name, broken.property, type), self.settings
        row.sound &= bool(broken.trial or made.case.mistake) and broken.property != "follows"
        if matching := [entry for entry in self.known if entry.covers(*failure)]:
            self.matched.update(matching)
            row.known += 1
            return
        if settings.keep_going and any(
            (row.name, found.property, found.type) == failure for found in row.findings
        ):
            return
        careful = self._failed_trials.total() < _CAREFUL_FINDINGS
        seconds = min(settings.shrink_seconds / (1 if careful else 10), self.deadline - time.monotonic())
        shrinker = Shrinker(self._host, settings.timeout, seconds, careful and series.endless)
        # A finding is saved even if Ctrl-C ends its shrinking.
        case, smallest = made.case, broken
        try:
            case, smallest = shrinker.shrink(made, broken, [*self._recent])
        finally:
            smallest.property = failure[1]  # a known failure must match what a run meets first
            row.findings.append(self.finding(row.name, case, smallest, type))
        only_trial = case.trials[0] if case.trials and len(case.trials) == 1 else ""
        self._failed_trials[only_trial] += 1


def _main_type(case: Case) -> str:
    """The main type of a valid model of one operation, or else nothing."""
    if case.mistake or len(case.spec.operations) != 1:
        return ""
    code, *sides = case.spec.operations[0]
    inputs, outputs = ([case.spec.operands[index] for index in side] for side in sides)
    return OperandCode(NNAPI.bind(code, inputs, outputs).type).name
