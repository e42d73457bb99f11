"""Builtin options from a file, from a live node's C struct and from keywords, all in one form."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Mapping, Sequence
from itertools import islice
from types import MappingProxyType
from typing import Any

from . import schema
from .codes import BUILTIN_CODES, BUILTIN_NAMES, builtin_name
from .flat_reader import FlatReader
from .flat_writer import FlatWriter
from .memory import read_bytes
from .model import Node
from .option_table import BYTES, FLOAT, FLOATS, INTS, LAYOUTS, SEED, TEXT, FieldType, Layout

__all__ = [
    "BUILTIN_CODES",
    "BUILTIN_NAMES",
    "SUBGRAPH_FIELDS",
    "UNKNOWN",
    "builtin_name",
    "called_subgraphs",
    "default_options",
    "has_newer_fields",
    "lowest_version",
    "make_options",
    "options_from_c",
    "read_options",
    "write_options",
]

Options = Mapping[str, Any]

#: An extra entry, set to True, on a node with options that we can't read. Such a node must not be mapped.
UNKNOWN = "unknown_options"

_NONE: Options = MappingProxyType({})
_ONLY_UNKNOWN: Options = MappingProxyType({UNKNOWN: True})

_TABLES = {(layout.union, layout.code): layout.table for layout in LAYOUTS.values()}

#: For each operator that runs subgraphs, the options that name them.
SUBGRAPH_FIELDS = {
    op: names
    for op, layout in LAYOUTS.items()
    if (names := [name for name in layout.defaults if name.endswith("_subgraph_index")])
}


def default_options(op: str) -> Options:
    """Every option of a builtin operator, with the schema's default."""
    return LAYOUTS[op].defaults if op in LAYOUTS else _NONE


def called_subgraphs(node: Node) -> list[int]:
    """The subgraphs that a node runs."""
    if node.op not in SUBGRAPH_FIELDS or node.custom_options is not None:
        return []
    return [node.options.get(name, 0) for name in SUBGRAPH_FIELDS[node.op]]


def make_options(op: str, given: Options) -> Options:
    """All of an operator's options, as a file would hold them, from those that differ from the defaults."""
    options = dict(default_options(op))
    for name in given.keys() - options.keys():
        raise ValueError(f"{op} has no option {name!r}; it has {', '.join(options) or 'none'}")
    for field in LAYOUTS[op].fields if given else ():
        if field.name in given:
            options[field.name] = _canonical(field.name, field.kind, given[field.name])
    return MappingProxyType(options)


def lowest_version(op: str, options: Options) -> int:
    """The first version of the operator that TFLite has a kernel for, and in which these options count."""
    version = 2 if op == "BROADCAST_TO" else 1
    for field in LAYOUTS[op].fields if op in LAYOUTS else ():
        if field.since > version and options[field.name] != LAYOUTS[op].defaults[field.name]:
            version = field.since
    return version


def _canonical(name: str, kind: FieldType, value: Any) -> Any:
    if kind.names:
        for known in kind.names:
            if known.upper() == str(value).upper():
                return known
        raise ValueError(f"{name} is one of {', '.join(kind.names)}, not {value!r}")
    if kind is FLOAT:
        return ctypes.c_float(value).value
    if kind is FLOATS:
        return tuple(ctypes.c_float(element).value for element in value)
    if kind is INTS:
        return tuple(map(int, value))
    return type(kind.zero)(value)


def options_from_c(op: str, version: int, address: int) -> Options:
    """The options of a live builtin node, from the address of its `builtin_data` (0 for none)."""
    layout = LAYOUTS.get(op)
    if layout is None:
        return _ONLY_UNKNOWN if address else _NONE
    size = _c_struct(layout, version).size
    raw = read_bytes(address, size) if address else bytes(size)
    return _from_c(layout, version, raw) if layout.indirect else _from_c_cached(layout, version, raw)


@functools.lru_cache(maxsize=512)
def _c_struct(layout: Layout, version: int) -> struct.Struct:
    """As much of the struct as every runtime that has this version of the operator allocates."""
    return struct.Struct("".join(field.kind.c for field in layout.fields if field.since <= version))


