"""Parameters and checks that several families share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...codes import Activation, Result
from ...spec import Shape
from ..call import Call, rule
from ..constraints import ABOVE_ZERO
from ..parameters import (
    BOOL,
    F16,
    F32,
    I8,
    I32,
    INT,
    MAIN,
    PER_CHANNEL,
    REQUIRED,
    U8,
    Parameter,
    Signature,
    Types,
    scalar,
    tensor,
)
from ..sizes import float32
from ..violation import Kind, Stage

AT_ADD = Stage.ADD_OPERATION
DOCUMENTED = Stage.COMPILATION
#: For the operations that Android's CPU device checks for omitted and empty inputs with this other code.
BAD_DATA = Result.BAD_DATA

UP_TO_4 = (1, 4)
POSITIVE = (ABOVE_ZERO, math.inf)
NOT_NEGATIVE = (0, math.inf)

X = tensor("x")
SMALL_X = tensor("x", rank=UP_TO_4, stage=AT_ADD)
IMAGE = tensor("x", rank=4)
Y = tensor("y")
Y_AS_X = tensor("y", quantization="x")
#: The CPU device copies the stored numbers whatever the output's quantisation says.
Y_COPIED = tensor("y", quantization="x", stage=DOCUMENTED)
Y_RESCALED = tensor("y", quantization=REQUIRED)
ACTIVATION = scalar("activation", INT, Activation.NONE, choices=Activation)
NCHW = scalar("nchw", BOOL, False)
AXIS = scalar("axis")
LAST_AXIS = scalar("axis", INT, -1)
BIAS_TYPES: Types = {U8: I32, I8: I32, None: MAIN}
#: The quantisation of a result in [0, 1], and of one in [-1, 1].
UNIT = {U8: (1 / 256, 0), I8: (1 / 256, -128)}
SIGNED_UNIT = {U8: (1 / 128, 128), I8: (1 / 128, 0)}


def floats(level: int) -> dict[int, int]:
    """The float types of an operation that dates from `level`."""
    return {F32: level, F16: max(level, 3)}


def reals(level: int) -> dict[int, int]:
    """The float and 8-bit quantised types of an operation that dates from `level`."""
    return {**floats(level), U8: level, I8: max(level, 4)}


def numbers(level: int) -> dict[int, int]:
    """The float, 8-bit quantised and integer types of an operation that dates from `level`."""
    return {**reals(level), I32: level}


def form(*inputs: Parameter, y: Parameter = Y) -> list[Signature]:
    """The only signature of an operation with one output."""
    return [Signature(inputs, (y,))]


def growing(
    inputs: Sequence[Parameter], *tails: tuple[int, Sequence[Parameter]], y: Parameter = Y
) -> list[Signature]:
    """A signature and those that later levels made of it, each by appending (level, parameters)."""
    signatures = form(*inputs, y=y)
    for level, tail in tails:
        signatures.append(Signature((*signatures[-1].inputs, *tail), (y,), level))
    return signatures


def expect_shape(call: Call, name: str | int, wanted: Shape, why: str = "") -> None:
    """Require a shape of an input, given by name or by slot."""
    shape = (call[name] if isinstance(name, str) else call.inputs[name]).shape
    if shape != wanted and (len(shape) != len(wanted) or any(a != b for a, b in zip(shape, wanted))):
        kind = Kind.SHAPE if len(shape) == len(wanted) else Kind.RANK
        raise call.broken(
            name, kind, f"has the shape {list(shape)}; it must be {list(wanted)} {why}".rstrip()
        )


def axis_of(call: Call, rank: int, *, negative: bool = True) -> int:
    """The `axis` parameter, counted from the front."""
    axis = call.known("axis")
    low = -rank if negative else 0
    if not low <= axis < rank:
        raise call.broken("axis", Kind.VALUE, f"is {axis}; for rank {rank} it must be {low} to {rank - 1}")
    return axis % rank


def expect_within(call: Call, name: str, low: int, high: int, why: str) -> None:
    """Require a range of every element of an integer tensor, if its value is known."""
    values = call.value(name)
    if values is not None and values.size:
        for value in (int(values.min()), int(values.max())):
            if value < low or value > high:
                raise call.broken(name, Kind.VALUE, f"holds {value}; each must be {low} to {high} {why}")


def nhwc(call: Call, name: str = "x") -> Shape:
    """An image's batches, height, width and channels, whatever its layout. Only batches may be 0."""
    shape = call[name].shape
    if 0 in shape[1:]:
        raise call.broken(name, Kind.SHAPE, f"has the shape {list(shape)}; only its batch size may be 0")
    return (shape[0], shape[2], shape[3], shape[1]) if _channels_first(call) else shape


def in_layout(call: Call, batches: int, height: int, width: int, channels: int) -> Shape:
    """An image's shape in the call's layout."""
    return (batches, channels, height, width) if _channels_first(call) else (batches, height, width, channels)


def _channels_first(call: Call) -> bool:
    return call.nchw.value is not False and call.known("nchw")


def scale_product(first: Any, second: Any) -> float:
    """The product of two operands' scales, as C computes it."""
    return float32(float32(first.scale) * float32(second.scale))


def rescaling_level(call: Call) -> int:
    """Before level 3, a quantised output's scale must be above the input's times the weights'."""
    if call.type != U8:
        return 1
    return 1 if float32(call.outputs[0].scale) > scale_product(call.x, call.inputs[1]) else 3


@rule()
def bias_scale(call: Call) -> None:
    """A quantised bias has the input's scale times the weights' scale."""
    if call.bias.type == I32 and call.inputs[1].type != PER_CHANNEL and all(call.x.shape):
        _expect_bias_scale(call)


@rule(DOCUMENTED)
def unchecked_bias_scale(call: Call) -> None:
    """That holds for an empty input too. With per-channel weights, the bias has scale 0."""
    bias = call.bias
    if call.inputs[1].type == PER_CHANNEL:
        if bias.scale:
            text = f"has scale {bias.scale:.9g}; it must be 0 with a per-channel filter"
            raise call.broken("bias", Kind.QUANTIZATION, text)
    elif bias.type == I32 and not all(call.x.shape):
        _expect_bias_scale(call)


@rule()
def finite_scales(call: Call) -> None:
    """The input's scale times each scale of the weights fits in a float."""
    x, weights = call.inputs[:2]
    if x.scale > 1 and all(x.shape):
        largest = weights.scale if weights.channels is None else max(weights.channels.scales)
        if math.isinf(float32(x.scale * float(largest))):
            text = f"has scale {x.scale:.9g}; times the weights' {largest:.9g} it must fit in a float"
            raise call.broken("x", Kind.QUANTIZATION, text)


BIAS_RULES = (finite_scales, bias_scale, unchecked_bias_scale)


def _expect_bias_scale(call: Call) -> None:
    x, weights, bias = call.inputs[:3]
    if abs(x.scale * weights.scale - bias.scale) < 5e-7 * bias.scale and bias.scale > 1e-30:
        return  # Too close for rounding to float32 to matter.
    product, scale = scale_product(x, weights), float32(bias.scale)
    if abs(product - scale) > 1e-6 * min(product, scale):
        factors = f"input scale times {call.match.label(1)} scale, {x.scale:.9g} * {weights.scale:.9g}"
        raise call.broken(
            "bias", Kind.QUANTIZATION, f"has scale {scale:.9g}; it must be {factors} = {product:.9g}"
        )
