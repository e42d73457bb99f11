"""MediaPipe's ops that move images and landmarks by an affine map or a flow field.

A map is a 4 by 4 matrix, of which only the first two rows matter. A point is its x and then its y.

An interpreter reports version 1 for a custom op that it has no kernel for. The true first versions of these
ops are refused all the same, because they have another name, rank or options.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ...rewrites.custom_options import Region, named_options
from ..builder import Builder
from ..lowering import moves
from ..lowering.axes import require_rank
from ..lowering.formulas import cast, floats, gate, require_exact
from ..lowering.lookup import require_small, require_within, take
from ..lowering.masks import compare, select
from ..lowering.quantization import INT
from ..lowering.terms import Term
from ..refusal import Kind, Unsupported, or_refuse
from ..registry import Mappings

mappings = Mappings(builtin=False)

#: An image gets so many rows and columns of zeros around it, so that a point can lie wholly among them.
_MARGIN = 2


def _require_floats(*tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.dtype != "float32":
            raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"{tensor.name!r} is {tensor.dtype}, not float32")


def _require_shape(x: Tensor, *allowed: Sequence[int]) -> None:
    if x.shape not in allowed:
        shapes = " or ".join(str(list(shape)) for shape in allowed)
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_SIZE, f"{x.name!r} is {list(x.shape)}, not {shapes}")


def _columns(b: Builder, x: Tensor, count: int) -> list[Term]:
    """The first `count` columns of `x` as a table whose rows are its last axis, each as a vector."""
    table = b.reshape(x, (x.size // x.shape[-1], x.shape[-1]))
    return [Term(b, column) for column in moves.unstack(b, moves.part(b, table, 1, 0, count), 1)]


def _transformed(b: Builder, matrix: Tensor, x: Term, y: Term) -> list[Term]:
    """The x and y of some points after a map."""
    xx, xy, _, x0, yx, yy, _, y0 = _columns(b, b.reshape(matrix, (16,)), 8)
    return [xx * x + xy * y + x0, yx * x + yy * y + y0]


@mappings.maps("TransformLandmarks", version=2)
def transform_landmarks(b: Builder, landmarks: Tensor, matrix: Tensor) -> Tensor:
    """Version 2."""
    _require_floats(landmarks, matrix)
    require_rank(landmarks, 3)
    _require_shape(landmarks, *((1, landmarks.shape[1], size) for size in (2, 3)))
    x, y, *depth = _columns(b, landmarks, landmarks.shape[2])
    return moves.stack(b, [column.tensor for column in (*_transformed(b, matrix, x, y), *depth)], 1)


@mappings.maps("TransformTensorBilinear", version=2, ignores=["output_height", "output_width"])
def transform_image(b: Builder, image: Tensor, matrix: Tensor) -> Tensor:
    """Version 2."""
    _require_floats(image, matrix)
    require_rank(image, 4)
    _require_shape(image, (1, *image.shape[1:]))
    require_small(math.prod(b.output.shape[1:3]), "points")
    # The map is between the centres of pixels.
    rows, columns = (floats(b, grid.ravel() + 0.5) for grid in np.indices(b.output.shape[1:3]))
    x, y = (value - 0.5 for value in _transformed(b, matrix, columns, rows))
    return _sampled(b, image, x, y, 0)


@mappings.maps("Resampler")
def resample(b: Builder, image: Tensor, points: Tensor) -> Tensor:
    """A point that is NaN gives zeros."""
    _require_floats(image, points)
    require_rank(image, 4)
    _require_shape(points, (*image.shape[:3], 2))
    near = compare(b, Op.GREATER, points, floats(b, [-1]).tensor)
    x, y = _columns(b, select(b, near, points, floats(b, [-_MARGIN]).tensor), 2)
    return _sampled(b, image, x, y, 1)


def _sampled(b: Builder, image: Tensor, x: Term, y: Term, reach: int) -> Tensor:
    """Bilinear samples, as many from each image. A point over `reach` pixels outside it gives zeros."""
    margins = [(x + reach).combine(Op.MINIMUM, image.shape[2] - 1 + reach - x)]
    margins += [(y + reach).combine(Op.MINIMUM, image.shape[1] - 1 + reach - y)]
    inside = gate(margins[0].combine(Op.MINIMUM, margins[1]))
    x, y = (value.combine(Op.MINIMUM, inside).combine(Op.MAXIMUM, -_MARGIN) for value in (x, y))
    padded = moves.pad(b, image, [(0, 0), *[(_MARGIN, _MARGIN)] * 2, (0, 0)], moves.stored_zero(b, image))
    batch, height, width, depth = padded.shape
    pixels, count = b.reshape(padded, (batch * height * width, depth)), x.tensor.size
    left, top = x.floor(), y.floor()

    def rows_in_floats() -> Term:
        require_exact(b, height * width)
        return cast(top * width + left, INT)

    first = b.first(rows_in_floats, lambda: cast(top, INT) * width + cast(left, INT))
    # A point that is NaN has no row, and must not make the lookup fail.
    origin = _MARGIN * (width + 1)
    first = first.combine(Op.MAXIMUM, -origin).combine(Op.MINIMUM, (height - 1) * width - 2 - origin)
    if batch > 1:
        require_small(count, "indexes")
        first += Term(b, b.constant(np.repeat(np.arange(batch) * height * width, count // batch)))

    def pixel(down: int, across: int) -> Term:
        return Term(b, take(b, pixels, (first + (origin + down * width + across)).tensor, 0))

    right, lower = (Term(b, b.reshape(part.tensor, (count, 1))) for part in (x - left, y - top))
    stay = 1 - right
    above, below = (pixel(down, 0) * stay + pixel(down, 1) * right for down in (0, 1))
    return (above * (1 - lower) + below * lower).tensor


@mappings.maps("Landmarks2TransformMatrix", version=2)
def crop_around_landmarks(b: Builder, landmarks: Tensor, *, custom_options: bytes) -> Tensor:
    """Version 2: the map from an image to the rotated box around some of the landmarks."""
    _require_floats(landmarks)
    require_rank(landmarks, 3)
    _require_shape(landmarks, (1, landmarks.shape[1], 3))
    region = or_refuse(named_options, Region, custom_options)
    sizes = region.output_height, region.output_width, region.scale_x, region.scale_y
    if {type(index) for index in region.subset_idxs} != {int} or not min(sizes) > 0:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, "it needs a subset, and sizes and scales above 0")

    def points(*indexes: int) -> list[Term]:
        rows = b.constant(np.array(indexes, np.int64))
        require_within(rows, landmarks.shape[1])
        return _columns(b, take(b, landmarks, rows, 1), 2)

    left, right = points(region.left_rotation_idx), points(region.right_rotation_idx)
    along, across = _direction(right[0] - left[0], right[1] - left[1])
    target = float(np.cos(region.target_rotation_radians)), float(np.sin(region.target_rotation_radians))
    cos, sin = along * target[0] + across * target[1], along * target[1] - across * target[0]
    x, y = points(*region.subset_idxs)
    u, width = _scaled_range(cos * x - sin * y, region.scale_x)
    v, height = _scaled_range(sin * x + cos * y, region.scale_y)
    step_x, step_y, zero = width / region.output_width, height / region.output_height, floats(b, [0])
    first_row = cos * step_x, sin * step_y, zero, cos * u + sin * v
    second_row = -sin * step_x, cos * step_y, zero, cos * v - sin * u
    rest = floats(b, np.eye(4)[2:].ravel())
    return moves.concatenate(b, [entry.tensor for entry in (*first_row, *second_row, rest)], 0)


def _direction(x: Term, y: Term) -> tuple[Term, Term]:
    """The cosine and sine of a vector's angle, which is 0 for the zero vector."""
    least = 2.0**-14 if x.b.mapper.target.relaxed else 2.0**-126
    peak = x.apply(Op.ABS).combine(Op.MAXIMUM, y.apply(Op.ABS)).combine(Op.MAXIMUM, least)
    x, y = x / peak, y / peak
    x += (1 - (x * x + y * y)).relu()
    inverse_length = (x * x + y * y).apply(Op.RSQRT)
    return x * inverse_length, y * inverse_length


def _scaled_range(values: Term, scale: float) -> tuple[Term, Term]:
    """The start and the length of the range of `values`, once it is scaled about its middle."""
    b = values.b
    low, high = (Term(b, b.op(code, values.tensor, [0], True)) for code in (Op.REDUCE_MIN, Op.REDUCE_MAX))
    length = (high - low) * scale
    return (high + low - length) * 0.5, length
