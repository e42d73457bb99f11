"""What the bindings raise. Each kind of result code has a class, and it is the same on both APIs."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

from .causes import usual_cause


class Error(RuntimeError):
    """The base of every error about a library or one of its objects."""


class ClosedError(Error):
    """A handle was used after `close()`."""


class ForkError(Error):
    """A child process tried to use a driver that its parent had used before the fork."""


class InputError(ValueError, TypeError):
    """An array or buffer has the wrong shape, type or size for its operand."""


class LoadError(Error, OSError):
    """No library could be loaded. `attempts` has each name tried, with the loader's message."""

    def __init__(self, problem: str, attempts: Sequence[tuple[str, str]] = ()) -> None:
        super().__init__(problem + "".join(f"\n  {name}: {message}" for name, message in attempts))
        self.attempts = list(attempts)


class MissingFunctionError(Error):
    """This device's library lacks a function. `level` is the feature level that has it; 0 on Neuron."""

    def __init__(self, call: str, level: int, message: str) -> None:
        super().__init__(call, level, message)
        self.call, self.level = call, level

    def __str__(self) -> str:
        return self.args[2]


class DriverError(Error):
    """A C call failed.

    `result` is `code` as a member of that API's `Result`, or None for a code that the API does not list.
    `explanation` names the operation, operand and rule where the operation table knows them, and otherwise
    the rule about calls that gives this result, if there is one.
    """

    def __init__(self, call: str, code: int, result: IntEnum | None = None, explanation: str = "") -> None:
        explanation = explanation or ("" if result is None else usual_cause(call, result.name))
        super().__init__(call, code, result, explanation)  # keeps it picklable
        self.call, self.code, self.result, self.explanation = call, code, result, explanation

    def __str__(self) -> str:
        name = "an unlisted code" if self.result is None else self.result.name
        verdict = f"{self.call} returned {name} ({self.code})"
        return f"{verdict}: {self.explanation}" if self.explanation else verdict


class OutOfMemoryError(DriverError):
    """OUT_OF_MEMORY."""


class IncompleteError(DriverError):
    """INCOMPLETE."""


class UnexpectedNullError(DriverError):
    """UNEXPECTED_NULL: a required pointer was null."""


class BadDataError(DriverError):
    """BAD_DATA: an argument, or the model, is invalid."""


class OpFailedError(DriverError):
    """OP_FAILED: the device could not compile or compute."""


class BadStateError(DriverError):
    """BAD_STATE: the call came too early or too late in its object's life."""


class UnmappableError(DriverError):
    """UNMAPPABLE: the memory could not be mapped."""


class BadVersionError(DriverError):
    """BAD_VERSION, on Neuron: the compiled network is from another release."""


class OutputInsufficientSizeError(DriverError):
    """OUTPUT_INSUFFICIENT_SIZE: an output buffer is too small."""


class UnavailableDeviceError(DriverError):
    """UNAVAILABLE_DEVICE."""


class MissedDeadlineError(DriverError):
    """MISSED_DEADLINE_TRANSIENT or MISSED_DEADLINE_PERSISTENT."""


class ResourceExhaustedError(DriverError):
    """RESOURCE_EXHAUSTED_TRANSIENT or RESOURCE_EXHAUSTED_PERSISTENT."""


class DeadObjectError(DriverError):
    """DEAD_OBJECT: the driver's process died."""


#: By the result's name, since NNAPI and Neuron number their results differently.
ERROR_CLASSES: dict[str, type[DriverError]] = {
    "OUT_OF_MEMORY": OutOfMemoryError,
    "INCOMPLETE": IncompleteError,
    "UNEXPECTED_NULL": UnexpectedNullError,
    "BAD_DATA": BadDataError,
    "OP_FAILED": OpFailedError,
    "BAD_STATE": BadStateError,
    "UNMAPPABLE": UnmappableError,
    "BAD_VERSION": BadVersionError,
    "OUTPUT_INSUFFICIENT_SIZE": OutputInsufficientSizeError,
    "UNAVAILABLE_DEVICE": UnavailableDeviceError,
    "MISSED_DEADLINE_TRANSIENT": MissedDeadlineError,
    "MISSED_DEADLINE_PERSISTENT": MissedDeadlineError,
    "RESOURCE_EXHAUSTED_TRANSIENT": ResourceExhaustedError,
    "RESOURCE_EXHAUSTED_PERSISTENT": ResourceExhaustedError,
    "DEAD_OBJECT": DeadObjectError,
}
