"""What every entry point builds on: registration, rejections, handles and the client's pointers."""

from __future__ import annotations

import itertools
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nnapi_py.codes import LATEST_FEATURE_LEVEL
from nnapi_py.forking import in_each_child
from nnapi_py.runtime import API as NNAPI
from nnapi_py.spec import Array, ModelSpec, Operand
from nnapi_py.table import Violation

from .. import history, settings

Function = TypeVar("Function", bound=Callable[..., Any])

ffi: Any = NNAPI.ffi
_BYTES = ffi.typeof("char*")

#: Handles are numbers that are never reused, so a freed one is always recognised.
_addresses = itertools.count(0x10000, 16)


class Rejected(Exception):
    """Ends a call with a result code: its name, which each API numbers its own way, or a number."""

    def __init__(self, result: str | int, reason: str) -> None:
        super().__init__(result, reason)
        self.result, self.reason = result, reason


def as_rejection(error: BaseException) -> Rejected:
    """What an exception means for the client."""
    if isinstance(error, Rejected):
        return Rejected(error.result, error.reason)
    if isinstance(error, Violation):
        return Rejected(error.result.name, str(error))
    place = traceback.extract_tb(error.__traceback__)[-1]
    reason = f"{type(error).__name__}: {error} ({os.path.basename(place.filename)}:{place.lineno})"
    return Rejected("OUT_OF_MEMORY" if isinstance(error, MemoryError) else "OP_FAILED", reason)


@dataclass(frozen=True)
class Api:
    """One loaded library."""

    backend: str
    library_level: int

    @property
    def level(self) -> int:
        """The runtime's feature level. Neuron has none, and takes all of NNAPI's operations."""
        if self.backend == "neuron":
            return LATEST_FEATURE_LEVEL
        return min(self.library_level, settings.profile.feature_level)


class Entry(NamedTuple):
    function: Callable[..., Any]
    nullable: tuple[str, ...]


ENTRIES: dict[str, Entry] = {}


def entry(*names: str, nullable: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """Make a function the body of C functions. A name without a prefix serves both APIs.

    It gets the C arguments in order, with objects for handles and cffi pointers for other pointers, after the
    `Api` unless the first is a handle. A pointer is never null unless its C name is in `nullable`. A
    parameter that receives a handle is left out: the function returns the object.
    """

    def register(function: Function) -> Function:
        ENTRIES.update(dict.fromkeys(names, Entry(function, nullable)))
        return function

    return register


class Handle:
    """An object that a client holds."""

    kind: str
    api: Api
    address = 0
    freed = False
    #: The model that the object is about, for faults that depend on an operation.
    spec: ModelSpec | None = None

    def publish(self) -> int:
        """The object's address, which is valid from now on."""
        if not self.address:
            self.address = next(_addresses)
            live(self.api.backend, self.kind)[self.address] = self
        return self.address

    def release(self) -> None:
        """Free the handle."""
        self.freed = True
        del live(self.api.backend, self.kind)[self.address]

    def after_fork(self) -> None:
        """In a child process, give up the work of the parent's other threads."""

    def require_alive(self, user: str) -> None:
        """On a device, this would be a use after free."""
        if self.freed:
            raise Rejected("BAD_STATE", f"a {self.kind} that this {user} needs was freed; it must outlive it")


@entry(
    *(
        f"{kind}_free"
        for kind in ("Model", "Compilation", "Execution", "Burst", "Event", "Memory", "MemoryDesc")
    )
)
def free(handle: Handle) -> None:
    handle.release()


def _after_fork() -> None:
    for handles in history.handles.values():
        for handle in list(handles.values()):
            handle.after_fork()


in_each_child(_after_fork)


def live(backend: str, kind: str) -> dict[int, Any]:
    return history.handles.setdefault((backend, kind), {})


def resolve(backend: str, kind: str, address: int) -> Any:
    """The object behind a handle."""
    found = live(backend, kind).get(address)
    if found is not None:
        return found
    if not address:
        raise Rejected("UNEXPECTED_NULL", f"the {kind} is null")
    raise Rejected("BAD_DATA", f"{address:#x} is not a live {kind}: it was freed, or it is something else")


def resolve_all(backend: str, kind: str, handles: Any, count: int) -> list[Any]:
    """The objects behind a C array of handles."""
    return [resolve(backend, kind, int(ffi.cast("uintptr_t", handles[at]))) for at in range(count)]


def require_buffer(pointer: Any, length: int) -> None:
    if not pointer and length:
        raise Rejected("UNEXPECTED_NULL", f"the buffer is null, but its length is {length}")


def require_length(pointer: Any, length: int, what: str) -> None:
    """NNAPI wants a null pointer for an empty list or buffer, and only then."""
    if pointer and not length:
        raise Rejected("BAD_DATA", f"{what} is empty, but its pointer is not null")
    if length and not pointer:
        raise Rejected("BAD_DATA", f"{what} has length {length}, but its pointer is null")


def view(pointer: Any, length: int) -> Array:
    """The client's bytes, not copied."""
    return np.frombuffer(ffi.buffer(pointer, length), np.uint8)


def read_bytes(pointer: Any, length: int) -> bytes:
    return ffi.unpack(ffi.cast(_BYTES, pointer), length)


def read_list(pointer: Any, count: int, what: str) -> tuple[Any, ...]:
    require_length(pointer, count, what)
    return tuple(ffi.unpack(pointer, count)) if count else ()


def read_text(pointer: Any) -> str:
    return ffi.string(pointer).decode(errors="surrogateescape") if pointer else ""


def read_operand(described: Any) -> Operand:
    """An `OperandType` struct."""
    shape = read_list(described.dimensions, described.dimensionCount, "the list of dimensions")
    return Operand(described.type, shape, described.scale, described.zeroPoint)
