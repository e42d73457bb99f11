"""Checks what executions leave in their buffers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from nnapi_py.comparison import EXACT, mismatch
from nnapi_py.remote import Remote
from nnapi_py.spec import Array

from .buffers import Buffers, Contents
from .case import Broken
from .reference import Tolerances, disagreement, specified
from .samples import Sample
from .steps import Check

#: A remote driver's results are fetched together, until they come to this many bytes.
_MOST_AWAITED = 2**22


class Inspector:
    """Serves one case, and keeps the first results of each of its samples. A check raises `Broken`.

    A remote driver is not waited for after each execution, so its checks are made later, by `settle`.
    """

    def __init__(self, remote: Remote | None, tolerances: Tolerances) -> None:
        self._remote, self._tolerances = remote, tolerances
        #: The trial that is being done, or else the one whose check has failed.
        self.trial = ""
        #: The checks that wait for a trip, each with its trial, and the bytes that they wait for.
        self._awaited: list[tuple[str, Callable[[], None]]] = []
        self._awaited_bytes = 0
        self._first: dict[Sample, list[Array]] = {}
        self._untouched: list[Array] = []

    def guards(self, buffers: Buffers, name: str = "input") -> None:
        """Check that only outputs have changed. `name` is what to call the other buffers."""
        self._check(buffers, partial(Contents.check_guards, name=name))

    def results(self, buffers: Buffers, sample: Sample, check: Check) -> None:
        """Check the guards, and then the outputs."""
        self._check(buffers, partial(self._check_results, sample, check))

    def settle(self) -> None:
        """Make the calls and the checks that still wait."""
        if self._remote:
            self._remote.flush()
        present, awaited, self._awaited, self._awaited_bytes = self.trial, self._awaited, [], 0
        for trial, check in awaited:
            self.trial = trial
            check()
        self.trial = present

    def _check(self, buffers: Buffers, check: Callable[[Contents], None]) -> None:
        if not self._remote:
            check(buffers.read())
            return
        self._awaited.append((self.trial, partial(check, buffers.read())))
        self._awaited_bytes += sum(buffers.layout.blocks)
        if self._awaited_bytes > _MOST_AWAITED:
            self.settle()

    def _check_results(self, sample: Sample, check: Check, contents: Contents) -> None:
        contents.check_guards()
        results, first, positions = contents.results(), self._first.get(sample), specified(sample.case)
        if check is Check.KEEP:
            self._first[sample], self._untouched = results, [*map(contents.untouched, positions)]
            return
        for position, before in zip(positions, self._untouched) if check is Check.CONFIRM else ():
            if (unwritten := before & contents.untouched(position)).any():
                share = f"{unwritten.sum()} of {unwritten.size} elements"
                raise Broken(
                    "writes", f"output {position}: {share} are unwritten, from element {unwritten.argmax()}"
                )
        if first is not None and check is not Check.CLOSE:
            for position in positions:
                differs = results[position].tobytes() != first[position].tobytes()
                if differs and (problem := mismatch(results[position], first[position], EXACT)):
                    raise Broken("repeats", f"output {position} differs from an earlier run's: {problem}")
            if check is Check.SAME:
                return
        elif check is Check.SAME:
            self._first[sample] = results
        elif first is not None and all(results[at].tobytes() == first[at].tobytes() for at in positions):
            return
        is_exact = all(results[at].tobytes() == sample.expected[at].tobytes() for at in positions)
        if sample.judged and not is_exact:  # noqa: SIM102
            if problem := disagreement(sample.case, results, sample.expected, self._tolerances):
                raise Broken("agrees", problem)
