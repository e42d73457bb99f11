"""Convolutions over volumes, which NNAPI has no operation for."""

from __future__ import annotations

from typing import Any

from ...graph.model import Tensor
from ...rewrites import geometry
from ..builder import Builder
from ..lowering import moves
from ..lowering.axes import require_rank
from ..lowering.lookup import require_small
from ..refusal import Kind, Unsupported, or_refuse
from ..registry import Mappings
from .convolution import conv_2d

mappings = Mappings(builtin=False)

#: The input is copied once for each slice of the filter, so the filter's depth is limited.
_MAX_DEPTH = 32


@mappings.maps("CONV_3D")
def conv_3d(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    padding: str,
    stride_d: int,
    stride_w: int,
    stride_h: int,
    dilation_d_factor: int,
    dilation_w_factor: int,
    dilation_h_factor: int,
    fused_activation_function: str,
) -> Tensor:
    """One CONV_2D over a batch of slices, whose channels hold the slices that the filter spans."""
    for tensor in (x, weights, b.output):
        require_rank(tensor, 5)
    if (x.dtype, weights.dtype, x.shape[4]) != ("float32", "float32", weights.shape[3]):
        raise Unsupported(
            Kind.UNSUPPORTED_INPUT_TYPE, "it needs float32, and a filter with the input's channels"
        )
    (batch, depth, height, width, channels), (taps, *window, _, filters) = x.shape, weights.shape
    require_small(taps, "slices of the filter", _MAX_DEPTH)
    count = b.output.shape[1]
    margins = or_refuse(geometry.padding, padding, depth, taps, stride_d, dilation_d_factor)
    volume = b.reshape(x, (batch, depth, height * width, channels))
    volume = moves.pad(b, volume, [(0, 0), margins, (0, 0), (0, 0)], moves.stored_zero(b, x))
    starts = range(0, taps * dilation_d_factor, dilation_d_factor)
    slices = [
        moves.part(b, volume, 1, start, start + (count - 1) * stride_d + 1, stride_d) for start in starts
    ]
    images = b.reshape(moves.concatenate(b, slices, 3), (batch * count, height, width, taps * channels))
    weights = b.reshape(moves.permute(b, weights, [4, 1, 2, 0, 3]), (filters, *window, taps * channels))
    options: dict[str, Any] = {"padding": padding, "fused_activation_function": fused_activation_function}
    options |= {"stride_w": stride_w, "dilation_w_factor": dilation_w_factor}
    options |= {"stride_h": stride_h, "dilation_h_factor": dilation_h_factor}
    return conv_2d(b, images, weights, bias, **options)
