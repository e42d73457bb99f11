"""Recipes for arithmetic, comparisons, normalisations and reductions.

An operation whose result jumps, such as FLOOR, takes a new input: an earlier result may round either way.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import DTYPES, Array, Shape
from nnapi_py.table.parameters import F16, F32, I32

from . import values as contents
from .draft import Draft, recipe
from .focus import Values
from .images import in_layout
from .sketch import Unfit

#: Rounding in a longer sum of inexact terms can pass the tolerance.
_LONGEST_INEXACT_SUM = 2100
#: With larger scales, Android's CPU device takes an input of 0 for one that saturates the curve.
_LARGEST_CURVE_UNIT = 40
#: That device's quantised SOFTMAX overflows once the exponentials sum to 512. Longer axes get a wide range.
_LONGEST_FLAT_SOFTMAX = 500


def _partner(op: Draft, shape: Shape) -> Shape:
    """A shape that broadcasts with `shape`."""
    if op.flag(3):
        return shape
    if len(shape) > 1 and op.flag(3):
        return shape[-1:]  # one value for each channel, as networks have
    sizes, cost = [], math.prod(shape)
    for size in shape:
        sizes.append(op.size(3, cost) if size == 1 else op.pick((size, 1)))
        cost *= sizes[-1] if size == 1 else 1
    if len(shape) < 4 and op.flag(5):
        return op.size(3, cost), *sizes
    return tuple(sizes[op.number(0, len(shape) - 1) :])


def _of_any_magnitude(op: Draft, narrow: tuple[int, int], wide: tuple[int, int], signed: bool = True) -> bool:
    """Where floats are to be large, give `x` values all over a range of powers of two, and return True."""
    if op.values is not Values.LARGE or op.main not in (F16, F32):
        return False
    shape, (powers, bits) = op.shape(op.ranks("x")), (narrow, 11) if op.narrow else (wide, 24)
    signs = [-1, 1] if signed else [1]
    op.data(
        "x",
        lambda: contents.magnitudes(op.rng, shape, *powers, bits) * op.rng.choice(signs, shape),
        constant=False,
    )
    return True


@recipe(Op.ABS, Op.NEG, Op.RELU, Op.RELU1, Op.RELU6, Op.LOGISTIC, Op.TANH, Op.HARD_SWISH, Op.LOGICAL_NOT)
@recipe(Op.QUANTIZE, Op.DEQUANTIZE, Op.RANK)
def unary(op: Draft) -> None:
    if op.definition.code in (Op.LOGISTIC, Op.TANH):
        op.unit = min(op.unit, _LARGEST_CURVE_UNIT)
    if not _of_any_magnitude(op, (-4, 12), (-4, op.pick((10, 20)))):
        op.lead("x")


@recipe(Op.EXP, Op.SIN)
def steep(op: Draft) -> None:
    if not _of_any_magnitude(op, (-4, 3), (-4, 6)):
        op.lead("x", low=-2, high=2)


@recipe(Op.LOG, Op.SQRT, Op.RSQRT)
def of_positive(op: Draft) -> None:
    op.unit = 1
    if not _of_any_magnitude(op, (-13, 15), (-60, 60), signed=False):
        op.lead("x", low=0.25, high=4)


@recipe(Op.ELU)
def elu(op: Draft) -> None:
    unary(op)
    op.set(alpha=op.pick((1.0, 0.25, 2.0)))


@recipe(Op.FLOOR)
def floor(op: Draft) -> None:
    if not _of_any_magnitude(op, (-4, 15), (-4, 40)):
        op.tensor("x", op.shape(op.ranks("x")), -4, 4)


@recipe(Op.CAST)
def cast(op: Draft) -> None:
    """Both types can hold the values, since the result of an overflow is not specified."""
    x = op.declare("x", op.shape(op.ranks("x")))
    dtypes = DTYPES[x.type], DTYPES[op.result("y").type]
    narrowest = min(dtype.itemsize for dtype in dtypes)
    high = int(op.reach(100, 2**11, 2**30 if narrowest == 4 else 2**11)) if narrowest > 1 else 100
    low = -high if narrowest > 1 and all(dtype.kind in "fi" for dtype in dtypes) else 0
    plain = x._replace(scale=1, zero_point=0)
    op.fill("x", x, lambda: contents.stored(plain, op.rng.integers(4 * low, 4 * high, x.shape) / 4), False)


@recipe(Op.ADD, Op.SUB, Op.MUL, Op.MAXIMUM, Op.MINIMUM, Op.LOGICAL_AND, Op.LOGICAL_OR)
def binary(op: Draft) -> None:
    multiplies = op.definition.code == Op.MUL
    reach = op.reach(8, 2**7, 2**10) if multiplies else op.reach(8)
    a = op.lead("a", low=-reach, high=reach)
    twins = [found for found in op.sketch.results if found.operand[:2] == a.operand[:2]]
    if (twins and op.flag()) or op.flag(12):
        b = op.use("b", op.pick(twins or [a]))
    else:
        b = op.tensor("b", _partner(op, a.shape), -reach / 4, reach / 4, coarse=multiplies and op.flag())
    if op.values is not Values.ORDINARY:
        reaches = a.operand.scale * 128, b.operand.scale * 128
        op.result_reach = math.prod(reaches) if multiplies else sum(reaches)
    if op.main == I32:
        op.set(activation="none")


@recipe(Op.DIV)
def divide(op: Draft) -> None:
    shape = _partner(op, op.lead("a").shape)
    op.data("b", lambda: op.rng.choice([-7, -3, -1, 1, 2, 5], shape))
    if op.main == I32:
        op.set(activation="none")


@recipe(Op.POW)
def power(op: Draft) -> None:
    """A negative base has a power only where the exponent is whole."""
    if op.values is Values.ONE_SIDED:
        shape = _partner(op, op.lead("a", low=-2, high=2).shape)
        op.data("b", lambda: op.rng.integers(1, 4, shape))
    else:
        op.tensor("b", _partner(op, op.lead("a", low=0.5, high=op.reach(2, 64, 2**12)).shape), coarse=True)


@recipe(Op.PRELU)
def prelu(op: Draft) -> None:
    op.weights("alpha", _partner(op, op.lead("x").shape), op.pick((1, 4)))


@recipe(Op.EQUAL, Op.NOT_EQUAL, Op.LESS, Op.LESS_EQUAL, Op.GREATER, Op.GREATER_EQUAL)
def comparison(op: Draft) -> None:
    """There are few values, so many are equal, and scales that represent them exactly."""
    shape = op.shape(op.ranks("a"))
    offset = op.reach(0, 2**10, 2**30 if op.main == I32 else 2**22) if DTYPES[op.main].kind != "b" else 0
    for name, sizes in (("a", shape), ("b", _partner(op, shape))):
        scale = 0 if op.main == I32 else op.pick((0.5, 0.125))
        op.data(name, partial(op.rng.integers, offset - 1, offset + 3, sizes), scale=scale)


@recipe(Op.SELECT)
def select(op: Draft) -> None:
    shape = op.lead("a").shape
    op.tensor("b", shape)
    op.tensor("condition", shape)


@recipe(Op.SOFTMAX, Op.LOG_SOFTMAX)
def softmax(op: Draft) -> None:
    """Large logits lie on both sides of 0, or all far to one side of it."""
    op.unit = min(op.unit, _LARGEST_CURVE_UNIT)
    shape = op.shape(op.ranks("x"))
    if max(shape) > _LONGEST_INEXACT_SUM:  # all but a few logits are too low to add to the sum
        share = 200 / max(shape)
        x = op.data(
            "x",
            lambda: np.where(op.rng.random(shape) < share, op.rng.integers(-16, 48, shape) / 4, -60),
            constant=False,
            scale=0.1,
        )
    elif op.values is Values.ONE_SIDED and op.main in (F16, F32):
        offset = op.pick((-120, 120) if op.narrow else (-120, 120, -2000, 2000))
        x = op.data("x", lambda: offset + op.rng.integers(-8, 9, shape) / 4, constant=False)
    elif op.main not in (F16, F32) and max(shape) > _LONGEST_FLAT_SOFTMAX:
        x = op.data("x", partial(op.rng.uniform, -12, 12, shape), constant=False, scale=0.1)
    else:
        reach = op.reach(2, 2**10, 2**12)
        x = op.lead("x", shape, -reach, reach)
        if max(x.shape) > (_LONGEST_INEXACT_SUM if op.main in (F16, F32) else _LONGEST_FLAT_SOFTMAX):
            raise Unfit
    op.set(beta=op.pick((1.0, 0.5, 1.5)), axis=op.axis(len(x.shape)))


@recipe(Op.L2_NORMALIZATION)
def l2_normalization(op: Draft) -> None:
    """No element is near 0, so no length is."""
    shape = op.shape(op.ranks("x")[::-1], most=128 if op.narrow else _LONGEST_INEXACT_SUM)
    unit = op.reach(1, 1, 2**20) / 8
    op.data("x", lambda: op.rng.integers(2, 16, shape) * op.rng.choice([-unit, unit], shape), scale=1 / 32)
    op.set(axis=op.axis(len(shape)))


@recipe(Op.LOCAL_RESPONSE_NORMALIZATION)
def local_response_normalization(op: Draft) -> None:
    x = op.lead("x", op.shape(op.ranks("x")[::-1], cost=4), -2, 2)
    op.set(radius=op.unusual(4, 6, 21) - 1, bias=op.pick((1.0, 2.5)), alpha=op.pick((1.0, 0.25)))
    op.set(beta=op.pick((0.5, 0.75, 1.0)), axis=op.axis(len(x.shape)))


@recipe(Op.INSTANCE_NORMALIZATION)
def instance_normalization(op: Draft) -> None:
    """Epsilon is large enough that a flat image doesn't magnify rounding."""
    batches, height, width, channels = op.sizes(4, 4, 4, 4)
    longest = 16 if op.narrow else 512
    shape = in_layout(op, batches, min(height, longest), min(width, max(longest // height, 1)), channels)
    op.lead("x", shape, -2, 2)
    op.set(gamma=op.pick((1.0, 0.5)), beta=op.pick((0.0, -1.5)), epsilon=op.pick((0.25, 1.0)))


def _reduce(op: Draft, shape: Shape) -> int:
    """Set the axes. Returns how many elements go into each result."""
    axes = [op.axis(len(shape)) for _ in range(op.number(1, len(shape)))]
    axes = [1, 2] if len(shape) == 4 and op.flag(3) else axes
    op.set(axes=axes, keep_dims=op.flag())
    return math.prod(shape[axis] for axis in {axis % len(shape) for axis in axes})


@recipe(Op.MEAN, Op.REDUCE_SUM, Op.REDUCE_MAX, Op.REDUCE_MIN)
def reduction(op: Draft) -> None:
    reach = op.reach(2, 2**7)
    x = op.lead("x", low=-reach, high=reach)
    terms = _reduce(op, x.shape)
    if op.definition.code in (Op.MEAN, Op.REDUCE_SUM):
        op.thin(x, terms)
    elif terms > 16 and x.index in op.sketch.alternatives:
        for values in op.held(x):  # or each result would be the end of the range, wherever the driver looked
            values[op.rng.random(values.shape) > 4 / terms] = values.flat[0] // 2


@recipe(Op.REDUCE_ALL, Op.REDUCE_ANY)
def logical_reduction(op: Draft) -> None:
    """Few elements decide the result, or it would nearly always be the same."""
    shape = op.shape(op.ranks("x"))
    share = min(0.3, 1 / _reduce(op, shape))
    op.data("x", lambda: (op.rng.random(shape) < share) ^ (op.definition.code == Op.REDUCE_ALL))


@recipe(Op.REDUCE_PROD)
def product(op: Draft) -> None:
    """All but a few factors are 1 or -1, so the product neither overflows nor drifts."""
    shape = op.shape(op.ranks("x"))

    def factors() -> Array:
        signs = op.rng.choice([-1.0, 1.0], shape)
        np.put(signs, op.rng.integers(signs.size, size=6), op.rng.choice([0.5, -0.75, 1.5, 2], 6))
        return signs

    op.data("x", factors)
    _reduce(op, shape)


@recipe(Op.ARGMAX, Op.ARGMIN, Op.TOPK_V2)
def ranking(op: Draft) -> None:
    x = op.declare("x", op.shape(op.ranks("x")))
    axis = op.axis(len(x.shape)) if "axis" in op else -1
    count = op.unusual(9, 17, 40, 100, most=x.shape[-1]) if "k" in op else 1
    sign, dtype = -1 if op.definition.code == Op.ARGMIN else 1, DTYPES[x.type]
    offset = contents.middle(x.type)
    if dtype.itemsize > 1:
        offset = -200 * sign if op.values is Values.ONE_SIDED else int(op.reach(0, 2**10, 2**22))

    def make() -> Array:
        numbers = sign * contents.with_winners(op.rng, x.shape, axis, count) + offset
        return (numbers / 8 if dtype.kind == "f" else numbers).astype(dtype)

    op.fill("x", x, make)
    op.set(axis=axis, k=count)
