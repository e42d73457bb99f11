"""Memory that a driver shares with this process, and numpy views of it."""

from __future__ import annotations

import math
import mmap
import os
import stat
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import forking, sharing
from .android import HardwareBuffer
from .errors import InputError
from .handle import Handle
from .spec import Array

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from .compilation import Compilation
    from .runtime import Runtime


class MappedBytes(NamedTuple):
    """Where a memory's bytes are in this process. They stay there while `owner` lives."""

    start: int
    writable: bool
    owner: Any


class _Window:
    """The base of every view. It keeps the bytes mapped, and leads from a view back to its memory."""

    def __init__(self, memory: Memory, region: MappedBytes) -> None:
        self.memory, self.region = memory, region
        data = (region.start, not region.writable)
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (memory.size,), "data": data}


class Memory(Handle):
    """Shared memory. Make one with `runtime.memory`, `memory_from_fd` or their siblings.

    `size` is 0 for memory whose layout only the driver knows. `fd` is its descriptor, if it has one.
    """

    #: False where the driver has no object for the memory, and is given pointers into it.
    registered = True
    #: How many bytes the driver's object has before ours. NNAPI wants it to start on a page of its file.
    lead = 0

    def __init__(
        self,
        runtime: Runtime,
        raw: Any,
        free: Callable[[Any], None],
        size: int = 0,
        region: MappedBytes | None = None,
        *pinned: Any,
    ) -> None:
        super().__init__(runtime, raw, free, region, *pinned)
        self.size = size
        self.region = region
        self.fd: int | None = None

    def view(
        self, dtype: DTypeLike = np.uint8, shape: int | Sequence[int] | None = None, offset: int = 0
    ) -> Array:
        """An array in the memory, by default all of it. It stays valid even after `close()`."""
        region = self.region
        if self.closed:
            raise self._closed_error()
        if region is None:
            raise InputError("this memory can't be mapped; use copy_to with one from runtime.memory()")
        dtype = np.dtype(dtype)
        if shape is None:
            shape = max(self.size - offset, 0) // dtype.itemsize
        sizes = (int(shape),) if isinstance(shape, (int, np.integer)) else tuple(map(int, shape))
        end = offset + math.prod(sizes) * dtype.itemsize
        if not 0 <= offset <= end <= self.size:
            raise InputError(f"{dtype} {sizes} at offset {offset} does not fit in {self.size} bytes")
        return np.asarray(_Window(self, region))[offset:end].view(dtype).reshape(sizes)

    def copy_to(self, other: Memory) -> None:
        """Copy all of this memory into `other`. This is the only way in or out of a device's own memory."""
        if self.lead or other.lead:
            raise InputError(
                "copy_to needs memories whose offset in their file is a multiple of the page size"
            )
        self._calls("Memory_copy", self.ptr, self.runtime.pointer_of(other))

    def close(self) -> None:
        super().close()
        self.region = self.fd = None


def memory_of(array: Array, runtime: Runtime) -> tuple[Memory, int] | None:
    """The open memory of this driver that `array` is a view of, and the array's offset in it."""
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    if not isinstance(base, _Window) or not array.size:
        return None
    memory = base.memory
    if memory.closed or not memory.registered or memory.runtime.library is not runtime.library:
        return None
    return memory, array.ctypes.data - base.region.start


def map_region(mapping: Any, skip: int = 0) -> MappedBytes:
    """The region that starts `skip` bytes into an mmap. While it lives, the mmap refuses to close."""
    data = np.frombuffer(mapping, np.uint8)
    return MappedBytes(data.ctypes.data + skip, data.flags.writeable, data)


def allocate(runtime: Runtime, size: int) -> Memory:
    """See `Runtime.memory`."""
    return from_new_fd(runtime, sharing.create_shared_memory(size), size)


def from_new_fd(runtime: Runtime, fd: int, size: int) -> Memory:
    """The memory of a buffer that we have just allocated. This closes `fd`."""
    try:
        return runtime.memory_from_fd(fd, size, writable=True, mapping=forking.map_own(fd, size))
    finally:
        os.close(fd)


