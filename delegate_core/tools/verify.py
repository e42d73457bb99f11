"""Compares a delegate with TFLite's CPU kernels, for a model's outputs and for each of its nodes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from nnapi_py import DriverError, DriverLostError
from nnapi_py.spec import Array

from ..agreement import INVOCATIONS, Runs, Tolerance, without_hybrid_ops
from ..agreement.op_references import OpReferences
from ..engine.delegates import DriverDelegate
from ..framework import SimpleDelegate
from ..graph import ModelFile
from ..graph.model_file import Source
from ..runtimes import interpreter_module
from .c_reproducer import with_c_source
from .dissection import Dissection, has_state
from .explain import Explanation
from .failures import FailureSearch, describe_failure
from .fusions import FusionSearch
from .node_checks import NodeChecks
from .node_limits import distance
from .own_reference import Comparator, expected_outputs, judge_outputs
from .reduction import reduce_fault
from .reference import Cpu, Limits, NoReferenceError, Reference, default_tolerance
from .system_delegate import system_delegate
from .trials import Tester, Trial
from .verification import Verification, unchecked_nodes
from .workload import Entry, Progress, Workload

REPEATS = 2
#: The nodes of a model without state are checked on as many invocations as have results of this size in all.
EXPOSED_BYTES = 12 << 20


def verify(
    model: Source | ModelFile | Workload,
    delegate: SimpleDelegate | None = None,
    *,
    inputs: Any = (),
    signature: str | None = None,
    shapes: Mapping[Any, Sequence[int]] | None = None,
    seed: int = 0,
    repeats: int = REPEATS,
    tolerance: Tolerance | None = None,
    max_error: float = 0.0,
    reference: Any = None,
    comparator: Comparator | None = None,
    op_references: OpReferences | None = None,
    reduce: bool = False,
    progress: Progress = lambda done, total: None,
) -> Verification:
    """Run a model on any delegate, by default an `NnapiDelegate` on the system's driver, and on the CPU.

    inputs: arrays or files, in order or by name, or a folder of samples. By default random, from `seed`.
    repeats: how often the model runs again, to show nondeterminism.
    tolerance: for one op, in place of `default_tolerance`.
    max_error: a relative L2 error that an output may have even if the usual limit is lower.
    reference: the right outputs, in place of the CPU's: arrays, a file, a folder, or a function.
    comparator: `comparator(name, actual, expected)` says whether an output agrees, in place of the limit.
    op_references: by an op's name, a numpy function that computes it on the CPU, as a custom op needs.
    reduce: if a node is wrong, also find the smallest model in which it is.
    """
    interpreter_module()
    if not isinstance(model, Workload):
        entry = Entry(model, signature, shapes)
        model = Workload(entry, inputs, invocations=INVOCATIONS, seed=seed, folders=True)
    delegate = system_delegate() if delegate is None else delegate
    limits = Limits(tolerance or default_tolerance(delegate), max_error)
    own = None if reference is None else expected_outputs(reference, model)
    run = _Run(model, Tester(model.entry, delegate, repeats), op_references or {}, limits)
    progress(0, 0)
    try:
        trial = run.tester.run_whole(run.inputs)
    except Exception as error:
        if not isinstance(delegate, DriverDelegate):
            Reference(run.cpu, run.graph, run.inputs).first()  # the model or its inputs may be at fault
        elif not isinstance(error, DriverError | DriverLostError):
            raise
        return FailureSearch(model, lambda: delegate).verification(describe_failure(error), reduce)
    return run.judge(trial, own, comparator, reduce, progress)


class _Run:
    """One verification, from the point where the delegate has run the whole model."""

    def __init__(
        self, workload: Workload, tester: Tester, op_references: OpReferences, limits: Limits
    ) -> None:
        self.workload, self.entry, self.tester, self.limits = workload, workload.entry, tester, limits
        self.graph, self.cpu, self._op_references = self.entry.as_primary(), Cpu(op_references), op_references
        is_repetition = not (
            has_state(self.graph) or workload.samples or workload.random_origin in workload.origins
        )
        self.inputs = workload.runs[:1] if is_repetition else workload.runs

    def judge(
        self, trial: Trial, own: Runs | None, comparator: Comparator | None, reduce: bool, progress: Progress
    ) -> Verification:
        explanation = Explanation(self.entry, trial.report)
        if not any(node.operations for subgraph in trial.report.subgraphs for node in subgraph.nodes):
            model = Dissection(self.graph, self.inputs[0])
            return Verification(explanation, [], unchecked_nodes(explanation, model))
        cpu, own = self._reference(explanation), own and own[: len(self.inputs)]
        outputs = judge_outputs(trial.outputs, cpu, own, self.limits, comparator, self.entry.outputs)
        model, chosen = self._choose_invocations(explanation, trial, own or cpu.first())
        result = Verification(
            explanation, outputs, unchecked_nodes(explanation, model), against_own=own is not None
        )
        for position, finding in itertools.islice(trial.unstable.items(), 1):
            name = self.entry.outputs.names[position]
            result.instability = finding._replace(detail=f"output {name!r}: {finding.detail}")
        if cpu.known:
            result.notes += [
                f"TFLite's {name} kernels can't run the model: {why}" for name, why in cpu.errors.items()
            ]

        inputs = [self.inputs[number] for number in chosen]
        checks, done = (
            NodeChecks(model, inputs, self.tester, self.cpu, self.limits, result),
            itertools.count(1),
        )
        try:
            checks.run(bool(trial.unstable), lambda: progress(next(done), len(model.running)))
            progress(0, 0)
            if not (checks.evidence or trial.unstable):
                with suppress(NoReferenceError):
                    self._look_for_fusions(
                        checks, result, *([runs[n] for n in chosen] for runs in (trial.outputs, cpu.first()))
                    )
        except (
            DriverError,
            ValueError,
        ) as error:  # the driver, or our writer, refuses a model made from this one
            result.nodes_checked = False
            result.notes.append(f"The nodes could not all be checked: {describe_failure(error)}")
        if reduce and checks.evidence and (found := reduce_fault(checks, checks.evidence, self._fails)):
            result.reduction = with_c_source(
                found, self.tester.delegate_for(None), self.cpu, self.limits.tolerance
            )
        return result

    def _reference(self, explanation: Explanation) -> Reference:
        graph = without_hybrid_ops(self.graph, explanation.on_cpu)
        is_own = graph is self.graph and not self.entry.index
        return Reference(self.cpu, graph, self.inputs, source=self.entry.file.source if is_own else None)

    def _choose_invocations(
        self, explanation: Explanation, trial: Trial, expected: Runs
    ) -> tuple[Dissection, list[int]]:
        """The invocations on which to check the nodes: all of a model with state, and otherwise the worst."""
        numbers = list(range(len(self.inputs)))
        if not has_state(self.graph):
            tensors = self.entry.outputs.tensors
            numbers.sort(key=lambda n: -distance([trial.outputs[n]], expected[n : n + 1], tensors).error)
        first = self.inputs[numbers[0]]
        alike = [n for n in numbers if all(a.shape == b.shape for a, b in zip(self.inputs[n], first))]
        model = Dissection(self.graph, first, explanation.on_cpu)
        fitting = EXPOSED_BYTES // max(model.result_bytes(model.running), 1)
        return model, alike[: max(fitting, INVOCATIONS if has_state(self.graph) else 1)]

    def _look_for_fusions(
        self, checks: NodeChecks, result: Verification, actual: Runs, expected: Runs
    ) -> None:
        search, indexes = FusionSearch(checks), checks.model.main.outputs
        ours, theirs = (dict(zip(indexes, zip(*runs))) for runs in (actual, expected))
        result.drift_explains = not search.stands_out(ours, theirs)  # type: ignore[arg-type]
        if not result.drift_explains and (evidence := search.find()):
            checks.blame(evidence)

    def _fails(self, model: bytes, inputs: Sequence[Array]) -> bool:
        """Whether `verify` fails for a reduced model, run as its user will run it."""
        check = partial(verify, tolerance=self.limits.tolerance, op_references=self._op_references)
        return check(model, self.tester.delegate_for(None), inputs=inputs).first_divergence is not None
