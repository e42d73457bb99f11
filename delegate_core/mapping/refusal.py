"""Why a node stays on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

from nnapi_py.text import printable

T = TypeVar("T")


class Kind(IntEnum):
    """The kind of a refusal. Those up to 15 are TFLite's `NNAPIValidationFailureType`, by number."""

    UNSUPPORTED_OPERATOR = 0
    UNSUPPORTED_ANDROID_VERSION = 1
    UNSUPPORTED_OPERATOR_VERSION = 2
    UNSUPPORTED_INPUT_TYPE = 3
    NOT_RESTRICTED_SCALE_COMPLIANT = 4
    UNSUPPORTED_OUTPUT_TYPE = 5
    UNSUPPORTED_OPERAND_SIZE = 6
    UNSUPPORTED_OPERAND_VALUE = 7
    UNSUPPORTED_HYBRID_OPERATOR = 8
    UNSUPPORTED_QUANTIZATION_TYPE = 9
    MISSING_REQUIRED_OPERAND = 10
    UNSUPPORTED_OPERAND_RANK = 11
    INPUT_TENSOR_SHOULD_HAVE_CONSTANT_SHAPE = 12
    UNSUPPORTED_OPERATOR_VARIANT = 13
    NO_ACTIVATION_EXPECTED = 14
    UNSUPPORTED_QUANTIZATION_PARAMETERS = 15

    #: The node has a mapping, but no selected device supports it.
    UNSUPPORTED_BY_DEVICE = 100
    #: The driver claimed the node and then failed to compile it.
    COMPILATION_FAILED = 101
    #: A skip list names the node.
    SKIPPED = 102
    #: The node's partition is over a partition limit.
    PARTITION_LIMIT = 103
    #: The node only prepares constants or moves state for nodes that run on the CPU.
    NEEDED_ON_CPU = 104


class Refusal(NamedTuple):
    """Why a node stays on the CPU, and what would help."""

    kind: Kind
    reason: str
    hint: str = ""

    def __str__(self) -> str:
        return printable(f"{self.reason} (would help: {self.hint})" if self.hint else self.reason)


class Unsupported(Exception):
    """Raised by a mapping to leave its node on the CPU. `hint` says what would help, if anything would."""

    def __init__(self, kind: Kind, reason: str, hint: str = "") -> None:
        super().__init__(kind, reason, hint)
        self.kind, self.reason, self.hint = Kind(kind), reason, hint

    def __str__(self) -> str:
        return f"{self.reason} (would help: {self.hint})" if self.hint else self.reason


def or_refuse(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that raises `ValueError` for a bad argument, and refuse the node if it does."""
    try:
        return function(*arguments)
    except ValueError as error:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, str(error)) from None
