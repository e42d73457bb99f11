"""Runs a model on a delegate more than once, to see whether it repeats itself and writes all it should."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from nnapi_py.spec import Array

from ..agreement import Runs
from ..agreement.ranking import without_unused_detections
from ..engine.any_delegate import InterpreterSession, open_session
from ..engine.delegates import DriverDelegate
from ..engine.errors import NothingDelegatedWarning
from ..engine.report import Report
from ..engine.session import Session
from ..framework import SimpleDelegate
from ..graph import Subgraph, write
from .dissection import Part
from .verification import Finding
from .workload import Entry

#: The bytes that output buffers hold before an execution. Both make an ordinary number of any type.
_FILLS = 0x00, 0x41
#: Options that are about the user's own model, with their values for one that is made from it.
_FOR_PARTS = {
    "cache_dir": None,
    "require_full_delegation": False,
    "model": None,
    "made_for": None,
    "max_delegated_partitions": 0,
    "min_nodes_per_partition": 0,
}


class DelegateRun(NamedTuple):
    """The outputs of each invocation, where the nodes ran, and how any output changed in a repeat."""

    outputs: list[list[Array]]
    report: Report
    #: By the output's position.
    unstable: dict[int, Finding]


class Tester:
    """Tries a delegate on an entry, and on parts of it that reach the driver as they do in the whole."""

    def __init__(self, entry: Entry, delegate: SimpleDelegate, repeats: int) -> None:
        self._entry, self._delegate, self._repeats, self._fill = entry, delegate, repeats, _FILLS[0]

    def run_whole(self, inputs: Runs) -> DelegateRun:
        """A trial of the user's own model. The first invocation is then run again and again."""
        with _quietly(), self._entry.session(self._with_options()) as session:
            return self._trial(session, self._entry.subgraph, inputs, repeat=True)

    def run(self, part: Part, inputs: Runs, *, repeat: bool = False) -> DelegateRun:
        """A trial of a part."""
        with _quietly(), open_session(write(part.graph), self.delegate_for(part)) as session:
            return self._trial(session, part.graph.subgraphs[0], inputs, repeat)

    def delegate_for(self, part: Part | None) -> SimpleDelegate:
        """The delegate with the choices that it made for a part's nodes, or with None for no node at all."""
        if not isinstance(self._delegate, DriverDelegate):
            return self._delegate
        options, places = self._delegate.options, part.places if part else {}
        skipped: Any = options.skip_nodes
        moved = {
            place: places.get(self._entry.place(*place))
            for place in (*skipped, *(a[:2] for a in options.avoid_operations))
        }
        return self._with_options(
            **_FOR_PARTS,
            skip_nodes={moved[place] for place in skipped if moved[place]} | (part.on_cpu if part else set()),
            avoid_operations=[
                (*place, name) for s, n, name in options.avoid_operations if (place := moved[s, n])
            ],
        )

    def _with_options(self, **options: Any) -> SimpleDelegate:
        if not isinstance(self._delegate, DriverDelegate):
            return self._delegate
        return self._delegate.replace(before_execution=self._fill_outputs, **options)

    def _trial(
        self, session: Session | InterpreterSession, main: Subgraph, inputs: Runs, repeat: bool
    ) -> DelegateRun:
        def run(arrays: Sequence[Array]) -> list[Array]:
            if isinstance(session, Session) and any(
                a.shape != b.shape for a, b in zip(arrays, session.inputs)
            ):
                session.resize({position: array.shape for position, array in enumerate(arrays)})
            return without_unused_detections(main, session.run(*arrays))

        def restart() -> list[Array]:
            session.reset_state()
            return run(inputs[0])

        self._fill = _FILLS[0]
        outputs = list(map(run, inputs))
        report = session.report
        return DelegateRun(outputs, report, self._repeat(restart, outputs[0]) if repeat else {})

    def _repeat(self, restart: Callable[[], list[Array]], first: Sequence[Array]) -> dict[int, Finding]:
        def again(fill: int) -> dict[int, str]:
            self._fill = fill
            changes = map(_change, first, restart())
            return {position: change for position, change in enumerate(changes) if change}

        for fill in [_FILLS[0]] * (self._repeats - 1) + [_FILLS[1]]:
            if not (changes := again(fill)):
                continue
            if fill == _FILLS[1] and not again(_FILLS[0]) and again(fill):
                how = "with what the output buffer held before"
                return {i: Finding("unwritten", f"{change} {how}") for i, change in changes.items()}
            how = "from one run to the next"
            return {i: Finding("nondeterministic", f"{change} {how}") for i, change in changes.items()}
        return {}

    def _fill_outputs(self, buffers: list[Array]) -> None:
        for buffer in buffers:
            buffer.reshape(-1).view(np.uint8)[...] = self._fill if buffer.dtype != bool else bool(self._fill)


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NothingDelegatedWarning)
        yield


def _change(old: Array, new: Array) -> str | None:
    if old.shape != new.shape:
        return "the shape changes"
    count = np.count_nonzero((old != new) & ((old == old) | (new == new)))  # NaN may stay NaN
    return f"{count} of {old.size} elements change" if count else None
