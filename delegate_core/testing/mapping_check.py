"""One call that tests a mapping or a rewrite, and one that tests them on random devices."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from hypothesis.errors import Unsatisfiable
from hypothesis.strategies import SearchStrategy

from stub_driver import Profile

from ..agreement import Tolerance
from ..engine.report import Report
from ..graph import Graph
from ..graph.codes import BUILTIN_CODES
from ..mapping.pattern_kinds import Chain, Pattern
from ..mapping.refusal import Kind
from ..mapping.registry import Mappings, Rewrite
from .case import Case
from .delegated import check_agreement, open_delegates
from .expected import CannotRun
from .searching import CheckFailed, Folder, search
from .strategies import OPS, builtin_nodes, custom_nodes, graphs, matching, nodes, on_devices

#: The parts of a reason that differ between examples refused for the same cause: names, shapes and scales.
_PARTICULARS = re.compile(
    r"'(s\d+)?t\d+'|\[[-\d, ]*\]|-?\d+\.\d+(e-?\d+)?|(?<=zero point )-?\d+|(?<=number )\d+"
)


@dataclass
class Summary:
    """What became of the examples of a search that found no fault."""

    op: str
    accepted: int = 0
    #: How many examples were refused, by kind and reason.
    refusals: Counter[tuple[Kind, str]] = field(default_factory=Counter)
    #: How many examples the installed TFLite runtime could not run, or that lack the op, by reason.
    skips: Counter[str] = field(default_factory=Counter)
    #: The searches of your own rewrites whose patterns have this op.
    rewrites: list[Summary] = field(default_factory=list)

    @property
    def refused(self) -> int:
        return self.refusals.total()

    @property
    def skipped(self) -> int:
        return self.skips.total()

    def count(self, report: Report) -> None:
        """Count an example as accepted if all of its nodes of this op were delegated."""
        ours = [node for node in report.nodes if node.op == self.op]
        refusal = next((node.refusal for node in ours if node.refusal), None)
        if not ours:
            self.skips[f"the model has no {self.op} node"] += 1
        elif refusal is None:
            self.accepted += 1
        else:
            self.refusals[refusal.kind, _PARTICULARS.sub("_", refusal.reason)] += 1

    def count_rewrite(self, report: Report) -> None:
        """Count an example as accepted if the rewrite of this name mapped some of its nodes."""
        notes = [note for node in report.nodes for note in node.notes if self.op in note]
        if any(node.rewrite == self.op and not node.refusal for node in report.nodes):
            self.accepted += 1
        elif notes:
            self.refusals[Kind.UNSUPPORTED_OPERATOR_VARIANT, _PARTICULARS.sub("_", notes[0])] += 1
        else:
            self.skips["it matches no nodes, is not for this target, or another rewrite took them"] += 1

    def __str__(self) -> str:
        lines = [f"{self.op}: {self.accepted} accepted, {self.refused} refused, {self.skipped} skipped"]
        lines += [
            f"{count:>6} {kind.name}: {reason}" for (kind, reason), count in self.refusals.most_common()
        ]
        lines += [f"{count:>6} skipped: {reason}" for reason, count in self.skips.most_common()]
        return "\n".join([*lines, *map(str, self.rewrites)])


class NothingTested(CheckFailed):
    """Every example was refused or skipped, as `summary` shows."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(f"nothing was delegated, so nothing was tested\n{summary}")
        self.summary = summary


