"""Checks the nodes that the delegate's plan fuses or simplifies together, in the form that the model uses.

The node checks make every result an output, which keeps such nodes apart. Here only the results at the edges
of each group are outputs, and each group is held to what the CPU makes of the inputs that it had.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from ..engine.report import NodeReport
from .dissection import Values
from .node_checks import STAGE_BYTES, Evidence, NodeChecks
from .node_limits import group_mismatch
from .reference import NoReferenceError
from .verification import AGREES, UNCHECKED, Finding

#: Ops that are fused into the node before them. Any other node with no operation is part of a later one.
_ACTIVATIONS = frozenset({"RELU", "RELU6", "RELU_N1_TO_1"})


def check_fused_groups(checks: NodeChecks, planned: Sequence[NodeReport]) -> None:
    """Blame the groups that are wrong, after `checks` has run. `planned` is the whole model's report."""
    model, values = checks.model, checks.given
    stages = list(model.stages(model.running, STAGE_BYTES // checks.count))
    groups = [_groups(checks, planned, stage) for stage in stages]
    while groups and not groups[-1]:
        groups.pop()
    for stage, its_groups in zip(stages, groups):
        parts = [model.cut(group, model.results(group[-1:])) for group in its_groups]
        edges = {index for part in parts for index in part.inputs + part.outputs}
        needed = model.read_after(stage[-1])
        whole = model.cut(stage, [index for index in model.results(stage) if index in edges | needed], values)
        if whole.outputs:
            values = values | whole.values(checks.tester.run(whole, whole.feed(values, checks.count)).outputs)
        for group in its_groups:
            with suppress(NoReferenceError):
                _check(checks, planned, group, values)
        values = {index: values[index] for index in needed & values.keys()}


def _groups(checks: NodeChecks, planned: Sequence[NodeReport], stage: Sequence[int]) -> list[list[int]]:
    """Each node of a stage whose result stays visible, after the nodes that are fused into it.

    Only groups that were checked in another form are listed, and none that has a node known to be wrong.
    """
    model, main = checks.model, checks.model.main
    usable = [n for n in stage if planned[n].partition is not None and model.stands_alone(n)]
    writers = {index: node for node in usable for index in main.nodes[node].outputs}
    readers: dict[int, set[int]] = defaultdict(set)
    for position, node in enumerate(main.nodes):
        for index in node.inputs:
            readers[index].add(position)
    hidden: set[int] = set()
    for position in (n for n in usable if not planned[n].operations):
        node = main.nodes[position]
        hidden.update(
            node.inputs if node.op in _ACTIVATIONS and not planned[position].rewrite else node.outputs
        )
    inside = set(usable)
    hidden = {i for i in hidden & writers.keys() if readers[i] <= inside and i not in main.outputs}
    groups = []
    for last in (n for n in usable if hidden.isdisjoint(main.nodes[n].outputs)):
        group = [last]
        for position in group:  # it grows while it is walked
            group += {writers[i] for i in main.nodes[position].inputs if i in hidden}.difference(group)
        results = [checks.results[n] for n in group]
        differs = any(result.operations != planned[result.node].operations for result in results)
        if differs and all(result.status in (AGREES, UNCHECKED, "differs alone") for result in results):
            groups.append(sorted(group))
    return groups


def _check(checks: NodeChecks, planned: Sequence[NodeReport], group: list[int], values: Values) -> None:
    model = checks.model
    fused = model.cut(group, model.results(group[-1:]), values)
    reference = checks.reference(fused, values)

    def mismatch(seen: Values) -> Finding | None:
        return group_mismatch(reference, fused.seen(seen), checks.limits)

    if (finding := mismatch(values)) is None:
        for result in (checks.results[node] for node in group):
            result.status = AGREES if result.status == UNCHECKED else result.status
        return
    apart = model.cut(group, known=values)
    seen = values | apart.values(checks.tester.run(apart, apart.feed(values, checks.count)).outputs)
    # If right nodes that are kept apart are as far off, the group only magnifies rounding.
    if mismatch(seen) is None or any(checks.results[node].faulty for node in group):
        blamed = max((node for node in group if planned[node].operations), default=group[-1])
        checks.blame(Evidence(blamed, finding._replace(fault="ends a divergence"), group, seen))
