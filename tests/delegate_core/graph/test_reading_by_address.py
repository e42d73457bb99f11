"""TFLite's C arrays, as ctypes lays them out."""

import ctypes
import struct

import pytest

from delegate_core.graph.memory import read_bytes, read_elements, read_ints, read_strings


@pytest.mark.parametrize("count", [0, 1, 4, 20_000])
def test_an_int_array_is_read_up_to_its_size(count):
    values = tuple(range(-1, count - 1))
    array = (ctypes.c_int * (count + 2))(count, *values, 99)
    assert read_ints(ctypes.addressof(array)) == values
    assert read_elements(ctypes.addressof(array)) == struct.pack(f"{count}i", *values)


def test_a_null_address_is_empty():
    assert (read_ints(0), read_elements(0), read_bytes(0, 8), read_strings(0, 0, 16)) == ((), b"", b"", [])


def test_strings_are_read_from_one_field_of_a_table():
    class Row(ctypes.Structure):
        _fields_ = (("before", ctypes.c_size_t), ("name", ctypes.c_char_p), ("after", ctypes.c_int))

    table = (Row * 4)((1, b"x", 1), (1, None, 1), (1, b"", 1), (1, b"beyond", 1))
    first = ctypes.addressof(table) + Row.name.offset
    assert read_strings(first, 3, ctypes.sizeof(Row)) == [b"x", None, b""]
