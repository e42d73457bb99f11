"""Changes of type and of quantisation."""

from __future__ import annotations

import numpy as np

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ...rewrites.bounds import lies_within
from ..builder import Builder
from ..carriers import holds_positions
from ..lowering.broadcast import unary, zeros
from ..lowering.integers import Integers
from ..lowering.masks import compare, indicator
from ..lowering.quantization import FLOAT, INT, alike, dequantize, quantize, requantize
from ..lowering.terms import Term
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)

_FLOATS = ("float16", "float32")
_BYTES = ("int8", "uint8")


@mappings.maps("QUANTIZE", version=3)
def to_quantized(b: Builder, x: Tensor) -> Tensor:
    return requantize(b, x, b.output)


@mappings.maps("DEQUANTIZE", version=7)
def to_float(b: Builder, x: Tensor) -> Tensor:
    return dequantize(b, x)


# The tensors' own types decide, in TFLite too.
@mappings.maps("CAST", version=5, ignores=["in_data_type", "out_data_type"], integers=True)
def cast(b: Builder, x: Tensor) -> Tensor:
    """A cast converts stored values and pays no heed to quantisation."""
    wanted = b.output
    if wanted.dtype == "int64" and x.dtype in _FLOATS and wanted.bounds is None:
        raise Unsupported(Kind.UNSUPPORTED_OUTPUT_TYPE, f"{wanted.name!r} is int64 and may not fit in int32")
    if alike(b, x, wanted) and (x.dtype == wanted.dtype or x.dtype not in _BYTES):
        return x
    if {x.dtype, wanted.dtype} == {"int32", "float32"} and (
        holds_positions(b, x) or holds_positions(b, wanted)
    ):
        return b.first(lambda: b.converted(x, wanted), lambda: unary(b, Op.CAST, x, like=wanted))
    if x.dtype == "bool":
        x = indicator(b, x, "float32" if wanted.dtype in _FLOATS + _BYTES else "int32")
    elif x.dtype in _BYTES:
        x = _stored_values(b, x)
        if wanted.dtype in _BYTES:
            return _to_byte(b, _wrapped(b, x, wanted.dtype))
    elif x.dtype in ("int32", "int64") and wanted.dtype in _BYTES:
        return _to_byte(b, _wrapped(b, x, wanted.dtype))
    if wanted.dtype == "bool":
        return compare(b, Op.NOT_EQUAL, x, zeros(b, (), x))
    if wanted.dtype == "int8":  # QUANTIZE rounds, so truncate first
        return _to_byte(b, unary(b, Op.CAST, x, like=INT))
    return x if alike(b, x, wanted) else unary(b, Op.CAST, x, like=wanted)


def _stored_values(b: Builder, x: Tensor) -> Tensor:
    """The bytes of `x` as float32 numbers."""
    if not x.quantized:
        return dequantize(b, x)
    if x.dtype == "uint8":
        return unary(b, Op.CAST, x, like=FLOAT)
    return (Term(b, dequantize(b, x)) * (1 / x.scale) + (x.zero_point + 0.5)).floor().tensor


def _wrapped(b: Builder, x: Tensor, dtype: str) -> Tensor:
    """Whole numbers cut down to their lowest byte, as C converts them. Floats are those of another byte."""
    lowest = int(np.iinfo(dtype).min)
    if x.dtype == "float32":
        values = Term(b, x)
        return (values - ((values - lowest) * (1 / 256)).floor() * 256).tensor
    numbers = Integers(b, x)
    if lies_within(numbers.bounds, (lowest, lowest + 255)):
        return x
    byte = (numbers - numbers // 256 * 256).known_within(0, 255)
    return (byte - (byte - lowest) // 256 * 256 if lowest else byte).tensor


def _to_byte(b: Builder, x: Tensor) -> Tensor:
    """The node's output with the whole numbers `x` as its stored values."""
    wanted = b.output
    if wanted.dtype == "uint8":
        return unary(b, Op.CAST, x, like=wanted)
    values = Term(b, x if x.dtype == "float32" else unary(b, Op.CAST, x, like=FLOAT))
    return quantize(
        b, ((values - wanted.zero_point) * wanted.scale if wanted.scale else values).tensor, wanted
    )
