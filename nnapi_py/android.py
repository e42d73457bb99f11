"""Memory from libandroid: shared memory and hardware buffers."""

from __future__ import annotations

import ctypes
import sys
import weakref
from functools import cache
from typing import Any

from . import _android_ffi
from .errors import Error, InputError, LoadError

ffi: Any = _android_ffi.ffi

LIBRARY_NAME = "libandroid.so"

_FORMAT_BLOB = 0x21
_READ_MASK, _WRITE_MASK = 0x0F, 0xF0
_READ_WRITE_RARELY, _READ_WRITE_OFTEN = 0x22, 0x33


def on_android() -> bool:
    """Whether this is Android. Before Python 3.13, `sys.platform` says "linux" there."""
    return hasattr(sys, "getandroidapilevel") or sys.platform == "android"


@cache
def _open(name: str) -> Any:
    try:
        dll = ctypes.CDLL(name)
    except OSError as error:
        raise LoadError("This kind of memory needs Android's libandroid.", [(name, str(error))]) from None
    return ffi.dlopen(ffi.cast("void*", dll._handle))


def create_shared_memory(size: int) -> int:
    """A new descriptor of `size` zero bytes that a driver's process can map."""
    fd = _open(LIBRARY_NAME).ASharedMemory_create(b"nnapi-py", size)
    if fd < 0:
        raise Error(f"ASharedMemory_create could not allocate {size} bytes")
    return fd


def protect_shared_memory(fd: int, protection: int) -> None:
    """Limit all later mappings of the memory to `protection`."""
    if _open(LIBRARY_NAME).ASharedMemory_setProt(fd, protection):
        raise Error("ASharedMemory_setProt failed")


def describe_blob(size: int, cacheable: bool) -> Any:
    """The AHardwareBuffer_Desc of `HardwareBuffer.allocate`."""
    usage = _READ_WRITE_OFTEN if cacheable else _READ_WRITE_RARELY
    fields = {"width": size, "height": 1, "layers": 1, "format": _FORMAT_BLOB, "usage": usage}
    return ffi.new("AHardwareBuffer_Desc*", fields)


class HardwareBuffer:
    """A reference to an AHardwareBuffer, given up when this object goes.

    A BLOB that the CPU may read stays locked at `data`, which Android allows while a device uses it. For any
    other buffer `data` is 0.
    """

    def __init__(self, address: int) -> None:
        if not address:
            raise InputError("the AHardwareBuffer pointer is null")
        lib = _open(LIBRARY_NAME)
        pointer = ffi.cast("void*", address)
        description, data = ffi.new("AHardwareBuffer_Desc*"), ffi.new("void**")
        lib.AHardwareBuffer_describe(pointer, description)
        is_blob = description.format == _FORMAT_BLOB
        access = description.usage & (_READ_MASK | _WRITE_MASK)
        locked = bool(is_blob and access & _READ_MASK)
        if locked and (code := lib.AHardwareBuffer_lock(pointer, access, -1, ffi.NULL, data)):
            raise Error(f"AHardwareBuffer_lock returned {code}")
        lib.AHardwareBuffer_acquire(pointer)
        self.address = address
        self.size: int = description.width if is_blob else 0
        self.data = int(ffi.cast("uintptr_t", data[0]))
        self.writable = bool(access & _WRITE_MASK)
        weakref.finalize(self, _release, lib, pointer, locked).atexit = False  # views may outlast atexit

    @classmethod
    def allocate(cls, size: int, cacheable: bool) -> HardwareBuffer:
        """A new BLOB that the CPU can read and write, through its cache or around it."""
        lib = _open(LIBRARY_NAME)
        created = ffi.new("void**")
        if code := lib.AHardwareBuffer_allocate(describe_blob(size, cacheable), created):
            raise Error(f"AHardwareBuffer_allocate returned {code} for {size} bytes")
        try:
            return cls(int(ffi.cast("uintptr_t", created[0])))
        finally:
            lib.AHardwareBuffer_release(created[0])


def _release(lib: Any, pointer: Any, locked: bool) -> None:
    if locked:
        lib.AHardwareBuffer_unlock(pointer, ffi.NULL)
    lib.AHardwareBuffer_release(pointer)
