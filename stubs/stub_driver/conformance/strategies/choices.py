"""Where a model's choices come from: hypothesis, seeded dice that aim at a `Focus`, or an earlier record."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from typing import Protocol, TypeAlias

from hypothesis import strategies as st

from .focus import Focus

#: A choice's place in a record: its operation, its kind, and how many of that kind came before it there.
#: Changing one choice thus leaves most others with the meaning that they had.
Key: TypeAlias = tuple[int, object, int]
Record: TypeAlias = Mapping[Key, int]

#: The kind of the choices that seed the tensors' contents, in which no value is simpler than another.
SEED = "seed"
#: Choices below this are tried one by one, and larger ones by halving.
_LOW_VALUES = 4


class Choices(Protocol):
    """Gives numbers from 0 up, where lower numbers mean simpler models."""

    focus: Focus

    def choose(self, operation: int, kind: object, count: int, usual: int, wish: int | None) -> int:
        """A number below `count`. A new model gets `wish`, or if that is None any number below `usual`."""


@cache
def _indexes(count: int) -> st.SearchStrategy[int]:
    return st.sampled_from(range(count))


class Drawn:
    """Hypothesis's choices. It draws small models with ordinary values."""

    def __init__(self, draw: st.DrawFn) -> None:
        self._draw, self.focus = draw, Focus()

    def choose(self, operation: int, kind: object, count: int, usual: int, wish: int | None) -> int:
        return self._draw(_indexes(usual)) if usual > 1 else 0


class Rolled:
    """Choices by the focus's dice, or those of `earlier`. Either way they are kept in `record`."""

    def __init__(self, focus: Focus, earlier: Record | None = None) -> None:
        self.focus, self._earlier = focus, earlier
        self.record: dict[Key, int] = {}
        self._seen: Counter[object] = Counter()

    def choose(self, operation: int, kind: object, count: int, usual: int, wish: int | None) -> int:
        key = operation, kind, self._seen[operation, kind]
        self._seen[operation, kind] += 1
        if self._earlier is not None:
            wish = self._earlier.get(key, 0)
        self.record[key] = min(self.focus.dice.randrange(usual) if wish is None else wish, count - 1)
        return self.record[key]


def lower(record: Record, still_fails: Callable[[Record], Record | None]) -> None:
    """Try ever lower choices, the largest first, until none can be lowered.

    `still_fails` makes and tries the model of a record. If that fails, it returns the record as it was used.
    """

    def attempt(key: Key, value: int) -> bool:
        nonlocal record
        used = still_fails({**record, key: value})
        record = used or record
        return used is not None

    before = None
    while record != before:
        before = record
        for key in sorted(record, key=record.__getitem__, reverse=True):
            failing = 0 if key[1] == SEED else record.get(key, 0)
            if any(attempt(key, value) for value in range(min(failing, _LOW_VALUES))):
                continue
            passing = _LOW_VALUES - 1
            while failing - passing > 1:
                middle = (passing + failing) // 2
                passing, failing = (passing, middle) if attempt(key, middle) else (middle, failing)
            # Many faults need a size at, or just past, a multiple of a tile. Halving steps over those.
            tiles = (2**power + extra for power in range(2, failing.bit_length()) for extra in (-1, 0))
            any(attempt(key, value) for value in tiles if value < failing)
