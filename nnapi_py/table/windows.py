"""The geometry of windows that slide over an image, as in convolution and pooling."""

from __future__ import annotations

import math

from ..codes import OperandCode, Padding
from ..spec import DTYPES, Shape

#: Android's CPU device lays out the patches of a CONV_2D in one buffer, which it indexes with an int.
MAX_PATCH_BYTES = 2**31 - 2

_SAME = int(Padding.SAME)


def patch_bytes(filter_type: int, filter_shape: Shape, pixels: int) -> int:
    """The size of that buffer for a result of so many pixels. A per-channel filter needs none."""
    if filter_type == OperandCode.TENSOR_QUANT8_SYMM_PER_CHANNEL:
        return 0
    width = 4 if DTYPES[filter_type].kind == "f" else 1  # float16 is computed as float32
    return pixels * math.prod(filter_shape[1:]) * width


def explicit_padding(size: int, extent: int, stride: int, scheme: int) -> tuple[int, int]:
    """The padding before and after an axis of `size`, for a window that spans `extent` elements."""
    if scheme != _SAME:
        return 0, 0
    total = ((size + stride - 1) // stride - 1) * stride + extent - size
    return (0, 0) if total < 0 else (total // 2, total - total // 2)


def transposed_padding(size: int, extent: int, stride: int, scheme: int) -> tuple[int, int]:
    """The same for a transposed convolution whose result has `size`. The tail may be negative."""
    if scheme != _SAME:
        return 0, 0
    total = ((size + stride - 1) // stride - 1) * stride + extent - size
    head = max(total, 0) // 2
    return head, total - head
