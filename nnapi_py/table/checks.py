"""The rules about single operands. Each public function is what one C call checks."""

from __future__ import annotations

from typing import NoReturn

import numpy as np
from numpy import asarray, ndarray

from ..codes import OperandCode
from ..spec import MAX_OPERAND_BYTES, OMITTED, SCALAR_TYPES, ChannelScales, ModelSpec, Operand, Shape
from .parameters import BOOL, BOOL8, F16, I8, I32, MODEL, PER_CHANNEL, SYMM8, SYMM16, U8, U16
from .sizes import ITEM_SIZES, byte_size, float32, merge_shapes
from .violation import Kind, Stage, Violation, type_name

#: The feature level that introduced each type, where that isn't the first.
TYPE_LEVELS: dict[int, int] = {
    **dict.fromkeys((BOOL, OperandCode.FLOAT16, F16, BOOL8, SYMM8, SYMM16, U16, PER_CHANNEL), 3),
    **dict.fromkeys((I8, MODEL), 4),
}
#: The types that have a scale, with the range of their zero point.
ZERO_POINTS: dict[int, tuple[int, int]] = {
    U8: (0, 255),
    I8: (-128, 127),
    U16: (0, 65535),
    SYMM8: (0, 0),
    SYMM16: (0, 0),
}


def check_operand(operand: Operand) -> None:
    """What `addOperand` checks: the type, the size, the scale and the zero point."""
    code, shape, scale, zero_point, _, _, _ = operand
    if code not in ITEM_SIZES and code != MODEL:
        raise Violation(f"{code} is not an operand type", Kind.TYPE, Stage.ADD_OPERAND)
    if shape:
        if code in SCALAR_TYPES:
            _fail(operand, f"is a scalar, so it can't have the shape {list(shape)}", Kind.RANK)
        size = ITEM_SIZES[code]
        for extent in shape:
            if extent > 0:
                size *= extent
            elif extent < 0:
                _fail(operand, f"has a negative size in its shape {list(shape)}", Kind.SHAPE)
        if size > MAX_OPERAND_BYTES:
            _fail(operand, f"of shape {list(shape)} has {size} bytes; the limit is 2^32 - 1", Kind.SIZE)
    if code in ZERO_POINTS:
        low, high = ZERO_POINTS[code]
        if not low <= zero_point <= high:
            allowed = f"{low} to {high}" if high else "0"
            _fail(operand, f"has zero point {zero_point}; it must be {allowed}", Kind.QUANTIZATION)
        if not (scale > 1e-30 or float32(scale) > 0):
            _fail(operand, f"has scale {scale:.9g}; it must be above 0", Kind.QUANTIZATION)
    elif (scale or zero_point) and code != I32:
        text = f"has scale {scale:.9g} and zero point {zero_point}; both must be 0 for this type"
        _fail(operand, text, Kind.QUANTIZATION)


def check_channels(operand: Operand, channels: ChannelScales) -> None:
    """What `setOperandSymmPerChannelQuantParams` checks."""
    shape, axis, scales = operand.shape, channels.axis, asarray(channels.scales)
    if operand.type != PER_CHANNEL:
        text = f"can't have per-channel scales; only {PER_CHANNEL.name} can"
    elif not 0 <= axis < len(shape):
        text = f"of shape {list(shape)} has no axis {axis} for its per-channel scales"
    elif (count := len(scales)) != shape[axis] or not count:
        text = f"of shape {list(shape)} has {count} scales; it needs one for each index along axis {axis}"
    elif not scales.item(lowest := scales.argmin()) > 0.0:
        text = f"has scale {scales[lowest]:.9g} for channel {lowest}; each must be above 0"
    else:
        return
    _fail(operand, text, Kind.QUANTIZATION, Stage.SET_CHANNELS)


