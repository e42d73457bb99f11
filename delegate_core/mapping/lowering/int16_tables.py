"""Curved functions of int16 tensors, as lookups in a table of all 65,536 results.

TFLite's kernels interpolate between a few hundred samples, which can be many steps from the true function.
The tables here hold what those kernels give, so a node's result doesn't depend on where it runs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.quantization import round_half_away
from nnapi_py.spec import Array

from ...graph.model import Tensor
from ..builder import Builder
from ..refusal import Kind, Unsupported
from .broadcast import unary
from .lookup import take
from .matrices import below_peak, row_sums
from .quantization import INT, dequantize, quantize
from .terms import Term

Function = Callable[[Array], Array]

_COUNT, _HALF = 2**16, 2**15


def by_table(b: Builder, x: Tensor, results: Callable[[], Array]) -> Tensor:
    """The node's output, given a function that makes its stored value for each stored input, lowest first."""
    _require_int16(b, x)
    steps = Term(b, dequantize(b, x)) * (1 / x.scale)
    real = results().astype(np.float32) * np.float32(b.output.scale)
    return quantize(b, _entries(real, steps, _HALF).tensor, b.output, on_steps=True)


def interpolated(function: Function, lowest: Any, highest: Any, result_scale: float) -> Array:
    """The results for inputs from `lowest` to `highest`, on straight lines between 513 samples.

    The arithmetic has the precision of `lowest`, as TFLite's is float32 for some ops and float64 for others.
    """
    kind = np.asarray(lowest).dtype.type
    step, scale = (highest - lowest) / kind(512), kind(result_scale)
    ends = lowest + np.arange(513).astype(kind) * step
    ends[-1] = highest

    def in_steps(x: Array) -> Array:
        with np.errstate(all="ignore"):
            y = np.nan_to_num(
                function(x.astype(np.float64)), posinf=scale * (_HALF - 1), neginf=scale * -_HALF
            )
            return (y.astype(kind) * (kind(_COUNT) / (scale * kind(_COUNT - 1)))).clip(-(2**30), 2**30)

    exact, middles = in_steps(ends), round_half_away(in_steps(ends[:-1] + step / kind(2)))
    samples = round_half_away(exact)
    samples[:-1] -= round_half_away((round_half_away((exact[1:] + samples[:-1]) / 2) - middles) / 2)
    whole = samples.clip(-_HALF, _HALF - 1).astype(np.int64)
    slopes = np.diff(whole).astype(np.int16).astype(np.int64)
    return (whole[:-1, None] + ((slopes[:, None] * np.arange(128) + 64) >> 7)).astype(np.int16).ravel()


def sampled(function: Function, x: Tensor, like: Tensor) -> Array:
    """The results of GELU, EXP, LOG and RSQRT."""
    scale = np.float32(x.scale)
    return interpolated(function, scale * np.float32(-_HALF), scale * np.float32(_HALF - 1), like.scale)


def squashed(x: Tensor, *, tanh: bool) -> Array:
    """The results of LOGISTIC or TANH. Both come from samples of the logistic function, 1/24 apart."""
    fraction, exponent = math.frexp(x.scale * 3 * 2**12)
    shift = min(max(15 - exponent, 0), 31)  # the factor is cut to 15 bits
    position = np.floor(np.arange(-_HALF, _HALF) * (int(fraction * 2 ** (exponent + shift)) / 2**shift) + 0.5)
    halves = _COUNT / (1 + np.exp(-np.arange(513) / 48))
    ends, middles = halves[::2], halves[1::2]
    samples = np.rint(ends[:-1] + (middles - (ends[:-1] + ends[1:]) / 2) / 2)
    upper = np.interp(np.abs(position) / (256 if tanh else 512), np.arange(256), samples, right=_COUNT - 1)
    centred = np.sign(position) * (upper - _HALF)
    return np.rint(centred if tanh else (centred + _HALF) / 2).clip(1 - _HALF, _HALF - 1)


def softmax(b: Builder, x: Tensor, beta: float) -> Tensor:
    """The node's output. Its exponentials come from a table, and so does the reciprocal of a small sum."""
    _require_int16(b, x)
    if not 0 < (factor := float(np.float32(x.scale * beta)) * (_COUNT - 1) / 10) < _HALF:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"beta is {beta:g} for a scale of {x.scale:g}")
    # A fixed-point product rounds twice: up to a whole number of these, and then away from 0.
    unit = 2.0 ** min(math.frexp(factor)[1], 0)
    places = round_half_away(np.floor(np.arange(_COUNT + 1) * (-factor / unit) + 0.5) * unit)
    exponentials = _exponentials()[(places + _COUNT - 1).clip(0).astype(np.int64)]
    powers = _entries(exponentials, below_peak(Term(b, dequantize(b, x))) * (-1 / x.scale))
    sums = Term(b, row_sums(b, powers.tensor))
    shares = _entries(_reciprocals_times_sums(), sums.combine(Op.MINIMUM, _COUNT)) / sums
    return quantize(b, (powers * (shares * b.output.scale)).tensor, b.output)


@cache
def _exponentials() -> Array:
    return interpolated(np.exp, -10.0, 0.0, 2 / (_COUNT - 1)).astype(np.float32)


@cache
def _reciprocals_times_sums() -> Array:
    """For each sum up to 2^16, what TFLite's reciprocal of it makes it. Larger sums need no such care."""
    sums = np.arange(_COUNT + 1).clip(1)
    fractions, exponents = np.frexp(sums)
    places = np.rint(fractions * 2 * _COUNT).astype(np.int64) - _COUNT
    reciprocals = interpolated(lambda x: 1 / (1 + x), 0.0, 1.0, 2 / (_COUNT - 1))[places]
    return np.where(sums < _COUNT, sums * 2.0 ** (1 - exponents) * reciprocals, _HALF).astype(np.float32)


def _entries(table: Array, places: Term, first: int = 0) -> Term:
    """The entries at `first + places`, which are whole numbers but for float32's rounding."""
    b = places.b
    indexes = unary(b, Op.CAST, (places + (first + 0.5)).tensor, like=INT)
    if len(table) == _COUNT:  # a value that was clamped in float32 may be one step above the highest
        table = np.append(table, table[-1])
    return Term(b, take(b, b.constant(table), indexes, 0))


def _require_int16(b: Builder, x: Tensor) -> None:
    if not (x.dtype == b.output.dtype == "int16" and x.scale and b.output.scale):
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"{x.dtype} to {b.output.dtype} is not within int16")
