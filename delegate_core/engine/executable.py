"""A plan on a driver: its compilations, its buffers and its state. A session and a kernel both run one."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nnapi_py import ClosedError, DriverError, InputError
from nnapi_py.spec import Array, Shape

from ..framework import Partition
from ..graph import Tensor
from ..graph.codes import NUMPY_TYPES
from ..mapping.fragment import Slot
from ..mapping.refusal import Kind, Refusal
from ..rewrites import resolve
from ..rewrites.weights import as_stated
from ..runtimes import MissingRuntimeError
from .arena import Arena
from .cpu_step import CpuStep
from .errors import DelegationError, NothingDelegatedWarning
from .live_report import LiveReport
from .plan import SubgraphPlan
from .planner import Planner, Shapes
from .program import Program
from .region import Region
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
        self._live = LiveReport(self.driver)
        #: Where each node runs, at the latest shapes.
        self.report = self._live.report
        #: The first plan of each subgraph that has been planned.
        self.plans: dict[int, SubgraphPlan] = {}
        #: The value of each resource variable that is kept here.
        self.state: dict[Slot, Array] = {}
        self.arena = Arena(self.driver.allocate)
        #: Counts the events after which programs must be made again, such as a variable's new shape.
        self.epoch = 0
        self.closed = False
        self._regions: dict[int, dict[tuple[int, ...], Region]] = {}
        self._bindings: weakref.WeakSet[Binding] = weakref.WeakSet()

    def load(
        self, entries: Iterable[int], shapes: Shapes, live: Context | None = None, *, compile: bool = True
    ) -> None:
        """Plan those of some subgraphs that have no plan yet. The arguments are `Planner.plan`'s."""
        if not (new := [index for index in entries if index not in self.plans]):
            return
        self.driver.running()
        plan = self.planner.plan(new, shapes, live, compile=compile)
        plans = {index: plan.subgraphs[index] for index in plan.subgraphs.keys() - self.plans.keys()}
        for each in plans.values():
            self._live.show(each)
        if self.driver.options.require_full_delegation and any(each.refusals for each in plans.values()):
            raise DelegationError(
                f"full delegation is required, but nodes stay on the CPU:{self.report.reasons()}"
            )
        is_first = not self.plans
        self.plans |= plans
        if not self.plans.keys().isdisjoint(self.planner.variables.users) and not self.state:
            self.reset_variables()
        if is_first and plans[new[0]].refusals and not plans[new[0]].partitions:
            self._warn_of_nothing_delegated()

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
        ends = region.partition.inputs + region.partition.outputs
        self._add_arrays(plan.subgraph.tensors, ends, arrays)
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
        for table in (self.plans, self.state, self._regions):
            table.clear()
        self._live = LiveReport(self.driver)  # the old one holds plans, and with them the weights

    def _add_arrays(
        self, tensors: Sequence[Tensor], indexes: Iterable[int], arrays: MutableMapping[Slot, Array]
    ) -> None:
        """Give an array to each of some tensors that has a value at run time, and no array yet."""
        for i in indexes:
            if i not in arrays and tensors[i].data is None and tensors[i].dtype != "resource":
                arrays[i] = self.arena.buffer(tensors[i].shape, NUMPY_TYPES[tensors[i].dtype])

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
                program.add(partition, self._live.timings(plan.index, partition.nodes))
        for i in set(region.partition.outputs).intersection(plan.subgraph.outputs):
            if (constant := plan.subgraph.tensors[i].data) is not None:
                program.actions.append(partial(np.copyto, arrays.setdefault(i, np.array(constant)), constant))
        present = self._live.update(self.plans[plan.index], region.partition.nodes, plan)
        if not present.partitions and any(
            why.kind >= Kind.UNSUPPORTED_BY_DEVICE for why in plan.refusals.values()
        ):
            self._warn_of_nothing_delegated()
        return program

    def _cpu_step(
        self, region: Region, plan: SubgraphPlan, nodes: list[int], arrays: MutableMapping[Slot, Array]
    ) -> CpuStep:
        subgraph, planner = plan.subgraph, self.planner
        others = set(region.partition.nodes).difference(nodes)
        wanted = {i for node in others for i in subgraph.nodes[node].inputs}.union(region.partition.outputs)
        written = (i for node in nodes for i in subgraph.nodes[node].outputs)
        self._add_arrays(subgraph.tensors, wanted.intersection(written), arrays)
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

    def _warn_of_nothing_delegated(self) -> None:
        message = f"{self._name} took no node, so the model runs on TFLite's CPU kernels:"
        warnings.warn(message + self.report.reasons(), NothingDelegatedWarning, stacklevel=2)
