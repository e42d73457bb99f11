"""Seeded random inputs that suit what a model does with them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nnapi_py.spec import Array, Shape

from ..graph.model import Graph, Tensor
from .uses import UseFinder, Uses

INVOCATIONS = 3
_SMALL_INTEGERS = "int8", "uint8", "int16", "uint16"
_OTHER_INTEGERS = "bool", "int32", "int64", "uint32", "uint64"
#: Where positions may start if no table, cache or mask limits them.
_FREE_STARTS = 32


class _Input(NamedTuple):
    tensor: Tensor
    shape: Shape
    uses: Uses

    @property
    def is_position(self) -> bool:
        whole = self.tensor.dtype in ("int32", "int64") and not (self.uses.delicate or self.uses.masks)
        return whole and bool(self.uses.start_limits or self.uses.rotates)

    @property
    def is_mask(self) -> bool:
        can_hide = not self.tensor.quantized or self.tensor.zero_point > np.iinfo(self.tensor.dtype).min
        return self.uses.masks and can_hide and bool(self.shape) and not self.uses.table_limits

    @property
    def queries(self) -> int:
        """The rows of an attention mask. A padding mask has one."""
        return self.shape[-2] if len(self.shape) > 2 else 1

    @property
    def start_limit(self) -> int | None:
        """The first position at which a sequence can't start, if this input sets one."""
        if (
            self.is_mask
        ):  # the last key stays hidden, so that a mask of either polarity hides some but not all
            return self.shape[-1] - self.queries
        if not self.is_position:
            return None
        length = self.shape[-1] if self.shape else 1
        limits = [limit - length + 1 for limit in self.uses.table_limits] + self.uses.start_limits
        return min(limits, default=None)


def random_inputs(
    graph: Graph,
    seed: int = 0,
    invocations: int = INVOCATIONS,
    shapes: Mapping[int, Shape] | None = None,
    subgraph: int = 0,
) -> list[list[Array]]:
    """Seeded inputs for successive invocations. `shapes` overrides shapes, by tensor index.

    Indexes and token ids range over their table, and reach its last row. Positions count up from a random
    start, and attention masks are causal from that start. Other floats are from -1 to 1, quantised and 8 or
    16 bit tensors take their whole range, and other integers are 0 or 1.
    """
    rng, main, finder = np.random.default_rng(seed), graph.subgraphs[subgraph], UseFinder(graph)
    inputs = [
        _Input(main.tensors[i], (shapes or {}).get(i, main.tensors[i].shape), finder.uses(subgraph, i))
        for i in main.inputs
    ]
    limits = [limit for each in inputs if (limit := each.start_limit) is not None]
    limit = max(min(limits, default=_FREE_STARTS), 1)
    starts = np.random.default_rng([seed, 1]).integers(limit // 2, limit, invocations).tolist()
    return [[_draw(each, rng, start, not number) for each in inputs] for number, start in enumerate(starts)]


def _draw(wanted: _Input, rng: np.random.Generator, start: int, is_first: bool) -> Array:
    tensor, shape, uses = wanted
    if wanted.is_mask:
        return _mask(wanted, start)
    if wanted.is_position:
        positions = np.arange(start, start + math.prod(shape[-1:])).reshape(shape[-1:])
        return _stored(np.minimum(positions, min(uses.table_limits, default=2**31) - 1), wanted)
    if uses.table_limits and not (tensor.quantized or tensor.dtype == "bool"):
        most = np.iinfo(tensor.dtype).max + 1 if tensor.dtype in _SMALL_INTEGERS else 2**31
        limit = min(*uses.table_limits, 2 if uses.delicate else most)
        indexes = np.asarray(rng.integers(0, limit, shape), tensor.dtype)
        if is_first:
            indexes.reshape(-1)[-1:] = limit - 1
        return indexes
    if tensor.dtype.startswith(("float", "complex")):
        return np.asarray(rng.uniform(-1, 1, shape), tensor.dtype)
    if tensor.dtype in _SMALL_INTEGERS:
        limits = np.iinfo(tensor.dtype)
        return np.asarray(rng.integers(limits.min, limits.max + 1, shape), tensor.dtype)
    if tensor.dtype in _OTHER_INTEGERS:
        return np.asarray(rng.integers(0, 2, shape), tensor.dtype)
    raise ValueError(f"there are no random values for the {tensor.dtype} input {tensor.name!r}")


def _mask(wanted: _Input, start: int) -> Array:
    """Each query sees the keys up to its own position: marked 1 if the mask selects, and 0 if it adds."""
    tensor = wanted.tensor
    visible = np.arange(wanted.shape[-1]) <= start + np.arange(wanted.queries)[:, None]
    values: Any = visible if len(wanted.shape) > 2 else visible[0]
    if tensor.quantized:
        values = np.where(values, tensor.zero_point, np.iinfo(tensor.dtype).min)
    elif tensor.dtype.startswith("float"):
        values = np.where(values, 0, np.finfo(tensor.dtype).min)
    return _stored(values, wanted)


def _stored(values: Array, wanted: _Input) -> Array:
    return np.array(np.broadcast_to(values, wanted.shape), wanted.tensor.dtype, order="C")
