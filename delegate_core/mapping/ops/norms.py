"""LayerNorm, RMSNorm and the L2 norm, which converters write as many primitive ops.

A norm's statistics have one number for each group of elements. Converters reshape them freely, so each
pattern names the statistics that meet a whole tensor, and `_aligned` checks how they broadcast.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from neuron_py import table
from nnapi_py.codes import Activation, Op

from ...graph.model import Tensor
from ...rewrites import geometry
from ..builder import Builder
from ..lowering import standardize
from ..lowering.axes import around
from ..lowering.broadcast import binary, unary
from ..lowering.standardize import Spread
from ..lowering.terms import Term
from ..patterns import ANY, Pattern, capture, constant, op
from ..registry import Mappings
from ..target import Target

mappings = Mappings(builtin=False)

#: The first feature level with RSQRT and INSTANCE_NORMALIZATION.
_LEVEL = 3
#: The newest version of these ops. None of their versions changes what float32 computes.
_VERSION = 7


def _op(name: str, *inputs: Any, **options: Any) -> Pattern:
    return op(name, *inputs, version=_VERSION, **options)


def _float(name: str) -> Pattern:
    return capture(name, lambda x: x.dtype == "float32" and x.size and not x.dynamic)


def _number(name: str, least: float = 0.0) -> Pattern:
    return constant(name, lambda c: (c.dtype, c.size) == ("float32", 1) and least <= c.data.item() < math.inf)  # type: ignore[union-attr]


def _view(x: Pattern) -> Pattern:
    return _op("RESHAPE", x, ..., new_shape=ANY)


def _reshaped(statistic: Pattern) -> Pattern:
    return statistic | _view(statistic)


def _reduction(name: str, x: Pattern) -> Pattern:
    return _op(name, x, constant("axes"), keep_dims=ANY)


def _square(x: Pattern, name: str = "product") -> Pattern:
    return _op("MUL", x, x).named(name) | _op("SQUARE", x) | _op("POW", x, 2)


def _mean_of(squares: Pattern) -> Pattern:
    """A mean, or a sum that may be scaled. `_spread` works out its weight."""
    total, positive = _reduction("SUM", squares).named("total"), 2.0**-64
    scaled = _op("DIV", total, _number("divisor", positive)) | _op("MUL", total, _number("factor", positive))
    return _reduction("MEAN", squares) | total | scaled


def _with_epsilon(mean_square: Pattern) -> Pattern:
    return _reshaped(_op("ADD", _reshaped(mean_square), _number("epsilon")))


def _layer_norm_parts(x: Pattern) -> tuple[Pattern, Pattern, Pattern]:
    """Layer norms that start from `x` less its mean. Then the gain and offset of those that scale `x`."""
    gamma, beta = capture("gamma"), capture("beta")
    mean = _reduction("MEAN", x)
    centred = _op("SUB", x, _reshaped(mean).named("mean"))
    squares = _square(centred) | _op("SQUARED_DIFFERENCE", x, _reshaped(mean).named("second_mean"))
    variance = _reduction("MEAN", squares)
    # Keras takes off the square of what rounding has left of the mean.
    rest = _square(_reduction("MEAN", centred), "rest")
    variance = _with_epsilon(variance | _op("SUB", variance, rest, fused_activation_function="RELU"))
    inverse = _op("RSQRT", variance)
    factor = _reshaped(inverse).named("scale")
    gain = factor | _op("MUL", factor, gamma)

    # The offset is -mean * gain, perhaps plus beta.
    third_mean = _reshaped(mean).named("third_mean")
    negative = _op("MUL", _op("NEG", third_mean) | _op("MUL", third_mean, -1), gain)
    offset = (
        _reshaped(_op("SUB", 0, _op("MUL", inverse, mean))).named("offset")
        | _op("SUB", beta, _op("MUL", third_mean, gain))
        | negative
        | _op("ADD", negative, beta)
    )
    divided = _op("DIV", centred, _reshaped(_op("SQRT", variance)).named("scale"))
    return _op("MUL", centred, gain) | divided, gain, offset


def _layer_norm_pattern() -> Pattern:
    x = _float("x")
    centred, gain, offset = _layer_norm_parts(x)
    return centred | _op("ADD", _op("MUL", x, gain), offset)


def _group_norm_pattern() -> Pattern:
    """PyTorch takes statistics of a view with an axis for the groups, and then scales the tensor itself."""
    source = _float("source")
    _, gain, offset = _layer_norm_parts(_view(source).named("x"))
    scaled = _op("MUL", source, _view(gain.named("gain")).named("gain_view"))
    return _op("ADD", scaled, _view(offset.named("shift")).named("shift_view"))


def _rms_norm_pattern() -> Pattern:
    x = _float("x")
    mean_square = _with_epsilon(_mean_of(_square(x)))
    scaled = _op("MUL", x, _reshaped(_op("RSQRT", mean_square)).named("scale"))
    scaled |= _op("DIV", x, _reshaped(_op("SQRT", mean_square)).named("scale"))
    return scaled | _op("MUL", scaled, _float("gamma"))


def _l2_norm_pattern() -> Pattern:
    """With the bound that the L2_NORMALIZATION operation has: a length of at least 1e-6."""
    x = _float("x")
    total = _reshaped(_reduction("SUM", _square(x)))
    inverse = _op("RSQRT", _op("MAXIMUM", total, 1e-12))
    length = _op("MAXIMUM", _reshaped(_op("SQRT", total)), 1e-6)
    return _op("MUL", x, _reshaped(inverse).named("scale")) | _op("DIV", x, _reshaped(length).named("scale"))


def _root_pattern() -> Pattern:
    x = _float("x")
    squares = _square(x) | _op("SQUARED_DIFFERENCE", x, capture("centre"))
    mean_square = _mean_of(squares.named("squares"))
    bounded = _reshaped(_op("MAXIMUM", _reshaped(mean_square), _number("bound")))
    inner = _with_epsilon(mean_square) | bounded | _reshaped(mean_square)
    return _op("RSQRT", inner) | _op("SQRT", inner)


def _axes(x: Tensor, axes: Tensor) -> Sequence[int]:
    """The axes of a reduction, or none if they are not valid."""
    try:
        return geometry.axes(geometry.integers(axes), x.rank)
    except ValueError:
        return ()


def _aligned(x: Tensor, axes: Tensor, *statistics: Tensor | None) -> bool:
    """Whether each statistic broadcasts against `x` as the result of a reduction that keeps its axes."""
    chosen = _axes(x, axes)
    kept = tuple(1 if axis in chosen else size for axis, size in enumerate(x.shape))
    shapes = (each.shape for each in statistics if each is not None)
    return bool(chosen) and all((1,) * (x.rank - len(shape)) + shape == kept for shape in shapes)


def _is_layer_norm(x: Tensor, axes: Tensor, gamma: Tensor | None, **named: Tensor) -> bool:
    statistics = map(named.get, ("mean", "second_mean", "third_mean", "scale", "offset"))
    # That offset is of the mean alone, so it lacks gamma.
    return _aligned(x, axes, *statistics) and (gamma is None or "offset" not in named)


def _is_group_norm(source: Tensor, x: Tensor, axes: Tensor, gamma: Tensor | None, **named: Tensor) -> bool:
    """The gain and the offset must vary along leading axes alone, both in the view and outside it."""

    def leads(name: str, whole: Tensor) -> bool:
        starts = (whole.shape[:count] + (1,) * (whole.rank - count) for count in range(whole.rank))
        return named[name].shape in starts

    pairs = ("gain", x), ("shift", x), ("gain_view", source), ("shift_view", source)
    return all(leads(*pair) for pair in pairs) and _is_layer_norm(x, axes, gamma, **named)


def _spread(x: Tensor, axes: Tensor, **named: Tensor) -> Spread:
    def number(name: str, default: float) -> float:
        return named[name].data.item() if name in named else default  # type: ignore[union-attr]

    chosen = _axes(x, axes)
    count = math.prod(x.shape[axis] for axis in chosen) if "total" in named else 1
    weight = count * number("factor", 1) / number("divisor", 1)
    return Spread(
        chosen, number("epsilon", number("bound", 0.0)), weight, "bound" in named, "product" in named
    )


def _has_rsqrt(target: Target) -> bool:
    return target.level >= _LEVEL


def _in_float16(target: Target) -> bool:
    return target.level >= _LEVEL and target.relaxed


# Later rewrites are tried first, so this one gets only what is not part of a whole norm.
@mappings.rewrite(
    _root_pattern(),
    where=lambda x, axes, squares: squares.shape == x.shape and _aligned(x, axes),
    when=_in_float16,
)
def root_of_squares(b: Builder, x: Tensor, axes: Tensor, centre: Tensor | None, **named: Tensor) -> Tensor:
    """With `allow_fp16`, the root of any other mean or sum of squares is scaled so that it can't overflow.
    A root mean square below 2^-14 is raised to that.
    """
    difference = x if centre is None else binary(b, Op.SUB, x, centre, Activation.NONE)
    return standardize.root_in_float16(b, difference, _spread(x, axes, **named), b.node.op == "RSQRT")


@mappings.rewrite(_op("L2_NORMALIZATION", _float("x")), where=lambda x: x.rank, when=_in_float16)
def scaled_l2_normalization(b: Builder, x: Tensor) -> Tensor:
    """With `allow_fp16`, each row is first divided by its largest magnitude, so that no square overflows."""
    rows = Term(b, x)
    last = len(b.operand(x).shape) - 1
    peak = b.reshape(standardize.largest_magnitude(rows, [last]).tensor, (*x.shape[:-1], 1))
    return (rows / Term(b, peak)).apply(Op.L2_NORMALIZATION).tensor


@mappings.rewrite(
    _l2_norm_pattern(),
    where=lambda x, axes, scale: _aligned(x, axes, scale) and len(_axes(x, axes)) == 1,
    when=lambda target: _has_rsqrt(target) and not target.relaxed,
)
def l2_norm(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    """One L2_NORMALIZATION."""
    (axis,) = _axes(x, axes)
    if axis == x.rank - 1:
        return unary(b, Op.L2_NORMALIZATION, x)
    return unary(b, Op.L2_NORMALIZATION, b.reshape(x, around(x.shape, axis)), 1)


@mappings.rewrite(_rms_norm_pattern(), where=lambda x, axes, scale: _aligned(x, axes, scale), when=_has_rsqrt)
def rms_norm(b: Builder, x: Tensor, axes: Tensor, gamma: Tensor | None, **named: Tensor) -> Tensor:
    """One operation on Neuron. With `allow_fp16`, on either API, a form whose squares can't overflow."""
    spread, target = _spread(x, axes, **named), b.mapper.target

    def formula() -> Tensor:
        return _affine(b, standardize.rms_norm(b, x, spread), gamma)

    if target.backend == "neuron" and not target.relaxed and spread.axes == (x.rank - 1,):
        return b.first(lambda: _neuron_rms_norm(b, x, spread, gamma), formula)
    return formula()


