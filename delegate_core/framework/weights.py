"""An interpreter's model as bytes that can't change, and that stay valid after the interpreter is gone."""

from __future__ import annotations

import mmap
import os
import struct
from typing import NamedTuple

import numpy as np

from delegate_core.graph.memory import read_struct
from delegate_core.graph.model_file import ModelFile
from delegate_core.graph.snapshot import Snapshot
from nnapi_py import sharing
from nnapi_py.spec import Array

#: The start of a tflite::MMAPAllocation: two pointers, its kind, then its descriptor, address and size.
_ALLOCATION = struct.Struct("@PPiiPN")
_MMAP = 0


class Weights(NamedTuple):
    """All of a model's bytes, which TFLite has from the address `start` on, or 0 if that is unknown."""

    data: Array
    start: int = 0
    #: For a model given by path, the shared memory behind `data`. It lasts as long as the interpreter.
    fd: int | None = None


class ModelBytes:
    """The `model_content` of an interpreter, or a snapshot of its `model_path`."""

    def __init__(self, source: bytes | str) -> None:
        self._source = source
        self._snapshot: Snapshot | None = None

    @property
    def content(self) -> bytes | mmap.mmap:
        """The bytes, once `weights` has been called."""
        if isinstance(self._source, bytes):
            return self._source
        assert self._snapshot is not None
        return self._snapshot.data

    def weights(self, allocation: int) -> Weights:
        """`allocation` is the address of any constant's tflite::Allocation, or 0 if there is no constant."""
        if isinstance(self._source, bytes):
            return Weights(np.frombuffer(self._source, np.uint8), sharing.address_of(self._source))
        fd, start = _mapped_file(allocation)
        if self._snapshot is None:  # the path may name another file by now, so TFLite's descriptor is better
            self._snapshot = Snapshot(self._source if fd is None else fd)
        snapshot, size = self._snapshot, len(self._snapshot.data)
        if fd is None or snapshot.fd is None or not snapshot.is_copy_of(fd):
            start = 0
        else:  # the nodes on the CPU then keep the same weights as ours, whatever happens to the file
            sharing.map_over(start, size, snapshot.fd, writable=False)
        return Weights(np.frombuffer(snapshot.data, np.uint8), start, snapshot.fd)

    def open(self) -> ModelFile:
        """The model that `weights` has the bytes of."""
        return ModelFile(self._source if self._snapshot is None else self._snapshot.again())

    def close(self) -> None:
        """Close the snapshot's descriptor."""
        if self._snapshot is not None:
            self._snapshot.close()


def _mapped_file(allocation: int) -> tuple[int | None, int]:
    """The descriptor of the file that TFLite has mapped and the mapping's address, or None and 0.

    No C API describes the allocation, so its fields count only if they fit a file.
    """
    if allocation:
        _, _, kind, fd, start, size = read_struct(_ALLOCATION, allocation)
        if (
            kind == _MMAP
            and start % mmap.PAGESIZE == 0
            and os.path.isfile(fd)
            and os.path.getsize(fd) == size
        ):
            return fd, start
    return None, 0
