"""The `Linker` of an agent's process."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence

from .agent import Agent
from .wire import RESULT, TEMPORARY, Value, Word

_RTLD_LAZY = 1
_FILE_ROOM = 4096


class RemoteLinker:
    """Each method is one trip."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self.word = agent, agent.word

    def open(self, name: str) -> int:
        agent = self._agent
        with agent.turn():
            agent.request.call("dlopen", self._text(name), _RTLD_LAZY, label=agent.label("dlopen"))
            handle = self._read(agent.address_of(RESULT), self.word)
            agent.request.call("dlerror", into=TEMPORARY)
            message = self._read_text(Value(TEMPORARY))
            agent.send()
        if not any(handle):
            raise OSError(os.fsdecode(bytes(message)))
        return int.from_bytes(handle, "little")

    def find(self, handle: int, names: Sequence[str]) -> list[int]:
        agent = self._agent
        with agent.turn():
            table = agent.place(b"", 8 * len(names))
            for position, name in enumerate(names):
                agent.request.call("dlsym", handle, self._text(name), into=TEMPORARY)
                agent.request.store(table.at(8 * position), Value(TEMPORARY))
            addresses = self._read(table, 8 * len(names))
            agent.send()
        return list(struct.unpack(f"<{len(names)}Q", addresses))

    def file_of(self, function: int) -> str:
        agent = self._agent
        with agent.turn():
            info = agent.place(b"", 4 * self.word)  # a Dl_info, which starts with the file's name
            agent.request.call("dladdr", function, info)
            agent.request.call("memcpy", agent.address_of(TEMPORARY), info, self.word)
            name = self._read_text(Value(TEMPORARY))
            agent.send()
        return os.fsdecode(bytes(name))

    def get_pointer(self, function: int | str, *words: int) -> int:
        agent = self._agent
        with agent.turn():
            agent.request.call(function, *words)
            pointer = self._read(agent.address_of(RESULT), self.word)
            agent.send()
        return int.from_bytes(pointer, "little")

    def get_int32(self, function: int) -> int | None:
        agent = self._agent
        with agent.turn():
            address = agent.place(b"", 4)
            agent.request.call(function, address)
            failed, value = self._read(agent.address_of(RESULT), 4), self._read(address, 4)
            agent.send()
        return None if any(failed) else int.from_bytes(value, "little", signed=True)

    def read(self, address: int, size: int) -> bytes:
        with self._agent.turn():
            data = self._read(address, size)
            self._agent.send()
        return bytes(data)

    def read_file(self, path: str) -> str:
        """The start of a text file."""
        agent = self._agent
        with agent.turn():
            room = agent.place(b"", _FILE_ROOM)
            agent.request.call("load_file", self._text(path), room, _FILE_ROOM, 0)
            text = self._read_text(room)
            agent.send()
        return text.decode(errors="replace")

    def set_environment(self, name: str, value: str) -> None:
        """Set a variable for the libraries that are opened later. It goes with the next trip."""
        with self._agent.turn():
            self._agent.request.call("setenv", self._text(name), self._text(value), 1)

    def _text(self, text: str) -> Value:
        return self._agent.place(os.fsencode(text))

    def _read(self, address: Word, size: int) -> bytearray:
        """Bytes that are filled in by the trip."""
        data = bytearray()
        self._agent.request.read(address, size, lambda _, answer: data.extend(answer))
        return data

    def _read_text(self, address: Value) -> bytearray:
        data = bytearray()
        self._agent.request.read_text(address, lambda _, answer: data.extend(answer))
        return data
