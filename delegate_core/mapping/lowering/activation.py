"""TFLite's fused activations."""

from __future__ import annotations

from nnapi_py.codes import Activation, Op

from ...graph.model import Tensor
from ..builder import Builder
from ..refusal import Kind, Unsupported
from .broadcast import unary
from .quantization import alike, dequantize, quantize, requantize, rescale
from .terms import Term

FUSE_CODES = {
    "NONE": Activation.NONE,
    "RELU": Activation.RELU,
    "RELU_N1_TO_1": Activation.RELU1,
    "RELU6": Activation.RELU6,
}
_CLAMPS = {Activation.RELU: Term.relu, Activation.RELU1: Term.relu1, Activation.RELU6: Term.relu6}


def fuse_code(activation: str) -> Activation:
    """NNAPI's code for a clamp. It has none for TANH or SIGN_BIT, which most TFLite kernels skip silently."""
    if activation not in FUSE_CODES:
        raise Unsupported(Kind.NO_ACTIVATION_EXPECTED, f"NNAPI can't fuse the activation {activation}")
    return FUSE_CODES[activation]


def activate(b: Builder, x: Tensor, activation: str, like: Tensor | None = None) -> Tensor:
    """A clamp or TANH as an operation of its own. The result is stored as `like` is, by default as `x` is."""
    like = x if like is None else like
    if activation == "TANH":
        return quantize(b, Term(b, dequantize(b, x)).apply(Op.TANH).tensor, like)
    code = fuse_code(activation)
    if code == Activation.NONE:
        return requantize(b, x, like)
    if x.dtype in ("int32", "float32") and x.dtype == like.dtype:
        return _CLAMPS[code](Term(b, x)).tensor
    ways = [
        lambda: rescale(b, x, like, code),
        lambda: quantize(b, _CLAMPS[code](Term(b, dequantize(b, x))).tensor, like),
    ]
    return b.first(lambda: unary(b, Op[code.name], x), *ways) if alike(b, x, like) else b.first(*ways)
