"""One model on one driver, for one interpreter or session: its plans, its state and its report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from nnapi_py.spec import Shape

from ..graph import ModelFile, Node, Subgraph
from ..mapping.registry import Mappings
from .arena import Arena
from .calls import callees, unsettled_inputs, with_dynamic_inputs
from .driver import Driver
from .open_axes import workable_shapes
from .plan_report import describe
from .planner import Planner
from .report import Report
from .translation import Translation
from .unit import Unit
from .variables import STATE_OPS, Variables

if TYPE_CHECKING:
    from nnapi_py import Memory

    from ..framework import Context
    from ..framework.weights import Weights


class Deployment:
    """Subgraphs are planned one by one, callers first.

    file: the model, if it is known. Control flow needs it.
    weights: the bytes that the subgraphs' constants are views of.
    shapes: for some subgraphs, the shapes to plan for in place of the model's own.
    """

    def __init__(
        self,
        driver: Driver,
        mappings: Mappings,
        subgraphs: Sequence[Subgraph],
        file: ModelFile | None,
        weights: ModelFile | Weights,
        shapes: Mapping[int, Mapping[int, Shape]],
    ) -> None:
        self.driver, self.mappings, self.subgraphs, self.file = driver, mappings, subgraphs, file
        self._weights, self.shapes = weights, shapes
        self.report = Report(driver.backend, driver.name, driver.device_names, driver.target.level)
        self.arena = Arena(driver.allocate)
        shared = not (driver.options.restricts or driver.unusable)
        self.variables = Variables(subgraphs, driver.target.level, shared=shared)
        self._state_untried = not (self.variables.returnable or self.variables.reason)
        #: For each planned subgraph, its partitions by their nodes.
        self.units: dict[int, dict[tuple[int, ...], Unit]] = {}
        self.closed = False
        #: Whether a session owns it. That can partition again after a resize, as an interpreter can't.
        self.in_session = False
        #: For each subgraph that a node calls, how many such calls TFLite may still make.
        self._calls = Counter(callees(node for s in subgraphs for node in s.nodes) if subgraphs[1:] else ())
        #: For each called subgraph, the inputs whose shapes its callers don't know or keep.
        self._unsettled: dict[int, set[int]] = {}
        self._entries = (
            {signature.subgraph for signature in file.graph.signatures.values()} if file else set()
        )

    @cached_property
    def memories(self) -> list[Memory]:
        """The model's file as driver memory, which spares Android a copy of each weight."""
        weights, runtime = self._weights, self.driver.runtime
        if weights.fd is None or runtime is None or runtime.backend != "nnapi":
            return []
        return [runtime.memory_from_fd(weights.fd, mapping=weights.data)]

    def runs(self, index: int) -> bool:
        """False for an initialiser, and for a subgraph whose every caller has been delegated with it."""
        called = self._calls.get(index) != 0 and index not in self.variables.initialisers
        return called or index in self._entries

    def translation(
        self, index: int, subgraph: Subgraph, shapes: Mapping[int, Shape], nodes: Sequence[int] | None = None
    ) -> Translation:
        """A subgraph, or some of its nodes, ready to be mapped for the given input shapes."""
        state = self.variables.owned(index)
        return Translation(subgraph, shapes, nodes, self.mappings, self.driver.target, self._known, state)

    def select(self, index: int, live: Context | None = None) -> Planner:
        """Choose a subgraph's nodes, without compiling them yet."""
        planner = self._select(index, live)
        if self._state_untried:
            self._state_untried = False
            self._try_shared_state(planner)
            if self.variables.reason:
                return self._select(index, live)
        return self.select(index, live) if self._hands_back_state(planner) else planner

    @property
    def _known(self) -> Sequence[Subgraph]:
        """The subgraphs that nodes can call. An interpreter doesn't show their inputs and outputs."""
        return self.subgraphs if self.file is not None else ()

    def _select(self, index: int, live: Context | None) -> Planner:
        subgraph, whole = self.subgraphs[index], None
        if live is not None:
            # What leaves all the nodes on offer is what the caller, or an earlier delegate, reads.
            whole = live.preview(live.execution_plan)
            subgraph = subgraph._replace(outputs=tuple(i for part in whole for i in part.outputs))
        if index in self._calls:
            subgraph = with_dynamic_inputs(subgraph, self._unsettled.get(index, ()))
        shapes = self.shapes.get(index, {})
        if not (shapes or index in self._calls):
            shapes = workable_shapes(subgraph, self._known, self.mappings.shape_rules)
        translation = self.translation(index, subgraph, shapes)
        planner = Planner(self.driver, self.memories, index, translation, live, whole)
        planner.select()
        if self._calls and self.file is not None:
            for callee, tensor in unsettled_inputs(subgraph.nodes, translation.tensors, self.subgraphs):
                self._unsettled.setdefault(callee, set()).add(tensor)
        return planner

    def compile(self, planner: Planner, live: Context | None = None) -> None:
        """Compile what `select` chose, and add it to `units` and the report."""
        index = planner.index
        planner.compile()
        if self._hands_back_state(planner):
            return self.compile(self.select(index, live), live)
        report = describe(planner)
        self.report.subgraphs.append(report)
        self.report.subgraphs.sort(key=lambda subgraph: subgraph.index)
        translation = planner.translation
        writers = {
            i: position for position, node in enumerate(translation.subgraph.nodes) for i in node.outputs
        }
        delegated = {node for part in planner.partitions for node in part.nodes}
        self.units[index] = {
            part.nodes: Unit(self, index, part, compiler, part_report, writers, delegated)
            for (part, compiler), part_report in zip(planner.partitions.items(), report.partitions)
        }
        if self._calls:
            self._forget_calls(translation.subgraph.nodes[node] for node in delegated)

    def close(self) -> None:
        """Free the driver's objects."""
        self.closed = True
        for units in self.units.values():
            for unit in units.values():
                unit.close()
        self.units.clear()
        self.arena = Arena(self.driver.allocate)
        for memory in vars(self).pop("memories", ()):
            memory.close()

    def _forget_calls(self, callers: Iterable[Node]) -> None:
        for index in callees(callers):
            self._calls[index] -= 1
            if self._calls[index] == 0 and not self.runs(index):
                self._forget_calls(self.subgraphs[index].nodes)

    def _try_shared_state(self, first: Planner) -> None:
        """Before any subgraph is claimed, leave the variables to TFLite unless all can do without it."""
        for index in sorted(self.variables.users):
            if not self.variables.reason:
                planner = first if index == first.index else self._select(index, None)
                self.variables.hand_back(_stranded_access(planner))

    def _hands_back_state(self, planner: Planner) -> bool:
        """Leave the variables to TFLite if some access stays on the CPU, or if nothing else is delegated."""
        variables = self.variables
        if variables.reason or not variables.values:
            return False
        computes = planner.whole or any(compiler.segment.computes for compiler in planner.partitions.values())
        if problem := _stranded_access(planner):
            if not variables.returnable:
                raise RuntimeError(
                    f"several subgraphs share variables that the delegate keeps, but {problem}"
                )
            variables.hand_back(problem)
        elif planner.index in variables.users and variables.returnable and not computes:
            variables.hand_back("the driver computes nothing with it")
        return bool(variables.reason)


def _stranded_access(planner: Planner) -> str:
    """Which node that uses a variable stays on the CPU, and why. Empty if none does."""
    translation = planner.translation
    left = [node for node in translation.refusals if translation.op(node) in STATE_OPS]
    if not left:
        return ""
    node = min(left)
    return f"node {node} ({translation.op(node)}) stays on the CPU: {translation.refusals[node].reason}"
