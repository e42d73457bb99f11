"""Finds the nodes that a delegate gets wrong.

The delegate runs the model with every result as an output. Each node is then held to what the CPU makes of
the very inputs that the node had. So the drift of earlier nodes doesn't count, and the driver gets one model
in place of one for each node. Only a node that is wrong runs again by itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..agreement import Runs
from ..engine.report import Report
from .dissection import Dissection, Part, Values
from .node_limits import distance, node_mismatch
from .reference import Cpu, Limits, NoReferenceError, Reference
from .trials import Tester
from .verification import AGREES, ON_CPU, UNCHECKED, Distance, Finding, NodeResult, Verification
from .workload import Progress

#: A model whose results take more than this is checked in stages, each fed by the ones before it.
STAGE_BYTES = 96 << 20
#: How many wrong nodes are run again by themselves.
_MOST_RETRIED = 32


class Evidence(NamedTuple):
    """A wrong node, with some nodes that show its fault and the values that can feed any of them."""

    node: int
    finding: Finding
    nodes: Sequence[int]
    values: Values
    #: The node in whose results the fault shows, if that is another.
    witness: int | None = None


class NodeChecks:
    """Checks the nodes of a model for some invocations, and fills in their results in `verification`."""

    def __init__(
        self,
        model: Dissection,
        inputs: Runs,
        tester: Tester,
        cpu: Cpu,
        limits: Limits,
        verification: Verification,
    ) -> None:
        self.model, self.inputs, self.tester, self.cpu = model, inputs, tester, cpu
        self.limits, self.results, self.count = limits, verification.nodes, len(inputs)
        self._verification = verification
        self._planned = verification.explanation.main.nodes
        #: The model's inputs.
        self.given: Values = dict(zip(model.main.inputs, zip(*inputs)))
        #: For the first node that is wrong.
        self.evidence: Evidence | None = None
        #: The results of wrong nodes, and copies of them. Their readers may have got other values.
        self._unreliable: set[int] = set()
        self._retried = 0

    def run(self, nodes: Sequence[int], progress: Progress, *, repeat: bool = False) -> None:
        """Check the first running nodes. With `repeat`, each stage runs again, to see what changes."""
        ours, theirs, done = self.given, self.given, itertools.count(1)
        for stage in self.model.stages(nodes, STAGE_BYTES // self.count):
            while stage:
                ours, theirs, stage = self._check_stage(
                    stage, ours, theirs, repeat, lambda: progress(next(done), len(nodes))
                )
        progress(0, 0)

    def blame(self, evidence: Evidence) -> None:
        result = self.results[evidence.node]
        result.status, result.detail = evidence.finding.fault, evidence.finding.detail
        if result.status == "differs" and self._is_spared(result):
            result.status = "differs alone"
        if self._verification.first_divergence is result:
            self.evidence = evidence

    def reference(self, part: Part, values: Values) -> Reference:
        """The right results of a part, for the inputs in `values`."""
        return Reference(self.cpu, part.cpu_graph, part.feed(values, self.count))

    def distance(self, indexes: Sequence[int], ours: Values, theirs: Values) -> Distance:
        """How far some tensors in `ours` are from the same in `theirs`."""
        runs = (list(zip(*(values[index] for index in indexes))) for values in (ours, theirs))
        tensors = [self.model.main.tensors[index] for index in indexes]
        return distance(next(runs), next(runs), tensors, self.limits.tolerance.fp16)

    def in_place(self, node: int, values: Values) -> Finding | None:
        """How a node's results in `values` are wrong for its inputs there."""
        part = self.model.cut([node], known=values)
        return node_mismatch(self.reference(part, values), part.seen(values), self.limits)

    def _is_spared(self, result: NodeResult) -> bool:
        """Whether the whole model sends none of the operations that a node was checked with."""
        own = self._planned[result.node]
        fused = [node for node in self._planned if node.rewrite == own.rewrite] if own.rewrite else [own]
        return bool(result.operations) and all(
            set(node.operations).isdisjoint(result.operations) for node in fused
        )

    def _check_stage(
        self, stage: list[int], ours: Values, theirs: Values, repeat: bool, on_node: Callable[[], object]
    ) -> tuple[Values, Values, list[int]]:
        """Return what later nodes need of the delegate's values and of the CPU's, and the nodes still to do.

        It stops at a node that is wrong only alone, whose results would hide the model's own fault.
        """
        part = self.model.cut(stage, known=ours)
        if not part.outputs:
            return ours, theirs, []
        trial = self.tester.run(part, part.feed(ours, self.count), repeat=repeat)
        ours = ours | part.values(trial.outputs)
        kernels, theirs = self._on_cpu(part, theirs)
        changing = {part.outputs[position]: finding for position, finding in trial.unstable.items()}
        for node in stage:
            result, indexes = self.results[node], self.model.results([node])
            result.operations = trial.report.nodes[part.places[0, node][1]].operations
            if indexes and theirs:
                result.accumulated = self.distance(indexes, ours, theirs)
            can_check = (
                result.status == UNCHECKED
                and self.model.stands_alone(node)
                and self._ran(node, part, trial.report)
            )
            if can_check and (finding := self._check(node, ours, theirs, kernels, changing)):
                culprit = (
                    self._wrong_reshape(node, stage, ours) if finding.fault == "differs in context" else None
                )
                self.blame(culprit or Evidence(node, finding, stage, ours))
            on_node()
            can_go_on = self._retried <= _MOST_RETRIED and not self.model.is_indivisible
            if result.status == "differs alone" and can_go_on:
                alone = self.model.cut([node], known=ours)
                ours = ours | alone.values(self.reference(alone, ours).first())
                self._unreliable.difference_update(alone.outputs)
                break
        needed = self.model.read_after(node)
        ours, theirs = ({i: values[i] for i in needed & values.keys()} for values in (ours, theirs))
        return ours, theirs, stage[stage.index(node) + 1 :]

    def _on_cpu(self, part: Part, theirs: Values) -> tuple[str, Values]:
        """The kernel set that runs a stage, and its values. Once no set can, there are none."""
        try:
            if theirs.keys() >= set(part.inputs):
                kernels, outputs = next(self.reference(part, theirs).outputs())
                return kernels, theirs | part.values(outputs)
        except NoReferenceError:
            pass
        return "", {}

    def _ran(self, node: int, part: Part, report: Report) -> bool:
        """Whether the delegate had a hand in a node's results."""
        if report.nodes[part.places[0, node][1]].partition is not None:
            return True
        first_nodes = (part.places.get((callee, 0)) for callee in self.model.callees(node))
        return any(report.subgraph(place[0]).delegated for place in first_nodes if place)

    def _check(
        self, node: int, ours: Values, theirs: Values, kernels: str, changing: dict[int, Finding]
    ) -> Finding | None:
        part, result = self.model.cut([node], known=ours), self.results[node]
        reference, actual = self.reference(part, ours), part.seen(ours)
        if theirs and all(np.array_equal(a, b) for i in part.inputs for a, b in zip(ours[i], theirs[i])):
            reference.known[kernels] = part.seen(theirs)
        try:
            finding = node_mismatch(reference, actual, self.limits)
        except NoReferenceError as error:
            result.detail = str(error).replace("the model", "it", 1)
            return None
        tensors = [self.model.main.tensors[index] for index in part.outputs]
        fp16 = self.limits.tolerance.fp16
        result.isolated = min(distance(actual, found, tensors, fp16) for found in reference.known.values())
        result.status = AGREES
        own_changes = [
            changing[i] for i in part.outputs if i in changing and changing.keys().isdisjoint(part.inputs)
        ]
        is_misled = not self._unreliable.isdisjoint(part.inputs)
        if own_changes:
            finding = own_changes[0]
        elif finding:
            finding = (
                None
                if is_misled and not result.operations
                else self._retry_alone(part, reference, finding, is_misled)
            )
        if finding or (is_misled and _only_renames(result)):
            self._unreliable.update(part.outputs)
        return finding

    def _wrong_reshape(self, reader: int, stage: Sequence[int], ours: Values) -> Evidence | None:
        """The reshape to blame, if a node is right once the reshapes that it reads are left out.

        A reshape's result is shown by copying its input, so only its reader sees what the driver made of it.
        """
        nodes, wanted = self.model.main.nodes, set(self.model.main.nodes[reader].inputs)
        before = stage[: stage.index(reader)]
        sent = (n for n in before if self.results[n].operations and _only_renames(self.results[n]))
        reshapes = [n for n in sent if wanted.intersection(nodes[n].outputs) and self.model.stands_alone(n)]
        for removed in [[n] for n in reshapes] + [reshapes] * (len(reshapes) > 1):
            part = self.model.cut([n for n in stage if n not in removed], known=ours)
            values = ours | part.values(self.tester.run(part, part.feed(ours, self.count)).outputs)
            if self.in_place(reader, values) is None:
                finding = Finding("differs in context", f"node {reader}, which reads it, gets wrong values")
                return Evidence(removed[0], finding, stage, ours, reader)
        return None

    def _retry_alone(
        self, part: Part, reference: Reference, finding: Finding, is_misled: bool
    ) -> Finding | None:
        """What kind of fault a wrong node has, or None if only what was seen of its inputs is wrong."""
        self._retried += 1
        if self._retried > _MOST_RETRIED and not is_misled:
            return finding
        trial = self.tester.run(part, reference.inputs, repeat=True)
        if trial.unstable:
            return next(iter(trial.unstable.values()))
        if node_mismatch(reference, trial.outputs, self.limits):
            return finding
        return None if is_misled else finding._replace(fault="differs in context")


def _only_renames(result: NodeResult) -> bool:
    """Whether a delegated node gives its input another shape and does no more."""
    return result.status != ON_CPU and set(result.operations) <= {"RESHAPE"}
