"""Operations that move, repeat or pick elements without changing them."""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.quantization import round_half_away
from nnapi_py.spec import DTYPES, Array, Operand

from .quantization import centered, saturate, tabulated
from .registry import Site, kernel, quantized_kernel


@kernel(Op.RESHAPE, Op.SQUEEZE, Op.EXPAND_DIMS, stored=True, staged=True)
def reshape(site: Site) -> Callable[[Array], Array]:
    return methodcaller("reshape", site.y.shape)


@kernel(Op.RANK, stored=True)
def rank(x: Array) -> int:
    return x.ndim


@kernel(Op.FILL, stored=True)
def fill(value: float, site: Site) -> Array:
    return np.full(site.y.shape, value, DTYPES[site.y.type])


@kernel(Op.TRANSPOSE, stored=True)
def transpose(x: Array, perm: Array | None) -> Array:
    return np.ascontiguousarray(x.T if perm is None else x.transpose(perm.tolist()))


@kernel(Op.REVERSE, stored=True)
def reverse(x: Array, axis: Array) -> Array:
    return np.flip(x, axis.tolist())


@kernel(Op.TILE, stored=True)
def tile(x: Array, multiples: Array) -> Array:
    return np.tile(x, multiples.ravel()[: x.ndim].tolist())


@kernel(Op.CONCATENATION, stored=True)
def concatenation(xs: list[Array], axis: int) -> Array:
    return np.concatenate(xs, axis)


@quantized_kernel(Op.CONCATENATION)
def concatenation_quantized(xs: list[Array], axis: int, site: Site) -> Array:
    return np.concatenate([_rescaled(x, source, site.y) for x, source in zip(xs, site.operands["xs"])], axis)


@kernel(Op.PACK, stored=True)
def pack(axis: int, xs: list[Array]) -> Array:
    return np.stack(xs, axis)


@kernel(Op.SPLIT, stored=True, staged=True)
def split(axis: int, count: int, site: Site) -> Callable[[Array], Any]:
    size, before = site.y.shape[axis], [slice(None)] * (axis % len(site.y.shape))
    return itemgetter(*[(*before, slice(part * size, (part + 1) * size)) for part in range(count)])


@kernel(Op.SLICE, stored=True, staged=True)
def slice_(begin: Array, site: Site) -> Callable[[Array], Array]:
    return itemgetter(tuple(slice(start, start + size) for start, size in zip(begin.tolist(), site.y.shape)))


@kernel(Op.STRIDED_SLICE, stored=True)
def strided_slice(
    x: Array, begin: Array, end: Array, strides: Array, begin_mask: int, end_mask: int, shrink_axis_mask: int
) -> Array:
    slices = [
        slice(None if begin_mask >> axis & 1 else start, None if end_mask >> axis & 1 else stop, step)
        for axis, (start, stop, step) in enumerate(zip(begin.tolist(), end.tolist(), strides.tolist()))
    ]
    shrunk = tuple(axis for axis in range(x.ndim) if shrink_axis_mask >> axis & 1)
    return x[tuple(slices)].squeeze(shrunk)


@kernel(Op.PAD, stored=True)
def pad(x: Array, paddings: Array, site: Site) -> Array:
    return _padded(x, paddings.tolist(), site.y.zero_point)


@kernel(Op.PAD_V2, stored=True)
def pad_v2(x: Array, paddings: Array, value: float) -> Array:
    return _padded(x, paddings.tolist(), np.array(value).astype(x.dtype))


@kernel(Op.MIRROR_PAD, stored=True)
def mirror_pad(x: Array, paddings: Array, mode: int) -> Array:
    return np.pad(x, paddings, "symmetric" if mode else "reflect")


@kernel(Op.CHANNEL_SHUFFLE, stored=True)
def channel_shuffle(x: Array, groups: int, axis: int) -> Array:
    return x.take(np.arange(x.shape[axis]).reshape(groups, -1).T.ravel(), axis)


@kernel(Op.DEPTH_TO_SPACE, stored=True)
def depth_to_space(x: Array, block_size: int, site: Site) -> Array:
    tiles = x.reshape(*x.shape[:3], block_size, -1)
    return tiles.swapaxes(2, 3).reshape(site.y.shape)


@kernel(Op.SPACE_TO_DEPTH, stored=True)
def space_to_depth(x: Array, block_size: int, site: Site) -> Array:
    batch, height, width, _ = site.y.shape
    tiles = x.reshape(batch, height, block_size, width, -1)
    return tiles.swapaxes(2, 3).reshape(site.y.shape)


@kernel(Op.BATCH_TO_SPACE_ND, stored=True)
def batch_to_space_nd(x: Array, block_shape: Array, site: Site) -> Array:
    tiles = x.reshape(*block_shape.tolist(), -1, *x.shape[1:])
    return tiles.transpose(2, 3, 0, 4, 1, 5).reshape(site.y.shape)


@kernel(Op.SPACE_TO_BATCH_ND, stored=True)
def space_to_batch_nd(x: Array, block_shape: Array, paddings: Array, site: Site) -> Array:
    _, height, width, depth = site.y.shape
    block_h, block_w = block_shape.tolist()
    padded = _padded(x, [(0, 0), *paddings.tolist(), (0, 0)], site.y.zero_point)
    tiles = padded.reshape(-1, height, block_h, width, block_w, depth)
    return tiles.transpose(2, 4, 0, 1, 3, 5).reshape(site.y.shape)


@kernel(Op.GATHER, stored=True)
def gather(x: Array, axis: int, indices: Array) -> Array:
    return x.take(indices, axis)


@kernel(Op.EMBEDDING_LOOKUP, stored=True)
def embedding_lookup(lookups: Array, values: Array) -> Array:
    return values[lookups]


@kernel(Op.HASHTABLE_LOOKUP, stored=True)
def hashtable_lookup(lookups: Array, keys: Array, values: Array) -> tuple[Array, Array]:
    keys = keys[: len(values)]
    rows = np.searchsorted(keys, lookups).clip(0, len(keys) - 1)
    hits = keys[rows] == lookups
    found = values[rows]
    found[~hits] = 0
    return found, hits


def _padded(x: Array, paddings: list[Any], value: Any) -> Array:
    y = np.full([before + size + after for size, (before, after) in zip(x.shape, paddings)], value, x.dtype)
    y[tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, paddings))] = x
    return y


def _rescaled(x: Array, source: Operand, target: Operand) -> Array:
    """Concatenation's requantisation, which unlike others rounds ties away from the real 0."""
    if (source.scale, source.zero_point) == (target.scale, target.zero_point):
        return x
    ratio = np.float32(source.scale) * (np.float32(1) / np.float32(target.scale))

    def rescale(codes: Array) -> Array:
        return saturate(round_half_away(centered(codes, source) * ratio) + target.zero_point, x.dtype)

    return tabulated(rescale, x.dtype)(x)
