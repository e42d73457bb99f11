"""A model as it is being drawn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from nnapi_py.spec import Array, ModelSpec, Operand, Shape

from ..case import Case
from .choices import SEED, Choices
from .focus import Sizes, Values

T = TypeVar("T")


class Unfit(Exception):
    """These choices give no model that the device's feature level has."""


@dataclass(eq=False)
class Drawn:
    """An operand of the model, and what it holds. A result's `values` are None until they are computed."""

    index: int
    operand: Operand
    values: Array | None = None

    @property
    def shape(self) -> Shape:
        """Its sizes."""
        return self.operand.shape


class Sketch:
    """A growing model, and the choices that shape it. Each choice shrinks towards its first option.

    Tensor contents come from one drawn seed, which is far faster than drawing each element.
    """

    def __init__(self, choices: Choices, level: int) -> None:
        self._choices, self.focus, self.level = choices, choices.focus, level
        self.spec = ModelSpec()
        # Hypothesis mixes larger numbers from imported modules into its draws, and then seeds don't repeat.
        self.rng = np.random.default_rng([choices.choose(0, SEED, 100, 100, None) for _ in range(2)])
        self.values = Values(choices.choose(0, "values", len(Values), 1, self.focus.values))
        self.inputs: list[Array] = []
        #: Other contents that inputs and constants could as well have had, by operand.
        self.alternatives: dict[int, Array] = {}
        #: The results that a later operation may read.
        self.results: list[Drawn] = []

    def pick(self, options: Sequence[T]) -> T:
        """One of the options."""
        count = len(options)
        return options[
            count > 1 and self._choices.choose(len(self.spec.operations), count, count, count, None)
        ]

    def number(self, low: int, high: int) -> int:
        """A whole number from `low` to `high`."""
        return self.pick(range(low, high + 1))

    def flag(self, one_in: int = 2) -> bool:
        """True about once in `one_in` times."""
        return self.number(1, one_in) == one_in

    def count(self, usual: int, wish: int | None, most: int = Sizes.HUGE.value, kind: str = "count") -> int:
        """A number from 1 to `most`: the focus's `wish`, or if that is None one up to `usual`."""
        wanted = None if wish is None else wish - 1
        return 1 + self._choices.choose(len(self.spec.operations), kind, most, min(usual, most), wanted)

    def sizes(self, *usual: int, cost: int = 1, most: int = Sizes.HUGE.value) -> Shape:
        """The sizes of a leading tensor, none above `most`. The other arguments are for `Focus.shape`."""
        room, sizes = Sizes.HUGE.value // cost, []
        for high, wish in zip(usual, self.focus.shape(usual, cost)):
            sizes.append(self.count(high, wish, max(min(room, most), 1), "leading size"))
            room //= sizes[-1]
        return tuple(sizes)

    def size(self, usual: int, cost: int = 1, most: int = Sizes.HUGE.value) -> int:
        """One more size, that multiplies `cost` elements."""
        most = min(max(Sizes.HUGE.value // cost, 1), most)
        return self.count(usual if cost < Sizes.BULKY.value else 1, self.focus.size(cost), most, "size")

    def unusual(self, usual: int, *rare: int, most: int | None = None) -> int:
        """A number from 1 to `usual`, or now and then one of the `rare` ones."""
        return self.count(usual, self.focus.rare(rare), max(min(max(rare), most or max(rare)), 1))

    def constant(self, operand: Operand) -> Drawn:
        """Add an operand that has its value, or is omitted."""
        return Drawn(self.spec.add(operand), operand)

    def input(self, operand: Operand, values: Array) -> Drawn:
        """Add a model input."""
        self.spec.inputs.append(self.spec.add(operand))
        self.inputs.append(values)
        return Drawn(self.spec.inputs[-1], operand, values)

    def forget_from(self, index: int) -> None:
        """Remove the operands from `index` on, which no operation uses yet."""
        kept = sum(found < index for found in self.spec.inputs)
        del self.spec.operands[index:], self.spec.inputs[kept:], self.inputs[kept:]
        self.alternatives = {at: values for at, values in self.alternatives.items() if at < index}

    def case(self) -> Case:
        """The model so far."""
        return Case(self.spec, tuple(self.inputs), alternatives=self.alternatives)
