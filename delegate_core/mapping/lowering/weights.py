"""The weights and biases of convolutions and matrix products, as NNAPI wants them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnapi_py.codes import Activation, Op
from nnapi_py.spec import Array, Shape
from nnapi_py.table.sizes import float32

from ...graph.codes import dtype_name
from ...graph.model import Tensor
from ...rewrites.weights import Groups, densify
from ..builder import Builder
from ..refusal import Kind, Unsupported, or_refuse
from .broadcast import binary, zeros
from .fallbacks import or_if_refused
from .quantization import BYTES, decoded, dequantize, unpacked

Scalars = tuple[Any, ...]

#: From this feature level on, a quantised product may be rescaled by a factor of 1 or more.
_ANY_SCALE_LEVEL = 3


def with_data(weights: Tensor, data: Array) -> Tensor:
    """A constant quantised as `weights` is. Per-channel weights must keep their channel axis."""
    return weights._replace(dtype=dtype_name(data.dtype), shape=data.shape, data=np.asarray(data, order="C"))


def with_shape(b: Builder, weights: Tensor, shape: Shape) -> Tensor:
    """`weights` in another shape. Per-channel weights must keep their channel axis."""
    if weights.blocks is not None:  # blocks lie along the rows of a matrix
        return b.reshape(decoded(b, weights), shape)
    if weights.channels is not None:
        return with_data(weights, b.value(weights, "the per-channel weights").reshape(shape))
    return b.reshape(weights, shape)


def stored_weights(b: Builder, weights: Tensor, x: Tensor) -> Tensor:
    """`weights` dense and in at least 8 bits, with the values that TFLite's kernels read."""
    if weights.sparsity is not None:
        weights = with_data(weights._replace(sparsity=None), or_refuse(densify, weights))
    weights = unpacked(b, weights)
    if x.dtype != "float32" or weights.dtype not in BYTES:
        b.operand(weights)  # refuses bad ones before a lowering rearranges them
        return weights
    if not weights.quantized or or_refuse(Groups.of, weights).zero_points.any():
        raise Unsupported(
            Kind.UNSUPPORTED_HYBRID_OPERATOR,
            f"hybrid weights {weights.name!r} must be symmetric, with a scale and no zero point",
        )
    if weights.dtype == "uint8":  # early converters labelled signed hybrid weights so
        weights = with_data(weights, b.value(weights, "the uint8 hybrid weights").view(np.int8))
    b.operand(weights._replace(blocks=None) if weights.blocks else weights)
    return weights


def with_float_weights(b: Builder, weights: Tensor, use: Callable[[Tensor], Tensor]) -> Tensor:
    """`use(weights)` in float32. Quantised ones go to the device small, unless it refuses them so."""
    if weights.dtype == "float32" or weights.data is None:
        return use(dequantize(b, weights))
    return or_if_refused(b, lambda: use(dequantize(b, weights)), lambda: use(decoded(b, weights)))


def with_bias(b: Builder, y: Tensor, bias: Tensor | None, activation: Activation) -> Tensor:
    """`y + bias`, clamped, as an operation of its own if it needs one."""
    if activation == Activation.NONE and (bias is None or (bias.data is not None and not bias.data.any())):
        return y
    return binary(b, Op.ADD, y, zeros(b, (1,), y) if bias is None else bias, activation, like=y)


def product(
    b: Builder,
    code: Op,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    rest: Scalars,
    like: Tensor | None = None,
) -> Tensor:
    """An operation on `x`, `stored_weights`, a bias and the `rest`. `like` defaults to the node's output.

    The weights of a hybrid op are dequantised, and a missing bias is zero.
    """
    like = like or b.output
    if b.level < _ANY_SCALE_LEVEL and 0 < like.scale <= x.scale * weights.scale:
        raise Unsupported(  # Android's own validation misses most of these
            Kind.NOT_RESTRICTED_SCALE_COMPLIANT,
            f"the output scale {like.scale:g} is not above input times weights, {x.scale * weights.scale:g}",
            f"feature level {_ANY_SCALE_LEVEL}",
        )
    if bias is None:
        b.operand(x)  # refuses the types that numpy lacks
        count = weights.shape[-1 if code == Op.DEPTHWISE_CONV_2D else 0]
        bias = b.constant(np.zeros(count, "int32" if x.quantized else x.dtype))
    if x.dtype != "float32":
        if x.quantized and bias.data is not None:
            # TFLite's kernels assume the bias's scale, where NNAPI checks it to the last digit.
            scale = float32(x.scale * weights.scale) if weights.channels is None else 0.0
            bias = bias if bias.scale == scale else bias._replace(scale=scale)
        return b.emit(code, (x, weights, bias, *rest), (like,))[0]
    if weights.dtype == bias.dtype == "float32" and bias.data is not None:
        return b.emit(code, (x, weights, bias, *rest), (like,))[0]
    return _float_product(b, code, x, weights, dequantize(b, bias), rest, like)


def _float_product(
    b: Builder, code: Op, x: Tensor, weights: Tensor, bias: Tensor, rest: Scalars, like: Tensor
) -> Tensor:
    """`product` where the weights or the bias may reach the operation as the result of another."""

    def whole() -> Tensor:
        return with_float_weights(b, weights, lambda w: b.emit(code, (x, w, bias, *rest), (like,))[0])

    def bias_apart() -> Tensor:  # many devices take only a constant one
        (activation,) = (scalar for scalar in rest if isinstance(scalar, Activation))
        plain = tuple(Activation.NONE if scalar is activation else scalar for scalar in rest)
        return with_bias(b, product(b, code, x, weights, None, plain, like), bias, activation)

    return or_if_refused(b, whole, bias_apart) if bias.data is None else whole()
