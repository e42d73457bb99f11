"""Convolutions: plain, dilated, grouped and depthwise."""

from __future__ import annotations

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering.activation import fuse_code
from ..lowering.axes import require_rank
from ..lowering.convolution import Convolution, depthwise, grouped, plain
from ..lowering.in_float import weighted_or_float
from ..lowering.weights import stored_weights
from ..lowering.windows import Window, padding_code
from ..registry import Mappings

mappings = Mappings(builtin=False)


@mappings.maps("DEPTHWISE_CONV_2D", version=7, ignores=["depth_multiplier"])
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
    """The number of groups and the depth multiplier come from the shapes, as in TFLite's kernels."""
    require_rank(x, 4)
    require_rank(weights, 4)
    weights = stored_weights(b, weights, x)
    dilation = dilation_h_factor, dilation_w_factor
    window = Window(padding_code(padding), weights.shape[1:3], (stride_h, stride_w), dilation)
    activation = fuse_code(fused_activation_function)
    if b.node.op == "DEPTHWISE_CONV_2D":
        form = depthwise
    else:
        form = grouped if x.shape[3] // max(weights.shape[3], 1) > 1 else plain
    return weighted_or_float(
        b,
        lambda x, bias, like: form(b, Convolution(x, weights, bias, window, activation, like)),
        x,
        weights,
        bias,
    )