def from_fd(
    runtime: Runtime, fd: int, size: int | None, offset: int, writable: bool | None, mapping: Any
) -> Memory:
    """See `Runtime.memory_from_fd`."""
    status = os.fstat(fd)
    if size is None:
        size = status.st_size - offset if mapping is None else len(mapping)
    if size <= 0 or offset < 0:
        raise InputError(f"shared memory can't have {size} bytes at offset {offset}")
    if stat.S_ISREG(status.st_mode) and offset + size > status.st_size:  # reading there would be a bus error
        raise InputError(f"{size} bytes at offset {offset} do not fit in a file of {status.st_size} bytes")
    if mapping is None:
        region = map_part(fd, size, offset, _is_writable(fd) if writable is None else writable)
    elif len(mapping) < size:
        raise InputError(f"the mapping has {len(mapping)} bytes, not {size}")
    else:
        region = map_region(mapping)
        region = region._replace(writable=region.writable and writable is not False)
    calls, lead = runtime.calls, offset % mmap.PAGESIZE
    own_fd = os.dup(fd)
    try:
        arguments = lead + size, sharing.protection(region.writable), own_fd, offset - lead
        raw = calls.get(f"{calls.api.prefix}Memory*", "Memory_createFromFd", *arguments)
    except BaseException:
        os.close(own_fd)
        raise
    memory = Memory(runtime, raw, partial(_free_and_close, calls.Memory_free, own_fd), size, region)
    memory.fd, memory.lead = own_fd, lead
    return memory


def _is_writable(fd: int) -> bool:
    import fcntl

    return fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR


def map_part(fd: int, size: int, offset: int, writable: bool) -> MappedBytes:
    """The region of `size` bytes at any `offset` of a descriptor, which must have that many."""
    if (own := forking.own_mapping(fd)) is not None:
        return map_region(own, offset)._replace(writable=writable)
    skip = offset % mmap.PAGESIZE
    return map_region(sharing.map_descriptor(fd, skip + size, writable, offset - skip), skip)


def _free_and_close(free: Callable[[Any], None], fd: int, raw: Any) -> None:
    free(raw)
    os.close(fd)


def from_hardware_buffer(runtime: Runtime, buffer: HardwareBuffer) -> Memory:
    """See `Runtime.memory_from_hardware_buffer`."""
    calls = runtime.calls
    pointer = calls.ffi.cast("AHardwareBuffer*", buffer.address)
    raw = calls.get(f"{calls.api.prefix}Memory*", "Memory_createFromAHardwareBuffer", pointer)
    if buffer.data and buffer.writable and buffer.data % mmap.PAGESIZE == 0:
        forking.keep_from_children(buffer, buffer.data, buffer.size)
    region = MappedBytes(buffer.data, buffer.writable, buffer) if buffer.data else None
    return Memory(runtime, raw, calls.Memory_free, buffer.size, region, buffer)


class MemoryDesc(Handle):
    """Says how a memory will be used, so that a device can allocate it in a layout of its own."""

    def __init__(self, runtime: Runtime) -> None:
        raw = runtime.calls.get("ANeuralNetworksMemoryDesc*", "MemoryDesc_create")
        super().__init__(runtime, raw, runtime.calls.MemoryDesc_free)

    def add_input_role(self, compilation: Compilation, index: int, frequency: float = 1.0) -> None:
        """The memory will be this input, in that share (0 to 1) of its uses."""
        user = self.runtime.pointer_of(compilation)
        self._calls("MemoryDesc_addInputRole", self._pin(user), user, index, frequency)

    def add_output_role(self, compilation: Compilation, index: int, frequency: float = 1.0) -> None:
        """The memory will be this output, in that share (0 to 1) of its uses."""
        user = self.runtime.pointer_of(compilation)
        self._calls("MemoryDesc_addOutputRole", self._pin(user), user, index, frequency)

    def set_shape(self, shape: Sequence[int]) -> None:
        """Give the sizes that the roles leave unknown."""
        self._calls("MemoryDesc_setDimensions", self.ptr, len(shape), tuple(shape) or self._calls.ffi.NULL)

    def finish(self) -> None:
        """End the description."""
        self._calls("MemoryDesc_finish", self.ptr)

    def allocate(self) -> Memory:
        """A new memory of this finished description. It has no views: see `Memory.copy_to`."""
        raw = self._calls.get("ANeuralNetworksMemory*", "Memory_createFromDesc", self.ptr)
        return Memory(self.runtime, raw, self._calls.Memory_free, 0, None, self.ptr)
