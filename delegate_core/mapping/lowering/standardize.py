"""Forms of the norms that divide a float32 tensor by its root mean square along some axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ..builder import Builder
from ..operands import MAX_RANK
from .axes import around
from .formulas import floats
from .moves import permute
from .terms import Term

#: The smallest normal float16. A device may flush smaller numbers to zero.
SMALLEST_HALF = 2.0**-14


class Spread(NamedTuple):
    """What a norm takes the root of: `weight` times the mean square along `axes`, plus `epsilon`."""

    axes: Sequence[int]
    epsilon: float
    weight: float = 1.0
    #: Whether `epsilon` is a lower bound, and is not added.
    bounded: bool = False
    #: Whether the model squares with MUL, whose result stays finite. SQUARE's and others' may be infinite.
    saturates: bool = False


def layer_norm(b: Builder, x: Tensor, spread: Spread) -> Tensor:
    """`x` less its mean, over its standard deviation."""
    axes = spread.axes

    def native(image: Tensor) -> Tensor:
        return b.op(Op.INSTANCE_NORMALIZATION, image, 1.0, 0.0, spread.epsilon, False)

    def formula(x: Term, axes: Sequence[int]) -> Term:
        return _normalized(x - _reduced(x, Op.MEAN, axes), spread._replace(axes=axes))

    if b.mapper.target.relaxed:  # the native operation may square in float16
        return _along(b, x, axes, formula)
    return b.first(lambda: _as_image(b, x, axes, native), lambda: _along(b, x, axes, formula))


def rms_norm(b: Builder, x: Tensor, spread: Spread) -> Tensor:
    """`x` over the root of its spread."""
    return _along(b, x, spread.axes, lambda x, axes: _normalized(x, spread._replace(axes=axes)))


def root_in_float16(b: Builder, x: Tensor, spread: Spread, inverse: bool) -> Tensor:
    """The root of the spread of `x`, or one over it, with no step outside the range of float16."""

    def formula(x: Term, axes: Sequence[int]) -> Term:
        peak, _, mean_square = _scaled_down(x, spread._replace(axes=axes))
        if inverse:
            return _times(mean_square.apply(Op.RSQRT), spread.weight**-0.5) / peak
        return _times(mean_square.apply(Op.SQRT), spread.weight**0.5) * peak

    return _along(b, x, spread.axes, formula)


def largest_magnitude(x: Term, axes: Sequence[int], least: float = SMALLEST_HALF) -> Term:
    """The largest magnitude along `axes`, which are kept, and at least `least`."""
    return _reduced(x.apply(Op.ABS), Op.REDUCE_MAX, axes).combine(Op.MAXIMUM, least)


def _normalized(x: Term, spread: Spread) -> Term:
    if x.b.mapper.target.relaxed:
        _, scaled, mean_square = _scaled_down(x, spread)
        return scaled * _times(mean_square.apply(Op.RSQRT), spread.weight**-0.5)
    count = math.prod(x.tensor.shape[axis] for axis in spread.axes)
    squares = x * x if spread.saturates else x.squared()
    if spread.weight == count != 1:
        total = _reduced(squares, Op.REDUCE_SUM, spread.axes)
    else:
        total = _times(_reduced(squares, Op.MEAN, spread.axes), spread.weight)
    return x * (total + spread.epsilon).apply(Op.RSQRT)


def _scaled_down(x: Term, spread: Spread) -> tuple[Term, Term, Term]:
    """A peak, `x` over it, and the spread over its weight and the peak's square.

    The square of 256 overflows float16. Over the peak, no element is above 1. Epsilon is scaled too, as the
    square of a ratio, and it is raised until float16 holds both the root and its inverse.
    """
    least = max(math.sqrt(spread.epsilon / spread.weight), SMALLEST_HALF)
    peak = largest_magnitude(x, spread.axes, least)
    scaled = x / peak
    mean_square = _reduced(scaled * scaled, Op.MEAN, spread.axes)
    ratio = floats(x.b, [least]) / peak
    if spread.bounded or not spread.epsilon:
        return peak, scaled, mean_square.combine(Op.MAXIMUM, ratio * ratio)
    return peak, scaled, mean_square + ratio * ratio


def _times(x: Term, factor: float) -> Term:
    return x if math.isclose(factor, 1, rel_tol=2**-22) else x * factor


def _reduced(x: Term, code: Op, axes: Sequence[int]) -> Term:
    return Term(x.b, x.b.op(code, x.tensor, list(axes), 1 if code == Op.MEAN else True))


def _along(
    b: Builder, x: Tensor, axes: Sequence[int], formula: Callable[[Term, Sequence[int]], Term]
) -> Tensor:
    """`formula(x, axes)`, on a view of `x` if its rank is too high."""
    if x.rank <= MAX_RANK:
        return formula(Term(b, x), axes).tensor
    return _as_image(b, x, axes, lambda image: formula(Term(b, image), [1]).tensor)


def _as_image(b: Builder, x: Tensor, axes: Sequence[int], apply: Callable[[Tensor], Tensor]) -> Tensor:
    """`apply` on `x` as an image whose height runs along all of `axes`. It may reduce the height."""
    long = [axis for axis in axes if x.shape[axis] > 1] or [axes[0]]
    others = [axis for axis in range(x.rank) if axis not in long]
    order = sorted(others + long, key=lambda axis: (long[-1] if axis in long else axis, axis))
    moved = permute(b, x, order)
    start = order.index(long[0])
    before, count, after = around(moved.shape, start, start + len(long))
    result = apply(b.reshape(moved, (before, count, 1, after)))
    if result.size < x.size:
        return result
    return permute(b, b.reshape(result, moved.shape), np.argsort(order).tolist())
