"""Convolutions and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...codes import Op, Padding
from ...spec import Shape
from ..call import Call, Rule, rule
from ..definition import Definition
from ..parameters import I8, I32, INT, MAIN, PER_CHANNEL, U8, Parameter, Signature, Types, scalar, tensor
from ..violation import Kind
from ..windows import MAX_PATCH_BYTES, explicit_padding, patch_bytes, transposed_padding
from .common import (
    ACTIVATION,
    AT_ADD,
    BAD_DATA,
    BIAS_RULES,
    BIAS_TYPES,
    DOCUMENTED,
    IMAGE,
    NCHW,
    NOT_NEGATIVE,
    POSITIVE,
    Y_AS_X,
    Y_RESCALED,
    expect_shape,
    floats,
    growing,
    in_layout,
    nhwc,
    reals,
    rescaling_level,
)

#: The names of an axis's stride and of its padding before and after.
_HEIGHT = ("stride_h", "pad_top", "pad_bottom")
_WIDTH = ("stride_w", "pad_left", "pad_right")


def _positions(call: Call, size: int, extent: int, names: tuple[str, str, str]) -> int:
    """How many times a window of `extent` fits along an axis."""
    stride = call.known(names[0])
    if "padding" in call.match.positions:
        head, tail = explicit_padding(size, extent, stride, call.known("padding"))
    else:
        head, tail = call.known(names[1]), call.known(names[2])
        if head >= extent or tail >= extent:
            text = f"is {max(head, tail)}; it must be less than the window's extent, {extent}"
            raise call.broken(names[1] if head > tail else names[2], Kind.VALUE, text)
    if size + head + tail < extent:
        text = (
            f"has size {size + head + tail} with its padding, along an axis where the window spans {extent}"
        )
        raise call.broken("x", Kind.SHAPE, text)
    return (size + head + tail - extent) // stride + 1


def _convolved(call: Call, image: Shape, channels: int) -> list[Shape]:
    _, extent_h, extent_w, _ = call.filter.shape
    if call.bias.shape[0] != channels:
        expect_shape(call, "bias", (channels,), "to match the filter's output channels")
    if "dilation_h" in call.match.positions:
        extent_h = (extent_h - 1) * call.known("dilation_h") + 1
        extent_w = (extent_w - 1) * call.known("dilation_w") + 1
    height = _positions(call, image[1], extent_h, _HEIGHT)
    width = _positions(call, image[2], extent_w, _WIDTH)
    return [in_layout(call, image[0], height, width, channels)]


def _expect_depth(call: Call, channels: int) -> None:
    if call.filter.shape[3] != channels:
        expect_shape(call, "filter", (*call.filter.shape[:3], channels), "to match x's channels")


def convolution(call: Call) -> list[Shape]:
    """The filter is [output channels, height, width, input channels]. Padding is less than its extent.

    Unless the filter is per-channel, what all positions of the window see together is less than 2 GiB.
    """
    image = nhwc(call)
    _expect_depth(call, image[3])
    (shape,) = _convolved(call, image, call.filter.shape[0])
    size = patch_bytes(call.filter.type, call.filter.shape, math.prod(shape) // max(call.filter.shape[0], 1))
    if size > MAX_PATCH_BYTES:
        text = f"has patches of {size} bytes in all; Android's CPU device takes {MAX_PATCH_BYTES} at most"
        raise call.broken("x", Kind.SIZE, text)
    return [shape]


def depthwise(call: Call) -> list[Shape]:
    """The filter is [1, height, width, input channels * multiplier]. Padding is less than its extent."""
    image, multiplier, shape = nhwc(call), call.known("multiplier"), call.filter.shape
    if shape[0] != 1 or shape[3] != image[3] * multiplier:
        why = f"for {image[3]} input channels and multiplier {multiplier}"
        expect_shape(call, "filter", (1, *shape[1:3], image[3] * multiplier), why)
    return _convolved(call, image, shape[3])


def grouped(call: Call) -> list[Shape]:
    """The filter is [output channels, height, width, input channels / groups]. The groups divide both."""
    image, groups, shape = nhwc(call), call.known("groups"), call.filter.shape
    if shape[3] * groups != image[3] or shape[0] % groups:
        text = f"is {groups}, which doesn't fit {image[3]} input channels and a filter of shape {list(shape)}"
        raise call.broken("groups", Kind.SHAPE, text)
    return _convolved(call, image, shape[0])


def transposed(call: Call) -> list[Shape]:
    """The filter is as in CONV_2D. Each side is (size - 1) * stride + extent - padding."""
    batches, height, width, depth = nhwc(call)
    channels, extent_h, extent_w, _ = call.filter.shape
    _expect_depth(call, depth)
    expect_shape(call, "bias", (channels,), "to match the filter's output channels")
    wanted = [0, 0]
    if "output_shape" in call:
        expect_shape(call, "output_shape", (4,))
        sizes = call.ints("output_shape")
        wanted = sizes[2:] if call.known("nchw") else sizes[1:3]
    height = _spread(call, height, extent_h, wanted[0], _HEIGHT)
    width = _spread(call, width, extent_w, wanted[1], _WIDTH)
    return [in_layout(call, batches, height, width, channels)]


def _spread(call: Call, size: int, extent: int, wanted: int, names: tuple[str, str, str]) -> int:
    stride = call.known(names[0])
    if "padding" in call:
        head, tail = transposed_padding(wanted, extent, stride, call.known("padding"))
    else:
        head, tail = call.known(names[1]), call.known(names[2])
    result = (size - 1) * stride + extent - head - tail
    if result <= 0:
        raise call.broken("y", Kind.SHAPE, f"would have size {result} after padding of {head} and {tail}")
    return result


def pooled(call: Call) -> list[Shape]:
    """The output has one element for each position of the window. Padding is less than the window."""
    batches, height, width, channels = nhwc(call)
    height = _positions(call, height, call.known("filter_h"), _HEIGHT)
    width = _positions(call, width, call.known("filter_w"), _WIDTH)
    return [in_layout(call, batches, height, width, channels)]


def _channel_axis(axis: int) -> Rule:
    def check(call: Call) -> None:
        channels = call.filter.channels
        if call.filter.type == PER_CHANNEL and (channels is None or channels.axis != axis):
            found = "no per-channel scales yet" if channels is None else f"scales along axis {channels.axis}"
            raise call.broken("filter", Kind.QUANTIZATION, f"has {found}; they must be along axis {axis}")

    check.__doc__ = f"A per-channel filter has its scales along axis {axis}."
    return Rule(check, AT_ADD)


@rule(DOCUMENTED)
def stated_shape(call: Call) -> None:
    """`output_shape` is the shape that the other operands give."""
    if "output_shape" in call and (shape := call.outputs[0].shape):
        stated = call.ints("output_shape")
        if any(size and size != wanted for size, wanted in zip(shape, stated)):
            raise call.broken(
                "output_shape", Kind.SHAPE, f"is {stated}, but the other operands give {list(shape)}"
            )


_FILTER_TYPES: Types = {U8: (U8, PER_CHANNEL), I8: (I8, PER_CHANNEL), None: MAIN}
_BIAS = tensor("bias", BIAS_TYPES, rank=1)
_OPERANDS = (IMAGE, tensor("filter", _FILTER_TYPES, rank=4), _BIAS)
_IMPLICIT = (scalar("padding", INT, Padding.VALID, choices=Padding, stage=DOCUMENTED),)
_EXPLICIT = tuple(
    scalar(f"pad_{side}", INT, 0, bounds=NOT_NEGATIVE) for side in ("left", "right", "top", "bottom")
)
#: A transposed convolution's padding after an axis may be negative, which lengthens its result.
_CROPS = tuple(p._replace(bounds=None) if p.name in ("pad_right", "pad_bottom") else p for p in _EXPLICIT)
_STRIDES = tuple(scalar(name, INT, 1, bounds=POSITIVE) for name in ("stride_w", "stride_h"))
_DILATION = tuple(scalar(name, INT, 1, bounds=POSITIVE) for name in ("dilation_w", "dilation_h"))
_WINDOW = tuple(scalar(name, bounds=POSITIVE) for name in ("filter_w", "filter_h"))
_LATER = ((3, [NCHW]), (3, _DILATION))


def _padded(
    head: Sequence[Parameter],
    rest: Sequence[Parameter],
    *tails: tuple[int, Sequence[Parameter]],
    y: Parameter = Y_RESCALED,
) -> list[Signature]:
    """The signatures with a padding scheme, then those with amounts."""
    forms = [growing((*head, *padding, *_STRIDES, *rest), *tails, y=y) for padding in (_IMPLICIT, _EXPLICIT)]
    return forms[0] + forms[1]


_POOLING = _padded([IMAGE], (*_WINDOW, ACTIVATION), (3, [NCHW]), y=Y_AS_X)
_RULES = (_channel_axis(0), *BIAS_RULES)

DEFINITIONS = [
    Definition(
        Op.CONV_2D,
        _padded([*(p._replace(stage=AT_ADD) for p in _OPERANDS[:2]), _BIAS], [ACTIVATION], *_LATER),
        reals(1),
        convolution,
        _RULES,
        level=rescaling_level,
        takes_empty=True,
        summary="A 2-D convolution",
    ),
    Definition(
        Op.DEPTHWISE_CONV_2D,
        _padded(_OPERANDS, (scalar("multiplier", INT, 1, bounds=POSITIVE), ACTIVATION), *_LATER),
        reals(1),
        depthwise,
        (_channel_axis(3), *BIAS_RULES),
        level=rescaling_level,
        takes_empty=True,
        summary="A 2-D convolution of each channel by itself",
    ),
    Definition(
        Op.GROUPED_CONV_2D,
        _padded(_OPERANDS, (scalar("groups", bounds=POSITIVE), ACTIVATION, NCHW)),
        reals(3),
        grouped,
        _RULES,
        missing=BAD_DATA,
        summary="A 2-D convolution within each group of channels",
    ),
    Definition(
        Op.TRANSPOSE_CONV_2D,
        [
            Signature((*_OPERANDS, *padding, *_STRIDES, ACTIVATION, NCHW), [Y_RESCALED])
            for padding in ((tensor("output_shape", I32, rank=1), *_IMPLICIT), _CROPS)
        ],
        reals(3),
        transposed,
        (*_RULES, stated_shape),
        takes_empty=True,
        summary="The transpose of a 2-D convolution",
    ),
    Definition(
        Op.AVERAGE_POOL_2D, _POOLING, reals(1), pooled, takes_empty=True, summary="Each window's mean"
    ),
    Definition(Op.MAX_POOL_2D, _POOLING, reals(1), pooled, takes_empty=True, summary="Each window's maximum"),
    Definition(
        Op.L2_POOL_2D, _POOLING, floats(1), pooled, takes_empty=True, summary="Each window's root mean square"
    ),
]
