"""The trials: each is one way to use a model, as the steps that do it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import cycle, islice
from typing import NamedTuple

from nnapi_py.codes import Preference, Priority

from .buffers import OTHER_FILL, Place
from .case import Case
from .samples import Sample
from .steps import (
    Allocate,
    Bind,
    Build,
    Check,
    Compile,
    Finish,
    Free,
    Mode,
    OpenBurst,
    Repeat,
    Start,
    Step,
    Together,
    Watch,
    Write,
    token,
)

Steps = Iterator[Step]

#: Just past the tables and counters of 64, 256 and 1024 entries that drivers like.
_CROWD, _MANY, _VERY_MANY = 70, 270, 1040
_THREAD_COUNT = 4


class Setup:
    """What every trial of a case starts from: its model, compiled and run plainly."""

    def __init__(self, case: Case, abilities: Sequence[str]) -> None:
        self.case, self.abilities, self.sample = case, abilities, Sample(case)
        self.model = Build(case.spec, optional=True)
        self.compilation = Compile(self.model)

    @property
    def other(self) -> Sample:
        """The model on other inputs."""
        return self.sample.with_other_inputs

    @cached_property
    def companions(self) -> list[Sample]:
        """Other models: first the one with other weights, if there is one."""
        twin = self.sample.with_other_weights
        return [twin, *map(Sample, self.case.others)]

    @property
    def modes(self) -> list[Mode]:
        """The ways in which the runtime can start this model."""
        fenced = "fences" in self.abilities and self.sample.has_fixed_outputs
        return [
            Mode.SYNCHRONOUS,
            *[Mode.ASYNCHRONOUS] * ("asynchronous" in self.abilities),
            *[Mode.FENCED] * fenced,
        ]

    def first_runs(self) -> Steps:
        """Two executions with different bytes around and in their outputs."""
        yield from run(self.compilation, self.sample, check=Check.KEEP)
        yield from use(self.compilation, Allocate(self.sample, fill=OTHER_FILL), check=Check.CONFIRM)


class Trial(NamedTuple):
    """`property` is what a failure breaks. `needs` are abilities. Only `quick` ones are run often."""

    property: str
    steps: Callable[[Setup], Steps]
    needs: tuple[str, ...] = ()
    quick: bool = True


#: The one trial that every case has.
NEW_INPUTS = "new inputs"
THREADS, RECOMPILING, AFTER_OTHERS = "threads", "compiling over and over", "other models before it"
OVERWRITTEN = "small constants that are overwritten"
#: By the names that cases and messages use.
TRIALS: dict[str, Trial] = {}


def trial(
    name: str, property: str, *needs: str, quick: bool = True
) -> Callable[[Callable[[Setup], Steps]], None]:
    """Add a function to `TRIALS`."""
    return lambda steps: TRIALS.update({name: Trial(property, steps, needs, quick)})


def possible(abilities: Sequence[str], quick: bool) -> list[str]:
    """The names of the quick trials, or of the others, that a runtime with these abilities can have."""
    offered = (name for name, found in TRIALS.items() if set(found.needs) <= set(abilities))
    return [name for name in offered if TRIALS[name].quick == quick and name != NEW_INPUTS]


def execute(
    compilation: Compile,
    buffers: Allocate,
    mode: Mode = Mode.SYNCHRONOUS,
    burst: OpenBurst | None = None,
    check: Check = Check.SAME,
    **options: bool,
) -> Steps:
    """One execution on these buffers. `options` are for `Bind`."""
    yield (execution := Bind(compilation, buffers, **options))
    yield from (Start(execution, mode, burst), Finish(execution, check), Free(execution))


def use(compilation: Compile, buffers: Allocate, **options: object) -> Steps:
    """Make the buffers, `execute` once, and free them."""
    yield buffers
    yield from execute(compilation, buffers, **options)  # type: ignore[arg-type]
    yield Free(buffers)


def run(compilation: Compile, sample: Sample, place: Place = Place.ALIGNED, **options: object) -> Steps:
    """One execution of a sample, on buffers of its own."""
    check = Check.SAME if place is Place.ALIGNED else Check.CLOSE
    buffers = Allocate(sample, place, compilation=compilation if place is Place.DEVICE else None)
    return use(compilation, buffers, **{"check": check, **options})


def afresh(
    sample: Sample, model: Build | None = None, check: Check = Check.CLOSE, **options: object
) -> Steps:
    """Build, compile, run and free. `options` are for `Compile`."""
    yield (model := model or Build(sample.spec, optional=True))
    yield (compilation := Compile(model, **options))  # type: ignore[arg-type]
    yield from run(compilation, sample, check=check)
    yield from (Free(compilation), Free(model))


def _again(execution: Bind, sample: Sample, check: Check = Check.SAME, **options: object) -> Steps:
    yield from (Write(execution.buffers, sample), Start(execution, **options), Finish(execution, check))  # type: ignore[arg-type]


@trial(NEW_INPUTS, "follows")
def _new_inputs(setup: Setup) -> Steps:
    if setup.other is not setup.sample:
        yield from run(setup.compilation, setup.other)


def _refilled(place: Place) -> Callable[[Setup], Steps]:
    def steps(setup: Setup) -> Steps:
        if place is Place.DEVICE and not (setup.sample.has_fixed_outputs and setup.case.expected is None):
            return
        if place is Place.PADDED and setup.case.expected is not None:
            return
        compilation = setup.compilation
        yield (
            buffers := Allocate(
                setup.sample, place, compilation=compilation if place is Place.DEVICE else None
            )
        )
        yield from execute(compilation, buffers, check=Check.CLOSE, backwards=True)
        yield Write(buffers, setup.other)
        yield from execute(compilation, buffers, check=Check.CLOSE)
        yield Free(buffers)

    return steps


trial("new inputs in the same buffers", "follows")(_refilled(Place.ALIGNED))
trial("shared memory", "modes")(_refilled(Place.MEMORY))
trial("a memory for each buffer", "places")(_refilled(Place.MEMORIES))
trial("a memory far into its file", "places")(_refilled(Place.FAR_MEMORY))
trial("unaligned buffers", "places")(_refilled(Place.UNALIGNED))
trial("buffers at the end of a page", "places", "local")(_refilled(Place.PAGE_END))
trial("padded buffers", "places", "padding")(_refilled(Place.PADDED))
trial("device memory", "places", "device memory")(_refilled(Place.DEVICE))


@trial("inputs that change only at their end", "follows")
def _changed_inputs(setup: Setup) -> Steps:
    """A driver may look at a part of an input to see whether it is new."""
    if changed := setup.sample.changed_at_the_end(weights=False):
        yield (buffers := Allocate(setup.sample))
        yield from execute(setup.compilation, buffers)
        yield Write(buffers, changed)
        yield from execute(setup.compilation, buffers)
        yield Free(buffers)


def _in_flight(setup: Setup, mode: Mode, count: int) -> Steps:
    """Executions that are all bound, then all started, and then finished, the last one first."""
    buffers = [Allocate(sample) for sample in islice(cycle(_thrice(setup)), count)]
    executions = [Bind(setup.compilation, each) for each in buffers]
    yield from (*buffers, *executions)
    for earlier, execution in zip([None, *executions], executions):
        yield Start(execution, mode, after=earlier if mode is Mode.FENCED else None)
    for execution in executions[::-1]:
        yield from (Finish(execution), Free(execution), Free(execution.buffers))


@trial("two executions bound at once", "shares")
def _two_bound(setup: Setup) -> Steps:
    return _in_flight(setup, Mode.SYNCHRONOUS, 2)


@trial("asynchronous executions", "modes", "asynchronous")
def _asynchronous(setup: Setup) -> Steps:
    return _in_flight(setup, Mode.ASYNCHRONOUS, 2)


@trial("fenced executions", "modes", "fences")
def _fenced(setup: Setup) -> Steps:
    return _in_flight(setup, Mode.FENCED, 2 * setup.sample.has_fixed_outputs)


@trial("a burst", "modes", "bursts")
def _burst(setup: Setup) -> Steps:
    """A burst remembers memories, and a new one may get the address of one that was freed."""
    yield (burst := OpenBurst(setup.compilation))
    for place in (Place.ALIGNED, Place.MEMORIES):
        for sample in (setup.sample, setup.other):
            yield from run(setup.compilation, sample, place, burst=burst)
    yield Free(burst)


def _reused(place: Place) -> Callable[[Setup], Steps]:
    def steps(setup: Setup) -> Steps:
        yield (buffers := Allocate(setup.other, place))
        yield (execution := Bind(setup.compilation, buffers, reusable=True))
        modes = Mode.SYNCHRONOUS, Mode.SYNCHRONOUS, setup.modes[-1]
        for sample, mode in zip(cycle((setup.sample, setup.other)), modes):
            yield from _again(
                execution, sample, Check.SAME if place is Place.ALIGNED else Check.CLOSE, mode=mode
            )
        yield from (Free(execution), Free(buffers))

    return steps


trial("a reused execution", "modes", "reuse")(_reused(Place.ALIGNED))
trial("a reused execution on shared memory", "modes", "reuse")(_reused(Place.MEMORY))


@trial("a timed execution", "modes", "timing")
def _timed(setup: Setup) -> Steps:
    return run(setup.compilation, setup.sample, timed=True)


def _weights_in(*places: Place) -> Callable[[Setup], Steps]:
    def steps(setup: Setup) -> Steps:
        for place in places if setup.model.weights else ():
            yield from afresh(setup.sample, Build(setup.case.spec, place))

    return steps


trial("unaligned weights", "places")(_weights_in(Place.UNALIGNED))
trial("weights at the end of a page", "places", "local")(_weights_in(Place.PAGE_END))
trial("weights in shared memory", "places", "nnapi")(
    _weights_in(Place.MEMORY, Place.FAR_MEMORY, Place.MEMORIES)
)


@trial(OVERWRITTEN, "places", "nnapi")
def _scratch(setup: Setup) -> Steps:
    """NNAPI copies a constant of up to 128 bytes during the call."""
    return afresh(setup.sample, Build(setup.case.spec, scratch=True))


@trial("a cache", "caches", "caching")
def _cached(setup: Setup) -> Steps:
    """The model with other weights has a token that differs only in its last byte."""
    twin = setup.companions[0]
    if twin is not setup.sample:
        yield from afresh(twin, token=token(31))
    for _ in range(2):
        yield (compilation := Compile(setup.model, token=token()))
        yield from run(compilation, setup.sample)
        yield Free(compilation)


@trial("a restored compilation", "caches", "restoring")
def _restored(setup: Setup) -> Steps:
    yield (compilation := Compile(setup.model, restored=True))
    yield from run(compilation, setup.sample)
    yield Free(compilation)


@trial("other preferences", "builds")
def _preferences(setup: Setup) -> Steps:
    for preference, priority in (
        (Preference.LOW_POWER, Priority.LOW),
        (Preference.SUSTAINED_SPEED, Priority.HIGH),
    ):
        yield (
            compilation := Compile(
                setup.model, preference, priority if "priorities" in setup.abilities else None
            )
        )
        yield from run(compilation, setup.sample, check=Check.CLOSE)
        yield Free(compilation)
    yield from run(setup.compilation, setup.other)


@trial("the model in reverse order", "builds")
def _rearranged(setup: Setup) -> Steps:
    return afresh(setup.sample.rearranged(any_order="nnapi" in setup.abilities))


@trial("its first input as a constant", "builds")
def _constant_first(setup: Setup) -> Steps:
    if sample := setup.sample.with_constant_first_input():
        yield from afresh(sample)


@trial("open input shapes", "builds", "output shapes", "nnapi")
def _open_inputs(setup: Setup) -> Steps:
    if sample := setup.sample.opened(inputs=True):
        yield (model := Build(sample.spec, optional=True))
        yield (compilation := Compile(model))
        for each in (sample, larger, sample) if (larger := sample.doubled()) else (sample,):
            yield from run(compilation, each, check=Check.CLOSE)
        yield from (Free(compilation), Free(model))


@trial("outputs that are too short or too long", "builds", "output shapes", "nnapi")
def _open_outputs(setup: Setup) -> Steps:
    if sample := setup.sample.opened(inputs=False):
        yield (model := Build(sample.spec, optional=True))
        yield (compilation := Compile(model))
        if all(result.size > 1 for result in sample.expected):
            yield from run(compilation, sample, Place.SHORT)
        yield from run(compilation, sample, Place.ROOMY)
        yield from (Free(compilation), Free(model))


def _side_by_side(setup: Setup, samples: Sequence[Sample]) -> Steps:
    """All are compiled before any runs. Each runs again after the one before it is freed."""
    models = [Build(sample.spec, optional=True) for sample in samples]
    compilations = [Compile(model) for model in models]
    yield from (*models, *compilations)
    yield from run(setup.compilation, setup.sample)
    for compilation, sample in zip(compilations[::-1], samples[::-1]):
        yield from run(compilation, sample, check=Check.CLOSE)
    for compilation, sample in zip(compilations, samples):
        yield from run(compilation, sample, check=Check.CLOSE)
        yield from (Free(compilation), Free(compilation.model))
    yield from run(setup.compilation, setup.other)


@trial("other models beside it", "shares")
def _beside(setup: Setup) -> Steps:
    return _side_by_side(setup, setup.companions)


@trial("weights that differ only at their end", "shares")
def _changed_weights(setup: Setup) -> Steps:
    """A driver may know weights again by their first bytes, or by their address."""
    if changed := setup.sample.changed_at_the_end(weights=True):
        for sample in (setup.sample, changed):
            yield from afresh(sample, Build(sample.spec, Place.ALIGNED))


@trial("a crowd of compilations", "shares", quick=False)
def _crowd(setup: Setup) -> Steps:
    return _side_by_side(setup, list(islice(cycle((*setup.companions, setup.sample)), _CROWD)))


@trial("a crowd of executions", "shares", quick=False)
def _crowd_of_executions(setup: Setup) -> Steps:
    for mode in setup.modes:
        yield from _in_flight(setup, mode, _CROWD if mode is Mode.SYNCHRONOUS else 18)


@trial("a crowd of memories", "shares", quick=False)
def _crowd_of_memories(setup: Setup) -> Steps:
    bursts = [OpenBurst(setup.compilation)] if "bursts" in setup.abilities else []
    crowd = [Allocate(sample, Place.MEMORY) for sample in islice(cycle(_thrice(setup)), _CROWD)]
    yield from (*crowd, *bursts)
    for burst in (None, *bursts, *bursts):
        for buffers in crowd:
            yield Write(buffers, buffers.sample)
            yield from execute(setup.compilation, buffers, burst=burst, check=Check.CLOSE)
    yield from map(Free, (*bursts, *crowd))


@trial(THREADS, "shares", "local", quick=False)
def _threads(setup: Setup) -> Steps:
    """First they share one compilation, and then each builds, compiles and runs a model of its own."""
    pairs = islice(cycle((setup.sample, setup.other)), _THREAD_COUNT)
    yield Together([[Repeat(12, [*run(setup.compilation, sample)])] for sample in pairs])
    samples = islice(cycle((setup.sample, *setup.companions)), _THREAD_COUNT)
    yield Together([[Repeat(6, [*afresh(sample)])] for sample in samples])


@trial("a fence that is signalled late", "modes", "fences", "local", "nnapi", quick=False)
def _late_fence(setup: Setup) -> Steps:
    if setup.sample.has_fixed_outputs:
        yield (buffers := Allocate(setup.other))
        yield (execution := Bind(setup.compilation, buffers))
        yield Start(execution, Mode.FENCED, late=Write(buffers, setup.sample))
        yield from (Finish(execution), Free(execution), Free(buffers))


def _thrice(setup: Setup) -> tuple[Sample, ...]:
    """A period of three, so that a result from two, four or 256 runs ago is as often a wrong one."""
    return setup.sample, setup.other, setup.other


@trial("a thousand executions", "lasts", quick=False)
def _many_executions(setup: Setup) -> Steps:
    yield Repeat(
        _VERY_MANY // 3, [step for sample in _thrice(setup) for step in run(setup.compilation, sample)]
    )


@trial("hundreds of executions in each mode", "lasts", quick=False)
def _many_in_each_mode(setup: Setup) -> Steps:
    bursts = [OpenBurst(setup.compilation)] if "bursts" in setup.abilities else []
    yield from bursts
    for options in (*({"mode": mode} for mode in setup.modes[1:]), *({"burst": burst} for burst in bursts)):
        steps = [step for sample in _thrice(setup) for step in run(setup.compilation, sample, **options)]  # type: ignore[arg-type]
        yield Repeat(_MANY // 3, steps)
    yield from map(Free, bursts)


@trial("an execution that is reused a thousand times", "lasts", "reuse", quick=False)
def _much_reused(setup: Setup) -> Steps:
    yield (buffers := Allocate(setup.sample))
    yield (execution := Bind(setup.compilation, buffers, reusable=True))
    yield Repeat(_VERY_MANY // 3, [step for sample in _thrice(setup) for step in _again(execution, sample)])
    yield from (Free(execution), Free(buffers))


@trial("hundreds of compilations", "lasts", quick=False)
def _many_compilations(setup: Setup) -> Steps:
    samples = setup.sample, *setup.companions
    yield Repeat(-(-_MANY // len(samples)), [step for sample in samples for step in afresh(sample)])
    yield from run(setup.compilation, setup.other)


@trial(AFTER_OTHERS, "lasts", quick=False)
def _after_others(setup: Setup) -> Steps:
    for sample in (*setup.companions[1:], setup.sample):
        yield from afresh(sample)


@trial(RECOMPILING, "frees", quick=False)
def _leaks_in_compiling(setup: Setup) -> Steps:
    yield Watch([*afresh(setup.sample)])


def _over_and_over(steps: Callable[[Setup], Steps]) -> Callable[[Setup], Steps]:
    return lambda setup: iter([Watch([*steps(setup)])])


#: A leak may be on the path of any one quick trial.
for _name, _quick in [*TRIALS.items()]:
    if _quick.quick:
        trial(f"{_name}, over and over", "frees", *_quick.needs, quick=False)(_over_and_over(_quick.steps))
