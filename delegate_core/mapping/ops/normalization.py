"""Softmax and the other ops that normalise along the last axis."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from nnapi_py.codes import Activation, Op

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering import int16_tables
from ..lowering.broadcast import binary, unary
from ..lowering.in_float import or_float
from ..lowering.matrices import below_peak, row_sums
from ..lowering.quantization import FLOAT
from ..lowering.terms import Term, evaluate, native_or_float
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)

#: Android's fixed-point softmax overflows, and returns nonsense, once its exponentials add up to this.
_SUM_LIMIT = 512
#: Rounding can't take the total of one row past 2. A row that overflowed comes to hundreds.
_IMPOSSIBLE_TOTAL = 16
#: TFLite divides by no smaller length than this.
_LEAST_NORM = 1e-6


@mappings.maps("SOFTMAX", version=4)
def softmax(b: Builder, x: Tensor, *, beta: float) -> Tensor:
    def in_float(x: Term) -> Term:
        def plainly() -> Term:
            if not beta > 0:
                raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"beta is {beta}")
            powers = (below_peak(x) * beta if beta != 1 else below_peak(x)).apply(Op.EXP)
            return powers / _row_sums(powers)

        return b.first(
            lambda: Term(b, _along_last_axis(b, Op.SOFTMAX, x.tensor, FLOAT, float(beta))), plainly
        )

    def as_stored() -> Tensor:
        return _along_last_axis(b, Op.SOFTMAX, x, b.output, float(beta))

    if x.dtype == "int16":
        return b.first(as_stored, lambda: int16_tables.softmax(b, x, beta))
    if x.quantized and x.rank and _may_overflow(b, x, beta):
        return b.first(lambda: evaluate(b, in_float, x), lambda: _without_overflow(b, as_stored()))
    return b.first(as_stored, lambda: evaluate(b, in_float, x))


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
    def plainly(x: Term) -> Term:
        logits = below_peak(x)
        return logits - _row_sums(logits.apply(Op.EXP)).apply(Op.LOG)

    return b.first(lambda: native_or_float(b, Op.LOG_SOFTMAX, x, 1.0, -1), lambda: evaluate(b, plainly, x))


@mappings.maps("L2_NORMALIZATION", version=2)
def l2_normalization(b: Builder, x: Tensor) -> Tensor:
    def plainly(x: Term) -> Term:
        return x / _row_sums(x * x).apply(Op.SQRT).combine(Op.MAXIMUM, _LEAST_NORM)

    return b.first(
        lambda: or_float(b, partial(_along_last_axis, b, Op.L2_NORMALIZATION), x),
        lambda: evaluate(b, plainly, x),
    )


@mappings.maps("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(
    b: Builder, x: Tensor, *, radius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    scalars = radius, float(bias), float(alpha), float(beta)
    return or_float(
        b, lambda x, like: _along_last_axis(b, Op.LOCAL_RESPONSE_NORMALIZATION, x, like, *scalars), x
    )


def _along_last_axis(b: Builder, code: Op, x: Tensor, like: Tensor, *scalars: Any) -> Tensor:
    """Rank 4 is the only one that all of these take at every feature level."""
    return b.first(
        lambda: unary(b, code, x, *scalars, like=like),
        lambda: b.reshape(
            b.op(code, b.reshape(x, (1,) * (4 - x.rank) + x.shape), *scalars, like=like), x.shape
        ),
    )


def _row_sums(x: Term) -> Term:
    return Term(x.b, row_sums(x.b, x.tensor))
