"""A plan on a driver: its compilations, its buffers and its state. A session and a kernel both run one."""

from __future__ import annotations

import bisect
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable, MutableMapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from nnapi_py import ClosedError, DriverError, InputError
from nnapi_py.spec import Array, Shape

from ..framework import Partition
from ..graph.codes import NUMPY_TYPES
from ..mapping.fragment import Slot
from ..mapping.refusal import Kind, Refusal
from ..rewrites import resolve
from ..rewrites.weights import as_stated
from ..runtimes import MissingRuntimeError
from .arena import Arena
from .cpu_step import CpuStep
from .errors import DelegationError, NothingDelegatedWarning
from .plan import SubgraphPlan
from .planner import Planner, Shapes
from .program import Program
from .region import Region
from .report import TIMINGS_KEPT, Report, Timing
from .variables import STATE_OPS

if TYPE_CHECKING:
    from nnapi_py import Binding

    from ..framework import Context

_RESHAPED_STATE = Refusal(
    Kind.NEEDED_ON_CPU, "at these shapes a variable changes its shape as the model runs"
)


class Executable:
    """One model, for one session or interpreter. `name` is the delegate's, for messages."""

    def __init__(self, planner: Planner, name: str) -> None:
        self.planner, self.driver, self._name = planner, planner.compiler.driver, name
        driver = self.driver
        #: Where each node runs, at the latest shapes.
        self.report = Report(driver.backend, driver.name, driver.device_names, driver.target.level)
        #: The first plan of each subgraph that has been planned.
        self.plans: dict[int, SubgraphPlan] = {}
        #: The value of each resource variable that is kept here.
        self.state: dict[Slot, Array] = {}
        self.arena = Arena(driver.allocate)
        #: Counts the events after which programs must be made again, such as a variable's new shape.
        self.epoch = 0
        self.closed = False
        self._regions: dict[int, dict[tuple[int, ...], Region]] = {}
        #: For each subgraph, the regions in which the CPU now has some of the nodes.
        self._changed: dict[int, dict[tuple[int, ...], SubgraphPlan]] = {}
        self._timings: dict[tuple[int, tuple[int, ...]], deque[Timing]] = {}
        self._bindings: weakref.WeakSet[Binding] = weakref.WeakSet()

    def load(
        self, entries: Iterable[int], shapes: Shapes, live: Context | None = None, *, compile: bool = True
    ) -> None:
        """Plan those of some subgraphs that have no plan yet. The arguments are `Planner.plan`'s."""
        if not (new := [index for index in entries if index not in self.plans]):
            return
        self.driver.running()
        plan = self.planner.plan(new, shapes, live, compile=compile)
        for index in sorted(plan.subgraphs.keys() - self.plans.keys()):
            self.plans[index] = plan.subgraphs[index]
            self._show(plan.subgraphs[index])
        if not self.plans.keys().isdisjoint(self.planner.variables.users) and not self.state:
            self.reset_variables()
        for index in sorted(plan.subgraphs):
            self._judge(plan.subgraphs[index])

    def claimed(self, index: int) -> list[int]:
        """The nodes of a subgraph that an interpreter is to hand over."""
        partitions = self.plans[index].partitions if index in self.plans else ()
        return [node for partition in partitions for node in partition.nodes]

    def region(self, index: int, partition: Partition) -> Region:
        """The region of a partition, as an interpreter has made it of a subgraph's planned nodes."""
        regions, first = self._regions.setdefault(index, {}), self.plans[index]
        if partition.nodes not in regions:
            writers = {
                i: position for position, node in enumerate(first.subgraph.nodes) for i in node.outputs
            }
            delegated = set(range(len(first.subgraph.nodes))).difference(first.refusals)
            for planned in () if regions else first.partitions:
                own = Partition(planned.nodes, planned.inputs, planned.outputs)
                regions[own.nodes] = Region(self.planner, first, own, writers, delegated)
                regions[own.nodes].adopt(replace(first, partitions=(planned,), refusals={}))
            if partition.nodes not in regions:  # an earlier delegate has changed what is on offer
                regions[partition.nodes] = Region(self.planner, first, partition, writers, delegated)
        return regions[partition.nodes]

    def plan(self, region: Region, shape_of: Callable[[int], Shape]) -> SubgraphPlan:
        """The plan of a region for the present shapes of the subgraph's tensors."""
        self.check_open()
        plan = region.plan(shape_of)
        if self.state and self._reshapes_state(region, plan, shape_of):
            written = {i for node in region.partition.nodes for i in plan.subgraph.nodes[node].outputs}
            tensors = tuple(
                tensor._replace(dynamic=i in written and tensor.data is None)
                for i, tensor in enumerate(plan.subgraph.tensors)
            )
            plan = region.on_cpu(
                replace(plan, subgraph=plan.subgraph._replace(tensors=tensors)), _RESHAPED_STATE
            )
        return plan

    def bind(
        self,
        region: Region,
        plan: SubgraphPlan,
        arrays: MutableMapping[Slot, Array],
        *,
        foreign: bool = False,
    ) -> Program:
        """What runs a region's plan on `arrays`, to which its inputs and outputs are added. See `Program`."""
        tensors, ends = plan.subgraph.tensors, region.partition.inputs + region.partition.outputs
        for i in ends:
            if i not in arrays and tensors[i].data is None and tensors[i].dtype != "resource":
                arrays[i] = self.arena.buffer(tensors[i].shape, NUMPY_TYPES[tensors[i].dtype])
        try:
            program = self._program(region, plan, arrays, foreign)
        except DriverError as error:
            self.driver.failed(error)
            sizes = ", ".join(str(arrays[i].nbytes) for i in ends if i in arrays)
            reason = f"the driver compiled it, but could not use its buffers of {sizes} bytes: {error}"
            refusal = Refusal(Kind.COMPILATION_FAILED, reason, "smaller inputs, or skip_nodes")
            program = self._program(region, region.on_cpu(plan, refusal), arrays, foreign)
        self._bindings.update(program.bindings)
        return program

    def reset_variables(self) -> None:
        """Give every variable that is kept here its first value."""
        for variable, first in self.planner.variables.initial.items():
            if variable not in self.state or self.state[variable].shape != first.shape:
                self.state[variable] = self.arena.buffer(first.shape, first.dtype)
                self.epoch += 1
            self.state[variable][...] = first

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError("the session or its delegate was used after close()")

    def close(self) -> None:
        """Free the driver's objects. Arrays that were handed out stay valid."""
        self.closed = True
        for binding in list(self._bindings):
            binding.close()
        self.epoch += 1
        self.arena.close()
        self.planner.compiler.close()
        for table in (self.plans, self.state, self._regions, self._changed):
            table.clear()

    def _state_reshaped(self) -> None:
        self.epoch += 1

    def _reshapes_state(self, region: Region, plan: SubgraphPlan, shape_of: Callable[[int], Shape]) -> bool:
        """Whether a region uses variables that have, or will get, shapes other than their first."""
        planner, stated = self.planner, self.planner.stated[region.index]
        accesses = [node for node in region.partition.nodes if stated.nodes[node].op in STATE_OPS]
        if not accesses:
            return False
        if not plan.refusals.keys().isdisjoint(accesses) or any(
            self.state[variable].shape != first.shape for variable, first in planner.variables.initial.items()
        ):
            return True
        if len(region.partition.nodes) == len(stated.nodes):
            return False
        # The access that changes a shape may lie in another region.
        written = {i for node in stated.nodes for i in node.outputs}
        read = {i for node in stated.nodes for i in node.inputs if i >= 0 and stated.tensors[i].data is None}
        shapes = {i: shape_of(i) for i in read - written}
        tensors = resolve(stated, shapes, None, planner.callable, planner.mappings.shape_rules).tensors
        return any(tensors[node.outputs[0]].dynamic for node in stated.nodes if node.op == "READ_VARIABLE")

    def _program(
        self, region: Region, plan: SubgraphPlan, arrays: MutableMapping[Slot, Array], foreign: bool
    ) -> Program:
        if plan.refusals and self.driver.options.require_full_delegation:
            raise DelegationError(f"full delegation is required, but {plan.first_refusal()}")
        program = Program(self.planner.compiler, self.arena, arrays, self.state, foreign)
        for stage, on_cpu in enumerate(plan.cpu_stages()):
            if on_cpu:
                program.actions.append(self._cpu_step(region, plan, on_cpu, arrays))
            for partition in plan.partitions[stage : stage + 1]:
                measures = self.driver.options.measure_timing
                program.add(partition, self._timings_of(plan.index, partition.nodes) if measures else None)
        for i in set(region.partition.outputs).intersection(plan.subgraph.outputs):
            if (constant := plan.subgraph.tensors[i].data) is not None:
                program.actions.append(partial(np.copyto, arrays.setdefault(i, np.array(constant)), constant))
        self._update_report(region, plan)
        return program

    def _cpu_step(
        self, region: Region, plan: SubgraphPlan, nodes: list[int], arrays: MutableMapping[Slot, Array]
    ) -> CpuStep:
        subgraph, planner = plan.subgraph, self.planner
        others = set(region.partition.nodes).difference(nodes)
        wanted = {i for node in others for i in subgraph.nodes[node].inputs}.union(region.partition.outputs)
        for i in (
            i for node in nodes for i in subgraph.nodes[node].outputs if i in wanted and i not in arrays
        ):
            if subgraph.tensors[i].dtype != "resource":
                arrays[i] = self.arena.buffer(
                    subgraph.tensors[i].shape, NUMPY_TYPES[subgraph.tensors[i].dtype]
                )
        variables = planner.variables.owned(plan.index).handles
        reshaped = partial(Executable._state_reshaped, weakref.proxy(self))
        try:
            return CpuStep(
                as_stated(subgraph, planner.stated[plan.index], nodes),
                planner.callable,
                nodes,
                wanted & arrays.keys(),
                variables,
                arrays,
                self.state,
                reshaped,
            )
        except MissingRuntimeError as error:
            raise MissingRuntimeError(f"{plan.first_refusal()}; {error}") from None
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{plan.first_refusal()}; and TFLite's kernels can't run it: {error}") from None

    def _judge(self, plan: SubgraphPlan) -> None:
        """Raise or warn if too little of a subgraph is delegated."""
        if plan.refusals and self.driver.options.require_full_delegation:
            raise DelegationError(
                f"full delegation is required, but nodes stay on the CPU:{self.report.reasons()}"
            )
        if plan.refusals and not plan.partitions and plan.index == 0:
            message = f"{self._name} took no node, so the model runs on TFLite's CPU kernels:"
            warnings.warn(message + self.report.reasons(), NothingDelegatedWarning, stacklevel=2)

    def _timings_of(self, index: int, nodes: tuple[int, ...]) -> deque[Timing]:
        return self._timings.setdefault((index, nodes), deque(maxlen=TIMINGS_KEPT))

    def _update_report(self, region: Region, plan: SubgraphPlan) -> None:
        """Show a region's new plan, if it moves nodes between the driver and the CPU."""
        first, changed = self.plans[plan.index], self._changed.setdefault(plan.index, {})
        if changed.pop(region.partition.nodes, None) is None and not plan.refusals:
            return
        if plan.refusals:
            note = f"shares its kernel with nodes on TFLite's kernels, as {plan.first_refusal()}"
            partitions = tuple(replace(partition, note=note) for partition in plan.partitions)
            changed[region.partition.nodes] = replace(plan, partitions=partitions)
        partitions = tuple(
            part
            for own in first.partitions
            for part in (changed[own.nodes].partitions if own.nodes in changed else [own])
        )
        refusals = {node: why for each in (first, *changed.values()) for node, why in each.refusals.items()}
        present = replace(first, partitions=partitions, refusals=refusals)
        self._show(present)
        if any(why.kind >= Kind.UNSUPPORTED_BY_DEVICE for why in plan.refusals.values()):
            self._judge(present)

    def _show(self, plan: SubgraphPlan) -> None:
        report, subgraphs = plan.report(), self.report.subgraphs
        if self.driver.options.measure_timing:
            for partition in report.partitions:
                partition.timings = self._timings_of(plan.index, partition.nodes)
        position = bisect.bisect_left(subgraphs, plan.index, key=attrgetter("index"))
        is_shown = position < len(subgraphs) and subgraphs[position].index == plan.index
        subgraphs[position : position + is_shown] = [report]
