"""The nodes of one partition of a first plan, through every later change of shapes."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Container, Mapping
from dataclasses import replace

from nnapi_py import DriverError
from nnapi_py.spec import Shape

from ..framework import Partition
from ..mapping.refusal import Refusal
from .plan import SubgraphPlan
from .planner import Planner


class Region:
    """An interpreter can't take back nodes that it has handed over, so a resize plans just those again.

    writers: the node that writes each tensor of the subgraph.
    delegated: the nodes of all the partitions of `first`.
    """

    def __init__(
        self,
        planner: Planner,
        first: SubgraphPlan,
        partition: Partition,
        writers: Mapping[int, int],
        delegated: Container[int],
    ) -> None:
        self.index, self.partition, self._planner = first.index, partition, planner
        self._stated, self._first = planner.stated[first.index], first
        #: The nodes that its shapes and folded constants come from, and the tensors that those start from.
        self._origins, self.sources = self._trace(writers, delegated)
        #: The plans for recent shapes of the sources, the latest last. They keep their compilations alive.
        self._plans: OrderedDict[tuple[Shape, ...], SubgraphPlan] = OrderedDict()

    def adopt(self, plan: SubgraphPlan) -> None:
        """Use a plan of these nodes for the shapes that it was made for."""
        self._plans[tuple(plan.subgraph.tensors[source].shape for source in self.sources)] = plan

    def plan(self, shape_of: Callable[[int], Shape]) -> SubgraphPlan:
        """The plan for the present shapes, with every partition compiled."""
        shapes, compiler = tuple(map(shape_of, self.sources)), self._planner.compiler
        plan = self._plans.pop(shapes, None)
        if plan is None or not self._compiles(plan):
            by_tensor = dict(zip(self.sources, shapes))
            plan = self._planner.plan_partition(self.index, self.partition, self._origins, by_tensor)
        self._plans[shapes] = plan
        while len(self._plans) > max(compiler.driver.options.max_execution_cache_size, 1):
            for partition in self._plans.popitem(last=False)[1].partitions:
                compiler.release(partition.specs)
        return plan

    def on_cpu(self, plan: SubgraphPlan, refusal: Refusal) -> SubgraphPlan:
        """`plan` with every node on the CPU."""
        return replace(
            plan, partitions=(), refusals=dict.fromkeys(self.partition.nodes, refusal), rewrites={}
        )

    def is_unresized(self, shape_of: Callable[[int], Shape]) -> bool:
        """Whether the present shapes are those that the model states."""
        return all(shape_of(i) == self._stated.tensors[i].shape for i in self.sources)

    def _compiles(self, plan: SubgraphPlan) -> bool:
        with contextlib.suppress(DriverError):
            for partition in plan.partitions:
                for spec in partition.specs:
                    self._planner.compiler.compile(spec)
            return True
        return False

    def _trace(self, writers: Mapping[int, int], delegated: Container[int]) -> tuple[list[int], list[int]]:
        """Go back from the partition to tensors whose shapes the interpreter keeps up to date.

        It doesn't for a tensor inside a partition, and has no value for a folded one until it runs.
        """
        nodes, tensors, true = self._stated.nodes, self._stated.tensors, self._first.subgraph.tensors
        found, sources, inputs = set(self.partition.nodes), set(), set(self.partition.inputs)
        pending = [tensor for tensor in inputs if tensors[tensor].data is None]
        while pending:
            tensor = pending.pop()
            writer = writers.get(tensor)
            if writer in found or tensor < 0 or tensors[tensor].data is not None:
                continue
            if writer is None or not (
                true[tensor].data is not None
                or tensors[tensor].dtype == "resource"
                or (writer in delegated and tensor not in inputs)
            ):
                sources.add(tensor)
            else:
                found.add(writer)
                pending += nodes[writer].inputs
        return sorted(found), sorted(sources)
