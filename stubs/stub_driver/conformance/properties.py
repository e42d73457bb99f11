"""Tries one case on a driver in this process."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from nnapi_py import DriverError

from .case import Broken, Case
from .performer import Performer, Unavailable
from .reference import Tolerances, disagreement
from .sequences import Walk
from .steps import Step, Together, Watch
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
    setup = Setup(case, subject.info.abilities)
    with closing(Performer(subject, tolerances)) as performer:

        def perform(steps: Iterable[Step]) -> None:
            listed = list(steps)
            if any(isinstance(step, Together | Watch) for step in listed):
                performer.perform(listed)  # a batch would keep other threads out, and delay frees
            else:
                subject.runtime.library.batch(lambda: performer.perform(listed))

        with _failing("compiles"):
            try:
                perform([setup.model] if case.calls else [setup.model, setup.compilation])
            except Unavailable:
                return False
        if case.calls:
            with _failing("calls"):
                results = Walk(subject, case, setup.sample.expected).run()
            if problem := disagreement(case, results, setup.sample.expected, tolerances):
                raise Broken("calls", problem)
            return True
        with _failing("runs"):
            perform(setup.first_runs())
        for name in trials_of(case, subject.info.abilities):
            with _in_trial(name), _failing(TRIALS[name].property), suppress(Unavailable):
                perform(TRIALS[name].steps(setup))
    return True


@contextmanager
def _failing(property: str) -> Iterator[None]:
    """Count a call that fails against this property."""
    try:
        yield
    except DriverError as error:
        raise Broken(property, str(error), error.call) from None


@contextmanager
def _in_trial(name: str) -> Iterator[None]:
    """Name the trial in a failure. Wrong results count against its property, since plain ones were right."""
    try:
        yield
    except Broken as broken:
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
