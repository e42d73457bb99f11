"""How a TFLite tensor is represented as an NNAPI operand.

| Tensor | Operand |
| --- | --- |
| rank 0 | shape [1], because NNAPI reads no dimensions as an unknown rank |
| rank 5 and above | rank 4, with the leading axes merged |
| int8 below feature level 4, or where the device has only uint8 | uint8, 128 higher, as is its zero point |
| int64 | int32 |
| 8 or 16 bit integers with no scale | scale 1 |
"""

from __future__ import annotations

import math

import numpy as np

from nnapi_py.codes import OperandCode
from nnapi_py.spec import DTYPES, MAX_OPERAND_BYTES, Array, ChannelScales, Operand, Shape

from ..graph.codes import dtype_name
from ..graph.model import Tensor
from .refusal import Kind, Unsupported

MAX_RANK = 4
SIGNED_LEVEL = 4

_PLAIN = {
    "float32": OperandCode.TENSOR_FLOAT32,
    "float16": OperandCode.TENSOR_FLOAT16,
    "int32": OperandCode.TENSOR_INT32,
    "int64": OperandCode.TENSOR_INT32,
    "bool": OperandCode.TENSOR_BOOL8,
}
_QUANTIZED = {
    "uint8": OperandCode.TENSOR_QUANT8_ASYMM,
    "int8": OperandCode.TENSOR_QUANT8_ASYMM_SIGNED,
    "int16": OperandCode.TENSOR_QUANT16_SYMM,
    "uint16": OperandCode.TENSOR_QUANT16_ASYMM,
}
_ZERO_POINTS = {name: (np.iinfo(name).min, np.iinfo(name).max) for name in _QUANTIZED}
_CODES = _PLAIN | _QUANTIZED
_PER_CHANNEL = OperandCode.TENSOR_QUANT8_SYMM_PER_CHANNEL
_MAX_ELEMENTS = MAX_OPERAND_BYTES // 4


def operand_shape(shape: Shape) -> Shape:
    """The dimensions of the operand that holds a tensor of `shape`."""
    if 0 < len(shape) <= MAX_RANK:
        return shape
    return (math.prod(shape[: 1 - MAX_RANK]), *shape[1 - MAX_RANK :])


def operand_of(tensor: Tensor, level: int, signed: bool = True) -> Operand:
    """The operand that represents `tensor` at a feature level. Unless `signed`, int8 is sent as uint8."""
    dtype, shape, scale, zero_point = tensor.storage
    data, channels, name = tensor.data, tensor.channels, tensor.name
    if tensor.dynamic:
        raise Unsupported(
            Kind.INPUT_TENSOR_SHOULD_HAVE_CONSTANT_SHAPE,
            f"the shape of {name!r} is known only at run time",
            "static shapes in the model",
        )
    if not 0 < math.prod(shape) <= _MAX_ELEMENTS:
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_SIZE, f"{name!r} of shape {list(shape)} is empty or too large"
        )
    if tensor.sparsity is not None:
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"{name!r} is sparse, with no DENSIFY before its use")
    if tensor.blocks is not None:
        raise Unsupported(Kind.UNSUPPORTED_QUANTIZATION_TYPE, f"{name!r} is quantised in blocks")
    code = _CODES.get(dtype)
    if code is None:
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"{name!r} is {dtype}, which NNAPI has no type for")
    if not 0 < len(shape) <= MAX_RANK:
        shape = operand_shape(shape)
        data = None if data is None else data.reshape(shape)

    if dtype in _PLAIN:
        if dtype == "int64" and data is not None:
            data = _narrow_constant(data, name)
        # Only a bias keeps its scale.
        return Operand(code, shape, scale if dtype in ("int32", "int64") else 0.0, 0, data, None, name)
    if channels is not None:
        if dtype != "int8" or len(tensor.shape) > MAX_RANK or np.count_nonzero(channels.zero_points):
            raise Unsupported(
                Kind.UNSUPPORTED_QUANTIZATION_TYPE,
                f"{name!r} is quantised per channel, but is not symmetric int8",
            )
        scales = ChannelScales(channels.scales, channels.axis)
        return Operand(_PER_CHANNEL, shape, 0.0, 0, data, scales, name)
    low, high = _ZERO_POINTS[dtype]
    if not low <= zero_point <= high:
        raise Unsupported(
            Kind.UNSUPPORTED_QUANTIZATION_PARAMETERS, f"{name!r} is {dtype} with zero point {zero_point}"
        )
    if dtype == "int8" and (level < SIGNED_LEVEL or not signed):
        code, zero_point = OperandCode.TENSOR_QUANT8_ASYMM, zero_point + 128
        data = None if data is None else data.view(np.uint8) ^ np.uint8(128)
    return Operand(code, shape, scale or 1.0, zero_point, data, None, name)


def tensor_of(operand: Operand) -> Tensor:
    """A run-time tensor that `operand` represents."""
    return Tensor(dtype_name(DTYPES[operand.type]), operand.shape, operand.scale, operand.zero_point)


def _fits_int32(values: Array) -> bool:
    return values.item(values.argmin()) >= -(2**31) and values.item(values.argmax()) < 2**31


def _narrow_constant(data: Array, name: str) -> Array:
    if not _fits_int32(data):
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"int64 constant {name!r} does not fit in int32")
    return data.astype(np.int32)
