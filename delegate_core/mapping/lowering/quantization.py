"""Conversions between a tensor's stored type and float32, and from one quantisation to another."""

from __future__ import annotations

import math

import numpy as np

from nnapi_py.codes import Activation, Op
from nnapi_py.spec import Array

from ...graph.model import Tensor
from ...rewrites import weights
from ..builder import Builder
from ..refusal import Kind, Unsupported, or_refuse
from .broadcast import binary, unary, zeros

#: Tensors to pass as `like`.
FLOAT = Tensor("float32", (1,))
INT = Tensor("int32", (1,))

BYTES = ("int8", "uint8")
#: Adding this to a float32 from -1 to 1 rounds it to a multiple of 2^-15.
_ROUNDS_TO_INT16 = 384


def alike(b: Builder, x: Tensor, y: Tensor) -> bool:
    """Whether the operands of two tensors have one type and one quantisation."""
    first, second = b.operand(x), b.operand(y)
    return (first.type, first.scale, first.zero_point) == (second.type, second.scale, second.zero_point)


def require_alike(b: Builder, *tensors: Tensor) -> None:
    """For ops whose TFLite kernel copies stored values, where NNAPI's would requantise them."""
    first = tensors[0]
    for other in tensors[1:]:
        if not alike(b, first, other):
            described = (
                f"{t.name!r} ({t.dtype}, scale {t.scale:g}, zero {t.zero_point})" for t in (first, other)
            )
            raise Unsupported(
                Kind.UNSUPPORTED_QUANTIZATION_PARAMETERS, " and ".join(described) + " are not stored alike"
            )


def dequantize(b: Builder, x: Tensor) -> Tensor:
    """A quantised or float16 tensor as float32. A constant stays small if the device can convert it."""
    if x.dtype == "float32":
        return x
    if x.data is not None:
        return b.first(
            lambda: _widened(b, unpacked(b, x)), lambda: _scaled_by_groups(b, x), lambda: decoded(b, x)
        )
    if x.dtype == "int16":
        return b.first(lambda: _widened(b, x), lambda: _int16_converted(b, x, FLOAT))
    return _widened(b, x)


def _widened(b: Builder, x: Tensor) -> Tensor:
    code = Op.CAST if x.dtype == "float16" else Op.DEQUANTIZE
    return b.reshape(b.op(code, x, like=FLOAT), x.shape)


def unpacked(b: Builder, x: Tensor) -> Tensor:
    """An int4 or int2 constant as int8, and any other tensor as it is."""
    if x.dtype not in weights.PACKED_BITS:
        return x
    packed = Tensor(x.dtype, x.shape, data=x.data, name=x.name)  # the scales are no part of the key
    return x._replace(
        dtype="int8", data=b.derived(packed, "unpacked", lambda: or_refuse(weights.unpack, packed))
    )


def decoded(b: Builder, x: Tensor) -> Tensor:
    """A quantised or float16 constant as a float32 constant."""
    return b.constant(b.derived(x, "decoded", lambda: or_refuse(weights.dequantize, x)))


def steps_and_scales(b: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
    """Two constants whose product is a constant with many scales: int8 steps of 1, and float32 scales."""
    shape, scales, zero_points = or_refuse(weights.Groups.of, x)
    x = unpacked(b, x)
    if x.dtype != "int8" or x.scale or zero_points.any():
        raise Unsupported(Kind.UNSUPPORTED_QUANTIZATION_TYPE, f"{x.name!r} is not in symmetric groups")
    steps = Tensor("int8", shape, 1.0, data=b.value(x, "the weights").reshape(shape), name=x.name)
    return steps, b.constant(b.derived(x, "scales", lambda: scales.astype(np.float32)))


def _scaled_by_groups(b: Builder, x: Tensor) -> Tensor:
    if x.size < weights.LARGE_WEIGHTS:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_SIZE, f"{x.name!r} is small enough to send as float32")
    steps, scales = steps_and_scales(b, x)
    return b.reshape(binary(b, Op.MUL, _widened(b, steps), scales, Activation.NONE), x.shape)


def quantize(b: Builder, x: Tensor, like: Tensor, *, on_steps: bool = False) -> Tensor:
    """A float32 tensor in the type and quantisation of `like`. With `on_steps` it needs no rounding."""
    if like.dtype == x.dtype:
        return x

    def by_operation() -> Tensor:
        return unary(b, Op.CAST if like.dtype == "float16" else Op.QUANTIZE, x, like=like)

    def as_int16() -> Tensor:
        return _int16_converted(b, x if on_steps else _on_int16_steps(b, x, like.scale), like)

    return b.first(by_operation, as_int16) if like.dtype == "int16" and like.scale else by_operation()