def check_mapping(
    op: str | Pattern | Sequence[str] | Callable[..., Any],
    mappings: Mappings | None = None,
    *,
    strategy: SearchStrategy[Case | Graph] | None = None,
    reference: Callable[..., Any] | None = None,
    devices: SearchStrategy[Profile] | None = None,
    backend: str = "nnapi",
    driver: Any = "stub",
    examples: int = 200,
    seed: int = 0,
    tolerance: Tolerance | None = None,
    interpreter: bool = False,
    save_to: Folder | None = None,
    journal: Folder | None = None,
    **options: Any,
) -> Summary:
    """Test a mapping or a rewrite on generated models. Raise `CheckFailed` on a fault, or if none was taken.

    op: an op's name, which also tests each of your rewrites that has the op. Or one rewrite, given by its
        pattern, its chain of op names or its function.
    mappings: the registry that holds them. The default is the built-in one.
    strategy: the cases to try. The default is from `nodes`, `builtin_nodes`, `custom_nodes` or `matching`.
    reference: a numpy function of the node's inputs, to compare with in place of TFLite's CPU kernels.
    devices: profiles of the stub, such as `devices()`. Each example then runs on one of its own.
    interpreter: run in a stock `Interpreter`, not a `Session`.
    save_to, journal: see `search`.
    options: the delegate's, such as `feature_level` and `accelerator_name`.
    """
    if devices is not None and driver != "stub":
        raise ValueError("devices are profiles of the stub, so they can't be used with another driver")
    mappings = Mappings() if mappings is None else mappings

    def run(summary: Summary, count: Callable[[Report], None], cases: SearchStrategy[Any]) -> None:
        def check(case: Case) -> None:
            if reference and summary is whole:
                case = case._replace(reference=reference)
            try:
                with delegate_for(case) as delegate:
                    count(check_agreement(case, delegate, interpreter=interpreter, tolerance=tolerance))
            except CannotRun as error:
                summary.skips[_PARTICULARS.sub("_", str(error).strip().partition("\n")[0])] += 1

        cases = cases if devices is None else on_devices(cases, devices)
        try:
            search(
                cases, check, name=summary.op, examples=examples, seed=seed, save_to=save_to, journal=journal
            )
        except Unsatisfiable:
            summary.skips["no valid model could be made; give a strategy"] += 1

    with open_delegates(backend, driver, mappings=mappings, **options) as delegate_for:
        if not isinstance(op, str):
            rewrite = _find_rewrite(mappings, op)
            whole = Summary(rewrite.name)
            run(whole, whole.count_rewrite, matching(rewrite) if strategy is None else strategy)
        else:
            whole = Summary(op)
            run(whole, whole.count, _nodes_of(op, reference) if strategy is None else strategy)
            for rewrite in _own_rewrites(mappings, op) if strategy is None else ():
                whole.rewrites.append(part := Summary(rewrite.name))
                try:
                    cases = matching(rewrite)
                except ValueError as error:
                    part.skips[str(error)] += 1
                else:
                    run(part, part.count_rewrite, cases)
    if not any(summary.accepted for summary in (whole, *whole.rewrites)):
        raise NothingTested(whole)
    return whole


def check_on_devices(
    strategy: SearchStrategy[Case | Graph] | None = None,
    mappings: Mappings | None = None,
    *,
    devices: SearchStrategy[Profile] | None = None,
    backend: str = "nnapi",
    examples: int = 100,
    seed: int = 0,
    save_to: Folder | None = None,
    **options: Any,
) -> int:
    """Check that whatever a device refuses, the results are the CPU's. Return how many nodes were delegated.

    Each case, by default of `graphs()`, runs on a stub profile of its own, by default of `devices()`.
    """
    delegated = 0

    def check(case: Case) -> None:
        nonlocal delegated
        with suppress(CannotRun), delegate_for(case) as delegate:
            delegated += check_agreement(case, delegate).delegated

    cases = on_devices(graphs() if strategy is None else strategy, devices)
    with open_delegates(backend, "stub", mappings=mappings, **options) as delegate_for:
        search(cases, check, name="graph", examples=examples, seed=seed, save_to=save_to)
    if not delegated:
        raise CheckFailed("nothing was delegated, so nothing was tested")
    return delegated


def _nodes_of(op: str, reference: Callable[..., Any] | None) -> SearchStrategy[Case]:
    if op not in OPS and op in BUILTIN_CODES:
        return builtin_nodes(op)
    return custom_nodes(op, reference) if reference and op not in OPS else nodes(op)


def _own_rewrites(mappings: Mappings, op: str) -> list[Rewrite]:
    return [rewrite for rewrite in mappings.without(Mappings()).rewrites if op in rewrite.ops]


def _find_rewrite(mappings: Mappings, wanted: Pattern | Sequence[str] | Callable[..., Any]) -> Rewrite:
    """The latest rewrite with this pattern, chain or function."""
    chain = tuple(wanted) if isinstance(wanted, Sequence) else None
    for rewrite in reversed(mappings.rewrites):
        is_chain = isinstance(rewrite.pattern, Chain) and rewrite.ops == chain
        if is_chain or wanted in (rewrite.pattern, rewrite.function):
            return rewrite
    names = ", ".join(rewrite.name for rewrite in mappings.rewrites) or "none"
    raise ValueError(
        f"the mappings have no rewrite with that pattern or function; their rewrites are {names}"
    )
