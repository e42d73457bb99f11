"""What stays in the agent's folder: weights, by their hash, and the caches that drivers write."""

from __future__ import annotations

import hashlib
import os
import weakref
import zlib
from collections import OrderedDict
from functools import partial
from typing import Any, NamedTuple

from .agent import Agent, Resource
from .launch import FOLDER_LIMIT
from .wire import RESULT, Request

#: A smaller constant is cheaper to send again than to look for.
SMALLEST_KEPT = 1024
#: This many bytes of weights stay in the agent's memory after their models have gone.
_RECENT_BYTES = 64 << 20
_FILE_OVERHEAD = 4096
_ABANDONED_CACHES = 32
_OUTPUT_ROOM = 1 << 14


class _Weights(NamedTuple):
    """A constant that has a place in the agent's memory, but is not there yet."""

    digest: str
    data: bytes
    memory: Resource


class Storage:
    """The folder of one agent, which other agents may be using too."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._folder = agent, agent.machine.folder
        self._used = int(agent.machine.used_kb) << 10
        self._loaded: weakref.WeakValueDictionary[str, Resource] = weakref.WeakValueDictionary()
        self._recent: OrderedDict[str, tuple[Resource, int]] = OrderedDict()
        self._recent_bytes = 0
        self._wanted: list[_Weights] = []
        #: The name on the device of each of this machine's cache folders.
        self._caches: dict[bytes, str] = {}

    def weights(self, data: Any) -> Resource:
        """These bytes in the agent's memory, before the request that is being made runs."""
        digest = hashlib.sha256(data).hexdigest()[:32]
        memory = self._loaded.get(digest)
        if memory is None:
            memory = self._loaded[digest] = Resource(self._agent, "free")
            if not self._wanted:
                self._agent.preparations.append(self._load_wanted)
            self._wanted.append(_Weights(digest, bytes(data), memory))
            self._recent[digest] = memory, len(data)
            self._recent_bytes += len(data)
            while self._recent_bytes > _RECENT_BYTES:
                self._recent_bytes -= self._recent.popitem(last=False)[1][1]
        return memory

    def _load_wanted(self) -> Request:
        """Load what the folder has, in a trip of its own. Return the commands that send and keep the rest."""
        wanted, self._wanted = self._wanted, []
        paths = Resource(self._agent, "free")
        text = b"".join(os.fsencode(f"{self._folder}/weights/{each.digest}\0") for each in wanted)
        path_of = {
            each.digest: paths.value.at(at * len(text) // len(wanted)) for at, each in enumerate(wanted)
        }
        missing: list[_Weights] = []

        def note(weights: _Weights, _: int, found: memoryview) -> None:
            if not any(found):
                missing.append(weights)

        search = Request()
        search.call("calloc", len(text), 1, into=paths.value.slot)
        search.write(paths.value, text)
        for each in wanted:
            search.call("calloc", len(each.data), 1, into=each.memory.value.slot)
            search.call(
                "load_file", path_of[each.digest], each.memory.value, len(each.data), zlib.crc32(each.data)
            )
            search.read(self._agent.address_of(RESULT), 4, partial(note, each))
        self._agent.exchange(search)

        upload = Request()
        if self._used + _room_for(missing) > FOLDER_LIMIT >= _room_for(wanted):
            _run(self._agent, upload, "rm -rf weights caches/* && mkdir weights")
            self._used, to_keep = 0, wanted
        else:
            to_keep = missing
        for each in missing:
            upload.write(each.memory.value, each.data)
        for each in to_keep:
            if self._used + _room_for([each]) <= FOLDER_LIMIT:
                self._used += _room_for([each])
                upload.call("save_file", path_of[each.digest], each.memory.value, len(each.data))
        return upload

    def cache_folder(self, ours: bytes) -> bytes:
        """The folder on the device that stands for one of this machine. It goes some time after ours does."""
        agent, ours = self._agent, os.path.abspath(ours)
        if ours not in self._caches and len(self._caches) % _ABANDONED_CACHES == _ABANDONED_CACHES - 1:
            gone = [self._caches.pop(path) for path in list(self._caches) if not os.path.exists(path)]
            _run(agent, agent.request, "rm -rf " + " ".join(f"caches/{name}" for name in gone))
        name = self._caches.setdefault(ours, hashlib.sha256(ours).hexdigest()[:32])
        theirs = os.fsencode(f"{self._folder}/caches/{name}")
        agent.request.call("mkdir", agent.place(theirs), 0o700)
        return theirs

    def output_of(self, command: str) -> str:
        """The start of what a shell command prints in the folder. It must hold no text from outside."""
        agent, name, output = self._agent, f"output.{self._agent.pid}", bytearray()
        with agent.turn():
            text, path = agent.place(b"", _OUTPUT_ROOM), agent.place(os.fsencode(f"{self._folder}/{name}"))
            _run(agent, agent.request, f"({command}) >{name}")
            agent.request.call("load_file", path, text, _OUTPUT_ROOM, 0)
            _run(agent, agent.request, f"rm {name}")
            agent.request.read_text(text, lambda _, answer: output.extend(answer))
            agent.send()
        return output.decode(errors="replace")


def _room_for(weights: list[_Weights]) -> int:
    return sum(len(each.data) + _FILE_OVERHEAD for each in weights)


def _run(agent: Agent, request: Request, command: str) -> None:
    """Add a shell command, to be run in the agent's folder. It must hold no text from outside."""
    text, memory = f'cd "${{NNAPI_AGENT_FOLDER:?}}" && {command}\0'.encode(), Resource(agent, "free")
    request.call("calloc", len(text), 1, into=memory.value.slot)
    request.write(memory.value, text)
    request.call("system", memory.value)
