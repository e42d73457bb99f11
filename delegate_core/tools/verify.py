"""Compares a delegate with TFLite's CPU kernels, for a model's outputs and for each of its nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..agreement import FP16, INVOCATIONS, QUANTIZED_FLOOR, TIGHT, Tolerance
from ..engine.calls import callees
from ..engine.delegates import DriverDelegate, NnapiDelegate
from ..graph import ModelFile
from ..graph.model_file import Source
from ..runtimes import interpreter_module
from .dissection import Dissection
from .explain import Explanation
from .node_checks import NodeChecks
from .reference import Limits, Reference
from .trials import Tester
from .verification import AGREES, CONSTANT, ON_CPU, UNCHECKED, Finding, NodeResult, Verification
from .workload import Entry, Progress, Workload

REPEATS = 2
#: Options that are about the user's own model, and not about one that is made from it.
_DERIVED = {"cache_dir": None, "require_full_delegation": False, "model": None}
_UNLIMITED = {"skip_nodes": (), "max_delegated_partitions": 0, "min_nodes_per_partition": 0}


def default_tolerance(delegate: DriverDelegate) -> Tolerance:
    """How far one op may be off: one quantisation step, and the rounding of the floats that are allowed."""
    return FP16 if delegate.options.allow_fp16 else TIGHT


def verify(
    model: Source | ModelFile | Workload,
    delegate: DriverDelegate | None = None,
    *,
    inputs: Sequence[Any] | Mapping[str, Any] = (),
    signature: str | None = None,
    shapes: Mapping[Any, Sequence[int]] | None = None,
    seed: int = 0,
    repeats: int = REPEATS,
    tolerance: Tolerance | None = None,
    max_error: float = 0.0,
    reduce: bool = False,
    progress: Progress = lambda done, total: None,
) -> Verification:
    """Run a model on a delegate, by default `NnapiDelegate()`, and on the CPU, over three invocations.

    inputs: arrays or files, in order or by name. With none they are random, from `seed`.
    repeats: how often the model and each node run again, to show nondeterminism.
    tolerance: for one op, in place of `default_tolerance`.
    max_error: a relative L2 error that an output may have even if the usual limit is lower.
    reduce: if a node is wrong, also find the smallest model in which it is.
    """
    interpreter_module()
    if not isinstance(model, Workload):
        model = Workload(Entry(model, signature, shapes), inputs, invocations=INVOCATIONS, seed=seed)
    entry, runs, delegate = model.entry, model.runs, delegate or NnapiDelegate()
    # Float16 keeps more bits than quantisation does, so it is held to no less than a quantised model is.
    floor = max(max_error, QUANTIZED_FLOOR * delegate.options.allow_fp16)
    limits = Limits(tolerance or default_tolerance(delegate), floor)

    trial = Tester(delegate, repeats).run_session(entry.session, runs, repeat=True)
    explanation, dissection = Explanation(entry, trial.report), Dissection(entry, trial.report)
    result = Verification(explanation, [], _unchecked_nodes(explanation, dissection.folded))
    if not any(node.operations for subgraph in trial.report.subgraphs for node in subgraph.nodes):
        return result
    result.outputs = Reference(dissection.whole.cpu_graph, runs).agreement(trial.outputs, limits)
    result.instability = trial.instability

    pairs: Any = delegate.options.skip_nodes  # the entry's subgraph becomes the primary one
    skipped = [(0, n) for s, n in pairs if s == entry.index] + [(s, n) for s, n in pairs if s]
    whole = Tester(delegate, repeats, **_DERIVED, skip_nodes=skipped)
    parts = Tester(delegate, repeats, **_DERIVED, **_UNLIMITED)
    kernels = next((output.nearest for output in result.outputs), "optimised")
    checks = NodeChecks(dissection, runs, kernels, whole, parts, limits)
    checked, findings = _check_nodes(result.nodes, dissection.computing, checks, progress)
    progress(0, 0)
    if not (findings or not any(output.differs for output in result.outputs)):
        findings = dict(filter(None, [checks.shortest_divergence(checked)]))
    for node, finding in findings.items():
        result.nodes[node].status, result.nodes[node].detail = finding.fault, finding.detail
    if reduce and (first := result.first_divergence):
        result.reduction = checks.reduce(first.node, findings[first.node], checked)
    return result


def _unchecked_nodes(explanation: Explanation, folded: set[int]) -> list[NodeResult]:
    """A node on the CPU is to be checked too, if it calls a subgraph that is delegated in part."""
    subgraphs, results = explanation.entry.graph.subgraphs, []
    delegated = {subgraph.index for subgraph in explanation.report.subgraphs if subgraph.delegated}
    for found, node in zip(explanation.main.nodes, explanation.entry.subgraph.nodes):
        called = callees([node])
        for index in called:  # it grows while it is walked
            called += set(callees(subgraphs[index].nodes)).difference(called)
        on_cpu = found.partition is None and delegated.isdisjoint(called)
        status = ON_CPU if on_cpu else CONSTANT if found.index in folded else UNCHECKED
        results.append(NodeResult(found.index, found.op, found.name, status))
    return results


def _check_nodes(
    results: list[NodeResult], computing: list[int], checks: NodeChecks, progress: Progress
) -> tuple[list[int], dict[int, Finding]]:
    """Fill in the distances. Return the nodes that could be checked, and what is wrong with any."""
    checked, findings = [], {}
    for done, node in enumerate(computing):
        progress(done, len(computing))
        result = results[node]
        result.accumulated = checks.accumulated(node)
        if result.status == UNCHECKED and checks.can_check(node):
            checked.append(node)
            finding, result.isolated = checks.check(node)
            if finding:
                findings[node] = finding
            elif result.isolated:
                result.status = AGREES
    return checked, findings
