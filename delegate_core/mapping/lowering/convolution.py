"""The forms of a convolution, from its own operation down to slices and products."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from nnapi_py.codes import Activation, Op
from nnapi_py.table.windows import MAX_PATCH_BYTES, patch_bytes

from ...graph.model import Channels, Tensor
from ..builder import Builder
from ..refusal import Kind, Unsupported
from . import moves
from .lookup import require_small
from .matrices import multiplied
from .quantization import dequantize
from .terms import Term
from .weights import product, with_bias, with_data, with_shape
from .windows import Window, taps

#: A filter is filled out with zeros only up to this many times its size. Beyond that the CPU is better.
MAX_GROWTH = 32
#: How many bytes of patches a band of a very large convolution has, so that a phone can hold them.
BAND_BYTES = 2**28
#: The most groups that each get a convolution of their own.
_MAX_GROUPS = 64


class Convolution(NamedTuple):
    """An image, `stored_weights` and the rest of a convolution. Its result is stored as `like` is."""

    x: Tensor
    weights: Tensor
    bias: Tensor | None
    window: Window
    activation: Activation
    like: Tensor


def plain(b: Builder, conv: Convolution) -> Tensor:
    """A convolution in which each output channel sees every input channel."""
    try:
        return b.first(partial(_dilated, b, Op.CONV_2D, conv))
    except Unsupported as refusal:
        if (size := _patch_bytes(b, conv)) > MAX_PATCH_BYTES:
            return _in_bands(b, conv, -(-size // BAND_BYTES))
        return _instead(b, conv, refusal, _by_patches)


def grouped(b: Builder, conv: Convolution) -> Tensor:
    """A convolution whose filter has only a share of the input channels."""
    x, weights, bias = conv[:3]
    groups = x.shape[3] // weights.shape[3]

    def native() -> Tensor:
        scalars = *conv.window.scalars, groups, conv.activation, False
        return product(b, Op.GROUPED_CONV_2D, x, _spread(b, conv), bias, scalars, conv.like)

    def one_by_one() -> Tensor:
        require_small(groups, "convolutions", _MAX_GROUPS)
        biases = [None] * groups if bias is None else _shares(b, bias, groups)
        parts = zip(moves.split(b, x, 3, [weights.shape[3]] * groups), _shares(b, weights, groups), biases)
        return moves.concatenate(b, [plain(b, Convolution(*part, *conv[3:])) for part in parts], 3)

    if x.shape[3] % weights.shape[3] or weights.shape[0] % groups:
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_SIZE,
            f"a filter of {list(weights.shape)} has no groups in {list(x.shape)}",
        )
    return b.first(native, one_by_one)


def depthwise(b: Builder, conv: Convolution) -> Tensor:
    """A convolution of each channel by itself. The filter has its output channels last."""
    multiplier = conv.weights.shape[3] // max(conv.x.shape[3], 1)
    try:
        return b.first(partial(_dilated, b, Op.DEPTHWISE_CONV_2D, conv, multiplier))
    except Unsupported as refusal:
        return _instead(b, conv, refusal, _as_groups if conv.x.quantized else _by_taps)


def _instead(
    b: Builder, conv: Convolution, refusal: Unsupported, form: Callable[[Builder, Convolution], Tensor]
) -> Tensor:
    """A plainer form, if it was the device that refused the operation, or a level that has no dilation."""
    if refusal.kind in (Kind.UNSUPPORTED_BY_DEVICE, Kind.UNSUPPORTED_ANDROID_VERSION):
        with contextlib.suppress(Unsupported):
            return b.first(partial(form, b, conv))
    raise refusal


def _as_groups(b: Builder, conv: Convolution) -> Tensor:
    """A depthwise convolution as one with a group for each input channel."""
    weights = conv.weights
    turned = with_data(weights, b.value(weights, "the filter").swapaxes(0, 3))
    channels = weights.channels and weights.channels._replace(axis=0)
    return grouped(b, conv._replace(weights=turned._replace(channels=channels)))


def _by_taps(b: Builder, conv: Convolution) -> Tensor:
    """A float32 depthwise convolution as a product for each position in the window, and their sum."""
    x, weights, bias, window, activation, _ = conv
    if x.dtype != "float32":
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"{x.name!r} is {x.dtype}")
    depth, channels = x.shape[3], weights.shape[3]
    filters = b.reshape(dequantize(b, weights), (math.prod(window.size), depth, channels // depth))
    pairs = zip(taps(b, x, window), moves.unstack(b, filters, 0))
    terms = [Term(b, b.reshape(seen, (*seen.shape, 1))) * Term(b, row) for seen, row in pairs]
    total = reduce(operator.add, terms).tensor
    return with_bias(b, b.reshape(total, (*total.shape[:3], channels)), bias, activation)


def _dilated(b: Builder, code: Op, conv: Convolution, *multiplier: int) -> Tensor:
    x, weights, bias, window, activation, like = conv
    scalars = *window.scalars, *multiplier, activation
    if window.dilation == (1, 1):
        return product(b, code, x, weights, bias, scalars, like)
    return b.first(
        lambda: product(b, code, x, weights, bias, (*scalars, False, *window.dilation[::-1]), like),
        lambda: product(b, code, x, _spread(b, conv), bias, scalars, like),
    )


def _by_patches(b: Builder, conv: Convolution) -> Tensor:
    """A matrix product with all that the window sees at each of its positions."""
    count, *patch = conv.weights.shape
    patches = moves.concatenate(b, taps(b, conv.x, conv.window), 3)
    weights = with_shape(b, conv.weights, (count, math.prod(patch)))
    y = multiplied(b, patches, weights, conv.bias, conv.activation, conv.like)
    return b.reshape(y, (*patches.shape[:3], count))


def _patch_bytes(b: Builder, conv: Convolution) -> int:
    x, weights = conv.x, conv.weights
    filter_type = b.operand(x if x.dtype == "float32" else weights).type
    return patch_bytes(filter_type, weights.shape, x.shape[0] * math.prod(conv.window.steps(x)))


def _in_bands(b: Builder, conv: Convolution, count: int) -> Tensor:
    """The result in `count` parts along its longer side, each from the part of the image that it sees."""
    x, window = conv.x, conv.window
    steps, margins = window.steps(x), list(window.margins(x))
    side = int(steps[1] > steps[0])
    length, stride, before = x.shape[side + 1], window.strides[side], margins[side][0]
    bands = []
    for band in np.array_split(np.arange(steps[side]), min(count, steps[side])):
        start, stop = int(band[0]) * stride - before, int(band[-1]) * stride + window.extents[side] - before
        margins[side] = max(-start, 0), max(stop - length, 0)
        seen = moves.part(b, x, side + 1, max(start, 0), stop)
        bands.append(
            _dilated(b, Op.CONV_2D, conv._replace(x=seen, window=window._replace(padding=(*margins,))))
        )
    return moves.concatenate(b, bands, side + 1)


def _spread(b: Builder, conv: Convolution) -> Tensor:
    """The filter with its dilation written out as zeros."""
    weights, (down, across) = conv.weights, conv.window.dilation
    shape = (weights.shape[0], *conv.window.extents, weights.shape[3])
    if shape == weights.shape:
        return weights
    if not conv.x.quantized:
        raise Unsupported(
            Kind.UNSUPPORTED_INPUT_TYPE, "zeros in the filter would spread an infinity or a NaN"
        )
    if math.prod(shape) > MAX_GROWTH * weights.size:
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_SIZE,
            f"with its zeros, the filter {list(weights.shape)} would be over {MAX_GROWTH} times larger",
        )
    data = np.full(shape, weights.zero_point, b.value(weights, "the filter").dtype)
    data[:, ::down, ::across] = weights.data
    return with_data(weights, data)


def _shares(b: Builder, tensor: Tensor, groups: int) -> list[Tensor]:
    """A filter or a bias in equal parts along its output channels."""
    if tensor.rank < 1 or tensor.shape[0] % groups:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_SIZE, f"{list(tensor.shape)} has no {groups} equal parts")
    if tensor.data is None:
        return moves.split(b, tensor, 0, [tensor.shape[0] // groups] * groups)
    parts = [with_data(tensor, data) for data in np.split(tensor.data, groups)]
    if tensor.channels is None:
        return parts
    scales, zero_points = (np.array_split(each, groups) for each in tensor.channels[:2])
    return [part._replace(channels=each) for part, each in zip(parts, map(Channels, scales, zero_points))]
