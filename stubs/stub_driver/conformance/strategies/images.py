"""Recipes for convolutions, pooling, matrix products and the other operations on images."""

from __future__ import annotations

import math

import numpy as np

from nnapi_py.codes import Op, Padding
from nnapi_py.spec import Shape
from nnapi_py.table.checks import ZERO_POINTS
from nnapi_py.table.parameters import I32

from .draft import Draft, recipe
from .focus import Sizes, Values
from .layout import divisor
from .sketch import Drawn, Unfit

_SIDES = {"h": ("pad_top", "pad_bottom"), "w": ("pad_left", "pad_right")}
#: So many products of 8-bit numbers, each at most 255 * 255, stay within int32.
_MOST_TERMS = 32_000
#: The multiplications in a convolution, as a multiple of the elements that its largest tensor may have.
_WORK = 100
#: About how many pixels longer than its image explicit padding may make a side of a result.
_MOST_GROWTH = 4


def in_layout(op: Draft, batches: int, height: int, width: int, channels: int) -> Shape:
    """An image's shape in the operation's layout."""
    return (batches, channels, height, width) if op.setting("nchw") else (batches, height, width, channels)


def _image(
    op: Draft, side: int = 7, reach: float = 8, cost: int = 1, coarse: bool = False
) -> tuple[Drawn, Shape]:
    """The leading image, and its sizes in NHWC order. `coarse` is for `Draft.tensor`."""
    x = op.lead("x", in_layout(op, *op.sizes(2, side, side, 4, cost=cost)), -reach, reach, coarse=coarse)
    return x, tuple(x.shape[axis] for axis in ((0, 2, 3, 1) if op.setting("nchw") else range(4)))


