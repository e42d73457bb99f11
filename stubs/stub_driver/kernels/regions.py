"""Operations on regions of an image. A region is [x1, y1, x2, y2]."""

from __future__ import annotations

import numpy as np

from nnapi_py.codes import Op, OperandCode
from nnapi_py.quantization import round_half_away
from nnapi_py.spec import Array

from .registry import Site, kernel


@kernel(Op.ROI_ALIGN)
def roi_align(x: Array, rois: Array, batches: Array, samples_h: int, samples_w: int, site: Site) -> Array:
    """The mean of bilinear samples is separable, so each region takes two matrix products."""
    y = np.empty(site.y.shape, np.float32)
    for index, (x1, y1, x2, y2) in enumerate(_on_feature_map(rois, site)):
        rows, down = _sampling_weights(y1, y2, y.shape[1], samples_h, x.shape[1])
        columns, across = _sampling_weights(x1, x2, y.shape[2], samples_w, x.shape[2])
        y[index] = across @ np.tensordot(down, x[batches.flat[index], rows, columns], axes=1)
    return y


@kernel(Op.ROI_POOLING)
def roi_pooling(x: Array, rois: Array, batches: Array, site: Site) -> Array:
    """A bin that lies outside the image gives 0."""
    y = np.zeros(site.y.shape, np.float32)
    for index, (x1, y1, x2, y2) in enumerate(round_half_away(_on_feature_map(rois, site))):
        columns = _bins(x1, x2, y.shape[2])
        for row, rows in enumerate(_bins(y1, y2, y.shape[1])):
            for column, span in enumerate(columns):
                covered = x[batches.flat[index], rows, span]
                if covered.size:
                    y[index, row, column] = covered.max(axis=(0, 1))
    return y


@kernel(Op.HEATMAP_MAX_KEYPOINT)
def heatmap_max_keypoint(x: Array, boxes: Array, site: Site) -> tuple[Array, Array]:
    count, size, _, keypoints = x.shape
    row, column = np.divmod(x.reshape(count, -1, keypoints).argmax(axis=1), size)
    mirrored = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
    box, keypoint = np.ogrid[:count, :keypoints]
    grid = np.array([[mirrored[box, row + i, column + j, keypoint] for j in range(3)] for i in range(3)])
    is_float32 = site.operands["x"].type == OperandCode.TENSOR_FLOAT32
    scores, offsets = _refine_peak(grid, tolerance=1e-5 if is_float32 else 1e-3)
    relative = (np.stack([column, row], axis=-1).astype(np.float32) + offsets + 0.5) / size
    start, end = boxes[:, None, :2], boxes[:, None, 2:]
    return scores, relative * (end - start) + start


def _on_feature_map(rois: Array, site: Site) -> Array:
    strides = np.array([site.settings["stride_w"], site.settings["stride_h"]] * 2, np.float32)
    return rois * (1 / strides)


def _sampling_weights(start: Array, end: Array, bins: int, samples: int, size: int) -> tuple[slice, Array]:
    """The pixels that a region touches along one axis, and each bin's weights over them."""
    step = np.maximum(end - start, np.float32(1)) / np.float32(bins)
    samples = samples or int(np.ceil(step))
    gap = step / np.float32(samples)
    starts = start + step * np.arange(bins, dtype=np.float32)
    points = (starts[:, None] + gap / 2 + gap * np.arange(samples, dtype=np.float32)).clip(0, size - 1)
    first, last = int(points.min()), int(np.ceil(points.max()))
    distances = np.abs(points[..., None] - np.arange(first, last + 1, dtype=np.float32))
    return slice(first, last + 1), np.maximum(1 - distances, 0).mean(axis=1)


def _bins(first: Array, last: Array, count: int) -> list[slice]:
    """Overlapping spans that share out the pixels from `first` to `last`, both included."""
    step = np.float32(max(last - first + 1, 1)) / np.float32(count)
    edges = step * np.arange(count + 1, dtype=np.float32) + first
    return [slice(int(low), int(high)) for low, high in zip(np.floor(edges[:-1]), np.ceil(edges[1:]))]


def _refine_peak(grid: Array, tolerance: float) -> tuple[Array, Array]:
    """The value and [x, y] offset of the peak of a quadratic through 3x3 neighbours, within 1.5 pixels."""
    slope_x, slope_y = (grid[1, 2] - grid[1, 0]) / 2, (grid[2, 1] - grid[0, 1]) / 2
    xx = grid[1, 0] - 2 * grid[1, 1] + grid[1, 2]
    yy = grid[0, 1] - 2 * grid[1, 1] + grid[2, 1]
    xy = (grid[2, 2] - grid[2, 0] - grid[0, 2] + grid[0, 0]) / 4
    determinant = xx * yy - xy * xy
    flat = np.abs(determinant) < tolerance + tolerance * xx * yy
    offsets = np.where(
        flat, 0, np.array([xy * slope_y - yy * slope_x, xy * slope_x - xx * slope_y]) / determinant
    )
    dx, dy = offsets * np.minimum(1.5 / np.abs(offsets).max(axis=0), 1)
    curvature = (xx * dx + xy * dy) * dx + (xy * dx + yy * dy) * dy
    return grid[1, 1] + slope_x * dx + slope_y * dy + curvature / 2, np.stack([dx, dy], axis=-1)
