"""Finds options with which a delegate passes `verify`, by keeping nodes off the driver's wrong kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from ..engine.delegates import DriverDelegate
from .dissection import Dissection
from .explain import explain
from .system_delegate import reconnected
from .verification import Verification
from .workload import Entry, Workload

#: How often a model is verified before the search gives up.
MAX_ROUNDS = 16
#: A node that is wrong in this many forms goes to the CPU.
_MOST_FORMS = 3


def work_around(
    workload: Workload, delegate: DriverDelegate, verify: Callable[[Workload, DriverDelegate], Verification]
) -> tuple[DriverDelegate, Verification]:
    """The delegate with `avoid_operations` and `skip_nodes` for wrong nodes, and its last verification."""
    forms, failing_ops = Counter[int](), set[str]()
    result = verify(workload, delegate)
    for _ in range(MAX_ROUNDS):
        wrong = [node.node for node in result.nodes if node.faulty]
        if not (first := result.first_divergence):
            break
        if first.status == "fails":  # only the first is found, so a second of one op speaks for all of them
            if first.op in failing_ops:
                wrong = [n.index for n in result.explanation.main.nodes if n.op == first.op and n.operations]
            failing_ops.add(first.op)
        forms.update(wrong)
        delegate = _without_their_forms(workload, reconnected(delegate), result, wrong, forms)
        result = verify(workload, delegate)
    return reconnected(delegate), result


def _without_their_forms(
    workload: Workload,
    delegate: DriverDelegate,
    result: Verification,
    wrong: Sequence[int],
    forms: Counter[int],
) -> DriverDelegate:
    """Give each wrong node a form that lacks one of its operations. If it has none, leave it on the CPU."""
    entry, reports = workload.entry, result.explanation.main.nodes
    # Any of a node's operations may be the wrong one. A RESHAPE is the least likely.
    suspects = {
        node: sorted(
            dict.fromkeys(reports[node].operations or result.nodes[node].operations),
            key=lambda name: name == "RESHAPE",
        )
        for node in wrong
        if forms[node] < _MOST_FORMS
    }
    avoided: dict[int, str] = {}
    while trying := {node: names.pop(0) for node, names in suspects.items() if names and node not in avoided}:
        nodes = explain(entry, _avoiding(entry, delegate, avoided | trying)).main.nodes
        avoided |= {node: name for node, name in trying.items() if nodes[node].partition is not None}
    model = Dissection(entry.as_primary(), workload.runs[0])
    skipped = {(entry.index, node) for node in wrong if node not in avoided}
    # A loop that is already on the CPU can only be wrong through the delegated nodes of its body.
    callees = [index for node in wrong if reports[node].partition is None for index in model.callees(node)]
    skipped |= {(index, node) for index in callees for node in range(len(entry.graph.subgraphs[index].nodes))}
    return _avoiding(entry, delegate, avoided).replace(skip_nodes=skipped.union(delegate.options.skip_nodes))


def _avoiding(entry: Entry, delegate: DriverDelegate, operations: dict[int, str]) -> DriverDelegate:
    added = {(entry.index, node, name) for node, name in operations.items()}
    return delegate.replace(avoid_operations=added.union(delegate.options.avoid_operations))
