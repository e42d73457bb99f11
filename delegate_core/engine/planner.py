"""Makes plans. `Planner._plan_nodes` has every step, for a first plan and for a resize alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from nnapi_py.spec import Shape

from ..framework import Partition
from ..graph import Subgraph
from ..graph.collector import collecting_rarely
from ..mapping.derived import Derived
from ..mapping.mapper import Mapper
from ..mapping.refusal import Kind, Refusal
from ..mapping.registry import Mappings
from ..mapping.target import Target
from ..rewrites import resolve
from ..rewrites.weights import WEIGHT_READERS
from .calls import callees, unsettled_inputs, with_dynamic_inputs
from .compiler import Compiler
from .grouping import Grouping, within_partition, within_subgraph
from .lowering import Lowering
from .negotiation import Negotiation
from .open_axes import workable_shapes
from .plan import Plan, SubgraphPlan
from .variables import STATE_OPS, Variables

if TYPE_CHECKING:
    from ..framework import Context

#: Input shapes in place of the model's own, by subgraph and tensor.
Shapes: TypeAlias = Mapping[int, Mapping[int, Shape]]

_LEFT_OVER = Refusal(
    Kind.NEEDED_ON_CPU, "its result is a constant that the CPU needs, or that joins no partition"
)
_OVERWRITES = Refusal(Kind.NEEDED_ON_CPU, "two nodes write one tensor, so all must keep their order")


class Planner:
    """Plans one model for one driver.

    signatures: the subgraphs of the model's signatures. None if the subgraphs were read from an interpreter,
        which shows neither those nor any subgraph's inputs and outputs.
    """

    def __init__(
        self,
        compiler: Compiler,
        mappings: Mappings,
        subgraphs: Sequence[Subgraph],
        signatures: Iterable[int] | None,
    ) -> None:
        self.compiler, self.mappings, self.subgraphs = compiler, mappings, subgraphs
        driver = self._driver = compiler.driver
        ask = compiler.takes if driver.answers else None
        self._derived = Derived(compiler.pool)
        self._target = driver.target._replace(refused=compiler.refused, ask=ask, derived=self._derived)
        # A user's mapping is given the result of a DEQUANTIZE node as float32, however large.
        users_own = () if driver.options.mappings is None else mappings.without(Mappings())
        self._weight_readers = WEIGHT_READERS.difference(users_own)
        #: The subgraphs that a node may include in itself, which takes knowing their ends.
        self.callable = () if signatures is None else subgraphs
        self._called = callees(node for s in subgraphs for node in s.nodes) if subgraphs[1:] else set()
        self.variables = Variables(subgraphs, self._target.level, plans_together=signatures is not None)
        #: The subgraphs to plan for their own sake. The others are planned if a caller stays on the CPU.
        self.entries = set(range(len(subgraphs))) - self.variables.initialisers
        if signatures is not None:
            self.entries = self.entries - self._called | {0, *signatures}
        #: For each called subgraph, the inputs whose shapes its callers don't know or keep.
        self._unsettled: defaultdict[int, set[int]] = defaultdict(set)
        #: Each planned subgraph as it was before its shapes were worked out.
        self.stated: dict[int, Subgraph] = {}

    @collecting_rarely()
    def plan(
        self, entries: Iterable[int], shapes: Shapes, live: Context | None = None, *, compile: bool = True
    ) -> Plan:
        """The plan of some subgraphs, of those that they call on the CPU, and of any that share state.

        live: an interpreter's view of one of the subgraphs, which then says what is on offer there.
        compile: make sure that each partition compiles. Otherwise the driver's word is taken for it.
        """
        variables, wanted = self.variables, set(entries)
        if not variables.reason and not wanted.isdisjoint(variables.users):
            wanted |= variables.users
        plans = self._plan_with_callees(wanted, shapes, live, compile)
        if not variables.reason and (reason := _state_problem(plans, variables.users)):
            variables.hand_back(reason)
            plans = self._plan_with_callees(wanted, shapes, live, compile)
        driver = self._driver
        devices = tuple(driver.device_names)
        return Plan(driver.backend, driver.name, devices, self._target.level, plans, variables.initial)

    @collecting_rarely()
    def plan_partition(
        self, index: int, partition: Partition, origins: Sequence[int], shapes: Mapping[int, Shape]
    ) -> SubgraphPlan:
        """The nodes of a partition for other shapes. `origins` are all the nodes that their shapes need."""
        subgraph = self.stated[index]
        group = partial(within_partition, subgraph, partition)
        return self._plan_nodes(index, subgraph, shapes, partition.nodes, origins, group, {}, compile=True)

    def _plan_nodes(
        self,
        index: int,
        subgraph: Subgraph,
        shapes: Mapping[int, Shape],
        nodes: Sequence[int],
        origins: Sequence[int] | None,
        group: Grouping,
        barred: Mapping[int, Refusal],
        *,
        compile: bool,
    ) -> SubgraphPlan:
        """Work out shapes and constants, lower the nodes, and negotiate with the driver until it compiles."""
        rules, memo = self.mappings.shape_rules, self._derived.get
        resolved = resolve(subgraph, shapes, origins, self.callable, rules, self._weight_readers, memo)

        def negotiate(target: Target) -> Negotiation:
            mapper = Mapper(
                self.mappings, target, resolved.tensors, self.callable, self.variables.owned(index)
            )
            lowering = Lowering(subgraph, resolved, mapper, self._avoided(index))
            lowering.refusals.update(barred)
            lowering.map([node for node in nodes if node not in barred])
            negotiation = Negotiation(self.compiler, lowering, group)
            negotiation.settle(ask=not (compile and target.signed))
            return negotiation

        negotiation, unsigned = negotiate(self._target), None
        while True:
            if unsigned is None and _lacks_int8(negotiation.lowering):
                unsigned = negotiate(self._target._replace(signed=False))
                negotiation = min(negotiation, unsigned, key=lambda each: len(each.lowering.refusals))
            if not compile or negotiation.compile():
                break
            negotiation.settle()

        lowering, partitions = negotiation.lowering, negotiation.partitions()
        placed = {node for partition in partitions for node in partition.nodes}
        refusals = {node: lowering.refusals.get(node, _LEFT_OVER) for node in nodes if node not in placed}
        rewrites = {node: match.name for match in lowering.matches.values() for node in match.nodes}
        tensors = tuple(resolved.tensors) if origins is None else resolved.tensors
        true = subgraph._replace(tensors=tensors)  # type: ignore[arg-type]
        return SubgraphPlan(index, true, partitions, refusals, rewrites, lowering.notes)

    def _plan_with_callees(
        self, entries: Collection[int], shapes: Shapes, live: Context | None, compile: bool
    ) -> dict[int, SubgraphPlan]:
        plans, pending = dict[int, SubgraphPlan](), sorted(entries)
        for index in pending:  # the list grows while it is walked
            context = live if live is not None and live.index == index else None
            plan = plans[index] = self._plan_subgraph(index, shapes.get(index, {}), context, compile)
            left = [plan.subgraph.nodes[node] for node in plan.refusals] if self.callable[1:] else []
            again = callees(left) - set(pending) - self.variables.initialisers if left else set()
            for callee, tensor in unsettled_inputs(left, plan.subgraph.tensors, self.callable):
                if callee in plans and tensor not in self._unsettled[callee]:
                    again.add(callee)
                self._unsettled[callee].add(tensor)
            pending += sorted(again)
        return plans

    def _plan_subgraph(
        self, index: int, shapes: Mapping[int, Shape], live: Context | None, compile: bool
    ) -> SubgraphPlan:
        subgraph, whole = self.subgraphs[index], None
        if live is not None:
            # What leaves all the nodes on offer is what the caller, or an earlier delegate, reads.
            whole = live.preview(live.execution_plan)
            subgraph = subgraph._replace(outputs=tuple(i for part in whole for i in part.outputs))
        if index in self._called:
            subgraph = with_dynamic_inputs(subgraph, self._unsettled[index])
        elif not shapes:
            shapes = workable_shapes(subgraph, self.callable, self.mappings.shape_rules)
        self.stated[index] = subgraph
        group = partial(within_subgraph, subgraph if live is None else live, whole)
        nodes, barred = range(len(subgraph.nodes)), self._barred(index, subgraph, live)
        return self._plan_nodes(index, subgraph, shapes, nodes, None, group, barred, compile=compile)

    def _barred(self, index: int, subgraph: Subgraph, live: Context | None) -> dict[int, Refusal]:
        """The nodes that stay on the CPU whatever the driver says."""
        options, every = self._driver.options, range(len(subgraph.nodes))
        refusal = _OVERWRITES if live is not None and _overwrites(subgraph) else self._driver.unusable
        barred = dict.fromkeys(every, refusal) if refusal else {}
        if options.skip_ops or options.skip_nodes:
            for position, node in enumerate(subgraph.nodes):
                if (index, position) in options.skip_nodes:
                    barred[position] = Refusal(Kind.SKIPPED, "skip_nodes names it")
                elif node.op.upper() in options.skip_ops:
                    barred[position] = Refusal(Kind.SKIPPED, "skip_ops names it")
        if live is not None:
            taken = set(every).difference(live.execution_plan)
            barred.update(dict.fromkeys(taken, Refusal(Kind.SKIPPED, "an earlier delegate has it")))
        return barred

    def _avoided(self, index: int) -> dict[int, dict[Hashable, Refusal]]:
        avoided: dict[int, dict[Hashable, Refusal]] = {}
        for subgraph, node, name in self._driver.options.avoid_operations:
            if subgraph == index:
                refusal = Refusal(
                    Kind.SKIPPED, f"avoid_operations keeps {name} from it, and it has no other form"
                )
                avoided.setdefault(node, {})[name] = refusal
        return avoided


def _overwrites(subgraph: Subgraph) -> bool:
    """TFLite runs a subgraph that writes a tensor twice, but its partitioning takes no account of that."""
    written = [i for node in subgraph.nodes for i in node.outputs if i >= 0]
    return len(written) != len(set(written))


def _lacks_int8(lowering: Lowering) -> bool:
    """Whether the device refuses a node on int8 tensors, which it might take on uint8 ones."""
    nodes = (
        lowering.subgraph.nodes[index]
        for index, refusal in lowering.refusals.items()
        if refusal.kind == Kind.UNSUPPORTED_BY_DEVICE
    )
    tensors = (lowering.tensors[i] for node in nodes for i in node.inputs + node.outputs if i >= 0)
    return lowering.target.level > 3 and any(t.dtype == "int8" and t.data is None for t in tensors)


def _state_problem(plans: Mapping[int, SubgraphPlan], users: Collection[int]) -> str:
    """Why the delegate can't keep the variables: an access stays on the CPU, or nothing else is delegated."""
    using = [plans[index] for index in users if index in plans]
    for plan in using:
        for node, refusal in plan.refusals.items():
            if (op := plan.subgraph.nodes[node].op) in STATE_OPS:
                return f"node {node} ({op}) stays on the CPU: {refusal.reason}"
    if using and all(plan.refusals and not any(part.specs for part in plan.partitions) for plan in using):
        return "the driver computes nothing with it"
    return ""
