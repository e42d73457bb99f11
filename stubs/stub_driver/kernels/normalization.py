"""Softmax and the normalisations."""

from __future__ import annotations

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import Array

from .fixed_point import apply_multiplier, inverse_sqrt
from .quantization import centered, saturate
from .registry import Site, kernel, quantized_kernel


@kernel(Op.SOFTMAX)
def softmax(x: Array, beta: float, axis: int) -> Array:
    weights = _below_peak(x, beta, axis)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis, keepdims=True)
    return weights


@kernel(Op.LOG_SOFTMAX)
def log_softmax(x: Array, beta: float, axis: int) -> Array:
    logits = _below_peak(x, beta, axis)
    return logits - np.log(np.exp(logits).sum(axis, keepdims=True))


@kernel(Op.L2_NORMALIZATION)
def l2_normalization(x: Array, axis: int) -> Array:
    return x / np.maximum(np.sqrt(np.square(x).sum(axis, keepdims=True)), np.float32(1e-6))


@quantized_kernel(Op.L2_NORMALIZATION)
def l2_normalization_quantized(x: Array, axis: int, site: Site) -> Array:
    """The input's scale cancels out, and the output's is 1/128."""
    steps = centered(x, site.operands["x"], np.int64)
    inverse_norm = inverse_sqrt(np.square(steps).sum(axis, keepdims=True))
    return saturate(apply_multiplier(steps * 128, *inverse_norm) + site.y.zero_point, x.dtype)


@kernel(Op.LOCAL_RESPONSE_NORMALIZATION)
def local_response_normalization(
    x: Array, radius: int, bias: float, alpha: float, beta: float, axis: int
) -> Array:
    squares = np.square(x).swapaxes(0, axis)
    sums = squares.copy() if radius >= 0 else np.zeros_like(squares)
    for distance in range(1, min(radius + 1, len(squares))):
        sums[distance:] += squares[:-distance]
        sums[:-distance] += squares[distance:]
    return x * (bias + alpha * sums.swapaxes(0, axis)) ** -beta


@kernel(Op.INSTANCE_NORMALIZATION)
def instance_normalization(x: Array, gamma: float, beta: float, epsilon: float) -> Array:
    deviation = x - x.mean((1, 2), np.float64, keepdims=True).astype(np.float32).astype(np.float32)
    variance = np.square(deviation).mean((1, 2), keepdims=True)
    return deviation * gamma / np.sqrt(variance + epsilon) + beta


def _below_peak(x: Array, beta: float, axis: int) -> Array:
    return (x - x.max(axis, keepdims=True)) * np.float32(beta)
