"""Functions of one tensor that converters write as several ops."""

from __future__ import annotations

import math

from nnapi_py.codes import Op
from nnapi_py.formulas import gelu_logit

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering.broadcast import unary
from ..lowering.quantization import number_like
from ..lowering.terms import Term
from ..patterns import Pattern, capture, op
from ..registry import Mappings
from . import neuron
from .arithmetic import arithmetic

mappings = Mappings(builtin=False)

#: The first feature level with HARD_SWISH.
_HARD_SWISH_LEVEL = 4

_FLOAT = capture("x", lambda x: x.dtype == "float32")
_BYTES = capture("x", lambda x: x.dtype in ("int8", "uint8") and x.scale)


def _product(a: Pattern, b: Pattern, number: float) -> Pattern:
    """The product of three factors, in any order."""
    return (
        op("MUL", op("MUL", a, b), number)
        | op("MUL", op("MUL", a, number), b)
        | op("MUL", a, op("MUL", b, number))
    )


def _gelu_pattern(x: Pattern) -> Pattern:
    cube = op("POW", x, 3) | op("MUL", op("MUL", x, x) | op("SQUARE", x), x)
    inner = op("MUL", op("ADD", x, op("MUL", cube, 0.044715)), math.sqrt(2 / math.pi))
    return _product(x, op("ADD", op("TANH", inner), 1), 0.5)


def _hard_swish_pattern(x: Pattern) -> Pattern:
    gate = op("ADD", x, 3, fused_activation_function="RELU6") | op("RELU6", op("ADD", x, 3))
    return _product(x, gate, 1 / 6) | op("DIV", op("MUL", x, gate), 6) | op("MUL", x, op("DIV", gate, 6))


@mappings.rewrite(_gelu_pattern(_FLOAT))
def tanh_gelu(b: Builder, x: Tensor) -> Tensor:
    """One operation on Neuron, and otherwise `x` times a LOGISTIC."""

    def formula() -> Tensor:
        return (Term(b, x) * gelu_logit(Term(b, x), True).apply(Op.LOGISTIC)).tensor

    if b.mapper.target.backend == "neuron":
        return b.first(lambda: neuron.gelu(b, x, approximate=True), formula)
    return formula()


@mappings.rewrite(_hard_swish_pattern(_FLOAT), when=lambda target: target.level >= _HARD_SWISH_LEVEL)
def hard_swish(b: Builder, x: Tensor) -> Tensor:
    """One HARD_SWISH."""
    return unary(b, Op.HARD_SWISH, x)


def _through_float(name: str) -> Pattern:
    """An op that has no 8-bit kernel in TFLite, with the conversions that the converter puts around it."""
    return op("QUANTIZE", op(name, op("DEQUANTIZE", _BYTES, version=2)), version=2)


@mappings.rewrite(_through_float("SQUARE"))
def quantized_square(b: Builder, x: Tensor) -> Tensor:
    """One 8-bit MUL, so that Keras's int8 norms need no floats."""
    return arithmetic(b, Op.MUL, x, x, "NONE")


@mappings.rewrite(_through_float("NEG"))
def quantized_negation(b: Builder, x: Tensor) -> Tensor:
    """One 8-bit MUL, so that TensorFlow's int8 norms need no floats."""
    return arithmetic(b, Op.MUL, x, number_like(b, -1, x, steps=64), "NONE")
