"""Turns a case that failed into the smallest one that fails in a driver with no past."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..searching import Search
from .case import Broken, Case
from .cutting import cut
from .hosts import DriverHost
from .reference import every_value
from .series import Made
from .strategies.choices import Record, lower
from .trials import AFTER_OTHERS, TRIALS

#: While a hang is shrunk, a call may take this share of the timeout, or these seconds if that is more.
_HURRIED_SHARE, _HURRIED_SECONDS = 0.2, 3
#: However little time is left, a graph gets this many tries without some of its operations.
_CUTS = 60
NOT_AGAIN = "; this did not happen again in a new process, so it depends on chance or on what ran before"


class Shrinker:
    """Shrinks one failure. A `careful` one also tries the result in a new process."""

    def __init__(self, host: DriverHost, timeout: float, seconds: float, careful: bool) -> None:
        self._host, self._timeout, self._seconds = host, timeout, seconds
        self._careful = careful and host.isolated

    def shrink(self, made: Made, broken: Broken, earlier: Sequence[Case]) -> tuple[Case, Broken]:
        """The smallest case that was found, and its failure. `earlier` are the cases that ran before it."""
        if broken.property == "survives" and not broken.signal:
            self._timeout = min(self._timeout, max(self._timeout * _HURRIED_SHARE, _HURRIED_SECONDS))
        case = made.case
        if self._careful and not self._failure(case, afresh=True):
            return self._with_a_past(case, broken, earlier)
        search = Search(lambda case: self._failure(case, broken.property), (case, broken))
        if not (broken.trial in (case.trials or ()) and search.fails(replace(case, trials=(broken.trial,)))):
            search.drop(case.trials or (), lambda kept: replace(case, trials=(*kept,)))
        with search.limited(seconds=self._seconds):
            self._drop(search, "others")
            self._lower(search, made)
            self._drop(search, "calls")
        with search.limited(tries=_CUTS):
            self._drop_operations(search)
        assert search.found
        smallest, failure = search.found
        if self._careful and smallest is not case and not self._failure(smallest, afresh=True):
            return case, broken
        return smallest, failure

    def _failure(self, case: Case, property: str = "", afresh: bool = False) -> Broken | None:
        if afresh:
            self._host.close()
        try:
            self._host.check(case, self._timeout)
        except Broken as broken:
            return broken if property in ("", broken.property) else None
        return None

    def _with_a_past(self, case: Case, broken: Broken, earlier: Sequence[Case]) -> tuple[Case, Broken]:
        """Give a case that passes in a new process the past that it needs: other models, or many runs."""
        search = Search[Case, Broken](lambda case: self._failure(case, afresh=True))
        if not (case.mistake or case.calls):
            search.fails(replace(case, others=(*earlier,), trials=(AFTER_OTHERS,)))
        small = min(earlier, key=lambda other: sum(array.nbytes for array in other.inputs), default=case)
        for name, trial in TRIALS.items():
            if not search.found and not trial.quick and trial.property in ("lasts", "shares"):
                search.fails(replace(small, others=(*earlier[-3:],), trials=(name,)))
        with search.limited(seconds=self._seconds):
            self._drop(search, "others")
        broken.message += NOT_AGAIN
        return search.found or (case, broken)

    @staticmethod
    def _drop(search: Search[Case, Broken], field: str) -> None:
        def rebuild(kept: list[Any]) -> Case | None:
            changes: dict[str, Any] = {field: (*kept,)}
            return replace(case, **changes) if kept or field != "calls" else None

        if search.found:
            case = search.found[0]
            search.drop(getattr(case, field), rebuild)

    @staticmethod
    def _lower(search: Search[Case, Broken], made: Made) -> None:
        assert search.found
        remake, kept = made.remake, search.found[0]
        passed = set()

        def still_fails(record: Record) -> Record | None:
            smaller = remake and remake(record)
            if not (smaller and smaller.record) or (key := (*smaller.record.items(),)) in passed:
                return None
            passed.add(key)
            return (
                smaller.record
                if search.fails(replace(smaller.case, trials=kept.trials, others=kept.others))
                else None
            )

        if made.record:
            lower(made.record, still_fails)

    @staticmethod
    def _drop_operations(search: Search[Case, Broken]) -> None:
        assert search.found
        case = search.found[0]
        if len(case.spec.operations) > 1 and not case.mistake and case.expected is None:
            values = every_value(case)

            def rebuild(kept: list[int]) -> Case | None:
                smaller = cut(case, kept, values)
                return smaller if smaller.inputs else None

            search.drop(range(len(case.spec.operations)), rebuild)