def _on_int16_steps(b: Builder, x: Tensor, scale: float) -> Tensor:
    """`x` clamped to the range of int16 and rounded to its steps, so later nodes see what TFLite's do."""
    span = scale * 2**15
    for code, number, activation in (
        (Op.MUL, 1 / span, Activation.RELU1),
        (Op.ADD, _ROUNDS_TO_INT16, Activation.NONE),
        (Op.ADD, -_ROUNDS_TO_INT16, Activation.NONE),
        (Op.MUL, span, Activation.NONE),
    ):
        x = unary(b, code, x, number_like(b, number, x), activation)
    return x


def _int16_converted(b: Builder, x: Tensor, like: Tensor) -> Tensor:
    """NNAPI can't compute in int16, so the values are float32 from one edge of a partition to the other."""
    if b.mapper.target.relaxed:
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, "float16 arithmetic can't carry int16 values")
    if x.zero_point or like.zero_point or not (x.scale or like.scale):
        raise Unsupported(Kind.UNSUPPORTED_QUANTIZATION_PARAMETERS, "the int16 values are not symmetric")
    return b.converted(x, like)


def requantize(b: Builder, x: Tensor, like: Tensor, *, nearest: bool = False) -> Tensor:
    """The values of `x` in the type and quantisation of `like`, without floats if it can. See `rescale`."""
    if alike(b, x, like):
        return x
    if b.operand(x).type == b.operand(like).type:
        ways = [lambda: rescale(b, x, like, nearest=nearest)]
    else:
        signs_differ = {x.dtype, like.dtype} == set(BYTES) and x.scale and like.scale
        ways = [lambda: _with_other_sign(b, x, like, nearest)] if signs_differ else []
    return b.first(*ways, lambda: quantize(b, dequantize(b, x), like))


def _with_other_sign(b: Builder, x: Tensor, like: Tensor, nearest: bool) -> Tensor:
    """Between int8 and uint8, which no operation does. The host flips a bit if this is a partition's edge."""
    shift = 128 if like.dtype == "uint8" else -128

    def flipped_first() -> Tensor:
        flipped = b.converted(x, Tensor(like.dtype, x.shape, x.scale, x.zero_point + shift))
        return flipped if alike(b, flipped, like) else rescale(b, flipped, like, nearest=nearest)

    def flipped_last() -> Tensor:
        rescaled = rescale(
            b, x, Tensor(x.dtype, x.shape, like.scale, like.zero_point - shift), nearest=nearest
        )
        return b.converted(rescaled, like)

    return b.first(flipped_first, flipped_last)


def rescale(
    b: Builder, x: Tensor, like: Tensor, activation: Activation = Activation.NONE, *, nearest: bool = False
) -> Tensor:
    """`x`, clamped, in another quantisation of its own type.

    Multiplying by one rounds twice, exactly as TFLite's QUANTIZE and RELU do. Adding zero rounds to the
    `nearest` step, as its CONCATENATION does.
    """

    def plus_zero() -> Tensor:
        return unary(b, Op.ADD, x, zeros(b, (1,), x), activation, like=like)

    def times_one() -> Tensor:  # MUL rescales only by factors below 1, so the one has more steps
        steps = 2 ** min(max(math.frexp(x.scale / (like.scale or 1.0))[1], 0), 6)
        return unary(b, Op.MUL, x, number_like(b, 1, x, steps), activation, like=like)

    return plus_zero() if nearest else b.first(times_one, plus_zero)


def number_like(b: Builder, value: float, like: Tensor, steps: int = 1) -> Tensor:
    """`value` as a constant of the dtype of `like`. A quantised one is `steps` of a scale of its own."""
    b.operand(like)  # refuses the types that numpy lacks
    if not like.quantized:
        return b.constant(np.array([value]).astype(like.dtype))
    return in_steps(b, np.array([steps * ((value > 0) - (value < 0))]), abs(value) / steps or 1.0, like.dtype)


def in_steps(b: Builder, steps: Array, scale: float, dtype: str) -> Tensor:
    """A quantised constant of so many steps of `scale`, from -128 to 127."""
    zero_point = 128 if dtype == "uint8" else 0
    return b.constant((steps + zero_point).astype(dtype), scale, zero_point)


def from_lowest(dtype: str, scale: float) -> Tensor:
    """A tensor to pass as `like`, for 8-bit results from 0 to 255 steps of `scale`."""
    return Tensor(dtype, (1,), float(np.float32(scale)), int(np.iinfo(dtype).min))


def times(b: Builder, x: Tensor, factor: float) -> Tensor:
    """An 8-bit `x` times a positive `factor`, exactly: the stored values stay, and the scale changes."""
    like = Tensor(x.dtype, x.shape, float(np.float32(x.scale * factor)), x.zero_point)
    return unary(b, Op.MUL, x, number_like(b, factor, x, steps=2), Activation.NONE, like=like)


def negated(b: Builder, x: Tensor) -> Tensor:
    """`-x`, exactly: a quantised result has the mirrored range."""
    top = {"uint8": 255, "int8": -1}.get(x.dtype, 0)
    like = Tensor(x.dtype, x.shape, x.scale, top - x.zero_point)
    return binary(b, Op.MUL, x, number_like(b, -1, x, steps=2), Activation.NONE, like=like)
