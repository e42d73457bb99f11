"""Constants that mappings make from a model's weights, each made once for all signatures and shapes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from ..graph.model import Tensor
from .shared_pool import SharedPool

T = TypeVar("T")


class Derived:
    """An entry lasts as long as the weights that it was made from."""

    def __init__(self, pool: SharedPool | None = None) -> None:
        self._pool = pool
        self._made: dict[Hashable, Any] = {}

    def get(self, weights: Tensor, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, or what it returned before for the same stored weights and the same `key`."""
        data = weights.data
        if data is None:
            return make()
        place = data.ctypes.data, data.shape, data.strides
        key = key, place, _hashable(weights._replace(data=None, name="", signature=None))
        if key not in self._made:
            made: Any = make()
            self._made[key] = self._pool.placed(made) if self._pool and isinstance(made, np.ndarray) else made
            while isinstance(data.base, np.ndarray):
                data = data.base
            weakref.finalize(data, _forget, weakref.ref(self), key).atexit = False
        return self._made[key]


def _forget(owner: weakref.ref[Derived], key: Hashable) -> None:
    if (derived := owner()) is not None:
        del derived._made[key]


def _hashable(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return tuple(map(_hashable, value)) if isinstance(value, tuple) else value
