"""What Python's operators on a model's tensors do: each adds the operations that give numpy's result."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .arrays import convert_values
from .errors import InputError
from .model import Model
from .spec import Shape
from .tensor import Tensor


def arithmetic(model: Model, name: str, a: Any, b: Any) -> Tensor:
    """`model.ops.<name>(a, b)`, where one of the two may be a number or an array."""
    like = _unquantized(name, a, b)
    if name == "div" and like.dtype.kind != "f":
        raise InputError("NNAPI's division of integers rounds down: write // for that, or cast them first")
    operands = [_as_operand(value, like) for value in (a, b)]
    if name == "floor_div":
        quotient = model.ops.div(*operands)
        return model.ops.floor(quotient) if like.dtype.kind == "f" else quotient
    return getattr(model.ops, name)(*operands)


def negate(model: Model, x: Tensor) -> Tensor:
    """`-x`."""
    return model.ops.neg(_unquantized("sub", x))


def compare(model: Model, name: str, x: Tensor, other: Any) -> Tensor:
    """A comparison. A number or an array is compared with the real values of a quantised tensor."""
    if not isinstance(other, Tensor):
        x = model.ops.dequantize(x) if _is_quantized(x) else x
    return getattr(model.ops, name)(x, _as_operand(other, x))


def _is_quantized(x: Tensor) -> bool:
    return x.dtype.kind in "iu" and x.dtype != np.int32


def _unquantized(name: str, *values: Any) -> Tensor:
    """The first of the values that is a tensor. None may be quantised."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    if any(map(_is_quantized, tensors)):
        raise InputError(
            "arithmetic on a quantised tensor needs a scale for its result: "
            f"write model.ops.{name.removeprefix('floor_')}(a, b, scale=...), or use ops.dequantize first"
        )
    return tensors[0]


def _as_operand(value: Any, like: Tensor) -> Any:
    if isinstance(value, Tensor):
        return value
    return convert_values(np.atleast_1d(value), like.dtype, f"what is combined with {like}")


def matmul(model: Model, a: Any, b: Any) -> Tensor:
    """`a @ b`. A matrix on the right gives FULLY_CONNECTED, which more devices have than BATCH_MATMUL."""
    like = _unquantized("fully_connected", a, b)
    a, b = _as_operand(a, like), _as_operand(b, like)
    if not (a.shape and b.shape):
        raise InputError("@ needs tensors of known rank")
    columns = b.shape[-2:][1:]  # none for a vector
    depths = a.shape[-1], b.shape[-2:][0]
    if all(depths) and depths[0] != depths[1]:
        raise InputError(f"@ can't multiply the shapes {a.shape} and {b.shape}")
    if len(b.shape) > 2:
        return _batched_matmul(model, a, b)
    if not columns:
        weights = _reshaped(model, b, (1, *b.shape))
    else:
        weights = model.ops.transpose(b, [1, 0]) if isinstance(b, Tensor) else b.T
    rows = a if len(a.shape) > 1 else _reshaped(model, a, (1, *a.shape))
    return _reshaped(model, model.ops.fully_connected(rows, weights), a.shape[:-1] + columns or (1,))


def _batched_matmul(model: Model, a: Any, b: Any) -> Tensor:
    """BATCH_MATMUL does not broadcast, so each side is first repeated to the common batch."""
    rank = max(len(a.shape), len(b.shape))
    shapes = [(1,) * (rank - len(x.shape)) + x.shape for x in (a, b)]
    if any(m != n and (1 not in (m, n) or 0 in (m, n)) for m, n in zip(shapes[0][:-2], shapes[1][:-2])):
        raise InputError(f"@ can't broadcast the shapes {a.shape} and {b.shape}")
    batch = tuple(map(max, shapes[0][:-2], shapes[1][:-2]))
    sides = []
    for x, shape in zip((a, b), shapes):
        repeats = [wanted if size == 1 else 1 for size, wanted in zip(shape, batch)]
        side = _reshaped(model, x, shape)
        sides.append(model.ops.tile(side, [*repeats, 1, 1]) if math.prod(repeats) > 1 else side)
    product = model.ops.batch_matmul(*sides)
    return product if len(a.shape) > 1 else _reshaped(model, product, (*batch, b.shape[-1]))


def _reshaped(model: Model, x: Any, shape: Shape) -> Any:
    if x.shape == shape:
        return x
    return model.ops.reshape(x, [size or -1 for size in shape]) if isinstance(x, Tensor) else x.reshape(shape)


def subscript(model: Model, x: Tensor, key: Any) -> Tensor:
    """`x[key]` for integers, slices, `...` and None. NNAPI has no rank 0, so one element has shape (1,)."""
    items = _spelled_out(x, key)
    cuts = [item for item in items if item is not None]
    result = x if all(cut == slice(None) for cut in cuts) else _strided_slice(model, x, cuts)
    kept = [item for item in items if not isinstance(item, int)]
    new_axes = [axis for axis, item in enumerate(kept) if item is None]
    for axis in new_axes[1:] if len(new_axes) == len(kept) else new_axes:
        result = model.ops.expand_dims(result, axis)
    return result


def _spelled_out(x: Tensor, key: Any) -> list[Any]:
    """The subscript with an integer or a slice for every axis, and None for each new one."""
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, int | np.integer) and not isinstance(item, bool):
            items.append(int(item))
        elif item is None or item is Ellipsis or isinstance(item, slice):
            items.append(item)
        else:
            raise InputError(f"a tensor takes integers, slices, ... and None; for {item!r}, see ops.gather")
    spare = len(x.shape) - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0 or items.count(Ellipsis) > 1:
        raise IndexError(f"{key!r} is too many indexes for {x}")
    at = items.index(Ellipsis) if Ellipsis in items else len(items)
    items[at : at + 1] = [slice(None)] * spare
    return items


def _strided_slice(model: Model, x: Tensor, cuts: list[Any]) -> Tensor:
    begin, end, strides = [], [], []
    masks: dict[str, Any] = dict.fromkeys(("begin_mask", "end_mask", "shrink_axis_mask"), 0)
    for axis, (cut, size) in enumerate(zip(cuts, x.shape)):
        part = cut
        if isinstance(cut, int):
            if size and not -size <= cut < size:
                raise IndexError(f"index {cut} is out of range for axis {axis} of {x}")
            part = slice(cut, cut + 1 or None)
            masks["shrink_axis_mask"] |= 1 << axis
        start, stop, step = part.start, part.stop, 1 if part.step is None else part.step
        if size:  # plain positions suit every driver
            taken = range(size)[start:stop:step]
            if not taken:
                raise InputError(f"{cut} leaves nothing of axis {axis} of {x}, and a tensor can't be empty")
            start, stop, step = taken[0], None if taken.stop < 0 else taken.stop, max(-size, min(step, size))
        masks["begin_mask"] |= (start is None) << axis
        masks["end_mask"] |= (stop is None) << axis
        begin.append(start or 0)
        end.append(stop or 0)
        strides.append(step)
    return model.ops.strided_slice(x, begin, end, strides, **masks)
