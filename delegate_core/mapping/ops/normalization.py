"""Softmax and the other ops that normalise along the last axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nnapi_py.codes import Activation, Op

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering.broadcast import binary
from ..lowering.terms import evaluate, native_or_float
from ..registry import Mappings

mappings = Mappings(builtin=False)

#: Android's fixed-point softmax overflows, and returns nonsense, once its exponentials add up to this.
_SUM_LIMIT = 512
#: Rounding can't take the total of one row past 2. A row that overflowed comes to hundreds.
_IMPOSSIBLE_TOTAL = 16


@mappings.maps("SOFTMAX", version=4)
def softmax(b: Builder, x: Tensor, *, beta: float) -> Tensor:
    if x.quantized and x.rank and _may_overflow(b, x, beta):
        return b.first(
            lambda: evaluate(b, lambda x: x.apply(Op.SOFTMAX, float(beta)), x),
            lambda: _without_overflow(b, _along_last_axis(b, Op.SOFTMAX, x, float(beta))),
        )
    return _along_last_axis(b, Op.SOFTMAX, x, float(beta))


def _may_overflow(b: Builder, x: Tensor, beta: float) -> bool:
    """On Android's CPU, flat logits are enough. Other drivers may share its code, but not at any cost."""
    flat = b.mapper.target.android_cpu and x.shape[-1] >= _SUM_LIMIT
    return flat or _usual_sum(x, beta) >= _SUM_LIMIT / 2


def _without_overflow(b: Builder, y: Tensor) -> Tensor:
    """Zero each row that adds up to far more than 1. It overflowed, so its true values all round to 0."""
    rows = b.reshape(y, (math.prod(y.shape[:-1]), y.shape[-1]))
    lowest = -128 if y.dtype == "int8" else 0
    minus_ones = b.constant(np.full((1, y.shape[-1]), lowest, y.dtype), 1.0, lowest + 1)
    bias = b.constant(np.array([round(_IMPOSSIBLE_TOTAL / y.scale)], np.int32), y.scale)
    up_to_one = Tensor(y.dtype, (1,), 1 / 255, lowest)
    keep = b.op(Op.FULLY_CONNECTED, rows, minus_ones, bias, Activation.NONE, like=up_to_one)
    return binary(b, Op.MUL, rows, keep, Activation.NONE, like=y)


def _usual_sum(x: Tensor, beta: float) -> float:
    """The sum of exponentials that a softmax divides by, for inputs spread evenly over their range."""
    step = abs(beta) * x.scale  # the exponentials are a geometric series
    return x.shape[-1] * (math.expm1(-256 * step) / (256 * math.expm1(-step)) if step > 0 else 1)


@mappings.maps("LOG_SOFTMAX", version=2)
def log_softmax(b: Builder, x: Tensor) -> Tensor:
    return native_or_float(b, Op.LOG_SOFTMAX, x, 1.0, -1)


@mappings.maps("L2_NORMALIZATION", version=2)
def l2_normalization(b: Builder, x: Tensor) -> Tensor:
    return _along_last_axis(b, Op.L2_NORMALIZATION, x)


@mappings.maps("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(
    b: Builder, x: Tensor, *, radius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    return _along_last_axis(
        b, Op.LOCAL_RESPONSE_NORMALIZATION, x, radius, float(bias), float(alpha), float(beta)
    )


def _along_last_axis(b: Builder, code: Op, x: Tensor, *scalars: Any) -> Tensor:
    """Rank 4 is the only one that all of these take at every feature level."""
    return b.first(
        lambda: native_or_float(b, code, x, *scalars),
        lambda: native_or_float(b, code, b.reshape(x, (1,) * (4 - x.rank) + x.shape), *scalars),
    )
