"""Decides which nodes become constants, within a limit on memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from nnapi_py.spec import Array

from ..graph.codes import NUMPY_TYPES
from ..graph.model import Node, Tensor
from .folds import ARITHMETIC, MOVES
from .rules import INCONSISTENT
from .weights import Scattered, densify, dequantize

T = TypeVar("T")

#: The most elements in a result that is larger than its inputs together, as FILL's is.
MAX_GROWTH = 1 << 20
#: All results together may take this many bytes, and `MAX_WEIGHT_GROWTH` times the model's weights.
MAX_FOLDED_BYTES = 128 << 20
MAX_WEIGHT_GROWTH = 16
#: Shape arithmetic goes on when the allowance is used up.
_FREE_BYTES = 256
#: Smaller weights are decoded again sooner than they are looked up.
_WORTH_KEEPING = 1 << 14

#: `memo(weights, key, make)` gives `make()`, or what that gave before for the same weights and key.
Memo: TypeAlias = Callable[[Tensor, Hashable, Callable[[], Any]], Any]

#: These read only their input's shape.
SHAPE_READERS = frozenset({"SHAPE", "RANK", "ZEROS_LIKE"})
FOLDABLE = frozenset({*SHAPE_READERS, "DENSIFY", "DEQUANTIZE", *MOVES, *ARITHMETIC})


class Folder:
    """Folds the nodes of one model. A node that it can't or won't fold is simply left to run."""

    def __init__(self, memo: Memo | None = None) -> None:
        self._memo, self._allowance = memo, MAX_FOLDED_BYTES
        #: The memory that earns no further allowance, by id. The values keep those ids taken.
        self._counted: dict[int, Any] = {}
        #: Results that are not yet in `_counted`, which few models come to need.
        self._results: list[Array] = []
        #: The latest float16 DENSIFY. numpy widens float16 slowly, so DEQUANTIZE widens only what is stored.
        self._last_sparse: tuple[Array, Scattered] | None = None

    def fold(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> list[Array] | None:
        """The read-only value of each output, or None."""
        try:
            for output in outputs:
                cost = math.prod(output.shape) * NUMPY_TYPES[output.dtype].itemsize
                if node.op in ARITHMETIC:  # a reduction's work is in its inputs
                    cost = max(cost, inputs[0].data.nbytes)
                if output.variable or (cost > _FREE_BYTES and not self._spend(cost, inputs)):
                    return None
            if node.op == "DEQUANTIZE":
                results = [self._once(self._dequantize, "decoded", *inputs)]
            elif node.op == "DENSIFY":
                results = [self._densify(*inputs)]
            else:
                results = _compute(node, inputs, outputs[0])
            for result, output in zip(results, outputs, strict=True):
                if result.shape != output.shape or result.dtype != NUMPY_TYPES[output.dtype]:
                    return None
                result.setflags(write=False)
        except INCONSISTENT:
            return None
        self._results += results
        return results

    def _once(self, decode: Callable[[Tensor], T], key: str, weights: Tensor) -> T:
        if self._memo is None or weights.size < _WORTH_KEEPING:
            return decode(weights)
        return self._memo(weights, key, lambda: decode(weights))

    def _densify(self, tensor: Tensor) -> Array:
        if tensor.dtype != "float16":
            return self._once(densify, "dense", tensor)
        self._last_sparse = self._once(_dense_and_scattered, "dense and scattered", tensor)
        return self._last_sparse[0]

    def _dequantize(self, tensor: Tensor) -> Array:
        if self._last_sparse and tensor.data is self._last_sparse[0]:
            return self._last_sparse[1].dense(tensor.shape, NUMPY_TYPES["float32"])
        return dequantize(tensor)

    def _spend(self, cost: int, inputs: Sequence[Tensor]) -> bool:
        """Take `cost` from the allowance, to which the weights behind `inputs` add, if it suffices."""
        if cost > self._allowance:
            while self._results:
                self._count(self._results.pop())
            for tensor in inputs:
                if tensor.data is not None:
                    self._allowance += MAX_WEIGHT_GROWTH * self._count(tensor.data)
            if cost > self._allowance:
                return False
        self._allowance -= cost
        return True

    def _count(self, array: Array) -> int:
        """The size of the memory that `array` is a view of, the first time that it is seen."""
        owner = array.base if isinstance(array.base, np.ndarray) else array
        if id(owner) in self._counted:
            return 0
        self._counted[id(owner)] = owner
        return owner.nbytes


def _dense_and_scattered(tensor: Tensor) -> tuple[Array, Scattered]:
    scattered = Scattered.of(tensor)
    return scattered.dense(tensor.shape, scattered.values.dtype), scattered


def _compute(node: Node, inputs: Sequence[Tensor], output: Tensor) -> list[Array]:
    """The results, or none if the node is not one to fold."""
    if output.size > max(MAX_GROWTH, sum([tensor.data.size for tensor in inputs if tensor.data is not None])):
        return []
    if node.op in SHAPE_READERS:
        (x,) = inputs
        if node.op == "ZEROS_LIKE":
            return [np.broadcast_to(np.zeros((), output.dtype), x.shape)]
        return [np.array(x.shape if node.op == "SHAPE" else x.rank, output.dtype)]
    if any(tensor.sparsity or tensor.dtype not in NUMPY_TYPES for tensor in inputs):
        return []
    if node.op in MOVES:
        # Inputs of another type are indexes. TFLite rescales some moves between unlike quantisations.
        moved = {(tensor.scale, tensor.zero_point) for tensor in inputs if tensor.dtype == output.dtype}
        if moved != {(output.scale, output.zero_point)}:
            return []
        results = MOVES[node.op](node, output, *[tensor.data for tensor in inputs])
    elif output.quantized or any(tensor.quantized for tensor in inputs):
        return []
    else:
        with np.errstate(all="ignore"):
            results = ARITHMETIC[node.op](node, output, *[tensor.data for tensor in inputs])
    return [np.asarray(result) for result in (results if isinstance(results, list) else [results])]
