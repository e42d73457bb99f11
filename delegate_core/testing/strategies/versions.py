"""The version that TFLite's converter gives a node, for the types and options that the strategies draw."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...graph.model import Tensor

_BY_TYPE = {"int16": 3, "int8": 2}
_HYBRID = {"asymmetric": 3, "hybrid": 2}

#: For ops that share rules, the version that each trait of a node implies. The first that it has decides.
_SHARED_RULES: dict[str, dict[str, int]] = {
    "ABS": {"int32": 5, "int16": 3, "int8": 2, "uint8": 2},
    "ADD": {"int64": 4, "int16": 3, "int8": 2},
    "ARG_MAX ARG_MIN STRIDED_SLICE": {"offset": 8, "new axes": 6, "rank>4 slice": 4, "bool": 3, "int8": 2},
    "AVERAGE_POOL_2D CONCATENATION GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD PACK": _BY_TYPE,
    "REDUCE_MAX REDUCE_MIN RELU6 RSQRT SOFTMAX TANH": _BY_TYPE,
    "BATCH_MATMUL": {**_BY_TYPE, "asymmetric": 4},
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": {"int16": 4, "rank 3": 3, "int8": 2},
    "BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN RNN": _HYBRID,
    "UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN": _HYBRID,
    "BROADCAST_TO": {"int8": 3, "int16": 3, "any": 2},
    "CAST": {"float16": 5, "to float16": 5, "int8": 3, "to int8": 3},
    "CONV_2D": {"grouped": 6, "int16": 4, "int8": 3, "hybrid per channel": 5, "hybrid": 2},
    "DEPTHWISE_CONV_2D": {"int16": 5, "hybrid per channel": 6, "hybrid": 4, "int8": 3, "dilated": 2},
    "DEPTH_TO_SPACE EQUAL GREATER L2_NORMALIZATION LESS_EQUAL LOG_SOFTMAX NOT_EQUAL SPACE_TO_DEPTH": {
        "int8": 2
    },
    "SPLIT_V SQUARED_DIFFERENCE SUM TOPK_V2": {"int8": 2},
    "DEQUANTIZE": {"int16": 3, "float16": 3, "per channel": 5, "int8": 2},
    "DIV": {"rank>4 broadcast": 2},
    "DYNAMIC_UPDATE_SLICE": {"last int64": 2},
    "EMBEDDING_LOOKUP": {"hybrid per channel": 4},
    "EXP LOG REDUCE_PROD SQRT": {"int8": 2, "int16": 2},
    "FILL": {"to int8": 3, "to int16": 3, "to bool": 2},
    "FLOOR_DIV": {"float32": 2},
    "FULLY_CONNECTED": {
        "hybrid per channel": 12,
        "two inputs": 6,
        "keep_num_dims": 5,
        "int8": 4,
        "asymmetric": 9,
        "hybrid": 3,
    },
    "GATHER": {"batch_dims": 5, "int16": 4, "bool": 3, "int8": 2},
    "GATHER_ND": {"bool": 5, "int16": 3},
    "GELU": {"int8": 2, "uint8": 2},
    "Landmarks2TransformMatrix TransformLandmarks TransformTensorBilinear": {"any": 2},
    "LEAKY_RELU": {"int16": 2},
    "LSTM": {"asymmetric": 4, "hybrid": 3, "basic": 2},
    "MAXIMUM MINIMUM": {"int16": 4, "rank>4 broadcast": 3, "int8": 2},
    "MUL": {"int64": 5, "int16": 4, "amplifying": 3, "int8": 2},
    "PAD PADV2": {"bool": 5, "rank>4": 4, **_BY_TYPE},
    "QUANTIZE": {"to int16": 2},
    "RANGE": {"int64": 2},
    "RELU": {**_BY_TYPE, "uint8": 2},
    "RESIZE_BILINEAR": {"int16": 4, "half_pixel_centers": 3, "int8": 2},
    "RESIZE_NEAREST_NEIGHBOR": {"int16": 4, "half_pixel_centers": 3, "align_corners": 3, "int8": 2},
    "REVERSE_V2": {"int8": 3, "bool": 2},
    "SELECT": {"rank 5": 3},
    "SIGN": {"int32": 2},
    "SLICE": {"rank>4": 5, "int16": 4, "int8": 2},
    "SPLIT": {"to int16": 4, "to int32": 3, "to int8": 2},
    "SUB": {"int16": 5, "int64": 4, "rank>4 broadcast": 3, "int8": 2},
    "SVDF": {"int8": 3, "asymmetric": 4, "hybrid": 2},
    "TILE": {"int8": 3},
    "TRANSPOSE": {"rank 6": 6, "int16": 5, "rank 5": 4, "bool": 3, "int8": 2},
    "TRANSPOSE_CONV": {"activation": 4, "four inputs": 3, "second int8": 2},
    "UNPACK": {"int8": 2, "uint8": 2, "bool": 3, "int16": 4},
}
_RULES = {op: rules for ops, rules in _SHARED_RULES.items() for op in ops.split()}


def op_version(
    op: str, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], options: Mapping[str, Any]
) -> int:
    """The version of a node with these tensors and options."""
    if op not in _RULES:
        return 1
    traits = set(_traits(op, inputs, outputs[0], options))
    return next((version for trait, version in _RULES[op].items() if trait in traits), 1)


def _traits(op: str, inputs: Sequence[Tensor | None], y: Tensor, options: Mapping[str, Any]) -> Iterator[str]:
    """Names for what the node has: its first input's type and rank, its options that are on, and more."""
    x, *others = (tensor for tensor in inputs if tensor is not None)
    second = others[0] if others else x
    hybrid = y.dtype == "float32" and second.dtype == "int8"
    yield from ("any", x.dtype, f"rank {x.rank}", f"to {y.dtype}", f"second {second.dtype}")
    yield f"last {others[-1].dtype}" if others else ""
    yield from (name for name, value in options.items() if value)
    conditions = {
        "activation": options.get("fused_activation_function", "NONE") != "NONE",
        "amplifying": 0 < y.scale <= x.scale * second.scale,
        "asymmetric": hybrid and options.get("asymmetric_quantize_inputs"),
        "basic": options.get("kernel_type") == "BASIC",
        "dilated": options.get("dilation_w_factor", 1) * options.get("dilation_h_factor", 1) > 1,
        "four inputs": len(others) == 3,
        "grouped": x.shape[-1:] != second.shape[-1:],
        "hybrid": hybrid,
        "hybrid per channel": hybrid and second.channels is not None,
        "new axes": options.get("ellipsis_mask") or options.get("new_axis_mask"),
        "per channel": x.channels is not None,
        "rank>4": x.rank > 4,
        "rank>4 broadcast": x.shape != second.shape and y.rank > 4,
        "rank>4 slice": op == "STRIDED_SLICE" and x.rank > 4,
        "two inputs": len(inputs) == 2,
    }
    yield from (name for name, holds in conditions.items() if holds)
