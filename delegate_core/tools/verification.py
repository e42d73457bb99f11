"""What `verify` finds, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from nnapi_py.spec import Array

from ..agreement import OutputAgreement
from ..mapping.refusal import Kind
from .explain import Explanation

#: What can be wrong with a node, each as it reads after the node's name.
FAULTS = {
    "differs": "differs from the CPU",
    "nondeterministic": "gives different results for the same inputs",
    "unwritten": "leaves part of its output unwritten",
    "differs in context": "differs from the CPU inside its partition, though it is right alone",
    "differs alone": "differs from the CPU when it runs alone, though it is right inside its partition",
    "ends a divergence": "ends the shortest run of nodes that differs, though each is right on its own",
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
    #: From the CPU's result, with the node fed the CPU's inputs.
    isolated: Distance | None = None
    #: From the CPU's result, with the node fed by the nodes before it.
    accumulated: Distance | None = None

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


@dataclass
class Verification:
    """A delegate against TFLite's CPU kernels. With nothing delegated, it has no outputs and no pass."""

    explanation: Explanation
    outputs: list[OutputAgreement]
    nodes: list[NodeResult]
    #: Set if the whole model does not repeat itself, or its results depend on what the buffers held.
    instability: Finding | None = None
    reduction: Reduction | None = None

    @property
    def first_divergence(self) -> NodeResult | None:
        """The first node that is wrong in the model, or else the first that is wrong alone."""
        faulty = (node for node in self.nodes if node.faulty)
        return min(faulty, key=lambda node: node.status == "differs alone", default=None)

    @property
    def passed(self) -> bool:
        agree = bool(self.outputs) and not any(output.differs for output in self.outputs)
        return agree and self.instability is None and self.first_divergence is None

    @property
    def failed(self) -> bool:
        """Whether it did not pass, except where the model has nothing that any driver could be given."""
        refusals = (reason.refusal for reason in self.explanation.reasons)
        return not self.passed if self.outputs else any(refusal.kind in _WITHHELD for refusal in refusals)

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
        if not self.passed:
            return "FAILED: the outputs differ from the CPU. No one node is wrong, so small errors add up"
        count = sum(node.status == AGREES for node in self.nodes)
        return f"PASSED: the outputs and {count} node{'s' * (count != 1)} agree with TFLite's CPU kernels"

    def to_json(self) -> dict[str, Any]:
        first, explanation = self.first_divergence, self.explanation
        return explanation.report.to_json(explanation.entry.index) | {
            "passed": self.passed,
            "verdict": self.verdict,
            "first_divergence": first and first.to_json(),
            "instability": self.instability and self.instability._asdict(),
            "outputs": [output._asdict() | {"agrees": output.agrees} for output in self.outputs],
            "node_results": [node.to_json() for node in self.nodes],
            "reduced_nodes": self.reduction and self.reduction.nodes,
        }
