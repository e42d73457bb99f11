"""Faults that can be planted in the stub. `nth` counts from 1, and None means every time."""

from __future__ import annotations

import signal as signals
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from nnapi_py.fields import Checked, duration, one_of, optional, require, sequence, whole

from .operation_names import operation_name

if TYPE_CHECKING:
    from nnapi_py.spec import Array, Extension
    from nnapi_py.table import Call

#: Stages that several C functions reach: any kind of execution, any support query, and loading a library.
STAGES = "compute", "support", "load"


@cache
def _call_names() -> list[str]:
    from neuron_py import declarations as neuron
    from nnapi_py import declarations as nnapi

    names = (name for api in (nnapi, neuron) for name in nnapi.functions("", api.PROTOTYPES))
    return [*STAGES, "any", *dict.fromkeys(name.lstrip("_") for name in names)]


def call_name(value: Any) -> str:
    """A C function's name without its API's prefix, or a stage, or "any"."""
    return one_of(
        str(value).removeprefix("ANeuralNetworks").removeprefix("Neuron").lstrip("_"), _call_names()
    )


def _result(value: Any) -> str | int:
    from neuron_py.codes import Result

    if type(value) is int:
        return whole(1, 2**31 - 1)(value)
    return one_of(getattr(value, "name", value), [result.name for result in Result if result])


def _distortion(value: Any) -> Any:
    from .distortions import DISTORTIONS

    return value if callable(value) else one_of(value, DISTORTIONS)


def _signal(value: Any) -> str:
    name = signals.Signals(value).name if isinstance(value, int) else value
    return one_of(name, signals.Signals.__members__)


@dataclass(frozen=True)
class Fault(Checked):
    """The base of every fault."""


@dataclass(frozen=True)
class CallFault(Fault):
    """A fault in a C function or a stage. With `operation`, only for models that have that operation."""

    call: str = "compute"


_CALL_CHECKS = {"call": call_name, "nth": optional(whole(1)), "operation": optional(operation_name)}


@dataclass(frozen=True)
class Fail(CallFault):
    """The call returns `result`: a name, which each API numbers its own way, or a plain number."""

    result: str | int = "OP_FAILED"
    nth: int | None = None
    operation: str | int | Extension | None = None

    CHECKS = _CALL_CHECKS | {"result": _result}

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.call, self.call != "load" and not self.call.endswith("_free"), "a call with a result")


@dataclass(frozen=True)
class Hang(CallFault):
    """The call stalls for `seconds`, or until the fault is removed or an execution's timeout passes."""

    seconds: float | None = None
    nth: int | None = None
    operation: str | int | Extension | None = None

    CHECKS = _CALL_CHECKS | {"seconds": optional(duration)}


@dataclass(frozen=True)
class Abort(CallFault):
    """The process dies of `signal` in the call."""

    signal: str | int = "SIGABRT"
    nth: int | None = None
    operation: str | int | Extension | None = None

    CHECKS = _CALL_CHECKS | {"signal": _signal}


@dataclass(frozen=True)
class Lenient(Fault):
    """The C function `call`, which makes no handle, reports success where it would have failed."""

    call: str = "Execution_compute"

    CHECKS = {"call": call_name}  # noqa: RUF012

    def __post_init__(self) -> None:
        super().__post_init__()
        makes_handle = any(word in self.call for word in ("create", "start", "restore", "getDevice"))
        require(
            self.call,
            self.call not in (*STAGES, "any") and not makes_handle,
            "a C function that makes no handle",
        )


@dataclass(frozen=True)
class KernelFault(Fault):
    """A fault in the results of `operation` (None for all) on an accelerator."""

    operation: str | int | Extension | None = None

    CHECKS = {"operation": optional(operation_name)}  # noqa: RUF012


@dataclass(frozen=True)
class WrongKernel(KernelFault):
    """The operation computes something else: one of `DISTORTIONS`, or `distortion(call, outputs)`.

    `nth` picks among such operations in each compiled model. So do `output_shape` and `when(call)`.
    """

    distortion: str | Callable[[Call, list[Array]], Sequence[Array]] = "offset"
    nth: int | None = None
    output_shape: Sequence[int] | None = None
    when: Callable[[Call], bool] | None = None

    CHECKS = KernelFault.CHECKS | {
        "distortion": _distortion,
        "nth": optional(whole(1)),
        "output_shape": optional(sequence(whole(0))),
        "when": optional(lambda value: require(value, callable(value), "a function")),
    }


@dataclass(frozen=True)
class Flaky(KernelFault):
    """The operation's results differ from each run to the next."""


@dataclass(frozen=True)
class Unwritten(KernelFault):
    """The last `elements` of each model output that the operation produces keep what the buffer held."""

    elements: int = 1

    CHECKS = KernelFault.CHECKS | {"elements": whole(1)}


@dataclass(frozen=True)
class Overrun(KernelFault):
    """`size` bytes after each model output that the operation produces are really overwritten."""

    size: int = 4

    CHECKS = KernelFault.CHECKS | {"size": whole(1, 4096)}


@dataclass(frozen=True)
class StaleCache(Fault):
    """The compilation cache ignores the token and the weights: models of one structure share an entry."""


@dataclass(frozen=True)
class FilesDenied(Fault):
    """Accelerators are denied the descriptors of ordinary files, as on Android's shared storage.

    They then support no operation of a model that has a constant in such a file, and give no error.
    """


@dataclass(frozen=True)
class EarlyRead(Fault):
    """Neuron copies an input that is given by pointer when it is set, and not when it computes."""


#: Faults by their `kind` in a profile file.
KINDS: dict[str, type[Fault]] = {
    "fail": Fail,
    "hang": Hang,
    "abort": Abort,
    "lenient": Lenient,
    "wrong_kernel": WrongKernel,
    "flaky": Flaky,
    "unwritten": Unwritten,
    "overrun": Overrun,
    "stale_cache": StaleCache,
    "files_denied": FilesDenied,
    "early_read": EarlyRead,
}