def _neuron_rms_norm(b: Builder, x: Tensor, spread: Spread, gamma: Tensor | None) -> Tensor:
    depth = x.shape[-1]
    if gamma is not None and spread.weight == 1 and gamma.size == depth and gamma.shape[-1:] == (depth,):
        gain, gamma = b.reshape(gamma, (depth,)), None
    else:
        gain = b.constant(np.full(depth, spread.weight**-0.5, np.float32))
    axes, beta = [len(b.operand(x).shape) - 1], np.zeros(depth, np.float32)
    y = unary(b, table.RMS_NORMALIZATION, x, axes, gain, beta, spread.epsilon / spread.weight, like=x)
    return _affine(b, y, gamma)


@mappings.rewrite(_layer_norm_pattern(), where=_is_layer_norm, when=_has_rsqrt)
def layer_norm(b: Builder, x: Tensor, gamma: Tensor | None, beta: Tensor | None, **named: Tensor) -> Tensor:
    """INSTANCE_NORMALIZATION, or else plain operations. With `allow_fp16`, squares can't overflow."""
    return _affine(b, standardize.layer_norm(b, x, _spread(x, **named)), gamma, beta)


@mappings.rewrite(_group_norm_pattern(), where=_is_group_norm, when=_has_rsqrt)
def group_norm(
    b: Builder, source: Tensor, x: Tensor, gamma: Tensor | None, beta: Tensor | None, **named: Tensor
) -> Tensor:
    """As `layer_norm`, in the form that PyTorch gives a group norm."""
    return layer_norm(b, b.reshape(source, x.shape), gamma, beta, **named)


def _affine(b: Builder, y: Tensor, gamma: Tensor | None, beta: Tensor | None = None) -> Tensor:
    y = y if gamma is None else binary(b, Op.MUL, y, gamma, Activation.NONE)
    return y if beta is None else binary(b, Op.ADD, y, beta, Activation.NONE)
