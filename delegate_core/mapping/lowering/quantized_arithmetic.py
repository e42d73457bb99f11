"""Arithmetic that stays in 8 bits where NNAPI has no operation for it, or none for its scales."""

from __future__ import annotations

import math

import numpy as np

from nnapi_py.codes import Activation, Op

from ...graph.model import Tensor
from ..builder import Builder
from ..refusal import Kind, Unsupported
from .broadcast import binary
from .quantization import BYTES, from_lowest, negated, rescale, times

#: Times this, any scale is small enough for Android's sums, which multiply their output's scale by 2^20.
_SHRINK = 2.0**-24
#: How many slightly different scales are tried for the distance that a squared difference squares.
_TRIES = 8
#: How far from the true value, in steps, the first of a fixed-point rescaling's two roundings may leave it.
_DOUBLE_ROUNDING = 2.0**-7


def _require_bytes(*tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.dtype not in BYTES or tensor.dtype != tensors[0].dtype or not tensor.scale:
            raise Unsupported(
                Kind.UNSUPPORTED_INPUT_TYPE, f"{tensor.name!r} is not quantised like the others"
            )


def subtracted(b: Builder, x: Tensor, y: Tensor, activation: Activation, like: Tensor) -> Tensor:
    """`x - y`. ADD is older than SUB, and takes quantised tensors earlier still."""
    return b.first(
        lambda: binary(b, Op.SUB, x, y, activation, like=like),
        lambda: binary(b, Op.ADD, x, negated(b, y), activation, like=like),
    )


def huge_sum(b: Builder, code: Op, x: Tensor, y: Tensor, activation: Activation, like: Tensor) -> Tensor:
    """ADD or SUB with an output scale too large for Android. The same bytes are made at smaller scales."""
    _require_bytes(x, y, like)
    small = Tensor(like.dtype, (1,), like.scale * _SHRINK, like.zero_point)
    if small.scale < 16:  # above this, the limits of every activation round to 0 at both scales
        raise Unsupported(Kind.UNSUPPORTED_QUANTIZATION_PARAMETERS, f"the scale {like.scale:g} is not huge")
    x, y = times(b, x, _SHRINK), times(b, y, _SHRINK)
    total = (
        subtracted(b, x, y, activation, small)
        if code == Op.SUB
        else binary(b, code, x, y, activation, like=small)
    )
    return times(b, total, 1 / _SHRINK)


def amplified_product(b: Builder, x: Tensor, y: Tensor, activation: Activation, like: Tensor) -> Tensor:
    """MUL with an output scale below the product of the inputs' scales.

    Each product that the output can hold is then at most 255 steps, so it is made exactly and then rescaled.
    """
    _require_bytes(x, y, like)
    scale = x.scale * y.scale * (1 + 2**-20)
    if not like.scale < scale < 2**127:
        raise Unsupported(Kind.UNSUPPORTED_QUANTIZATION_PARAMETERS, "the product is not amplified")
    exact = Tensor(like.dtype, (1,), float(np.float32(scale)), like.zero_point)
    return rescale(b, binary(b, Op.MUL, x, y, Activation.NONE, like=exact), like, activation, nearest=True)


def excess(b: Builder, x: Tensor, y: Tensor, scale: float) -> Tensor:
    """How far 8-bit `x` is above `y`, in up to 255 steps of `scale`, or 0 where it is not."""
    _require_bytes(x, y)
    return subtracted(b, x, y, Activation.RELU, from_lowest(x.dtype, scale))


def squared_distance(b: Builder, x: Tensor, y: Tensor, like: Tensor) -> Tensor:
    """`(x - y) ** 2` in 8 bits, with all of the distance's 256 values given to its magnitude.

    Rounding the distance costs just under a step of the result, so every pair of inputs is checked.
    """
    _require_bytes(x, y, like)
    top = int(np.iinfo(like.dtype).max) - like.zero_point
    finest = math.sqrt(max(top, 1) * like.scale) / 255
    scales = (float(np.float32(finest * (1 + attempt / 4096))) for attempt in range(_TRIES))
    scale = next((scale for scale in scales if _is_within_a_step(x, y, scale, like.scale, top)), None)
    if scale is None:
        raise Unsupported(Kind.UNSUPPORTED_QUANTIZATION_PARAMETERS, "8 bits can't hold the distance closely")
    sides = excess(b, x, y, scale), excess(b, y, x, scale)
    distance = binary(b, Op.ADD, *sides, Activation.NONE, like=sides[0])
    return binary(b, Op.MUL, distance, distance, Activation.NONE, like=like)


def _is_within_a_step(x: Tensor, y: Tensor, scale: float, result_scale: float, top: int) -> bool:
    """Whether squaring a distance in steps of `scale` is within a step of TFLite's result for all inputs."""
    steps = np.arange(256) + np.iinfo(x.dtype).min
    left, right = (steps[:, None] - x.zero_point) * x.scale, (steps - y.zero_point) * y.scale
    grid = max(x.scale, y.scale) / 64  # TFLite's kernel rounds both inputs to this
    theirs = np.square(np.rint(left / grid) - np.rint(right / grid)) * (grid**2 / result_scale)
    ours = np.square(np.rint(np.abs(left - right) / scale).clip(0, 255)) * (scale**2 / result_scale)
    lower, higher = np.minimum(ours, theirs), np.maximum(ours, theirs).clip(0, top)
    return bool((np.rint(higher + _DOUBLE_ROUNDING) - np.rint(lower) <= 1).all())
