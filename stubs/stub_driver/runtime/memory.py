"""Memory that a client shares with the driver: a mapped descriptor or an AHardwareBuffer."""

from __future__ import annotations

import mmap
import os
import stat
from typing import Any, NamedTuple

from nnapi_py import android, sharing
from nnapi_py.memory import map_part
from nnapi_py.spec import Array, Operand

from .api import Api, Handle, Rejected, entry, ffi, view


class Role(NamedTuple):
    """One input or output of one compilation."""

    compilation: int
    side: str
    position: int


class Memory(Handle):
    """`data` is its bytes, or else why they can't be mapped, which shows when they are first needed."""

    kind = "Memory"
    #: The tensor that it holds, where a descriptor says so.
    operand: Operand | None = None
    #: Whether something has been written. Only memory from a descriptor starts without.
    written = True
    #: Whether it maps a file that has a name, which Android may keep from a driver.
    is_file = False
    #: Whether it is read-only shared memory, whose views stay valid. A model makes no copy of those.
    is_lasting = False

    def __init__(self, api: Api, size: int, data: Array | str, owner: object = None) -> None:
        self.api, self.size, self._data, self._owner = api, size, data, owner

    def check_region(self, role: Role | None, offset: int, length: int) -> int:
        """The length of the region for an input or output, or with no `role` for a constant."""
        if offset + length > self.size:
            reason = f"{length} bytes at offset {offset} don't fit in a memory of {self.size} bytes"
            raise Rejected("BAD_DATA", reason)
        if not offset and not length:
            raise Rejected(
                "BAD_DATA", "offset and length are both 0, which only memory from a descriptor allows"
            )
        return length

    def region(self, offset: int, length: int, *, writing: bool = False) -> Array:
        """A view of the bytes."""
        if isinstance(self._data, str):
            raise Rejected("UNMAPPABLE", f"the memory can't be mapped: {self._data}")
        if writing and not self._data.flags.writeable:
            raise Rejected("OP_FAILED", "the memory is read-only, so it can't be written")
        return self._data[offset : offset + length]

    def note_write(self, succeeded: bool) -> None:
        """An execution or a copy has tried to fill the memory."""

    def release(self) -> None:
        super().release()
        self._data, self._owner = "it was freed", None

    @entry("Memory_copy")
    def copy(self, target: Memory) -> None:
        if target is self:
            return
        target.note_write(False)
        if not self.written:
            raise Rejected("BAD_DATA", "nothing has been written to the source memory")
        if self.size != target.size:
            raise Rejected("BAD_DATA", f"the source has {self.size} bytes, and the destination {target.size}")
        if self.operand and target.operand and self.operand.storage != target.operand.storage:
            raise Rejected("BAD_DATA", "the memories hold tensors of different shapes, types or quantisation")
        target.region(0, self.size, writing=True)[:] = self.region(0, self.size)
        target.note_write(True)


@entry("Memory_createFromFd")
def create_from_fd(api: Api, size: int, protect: int, fd: int, offset: int) -> Memory:
    try:
        status = os.fstat(fd)
    except OSError as error:
        raise Rejected("OP_FAILED", f"descriptor {fd} can't be used: {error.strerror}") from None
    if not size or not protect or protect & ~(mmap.PROT_READ | mmap.PROT_WRITE):
        return Memory(api, size, f"its size is {size} and its protection is {protect}")
    is_regular = stat.S_ISREG(status.st_mode)
    if is_regular and offset + size > status.st_size:
        return Memory(api, size, f"its file has only {status.st_size} bytes")
    try:
        region = map_part(fd, size, offset, bool(protect & mmap.PROT_WRITE))
    except (OSError, OverflowError) as error:
        return Memory(api, size, str(error))
    data = region.owner[region.start - sharing.address_of(region.owner) :][:size]
    data.flags.writeable = region.writable
    memory = Memory(api, size, data)
    memory.is_file = is_regular and status.st_nlink > 0
    memory.is_lasting = not memory.is_file and not region.writable
    return memory


@entry("Memory_createFromAHardwareBuffer")
def create_from_hardware_buffer(api: Api, pointer: Any) -> Memory:
    """This needs a library that stands in for libandroid.so."""
    buffer = android.HardwareBuffer(int(ffi.cast("uintptr_t", pointer)))
    if not buffer.data:
        raise Rejected(
            "BAD_DATA", "the stub takes only an AHardwareBuffer that is a BLOB which the CPU may read"
        )
    data = view(ffi.cast("void*", buffer.data), buffer.size)
    data.flags.writeable = buffer.writable
    return Memory(api, buffer.size, data, buffer)
