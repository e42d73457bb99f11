"""Image resizing. Coordinates are float32, since their rounding decides which pixels are read."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.quantization import round_half_away
from nnapi_py.spec import Array

from .accumulation import BLOCK_SIZE, blocks
from .quantization import is_quantized
from .registry import Site, kernel


@kernel(Op.RESIZE_NEAREST_NEIGHBOR, stored=True)
def resize_nearest_neighbor(x: Array, align_corners: bool, site: Site) -> Array:
    for axis in (2, 1):
        coordinates = _coordinates(site, axis)
        nearest = round_half_away(coordinates) if align_corners else np.floor(coordinates)
        x = x.take(nearest.astype(np.intp), axis, mode="clip")
    return x


@kernel(Op.RESIZE_BILINEAR, stored=True, staged=True)
def resize_bilinear(site: Site) -> Callable[[Array], Array]:
    """Android adds a half and truncates a quantised result, which rounds negative int8 values upward."""
    batch, height, width, depth = site.y.shape
    top, bottom, fraction_h = _neighbors(site, 1)
    left, right, fraction_w = _neighbors(site, 2)
    fraction_h, fraction_w = fraction_h[:, None], fraction_w.repeat(depth)
    quantized = is_quantized(site.y)
    parts = list(blocks((batch, height), BLOCK_SIZE // (width * depth)))

    def resize(x: Array) -> Array:
        real = x.astype(np.float32, copy=False)
        near, far = (real.take(columns, 2).reshape(batch, -1, width * depth) for columns in (left, right))
        wide = _blend(near, far, fraction_w)
        y = np.empty((batch, height, width * depth), x.dtype)
        for images, rows in parts:
            near, far = wide[images].take(top[rows], 1), wide[images].take(bottom[rows], 1)
            blended = _blend(near, far, fraction_h[rows])
            if quantized:
                blended += 0.5
            y[images, rows] = blended
        return y.reshape(site.y.shape)

    return resize


def _coordinates(site: Site, axis: int) -> Array:
    """Where each output pixel, or its centre, lies on the input."""
    source, target = site.operands["x"].shape[axis], site.y.shape[axis]
    corner = int(site.settings["align_corners"] and target > 1)
    positions = np.arange(target, dtype=np.float32) + (0.5 if site.settings["half_pixel_centers"] else 0.0)
    return positions * (np.float32(source - corner) / np.float32(target - corner))


def _neighbors(site: Site, axis: int) -> tuple[Array, Array, Array]:
    """The input pixels before and after each output pixel, and the share of the latter."""
    last = site.operands["x"].shape[axis] - 1
    coordinates = _coordinates(site, axis) - (0.5 if site.settings["half_pixel_centers"] else 0.0)
    coordinates = coordinates.clip(0, last)
    before = np.floor(coordinates)
    return before.astype(np.intp), np.ceil(coordinates).astype(np.intp), coordinates - before


def _blend(near: Array, far: Array, fraction: Array) -> Array:
    """Interpolate, overwriting both arrays."""
    near *= 1 - fraction
    far *= fraction
    near += far
    return near
