"""Which cases a run tries. Each row has series of numbered cases, and a number always gives the same case."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from neuron_py.table import NEURON
from nnapi_py.codes import MAX_COPIED_VALUE_SIZE, Op
from nnapi_py.table import NNAPI
from nnapi_py.table.checks import ZERO_POINTS
from nnapi_py.table.parameters import F32, U8

from .case import Case
from .fusions import fusible
from .known import CALLS, GRAPHS
from .samples import Sample
from .steps import Build
from .strategies.choices import Record, Rolled
from .strategies.focus import Focus, Sizes, Values
from .strategies.mistakes import with_mistake
from .strategies.sketch import Sketch, Unfit
from .strategies.valid import call_sequence, graph, one_operation, pair
from .target import DriverInfo
from .trials import OVERWRITTEN, RECOMPILING, THREADS, possible
from .variants import Variant, variants

#: What most networks are made of, and so what most of a driver's code is for.
COMMON = {
    *(Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.FULLY_CONNECTED, Op.ADD, Op.MUL, Op.CONCATENATION),
    *(Op.AVERAGE_POOL_2D, Op.MAX_POOL_2D, Op.SOFTMAX, Op.MEAN),
}
_IN_NETWORKS = {*COMMON, Op.RELU, Op.RELU6, Op.PAD, Op.RESHAPE, Op.TRANSPOSE, Op.LOGISTIC, Op.RESIZE_BILINEAR}

#: The kinds of model that a series of one operation goes round.
_ROUND = (
    *((Sizes.SMALL, Values.ORDINARY), (Sizes.MEDIUM, Values.ORDINARY), (Sizes.TILED, Values.ORDINARY)),
    *((Sizes.SMALL, Values.LARGE), (Sizes.TILED, Values.ORDINARY), (Sizes.MEDIUM, Values.SCALES)),
    *((Sizes.WIDE, Values.ORDINARY), (Sizes.TILED, Values.ORDINARY), (Sizes.MEDIUM, Values.ONE_SIDED)),
    *((Sizes.BULKY, Values.ORDINARY), (Sizes.TILED, Values.ORDINARY), (Sizes.SMALL, Values.SCALES)),
    *((Sizes.LONG, Values.ORDINARY), (Sizes.MEDIUM, Values.LARGE), (Sizes.TILED, Values.ONE_SIDED)),
    *((Sizes.LAYER, Values.ORDINARY), (Sizes.MEDIUM, Values.SPARSE), (Sizes.LONG, Values.ONE_SIDED)),
    *((Sizes.TILED, Values.LARGE), (Sizes.TILED, Values.SCALES)),
)
#: The places in the round that have other sizes after its first lap.
_LATER_LAPS = {1: Sizes.LAYER, 16: Sizes.LAYER, 19: Sizes.WIDE}
_GRAPH_SIZES = Sizes.SMALL, Sizes.MEDIUM, Sizes.SMALL, Sizes.TILED, Sizes.SMALL, Sizes.MEDIUM, Sizes.SMALL
#: Valid models of an operation in one type: by default, in a type that few models use, for a common
#: operation, and at most when few are tested.
_USUAL, _FOR_RARE_TYPE, _FOR_COMMON, _MOST = len(_ROUND), 13, 3 * len(_ROUND), 500
_MAIN_TYPES = F32, U8
#: The valid models that are shared out among the operations when few are tested.
_BUDGET = 2400
_INVALID, _COMBINED_TIMES, _ATTEMPTS = 10, 20, 8


class Made(NamedTuple):
    """A case, the choices that made it, and a function that makes the case of other choices."""

    case: Case
    record: Record | None = None
    remake: Callable[[Record], Made | None] | None = None


class Series(NamedTuple):
    """`make` gives the case with a number, or None if there is none. A full run tries `length` of them.

    `type` is the main type that findings and known failures name. An `endless` series has more cases.
    """

    name: str
    length: int
    make: Callable[[int], Made | None]
    type: str = ""
    endless: bool = True


def given(cases: Sequence[Case]) -> Series:
    """The series of these very cases."""
    return Series("given", len(cases), lambda number: Made(cases[number]), endless=False)


@dataclass(frozen=True)
class Schedule:
    """Makes the series for one driver. `tested` is how many operations and types the run has in all."""

    info: DriverInfo
    seed: int
    examples: int | None
    tested: int

    @property
    def _share(self) -> int:
        return min(_BUDGET // max(self.tested, 1), _MOST)

    def valid(self, name: str) -> list[Series]:
        """An operation's valid models: a series for each type."""
        listed = variants([name], self.info.feature_level)
        series = []
        for variant in listed:
            usual = _USUAL if variant.type in _MAIN_TYPES or len(listed) == 1 else _FOR_RARE_TYPE
            length = self.examples or max(self._share, _FOR_COMMON if variant.code in COMMON else usual)
            series.append(Series(variant.type.name, length, partial(self._valid, variant), variant.type.name))
        return series

    def after_valid(self, name: str, passing: Sequence[Variant]) -> list[Series]:
        """An operation's invalid models, and its models for threads and leaks, in the types that passed."""
        table = NEURON if self.info.backend == "neuron" else NNAPI
        is_main = Op[name] in COMMON or self._share > _FOR_COMMON
        trials = [RECOMPILING, THREADS] if is_main else [RECOMPILING]
        lasting = min(self.examples // 10, len(passing)) if self.examples else len(passing) if is_main else 1

        def invalid(number: int) -> Made | None:
            return self._made(f"{name} invalid {number}", partial(with_mistake, choices=passing, table=table))

        def long_lived(number: int) -> Made | None:
            return self._lasting(f"{name} lasting {number}", [passing[number % len(passing)]], trials, 0)

        return [
            Series("invalid", self.examples or max(self._share // 4, _INVALID), invalid),
            Series("lasting", lasting, long_lived),
        ]

    def combined(self, name: str, choices: Sequence[Variant]) -> list[Series]:
        """The series of the row "graphs", "lifetime" or "calls", made of these operations and types."""
        length = _COMBINED_TIMES * (self.examples or 10)
        if name == GRAPHS:
            pairs = fusible(choices)
            count = length if self.examples else max(length, len(pairs))
            return [
                Series(name, length, partial(self._graph, choices)),
                Series("pairs", count if pairs else 0, partial(self._pair, pairs)),
            ]
        if name == CALLS:
            make = partial(call_sequence, choices=choices)
            return [Series(name, length, lambda number: self._made(f"{name} {number}", make))]
        slow = possible(self.info.abilities, quick=False)
        pool = [variant for variant in choices if variant.code in COMMON] or choices

        def lasting(number: int) -> Made | None:
            return self._lasting(f"{name} {number}", pool, [slow[number % len(slow)]], 3)

        tenths = self.examples or (30 if self._share > _FOR_COMMON else 10)
        return [Series(name, math.ceil(len(slow) * tenths / 10), lasting)]

    def _valid(self, variant: Variant, number: int) -> Made | None:
        laps, place = divmod(number, len(_ROUND))
        sizes, values = _ROUND[place]
        # Each kind of size stretches each axis in turn, and starts from another axis in each type.
        alike = [kind for kind, _ in _ROUND].count(sizes)
        turn = laps * (alike | 1) + [kind for kind, _ in _ROUND[:place]].count(sizes) + variant.type
        is_first_type = variant.type == next(iter(NNAPI[variant.code].types))
        if sizes is Sizes.BULKY and laps % 3 == 2:
            sizes = Sizes.HUGE
        elif laps and place in _LATER_LAPS:
            sizes = _LATER_LAPS[place]
        elif place == len(_ROUND) - 1 and not laps and is_first_type:
            sizes, values = Sizes.HUGE, Values.ORDINARY
        if values is Values.SCALES and variant.type not in ZERO_POINTS and variant.code != Op.QUANTIZE:
            values = Values.SPARSE
        key = f"{variant.code.name} {variant.type.name} {number}"
        return self._made(key, partial(one_operation, choices=[variant]), sizes, values, turn)

    def _graph(self, choices: Sequence[Variant], number: int) -> Made | None:
        """Every other graph is of one type, and of the operations that drivers fuse."""
        dice, sizes = random.Random(f"{self.seed} graph {number}"), _GRAPH_SIZES[number % len(_GRAPH_SIZES)]
        if number % 2:
            usual = [variant for variant in choices if variant.code in _IN_NETWORKS] or choices
            main = dice.choice(usual).type
            choices = [variant for variant in usual if variant.type == main]
        length = None
        if number % 100 in (35, 71):
            length, sizes = (
                dice.randint(130, 140) if number % 100 == 35 else dice.randint(258, 280),
                Sizes.SMALL,
            )
        elif number > 20 and number % 20 in (3, 7, 12):
            length = dice.randint(12, 70)
        elif number % 25 == 24:
            sizes = Sizes.LAYER if number % 2 else Sizes.BULKY
        return self._made(
            f"graphs {number}", partial(graph, choices=choices, length=length), sizes, turn=number
        )

    def _pair(self, pairs: Sequence[tuple[Variant, list[Variant]]], number: int) -> Made | None:
        first, seconds = pairs[number % len(pairs)]
        return self._made(
            f"pairs {number}", partial(pair, first=first, seconds=seconds), attempts=3 * _ATTEMPTS
        )

    def _lasting(self, key: str, choices: Sequence[Variant], trials: list[str], others: int) -> Made | None:
        """A model for slow trials. If it can, it has large constants, and results that show its inputs."""
        make = partial(one_operation, choices=choices)
        made = (
            self._made(f"{key} {n}", make, Sizes.MEDIUM if n < 4 else Sizes.SMALL) for n in range(4 + others)
        )
        found = [each for each in made if each]
        if not found:
            return None
        best = max(found[:4], key=lambda each: _telling(each.case))
        return best._replace(
            case=replace(best.case, trials=(*trials,), others=(*(m.case for m in found[4:]),))
        )

    def _made(
        self,
        key: str,
        make: Callable[[Sketch], Case],
        sizes: Sizes = Sizes.SMALL,
        values: Values = Values.ORDINARY,
        turn: int = 0,
        attempts: int = _ATTEMPTS,
    ) -> Made | None:
        quick = possible(self.info.abilities, quick=True)
        chosen = 3 if self._share > _FOR_COMMON and sizes.value <= Sizes.TILED.value else 1
        trials = tuple(random.Random(f"{self.seed} {key}").sample(quick, chosen))

        def attempt(seed: str, earlier: Record | None = None) -> Made | None:
            choices = Rolled(Focus(seed, sizes, values, turn), earlier)
            try:
                case = make(Sketch(choices, self.info.feature_level))
            except Unfit:
                return None
            apt = [OVERWRITTEN] if OVERWRITTEN in quick and _fills_a_copy(case) else []
            return Made(
                replace(case, trials=(*dict.fromkeys([*trials, *apt]),)),
                choices.record,
                partial(attempt, seed),
            )

        return next(filter(None, (attempt(f"{self.seed} {key} {n}") for n in range(attempts))), None)


def _fills_a_copy(case: Case) -> bool:
    """Whether a constant has the largest size that a driver must copy at once."""
    return any(getattr(x.value, "nbytes", 0) == MAX_COPIED_VALUE_SIZE for x in case.spec.operands)


def _telling(case: Case) -> tuple[bool, ...]:
    sample = Sample(case)
    results = zip(sample.expected, sample.with_other_inputs.expected)
    differs = any(np.mean(np.abs(a.astype(float) - b) > (a.dtype.kind != "b")) > 0.05 for a, b in results)
    return differs, sample.has_fixed_outputs, bool(Build(case.spec).weights)
