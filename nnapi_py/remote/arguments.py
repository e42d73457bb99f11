"""Turns the arguments of one C call, as cffi takes them, into words and memory on the device.

A parameter's declared type says what to do with it, and `_LENGTHS` where an array's length is.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias

from ..codes import CACHE_TOKEN_SIZE
from ..declarations import Function
from ..errors import InputError
from .blocks import Span
from .storage import SMALLEST_KEPT
from .wire import TEMPORARY, Value, Word

if TYPE_CHECKING:
    from .library import RemoteLibrary, RemoteObject

#: By an array's name: how far from it the parameter with its length is.
_LENGTHS = {
    "inputs": -1,
    "outputs": -1,
    "dimensions": -1,
    "devices": 1,
    "dependencies": 1,
    "buffer": 1,
    "data": 1,
}
#: A driver may write this many bytes too many into an answer, and harm nothing.
_SLACK = 64
_SCALARS = {"float": "f", "int32_t": "i", "uint32_t": "I"}


@dataclass
class EncodedCall:
    """One call's words, and what else its arguments have set up."""

    library: RemoteLibrary
    arguments: tuple[Any, ...]
    words: list[Word] = field(default_factory=list)
    #: The driver's objects among the arguments, in order.
    objects: list[RemoteObject] = field(default_factory=list)
    #: What must stay on the device for as long as the object that is called on, or made.
    lent: list[Any] = field(default_factory=list)
    #: For each object to be made: where its pointer goes here, and its slot.
    made: list[tuple[Any, int]] = field(default_factory=list)
    #: Each adds a read to the request, after the call.
    reads: list[Callable[[], None]] = field(default_factory=list)
    #: An execution's buffer that is passed by pointer.
    span: Span | None = None


Encoder: TypeAlias = Callable[[EncodedCall, int], None]


@cache
def encoders(ffi: Any, function: Function) -> list[Encoder]:
    """For each parameter, the function that adds it to an `EncodedCall`, given its position."""
    return [_encoder(ffi, function, ctype, name) for ctype, name in function.parameters]


def _encoder(ffi: Any, function: Function, text: str, name: str) -> Encoder:
    ctype, is_const = ffi.typeof(text), text.startswith("const")
    if ctype.kind != "pointer":
        return partial(_number, ffi.typeof(f"{text}*"), text in ("uint64_t", "int64_t"))
    item = ctype.item
    if item.kind == "struct" and _is_opaque(ffi, item):
        return _object
    if item.kind == "struct" and is_const:
        return partial(_struct, ctype)
    if item.kind == "pointer":
        if item.item.kind == "primitive":
            return partial(_text_answer, ctype)
        return partial(_objects, ctype) if name in _LENGTHS else partial(_new_object, ctype)
    if name == "buffer" and "Execution_set" in function.name:
        return _buffer
    if not is_const:
        is_array = name in ("buffer", "dimensions") or "SupportedOperations" in function.name
        return partial(_answer, ctype, array=f"`{name}` of {function.name}" if is_array else "")
    if text == "const char*":
        return _cache_folder if name == "cacheDir" else _text
    return partial(_array, ctype, _LENGTHS.get(name), CACHE_TOKEN_SIZE if name == "token" else 1)


def _is_opaque(ffi: Any, struct_type: Any) -> bool:
    try:
        ffi.sizeof(struct_type)
    except ffi.error:
        return True
    return False


def _is_null(ffi: Any, value: Any) -> bool:
    return isinstance(value, ffi.CData) and not value


def _pointer(ffi: Any, ctype: Any, value: Any) -> Any:
    """`value` as cffi would pass it for a pointer of `ctype`: it keeps the bytes alive."""
    if isinstance(value, bytes):
        return ffi.from_buffer(value)
    if not isinstance(value, ffi.CData):
        return ffi.new(ffi.getctype(ctype.item, "[]"), value)
    ffi.new(ffi.getctype(ctype, "*"), value)  # raises for the wrong type
    return value


def _number(pointer_type: Any, is_wide: bool, call: EncodedCall, at: int) -> None:
    value = call.arguments[at]
    if not isinstance(value, Value):
        value = call.library.api.ffi.new(pointer_type, value)[0]  # raises as a call of cffi's would
    if isinstance(value, float):
        value = int.from_bytes(struct.pack("<f", value), "little")
    if is_wide and call.library.agent.word == 4:  # on ARM, in an even and an odd word
        call.words += [0] * (len(call.words) % 2) + [value & 0xFFFFFFFF, value >> 32]
    else:
        call.words.append(value)


def _find_object(call: EncodedCall, pointer: Any) -> Word:
    if not pointer:
        return 0
    call.objects.append(call.library.object_at(pointer))
    return call.objects[-1].value


def _object(call: EncodedCall, at: int) -> None:
    pointer = call.arguments[at]
    call.words.append(pointer if isinstance(pointer, Value) else _find_object(call, pointer))


def _objects(ctype: Any, call: EncodedCall, at: int) -> None:
    agent, count = call.library.agent, call.arguments[at + 1]
    pointers = _pointer(call.library.api.ffi, ctype, call.arguments[at])
    array = agent.place(b"", count * agent.word) if pointers else None
    if array:
        for position in range(count):
            agent.request.store(array.at(position * agent.word), _find_object(call, pointers[position]))
    call.words.append(array or 0)


