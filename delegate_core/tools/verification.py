"""What `verify` finds, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nnapi_py.spec import Array

from ..agreement import OutputAgreement
from ..mapping.refusal import Kind
from .dissection import Dissection
from .explain import Explanation

#: What can be wrong with a node, each as it reads after the node's name.
FAULTS = {
    "differs": "differs from the CPU",
    "nondeterministic": "gives different results for the same inputs",
    "unwritten": "leaves part of its output unwritten",
    "differs in context": "differs from the CPU inside its partition, though it is right alone",
    "differs alone": "differs from the CPU when its result is an output, in a form that the model lacks",
    "ends a divergence": "is right by itself, but wrong when it is fused with its neighbours",
    "fails": "makes the delegate fail",
}
#: The statuses of the other nodes. The last two are checked only through the nodes that read their results.
AGREES, ON_CPU, CONSTANT, UNCHECKED = "agrees", "cpu", "constant", "not checked alone"
#: Refusals of a node that has a mapping.
_WITHHELD = Kind.UNSUPPORTED_BY_DEVICE, Kind.COMPILATION_FAILED, Kind.SKIPPED, Kind.PARTITION_LIMIT


class Distance(NamedTuple):
    """The relative L2 `error` of some tensors, and the most `steps` by which a quantised element is off."""

    error: float
    steps: int | None


class Finding(NamedTuple):
    """A key of `FAULTS`, what was seen, and the invocation that showed it."""

    fault: str
    detail: str
    invocation: int = 0


@dataclass
class NodeResult:
    """One node of the verified subgraph."""

    node: int
    op: str
    name: str
    #: `AGREES`, `ON_CPU`, `CONSTANT`, `UNCHECKED` or a key of `FAULTS`.
    status: str
    detail: str = ""
    #: From what the CPU makes of the same inputs.
    isolated: Distance | None = None
    #: From the CPU's own run of the model, so with the drift of all the nodes before it.
    accumulated: Distance | None = None
    #: What the driver was sent for it while it was checked. In the whole model it may be fused or dropped.
    operations: tuple[str, ...] = ()

    @property
    def faulty(self) -> bool:
        return self.status in FAULTS

    def to_json(self) -> dict[str, Any]:
        distances = {"isolated": self.isolated, "accumulated": self.accumulated}
        return vars(self) | {name: found and found._asdict() for name, found in distances.items()}


class Reduction(NamedTuple):
    """A small .tflite `model` that still differs, with its inputs and the original's `nodes` that it has."""

    model: bytes
    input_names: list[str]
    inputs: list[Array]
    nodes: list[int]
    #: The wrong node's index in `model`.
    position: int
    #: A C program that gives the driver the same operations, if there can be one.
    c_source: str | None = None


@dataclass
class Verification:
    """A delegate against TFLite's CPU kernels. With nothing delegated, it has no outputs and no pass."""

    explanation: Explanation
    outputs: list[OutputAgreement]
    nodes: list[NodeResult]
    #: Set if the whole model fails, does not repeat itself, or depends on what the buffers held.
    instability: Finding | None = None
    reduction: Reduction | None = None
    #: What limited the checks, each as a sentence.
    notes: list[str] = field(default_factory=list)
    #: The outputs were compared with the user's reference, and not with the CPU's.
    against_own: bool = False
    #: The node checks ran to their end.
    nodes_checked: bool = True
    #: The outputs are about as far from the CPU's as the rounding of the checked nodes took them.
    drift_explains: bool = False

    @property
    def first_divergence(self) -> NodeResult | None:
        """The first node that is wrong in the model, or else the first that is wrong alone."""
        faulty = (node for node in self.nodes if node.faulty)
        return min(faulty, key=lambda node: node.status == "differs alone", default=None)

    @property
    def passed(self) -> bool:
        """Whether nothing is wrong. An output that can't be judged needs the node checks to vouch for it."""
        vouched = self.nodes_checked and self.drift_explains
        agree = all(output.agrees or (vouched and not output.differs) for output in self.outputs)
        return bool(self.outputs) and agree and self.instability is None and self.first_divergence is None

    @property
    def failed(self) -> bool:
        """Whether it did not pass, except where the model has nothing that any driver could be given."""
        refusals = (reason.refusal for reason in self.explanation.reasons)
        if self.outputs or self.instability:
            return not self.passed
        return any(refusal.kind in _WITHHELD for refusal in refusals)

    @property
    def verdict(self) -> str:
        """The result in one sentence."""
        if first := self.first_divergence:
            return f"FAILED: node {first.node} ({first.op}) {FAULTS[first.status]}"
        if self.instability:
            return f"FAILED: the model {FAULTS[self.instability.fault]}"
        if not self.outputs:
            cause = "the driver or an option leaves" if self.failed else "no mapping applies, which leaves"
            return f"NOT VERIFIED: {cause} all the work on the CPU"
        source = "your reference" if self.against_own else "the CPU"
        if any(output.differs for output in self.outputs):
            return f"FAILED: the outputs differ from {source}. {self._why_outputs_differ()}"
        unjudged = _count(sum(not output.agrees for output in self.outputs), "output")
        if not self.passed:
            return f"NOT VERIFIED: {unjudged} can't be judged, and the nodes don't settle it"
        if not self.nodes_checked:
            return f"PASSED: the outputs agree with {source}, but the nodes could not all be checked"
        nodes = _count(sum(node.status == AGREES for node in self.nodes), "node")
        if not all(output.agrees for output in self.outputs):
            return f"PASSED: {nodes} agree with TFLite's CPU kernels, but {unjudged} can't be judged"
        if self.against_own:
            return f"PASSED: the outputs agree with your reference, and {nodes} with TFLite's CPU kernels"
        return f"PASSED: the outputs and {nodes} agree with TFLite's CPU kernels"

    def _why_outputs_differ(self) -> str:
        if not self.nodes_checked:
            return "The nodes could not be checked"
        if self.against_own or any(output.accepted is False for output in self.outputs):
            return "Every node that was checked agrees with TFLite's CPU kernels"
        if not self.drift_explains:
            return "They don't when inner results are outputs too, so the fault needs the model just as it is"
        if unchecked := [node.node for node in self.nodes if node.status == UNCHECKED]:
            return f"The checked nodes are right, but {_count(len(unchecked), 'node')} can't be checked alone"
        return "Each node is within its limit, so their small errors add up"

    def to_json(self) -> dict[str, Any]:
        first, explanation = self.first_divergence, self.explanation
        return explanation.report.to_json(explanation.entry.index) | {
            "passed": self.passed,
            "verdict": self.verdict,
            "first_divergence": first and first.to_json(),
            "instability": self.instability and self.instability._asdict(),
            "outputs": [
                output._asdict() | {"agrees": output.agrees, "result": output.result}
                for output in self.outputs
            ],
            "notes": self.notes,
            "node_results": [node.to_json() for node in self.nodes],
            "reduced_nodes": self.reduction and self.reduction.nodes,
        }


def unchecked_nodes(explanation: Explanation, model: Dissection) -> list[NodeResult]:
    """Each node before any check. One on the CPU is to be checked if it calls a partly delegated subgraph."""
    delegated = {subgraph.index for subgraph in explanation.report.subgraphs if subgraph.delegated}
    results = []
    for found in explanation.main.nodes:
        on_cpu = found.partition is None and delegated.isdisjoint(model.callees(found.index))
        status = ON_CPU if on_cpu else CONSTANT if found.index in model.folded else UNCHECKED
        results.append(NodeResult(found.index, found.op, found.name, status))
    return results


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
