"""The hash that `sources/hash.c` computes."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np

from nnapi_py.spec import Array

_WORDS = 128
_BLOCK = 4 * _WORDS
_BYTES_AT_A_TIME = 2048 * _BLOCK
#: Arbitrary but fixed. They are printed with the plan.
KEYS: Array = np.frombuffer(hashlib.shake_128(b"nnapi-py").digest(_BLOCK), "<u4")


class Hash:
    """A running 64-bit hash. Each method adds to `value`, and returns the object itself."""

    def __init__(self) -> None:
        self.value = 0

    def words(self, *numbers: int) -> Hash:
        """Numbers as C's uint32_t has them."""
        return self._mix([number & 0xFFFFFFFF for number in numbers])

    def ints(self, numbers: Sequence[int]) -> Hash:
        """A short list, with its length."""
        return self.words(len(numbers), *numbers)

    def data(self, content: Array | bytes) -> Hash:
        """Any number of bytes, with their count."""
        raw = (
            np.frombuffer(content, np.uint8)
            if isinstance(content, bytes)
            else np.ravel(content).view(np.uint8)
        )
        self._mix([raw.size])
        for start in range(0, raw.size, _BYTES_AT_A_TIME):
            part = raw[start : start + _BYTES_AT_A_TIME]
            padded = np.concatenate([part, np.zeros(-part.size % _BLOCK, np.uint8)])
            keyed = (padded.view("<u4").reshape(-1, _WORDS) + KEYS).astype(np.uint64)
            self._mix((keyed[:, : _WORDS // 2] * keyed[:, _WORDS // 2 :]).sum(axis=1).tolist())
        return self

    def _mix(self, words: Sequence[int]) -> Hash:
        value = self.value
        for word in words:
            value = ((value ^ word) * 0x9E3779B97F4A7C15 + 1) % 2**64
            value ^= value >> 32
        self.value = value
        return self
