"""Reading TFLite's arrays by address, at a fraction of the cost of a cffi cast or `string_at` for each."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from typing import Any

_WORD = ctypes.sizeof(ctypes.c_char_p)
#: Each gives all the memory from an address on, to slice.
_bytes_at: Any = (ctypes.c_char * sys.maxsize).from_address
_ints_at: Any = (ctypes.c_int * (sys.maxsize // 4)).from_address
_strings_at: Any = (ctypes.c_char_p * (sys.maxsize // _WORD)).from_address


def read_bytes(address: int, size: int) -> bytes:
    """A copy of the bytes at `address`. A null one has none."""
    return _bytes_at(address)[:size] if address else b""


def read_struct(layout: struct.Struct, address: int) -> tuple[Any, ...]:
    return layout.unpack_from(_bytes_at(address))


def read_ints(address: int) -> tuple[int, ...]:
    """The TfLiteIntArray at `address`. A null one is empty."""
    ints = _ints_at(address)
    return _int_array(ints[0]).unpack_from(ints) if address else ()


@functools.lru_cache(maxsize=256)
def _int_array(count: int) -> struct.Struct:
    return struct.Struct(f"4x{count}i")


def read_elements(address: int) -> bytes:
    """The bytes of a TfLiteIntArray's or TfLiteFloatArray's elements. A null one is empty."""
    return _bytes_at(address)[4 : 4 + 4 * _ints_at(address)[0]] if address else b""


def read_strings(address: int, count: int, stride: int) -> list[bytes | None]:
    """The C strings of `count` pointers that lie `stride` bytes apart. A null one is None."""
    return _strings_at(address)[: count * stride // _WORD : stride // _WORD]
