"""Runs a case through a delegate, and holds the result to the CPU's."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from stub_driver import use_profile

from ..agreement import FP16, TIGHT, Runs, Tolerance, run_interpreter
from ..engine.any_delegate import allows_fp16, open_session
from ..engine.delegates import DriverDelegate, NeuronDelegate, NnapiDelegate
from ..engine.errors import NothingDelegatedWarning
from ..engine.report import Report
from ..framework import SimpleDelegate
from ..graph import write
from ..graph.options import BUILTIN_CODES, called_subgraphs
from ..mapping.refusal import Kind
from ..runtimes import make_interpreter
from .case import Case
from .cutting import Exposed, can_be_cut
from .expected import Expected, runs_differ
from .searching import CheckFailed

BACKENDS = {"nnapi": NnapiDelegate, "neuron": NeuronDelegate}


@contextmanager
def open_delegate(backend: str = "nnapi", driver: Any = "stub", **options: Any) -> Iterator[DriverDelegate]:
    """A delegate for many small models. That it takes nothing of some is no cause for a warning."""
    if backend not in BACKENDS:
        raise ValueError(f"backend is {backend!r}, which is not one of {', '.join(BACKENDS)}")
    with warnings.catch_warnings(), BACKENDS[backend](driver=driver, **options) as delegate:
        warnings.simplefilter("ignore", NothingDelegatedWarning)
        yield delegate


@contextmanager
def open_delegates(
    backend: str, driver: Any, **options: Any
) -> Iterator[Callable[[Case], AbstractContextManager[DriverDelegate]]]:
    """A function that gives the delegate for a case: a shared one, or a new one if the case has a profile."""

    @contextmanager
    def for_case(case: Case) -> Iterator[DriverDelegate]:
        if case.profile is None:
            yield shared
        else:
            with use_profile(case.profile), open_delegate(backend, "stub", **options) as delegate:
                yield delegate

    with open_delegate(backend, driver, **options) as shared:
        yield for_case


def check_agreement(
    case: Case, delegate: SimpleDelegate, *, interpreter: bool = False, tolerance: Tolerance | None = None
) -> Report:
    """Check that what `delegate` accepts of a case compiles, runs and agrees with the CPU. Return its report.

    It runs in a `Session`. With `interpreter`, or for a delegate of your own, it runs in a stock
    `Interpreter`. In a graph, errors may add up if each node is right for the inputs that it got. Raises
    `CannotRun` if TFLite can't run the case.
    """
    tolerance = tolerance or (FP16 if allows_fp16(delegate) else TIGHT)
    model = write(case.graph)
    expected = Expected(case, tolerance, model)
    if case.reference and isinstance(delegate, DriverDelegate):
        report = delegate.plan(model).report
        if any(node.refusal and node.op not in BUILTIN_CODES for node in report.nodes):
            return report  # there is no CPU kernel to fall back on
    actual, report = _run(model, case.invocations, delegate, interpreter)
    for subgraph in report.subgraphs:
        for node in subgraph.refused:
            if node.refusal and node.refusal.kind is Kind.COMPILATION_FAILED:
                raise CheckFailed(f"the mapping of {node.op} took node {node.index}, but {node.refusal}")
    if any(subgraph.delegated for subgraph in report.subgraphs) and (mismatch := expected.mismatch(actual)):
        if not can_be_cut(case):
            raise CheckFailed(mismatch)
        _check_each_node(case, actual, delegate, interpreter, tolerance)
    return report


def _run(model: bytes, invocations: Runs, delegate: SimpleDelegate, interpreter: bool) -> tuple[Runs, Report]:
    if interpreter and isinstance(delegate, DriverDelegate):
        return run_interpreter(make_interpreter(model, delegates=[delegate]), invocations), delegate.report
    with open_session(model, delegate) as session:
        return [session.run(*inputs) for inputs in invocations], session.report


def _check_each_node(
    case: Case, actual: Runs, delegate: SimpleDelegate, interpreter: bool, tolerance: Tolerance
) -> None:
    """Run with every result as an output. That must change nothing, and each node must be right by itself."""
    main = case.graph.subgraphs[0]
    exposed = Exposed(case)
    runs, report = _run(write(exposed.graph), case.invocations, delegate, interpreter)
    for position in exposed.computing:
        node = main.nodes[position]
        if report.nodes[position].refusal is None or called_subgraphs(node):
            alone = exposed.cut([position], runs, node.outputs)
            if mismatch := Expected(alone, tolerance).mismatch(exposed.values(node.outputs, runs)):
                raise CheckFailed(f"node {position} ({node.op}): {mismatch}")
    if mismatch := runs_differ(case, actual, exposed.values(main.outputs, runs), tolerance):
        raise CheckFailed(
            f"{mismatch}. The expected value is the delegate's own when every inner result is an output too, "
            "so the fault is in a rewrite, or in how nodes are fused or simplified"
        )
