"""Transposed convolutions: TFLite's, and MediaPipe's custom op."""

from __future__ import annotations

import numpy as np

from nnapi_py.codes import Activation, Op, Padding
from nnapi_py.spec import Array, Shape

from ...graph.model import Tensor
from ...rewrites.geometry import transpose_bias_options
from ..builder import Builder
from ..lowering.activation import fuse_code
from ..lowering.axes import require_rank
from ..lowering.weights import product, stored_weights, with_data
from ..lowering.windows import padding_code
from ..refusal import Kind, Unsupported, or_refuse
from ..registry import Mappings

mappings = Mappings(builtin=False)


@mappings.maps("TRANSPOSE_CONV", version=5, ignores=["quantized_bias_type"])
def transpose_conv(
    b: Builder,
    output_shape: Tensor,
    weights: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    padding: str,
    stride_w: int,
    stride_h: int,
    fused_activation_function: str,
) -> Tensor:
    b.value(output_shape, "the output shape")
    activation = fuse_code(fused_activation_function)
    return _transposed(b, x, weights, bias, padding_code(padding), (stride_h, stride_w), activation)


@mappings.maps("Convolution2DTransposeBias")
def mediapipe_transpose_conv(
    b: Builder, x: Tensor, weights: Tensor, bias: Tensor, *, custom_options: bytes
) -> Tensor:
    padding, stride_w, stride_h = or_refuse(transpose_bias_options, custom_options)
    return _transposed(b, x, weights, bias, padding_code(padding), (stride_h, stride_w), Activation.NONE)


def _transposed(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    padding: Padding,
    strides: Shape,
    activation: Activation,
) -> Tensor:
    for tensor in (x, weights, b.output):
        require_rank(tensor, 4)
    weights, shape = stored_weights(b, weights, x), b.output.shape
    # How far the windows reach beyond the output, on each axis.
    excess = [(x.shape[i] - 1) * strides[i - 1] + weights.shape[i] - shape[i] for i in (1, 2)]
    if not all(
        0 <= -over < stride if padding == Padding.VALID else 0 <= size * stride - result < stride
        for over, stride, size, result in zip(excess, strides, x.shape[1:], shape[1:])
    ):
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_SIZE,
            f"strides {list(strides)} don't take {list(x.shape)} to {list(shape)}",
        )
    if padding == Padding.VALID and any(excess):  # NNAPI's output ends with the last window
        margins = [(0, 0), (0, -excess[0]), (0, -excess[1]), (0, 0)]
        weights = with_data(
            weights, np.pad(b.value(weights, "the filter"), margins, constant_values=weights.zero_point)
        )
    scalars = shape, padding, strides[1], strides[0], activation, False
    return b.first(
        lambda: product(b, Op.TRANSPOSE_CONV_2D, x, weights, bias, scalars),
        lambda: _by_phases(b, x, weights, bias, strides, [max(over, 0) // 2 for over in excess], activation),
    )


def _by_phases(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    strides: Shape,
    heads: list[int],
    activation: Activation,
) -> Tensor:
    """A convolution with a set of channels for each position within a stride, then DEPTH_TO_SPACE."""
    stride, (_, height, width, _) = strides[0], b.output.shape
    if stride != strides[1] or height % stride or width % stride or weights.channels is not None:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_SIZE, "the output is not made of whole square blocks")
    rows, top, bottom = _taps(weights.shape[1], stride, heads[0], height // stride - x.shape[1])
    columns, left, right = _taps(weights.shape[2], stride, heads[1], width // stride - x.shape[2])
    margins = [(0, 0), (0, 1), (0, 1), (0, 0)]
    data = np.pad(b.value(weights, "the filter"), margins, constant_values=weights.zero_point)
    data = data[:, rows][:, :, :, columns].transpose(1, 3, 0, 2, 4, 5)
    weights = with_data(weights, data.reshape(-1, *data.shape[3:]))
    if bias is not None:
        bias = with_data(bias, np.tile(b.value(bias, "the bias"), stride**2))
    y = product(b, Op.CONV_2D, x, weights, bias, (left, right, top, bottom, 1, 1, activation))
    return y if stride == 1 else b.op(Op.DEPTH_TO_SPACE, y, stride)


def _taps(size: int, stride: int, head: int, growth: int) -> tuple[Array, int, int]:
    """For one axis: the filter's index for each phase and tap (`size` for none), and the padding."""
    before, after = (size - 1 - head) // stride, (stride - 1 + head) // stride
    indexes = np.arange(stride)[:, None] + head - stride * np.arange(-before, after + 1)
    return np.where((indexes >= 0) & (indexes < size), indexes, size), before, after + growth
