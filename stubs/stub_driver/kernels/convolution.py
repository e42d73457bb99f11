"""Convolutions. Quantised ones sum whole numbers in floating point, which lets them use BLAS too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import Array, Operand

from .accumulation import BLOCK_SIZE, Finisher, as_columns, blocks, centering_bias, exact_type, weight_scales
from .quantization import activation_range, centered
from .registry import Site, kernel
from .windows import Sweep, patch_reader, sweeps

#: The most elements of patches to lay out as a matrix at once.
_MATRIX_SIZE = 2**17
#: BLAS repacks the weights in each call, so a block has at least this many pixels where memory allows.
_LEAST_PIXELS = 256
#: A depthwise block is about this many elements wide, so that its repeated weights stay in cache, but
#: has enough columns that the ones it shares with its neighbours are few.
_ROW_SIZE, _LEAST_COLUMNS = 4096, 40


@kernel(Op.CONV_2D, Op.GROUPED_CONV_2D, stored=True, staged=True)
def conv_2d(filter: Array, bias: Array, activation: int, site: Site) -> Callable[[Array], Array]:
    weights = centered(filter, site.operands["filter"])
    scales = weight_scales(site.operands["filter"])
    return _dense(
        site.operands["x"], weights, scales, bias, activation, site.y, *sweeps(site, filter.shape[1:])
    )


@kernel(Op.DEPTHWISE_CONV_2D, stored=True, staged=True)
def depthwise_conv_2d(
    filter: Array, bias: Array, multiplier: int, activation: int, site: Site
) -> Callable[[Array], Array]:
    depth = bias.size
    source = site.operands["x"]._replace(shape=(*site.operands["x"].shape[:3], depth))
    down, across = sweeps(site, filter.shape[1:])
    weights = centered(filter[0], site.operands["filter"])
    by_channel = weights.reshape(-1, depth).T
    dtype = exact_type(source, by_channel)
    pixels = max(min(2 * BLOCK_SIZE, 8 * _MATRIX_SIZE // (down.taps * across.taps)) // depth, 1)
    width = min(across.steps, pixels, max(_ROW_SIZE // depth, _LEAST_COLUMNS))
    weights = np.tile(weights.astype(dtype), width)
    scales, bias = weight_scales(site.operands["filter"]), centering_bias(source, by_channel, bias)
    finish = Finisher(source, scales, bias, activation, site.y, width)
    parts = _readers(source, down, across, dtype, pixels, width)

    def convolve(x: Array) -> Array:
        x = x.repeat(multiplier, axis=3) if multiplier > 1 else x
        y = np.empty(site.y.shape, finish.dtype)
        for part, read in parts:
            # Columns and channels merge into one long axis, without a copy when the stride is 1.
            rows = read(x[part[0]]).transpose(0, 1, 3, 4, 2, 5)
            rows = rows.reshape(*rows.shape[:4], -1)
            finish(np.einsum("nhijk,ijk->nhk", rows, weights[..., : rows.shape[4]]), y[part])
        return y

    return convolve


@kernel(Op.TRANSPOSE_CONV_2D, stored=True, staged=True)
def transpose_conv_2d(filter: Array, bias: Array, activation: int, site: Site) -> Callable[[Array], Array]:
    """Each position within a stride is an ordinary convolution. They run as one, then interleave."""
    batch, height, width, depth = site.y.shape
    down, across = sweeps(site, filter.shape[1:], transposed=True)
    phases_h, gather_h = _as_gather(down, height)
    phases_w, gather_w = _as_gather(across, width)
    whole = np.zeros((depth, gather_h.taps * phases_h, gather_w.taps * phases_w, filter.shape[3]), np.float32)
    whole[:, : down.taps, : across.taps] = centered(filter, site.operands["filter"])
    split = whole.reshape(depth, gather_h.taps, phases_h, gather_w.taps, phases_w, -1)[:, ::-1, :, ::-1]
    weights = split.transpose(2, 4, 0, 1, 3, 5).reshape(-1, gather_h.taps, gather_w.taps, filter.shape[3])
    scales = np.broadcast_to(weight_scales(site.operands["filter"]), depth)
    scales, bias = (np.tile(vector, phases_h * phases_w) for vector in (scales, bias))
    gather = _dense(site.operands["x"], weights, scales, bias, activation, site.y, gather_h, gather_w)

    def scatter(x: Array) -> Array:
        """Tap by tap, since the zeros that fill out `whole` would spread an infinity or a NaN."""
        rows = max(down.head + height, x.shape[1] * down.stride + down.taps)
        columns = max(across.head + width, x.shape[2] * across.stride + across.taps)
        sums = np.zeros((batch, rows, columns, depth))
        for row, column in np.ndindex(down.taps, across.taps):
            seen = sums[:, row :: down.stride, column :: across.stride][:, : x.shape[1], : x.shape[2]]
            seen += x.astype(np.float32) @ filter[:, row, column].T
        y = sums[:, down.head : down.head + height, across.head : across.head + width] + bias[:depth]
        return y.clip(*activation_range(activation, site.y)).astype(np.float32)

    def convolve(x: Array) -> Array:
        if x.dtype.kind == "f" and not np.isfinite(x).all():
            return scatter(x)
        tiles = gather(x).reshape(batch, gather_h.steps, gather_w.steps, phases_h, phases_w * depth)
        image = tiles.swapaxes(2, 3).reshape(batch, gather_h.steps * phases_h, -1, depth)
        return image[:, down.head : down.head + height, across.head : across.head + width]

    return convolve


def _as_gather(scatter: Sweep, size: int) -> tuple[int, Sweep]:
    """The number of positions within a stride, and the sweep over the input that computes them all."""
    end = scatter.head + size
    phases = min(scatter.stride, end)
    taps = -(-scatter.taps // phases)
    return phases, Sweep(taps, stride=1, dilation=1, head=taps - 1, steps=-(-end // phases))


def _dense(
    source: Operand,
    weights: Array,
    scales: Array,
    bias: Array,
    activation: int,
    target: Operand,
    down: Sweep,
    across: Sweep,
) -> Callable[[Array], Array]:
    """A convolution as matrix products of blocks of patches with centred weights, one for each group."""
    depth, group_depth = weights.shape[0], weights.shape[3]
    groups = source.shape[3] // group_depth
    rows = weights.reshape(groups, depth // groups, -1)
    dtype = exact_type(source, rows)
    matrices, patch_size = as_columns(rows, dtype), groups * rows.shape[2]
    pixels = max(min(BLOCK_SIZE // depth, _MATRIX_SIZE // patch_size), _LEAST_PIXELS)
    pixels = max(min(pixels, 16 * _MATRIX_SIZE // patch_size), 1)
    width = min(across.steps, pixels)
    finish = Finisher(source, scales, centering_bias(source, rows, bias), activation, target, width)
    parts = _readers(source, down, across, dtype, pixels, width)

    def convolve(x: Array) -> Array:
        y = np.empty((len(x), down.steps, across.steps, depth), finish.dtype)
        for part, read in parts:
            patches = read(x[part[0]])
            grouped = patches.reshape(*patches.shape[:5], groups, group_depth).transpose(5, 0, 1, 2, 3, 4, 6)
            flat = np.ascontiguousarray(grouped).reshape(groups, -1, matrices.shape[1])
            finish((flat @ matrices).swapaxes(0, 1), y[part])
        return y

    return convolve


def _readers(
    source: Operand, down: Sweep, across: Sweep, dtype: Any, pixels: int, width: int
) -> list[tuple[tuple[slice, ...], Callable[[Array], Array]]]:
    """Blocks of the output, each with the function that gets its patches from its images."""
    return [
        (part, patch_reader(source, down.part(part[1]), across.part(part[2]), dtype))
        for part in blocks((source.shape[0], down.steps, across.steps), pixels, width)
    ]