def _windows(op: Draft, height: int, width: int, most: int) -> tuple[int, int]:
    """Set the strides, dilation and padding. Returns the window's sides, which cover `most` pixels at most.

    Most windows are square, with the same settings along both sides, as those of real networks are.
    """
    sketch, overhangs = op.sketch, op.setting("padding") == Padding.SAME or "padding" not in op
    dilates = "dilation_h" in op
    common = None if dilates and sketch.focus.rare([1], one_in=2) else sketch.focus.window()
    square = sketch.count(2, common and 1, most=2) == 1
    sides: list[int] = []
    for side, size in (("h", height), ("w", width)):
        if not (square and sides):
            rare = map(sketch.focus.rare, ((5, 7, 8, 9, 11, 16, 17), (4, 5, 8, 16), (3, 4, 6, 12)))
            wishes = (*common, 2 if sketch.focus.rare([2], one_in=5) else 1) if common else (*rare,)
            limit = math.isqrt(most) if square else most // math.prod(sides)
            taps = sketch.count(4, wishes[0], min(max(limit, 1), 17))
            stride = sketch.count(3, wishes[1], 16)
            dilation = sketch.count(2 if square else 4, wishes[2] if square else None, 12) if dilates else 1
        window = taps if overhangs else min(taps, (size - 1) // dilation + 1)
        op.set(**{f"stride_{side}": stride, f"dilation_{side}": dilation})
        if "padding" not in op:
            extent = (window - 1) * dilation + 1
            head = op.number(0, extent - 1)
            least = max(extent - size - head, 0)
            # A widely dilated window could otherwise make the result many times larger than the image.
            tail = op.number(least, max(least, min(extent - 1, extent + _MOST_GROWTH - head)))
            op.set(**dict(zip(_SIDES[side], (head, tail))))
        sides.append(window)
    return sides[0], sides[1]


def _factor(op: Draft, x: Drawn, name: str, shape: Shape, terms: int, coarse: bool, axis: int = 0) -> Drawn:
    """The weights in sums of `terms` products with `x`. Quantised results get a range that fits the sums."""
    plain = op.main != I32 and op.values is not Values.SCALES and not op.flag(3)
    weights = op.weights(
        name, shape, coarse=coarse, scale=1 / 64 / math.sqrt(terms) if plain else None, axis=axis
    )
    op.thin(weights, terms, multiplied=True)
    if op.main in ZERO_POINTS:
        a, b = (op.held(t)[0].ravel()[:1024] - np.float64(t.operand.zero_point) for t in (x, weights))
        total = abs(terms * a.mean() * b.mean()) + 2 * math.sqrt(terms * (a @ a / a.size) * (b @ b / b.size))
        scales = weights.operand.channels.scales if weights.operand.channels else weights.operand.scale
        op.result_reach = max(total, 256) * x.operand.scale * float(np.max(scales))
    return weights


def _weights_and_bias(op: Draft, x: Drawn, name: str, shape: Shape, coarse: bool, axis: int = 0) -> None:
    """A quantised bias is about as large as the sums, or with large values up to 2^29."""
    terms = math.prod(shape) // shape[axis]
    weights = _factor(op, x, name, shape, terms, coarse, axis).operand
    if not op.result_reach:
        op.weights("bias", (shape[axis],), op.pick((1, 8)))
        return
    unit = x.operand.scale * float(weights.channels.scales.max() if weights.channels else weights.scale)
    most = min(op.result_reach / unit / 4, 2**31 - 1 - terms * 255**2)
    if op.values is Values.LARGE and terms < _MOST_TERMS / 2 and op.flag():
        most = op.pick((2**17, 2**25, 2**29))
        op.result_reach = max(op.result_reach, most * unit * 16)
    bias = op.declare("bias", (shape[axis],), scale=x.operand.scale * weights.scale)
    op.fill(
        "bias", bias, lambda: op.rng.integers(-int(most), int(most), bias.shape, np.int32), not op.flag(4)
    )


def _channels(op: Draft, pixels: int, terms: int, usual: int = 3) -> int:
    """A number of output channels that keeps the result, the filter and the work within bounds."""
    return op.size(usual, max(pixels, terms // 2, pixels * terms // _WORK, 1))


@recipe(Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.GROUPED_CONV_2D)
def convolution(op: Draft) -> None:
    """Either the image or the filter has the fine values, so that neither can be rounded unseen."""
    fine = op.flag(3)
    x, (batches, height, width, channels) = _image(op, reach=op.reach(8, 32, 2**10), coarse=fine)
    groups = channels if "multiplier" in op else divisor(op, channels) if "groups" in op else 1
    if channels // groups > _MOST_TERMS and op.main in ZERO_POINTS:
        raise Unfit
    most = min(_MOST_TERMS * groups // channels, 20 * Sizes.LAYER.value // math.prod(x.shape))
    window = _windows(op, height, width, max(min(most, Sizes.BULKY.value // channels), 1))
    pixels = batches * -(-height // op.setting("stride_h")) * -(-width // op.setting("stride_w"))
    if "multiplier" in op:
        most = max(Sizes.BULKY.value // (max(pixels, math.prod(window)) * channels), 1)
        op.set(multiplier=(multiplier := op.unusual(op.pick((1, 3)), 4, 5, 8, 16, 33, most=most)))
        _weights_and_bias(op, x, "filter", (1, *window, channels * multiplier), not fine, axis=3)
    else:
        op.set(groups=groups)
        depth = groups * _channels(op, pixels * groups, math.prod(window) * channels)
        _weights_and_bias(op, x, "filter", (depth, *window, channels // groups), not fine)


@recipe(Op.TRANSPOSE_CONV_2D)
def transpose_convolution(op: Draft) -> None:
    x, (batches, height, width, channels) = _image(op, side=4, reach=op.reach(8, 32, 2**10), cost=8)
    window, sizes = [], []
    for side, size in zip("hw", (height, width)):
        stride = op.unusual(3, 4, 8, most=3 if math.prod(x.shape) > Sizes.MEDIUM.value else 8)
        window.append(op.number(stride, max(4, stride + 2)))
        full = (size - 1) * stride + window[-1]
        head = op.number(0, window[-1] - 1)
        op.set(
            **{f"stride_{side}": stride},
            **dict(zip(_SIDES[side], (head, op.number(0, window[-1] - 1 - head)))),
        )
        sizes.append(size * stride if op.setting("padding") == Padding.SAME else full)
    terms = math.prod(window) * channels
    if terms > _MOST_TERMS:
        raise Unfit
    depth = _channels(op, batches * math.prod(sizes), terms)
    _weights_and_bias(op, x, "filter", (depth, *window, channels), True)
    op.set(output_shape=in_layout(op, batches, sizes[0], sizes[1], depth))


@recipe(Op.AVERAGE_POOL_2D, Op.MAX_POOL_2D, Op.L2_POOL_2D)
def pooling(op: Draft) -> None:
    """Some windows cover the whole image, as at the end of a classifier: half of them, if it is large."""
    squares = op.definition.code == Op.L2_POOL_2D
    x, (_, height, width, _) = _image(op, reach=op.reach(8, 8 if squares else 2**7), coarse=squares)
    if op.flag(2 if height * width > 64 else 6) and height * width <= _MOST_TERMS:
        window = height, width
        strides = window if op.setting("padding") == Padding.SAME else (1, 1)
        op.set(stride_h=strides[0], stride_w=strides[1])
    else:
        window = _windows(op, height, width, max(20 * Sizes.LAYER.value // math.prod(x.shape), 1))
    op.set(filter_h=window[0], filter_w=window[1])
    if op.definition.code != Op.MAX_POOL_2D:
        op.thin(x, math.prod(window) * (4 if squares else 1))


@recipe(Op.FULLY_CONNECTED)
def fully_connected(op: Draft) -> None:
    fine, reach = op.flag(3), op.reach(8, 32, 2**10)
    shape = op.shape(op.pick(((2,), (2, 3, 4))), most=_MOST_TERMS if op.main in ZERO_POINTS else 2**17)
    x = op.lead("x", shape, -reach, reach, ranks=(2, 3, 4), coarse=fine)
    inputs = math.prod(x.shape[-op.number(1, 2) :]) if len(x.shape) > 2 or op.flag(4) else x.shape[-1]
    inputs = inputs if inputs <= _MOST_TERMS else x.shape[-1]
    units = _channels(op, math.prod(x.shape) // inputs, inputs, usual=5)
    _weights_and_bias(op, x, "weights", (units, inputs), not fine)


@recipe(Op.BATCH_MATMUL)
def batch_matmul(op: Draft) -> None:
    reach = op.reach(8, 32, 2**6)
    a = op.lead("a", op.shape(op.ranks("a"), most=_MOST_TERMS), -reach, reach)
    *batches, rows, terms = a.shape
    rows, terms = (terms, rows) if op.setting("adj_a") else (rows, terms)
    sizes = terms, _channels(op, math.prod(batches) * max(rows, terms), min(rows, terms), usual=4)
    _factor(op, a, "b", (*batches, *(sizes[::-1] if op.setting("adj_b") else sizes)), terms, True)


@recipe(Op.RESIZE_BILINEAR, Op.RESIZE_NEAREST_NEIGHBOR)
def resize(op: Draft) -> None:
    """Each step between pixels is a binary fraction, or rounding would decide which pixel is the nearest."""
    _, (_, height, width, _) = _image(op, side=5, reach=2, cost=4)
    corners = int(op.setting("align_corners"))
    if corners:
        op.set(half_pixel_centers=False)
    smooth = op.definition.code == Op.RESIZE_BILINEAR
    for name, side, size in (("height", "h", height), ("width", "w", width)):
        steps = size - corners
        lengths = (
            *range(1, 10),
            steps * 2,
            steps // 2,
            steps,
            *([steps * 4, steps * 8] if size < 33 else []),
        )
        exact = [n + corners for n in lengths if n and 8 * steps % n == 0]
        wanted = op.pick(range(1, 10) if smooth and size < 6 and not op.narrow and op.flag() else exact)
        scale = np.float16((wanted + 0.4) / size) if op.narrow else np.float32((wanted + 0.4) / size)
        if "height" not in op and size > 256 and op.narrow:
            raise Unfit  # float16 can't give the size that was meant
        op.set(**{name: wanted, f"scale_{side}": float(scale)})


@recipe(Op.DEPTH_TO_SPACE, Op.SPACE_TO_DEPTH)
def depth_blocks(op: Draft) -> None:
    block = op.pick((2, 3, 1, 4, 8))
    side, depth = (1, block * block) if op.definition.code == Op.DEPTH_TO_SPACE else (block, 1)
    batches, height, width, channels = op.sizes(2, 3, 3, 2, cost=block * block)
    op.tensor("x", in_layout(op, batches, side * height, side * width, depth * channels))
    op.set(block_size=block)


@recipe(Op.BATCH_TO_SPACE_ND)
def batch_to_space(op: Draft) -> None:
    block = op.unusual(3, 4, 6), op.unusual(3, 4, 6)
    batches, *sizes = op.sizes(2, 3, 3, 2, cost=math.prod(block))
    op.tensor("x", in_layout(op, math.prod(block) * batches, *sizes))
    op.set(block_shape=block)


@recipe(Op.SPACE_TO_BATCH_ND)
def space_to_batch(op: Draft) -> None:
    _, (_, height, width, _) = _image(op, side=5, cost=4)
    block, heads = (op.unusual(3, 4, 6), op.unusual(3, 4, 6)), (op.number(0, 2), op.number(0, 2))
    paddings = [[head, -(size + head) % step] for size, head, step in zip((height, width), heads, block)]
    op.set(block_shape=block, paddings=paddings)
