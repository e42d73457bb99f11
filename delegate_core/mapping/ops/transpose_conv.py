"""Transposed convolutions: TFLite's, and MediaPipe's custom op."""

from __future__ import annotations

from nnapi_py.codes import Activation, Op, Padding

from ...graph.model import Tensor
from ...rewrites.geometry import transpose_bias_options
from ..builder import Builder
from ..lowering.activation import fuse_code
from ..lowering.axes import require_rank
from ..lowering.convolution import Convolution
from ..lowering.in_float import weighted_or_float
from ..lowering.phases import by_phases
from ..lowering.weights import product, stored_weights
from ..lowering.windows import Pair, Window, padding_code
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
    strides: Pair,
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
    heads = [max(over, 0) // 2 for over in excess]

    def form(x: Tensor, bias: Tensor | None, like: Tensor) -> Tensor:
        def native() -> Tensor:
            scalars = shape, padding, strides[1], strides[0], activation, False
            return product(b, Op.TRANSPOSE_CONV_2D, x, weights, bias, scalars, like)

        def lengthened() -> Tensor:  # NNAPI's output ends with the last window, unless less than 0 is cut off
            scalars = 0, excess[1], 0, excess[0], strides[1], strides[0], activation, False
            return product(b, Op.TRANSPOSE_CONV_2D, x, weights, bias, scalars, like)

        conv = Convolution(x, weights, bias, Window(padding, weights.shape[1:3], strides), activation, like)
        return b.first(
            lengthened if padding == Padding.VALID and any(excess) else native,
            lambda: by_phases(b, conv, heads, shape),
        )

    return weighted_or_float(b, form, x, weights, bias)
