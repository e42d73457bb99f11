"""Pools."""

from __future__ import annotations

import functools
import math

import numpy as np

from nnapi_py.codes import Activation, Op

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering.activation import activate, fuse_code
from ..lowering.axes import require_rank
from ..lowering.convolution import Convolution, depthwise
from ..lowering.fallbacks import or_if_refused
from ..lowering.in_float import or_float
from ..lowering.lookup import require_small
from ..lowering.quantization import FLOAT, require_alike
from ..lowering.terms import Term
from ..lowering.windows import Window, padding_code, taps
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)

#: Older drivers may skip the activation of an L2 pool.
_L2_ACTIVATION_LEVEL = 3


@mappings.maps("L2_POOL_2D")
@mappings.maps("AVERAGE_POOL_2D", "MAX_POOL_2D", version=3)
def pool(
    b: Builder,
    x: Tensor,
    *,
    padding: str,
    stride_w: int,
    stride_h: int,
    filter_width: int,
    filter_height: int,
    fused_activation_function: str,
) -> Tensor:
    require_rank(x, 4)
    require_alike(b, x, b.output)
    code, activation = Op[b.node.op], fuse_code(fused_activation_function)
    window = Window(padding_code(padding), (filter_height, filter_width), (stride_h, stride_w))
    scalars = *window.scalars, filter_width, filter_height

    def native(x: Tensor) -> Tensor:
        if code == Op.L2_POOL_2D and b.level < _L2_ACTIVATION_LEVEL:
            return activate(b, b.op(code, x, *scalars, Activation.NONE), fused_activation_function)
        return b.op(code, x, *scalars, activation)

    def plainly(x: Tensor) -> Tensor:
        return activate(b, _PLAIN_FORMS[code](b, x, window), fused_activation_function)

    return or_float(b, lambda x, _: or_if_refused(b, lambda: native(x), lambda: plainly(x)), x)


def _largest(b: Builder, x: Tensor, window: Window) -> Tensor:
    b.operand(x)  # refuses the types that numpy lacks
    lowest = np.array(
        [np.finfo(x.dtype).min if x.dtype.startswith("float") else np.iinfo(x.dtype).min], x.dtype
    )
    seen = taps(b, x, window, b.constant(lowest, x.scale, x.zero_point))
    return functools.reduce(lambda largest, each: b.op(Op.MAXIMUM, largest, each), seen)


def _average(b: Builder, x: Tensor, window: Window) -> Tensor:
    """The sum in each window, over the number of its elements that lie within the image."""
    if x.dtype != "float32":
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"a sum of {x.dtype} values would be rounded")
    counts = []
    for size, (before, _), extent, stride, steps in zip(
        x.shape[1:3], window.margins(x), window.extents, window.strides, window.steps(x)
    ):
        starts = np.arange(steps) * stride - before
        counts.append((starts + extent).clip(max=size) - starts.clip(0))
    require_small(math.prod(window.size) * x.shape[3], "weights")
    ones = b.constant(np.ones((1, *window.size, x.shape[3]), np.float32))
    sums = depthwise(b, Convolution(x, ones, None, window, Activation.NONE, FLOAT))
    return (Term(b, sums) * Term(b, b.constant((1 / np.outer(*counts)[..., None]).astype(np.float32)))).tensor


def _root_mean_square(b: Builder, x: Tensor, window: Window) -> Tensor:
    return Term(b, _average(b, (Term(b, x) * Term(b, x)).tensor, window)).apply(Op.SQRT).tensor


_PLAIN_FORMS = {Op.MAX_POOL_2D: _largest, Op.AVERAGE_POOL_2D: _average, Op.L2_POOL_2D: _root_mean_square}
