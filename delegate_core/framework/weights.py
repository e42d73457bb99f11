"""Views of an interpreter's weights that stay valid after the interpreter is gone."""

from __future__ import annotations

import mmap
import os
import struct
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from delegate_core.framework import abi
from delegate_core.framework.abi import ffi
from delegate_core.graph.memory import read_bytes, read_struct
from nnapi_py.spec import Array

_MREMAP_MAYMOVE = 1
#: The start of a tflite::MMAPAllocation: two pointers, its kind, then its descriptor, address and size.
_ALLOCATION = struct.Struct("@PPiiPN")
_MMAP = 0


class Weights(NamedTuple):
    """A model's bytes from the address `start` on. With `fd` they are all of the file that it opens."""

    data: Array
    start: int = 0
    #: TFLite's own descriptor, which it closes with the interpreter.
    fd: int | None = None


def hold_weights(source: Any, constants: Iterator[tuple[int, int, int]]) -> Weights:
    """The bytes behind constants, each given as its address, its size and its tflite::Allocation.

    No C API describes that class, so its fields count only if they fit a constant and the file.
    """
    start, size, allocation = next(constants, (0, 0, 0))
    if not allocation:
        return Weights(np.frombuffer(b"", np.uint8))
    _, _, kind, fd, base, length = read_struct(_ALLOCATION, allocation)
    is_mapped = kind == _MMAP and base % mmap.PAGESIZE == 0 and base <= start <= base + length - size
    if is_mapped and os.path.isfile(fd) and os.path.getsize(fd) == length:
        return Weights(_hold(source, base, base + length), base, fd)
    ends = [start, start + size] + [end for at, count, _ in constants for end in (at, at + count)]
    return Weights(_hold(source, min(ends), max(ends)), min(ends))


def _hold(source: Any, start: int, end: int) -> Array:
    """The model's bytes between two addresses, read-only and not copied unless a mapping is refused.

    `source` is the `model_content` or `model_path` that the interpreter was given. The array shares the
    former, or owns a second mapping of the pages that TFLite mapped from the latter. With neither, it is
    a plain view that lasts as long as the interpreter.
    """
    libc = abi.libc()
    if isinstance(source, bytes):
        content = np.frombuffer(source, np.uint8)
        origin = int(ffi.cast("uintptr_t", ffi.from_buffer(source)))
        if origin <= start and end <= origin + len(source):
            return content[start - origin : end - origin]
    pointer = ffi.cast("char *", start)
    if isinstance(source, str) and sys.platform in ("linux", "android"):
        lead = start % mmap.PAGESIZE
        size = lead + end - start
        twin = libc.mremap(start - lead, 0, size, _MREMAP_MAYMOVE)  # an old size of 0 duplicates
        if twin == -1:  # as under qemu-user, or with no address space left
            return np.frombuffer(read_bytes(start, end - start), np.uint8)
        pointer = ffi.gc(ffi.cast("char *", twin + lead), lambda _: libc.munmap(twin, size))
    return np.frombuffer(memoryview(ffi.buffer(pointer, end - start)).toreadonly(), np.uint8)
