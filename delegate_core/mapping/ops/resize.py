"""Image resizing."""

from __future__ import annotations

import numpy as np

from nnapi_py.codes import Op, OperandCode
from nnapi_py.spec import Array, Shape

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering.axes import require_rank
from ..lowering.in_float import picks_elements
from ..lowering.lookup import take
from ..lowering.quantization import require_alike
from ..lowering.terms import Term, evaluate
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)

#: Older drivers disagree on the order of width and height.
_OBLONG_LEVEL = 3
#: TFLite's integer kernel finds its positions exactly only if the step is a multiple of this.
_FIXED_POINT_UNIT = 2.0**-9


@mappings.maps("RESIZE_BILINEAR", version=4)
def resize_bilinear(
    b: Builder, x: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    height, width = _size(b, x, size, align_corners and half_pixel_centers)
    if height != width and b.level < _OBLONG_LEVEL:
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_SIZE,
            f"the output is {height} by {width}, and drivers of this age disagree on the order of the two",
            f"feature level {_OBLONG_LEVEL}",
        )
    flags = (
        (False, bool(align_corners), bool(half_pixel_centers)) if align_corners or half_pixel_centers else ()
    )

    def interpolate(image: Term) -> Term:
        for axis, count in ((1, height), (2, width)):
            locate = _fixed_point_positions if x.dtype == "int16" else _positions
            positions = locate(x.shape[axis], count, align_corners, half_pixel_centers)
            image = _blend(image, axis, positions - np.float32(0.5 * half_pixel_centers))
        return image

    def native(image: Tensor) -> Tensor:
        return b.op(Op.RESIZE_BILINEAR, image, width, height, *flags)

    def in_float() -> Tensor:
        return evaluate(b, lambda image: Term(b, native(image.tensor)), x)

    steps = (_step(x.shape[axis], b.output.shape[axis], align_corners) for axis in (1, 2))
    ways = [lambda: native(x), in_float, lambda: evaluate(b, interpolate, x)]
    if any(step % _FIXED_POINT_UNIT for step in steps):
        if x.dtype == "int16":  # TFLite's error in the positions is many steps
            return evaluate(b, interpolate, x)
        # Android rounds negative int8 values up. With TFLite's error in the positions, that is 2 steps.
        if b.operand(x).type == OperandCode.TENSOR_QUANT8_ASYMM_SIGNED:
            return b.first(*ways[1:])
    return b.first(*ways)


@mappings.maps("RESIZE_NEAREST_NEIGHBOR", version=4)
@picks_elements
def resize_nearest(
    b: Builder, x: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    height, width = _size(b, x, size)
    flags = (bool(align_corners), bool(half_pixel_centers)) if align_corners or half_pixel_centers else ()

    def pick(image: Tensor, axis: int, count: int) -> Tensor:
        positions = _positions(x.shape[axis], count, align_corners, half_pixel_centers).astype(np.float64)
        return _take(b, image, axis, np.floor(positions + 0.5 * align_corners))

    return b.first(
        lambda: b.op(Op.RESIZE_NEAREST_NEIGHBOR, x, width, height, False, *flags),
        lambda: pick(pick(x, 1, height), 2, width),
    )


def _size(b: Builder, x: Tensor, size: Tensor, contradictory: bool = False) -> Shape:
    b.value(size, "the size")
    require_rank(x, 4)
    require_rank(b.output, 4)
    require_alike(b, x, b.output)
    if contradictory:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, "align_corners and half_pixel_centers are both set")
    return b.output.shape[1:3]


def _step(size: int, count: int, align_corners: bool) -> np.float32:
    ends = int(align_corners and count > 1)
    return np.float32(size - ends) / np.float32(count - ends)


def _positions(size: int, count: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """Where each of `count` results lies among `size` inputs. Like TFLite, this computes in float32."""
    step = _step(size, count, align_corners)
    return (np.arange(count, dtype=np.float32) + np.float32(0.5 * half_pixel_centers)) * step


def _fixed_point_positions(size: int, count: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """As `_positions`, in the whole 1/1024ths of TFLite's integer kernel."""
    ends = int(align_corners and count > 1)
    step = (1024 * (size - ends) + (count - ends) // 2) // (count - ends)
    return ((np.arange(count) * step + step // 2 * half_pixel_centers) / 1024).astype(np.float32)


def _take(b: Builder, x: Tensor, axis: int, indexes: Array) -> Tensor:
    return take(b, x, b.constant(indexes.clip(0, x.shape[axis] - 1).astype(np.int32)), axis)


def _blend(image: Term, axis: int, positions: Array) -> Term:
    b, below = image.b, np.floor(positions)
    low, high = (Term(b, _take(b, image.tensor, axis, side)) for side in (below, np.ceil(positions)))
    share = (positions - below).reshape(-1, *[1] * (3 - axis))
    return low * Term(b, b.constant(1 - share)) + high * Term(b, b.constant(share))
