"""The loop behind the searches for drivers' and for mappings' faults: find a failing case, then shrink it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.strategies import SearchStrategy

Case = TypeVar("Case")
Failure = TypeVar("Failure")
Part = TypeVar("Part")


class _Enough(BaseException):
    """Ends shrinking from inside. Hypothesis lets it through."""


class _Fails(Exception):
    """Stands for every failure, so that hypothesis may shrink from one kind to another."""


class Search(Generic[Case, Failure]):
    """Tries cases with `attempt`, which returns a failure or None. `found` is the latest that failed.

    Every way of shrinking tries only cases that are simpler than that one, so it is also the smallest.
    """

    def __init__(self, attempt: Callable[[Case], Failure | None], found: tuple[Case, Failure] | None = None):
        self._attempt, self.found = attempt, found
        self._seconds_left = self._tries_left = math.inf

    def fails(self, case: Case) -> bool:
        """Try a case, and keep it if it fails."""
        shrinking, start = self.found is not None, time.monotonic()
        if shrinking and min(self._seconds_left, self._tries_left) <= 0:
            raise _Enough
        if (failure := self._attempt(case)) is not None:
            self.found = case, failure
        if shrinking:
            self._seconds_left -= time.monotonic() - start
            self._tries_left -= 1
        return failure is not None

    @contextmanager
    def limited(self, *, seconds: float = math.inf, tries: float = math.inf) -> Iterator[None]:
        """Leave the block once shrinking has taken this much. The search for a first failure has no limit."""
        self._seconds_left, self._tries_left = seconds, tries
        with suppress(_Enough):
            yield
        self._seconds_left = self._tries_left = math.inf

    def draw(self, strategy: SearchStrategy[Case], examples: int, seed: int | str) -> None:
        """Try a strategy's cases, the same ones for the same seed. Hypothesis shrinks the first to fail."""

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=examples,
            database=None,
            deadline=None,
            phases=(Phase.generate, Phase.shrink),
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
            print_blob=False,
        )
        @hypothesis.given(strategy)
        def run(case: Case) -> None:
            if self.fails(case):
                raise _Fails

        try:
            run()
        except (_Fails, hypothesis.errors.Flaky):
            if self.found is None:  # it is the strategy that doesn't repeat itself
                raise

    def drop(self, parts: Sequence[Part], rebuild: Callable[[list[Part]], Case | None]) -> None:
        """Try the case without runs of its parts: long runs first, and the last parts first.

        `rebuild` gives the case that has only the parts listed, or None if there is no such case.
        """
        kept, length = list(parts), len(parts)
        while length:
            for start in reversed(range(0, len(kept), length)):
                rest = kept[:start] + kept[start + length :]
                if (case := rebuild(rest)) is not None and self.fails(case):
                    kept = rest
            length //= 2
