"""Compares a delegate with TFLite's CPU kernels, for a model's outputs and for each of its nodes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from nnapi_py import DriverError, DriverLostError
from nnapi_py.spec import Array

from ..agreement import INVOCATIONS, Runs, Tolerance, without_hybrid_ops
from ..agreement.op_references import OpReferences
from ..engine.delegates import DriverDelegate
from ..engine.errors import DelegationError
from ..framework import SimpleDelegate
from ..graph import ModelFile
from ..graph.model_file import Source
from ..runtimes import interpreter_module
from .c_reproducer import with_c_source
from .dissection import Dissection, Values, has_state
from .explain import Explanation
from .failures import FailureSearch, describe_failure
from .fused_groups import check_fused_groups
from .fusions import FusionSearch
from .node_checks import STAGE_BYTES, NodeChecks
from .node_limits import distance
from .own_reference import Comparator, expected_outputs, judge_outputs
from .reduction import reduce_fault
from .reference import Cpu, Limits, NoReferenceError, Reference, default_tolerance
from .system_delegate import reconnected, system_delegate
from .timing import remote_of
from .trials import DelegateRun, Tester
from .verification import Verification, unchecked_nodes
from .workload import Entry, Progress, Workload

REPEATS = 2
#: Nodes are checked on as many invocations as have results that fit in one stage, or over a link in this.
LINK_BYTES = 12 << 20
#: A model whose results take more than this runs first on XNNPACK, for speed, and on fewer inputs.
LARGE_BYTES = 256 << 20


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
    run = _Run(model, delegate, repeats, op_references or {}, limits, progress)
    progress(0, 0)
    try:
        trial = run.tester.run_whole(run.inputs)
    except Exception as error:
        if isinstance(delegate, DriverDelegate) and type(error) in (ValueError, TypeError, DelegationError):
            raise  # the options don't suit the model
        return run.blame_failure(error, reduce)
    return run.judge(trial, own and own[: len(run.inputs)], comparator, reduce)


class _Run:
    """One verification of a workload on a delegate."""

    def __init__(
        self,
        workload: Workload,
        delegate: SimpleDelegate,
        repeats: int,
        op_references: OpReferences,
        limits: Limits,
        progress: Progress,
    ) -> None:
        self._workload, self._entry, self._delegate = workload, workload.entry, delegate
        self._limits, self._progress, self._graph = limits, progress, self._entry.as_primary()
        self.tester = Tester(self._entry, delegate, repeats)
        self._stateless = not has_state(self._graph)
        model = Dissection(self._graph, workload.runs[0])
        is_large = model.result_bytes(model.running) > LARGE_BYTES
        self._cpu = Cpu(op_references, "xnnpack" if is_large else "optimised")
        self.inputs = workload.runs
        if self._stateless and not workload.samples:
            if workload.random_origin not in workload.origins:  # each invocation has the same inputs
                self.inputs = workload.runs[:1]
            elif is_large:  # the second shows that results follow the inputs
                self.inputs = workload.runs[:2]

    def judge(
        self, trial: DelegateRun, own: Runs | None, comparator: Comparator | None, reduce: bool
    ) -> Verification:
        """The result, once the delegate has run the whole model."""
        explanation = Explanation(self._entry, trial.report)
        if not any(node.operations for subgraph in trial.report.subgraphs for node in subgraph.nodes):
            return Verification(
                explanation, [], unchecked_nodes(explanation, Dissection(self._graph, self.inputs[0]))
            )
        whole = self._reference(explanation)
        outputs = judge_outputs(trial.outputs, whole, own, self._limits, comparator, self._entry.outputs)
        with suppress(NoReferenceError):  # with the user's own reference, the CPU has not yet run
            whole.first()
        model, chosen = self._choose_invocations(explanation, trial.outputs, own or whole.first())
        result = Verification(
            explanation, outputs, unchecked_nodes(explanation, model), against_own=own is not None
        )
        for position, finding in itertools.islice(trial.unstable.items(), 1):
            name = self._entry.outputs.names[position]
            result.instability = finding._replace(detail=f"output {name!r}: {finding.detail}")
        result.notes += [
            f"TFLite's {name} kernels can't run the model: {whole.why_not(name)}" for name in whole.errors
        ]
        if any(x.dtype.kind == "f" and np.isnan(x).any() for run in own or whole.first() for x in run):
            result.notes.append("The expected outputs hold NaN, so these inputs may not suit the model")

        inputs, cpu = [self.inputs[number] for number in chosen], whole.cpu_for_parts()
        checks = NodeChecks(model, inputs, self.tester, cpu, self._limits, result)
        with _noting_refusals(result):
            checks.run(model.running, self._progress, repeat=bool(trial.unstable))
            if not trial.unstable:
                check_fused_groups(checks, explanation.main.nodes)
            first = result.first_divergence
            if whole.known and not trial.unstable and (first is None or first.status == "differs alone"):
                both = trial.outputs, whole.known.get(cpu.first) or whole.first()
                _look_for_fusions(checks, result, *([runs[number] for number in chosen] for runs in both))
        if reduce:
            self._reduce(checks, result)
        return result

    def blame_failure(self, error: Exception, reduce: bool) -> Verification:
        """The result, once the delegate has failed on the whole model."""
        if not isinstance(error, DriverError | DriverLostError):
            Reference(self._cpu, self._graph, self.inputs).first()  # the model or its inputs may be at fault
        search = FailureSearch(self._workload, lambda: self._delegate)
        result = search.verification(describe_failure(error), reduce)
        if failing := result.first_divergence:  # a wrong result before it, such as an index, may be the cause
            self.tester = Tester(self._entry, reconnected(self._delegate), 1)
            inputs = self._workload.runs_like(0)[: len(self.inputs)]
            model = Dissection(self._graph, inputs[0], result.explanation.on_cpu)
            checks = NodeChecks(model, inputs, self.tester, self._cpu, self._limits, result)
            with _noting_refusals(result):
                checks.run([node for node in model.running if node < failing.node], self._progress)
            if reduce:
                self._reduce(checks, result)
        return result

    def _reference(self, explanation: Explanation) -> Reference:
        graph = without_hybrid_ops(self._graph, explanation.on_cpu)
        is_own = graph is self._graph and not self._entry.index
        return Reference(self._cpu, graph, self.inputs, self._entry.file.source if is_own else None)

    def _choose_invocations(
        self, explanation: Explanation, actual: Runs, expected: Runs
    ) -> tuple[Dissection, list[int]]:
        """The invocations on which to check the nodes: the first of a model with state, or else the worst."""
        numbers = list(range(len(self.inputs)))
        if self._stateless:
            tensors = self._entry.outputs.tensors
            numbers.sort(key=lambda n: -distance([actual[n]], expected[n : n + 1], tensors).error)
        first = self.inputs[numbers[0]]
        alike = [n for n in numbers if all(a.shape == b.shape for a, b in zip(self.inputs[n], first))]
        model = Dissection(self._graph, first, explanation.on_cpu)
        budget = LINK_BYTES if remote_of(self._delegate) else STAGE_BYTES
        fitting = budget // max(model.result_bytes(model.running), 1)
        return model, alike[: max(fitting, 1 if self._stateless else INVOCATIONS)]

    def _reduce(self, checks: NodeChecks, result: Verification) -> None:
        delegate, tolerance = self.tester.delegate_for(None), self._limits.tolerance

        def fails(model: bytes, inputs: Sequence[Array]) -> bool:
            found = verify(
                model, delegate, inputs=inputs, tolerance=tolerance, op_references=self._cpu.op_references
            )
            return found.first_divergence is not None

        if checks.evidence and (reduction := reduce_fault(checks, checks.evidence, fails)):
            result.reduction = with_c_source(reduction, delegate, self._cpu, tolerance)


@contextmanager
def _noting_refusals(result: Verification) -> Iterator[None]:
    """Go on, with a note, if the driver or our writer refuses a model that is made from the user's."""
    try:
        yield
    except (DriverError, ValueError) as error:
        result.nodes_checked = False
        result.notes.append(f"The nodes could not all be checked: {describe_failure(error)}")


def _look_for_fusions(checks: NodeChecks, result: Verification, actual: Runs, expected: Runs) -> None:
    search, indexes = FusionSearch(checks), checks.model.main.outputs
    ours, theirs = (Values(zip(indexes, zip(*runs))) for runs in (actual, expected))
    result.drift_explains = not search.stands_out(ours, theirs)
    if not result.drift_explains and (evidence := search.find()):
        checks.blame(evidence)
