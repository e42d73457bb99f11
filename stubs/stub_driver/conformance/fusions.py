"""The pairs of operations that drivers merge into one, or cancel, when the second reads the first."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from nnapi_py.codes import Op

from .variants import Variant

_WINDOWS = Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.AVERAGE_POOL_2D, Op.MAX_POOL_2D
_PRODUCTS = Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.FULLY_CONNECTED, Op.BATCH_MATMUL
_ARITHMETIC = Op.ADD, Op.SUB, Op.MUL
_CONVERSIONS = Op.QUANTIZE, Op.DEQUANTIZE, Op.CAST
_VIEWS = Op.TRANSPOSE, Op.RESHAPE
_PADS, _SLICES = (Op.PAD, Op.PAD_V2, Op.MIRROR_PAD), (Op.SLICE, Op.STRIDED_SLICE)
_PAIRS = (
    *product((*_PADS, Op.SPACE_TO_BATCH_ND), _WINDOWS),
    *product(_PRODUCTS, (*_ARITHMETIC, Op.RELU, Op.RELU6, Op.LOGISTIC, Op.HARD_SWISH, Op.PRELU)),
    *product(_ARITHMETIC, (*_ARITHMETIC, Op.RELU, Op.CONV_2D, Op.FULLY_CONNECTED)),
    *product(_VIEWS, (*_VIEWS, Op.FULLY_CONNECTED, Op.BATCH_MATMUL, Op.SOFTMAX, Op.MEAN)),
    *((code, code) for code in (*_PADS, *_SLICES, Op.MAXIMUM, Op.MINIMUM, Op.CONCATENATION)),
    *[*product(_CONVERSIONS, _CONVERSIONS)] * 4,  # for more of the types that each can give
    *((Op.MAXIMUM, Op.MINIMUM), (Op.RELU, Op.MINIMUM), (Op.CONCATENATION, Op.SLICE), (Op.SQRT, Op.DIV)),
)


def fusible(choices: Sequence[Variant]) -> list[tuple[Variant, list[Variant]]]:
    """Each of `choices` that can come first in a pair, with the variants of an operation that can follow."""
    by_code: dict[Op, list[Variant]] = {}
    for variant in choices:
        by_code.setdefault(variant.code, []).append(variant)
    return [
        (variant, by_code[second])
        for first, second in _PAIRS
        if second in by_code
        for variant in by_code.get(first, ())
    ]
