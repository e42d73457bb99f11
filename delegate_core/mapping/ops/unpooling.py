"""MediaPipe's pool that remembers where each maximum was, and its inverse.

An index is a float: a position within the window, counted row by row, plus 0.1.
"""

from __future__ import annotations

import math

import numpy as np

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ...rewrites import geometry
from ...rewrites.custom_options import pool_options
from ..builder import Builder
from ..lowering import moves
from ..lowering.activation import fuse_code
from ..lowering.axes import require_rank
from ..lowering.formulas import cast, floats
from ..lowering.lookup import require_small
from ..lowering.masks import compare, select
from ..lowering.quantization import FLOAT
from ..lowering.terms import Term
from ..lowering.windows import padding_code
from ..refusal import Kind, Unsupported, or_refuse
from ..registry import Mappings

mappings = Mappings(builtin=False)

_MAX_WINDOW = 64
#: MediaPipe's search for a maximum starts from this.
_LOWEST = float(np.finfo(np.float32).min)


def _require_float_images(*images: Tensor) -> None:
    for image in images:
        require_rank(image, 4)
        if image.dtype != "float32":
            raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"{image.name!r} is {image.dtype}, not float32")


@mappings.maps("MaxPoolingWithArgmax2D")
def pool_with_argmax(b: Builder, x: Tensor, *, custom_options: bytes) -> list[Tensor]:
    """MAX_POOL_2D, and ARGMAX over the elements of each window."""
    _require_float_images(x)
    scheme, strides, window, activation = or_refuse(pool_options, custom_options)
    require_small(math.prod(window), "elements in a window", _MAX_WINDOW)
    x = Term(b, x).combine(Op.MAXIMUM, _LOWEST).tensor
    scalars = padding_code(scheme), *strides[::-1], *window[::-1], fuse_code(activation)
    y = b.op(Op.MAX_POOL_2D, x, *scalars)

    margins = [geometry.padding(scheme, *axis) for axis in zip(x.shape[1:3], window, strides)]
    padded = moves.pad(b, x, [(0, 0), *margins, (0, 0)], floats(b, [-np.inf]).tensor)

    def element(*starts: int) -> Tensor:
        """From each window, the element at one position."""
        axes = zip(starts, y.shape[1:3], strides)
        inner = (slice(start, start + (count - 1) * stride + 1, stride) for start, count, stride in axes)
        return moves.sliced(b, padded, [slice(None), *inner, slice(None)])

    elements = moves.concatenate(b, [element(*starts) for starts in np.ndindex(window)], 3)
    by_window = b.reshape(elements, (math.prod(y.shape[:3]), math.prod(window), y.shape[3]))
    return [y, (cast(Term(b, b.op(Op.ARGMAX, by_window, 1)), FLOAT) + 0.1).tensor]


@mappings.maps("MaxUnpooling2D")
def unpool(b: Builder, x: Tensor, indexes: Tensor, *, custom_options: bytes) -> Tensor:
    """For windows that tile the result. An index outside its window places nothing."""
    _require_float_images(x, indexes)
    _, strides, window, _ = or_refuse(pool_options, custom_options)
    if strides != window or indexes.shape != x.shape:
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_VALUE,
            f"windows of {list(window)} at strides of {list(strides)} don't tile, or shapes differ",
        )
    require_small(math.prod(window), "elements in a window", _MAX_WINDOW)
    batch, height, width, depth = x.shape
    pixels = (batch * height * width, 1, depth)
    x, wanted = b.reshape(x, pixels), Term(b, b.reshape(indexes, pixels)).floor()
    hit = compare(b, Op.EQUAL, wanted.tensor, floats(b, np.arange(math.prod(window))[:, None]).tensor)
    placed = select(b, hit, x, moves.stored_zero(b, x))
    windows = b.reshape(placed, (batch * height, width, window[0], window[1] * depth))
    return moves.permute(b, windows, [0, 2, 1, 3])
