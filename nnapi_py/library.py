"""An opened C library, and the one checked path into it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

from . import declarations
from .errors import ERROR_CLASSES, DriverError, MissingFunctionError

if TYPE_CHECKING:
    from .linker import Linker
    from .remote import Remote

_Result = TypeVar("_Result")

_observers: list[Callable[[str], None]] = []


def watch_calls(observer: Callable[[str], None]) -> None:
    """Tell `observer` each C function's name just before it is called, for the rest of this process.

    A child process that probes a driver uses this to say which call was its last. Call it before `load`.
    """
    _observers.append(observer)


def observed(name: str, function: Any, *arguments: Any) -> Any:
    """Call `function`, having told the observers of `watch_calls` that `name` is being called."""
    for observer in _observers:
        observer(name)
    return function(*arguments)


@dataclass(eq=False)
class Api:
    """What NNAPI and Neuron each declare."""

    backend: str
    title: str
    prefix: str
    ffi: Any
    prototypes: Mapping[int, str]
    results: type[IntEnum]
    #: Gives the constants by their C names.
    constants: Callable[[], Mapping[str, int]]
    #: Every name that the system's library is known by.
    library_names: tuple[str, ...]
    #: Puts those names in the order in which to try them, where that depends on the machine.
    search_order: Callable[[Linker], Sequence[str]] | None = None

    @cached_property
    def functions(self) -> dict[str, declarations.Function]:
        """Every function by its C name."""
        return declarations.functions(self.prefix, self.prototypes)

    def error(self, name: str, code: int, explanation: str = "") -> DriverError:
        """The error for a result `code` from the function `name`, which is given without the prefix."""
        result = next((result for result in self.results if result == code), None)
        kind = DriverError if result is None else ERROR_CLASSES[result.name]
        return kind(self.prefix + name, code, result, explanation)


def is_stub_path(path: str) -> bool:
    """Whether this is one of the stub's libraries."""
    return "/stub_driver/lib/" in os.path.realpath(path)


class Library:
    """A shared library with one API's functions. It is never unloaded: its threads may outlive us."""

    #: The agent that holds the library, if that is not this process.
    remote: Remote | None = None

    def __init__(self, api: Api, path: str, addresses: Mapping[str, int]) -> None:
        self.api, self.path = api, path
        self.exports = frozenset(addresses)
        functions = {name: self._bind(api.functions[name], address) for name, address in addresses.items()}
        self.lib = SimpleNamespace(**api.constants(), **functions)
        self.is_stub = is_stub_path(path)
        #: Whether a child of `fork` can go on using it.
        self.survives_fork = self.is_stub and self.remote is None
        self._calls: dict[int, Calls] = {}

    def _bind(self, function: declarations.Function, address: int) -> Any:
        """The callable for the C function at `address`."""
        parameters = ", ".join(ctype for ctype, _ in function.parameters)
        return self.api.ffi.cast(f"{function.returns}(*)({parameters or 'void'})", address)

    def batch(self, work: Callable[[], _Result]) -> _Result:
        """Call `work`. A library on another machine sends the calls that it makes in as few trips as it can.

        There, if a call fails, `work` runs again, and that call then fails at once. So `work` must make its
        own objects. Other threads wait for it, so it must not wait for them.
        """
        return work()

    def unbatched(self) -> AbstractContextManager[None]:
        """Inside a batch's work, wait for each call's result. It is for calls that may well fail."""
        return nullcontext()

    @cached_property
    def exported_level(self) -> int:
        """The highest feature level that shows in the library's symbols."""
        return max(self.api.functions[name].level for name in self.exports)

    def calls(self, level: int) -> Calls:
        """The functions that a runtime of this feature level has."""
        if level not in self._calls:
            self._calls[level] = Calls(self, level)
        return self._calls[level]


class Calls:
    """A library's functions, named without their prefix: `Model_finish`, `_getDevice`.

    `calls.Model_finish` is the bare function. `calls("Model_finish", ...)` also raises for its result.
    """

    def __init__(self, library: Library, level: int) -> None:
        self._library, self._level = library, level
        self.api = library.api
        self.ffi = library.api.ffi
        self._present = {name for name in library.exports if self.api.functions[name].level <= level}

    def has(self, name: str) -> bool:
        """Whether the function can be called. The prefix is optional."""
        return self.api.prefix + name in self._present or name in self._present

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        c_name = self.api.prefix + name
        if c_name not in self._present:
            raise self._missing(c_name)
        function = getattr(self._library.lib, c_name)
        if _observers:
            function = partial(observed, c_name, function)
        setattr(self, name, function)
        return function

    def _missing(self, name: str) -> MissingFunctionError:
        function = self.api.functions.get(name)
        if function is None:
            return MissingFunctionError(name, 0, f"{self.api.title} has no function {name}")
        if function.level > self._level:
            reason = f"needs feature level {function.level}, and this device has level {self._level}"
        else:
            reason = f"is not in {self._library.path}"
        return MissingFunctionError(name, function.level, f"{name} {reason}")

    def __call__(self, name: str, *arguments: Any) -> None:
        code = getattr(self, name)(*arguments)
        if code:
            del arguments  # or the traceback would keep the C objects alive
            raise self.api.error(name, code)

    def get(self, ctype: str, name: str, *arguments: Any) -> Any:
        """Call a function whose last parameter receives a `ctype`, and return that."""
        function = getattr(self, name)  # first, since an API that lacks it may lack the type too
        result = self.ffi.new(ctype + "*")
        code = function(*arguments, result)
        if code:
            del arguments
            raise self.api.error(name, code)
        return result[0]

    def text(self, name: str, *arguments: Any) -> str:
        """Call a function whose last parameter receives a C string, and return that."""
        pointer = self.get("char*", name, *arguments)
        return self.ffi.string(pointer).decode(errors="replace") if pointer else ""
