"""Convolutions: plain, dilated, grouped and depthwise."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering.activation import fuse_code
from ..lowering.axes import require_rank
from ..lowering.weights import Scalars, product, stored_weights, with_data
from ..lowering.windows import padding_code
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)

Pair = tuple[int, int]

#: A filter is filled out with zeros only up to this many times its size. Beyond that the CPU is better.
MAX_GROWTH = 32


@mappings.maps("CONV_2D", version=8, ignores=["quantized_bias_type"])
def conv_2d(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    padding: str,
    stride_w: int,
    stride_h: int,
    dilation_w_factor: int,
    dilation_h_factor: int,
    fused_activation_function: str,
) -> Tensor:
    require_rank(x, 4)
    require_rank(weights, 4)
    weights = stored_weights(b, weights, x)
    scalars = padding_code(padding), stride_w, stride_h, fuse_code(fused_activation_function)
    dilation = dilation_w_factor, dilation_h_factor
    groups = x.shape[3] // max(weights.shape[3], 1)
    if groups > 1:
        return _grouped(b, groups, x, weights, bias, scalars, dilation)
    return _dilated(b, Op.CONV_2D, x, weights, bias, scalars, dilation)


# TFLite's kernels take the multiplier from the shapes too.
@mappings.maps("DEPTHWISE_CONV_2D", version=7, ignores=["depth_multiplier"])
def depthwise_conv_2d(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    padding: str,
    stride_w: int,
    stride_h: int,
    dilation_w_factor: int,
    dilation_h_factor: int,
    fused_activation_function: str,
) -> Tensor:
    require_rank(x, 4)
    require_rank(weights, 4)
    multiplier = weights.shape[3] // max(x.shape[3], 1)
    scalars = padding_code(padding), stride_w, stride_h, multiplier, fuse_code(fused_activation_function)
    dilation = dilation_w_factor, dilation_h_factor
    return _dilated(b, Op.DEPTHWISE_CONV_2D, x, stored_weights(b, weights, x), bias, scalars, dilation)


def _grouped(
    b: Builder, groups: int, x: Tensor, weights: Tensor, bias: Tensor | None, scalars: Scalars, dilation: Pair
) -> Tensor:
    *window, activation = scalars
    grouped = *window, groups, activation, False
    return b.first(
        lambda: product(b, Op.GROUPED_CONV_2D, x, _spread(b, weights, dilation), bias, grouped),
        lambda: _dilated(b, Op.CONV_2D, x, _ungrouped(b, weights, groups), bias, scalars, dilation),
    )


def _dilated(
    b: Builder, code: Op, x: Tensor, weights: Tensor, bias: Tensor | None, scalars: Scalars, dilation: Pair
) -> Tensor:
    if dilation == (1, 1):
        return product(b, code, x, weights, bias, scalars)
    return b.first(
        lambda: product(b, code, x, weights, bias, (*scalars, False, *dilation)),
        lambda: product(b, code, x, _spread(b, weights, dilation), bias, scalars),
    )


def _spread(b: Builder, weights: Tensor, dilation: Pair) -> Tensor:
    """The filter with its dilation written out as zeros."""
    across, down = dilation
    if min(dilation) < 1:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"the dilation is {across} by {down}")
    count, height, width, depth = weights.shape
    shape = count, (height - 1) * down + 1, (width - 1) * across + 1, depth
    if shape == weights.shape:
        return weights
    data = _blank(b, weights, shape)
    data[:, ::down, ::across] = weights.data
    return with_data(weights, data)


def _ungrouped(b: Builder, weights: Tensor, groups: int) -> Tensor:
    """The filter of a plain convolution, with zeros for the input channels of other groups."""
    count, height, width, depth = weights.shape
    data = _blank(b, weights, (count, height, width, groups, depth))
    channels = np.arange(count)
    data[channels, :, :, channels * groups // count] = weights.data
    return with_data(weights, data.reshape(count, height, width, -1))


def _blank(b: Builder, weights: Tensor, shape: tuple[int, ...]) -> Any:
    dtype = b.value(weights, "the filter").dtype
    if np.prod(shape, dtype=float) > MAX_GROWTH * weights.size:
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_SIZE,
            f"with its zeros, the filter {list(weights.shape)} would be over {MAX_GROWTH} times larger",
        )
    return np.full(shape, weights.zero_point, dtype)
