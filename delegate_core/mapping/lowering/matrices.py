"""Rows times a matrix, and the sum and the peak of each row, by whichever operation the device has."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from nnapi_py.codes import Activation, Op, Padding

from ...graph.model import Tensor
from ..builder import Builder
from ..refusal import Kind, Unsupported
from .axes import axis_of
from .broadcast import binary
from .fallbacks import or_if_refused
from .lookup import require_small
from .quantization import FLOAT
from .terms import Term
from .weights import product, with_bias, with_float_weights, with_shape

#: Without an operation for matrices, every single product is an element of one tensor.
_MAX_PRODUCTS = 2**26


def multiplied(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    activation: Activation = Activation.NONE,
    like: Tensor = FLOAT,
) -> Tensor:
    """The matrix `x @ weights.T + bias`, stored as `like` is. `x` is read as rows, whatever its shape."""
    count, depth = weights.shape
    rows = x.size // max(depth, 1)

    def batch_matmul(weights: Tensor) -> Tensor:
        y = b.op(Op.BATCH_MATMUL, b.reshape(x, (rows, depth)), weights, False, True, like=like)
        return with_bias(b, y, bias, activation)

    def elementwise(weights: Tensor) -> Tensor:
        y = sums_of_products(b, b.reshape(x, (rows, 1, depth)), weights)
        return with_bias(b, b.reshape(y, (rows, count)), bias, activation)

    layer = partial(as_layer, b, x, weights, bias, activation, like)
    if x.dtype != "float32":
        return or_if_refused(b, layer, lambda: batch_matmul(weights))
    return or_if_refused(
        b,
        layer,
        lambda: with_float_weights(b, weights, batch_matmul),
        lambda: with_float_weights(b, weights, elementwise),
    )


def as_layer(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    activation: Activation = Activation.NONE,
    like: Tensor = FLOAT,
) -> Tensor:
    """`multiplied`, by FULLY_CONNECTED or CONV_2D only."""
    count, depth = weights.shape
    rows = x.size // max(depth, 1)

    def fully_connected() -> Tensor:
        matrix = x if x.rank > 1 else b.reshape(x, (rows, depth))
        return product(b, Op.FULLY_CONNECTED, matrix, weights, bias, (activation,), like)

    def convolution() -> Tensor:
        image, kernel = b.reshape(x, (1, 1, rows, depth)), with_shape(b, weights, (count, 1, 1, depth))
        y = product(b, Op.CONV_2D, image, kernel, bias, (Padding.VALID, 1, 1, activation), like)
        return b.reshape(y, (rows, count))

    if weights.channels is not None and x.quantized:  # only convolutions take a scale for each channel
        return convolution()
    return or_if_refused(b, fully_connected, convolution)


def sums_of_products(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """The `row_sums` of float32 `x * y`. Neither has to be constant."""
    if x.dtype != "float32":
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"each product of {x.dtype} values would be rounded")
    products = binary(b, Op.MUL, x, y, Activation.NONE)
    require_small(products.size, "products", _MAX_PRODUCTS)
    return row_sums(b, products)


def row_sums(b: Builder, x: Tensor) -> Tensor:
    """The sums of a float32 tensor along its last axis, which stays with size 1."""
    count = x.shape[axis_of(-1, x.rank)]

    def by_mean() -> Tensor:
        return b.op(Op.MUL, b.op(Op.MEAN, x, [-1], 1), np.array([count], np.float32), Activation.NONE)

    def by_ones() -> Tensor:
        rows, ones = b.reshape(x, (math.prod(x.shape[:-1]), count)), np.ones((1, count), np.float32)
        return product(b, Op.FULLY_CONNECTED, rows, b.constant(ones), None, (Activation.NONE,), FLOAT)

    sums = b.first(lambda: b.op(Op.REDUCE_SUM, x, [-1], True), by_ones, by_mean)
    return b.reshape(sums, (*x.shape[:-1], 1))


def below_peak(x: Term) -> Term:
    """`x` less the largest element along its last axis."""
    b, shape = x.b, x.tensor.shape
    return x - Term(b, b.reshape(b.op(Op.REDUCE_MAX, x.tensor, [-1], True), (*shape[:-1], 1)))
