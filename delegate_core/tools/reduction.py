"""Cuts a model down to the fewest nodes that keep a fault."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnapi_py.spec import Array

from ..graph import write
from .dissection import Part
from .fusions import FusionSearch
from .node_checks import Evidence, NodeChecks
from .verification import Reduction

#: How many smaller models a reduction tries.
MAX_ATTEMPTS = 200

#: Whether `verify` fails for a model and the inputs of one invocation.
Fails = Callable[[bytes, Sequence[Array]], bool]


def reduce_fault(checks: NodeChecks, evidence: Evidence, fails: Fails) -> Reduction | None:
    """The smallest model for which `fails` confirms the fault, or None if it confirms none."""
    model, (node, finding, nodes, values, witness) = checks.model, evidence
    nodes = [each for each in nodes if model.stands_alone(each)]
    shown, fewest = None, [node]
    if finding.fault == "differs in context":
        fewest = _shrink(
            nodes, witness or node, lambda rest: node in rest and _is_wrong_among(checks, evidence, rest)
        )
    elif finding.fault == "ends a divergence":
        shown, search = model.results(nodes[-1:]), FusionSearch(checks)
        fewest = _shrink(nodes, nodes[-1], lambda rest: node in rest and search.fused_mismatch(rest, values))
    invocations = dict.fromkeys([finding.invocation, *range(checks.count)])
    for kept in (fewest, nodes):
        part = model.cut(kept, shown, values)
        runs = part.feed(values, checks.count)
        candidates = (reduction_of(part, kept, node, runs[number]) for number in invocations)
        if found := next((each for each in candidates if fails(each.model, each.inputs)), None):
            return found
    return None


def reduction_of(part: Part, nodes: Sequence[int], wrong: int, inputs: Sequence[Array]) -> Reduction:
    main = part.graph.subgraphs[0]
    names = [main.tensors[index].name for index in main.inputs]
    return Reduction(write(part.graph), names, list(inputs), list(nodes), part.places[0, wrong][1])


def _is_wrong_among(checks: NodeChecks, evidence: Evidence, nodes: Sequence[int]) -> bool:
    part = checks.model.cut(nodes, known=evidence.values)
    outputs = checks.tester.run(part, part.feed(evidence.values, checks.count)).outputs
    return (
        checks.in_place(evidence.witness or evidence.node, evidence.values | part.values(outputs)) is not None
    )


def _shrink(nodes: Sequence[int], kept: int, differs: Callable[[Sequence[int]], object]) -> list[int]:
    """Drop ever shorter runs of nodes, last first, for as long as the rest still differ."""
    others = [node for node in nodes if node != kept]
    size, attempts = len(others), 0
    while size:
        for start in reversed(range(0, len(others), size)):
            rest = others[:start] + others[start + size :]
            attempts += 1
            if attempts <= MAX_ATTEMPTS and differs(sorted([*rest, kept])):
                others = rest
        size //= 2
    return sorted([*others, kept])
