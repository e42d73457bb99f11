"""Anonymous shared memory: making it, mapping it, and sealing it against changes."""

from __future__ import annotations

import ctypes
import mmap
import os
from functools import cache
from typing import Any

from . import android

# Linux's own numbers. Some builds of Python, such as conda-forge's, lack these names and os.memfd_create.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_GET_SEALS = 1033, 1034
_SEAL_SHRINK_GROW_WRITE = 2 | 4 | 8
_MAP_FIXED = 0x10


@cache
def _libc() -> Any:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
    return libc


def _system_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def create_shared_memory(size: int) -> int:
    """A new descriptor of `size` zero bytes that a driver's process can map."""
    if android.on_android():
        return android.create_shared_memory(size)
    if hasattr(_libc(), "memfd_create"):
        fd = _libc().memfd_create(b"nnapi-py", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
        if fd < 0:
            raise _system_error()
    else:
        import tempfile

        with tempfile.TemporaryFile() as file:
            fd = os.dup(file.fileno())
    try:
        os.ftruncate(fd, size)
    except BaseException:
        os.close(fd)
        raise
    return fd


def write_at(fd: int, offset: int, data: memoryview) -> None:
    """Copy bytes into shared memory. A write spares the fault that a mapping takes for each page."""
    if android.on_android():  # its shared memory can be written only through a mapping
        with mmap.mmap(fd, offset + data.nbytes) as mapping:
            mapping[offset:] = data
    else:
        with open(fd, "wb", closefd=False) as memory:
            memory.seek(offset)
            memory.write(data)


def protection(writable: bool) -> int:
    """The `prot` argument of mmap."""
    return mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)


def address_of(buffer: Any) -> int:
    """Where a buffer's bytes are."""
    return int(android.ffi.cast("uintptr_t", android.ffi.from_buffer(buffer)))


def map_over(address: int, size: int, fd: int | None, writable: bool, offset: int = 0) -> None:
    """Replace the pages at `address` with those of a descriptor, or with None by private zeros."""
    flags = _MAP_FIXED | (mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS if fd is None else mmap.MAP_SHARED)
    if _libc().mmap(address, size, protection(writable), flags, -1 if fd is None else fd, offset) != address:
        raise _system_error()


def map_descriptor(fd: int, size: int, writable: bool, offset: int = 0) -> mmap.mmap:
    """A shared mapping that, unlike `mmap.mmap(fd, size)`, keeps no descriptor open."""
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE, protection(writable))
    map_over(address_of(mapping), size, fd, writable, offset)
    return mapping


def path_of(fd: int) -> str | None:
    """A path that opens the same file as the descriptor, where there is one that an app may open."""
    path = f"/proc/self/fd/{fd}"
    return path if not android.on_android() and os.path.isfile(path) else None


def seal(fd: int) -> None:
    """Make the memory from `create_shared_memory` read-only for good, where the system can."""
    import fcntl

    if android.on_android():
        android.protect_shared_memory(fd, mmap.PROT_READ)
    elif path := path_of(fd):
        # Before Linux 6.7, sealed memory can be mapped only through a descriptor that is read-only.
        with open(path, "rb", buffering=0) as reader:
            if hasattr(_libc(), "memfd_create"):
                fcntl.fcntl(fd, _F_ADD_SEALS, _SEAL_SHRINK_GROW_WRITE)
            os.dup2(reader.fileno(), fd, inheritable=False)


def is_sealed(fd: int) -> bool:
    """Whether nothing can change the bytes behind a descriptor."""
    import fcntl

    try:
        return fcntl.fcntl(fd, _F_GET_SEALS) & _SEAL_SHRINK_GROW_WRITE == _SEAL_SHRINK_GROW_WRITE
    except OSError:  # an ordinary file
        return False
