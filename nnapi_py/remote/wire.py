"""The commands that agent.c carries out, and its replies. Every number is little-endian.

The agent has a table of *slots*, each of which holds a pointer or a number. A call can leave its result in
one, and a later command can use that as an operand, so a request can make an object and use it with no trip
in between. A command whose operand is an empty slot is skipped. Both ends are always of one release, since
the agent is sent anew for each connection.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

_COMMAND, _OPERAND = struct.Struct("<BBHII"), struct.Struct("<IQ")
_END, _LIMIT, _CALL, _WRITE, _STORE, _READ, _READ_TEXT, _READ_CHANGES = range(8)
#: Each read is answered by an offset, a size and that many bytes.
_ANSWER = struct.Struct("<QQ")
_WORD_MASK = 2**64 - 1


class Value(NamedTuple):
    """What a slot holds when the command is carried out, plus an offset. Slot 0 always holds 0."""

    slot: int
    offset: int = 0

    def at(self, offset: int) -> Value:
        """The address that many bytes further on."""
        return Value(self.slot, self.offset + offset)


Word: TypeAlias = "Value | int"
Receiver: TypeAlias = Callable[[int, memoryview], object]

#: The slot with the whole result of the latest call, and one for a result that is used at once.
RESULT, TEMPORARY = 1, 2
#: The functions that the next slots hold, in the order of agent.c. Up to `system` they are the C library's.
_FUNCTIONS = """dlopen dlsym dlerror dladdr calloc free memcpy memset mmap munmap close open ioctl
    syscall ftruncate setenv mkdir system save_file load_file count_descriptors measure_heap""".split()  # noqa: SIM905
FUNCTIONS = {name: Value(slot) for slot, name in enumerate(_FUNCTIONS, 3)}
FIRST_FREE_SLOT, SLOT_COUNT = 3 + len(FUNCTIONS), 1 << 20


class CallMode(IntEnum):
    """What a call does with its result and with the slot `into`."""

    #: The slot gets the result.
    PLAIN = 0
    #: The same, but -1 stops the request.
    MUST_SUCCEED = 1
    #: The slot is emptied.
    RELEASE = 2
    #: The call is timed. The function fills the slot itself, and it is emptied unless the result is 0.
    DRIVER = 3
    #: The same, and any other result stops the request.
    DEFERRED = 4


class Outcome(IntEnum):
    """How a request ended. Once it is stopped, its driver calls and reads are skipped, but nothing else."""

    DONE = 0
    #: A deferred call returned `code`.
    FAILED = 1
    #: Something could not be allocated.
    EMPTY_SLOT = 2
    #: The agent has ended with the status `code`, which is negative for a signal.
    ENDED = 3
    HUNG = 4


class Reply(NamedTuple):
    """`label` is that of the call that the outcome is about. `length` bytes of answers follow."""

    outcome: int
    label: int
    code: int
    driver_ns: int
    length: int


REPLY = struct.Struct("<IIqQQ")


class Request:
    """Commands to send together. Each read names the function that gets its answer."""

    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.has_deferred_calls = self._has_labels = False
        self._receivers: list[Receiver] = []

    @property
    def is_awaited(self) -> bool:
        """Whether it calls the driver or reads anything, so that it matters when it is sent."""
        return self._has_labels or bool(self._receivers)

    def _add(self, kind: int, *operands: Word, mode: int = 0, into: int = 0, label: int = 0) -> None:
        command = _COMMAND.pack(kind, mode, len(operands), into, label)
        for operand in operands:
            slot, offset = operand if isinstance(operand, Value) else (0, operand & _WORD_MASK)
            command += _OPERAND.pack(slot, offset)
        self.parts.append(command)

    def call(
        self,
        function: Word | str,
        *words: Word,
        mode: CallMode = CallMode.PLAIN,
        into: int = 0,
        label: int = 0,
    ) -> None:
        """Call an address, or one of `FUNCTIONS` by name. The last word is also passed as a float."""
        address = FUNCTIONS[function] if isinstance(function, str) else function
        self._add(_CALL, address, *words, mode=mode, into=into, label=label)
        self.has_deferred_calls |= mode == CallMode.DEFERRED
        self._has_labels |= bool(label)

    def write(self, address: Value, data: Any) -> None:
        """Copy the bytes that `data` has now."""
        data = bytes(data)
        self._add(_WRITE, address, len(data))
        self.parts.append(data)

    def store(self, address: Value, pointer: Word) -> None:
        """Write one pointer."""
        self._add(_STORE, address, pointer)

    def read(self, address: Word, size: int, receiver: Receiver) -> None:
        self._add(_READ, address, size)
        self._receivers.append(receiver)

    def read_text(self, address: Value, receiver: Receiver) -> None:
        """Read a C string. A null pointer reads as an empty one."""
        self._add(_READ_TEXT, address)
        self._receivers.append(receiver)

    def read_changes(self, address: Value, size: int, seen: Value, receiver: Receiver) -> None:
        """Read the part that differs from the bytes at `seen`, which are then brought up to date."""
        self._add(_READ_CHANGES, address, size, seen)
        self._receivers.append(receiver)

    def extend(self, other: Request) -> None:
        self.parts += other.parts
        self._receivers += other._receivers

    def encode(self, timeout: float) -> bytes:
        """The whole request. A call in it that takes `timeout` seconds has hung."""
        limit = _COMMAND.pack(_LIMIT, 0, 1, 0, 0) + _OPERAND.pack(0, int(min(timeout * 1000, 2**32 - 1)))
        return b"".join([limit, *self.parts, _COMMAND.pack(_END, 0, 0, 0, 0)])

    def deliver(self, answers: bytes) -> None:
        """Hand each answer, with its offset, to its receiver."""
        rest, receivers = memoryview(answers), iter(self._receivers)
        while rest:
            offset, size = _ANSWER.unpack_from(rest)
            next(receivers)(offset, rest[_ANSWER.size : _ANSWER.size + size])
            rest = rest[_ANSWER.size + size :]
