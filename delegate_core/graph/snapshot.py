"""A private copy of a model's bytes, which nothing can change and a driver's process can map."""

from __future__ import annotations

import copy
import io
import mmap
import os
import stat
import sys
import weakref
from typing import TypeAlias

from nnapi_py import android, sharing

from .limits import ModelError

Source: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview"


def _can_share() -> bool:
    """Whether this system can have a driver, and so any use for a descriptor."""
    return sys.platform in ("linux", "android")


class Snapshot:
    """The bytes of a file or buffer as they were, in sealed shared memory.

    A mapping of the file itself would change with it, and Android denies drivers the descriptors of files on
    shared storage. `fd` lasts until `close` or this object's end, and `data` as long as any view of it.
    Where there is no shared memory to be had, `fd` is None.
    """

    def __init__(self, source: Source | int) -> None:
        """`source` may also be the descriptor of an open file."""
        self.fd: int | None = None
        self._origin: os.stat_result | None = None
        self.data: bytes | mmap.mmap
        if isinstance(source, bytes | bytearray | memoryview):
            content = bytes(source)
            self.data = self._copy(io.BytesIO(content), len(content))
        else:
            self.data = self._copy_file(source)

    def close(self) -> None:
        """Close the descriptor. `data` stays valid."""
        if self.fd is not None:
            self.fd = None
            self._close()

    def is_copy_of(self, fd: int) -> bool:
        """Whether it was made from this open file, which still has the same size."""
        status = os.fstat(fd)
        return bool(self._origin and os.path.samestat(status, self._origin)) and status.st_size == len(
            self.data
        )

    def again(self) -> Snapshot:
        """The same snapshot, with a descriptor of its own."""
        twin = copy.copy(self)
        if self.fd is not None:
            twin._own(os.dup(self.fd))
        return twin

    def _copy_file(self, source: str | os.PathLike[str] | int) -> bytes | mmap.mmap:
        if not stat.S_ISREG(os.stat(source).st_mode):
            raise ModelError("it is a folder" if os.path.isdir(source) else "it is not a regular file")
        with open(source, "rb", closefd=not isinstance(source, int)) as file:
            file.seek(0)
            before = self._origin = os.fstat(file.fileno())
            if before.st_size and _can_share() and sharing.is_sealed(file.fileno()):  # another snapshot
                return sharing.map_descriptor(
                    self._own(os.dup(file.fileno())), before.st_size, writable=False
                )
            data = self._copy(file, before.st_size)
            after = os.fstat(file.fileno())
        if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
            raise ModelError("it changed while it was being read")
        return data

    def _copy(self, file: io.BufferedIOBase, size: int) -> bytes | mmap.mmap:
        if not size:
            raise ModelError("it is empty")
        if _can_share():
            try:
                return self._share(file, size)
            except OSError:  # as under a limit on the size of files
                self.close()
                file.seek(0)
        return file.read()

    def _share(self, file: io.BufferedIOBase, size: int) -> mmap.mmap:
        fd = self._own(sharing.create_shared_memory(size))
        if isinstance(file, io.BytesIO):
            sharing.write_at(fd, 0, memoryview(file.getvalue()))
        elif android.on_android():  # its shared memory can be written only through a mapping
            with mmap.mmap(fd, size) as mapping:
                file.readinto(mapping)
        else:
            copied = 0
            while copied < size and (count := os.sendfile(fd, file.fileno(), copied, size - copied)):
                copied += count
        sharing.seal(fd)
        return sharing.map_descriptor(fd, size, writable=False)

    def _own(self, fd: int) -> int:
        self.fd, self._close = fd, weakref.finalize(self, os.close, fd)
        return fd