def _from_c(layout: Layout, version: int, raw: bytes) -> Options:
    options = dict(layout.defaults)
    values = iter(_c_struct(layout, version).unpack(raw))
    for name, kind, _, _, since in layout.fields:
        if since > version or not kind.c:
            continue
        value = next(values)
        if kind.names:
            _set_enum(options, name, kind.c_names, value)
        elif kind is INTS:
            *elements, count = value, *islice(values, 8)
            options[name] = tuple(elements[:count])
        elif kind is FLOATS:
            options[name] = struct.unpack(f"{value}f", read_bytes(next(values), 4 * value))
        elif kind is BYTES:
            options[name] = read_bytes(value, next(values))
        elif kind is TEXT:
            options[name] = ctypes.string_at(value).decode(errors="replace") if value else ""
        else:
            options[name] = value
    return MappingProxyType(options)


_from_c_cached = functools.lru_cache(maxsize=1024)(_from_c)


def _set_enum(options: dict[str, Any], name: str, names: Sequence[str | None], value: int) -> None:
    if value < len(names) and names[value]:
        options[name] = names[value]
    else:
        options[UNKNOWN] = True


def read_options(flat: FlatReader, op: str, version: int, unions: Sequence[tuple[int, int]]) -> Options:
    """The options of a builtin node in a file, from the (code, position) in each of its two unions."""
    layout = LAYOUTS.get(op)
    if layout is None:
        has_fields = any(position and flat.table(position, schema.EMPTY)[0] for _, position in unions)
        return _ONLY_UNKNOWN if has_fields else _NONE
    code, position = unions[layout.union - 1]
    if code != layout.code or not position:
        return options_from_c(op, version, 0)  # TFLite then uses zeros, not the defaults
    values = flat.table(position, layout.table)
    if not layout.indirect:
        return _from_file_cached(layout, version, *values)
    for slot, field in zip(layout.slots, layout.fields):
        if field.kind is TEXT:
            values[slot] = flat.text(values[slot])
        elif field.kind is BYTES:
            values[slot] = flat.blob(*flat.span(values[slot]))
        elif field.kind.file == "o":
            values[slot] = flat.numbers(values[slot], "i" if field.kind is INTS else "f")
    return _from_file(layout, version, *values)


def has_newer_fields(flat: FlatReader, union: int, code: int, position: int) -> bool:
    """Whether the options at `position`, with this code in this union, have fields that our table lacks."""
    return bool(position) and flat.table(position, _TABLES.get((union, code), schema.EMPTY))[-1]


def _from_file(layout: Layout, version: int, *values: Any) -> Options:
    options = dict(layout.defaults)
    for slot, (name, kind, _, _, since) in zip(layout.slots, layout.fields):
        if since > version:
            continue
        if kind.names:
            _set_enum(options, name, kind.names, values[slot])
        else:
            options[name] = ctypes.c_int(values[slot]).value if kind is SEED else values[slot]
    if values[-1]:
        options[UNKNOWN] = True
    return MappingProxyType(options)


_from_file_cached = functools.lru_cache(maxsize=1024)(_from_file)


def write_options(flat: FlatWriter, op: str, options: Options) -> list[int | None]:
    """Write a builtin node's options. Returns the code and the reference for each of the two unions."""
    if UNKNOWN in options:
        raise ValueError(f"a {op} node has options that could not be read, so it can't be written")
    unions: list[int | None] = [None] * 4
    if not options.keys() <= default_options(op).keys():
        make_options(op, options)  # raises, with the names that there are
    layout = LAYOUTS.get(op)
    if layout is None:
        return unions
    values: list[Any] = [None] * len(layout.table.codes)
    for slot, (name, kind, _, _, _) in zip(layout.slots, layout.fields):
        value = options.get(name, layout.defaults[name])
        if kind is TEXT:
            values[slot] = flat.text(value)
        elif kind is BYTES:
            values[slot] = flat.blob(value)
        elif kind.file == "o":
            values[slot] = flat.numbers(value, "i" if kind is INTS else "f")
        elif value != layout.defaults[name]:
            values[slot] = kind.names.index(_canonical(name, kind, value)) if kind.names else value
    unions[2 * layout.union - 2 : 2 * layout.union] = layout.code, flat.table(layout.table, *values)
    return unions
