"""Activation functions."""

from __future__ import annotations

import numpy as np

from nnapi_py.codes import Activation, Op
from nnapi_py.formulas import gelu_logit
from nnapi_py.spec import Array

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering.activation import activate
from ..lowering.broadcast import binary
from ..lowering.elementwise import elementwise
from ..lowering.quantization import number_like
from ..lowering.terms import Term, evaluate
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)

#: Android's fixed-point LOGISTIC and TANH fail on finer inputs, and saturate too early on coarser ones.
_FINEST_SIGMOID_SCALE, _COARSEST_SIGMOID_SCALE = 2**-27, 4


@mappings.maps("RELU_N1_TO_1")
@mappings.maps("RELU", "RELU6", version=3)
def clamp(b: Builder, x: Tensor) -> Tensor:
    return activate(b, x, b.node.op, b.output)


@mappings.maps("RELU_0_TO_1")
def relu_0_to_1(b: Builder, x: Tensor) -> Tensor:
    if x.dtype == "float32":
        return Term(b, x).times_above_zero(1).times_within_one(1).tensor
    return activate(b, activate(b, x, "RELU", b.output), "RELU_N1_TO_1")


@mappings.maps("LOGISTIC", "TANH", version=3)
def sigmoid(b: Builder, x: Tensor) -> Tensor:
    code = Op[b.node.op]
    native = [code] if not x.scale or _FINEST_SIGMOID_SCALE < x.scale < _COARSEST_SIGMOID_SCALE else []
    return elementwise(b, x, np.tanh if code == Op.TANH else _logistic, lambda x: x.apply(code), *native)


@mappings.maps("PRELU")
def prelu(b: Builder, x: Tensor, alpha: Tensor) -> Tensor:
    if alpha.dtype == "int16":
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"TFLite reads the int16 {alpha.name!r} as int8")
    return b.first(
        lambda: binary(b, Op.PRELU, x, alpha, like=b.output), lambda: evaluate(b, _sloped, x, alpha)
    )


@mappings.maps("LEAKY_RELU", version=2)
def leaky_relu(b: Builder, x: Tensor, *, alpha: float) -> Tensor:
    def formula(x: Term) -> Term:
        return _sloped(x, Term(b, number_like(b, alpha, x.tensor)))

    return elementwise(
        b, x, lambda x: np.where(x < 0, x * alpha, x), formula, Op.PRELU, number_like(b, alpha, x)
    )


@mappings.maps("ELU")
def elu(b: Builder, x: Tensor) -> Tensor:
    def formula(x: Term) -> Term:
        return b.first(
            lambda: x.apply(Op.ELU, 1.0),
            lambda: x.combine(Op.MAXIMUM, x.combine(Op.MINIMUM, 0).apply(Op.EXP) - 1),
            lambda: x.times_above_zero(1) + ((-x.times_above_zero(-1)).apply(Op.EXP) - 1),
        )

    return elementwise(b, x, lambda x: np.where(x < 0, np.expm1(x), x), formula, Op.ELU, 1.0)


@mappings.maps("HARD_SWISH")
def hard_swish(b: Builder, x: Tensor) -> Tensor:
    def formula(x: Term) -> Term:
        return b.first(
            lambda: x.apply(Op.HARD_SWISH), lambda: x.gated(x.combine(Op.ADD, 3, Activation.RELU6) * (1 / 6))
        )

    return elementwise(b, x, lambda x: x * (x + 3).clip(0, 6) / 6, formula, Op.HARD_SWISH)


@mappings.maps("GELU", version=3)
def gelu(b: Builder, x: Tensor, *, approximate: bool) -> Tensor:
    return elementwise(
        b,
        x,
        lambda x: x * _logistic(gelu_logit(x, approximate)),
        lambda x: x.gated(gelu_logit(x, approximate).apply(Op.LOGISTIC)),
    )


def _logistic(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _sloped(x: Term, alpha: Term) -> Term:
    """`x`, times `alpha` where it is below zero."""
    return x.b.first(
        lambda: x.combine(Op.PRELU, alpha), lambda: x.times_above_zero(1) + x.times_above_zero(-1) * -alpha
    )
