"""Weights, biases and fused activations, in each form that the converter writes."""

from __future__ import annotations

import math

import numpy as np

from nnapi_py.spec import Shape

from ...graph.model import Channels, Tensor
from .draft import Draft
from .values import span_of

CLAMPS = ("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")


def activation(d: Draft) -> str:
    """A fused activation. A few are of the kinds that NNAPI has no fuse code for."""
    return d.pick("TANH", "SIGN_BIT") if d.chance(2) else d.pick(*CLAMPS)


def floats(d: Draft, shape: Shape, span: float = 1.0, constant: int = 100) -> Tensor:
    """float32 weights, which a draft of an fp16 model stores as float16."""
    stored = d.fill(Tensor("float16" if d.fp16 else "float32", shape), (-span, span), constant)
    if not d.fp16:
        return stored
    decoded = Tensor("float32", shape)
    d.node("DEQUANTIZE", [stored], decoded)
    return decoded


def symmetric(d: Draft, shape: Shape, span: float, axis: int | None = None, constant: int = 100) -> Tensor:
    """int8 weights with no zero point, and a scale for each index along `axis` if that is given."""
    scales = (span / 127 * d.rng.uniform(0.4, 1, 1 if axis is None else shape[axis])).astype(np.float32)
    if axis is None or len(scales) == 1:
        tensor = Tensor("int8", shape, float(scales[0]))
    else:
        tensor = Tensor("int8", shape, channels=Channels(scales, np.zeros(len(scales), np.int64), axis))
    return d.feed(tensor, lambda: d.rng.integers(-127, 128, shape), constant)


def weights(d: Draft, x: Tensor, shape: Shape, axis: int, per_channel: int = 75, hybrid: int = 15) -> Tensor:
    """Weights for `x`, with output channels along `axis`, sized so that results are as large as `x`."""
    span = 2 / math.sqrt(math.prod(shape) / shape[axis])
    if x.dtype == "float32" and not d.chance(hybrid):
        d.fp16 = d.fp16 or d.chance(8)
        return floats(d, shape, span, constant=92)
    if x.dtype == "uint8":
        return d.fill(d.tensor("uint8", shape, span), constant=92)
    constant = 100 if x.dtype == "float32" else 96
    return symmetric(d, shape, span, axis if d.chance(per_channel) else None, constant)


def bias(d: Draft, x: Tensor, w: Tensor, channels: int) -> Tensor:
    """The bias that goes with input `x` and weights `w`."""
    if not x.scale:
        return floats(d, (channels,), constant=95)
    tensor = Tensor(
        "int64" if x.dtype == "int16" else "int32", (channels,), float(np.float32(x.scale * w.scale))
    )
    if w.channels is not None:
        tensor = tensor._replace(
            channels=Channels(w.channels.scales * np.float32(x.scale), w.channels.zero_points)
        )
    return d.feed(tensor, lambda: d.rng.integers(-5000, 5000, channels), 95)


def accumulated(d: Draft, x: Tensor, w: Tensor, shape: Shape) -> Tensor:
    """A weighted sum's output. At times its scale is below the accumulator's, as early NNAPI forbids."""
    if x.scale and w.scale and x.dtype != "int16" and d.chance(4):  # TFLite's int16 kernels would overflow
        return d.tensor(x.dtype, shape, 64 * x.scale * w.scale)
    return d.tensor(x.dtype, shape, span_of(x))
