"""The weights and biases of convolutions and matrix products, as NNAPI wants them."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import Array

from ...graph.codes import dtype_name
from ...graph.model import Tensor
from ...rewrites.weights import PACKED_BITS, densify, unpack
from ..builder import Builder
from ..refusal import Kind, Unsupported, or_refuse
from .quantization import dequantize

Scalars = tuple[Any, ...]

#: From this feature level on, a quantised product may be rescaled by a factor of 1 or more.
_ANY_SCALE_LEVEL = 3


def with_data(weights: Tensor, data: Array) -> Tensor:
    """A constant quantised as `weights` is. Per-channel weights must keep their channel axis."""
    return weights._replace(dtype=dtype_name(data.dtype), shape=data.shape, data=np.asarray(data, order="C"))


def stored_weights(b: Builder, weights: Tensor, x: Tensor) -> Tensor:
    """`weights` dense and in a type that NNAPI has, with the values that TFLite's kernels read."""
    if weights.sparsity is not None:
        weights = with_data(weights._replace(sparsity=None), or_refuse(densify, weights))
    elif weights.dtype in PACKED_BITS:
        weights = with_data(weights, or_refuse(unpack, weights))
    if x.dtype == "float32" and weights.dtype in ("int8", "uint8"):
        if weights.zero_point or not weights.quantized:
            raise Unsupported(
                Kind.UNSUPPORTED_HYBRID_OPERATOR,
                f"hybrid weights {weights.name!r} have scale {weights.scale:g} and zero point "
                f"{weights.zero_point}, and must be symmetric",
            )
        if weights.dtype == "uint8":  # early converters labelled signed hybrid weights so
            weights = with_data(weights, b.value(weights, "the uint8 hybrid weights").view(np.int8))
    b.operand(weights)  # refuses bad ones before a lowering rearranges them
    return weights


def product(b: Builder, code: Op, x: Tensor, weights: Tensor, bias: Tensor | None, rest: Scalars) -> Tensor:
    """An operation on `x`, `stored_weights`, a bias and the `rest`, with a result like the node's output.

    The weights of a hybrid op are dequantised, and a missing bias is zero.
    """
    like = b.output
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
    if x.dtype == "float32":
        weights, bias = dequantize(b, weights), dequantize(b, bias)
    elif x.quantized and bias.data is not None:
        # TFLite's kernels assume the bias's scale, where NNAPI checks it to the last digit.
        scale = float(np.float32(x.scale * weights.scale)) if weights.channels is None else 0.0
        bias = bias if bias.scale == scale else bias._replace(scale=scale)
    return b.emit(code, (x, weights, bias, *rest), (like,))[0]
