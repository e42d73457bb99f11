"""Float sums and multiples that keep infinities.

Android's ADD, SUB, MUL, DIV, pools and products clamp their results to the largest finite float, as TFLite's
do. An op that TFLite doesn't clamp, such as SUM, is built from the operations here instead.
"""

from __future__ import annotations

import numpy as np

from nnapi_py.codes import Activation, Op

from ...graph.model import Tensor
from ..builder import Builder
from .broadcast import binary, unary, zeros
from .moves import concatenate


def row_sums(b: Builder, rows: Tensor, weight: float = 1.0, start: Tensor | None = None) -> Tensor:
    """`weight` times the sum of each row, plus the column `start`: one step of an RNN with no activation."""
    count, length = rows.shape
    weights = b.constant(np.full((1, length), weight, rows.dtype))
    one, bias = b.constant(np.ones((1, 1), rows.dtype)), zeros(b, (1,), rows)
    state = zeros(b, (count, 1), rows) if start is None else start
    return b.ops(Op.RNN, rows, weights, one, bias, state, Activation.NONE)[1]


def added(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """`x + y`, for two tensors of one shape."""

    def as_pair() -> Tensor:
        pair = concatenate(b, [b.reshape(each, (1, x.size)) for each in (x, y)], 0)
        return b.op(Op.REDUCE_SUM, pair, [0], False)

    def as_step() -> Tensor:
        return row_sums(b, b.reshape(x, (x.size, 1)), start=b.reshape(y, (x.size, 1)))

    return b.reshape(b.first(as_pair, as_step), x.shape)


def scaled(b: Builder, x: Tensor, factor: float) -> Tensor:
    """`x * factor`."""

    def by_signs() -> Tensor:  # PRELU scales the negative elements
        alpha = b.constant(np.array([abs(factor)], x.dtype))
        negative = binary(b, Op.PRELU, unary(b, Op.NEG, binary(b, Op.PRELU, x, alpha)), alpha)
        return unary(b, Op.NEG, negative) if factor > 0 else negative

    if factor == 1:
        return x
    return b.reshape(b.first(by_signs, lambda: row_sums(b, b.reshape(x, (x.size, 1)), factor)), x.shape)


def running_sums(b: Builder, x: Tensor, time_major: bool) -> Tensor:
    """The running sums of `x`, of shape [rows, count, 1] or else time-major, in order, by one RNN."""
    one, state = b.constant(np.ones((1, 1), x.dtype)), zeros(b, (x.shape[time_major], 1), x)
    inputs = x, one, one, zeros(b, (1,), x), state, Activation.NONE, int(time_major)
    return b.op(Op.UNIDIRECTIONAL_SEQUENCE_RNN, *inputs)
