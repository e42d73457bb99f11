"""The values of nodes whose inputs are constant, as TFLite's kernels compute them.

A fold is `fold(node, output, *arrays)`, where `output` is the first output with its true shape. It raises
`ValueError` where TFLite would fail, or would give a result that depends on the platform.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnapi_py.spec import Array

from ..graph.model import Node, Tensor
from .geometry import axes, axis_of, broadcast, plain_slices, split_sizes, strided_slices
from .rules import OpTable, require

#: These only move elements, so they apply to quantised tensors too.
MOVES = OpTable()
#: These compute on plain numbers.
ARITHMETIC = OpTable()


@MOVES.on("RESHAPE SQUEEZE EXPAND_DIMS")
def reshape(node: Node, output: Tensor, x: Array, *others: Array) -> Array:
    return x.reshape(output.shape)


@MOVES.on("TRANSPOSE")
def transpose(node: Node, output: Tensor, x: Array, order: Array) -> Array:
    return x.transpose(order.tolist())


@MOVES.on("SLICE")
def plain_slice(node: Node, output: Tensor, x: Array, begin: Array, size: Array) -> Array:
    return x[plain_slices(x.shape, begin.tolist(), size.tolist()).slices]


@MOVES.on("STRIDED_SLICE")
def strided_slice(node: Node, output: Tensor, x: Array, begin: Array, end: Array, strides: Array) -> Array:
    slices, shape = strided_slices(x.shape, begin.tolist(), end.tolist(), strides.tolist(), node.options)
    return x[slices].reshape(shape)


@MOVES.on("PACK")
def pack(node: Node, output: Tensor, *parts: Array) -> Array:
    return np.stack(parts, node.options["axis"])


@MOVES.on("CONCATENATION")
def concatenation(node: Node, output: Tensor, *parts: Array) -> Array:
    require(node.options["fused_activation_function"] == "NONE", "TFLite has no such kernel")
    return np.concatenate([np.atleast_1d(part) for part in parts], node.options["axis"])


@MOVES.on("UNPACK")
def unpack(node: Node, output: Tensor, x: Array) -> list[Array]:
    return list(np.moveaxis(x, node.options["axis"], 0))


@MOVES.on("SPLIT")
def split(node: Node, output: Tensor, axis: Array, x: Array) -> list[Array]:
    return np.split(x, len(node.outputs), axis.item())


@MOVES.on("SPLIT_V")
def split_v(node: Node, output: Tensor, x: Array, sizes: Array, axis: Array) -> list[Array]:
    ends = np.cumsum(split_sizes(x.shape[axis.item()], sizes.tolist()))
    return np.split(x, ends[:-1], axis.item())


@MOVES.on("GATHER")
def gather(node: Node, output: Tensor, x: Array, indexes: Array) -> Array:
    require(not node.options["batch_dims"] and (indexes >= 0).all(), "not a plain gather")
    axis = node.options["axis"]
    require((indexes < x.shape[axis]).all(), "an index is out of range")
    return x.take(indexes.astype(np.intp), axis)  # 32-bit numpy refuses int64 indexes


@MOVES.on("GATHER_ND")
def gather_nd(node: Node, output: Tensor, x: Array, indexes: Array) -> Array:
    require(indexes.dtype.kind == "i" and (indexes >= 0).all(), "an index is negative")
    return x[tuple(np.moveaxis(indexes, -1, 0))]


@MOVES.on("REVERSE_V2")
def reverse(node: Node, output: Tensor, x: Array, over: Array) -> Array:
    return np.flip(x, axes(over.ravel().tolist(), x.ndim))


@MOVES.on("TILE")
def tile(node: Node, output: Tensor, x: Array, multiples: Array) -> Array:
    return np.tile(x, multiples.tolist()) if output.size else np.empty(output.shape, x.dtype)


@MOVES.on("BROADCAST_TO")
def broadcast_to(node: Node, output: Tensor, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, output.shape)


@MOVES.on("FILL")
def fill(node: Node, output: Tensor, shape: Array, value: Array) -> Array:
    return np.broadcast_to(value.reshape(()), output.shape)


@MOVES.on("PAD PADV2")
def pad(node: Node, output: Tensor, x: Array, paddings: Array, value: Array | None = None) -> Array:
    result = np.full(output.shape, output.zero_point if value is None else value.item(), x.dtype)
    before = paddings.reshape(-1, 2)[:, 0].tolist()
    result[plain_slices(output.shape, before, x.shape).slices] = x
    return result


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    require(b.all(), "division by zero")
    return (a - np.fmod(a, b)) // b  # C rounds towards zero


def _floor_divide(a: Array, b: Array) -> Array:
    require(b.all(), "division by zero")
    return np.floor(a.astype(np.float64) / b).astype(a.dtype) if a.dtype.kind == "f" else a // b


def _floor_mod(a: Array, b: Array) -> Array:
    require(b.all(), "division by zero")
    return np.mod(a, b)


def _ordered(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    def checked(a: Array, b: Array) -> Array:
        require(not (np.isnan(a).any() or np.isnan(b).any()), "TFLite's kernels disagree on NaN")
        return function(a, b)

    return checked


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "ABS": np.abs,
    "ADD": np.add,
    "CEIL": np.ceil,
    "COS": np.cos,
    "DIV": _divide,
    "EQUAL": np.equal,
    "EXP": np.exp,
    "FLOOR": np.floor,
    "FLOOR_DIV": _floor_divide,
    "FLOOR_MOD": _floor_mod,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "LOG": np.log,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_NOT": np.logical_not,
    "LOGICAL_OR": np.logical_or,
    "MAXIMUM": _ordered(np.maximum),
    "MINIMUM": _ordered(np.minimum),
    "MUL": np.multiply,
    "NEG": np.negative,
    "NOT_EQUAL": np.not_equal,
    "POW": np.power,
    "ROUND": np.rint,
    "RSQRT": lambda x: np.reciprocal(np.sqrt(x)),
    "SIGN": np.sign,
    "SIN": np.sin,
    "SQRT": np.sqrt,
    "SQUARE": np.square,
    "SQUARED_DIFFERENCE": lambda a, b: np.square(a - b),
    "SUB": np.subtract,
}
_ACTIVATIONS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


@ARITHMETIC.on(" ".join(_ELEMENTWISE))
def elementwise(node: Node, output: Tensor, first: Array, *others: Array) -> Array:
    require(all(other.dtype == first.dtype for other in others), "the types differ")
    result = _ELEMENTWISE[node.op](first, *others)
    activation = node.options.get("fused_activation_function", "NONE")
    if activation != "NONE":
        result = np.clip(result, *_ACTIVATIONS[activation]).astype(result.dtype)
    require(
        result.dtype.kind != "f" or np.isfinite(result).all(), "TFLite's kernels clamp infinities, or don't"
    )
    return result


@ARITHMETIC.on("CAST")
def cast(node: Node, output: Tensor, x: Array) -> Array:
    dtype = np.dtype(output.dtype)
    require(x.dtype.kind != "c", "not a real number")
    if x.dtype.kind == "f" and dtype.kind in "iu" and x.size:
        limits = np.iinfo(dtype)
        require(
            limits.min - 1 < float(x.min()) and float(x.max()) < limits.max + 1, "a value is out of range"
        )
    return x.astype(dtype, copy=False)


@MOVES.on("SELECT SELECT_V2")
def select(node: Node, output: Tensor, condition: Array, a: Array, b: Array) -> Array:
    if node.op == "SELECT" and condition.ndim == 1:
        condition = condition.reshape((-1,) + (1,) * (a.ndim - 1))
    return np.where(condition, a, b).reshape(output.shape)


_REDUCERS: dict[str, np.ufunc] = {
    "SUM": np.add,
    "REDUCE_PROD": np.multiply,
    "REDUCE_MAX": np.maximum,
    "REDUCE_MIN": np.minimum,
    "REDUCE_ANY": np.logical_or,
    "REDUCE_ALL": np.logical_and,
}


@ARITHMETIC.on(" ".join(_REDUCERS))
def reduction(node: Node, output: Tensor, x: Array, over: Array) -> Array:
    result = _REDUCERS[node.op].reduce(x, axes(over.ravel().tolist(), x.ndim), x.dtype)
    return np.reshape(result, output.shape)


@ARITHMETIC.on("UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD")
def unsorted_segments(node: Node, output: Tensor, x: Array, ids: Array, count: Array) -> Array:
    """The converter works out the shapes of an einsum with these. A negative id drops its element."""
    require(x.shape[: ids.ndim] == ids.shape, "the ids are not shaped like the leading axes")
    combine: np.ufunc = np.add if node.op == "UNSORTED_SEGMENT_SUM" else np.multiply
    result = np.full(output.shape, combine.identity, x.dtype)
    combine.at(result, ids[ids >= 0], x[ids >= 0])
    return result


@ARITHMETIC.on("ARG_MAX ARG_MIN")
def arg_extreme(node: Node, output: Tensor, x: Array, axis: Array) -> Array:
    require(not np.isnan(x).any(), "TFLite's kernels disagree on NaN")
    find = np.argmax if node.op == "ARG_MAX" else np.argmin
    return np.asarray(find(x, axis.item()), output.dtype)


@ARITHMETIC.on("RANGE")
def arange(node: Node, output: Tensor, start: Array, limit: Array, delta: Array) -> Array:
    steps = np.full(output.shape, delta.item(), start.dtype)
    steps[:1] = start.item()
    return np.cumsum(steps, dtype=start.dtype)  # TFLite adds step by step, and floats drift


@ARITHMETIC.on("BROADCAST_ARGS")
def broadcast_args(node: Node, output: Tensor, a: Array, b: Array) -> Array:
    return np.array(broadcast(tuple(a.tolist()), tuple(b.tolist())), a.dtype)


@ARITHMETIC.on("WHERE")
def where(node: Node, output: Tensor, condition: Array) -> Array:
    return np.argwhere(condition).astype(np.int64)


@ARITHMETIC.on("ONE_HOT")
def one_hot(node: Node, output: Tensor, indexes: Array, depth: Array, on: Array, off: Array) -> Array:
    require(output.size, "there is nothing to compute")
    hits = indexes[..., None] == np.arange(depth.item())
    return np.moveaxis(
        np.where(hits, on.reshape(()), off.reshape(())), -1, axis_of(node.options["axis"], hits.ndim)
    )
