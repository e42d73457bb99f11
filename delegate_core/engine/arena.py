"""Carves input and output buffers out of a few blocks, since each shared memory costs descriptors."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from nnapi_py import Memory
from nnapi_py.spec import Array, Shape

_BLOCK = 256 * 1024
#: Each buffer starts at a multiple of this, and owns the bytes up to the next, which a driver may use.
ALIGNMENT = 128


class Arena:
    """A block lives as long as any buffer in it."""

    def __init__(self, allocate: Callable[[int], Memory]) -> None:
        self._allocate = allocate
        self._free: Array = np.empty(0, np.uint8)
        self._memories: weakref.WeakSet[Memory] = weakref.WeakSet()

    def buffer(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """A new array of zeros."""
        size = math.prod(shape) * dtype.itemsize
        padded = -(-size // ALIGNMENT) * ALIGNMENT
        if padded >= _BLOCK:
            block = self._block(padded)
        else:
            block = self._free if padded <= self._free.size else self._block(_BLOCK)
            self._free = block[padded:]
        return block[:size].view(dtype).reshape(shape)

    def close(self) -> None:
        """Free the driver's objects and the descriptors. The buffers stay valid."""
        self._free = np.empty(0, np.uint8)
        for memory in list(self._memories):
            memory.close()

    def _block(self, size: int) -> Array:
        memory = self._allocate(size)
        self._memories.add(memory)
        return memory.view()
