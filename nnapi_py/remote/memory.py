"""Memory that is allocated on the device: shared memory, hardware buffers and dma-bufs.

Its views are of an array here, whose parts cross the link as executions use them.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from .. import android
from ..errors import LoadError
from ..memory import Memory, map_region
from .agent import Agent, Resource
from .blocks import READ_WRITE, LiveBlocks, Span, map_pages
from .linker import RemoteLinker
from .wire import CallMode, Value

if TYPE_CHECKING:
    from ..runtime import Runtime

_MEMFD_CREATE = {"arm64": 279, "armv7": 385, "x86_64": 319}  # the numbers of the system call
_ANDROID_FUNCTIONS = (
    "ASharedMemory_create",
    *(f"AHardwareBuffer_{verb}" for verb in ("allocate", "lock", "unlock", "release")),
)


class DeviceMemories:
    """Makes `Memory` objects in one agent."""

    def __init__(self, agent: Agent, linker: RemoteLinker, blocks: LiveBlocks) -> None:
        self._agent, self._linker, self._blocks = agent, linker, blocks

    @cached_property
    def _libandroid(self) -> list[int]:
        """The address of each of `_ANDROID_FUNCTIONS`. They are 0 where there is no libandroid."""
        try:
            return self._linker.find(self._linker.open(android.LIBRARY_NAME), _ANDROID_FUNCTIONS)
        except OSError:
            return [0] * len(_ANDROID_FUNCTIONS)

    def shared(self, runtime: Runtime, size: int) -> Memory:
        """ASharedMemory on Android, and memfd elsewhere."""
        agent = self._agent
        create = self._libandroid[0] if agent.machine.system == "android" else 0

        def allocate(fd: Value) -> None:
            call, name = partial(agent.request.call, mode=CallMode.MUST_SUCCEED), agent.place(b"nnapi-py")
            if create:
                call(create, name, size, into=fd.slot)
            else:
                call("syscall", _MEMFD_CREATE[agent.machine.platform.machine], name, 1, into=fd.slot)
                call("ftruncate", fd, size)

        return self._from_descriptor(runtime, size, allocate)

    def from_ioctl(
        self, runtime: Runtime, size: int, path: str, code: int, request: bytes, fd_at: int
    ) -> Memory:
        """The memory whose descriptor an ioctl on the file `path` leaves in `request`, at `fd_at`."""
        agent = self._agent

        def allocate(fd: Value) -> None:
            call, device = partial(agent.request.call, mode=CallMode.MUST_SUCCEED), Resource(agent, "close")
            fields = agent.place(request)
            call("open", agent.place(os.fsencode(path)), 0, into=device.value.slot)
            call("ioctl", device.value, code, fields)
            call("memcpy", agent.address_of(fd.slot), fields.at(fd_at), 4, mode=CallMode.PLAIN)

        return self._from_descriptor(runtime, size, allocate)

    def _from_descriptor(self, runtime: Runtime, size: int, allocate: Callable[[Value], None]) -> Memory:
        with self._agent.turn():
            fd = Resource(self._agent, "close")
            allocate(fd.value)
            pages = map_pages(self._agent, size, fd.value)
        arguments = "Memory_createFromFd", size, READ_WRITE, fd.value, 0
        return self._register(runtime, size, arguments, pages, fd)

    def hardware(self, runtime: Runtime, size: int, cacheable: bool) -> Memory:
        """An AHardwareBuffer, which stays locked for the CPU as those of this machine do."""
        agent, (_, allocate, lock, unlock, release) = self._agent, self._libandroid
        if not allocate:
            raise LoadError(
                f"This kind of memory needs Android's libandroid, which {agent.route.name} lacks."
            )
        description = android.describe_blob(size, cacheable)
        usage = (
            [description.usage] if agent.word == 8 else [0, description.usage, 0]
        )  # on ARM, an aligned pair
        with agent.turn():
            buffer, data = Resource(agent, release), Resource(agent, None)
            locked = Resource(agent, unlock, 0, before=buffer)
            call, fields = agent.request.call, agent.place(android.ffi.buffer(description)[:])
            call(allocate, fields, agent.address_of(buffer.value.slot))
            call(lock, buffer.value, *usage, -1, 0, agent.address_of(data.value.slot))
            call("memset", data.value, 0, size)
            call("memcpy", agent.address_of(locked.value.slot), agent.address_of(buffer.value.slot), 8)
        return self._register(runtime, size, ("Memory_createFromAHardwareBuffer", buffer.value), data, locked)

    def _register(
        self, runtime: Runtime, size: int, creation: tuple[Any, ...], data: Resource, owner: Resource
    ) -> Memory:
        """Make the driver's object with the call `creation`. The bytes are at `data` while `owner` lives."""
        calls, library = runtime.calls, runtime.library
        raw = calls.get(f"{calls.api.prefix}Memory*", *creation)
        with self._agent.turn():
            array, block = self._blocks.adopt(size, data, owner)
        library.object_at(raw).span = Span(block, 0, size)  # type: ignore[attr-defined]
        return Memory(runtime, raw, calls.Memory_free, size, map_region(array))
