"""Computes a quantised node in float32, where the device has no operation for its own type."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from nnapi_py.codes import Activation, Op

from ...graph.model import Tensor
from ..builder import Builder
from .broadcast import binary, unary
from .quantization import FLOAT, dequantize, quantize, require_alike

F = TypeVar("F", bound=Callable[..., Any])

#: Takes an input, a bias and a tensor that the result is to be stored like.
Weighted = Callable[[Tensor, Tensor | None, Tensor], Tensor]


def or_float(b: Builder, form: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """The node's output from `form(*inputs, like)`: on the inputs as they are stored, or else in float32."""
    if inputs[0].dtype in ("float32", "int32"):
        return form(*inputs, b.output)
    return b.first(
        lambda: form(*inputs, b.output),
        lambda: quantize(b, form(*(dequantize(b, x) for x in inputs), FLOAT), b.output),
    )


def weighted_or_float(b: Builder, form: Weighted, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    """As `or_float`, for an op with weights. `form` has those, and dequantises them for a float32 input."""

    if not x.scale:
        return form(x, bias, b.output)

    def in_float() -> Tensor:
        real = dequantize(b, x)
        return quantize(b, form(real, bias and _real_bias(b, bias, x, weights), FLOAT), b.output)

    return b.first(functools.partial(form, x, bias, b.output), in_float)


def _real_bias(b: Builder, bias: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    """TFLite's kernels take a bias to be in steps of the input's scale times the weights'."""
    scales = np.float64(x.scale) * (weights.scale if weights.channels is None else weights.channels.scales)
    if bias.dtype == "int32" and bias.data is None:
        steps = unary(b, Op.CAST, bias, like=FLOAT)
        return binary(b, Op.MUL, steps, b.constant(np.asarray(scales, np.float32)), Activation.NONE)
    return b.constant((b.value(bias, "the bias") * scales).astype(np.float32))


def picks_elements(mapping: F) -> F:
    """Give a mapping a float32 form, if each element of its results is an element of an input.

    That is exact when all of the node's quantised tensors are stored alike, so nothing is rounded.
    """

    def in_float(b: Builder, inputs: tuple[Tensor | None, ...], options: dict[str, Any]) -> list[Tensor]:
        outputs = b.outputs
        require_alike(b, *(tensor for tensor in (*inputs, *outputs) if tensor and tensor.scale))
        real = [dequantize(b, x) if x and x.scale else x for x in inputs]
        b.outputs = [Tensor("float32", y.shape, name=y.name) if y.scale else y for y in outputs]
        try:
            results = mapping(b, *real, **options)
        finally:
            b.outputs = outputs
        pairs = zip([results] if isinstance(results, Tensor) else results, outputs)
        return [quantize(b, result, y, on_steps=True) if y.scale else result for result, y in pairs]

    @functools.wraps(mapping)
    def with_float_form(b: Builder, *inputs: Tensor | None, **options: Any) -> Any:
        if not any(x.scale for x in inputs if x):
            return mapping(b, *inputs, **options)
        return b.first(lambda: mapping(b, *inputs, **options), lambda: in_float(b, inputs, options))

    return cast("F", with_float_form)
