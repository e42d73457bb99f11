"""Maths on one tensor."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnapi_py.codes import Activation, Op
from nnapi_py.spec import Array

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering.broadcast import unary
from ..lowering.elementwise import elementwise
from ..lowering.terms import Term, evaluate, native_or_float
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)

#: From this magnitude on, every float32 is a whole number.
_ALL_WHOLE = 2**23

#: An input below zero is an error in TFLite's 8-bit roots, and gives the lowest result in its logarithm.
_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "ABS": np.abs,
    "EXP": np.exp,
    "LOG": lambda x: np.log(x.clip(0)),
    "RSQRT": lambda x: 1 / np.sqrt(x.clip(0)),
    "SIN": np.sin,
    "SQRT": lambda x: np.sqrt(x.clip(0)),
}


@mappings.maps("EXP", "LOG", "SIN", "SQRT", version=2)
@mappings.maps("RSQRT", version=3)
@mappings.maps("ABS", version=5)
def same_name(b: Builder, x: Tensor) -> Tensor:
    code = Op[b.node.op]
    return elementwise(b, x, _FUNCTIONS[b.node.op], lambda x: x.apply(code), code)


@mappings.maps("FLOOR")
def floor(b: Builder, x: Tensor) -> Tensor:
    return native_or_float(b, Op.FLOOR, x)


@mappings.maps("NEG")
def negative(b: Builder, x: Tensor) -> Tensor:
    if x.quantized:
        raise Unsupported(
            Kind.UNSUPPORTED_INPUT_TYPE, f"{x.name!r} is quantised, and TFLite negates its stored values"
        )
    return b.first(lambda: unary(b, Op.NEG, x), lambda: evaluate(b, Term.__neg__, x))


@mappings.maps("SQUARE")
def square(b: Builder, x: Tensor) -> Tensor:
    return evaluate(b, Term.squared, x)


@mappings.maps("CEIL")
def ceil(b: Builder, x: Tensor) -> Tensor:
    return evaluate(b, Term.ceil, x)


@mappings.maps("COS", version=2)
def cos(b: Builder, x: Tensor) -> Tensor:
    def formula(x: Term) -> Term:  # a shift by pi / 2 would lose the digits of a large angle
        sine = (x * 0.5).apply(Op.SIN)
        # On Android half of an infinity is finite, so it takes the product with 0 to give NaN.
        return sine * sine * -2 + (x * 0 + 1)

    return evaluate(b, formula, x)


@mappings.maps("ROUND")
def round_half_to_even(b: Builder, x: Tensor) -> Tensor:
    def rounded(x: Term) -> Term:
        below = x.floor()
        halves = (x - below) * 2
        from_half, past_half = halves.relu1().floor(), (halves - 1).relu().ceil()
        odd = below + (below * 0.5).floor() * -2
        return below + (past_half + odd * from_half).relu1()

    def keeping_infinities(x: Term) -> Term:
        small = rounded(x.combine(Op.MAXIMUM, -_ALL_WHOLE).combine(Op.MINIMUM, _ALL_WHOLE))
        return x.ceil().combine(Op.MINIMUM, x.floor().combine(Op.MAXIMUM, small))

    return b.first(lambda: evaluate(b, keeping_infinities, x), lambda: evaluate(b, rounded, x))


@mappings.maps("SIGN", version=2)
def sign(b: Builder, x: Tensor) -> Tensor:
    def formula(x: Term) -> Term:
        return x.relu1() if x.is_integer else x.floor().combine(Op.ADD, x.ceil(), Activation.RELU1)

    return evaluate(b, formula, x)
