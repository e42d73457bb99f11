"""The dynamic linker of the process that holds a driver, and how a library's functions are found with it."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from .codes import feature_level_of

if TYPE_CHECKING:
    from .library import Api

TABLE_GETTER = "ANeuralNetworks_getSLDriverImpl"
_NOT_IN_TABLE = "ANeuralNetworksCompilation_create", "ANeuralNetworksExecution_startCompute"
#: At level 5 the table ends with 28 functions that only Android's own driver service calls.
_LEVEL_5_ENTRIES = 99


class Linker(Protocol):
    """What loading needs of a process: this one, or an agent's. Handles and functions are addresses there."""

    #: The size of a pointer, in bytes.
    word: int

    def open(self, name: str) -> int:
        """Load a library, binding its symbols as they are used. `OSError` has the linker's message."""

    def find(self, handle: int, names: Sequence[str]) -> list[int]:
        """The address of each symbol, or 0."""

    def file_of(self, function: int) -> str:
        """The file that a function was loaded from."""

    def get_pointer(self, function: int) -> int:
        """Call a `void* function(void)`."""

    def get_int32(self, function: int) -> int | None:
        """Call an `int function(int32_t*)`, and return what it stores unless it fails."""

    def read(self, address: int, size: int) -> bytes:
        """Bytes of the process's memory."""


class LocalLinker:
    """The `Linker` of this process. It calls dlopen itself, since ctypes binds every symbol at once."""

    word = ctypes.sizeof(ctypes.c_void_p)

    def open(self, name: str) -> int:
        if not hasattr(os, "RTLD_LAZY"):
            raise OSError(f"{name}: No such file or directory")
        libc = ctypes.CDLL(None)
        dlopen, dlerror = libc.dlopen, libc.dlerror  # both now, since a look-up clears the error
        dlopen.restype, dlerror.restype = ctypes.c_void_p, ctypes.c_char_p
        return dlopen(os.fsencode(name), os.RTLD_LAZY | os.RTLD_LOCAL) or _fail(dlerror())

    def find(self, handle: int, names: Sequence[str]) -> list[int]:
        dlsym = ctypes.CDLL(None).dlsym
        dlsym.argtypes, dlsym.restype = (ctypes.c_void_p, ctypes.c_char_p), ctypes.c_void_p
        return [dlsym(handle, name.encode()) or 0 for name in names]

    def file_of(self, function: int) -> str:
        info = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the file's name
        ctypes.CDLL(None).dladdr(ctypes.c_void_p(function), info)
        return os.fsdecode(info[0] or b"")

    def get_pointer(self, function: int) -> int:
        return ctypes.CFUNCTYPE(ctypes.c_void_p)(function)() or 0

    def get_int32(self, function: int) -> int | None:
        value = ctypes.c_int32()
        failed = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(function)(ctypes.byref(value))
        return None if failed else value.value

    def read(self, address: int, size: int) -> bytes:
        return ctypes.string_at(address, size)


def _fail(message: bytes | None) -> int:
    raise OSError(os.fsdecode(message or b"the linker gave no reason"))


def find_functions(api: Api, linker: Linker, handle: int) -> dict[str, int]:
    """The address of each function of `api` in a library, as a symbol or in a support library's table."""
    *addresses, getter = linker.find(handle, [*api.functions, TABLE_GETTER])
    found, required = dict(zip(api.functions, addresses)), f"{api.prefix}Model_create"
    if getter and api.backend == "nnapi" and not found[required]:
        found = _read_table(api, linker, linker.get_pointer(getter))
    if not found.get(required):
        raise OSError(f"it does not export {required}")
    return {name: address for name, address in found.items() if address}


def table_names(api: Api, levels: range) -> list[str]:
    """The functions of some feature levels, in the order of a support library's table."""
    return sorted(n for n, f in api.functions.items() if f.level in levels and n not in _NOT_IN_TABLE)


def _read_table(api: Api, linker: Linker, table: int) -> dict[str, int]:
    """A support library's table is an int64 feature level, then each level's functions in order of name."""
    if not table:
        raise OSError(f"{TABLE_GETTER} returned a null pointer")
    (code,) = struct.unpack("<q", linker.read(table, 8))
    if feature_level_of(code) < 5:
        raise OSError(f"its table is for feature level {code}, and support libraries start at 31")

    def section(offset: int, levels: range) -> dict[str, int]:
        names = table_names(api, levels)
        data = linker.read(table + offset, len(names) * linker.word)
        return dict(zip(names, struct.unpack(f"<{len(names)}{'Q' if linker.word == 8 else 'I'}", data)))

    found = section(8, range(1, 6))
    if feature_level_of(code) >= 8:
        end = 8 + _LEVEL_5_ENTRIES * linker.word
        found |= section(end + -end % 8, range(8, 9))
    return found
