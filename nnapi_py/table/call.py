"""One use of an operation, with its operands by name, and the rules that inspect it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..codes import Result
from ..spec import DTYPES, OMITTED, SCALAR_TYPES, Array, Operand
from .violation import Kind, Stage, Violation

if TYPE_CHECKING:
    from .definition import Definition
    from .match import TypedSignature
    from .parameters import Signature


class Undecided(Exception):
    """A rule needs a value that is only known at compute."""


class Call:
    """Operands bound to a signature. `call.x` and `call["x"]` are the operand of the parameter `x`.

    A variadic parameter gives a tuple of operands. A trailing parameter that this signature lacks gives a
    constant with its default.
    """

    __slots__ = ("__dict__", "inputs", "match", "outputs")

    def __init__(self, match: TypedSignature, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
        self.__dict__ = named = match.defaults.copy()
        operands = tuple(inputs)
        for name, place in match.places:
            named[name] = operands[place]
        self.match, self.inputs, self.outputs = match, inputs, outputs

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __getitem__(self, name: str) -> Any:
        return self.__dict__[self.match.attribute_of[name]]

    def __contains__(self, name: str) -> bool:
        return name in self.match.positions

    @property
    def definition(self) -> Definition:
        """The operation."""
        return self.match.definition

    @property
    def signature(self) -> Signature:
        """The signature that the operands matched."""
        return self.match.signature

    @property
    def type(self) -> int:
        """The operation's main type."""
        return self.match.type

    @property
    def positions(self) -> dict[str, int | slice]:
        """Where each parameter is among the inputs."""
        return self.match.positions

    @property
    def arguments(self) -> dict[str, Any]:
        """The inputs by parameter name."""
        return {name: self[name] for name in self.match.positions}

    def has(self, name: str) -> bool:
        """Whether the input is there and not omitted."""
        return name in self.match.positions and self[name].value is not OMITTED

    def value(self, name: str) -> Any:
        """The input's value as a Python number or an array. None if it is unknown or omitted."""
        return value_of(self[name])

    def known(self, name: str) -> Any:
        """The input's value. If it isn't known yet, the rule that asks is skipped."""
        operand = self.__dict__[self.match.attribute_of[name]]
        value = operand.value
        if type(value) is not int and (value := value_of(operand)) is None:
            raise Undecided
        return value

    def ints(self, name: str) -> list[int]:
        """The elements of an integer tensor, as `known` gives them."""
        return self.known(name).ravel().tolist()

    def broken(self, where: str | int, kind: Kind, text: str, result: Result | None = None) -> Violation:
        """The error to raise for a parameter, given by name or by slot. `text` follows its name."""
        slot = self.match.slots[where] if isinstance(where, str) else where
        return Violation(f"{self.match.label(slot)} {text}", kind, result=result, slot=slot)


def value_of(operand: Operand) -> Any:
    """A constant's value in one form, whichever way it was given. None if it is unknown or omitted."""
    value = operand.value
    if value is None or value is OMITTED:
        return None
    if isinstance(value, bytes):
        value = _decoded(operand, value)
    if operand.type in SCALAR_TYPES:
        return value.item() if isinstance(value, (np.ndarray, np.generic)) else value
    return np.asarray(value)


def _decoded(operand: Operand, data: bytes) -> Array:
    return np.frombuffer(data, DTYPES[operand.type]).reshape(operand.shape)


Check = Callable[[Call], None]


class Rule(NamedTuple):
    """A function that raises `call.broken(...)`, and the stage at which Android enforces it."""

    check: Check
    stage: Stage = Stage.COMPUTE


def rule(stage: Stage = Stage.COMPUTE) -> Callable[[Check], Rule]:
    """Make a function a rule. Its docstring states the rule in the reference."""
    return lambda check: Rule(check, stage)
