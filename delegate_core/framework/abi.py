"""TFLite's C types and codes, and the arrays that pass between it and a delegate."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from delegate_core.framework import _ffi
from delegate_core.graph.codes import C_TYPES

ffi: Any = _ffi.ffi

OK, ERROR = 0, 1

# TfLiteAllocationType
MMAP_RO, ARENA_RW, DYNAMIC = 1, 2, 4


@functools.cache
def libc() -> Any:
    return ffi.dlopen(None)


@functools.cache
def type_name(code: int) -> str:
    return C_TYPES[code] if code < len(C_TYPES) else f"type_{code}"


def allocate(size: int) -> int:
    """Zeroed memory from libc, which TFLite may free and Python never does."""
    address = libc().calloc(1, size)
    if not address:
        raise MemoryError(f"could not allocate {size} bytes")
    return address


def give_ints(values: Sequence[int]) -> int:
    """The address of a new TfLiteIntArray for TFLite to own."""
    packed = ffi.new("int[]", [len(values), *values])
    size = ffi.sizeof(packed)
    address = allocate(size)
    ffi.memmove(ffi.cast("void *", address), packed, size)
    return address


def lend_ints(values: Sequence[int]) -> Any:
    """A TfLiteIntArray that lives as long as the returned object."""
    return ffi.new("TfLiteIntArray *", [len(values), list(values)])


def check(status: int, call: str) -> None:
    if status != OK:
        raise RuntimeError(f"TFLite's {call} failed with status {status}")
