"""Checks on the fields of options and settings, which come from Python, a command line or a user's file."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from enum import IntEnum
from numbers import Real
from typing import Any, ClassVar, TypeAlias

import numpy as np

from .errors import InputError

#: Returns the value in its one normal form, or raises ValueError with what it must be.
Check: TypeAlias = Callable[[Any], Any]


class Checked:
    """A frozen dataclass whose fields go through `CHECKS`."""

    CHECKS: ClassVar[dict[str, Check]] = {}

    def __post_init__(self) -> None:
        for name, check in self.CHECKS.items():
            try:
                object.__setattr__(self, name, check(getattr(self, name)))
            except ValueError as error:
                raise InputError(f"{type(self).__name__}.{name}: {error}") from None

    @classmethod
    def instance(cls, value: Any) -> Any:
        """The check for a field that holds one of these."""
        return require(value, isinstance(value, cls), f"a {cls.__name__}")


def require(value: Any, holds: bool, wanted: str) -> Any:
    if not holds:
        raise ValueError(f"{value!r} is not {wanted}")
    return value


def text(value: Any) -> Any:
    return require(value, isinstance(value, str) and value.isprintable() and value != "", "a name")


def flag(value: Any) -> Any:
    return bool(require(value, isinstance(value, bool | np.bool_), "true or false"))


def whole(low: int, high: int | None = None) -> Check:
    def check(value: Any) -> int:
        is_whole = isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0
        holds = is_whole and value >= low and (high is None or value <= high)
        return int(
            require(value, holds, f"a whole number from {low} {'up' if high is None else f'to {high}'}")
        )

    return check


def duration(value: Any) -> Any:
    return require(value, isinstance(value, int | float) and value >= 0, "a length of time, from 0 up")


def one_of(value: Any, names: Collection[str]) -> str:
    """The name in `names` that `value` spells in any case, with hyphens or underscores."""
    spellings = {_folded(name): name for name in names}
    spelled = _folded(str(value))
    if spelled in spellings:
        return spellings[spelled]
    import difflib

    near = [spellings[name] for name in difflib.get_close_matches(spelled, spellings)]
    hint = f"did you mean {' or '.join(near)}?" if near else f"choose from {', '.join(names)}"
    raise ValueError(f"{value!r} is unknown; {hint}")


def member(enumeration: type[IntEnum]) -> Check:
    return lambda value: one_of(
        enumeration(value).name if isinstance(value, int) else value, enumeration.__members__
    )


def choice(numbers: Mapping[str, int]) -> Check:
    """The check for one of some names, which may also be given by its number."""
    names: dict[Any, str] = {number: name for name, number in numbers.items()}
    return lambda value: one_of(names.get(value, value) if isinstance(value, Real) else value, numbers)


def _folded(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def optional(check: Check) -> Check:
    return lambda value: None if value is None else check(value)


def sequence(check: Check) -> Check:
    def check_each(values: Any) -> tuple[Any, ...]:
        require(values, isinstance(values, list | tuple | set | frozenset), "a list")
        checked = tuple(map(check, values))
        return checked if isinstance(values, list | tuple) else tuple(sorted(checked))

    return check_each


def one_or_more(check: Check) -> Check:
    """As `sequence`, but for any iterable, and one name or number alone will do."""
    return lambda given: tuple(
        map(check, given if isinstance(given, Iterable) and not isinstance(given, str) else [given])
    )


def pairs(check_key: Check, check_value: Check) -> Check:
    """The check for a mapping, which is kept as a tuple of pairs so that it can be hashed."""

    def check_each(given: Any) -> tuple[Any, ...]:
        items = list(given.items()) if isinstance(given, Mapping) else given
        is_pairs = isinstance(items, list | tuple) and all(
            isinstance(item, list | tuple) and len(item) == 2 for item in items
        )
        require(given, is_pairs, "an object with names as its keys")
        return tuple((check_key(key), check_value(value)) for key, value in items)

    return check_each
