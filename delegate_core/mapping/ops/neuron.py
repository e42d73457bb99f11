"""Neuron's own operations. Where a library lacks one, its node falls back on the common mapping.

Most keep a quantised node in 8 bits where the common mapping needs float32, which an APU may not have.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from neuron_py import table
from neuron_py.codes import NeuronOp, NeuronOperandCode
from nnapi_py.codes import LATEST_FEATURE_LEVEL, Op, OperandCode
from nnapi_py.spec import ChannelScales, Operand

from ...graph.model import Tensor
from ...rewrites import geometry
from ..builder import Builder
from ..lowering.activation import fuse_code
from ..lowering.axes import axis_of, integers, pairs, require_rank
from ..lowering.broadcast import binary, unary
from ..lowering.quantization import FLOAT, unpacked
from ..lowering.weights import product
from ..lowering.windows import padding_code
from ..operands import MAX_RANK, operand_of
from ..patterns import ANY, capture, constant, op
from ..refusal import Kind, Unsupported, or_refuse
from ..registry import Mappings
from . import detection

mappings = Mappings(builtin=False)

_TANH_APPROXIMATION = Operand(OperandCode.UINT32, value=1)
#: The ranks at which an operand has the axes of its tensor.
_RANKS = range(1, MAX_RANK + 1)
_LAYOUT_OPTIONS = "keep_num_dims", "asymmetric_quantize_inputs", "quantized_bias_type"


@mappings.maps("GELU", version=3, backend="neuron")
def gelu(b: Builder, x: Tensor, *, approximate: bool) -> Tensor:
    if not approximate:
        raise Unsupported(Kind.UNSUPPORTED_OPERATOR_VARIANT, "no open source shows Neuron's exact GELU")
    return b.op(NeuronOp.GELU_V2, x, _TANH_APPROXIMATION, like=b.output)


@mappings.maps("SQUARED_DIFFERENCE", version=2, backend="neuron")
def squared_difference(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    _require_quantized(x)
    return binary(b, table.SQUARED_DIFFERENCE, x, y, like=b.output)


@mappings.maps("RSQRT", version=3, backend="neuron")
def rsqrt(b: Builder, x: Tensor) -> Tensor:
    _require_quantized(x)
    return unary(b, table.RSQRT, x, like=b.output)


@mappings.maps("QUANTIZE", version=3, backend="neuron")
def change_signedness(b: Builder, x: Tensor) -> Tensor:
    _require_quantized(x)
    if b.operand(x).type == b.operand(b.output).type:
        raise Unsupported(Kind.UNSUPPORTED_OPERATOR_VARIANT, "the common mapping rescales within one type")
    return unary(b, table.REQUANTIZE, x, like=b.output)


@mappings.maps("UNPACK", version=6, ignores=["num"], integers=True, backend="neuron")
def unpack(b: Builder, x: Tensor, *, axis: int) -> list[Tensor]:
    require_rank(x, *_RANKS)
    return b.ops(table.UNPACK, x, axis_of(axis, x.rank))


@mappings.maps("REVERSE_V2", version=4, integers=True, backend="neuron")
def reverse(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    require_rank(x, *_RANKS)
    return b.op(table.REVERSE, x, or_refuse(geometry.axes, integers(b, axes, "the axes"), x.rank))


@mappings.maps("MIRROR_PAD", version=3, integers=True, backend="neuron")
def mirror_pad(b: Builder, x: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    require_rank(x, *_RANKS)
    return b.op(table.MIRROR_PAD, x, pairs(b, paddings, "the paddings", x.rank), table.MIRROR_MODES[mode])


@mappings.maps("TFLite_Detection_PostProcess", backend="neuron")
def detect(
    b: Builder, codes: Tensor, scores: Tensor, anchors: Tensor, *, custom_options: bytes
) -> list[Tensor]:
    """For scores with a background class, since the operation is not told how many classes there are."""
    options = detection.checked_options(b, codes, scores, anchors, custom_options)
    if scores.shape[2] == options.num_classes:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_SIZE, "the scores have no background class")
    scales = options.y_scale, options.x_scale, options.h_scale, options.w_scale
    counts = options.max_detections, options.max_classes_per_detection, options.detections_per_class
    thresholds = options.nms_score_threshold, options.nms_iou_threshold
    inputs = scores, codes, anchors, *scales, options.use_regular_nms, *counts, *thresholds, False
    best, boxes, classes, count = b.ops(table.DETECTION, *inputs)
    return [boxes, classes, best, count]


def _is_asymmetric(weights: Tensor) -> bool:
    """Whether weights have zero points of a kind that Neuron has a type for, and NNAPI has none."""
    if weights.channels is None:
        return weights.dtype == "int4" and weights.zero_point != 0
    return weights.dtype in ("int4", "int8") and bool(weights.channels.zero_points.any())


@mappings.rewrite(
    op(
        "FULLY_CONNECTED",
        capture("x"),
        op("DEQUANTIZE", constant("weights", _is_asymmetric), version=7),
        capture("bias") | None,
        version=14,
        fused_activation_function=capture("activation"),
        options=dict.fromkeys(_LAYOUT_OPTIONS, ANY),
    ),
    when=lambda target: target.backend == "neuron",
)
def asymmetric_layer(b: Builder, x: Tensor, weights: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    """On Neuron, the weights stay quantised if they are asymmetric int4, or asymmetric in each channel."""
    real = b.op(Op.DEQUANTIZE, _in_own_type(b, weights), like=FLOAT)
    return product(b, Op.FULLY_CONNECTED, x, real, bias, (fuse_code(activation),))


@mappings.maps("FULLY_CONNECTED", version=14, ignores=_LAYOUT_OPTIONS, backend="neuron")
def four_bit_layer(
    b: Builder, x: Tensor, weights: Tensor, bias: Tensor | None = None, *, fused_activation_function: str
) -> Tensor:
    """For int4 weights with one scale."""
    return _with_four_bits(b, Op.FULLY_CONNECTED, x, weights, bias, fuse_code(fused_activation_function))


@mappings.maps("CONV_2D", version=8, ignores=["quantized_bias_type"], backend="neuron")
def four_bit_convolution(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    padding: str,
    stride_w: int,
    stride_h: int,
    fused_activation_function: str,
) -> Tensor:
    """For int4 weights with one scale."""
    scalars = padding_code(padding), stride_w, stride_h, fuse_code(fused_activation_function)
    return _with_four_bits(b, Op.CONV_2D, x, weights, bias, *scalars)


def _with_four_bits(
    b: Builder, code: Op, x: Tensor, weights: Tensor, bias: Tensor | None, *scalars: Any
) -> Tensor:
    if weights.dtype != "int4" or weights.zero_point or not weights.scale or weights.data is None:
        raise Unsupported(
            Kind.UNSUPPORTED_INPUT_TYPE, f"{weights.name!r} is not symmetric int4 with one scale"
        )
    own = _in_own_type(b, weights)
    if x.dtype == "float32":
        return product(b, code, x, b.op(Op.DEQUANTIZE, own, like=FLOAT), bias, scalars)
    return product(b, code, x, b.standing_for(own, weights), bias, scalars)


def _in_own_type(b: Builder, weights: Tensor) -> Operand:
    """Constant weights in a type that only Neuron has. Four-bit values take a byte each."""
    channels, code = weights.channels, NeuronOperandCode
    if channels is None:
        kind = code.TENSOR_QUANT4_ASYMM_SIGNED if weights.zero_point else code.TENSOR_QUANT4_SYMM
        return operand_of(unpacked(b, weights), LATEST_FEATURE_LEVEL)._replace(type=kind)
    symmetric = unpacked(b, weights)._replace(
        channels=channels._replace(zero_points=0 * channels.zero_points)
    )
    scales = ChannelScales(channels.scales, channels.axis, channels.zero_points.astype(np.int32))
    return b.operand(symmetric)._replace(type=code.TENSOR_QUANT8_ASYMM_SIGNED_PER_CHANNEL, channels=scales)


def _require_quantized(x: Tensor) -> None:
    if not x.quantized:
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"{x.name!r} is {x.dtype}, and not quantised")
