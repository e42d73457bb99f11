"""The device's copies of this process's buffers, kept in step with as few bytes as possible."""

from __future__ import annotations

import weakref
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..android import ffi
from ..spec import Array
from .agent import Agent, Resource
from .wire import CallMode, Value

PAGE = 4096
READ_WRITE = 3
_MAP_SHARED, _MAP_PRIVATE_ANONYMOUS = 0x01, 0x22


def map_pages(agent: Agent, size: int, fd: Value | None = None) -> Resource:
    """New pages of zeros on the device, or those of a descriptor."""
    pages = Resource(agent, "munmap", size)
    source = (_MAP_PRIVATE_ANONYMOUS, -1) if fd is None else (_MAP_SHARED, fd)
    agent.request.call(
        "mmap", 0, size, READ_WRITE, *source, 0, mode=CallMode.MUST_SUCCEED, into=pages.value.slot
    )
    return pages


class Block:
    """The copy of `size` bytes at `start` in this process. It lies at `address` on the device.

    It does not keep this process's bytes alive: whoever asks for a copy of some of them does.
    """

    def __init__(self, agent: Agent, start: int, size: int, address: Value, *owned: Any) -> None:
        self.start, self.size, self.address = start, size, address
        #: Whether a `Mirror` moves its bytes, so that computations don't.
        self.is_mirrored = False
        self._agent, self._owned = agent, owned
        self._ours = np.frombuffer(ffi.buffer(ffi.cast("char*", start), size), np.uint8)
        #: What the device's copy holds, as far as we know.
        self._theirs = np.zeros(size, np.uint8)

    @cached_property
    def _last_read(self) -> tuple[Array, Resource]:
        """Both ends keep what was last read, so that the same result again costs nothing."""
        return np.zeros(self.size, np.uint8), map_pages(self._agent, self.size)

    def send(self, start: int, end: int) -> None:
        """Have the request bring this part of the device's copy up to date."""
        changed = self._ours[start:end] != self._theirs[start:end]
        first = int(changed.argmax())
        if not changed[first]:
            return
        last = changed.size - 1 if changed[-1] else changed.tobytes().rindex(1)
        data = self._theirs[start + first : start + last + 1]
        data[:] = self._ours[start + first : start + last + 1]
        if data[0] == data[-1] and (data == data[0]).all():
            self._agent.request.call("memset", self.address.at(start + first), int(data[0]), data.size)
        else:
            self._agent.request.write(self.address.at(start + first), data.data)

    def fetch(self, start: int, end: int) -> None:
        """Have the request's reply overwrite this part of this process's bytes."""
        last_read, on_device = self._last_read

        def receive(offset: int, changes: memoryview) -> None:
            last_read[start + offset : start + offset + len(changes)] = np.frombuffer(changes, np.uint8)
            self._ours[start:end] = self._theirs[start:end] = last_read[start:end]

        seen = on_device.value.at(start)
        self._agent.request.read_changes(self.address.at(start), end - start, seen, receive)


class Span(NamedTuple):
    """A part of a block, by its offsets. `owner` keeps this process's bytes alive."""

    block: Block
    start: int
    end: int
    owner: Any = None

    @property
    def address(self) -> Value:
        return self.block.address.at(self.start)

    def needs_copy_from(self, other: Span) -> bool:
        """Whether the two share bytes in this process, but not on the device."""
        shift = other.block.start - self.block.start
        return (
            self.block is not other.block
            and self.start < other.end + shift
            and other.start + shift < self.end
        )


class Mirror:
    """The device's copy of a contiguous array. Computations use it, and only these methods move its bytes."""

    def __init__(self, agent: Agent, span: Span) -> None:
        self._agent, self._span = agent, span
        span.block.is_mirrored = True

    def send(self) -> None:
        """Overwrite the device's copy with the array as it is now."""
        with self._agent.turn():
            self._agent.request.write(self._span.address, self._span.owner.data)

    def fetch(self) -> Array:
        """The device's bytes after the calls so far. They arrive with the next trip, such as `flush`."""
        copy = np.empty(self._span.end - self._span.start, np.uint8)

        def receive(_: int, answer: memoryview) -> None:
            copy.data[:] = answer

        with self._agent.turn():
            self._agent.request.read(self._span.address, copy.size, receive)
        return copy


class LiveBlocks:
    """The blocks of one agent. Buffers that lie inside one block share it, as they share bytes here."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._live: weakref.WeakSet[Block] = weakref.WeakSet()

    def span(self, start: int, size: int, owner: Any) -> Span:
        """The device's copy of the bytes at `start`. A new one is aligned as they are, with slack around."""
        around = [
            Span(block, start - block.start, start - block.start + size, owner)
            for block in self._live
            if block.start <= start and start + size <= block.start + block.size
        ]
        if around:
            return max(around, key=lambda span: (span.block.is_mirrored, span.block.size))
        pages = map_pages(self._agent, size + 3 * PAGE)
        block = Block(self._agent, start, size, pages.value.at(PAGE + start % PAGE), pages)
        self._live.add(block)
        return Span(block, 0, size, owner)

    def adopt(self, size: int, data: Resource, owner: Resource) -> tuple[Array, Block]:
        """An array here, and its block, for zeros that are at `data` on the device while `owner` lives."""
        padded = np.zeros(size + PAGE, np.uint8)
        array = padded[-padded.ctypes.data % PAGE :][:size]
        block = Block(self._agent, array.ctypes.data, size, data.value, data, owner, array)
        self._live.add(block)
        return array, block
