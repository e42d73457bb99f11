"""Finds the node with which a delegate fails or crashes, by running ever shorter starts of the model."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from nnapi_py import DriverError, DriverLostError
from nnapi_py.supervisor import call_in_child

from ..agreement import Runs, random_inputs
from ..engine.delegates import DriverDelegate
from ..engine.options import NO_DRIVER
from ..engine.report import Report
from ..framework import SimpleDelegate
from .c_reproducer import with_c_source
from .dissection import Dissection, Part, Values
from .explain import Explanation, explain
from .reduction import reduction_of
from .reference import Cpu, NoReferenceError, Reference, default_tolerance
from .system_delegate import reconnected
from .trials import Tester
from .verification import Finding, Reduction, Verification, unchecked_nodes
from .workload import Workload

T = TypeVar("T")


class FailureSearch:
    """Runs parts of a workload, on the delegate that `open_delegate` gives.

    in_children: each runs in a child process, so it may crash. This process must not have loaded the driver.
    """

    def __init__(
        self, workload: Workload, open_delegate: Callable[[], SimpleDelegate], *, in_children: bool = False
    ) -> None:
        self._entry, self._open, self._in_children = workload.entry, open_delegate, in_children
        self._delegate: SimpleDelegate | None = None
        self._runs = workload.runs_like(0)
        self._explanation = Explanation(self._entry, self._report())
        self._model = Dissection(self._entry.as_primary(), self._runs[0], self._explanation.on_cpu)
        self._given: Values = dict(zip(self._model.main.inputs, zip(*self._runs)))

    def verification(self, failure: str, reduce: bool) -> Verification:
        """The result for a workload that has ended in `failure`, with the node to blame if there is one."""
        nodes = self._model.running
        result = Verification(self._explanation, [], unchecked_nodes(self._explanation, self._model))
        result.instability = Finding("fails", failure)
        if self._explanation.report.driver == NO_DRIVER:
            result.notes.append(
                "The driver failed while planning, so the partitions are those of a plan without it"
            )
        if not self._prefix_failure(nodes):
            result.notes.append("It did not fail again, so no node can be blamed")
            return result
        last = bisect_left(
            range(len(nodes) - 1), True, key=lambda end: bool(self._prefix_failure(nodes[: end + 1]))
        )
        if self._fails_without(nodes[last]):
            result.notes.append("It fails on other ops too, each by itself, so no one node is to blame")
            return result
        blamed = result.nodes[nodes[last]]
        blamed.status, blamed.detail = "fails", self._prefix_failure(nodes[: last + 1]) or failure
        if self._explanation.main.nodes[nodes[last]].partition is None:
            result.notes.append("That node is not delegated, so the fault may be in TFLite's own kernel")
        result.reduction = self._reduce(nodes[: last + 1]) if reduce else None
        return result

    def _working_delegate(self) -> SimpleDelegate:
        self._delegate = reconnected(self._open() if self._delegate is None else self._delegate)
        return self._delegate

    def _call(self, work: Callable[[], T]) -> T:
        return call_in_child(work) if self._in_children else work()

    def _report(self) -> Report:
        """The delegate's report, or if it fails while it plans, that of a plan with no driver."""

        def plan(dry: bool) -> Report:
            delegate = self._working_delegate()
            if dry and isinstance(delegate, DriverDelegate):
                delegate = delegate.replace(driver=NO_DRIVER, accelerator_name=None, cache_dir=None)
            return explain(self._entry, delegate).report

        with suppress(Exception):
            return self._call(lambda: plan(False))
        return self._call(lambda: plan(True))

    def _failure(self, part: Part, inputs: Runs) -> str:
        def attempt() -> None:
            Tester(self._entry, self._working_delegate(), 1).run(part, inputs)

        try:
            self._call(attempt)
        except Exception as error:  # a delegate of the user's may raise anything
            return describe_failure(error)
        return ""

    def _prefix(self, nodes: Sequence[int]) -> Part:
        return self._model.cut(nodes, self._model.live_after(nodes))

    def _prefix_failure(self, nodes: Sequence[int]) -> str:
        part = self._prefix(nodes)
        return self._failure(part, part.feed(self._given, len(self._runs))) if part.outputs else ""

    def _fails_without(self, blamed: int) -> bool:
        """Whether the first node to reach the driver is blamed only because nothing runs on it at all."""
        reports = self._explanation.main.nodes
        working = [n for n in self._model.running if reports[n].operations and self._model.stands_alone(n)]
        if blamed not in working[:1]:
            return False
        others = [n for n in working if set(reports[n].operations).isdisjoint(reports[blamed].operations)]
        parts = [self._model.cut([node]) for node in others[:1] + others[1:][-1:]]
        return bool(parts) and all(self._failure(part, random_inputs(part.graph, 0, 1)) for part in parts)

    def _reduce(self, nodes: Sequence[int]) -> Reduction | None:
        """The last node alone if it fails so, and otherwise all of them."""
        candidates = [(nodes, self._prefix(nodes), self._given)]
        if self._model.stands_alone(nodes[-1]) and nodes[:-1]:
            before = self._prefix(nodes[:-1])
            reference = Reference(Cpu({}), before.cpu_graph, before.feed(self._given, len(self._runs)))
            with suppress(NoReferenceError):
                values = self._given | before.values(reference.first())
                candidates.insert(0, (nodes[-1:], self._model.cut(nodes[-1:], known=values), values))
        for kept, part, values in candidates:
            for inputs in part.feed(values, len(self._runs)):
                if self._failure(part, [inputs]):
                    return self._with_c_source(reduction_of(part, kept, nodes[-1], inputs))
        return None

    def _with_c_source(self, reduction: Reduction) -> Reduction:
        def printed() -> Reduction:
            delegate = Tester(self._entry, self._working_delegate(), 1).delegate_for(None)
            return with_c_source(reduction, delegate, Cpu({}), default_tolerance(delegate))

        with suppress(DriverError, DriverLostError):  # it may fail while it plans
            return self._call(printed)
        return reduction


def describe_failure(error: Exception) -> str:
    if isinstance(error, DriverLostError):
        return f"the driver was lost: {error.message}"
    return f"{type(error).__name__}: {error}".strip()
