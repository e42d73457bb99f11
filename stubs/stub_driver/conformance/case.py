"""What is tried on a driver, and what can come of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from nnapi_py.spec import Array, ModelSpec
from nnapi_py.table.violation import operation_name

#: What is asked of every driver, by the name that findings and known-failures files use.
PROPERTIES = {
    "survives": "No call crashes or hangs",
    "compiles": "What it says it supports, it compiles",
    "runs": "What it compiles, it runs",
    "writes": "It writes all of each output, and nothing else",
    "repeats": "The same inputs give the same bytes",
    "agrees": "Its results agree with the reference kernels",
    "follows": "New inputs give new results",
    "modes": "Every way to execute gives the same bytes",
    "caches": "A cached or restored compilation gives the same bytes as a fresh one",
    "places": "Buffers and weights may lie wherever the API allows",
    "builds": "The order of a model's parts, open shapes and compilation options don't change its results",
    "shares": "Compilations, executions and threads that are alive together leave each other alone",
    "lasts": "It is still right after many executions and compilations",
    "frees": "Memory, descriptors and threads don't pile up in the client's process",
    "rejects": "It rejects an invalid model",
    "calls": "It refuses a call that is out of turn or out of range",
}


@dataclass(frozen=True, eq=False)
class Case:
    """A model with its inputs.

    `mistake` says what is wrong with an invalid model. `calls` names the extra calls of a call sequence.
    """

    spec: ModelSpec
    inputs: tuple[Array, ...]
    mistake: str = ""
    calls: tuple[str, ...] = ()
    #: Other contents for inputs and constants, by operand. Without any, their own are tried in reverse order.
    alternatives: Mapping[int, Array] | None = None
    #: The names of the trials to put it through after the plain one. None stands for all the quick ones.
    trials: tuple[str, ...] | None = None
    #: Other models, for the trials that need several.
    others: tuple[Case, ...] = ()
    #: The results, if they don't come from the reference kernels, and the positions of those to ignore.
    expected: tuple[Array, ...] | None = None
    ignored: tuple[int, ...] = ()
    #: Whether its floats are a real model's, whose sums are rounded in ways that depend on their order.
    inexact: bool = False
    #: Where it comes from, if it was not generated.
    label: str = ""

    @property
    def operations(self) -> list[str]:
        """The names of the main model's operations."""
        return [operation_name(operation.code) for operation in self.spec.operations]


class Broken(AssertionError):
    """A driver breaks one of `PROPERTIES`. After a crash or hang, `output` is what it last printed.

    `trial` names the trial that was under way, if it was not the plain one and that is known.
    """

    def __init__(
        self, property: str, message: str, call: str = "", signal: str = "", output: str = "", trial: str = ""
    ) -> None:
        super().__init__(property, message, call, signal, output, trial)  # keeps it picklable
        self.property, self.message = property, message
        self.call, self.signal, self.output, self.trial = call, signal, output, trial

    def __str__(self) -> str:
        return f"{self.property}: {self.message}"
