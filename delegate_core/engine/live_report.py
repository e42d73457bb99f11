"""The report of a model that is in use. It follows resizes, and collects each partition's times."""

from __future__ import annotations

import bisect
from collections import defaultdict, deque
from dataclasses import replace
from operator import attrgetter

from .driver import Driver
from .plan import SubgraphPlan
from .report import TIMINGS_KEPT, Report, Timing


class LiveReport:
    """Keeps `report` up to date, in place."""

    def __init__(self, driver: Driver) -> None:
        self.report = Report(driver.backend, driver.name, driver.device_names, driver.target.level)
        self._is_timed = driver.options.measure_timing
        self._timings: dict[tuple[int, tuple[int, ...]], deque[Timing]] = {}
        #: By subgraph and first partition: the present plan of each in which the CPU now has some nodes.
        self._changed: defaultdict[int, dict[tuple[int, ...], SubgraphPlan]] = defaultdict(dict)

    def timings(self, index: int, nodes: tuple[int, ...]) -> deque[Timing] | None:
        """Where the times of a partition go, if they are measured."""
        return (
            self._timings.setdefault((index, nodes), deque(maxlen=TIMINGS_KEPT)) if self._is_timed else None
        )

    def show(self, plan: SubgraphPlan) -> None:
        """Add a subgraph to the report, or replace it there."""
        report, subgraphs = plan.report(), self.report.subgraphs
        for partition in report.partitions:
            if (timings := self.timings(plan.index, partition.nodes)) is not None:
                partition.timings = timings
        position = bisect.bisect_left(subgraphs, plan.index, key=attrgetter("index"))
        is_shown = position < len(subgraphs) and subgraphs[position].index == plan.index
        subgraphs[position : position + is_shown] = [report]

    def update(self, first: SubgraphPlan, nodes: tuple[int, ...], plan: SubgraphPlan) -> SubgraphPlan:
        """Show a new plan for the `nodes` of one of `first`'s partitions. Return the whole subgraph's."""
        changed = self._changed[first.index]
        if changed.pop(nodes, None) is None and not plan.refusals:
            return first
        if plan.refusals:
            note = f"shares its kernel with nodes on TFLite's kernels, as {plan.first_refusal()}"
            changed[nodes] = replace(
                plan, partitions=tuple(replace(part, note=note) for part in plan.partitions)
            )
        partitions = tuple(
            part
            for own in first.partitions
            for part in (changed[own.nodes].partitions if own.nodes in changed else [own])
        )
        refusals = {node: why for each in (first, *changed.values()) for node, why in each.refusals.items()}
        present = replace(first, partitions=partitions, refusals=refusals)
        self.show(present)
        return present
