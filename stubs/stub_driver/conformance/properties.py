"""Tries one case on a driver in this process."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

from nnapi_py import DriverError

from .case import Broken, Case
from .inspector import Inspector
from .performer import Performer, Unavailable
from .reference import Tolerances, disagreement
from .sequences import Walk
from .target import Subject
from .trials import NEW_INPUTS, TRIALS, Setup, possible


def trials_of(case: Case, abilities: Sequence[str]) -> list[str]:
    """The names of the trials that a runtime with these abilities puts the case through."""
    quick = possible(abilities, quick=True)
    if case.trials is None:
        return [NEW_INPUTS, *quick]
    if unknown := set(case.trials) - TRIALS.keys():
        raise ValueError(f"there is no trial named {unknown.pop()!r}")
    return [NEW_INPUTS, *(name for name in case.trials if set(TRIALS[name].needs) <= set(abilities))]


def check(subject: Subject, case: Case, tolerances: Tolerances) -> bool:
    """Raise `Broken` for the first property that fails. Returns False for an unsupported model."""
    if case.mistake:
        _check_rejected(subject, case)
        return True
    work = partial(
        _check_calls if case.calls else _check_trials, subject, Setup(case, subject.info.abilities)
    )
    try:
        subject.runtime.library.batch(partial(work, tolerances))
    except Unavailable:
        return False
    return True


def _check_calls(subject: Subject, setup: Setup, tolerances: Tolerances) -> None:
    case, expected = setup.case, setup.sample.expected
    with closing(Performer(subject, Inspector(None, tolerances))) as performer, _failing("compiles"):
        performer.perform([setup.model])
    with _failing("calls"):
        results = Walk(subject, case, expected).run()
    if problem := disagreement(case, results, expected, tolerances):
        raise Broken("calls", problem)


def _check_trials(subject: Subject, setup: Setup, tolerances: Tolerances) -> None:
    inspector = Inspector(subject.runtime.remote, tolerances)
    with (
        _naming_the_trial(inspector),
        _settling(inspector),
        closing(Performer(subject, inspector)) as performer,
    ):
        with _failing("compiles"):
            performer.perform([setup.model, setup.compilation])
        with _failing("runs"):
            performer.perform(setup.first_runs())
        for name in trials_of(setup.case, subject.info.abilities):
            inspector.trial = name
            with _failing(TRIALS[name].property), suppress(Unavailable):
                performer.perform(TRIALS[name].steps(setup))


@contextmanager
def _settling(inspector: Inspector) -> Iterator[None]:
    """Make the checks that still wait. They come before any failure that was seen without waiting."""
    try:
        yield
    except Broken:
        inspector.settle()
        raise
    inspector.settle()


@contextmanager
def _failing(property: str) -> Iterator[None]:
    """Count a call that fails against this property."""
    try:
        yield
    except DriverError as error:
        raise Broken(property, str(error), error.call) from None


@contextmanager
def _naming_the_trial(inspector: Inspector) -> Iterator[None]:
    """Name the trial in a failure. Wrong results count against its property, since plain ones were right."""
    try:
        yield
    except Broken as broken:
        if not (name := inspector.trial):
            raise
        property = broken.property if broken.property == "writes" else TRIALS[name].property
        raise Broken(property, f"with {name}: {broken.message}", broken.call, trial=name) from None


def _check_rejected(subject: Subject, case: Case) -> None:
    """Any call may refuse, and so may the support query."""
    try:
        with subject.runtime.model(case.spec) as model:
            if not subject.supports(model):
                return
            with subject.compile(model) as compilation:
                compilation.run(*case.inputs)
    except DriverError:
        return
    raise Broken("rejects", f"it built, compiled and ran an invalid model: {case.mistake}")
