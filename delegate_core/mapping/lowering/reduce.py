"""Ways to reduce along axes. Each result has the shape of the node's output."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from nnapi_py.codes import Activation, Op, Padding
from nnapi_py.spec import Shape

from ...graph.model import Tensor
from ..builder import Builder
from ..operands import MAX_RANK
from .axes import around, merged, runs
from .lookup import require_small
from .moves import part, permute
from .quantization import number_like
from .unsaturated import row_sums
from .weights import product, with_data

#: The weight, in steps, of each element in a quantised sum. A large one keeps the rescaling below 1.
_WEIGHT = 127
#: The most elements for which such a sum can't overflow int32.
_MAX_TERMS = 2**31 // (_WEIGHT * 255)


def count_of(x: Tensor, axes: Sequence[int]) -> int:
    """How many elements go into each result."""
    return math.prod(x.shape[axis] for axis in axes)


def _gathered(b: Builder, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Shape]:
    """`x` with `axes` made neighbours, and its three sizes `around` them."""
    chosen, count = [axis for axis in axes if x.shape[axis] != 1], count_of(x, axes)
    if not chosen:
        return x, (x.size, 1, 1)
    sizes = around(x.shape, chosen[0], chosen[-1] + 1)
    if sizes[1] == count:
        return x, sizes
    others = [axis for axis in range(x.rank) if axis not in chosen]
    return permute(b, x, others + chosen), (x.size // count, count, 1)


def _within_rank(b: Builder, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Sequence[int]]:
    """`x` with at most four axes, and those of them to reduce. Elements move only if merging won't do."""
    if x.rank <= MAX_RANK:
        return x, axes
    leading = x.rank - MAX_RANK + 1
    labels = [axis in axes for axis in range(x.rank)]
    groups = [list(range(leading)), *([axis] for axis in range(leading, x.rank))]  # as the operand has them
    if len(runs(x.shape[:leading], labels)) > 1:
        groups = runs(x.shape, labels)
    if len(groups) > MAX_RANK:
        x, sizes = _gathered(b, x, axes)
        return b.reshape(x, sizes), [1]
    chosen = [
        i for i, group in enumerate(groups) if any(labels[axis] and x.shape[axis] > 1 for axis in group)
    ]
    return b.reshape(x, merged(x.shape, groups)), chosen


def _as_image(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` with the reduced elements along the height and width of an image."""
    if x.rank == 4 and list(axes) == [1, 2]:
        return x
    x, (outer, count, inner) = _gathered(b, x, axes)
    return b.reshape(x, (outer, count, 1, inner))


def _as_rows(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` with the reduced elements along the rows of a matrix."""
    x, (outer, count, inner) = _gathered(b, x, axes)
    if inner > 1:
        x = permute(b, b.reshape(x, (outer, count, inner)), (0, 2, 1))
    return b.reshape(x, (outer * inner, count))


def reduced(b: Builder, code: Op, x: Tensor, axes: Sequence[int]) -> Tensor:
    """By one of NNAPI's own reductions."""
    if x.size == b.output.size:
        return b.reshape(x, b.output.shape)
    keep = b.output.rank == x.rank
    x, axes = _within_rank(b, x, axes)
    return b.reshape(b.op(code, x, axes, int(keep) if code == Op.MEAN else keep), b.output.shape)


def pooled(b: Builder, code: Op, x: Tensor, axes: Sequence[int]) -> Tensor:
    """By a pool with one window."""
    image = _as_image(b, x, axes)
    _, height, width, _ = image.shape
    return b.reshape(b.op(code, image, Padding.VALID, 1, 1, width, height, Activation.NONE), b.output.shape)


def convolved(b: Builder, x: Tensor, axes: Sequence[int], factor: float) -> Tensor:
    """A quantised sum times `factor`, rounded once and without floats: a product with equal weights."""
    require_small(count_of(x, axes), "terms in one sum", _MAX_TERMS)
    weight = number_like(b, factor, x, _WEIGHT)

    def weights(*shape: int) -> Tensor:
        require_small(math.prod(shape), "weights")
        return with_data(weight, np.full(shape, b.value(weight, "the weight")))

    def by_window() -> Tensor:
        image, rest = _as_image(b, x, axes), (Padding.VALID, 1, 1, 1, Activation.NONE)
        return product(b, Op.DEPTHWISE_CONV_2D, image, weights(1, *image.shape[1:]), None, rest)

    def by_layer() -> Tensor:
        rows = _as_rows(b, x, axes)
        return product(b, Op.FULLY_CONNECTED, rows, weights(1, rows.shape[1]), None, (Activation.NONE,))

    def by_pixel() -> Tensor:
        rest = Padding.VALID, 1, 1, Activation.NONE
        return product(b, Op.CONV_2D, x, weights(1, 1, 1, x.shape[-1]), None, rest)

    if x.rank - 1 not in axes or count_of(x, axes) != x.shape[-1]:
        return b.first(by_window, by_layer)
    return b.first(by_pixel, by_layer, by_window) if x.rank == 4 else b.first(by_layer, by_window)


def by_rows(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """A float sum, by the one operation of the first feature level that keeps an infinity."""
    return b.reshape(row_sums(b, _as_rows(b, x, axes)), b.output.shape)


def halved(b: Builder, joined: Callable[[Tensor, Tensor], Tensor], x: Tensor, axes: Sequence[int]) -> Tensor:
    """By joining the two halves of an axis, again and again."""
    x, axes = _within_rank(b, x, axes)
    for axis in axes:
        left_over = []
        while x.shape[axis] > 1:
            half, odd = divmod(x.shape[axis], 2)
            left_over += [part(b, x, axis, -1, None)] if odd else []
            x = joined(part(b, x, axis, 0, half), part(b, x, axis, half, 2 * half))
        for last in left_over:
            x = joined(x, last)
    return b.reshape(x, b.output.shape)
