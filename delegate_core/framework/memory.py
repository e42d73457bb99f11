"""Reading TFLite's arrays by address, at a fraction of the cost of a cffi cast for each."""

from __future__ import annotations

import struct
from collections.abc import Callable

from delegate_core.framework.abi import ffi

_BITS = 30
_MASK = (1 << _BITS) - 1


class _Windows(dict[int, tuple[memoryview, memoryview]]):
    """For each GiB of addresses, the memory from there on, as bytes and as ints.

    One view can't reach it all: the top bit of an address may be set, on 32-bit systems and on Android.
    """

    def __missing__(self, key: int) -> tuple[memoryview, memoryview]:
        view = memoryview(ffi.buffer(ffi.cast("char *", key << _BITS), 2**31 - 4))
        return self.setdefault(key, (view, view.cast("i")))


_WINDOWS = _Windows()
_SHORT: list[Callable[[memoryview, int], tuple[int, ...]]] = [
    struct.Struct(f"4x{count}i").unpack_from for count in range(32)
]


def read_ints(address: int) -> tuple[int, ...]:
    """The TfLiteIntArray at `address`. A null one is empty."""
    if not address:
        return ()
    data, ints = _WINDOWS[address >> _BITS]
    offset = address & _MASK
    count = ints[offset >> 2]
    return _SHORT[count](data, offset) if count < 32 else struct.unpack_from(f"4x{count}i", data, offset)


def view_elements(address: int) -> memoryview:
    """The bytes of a TfLiteIntArray's or TfLiteFloatArray's elements, to use at once. A null one is empty."""
    if not address:
        return memoryview(b"")
    data, ints = _WINDOWS[address >> _BITS]
    offset = address & _MASK
    return data[offset + 4 : offset + 4 + 4 * ints[offset >> 2]]


def read_struct(layout: struct.Struct, address: int) -> tuple[int, ...]:
    return layout.unpack_from(_WINDOWS[address >> _BITS][0], address & _MASK)


def read_bytes(address: int, size: int) -> bytes:
    return ffi.unpack(ffi.cast("char *", address), size) if address else b""
