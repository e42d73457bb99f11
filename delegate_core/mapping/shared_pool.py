"""Shared memory for large constants that are made while planning, so that no driver needs a copy of them."""

from __future__ import annotations

import os
import weakref
from typing import TYPE_CHECKING

import numpy as np

from nnapi_py import sharing
from nnapi_py.spec import Array

if TYPE_CHECKING:
    from nnapi_py import Memory, Runtime

#: Smaller constants are not worth a place here.
_LEAST_BYTES = 2**14
#: Pages that are never written cost nothing, and each block costs descriptors.
_BLOCK_BYTES = 2**26
_ALIGNMENT = 64


class _Block:
    def __init__(self, size: int) -> None:
        self.fd, self.process = sharing.create_shared_memory(size), os.getpid()
        self.close = weakref.finalize(self, os.close, self.fd)
        self.mapping = sharing.map_descriptor(self.fd, size, writable=False)
        self.free: Array = np.frombuffer(self.mapping, np.uint8)
        self.memory: Memory | None = None


class SharedPool:
    """Serves one model. A constant that was placed here stays valid for as long as its array does."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []

    def placed(self, array: Array) -> Array:
        """A read-only copy of a large array in shared memory, or else the array itself."""
        if array.nbytes < _LEAST_BYTES:
            return array
        # A forked child must not write to the pages that it shares with its parent.
        own = (each for each in self._blocks if each.process == os.getpid())
        block = next((each for each in own if each.free.size >= array.nbytes), None)
        if block is None:
            try:
                block = _Block(max(array.nbytes, _BLOCK_BYTES))
            except OSError:  # as under a limit on the size of files
                return array
            self._blocks.append(block)
        sharing.write_at(block.fd, len(block.mapping) - block.free.size, np.ascontiguousarray(array).data)
        copy = block.free[: array.nbytes].view(array.dtype).reshape(array.shape)
        block.free = block.free[-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT :]
        return copy

    def memories(self, runtime: Runtime) -> list[Memory]:
        """The blocks as memories of a local NNAPI runtime."""
        for block in self._blocks:
            if block.memory is None:
                block.memory = runtime.memory_from_fd(block.fd, writable=False, mapping=block.mapping)
        return [block.memory for block in self._blocks if block.memory]

    def close(self) -> None:
        """Let go of the descriptors and of the driver's objects."""
        while self._blocks:
            self._blocks.pop().close()
