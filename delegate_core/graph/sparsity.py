"""Checks and expands TFLite's sparse constants."""

from __future__ import annotations

import functools

import numpy as np

from nnapi_py.spec import Array, Shape

from .limits import ModelError
from .model import Sparsity


def _axes(sparsity: Sparsity, shape: Shape) -> tuple[tuple[int, int], ...]:
    """For each level, its size, and how many elements of the dense tensor one step along it moves."""
    order, blocked, dimensions = sparsity
    return _layout(tuple(order), tuple(blocked), tuple([level.dense_size for level in dimensions]), shape)


@functools.lru_cache(maxsize=256)
def _layout(order: Shape, blocked: Shape, dense_sizes: Shape, shape: Shape) -> tuple[tuple[int, int], ...]:
    rank = len(shape)
    if (
        len(dense_sizes) != rank + len(blocked)
        or sorted(order) != list(range(len(dense_sizes)))
        or len(set(blocked) & set(range(rank))) != len(blocked)
    ):
        raise ModelError(f"its sparse layout doesn't fit its shape {list(shape)}")
    sizes, strides = list(shape), [1] * rank
    for axis in reversed(range(rank - 1)):
        strides[axis] = strides[axis + 1] * shape[axis + 1]
    for inner, axis in enumerate(blocked, rank):
        block = dense_sizes[order.index(inner)]
        if block <= 0 or shape[axis] % block:
            raise ModelError(f"its sparse blocks of {block} don't divide its shape {list(shape)}")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    return tuple((sizes[axis], strides[axis]) for axis in order)


def stored_count(sparsity: Sparsity, shape: Shape) -> int:
    """How many elements are stored. Raises `ModelError` unless every one falls inside `shape`."""
    count = 1
    for (size, _), (dense_size, segments, indices) in zip(_axes(sparsity, shape), sparsity.dimensions):
        if segments is None or indices is None:
            if dense_size != size:
                raise ModelError(f"its sparse layout doesn't fit its shape {list(shape)}")
            count *= size
            continue
        if (
            len(segments) != count + 1
            or segments.item(0) != 0
            or segments.item(-1) != len(indices)
            or np.count_nonzero(segments[1:] < segments[:-1])
        ):
            raise ModelError("its sparse segments are out of range")
        count = len(indices)
        if count and (indices.item(indices.argmin()) < 0 or indices.item(indices.argmax()) >= size):
            raise ModelError("a sparse index is out of range")
    return count


def positions(sparsity: Sparsity, shape: Shape) -> Array:
    """Where each stored element lies in the flattened dense tensor."""
    origin: Array = np.zeros(1, np.intp)
    flat = origin
    for (size, stride), (_, segments, indices) in zip(_axes(sparsity, shape), sparsity.dimensions):
        if segments is None or indices is None:
            if size != 1:
                steps = np.arange(size) * stride
                flat = steps if flat is origin else (flat[:, None] + steps).ravel()
        else:
            flat = flat.repeat(segments[1:] - segments[:-1])
            flat += indices if stride == 1 else indices.astype(np.intp) * stride
    return flat