def check_value(operand: Operand, nbytes: int | None) -> None:
    """What `setOperandValue` and `setOperandValueFromMemory` check. None stands for a null buffer."""
    if nbytes is None:
        return
    needed = byte_size(operand)
    if not needed and operand.type not in SCALAR_TYPES:
        shape = f"the shape {list(operand.shape)}" if operand.shape else "an unknown rank (no dimensions)"
        _fail(operand, f"has {shape}; a constant's shape must be fully known", Kind.SHAPE, Stage.SET_VALUE)
    if nbytes != needed or not nbytes:
        text = f"of shape {list(operand.shape)} needs {needed} bytes, but its value has {nbytes}"
        _fail(operand, text, Kind.SIZE, Stage.SET_VALUE)


def check_declaration(operand: Operand) -> None:
    """Every call that declares an operand: its type, its per-channel scales and its value."""
    check_operand(operand)
    value, channels = operand.value, operand.channels
    if channels is not None:
        check_channels(operand, channels)
    if value is None or (isinstance(value, ndarray) and value.size and value.shape == operand.shape != ()):
        return
    if isinstance(value, bytes):
        check_value(operand, len(value) or None)
    elif value is not OMITTED and not isinstance(value, ModelSpec):
        count = 1 if isinstance(value, (int, float)) else np.size(value)
        check_value(operand, count * ITEM_SIZES.get(operand.type, 1))


def check_complete(operand: Operand) -> None:
    """What `finish` checks of each operand."""
    code = operand.type
    if code == I32 and (operand.zero_point or not operand.scale >= 0.0):
        text = f"has scale {operand.scale:.9g} and zero point {operand.zero_point}"
        _fail(
            operand,
            f"{text}; the zero point must be 0 and the scale at least 0",
            Kind.QUANTIZATION,
            Stage.FINISH,
        )
    if code == PER_CHANNEL and operand.channels is None:
        _fail(operand, "was never given its per-channel scales", Kind.QUANTIZATION, Stage.FINISH)
    if isinstance(operand.value, ModelSpec):
        if code != MODEL:
            _fail(operand, "can't have a model as its value; only a MODEL can", Kind.TYPE, Stage.FINISH)
    elif code == MODEL:
        _fail(operand, "must have a model as its value", Kind.TYPE, Stage.FINISH)


def check_buffer(
    operand: Operand, shape: Shape | None, nbytes: int | None, *, output: bool, padded: bool = False
) -> Shape:
    """What `setInput` and `setOutput` check. Returns the operand's shape in this execution.

    `shape` is the one given with the call, if any. `nbytes` None stands for a null buffer, which omits the
    operand. With `padded`, a buffer may be longer than its data.
    """
    stage = Stage.SET_OUTPUT if output else Stage.SET_INPUT
    actual = operand.shape if shape is None else shape
    if operand.shape and merge_shapes(operand.shape, actual) != actual:
        text = f"is declared with the shape {list(operand.shape)}, which {list(actual)} doesn't fill in"
        _fail(operand, text, Kind.SHAPE, stage)
    if nbytes is not None:
        needed = byte_size(operand._replace(shape=actual))
        if not needed and not output and shape is None:
            text = f"has the shape {list(actual)}; an input's shape must be fully known when it is set"
            _fail(operand, text, Kind.SHAPE, stage)
        if needed and (nbytes < needed or (nbytes > needed and not padded)):
            text = f"of shape {list(actual)} needs {needed} bytes, but the buffer has {nbytes}"
            _fail(operand, text, Kind.SIZE, stage)
    return actual


def operand_level(operand: Operand) -> int:
    """The feature level that an operand needs for its type and its rank."""
    level = TYPE_LEVELS.get(operand.type, 1)
    return level if operand.shape or operand.type in SCALAR_TYPES else max(level, 3)


def _fail(operand: Operand, text: str, kind: Kind, stage: Stage = Stage.ADD_OPERAND) -> NoReturn:
    raise Violation(f"this {type_name(operand.type)} {text}", kind, stage)
