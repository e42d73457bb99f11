"""Turns an entry point into the function that the shim calls: C values in, a result code out."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import MappingProxyType
from typing import Any

import neuron_py.runtime
import nnapi_py.runtime
from nnapi_py.declarations import Function

from .. import history, settings
from ..faults import Lenient
from ..history import TraceEntry
from . import shutdown
from .api import ENTRIES, Api, Entry, Rejected, as_rejection, ffi, live, read_text, resolve
from .call_faults import trigger

_APIS = {api.backend: api for api in (nnapi_py.runtime.API, neuron_py.runtime.API)}
_HANDLE_KINDS = "Model", "Compilation", "Execution", "Burst", "Event", "Memory", "MemoryDesc", "Device"
#: The trace has the arguments of these calls, but not of those that bind buffers.
_OPTION_CALLS = "Compilation_set", "Compilation_create", "Execution_set", "Model_relax", "Model_setName"
_BINDING_CALLS = "Execution_setInput", "Execution_setOutput"
_HANDLE_SLOT = ffi.typeof("uintptr_t*")


def look_up(backend: str, level: int, name: str, gate: int) -> Callable[..., int]:
    """The function for the C function `name` of one library, or for "load"."""
    shutdown.watch(gate)
    if name == "load":
        return _on_load
    # A client that isn't Python can't ask for the last rejection, so it gets them all on standard error.
    log = os.environ.get("NNAPI_STUB_LOG", "0" if sys.orig_argv else "1") not in ("", "0")
    return _Function(Api(backend, level), _APIS[backend].functions[name], log).call


def _read_profile() -> None:
    try:
        settings.current_profile()
    except ValueError as error:
        raise Rejected("OP_FAILED", str(error)) from None


def _on_load() -> int:
    settings.current_profile()
    trigger(("load",), None)
    return 0


@lru_cache(maxsize=256, typed=True)
def _option_entry(plain: tuple[str, str], arguments: tuple[tuple[str, Any], ...]) -> TraceEntry:
    return TraceEntry(*plain, arguments=MappingProxyType(dict(arguments)))


class _Function:
    """One C function, with all that can be worked out from its declaration done once."""

    def __init__(self, api: Api, declared: Function, log: bool) -> None:
        bound = _APIS[api.backend]
        self._api, self._declared, self._log, self._results = api, declared, log, bound.results
        self._name = name = declared.name.removeprefix(bound.prefix).lstrip("_")
        found = ENTRIES.get(declared.name) or ENTRIES[name]
        self._success = TraceEntry(name, api.backend)
        self._fault_names = (name, "any") if declared.returns == "int" else (name,)
        self._is_option = name.startswith(_OPTION_CALLS) and not name.startswith(_BINDING_CALLS)
        self._converters: list[tuple[int, Callable[[int], Any]]] = []
        self._outputs: list[int] = []
        #: A client starts with a call that is about no handle, so those look for a change of profile.
        self._is_first = True
        for position, (ctype, parameter) in enumerate(declared.parameters):
            kind = ctype.removeprefix("const ").removeprefix(bound.prefix)
            if kind.removesuffix("**") in _HANDLE_KINDS:
                self._outputs.append(position)
            elif kind.removesuffix("*") in _HANDLE_KINDS:
                self._converters.append((position, self._handle(kind[:-1], parameter in found.nullable)))
                self._is_first &= position != 0
            elif ctype.endswith("*"):
                self._converters.append((position, _pointer(bound.ffi.typeof(ctype), parameter, found)))
        self._body = partial(found.function, api) if self._is_first else found.function

    def call(self, *arguments: Any) -> int:
        if self._declared.returns == "void" and not arguments[0]:
            return 0  # freeing null does nothing
        try:
            values = list(arguments)
            slots = self._clear_outputs(values) if self._outputs else None
            for position, convert in self._converters:
                values[position] = convert(values[position])
            if self._is_first:
                _read_profile()
            if settings.planted:
                trigger(self._fault_names, None if self._is_first else values[0].spec)
            traced = self._with_arguments(values) if self._is_option else self._success
            result = self._body(*values) if slots is None else self._create(values, slots)
        except Exception as error:
            return self._reject(as_rejection(error))
        history.calls.append(traced._replace(note=result) if isinstance(result, str) else traced)
        return result if isinstance(result, int) else 0

    def _clear_outputs(self, values: list[Any]) -> list[Any]:
        slots = [ffi.cast(_HANDLE_SLOT, values[position]) for position in self._outputs]
        for slot in slots:
            if not slot:
                raise Rejected("UNEXPECTED_NULL", "the pointer that receives the handle is null")
            slot[0] = 0
        return slots

    def _create(self, values: list[Any], slots: list[Any]) -> str | None:
        created = self._body(*[value for at, value in enumerate(values) if at not in self._outputs])
        for slot, handle in zip(slots, created if len(slots) > 1 else [created]):
            slot[0] = handle.publish()
        return "restored" if len(slots) > 1 else None

    def _handle(self, kind: str, nullable: bool) -> Callable[[int], Any]:
        backend = self._api.backend
        find = live(backend, kind).get
        return lambda address: (
            find(address) or (None if nullable and not address else resolve(backend, kind, address))
        )

    def _with_arguments(self, values: list[Any]) -> TraceEntry:
        arguments = tuple(
            (name, read_text(value) if ctype == "const char*" else value)
            for (ctype, name), value in zip(self._declared.parameters, values)
            if ctype == "const char*" or not ctype.endswith("*")
        )
        return _option_entry(self._success[:2], arguments)

    def _reject(self, rejected: Rejected) -> int:
        if any(
            isinstance(each.fault, Lenient) and each.fault.call == self._name for each in settings.planted
        ):
            return 0
        result = rejected.result
        if isinstance(result, str):
            result = self._results.__members__.get(result, self._results["OP_FAILED"])
        name = next((known.name for known in self._results if known == result), str(result))
        rejection = history.Rejection(self._declared.name, name, rejected.reason)
        history.rejections.append(rejection)
        history.calls.append(self._success._replace(result=name))
        if self._log:
            print(f"nnapi-py stub: {rejection}", file=sys.stderr, flush=True)
        return int(result) if self._declared.returns == "int" else -1


def _pointer(pointer_type: Any, name: str, found: Entry) -> Callable[[int], Any]:
    cast = ffi.cast
    if name in found.nullable:
        return partial(cast, pointer_type)

    def convert(address: int) -> Any:
        if not address:
            raise Rejected("UNEXPECTED_NULL", f"{name} is null")
        return cast(pointer_type, address)

    return convert