def _new_object(ctype: Any, call: EncodedCall, at: int) -> None:
    agent, pointer = call.library.agent, _pointer(call.library.api.ffi, ctype, call.arguments[at])
    if pointer:
        call.made.append((pointer, agent.new_slot()))
    call.words.append(agent.address_of(call.made[-1][1]) if pointer else 0)


def _lend(call: EncodedCall, data: Any) -> Value:
    """Bytes that the driver may read long after the call."""
    library = call.library
    if len(data) >= SMALLEST_KEPT:
        call.lent.append(library.remote.storage.weights(data))
        return call.lent[-1].value
    address = library.agent.place(bytes(data))
    call.lent.append(library.agent.data_owner)
    return address


def _bytes_at(ffi: Any, pointer: Any, size: int) -> Any:
    if ffi.typeof(pointer).kind == "array" and size > ffi.sizeof(pointer):
        raise InputError(f"a buffer of {ffi.sizeof(pointer)} bytes is passed as one of {size}")
    return memoryview(ffi.buffer(pointer, size))


def _array(ctype: Any, length_at: int | None, count: int, call: EncodedCall, at: int) -> None:
    ffi = call.library.api.ffi
    pointer = _pointer(ffi, ctype, call.arguments[at])
    count = count if length_at is None else call.arguments[at + length_at]
    size = count * (1 if ctype.item.kind == "void" else ffi.sizeof(ctype.item))
    call.words.append(_lend(call, _bytes_at(ffi, pointer, size)) if pointer else 0)


def _string(call: EncodedCall, at: int) -> bytes | None:
    ffi, value = call.library.api.ffi, call.arguments[at]
    return None if _is_null(ffi, value) else value if isinstance(value, bytes) else ffi.string(value)


def _text(call: EncodedCall, at: int) -> None:
    text = _string(call, at)
    call.words.append(0 if text is None else _lend(call, text + b"\0"))


def _cache_folder(call: EncodedCall, at: int) -> None:
    remote, folder = call.library.remote, _string(call, at)
    if folder and remote.name != "local":
        folder = remote.storage.cache_folder(folder)
    call.words.append(0 if folder is None else _lend(call, folder + b"\0"))


def _struct(ctype: Any, call: EncodedCall, at: int) -> None:
    """Lay a struct out for the device's word size. A pointer in it has its length in the field before."""
    ffi, agent = call.library.api.ffi, call.library.agent
    pointer = _pointer(ffi, ctype, call.arguments[at])
    if not pointer:
        call.words.append(0)
        return
    data, arrays, count = b"", {}, 0
    for name, member in ctype.item.fields:
        value = getattr(pointer[0], name)
        if member.type.kind != "pointer":
            data, count = data + struct.pack("<" + _SCALARS[member.type.cname], value), value
            continue
        data += bytes(-len(data) % agent.word)
        if value:
            arrays[len(data)] = _lend(call, _bytes_at(ffi, value, count * ffi.sizeof(member.type.item)))
        data += bytes(agent.word)
    address = agent.place(data)
    call.lent.append(agent.data_owner)
    for offset, array in arrays.items():
        agent.request.store(address.at(offset), array)
    call.words.append(address)


def _buffer(call: EncodedCall, at: int) -> None:
    """An execution's buffer. Its bytes are copied at each computation."""
    library, size = call.library, call.arguments[at + 1]
    ffi = library.api.ffi
    pointer = _pointer(ffi, ffi.typeof("void*"), call.arguments[at])
    if pointer and size:
        _bytes_at(ffi, pointer, size)
        call.span = library.remote.blocks.span(int(ffi.cast("uintptr_t", pointer)), size, pointer)
    call.words.append(call.span.address if call.span else _lend(call, b"") if pointer else 0)


def _answer(ctype: Any, call: EncodedCall, at: int, array: str = "") -> None:
    """A number, a struct of numbers or, if `array` names the parameter, an array, which the driver fills."""
    ffi, agent = call.library.api.ffi, call.library.agent
    pointer = _pointer(ffi, ctype, call.arguments[at])
    if not pointer:
        call.words.append(0)
        return
    if array and ffi.typeof(pointer).kind != "array":
        raise InputError(f"for a remote driver, {array} must be an array from ffi.new, which has a length")
    ours = ffi.buffer(pointer)
    is_size = ctype.item.cname == "size_t"
    address = agent.place(b"" if is_size else ours[:], _SLACK)

    def receive(_: int, answer: memoryview) -> None:
        ours[:] = bytes(answer).ljust(len(ours), b"\0")[: len(ours)]

    call.reads.append(lambda: agent.request.read(address, agent.word if is_size else len(ours), receive))
    call.words.append(address)


def _text_answer(ctype: Any, call: EncodedCall, at: int) -> None:
    library, agent = call.library, call.library.agent
    pointer = _pointer(library.api.ffi, ctype, call.arguments[at])
    if not pointer:
        call.words.append(0)
        return

    def receive(_: int, answer: memoryview) -> None:
        pointer[0] = library.c_string(bytes(answer))

    agent.request.call("memset", agent.address_of(TEMPORARY), 0, 8)
    call.reads.append(lambda: agent.request.read_text(Value(TEMPORARY), receive))
    call.words.append(agent.address_of(TEMPORARY))
