"""Operations that work element by element: arithmetic, comparisons, activations and conversions."""

from __future__ import annotations

from ...codes import Op
from ...spec import Shape
from ..call import Call, rule
from ..definition import Definition
from ..parameters import (
    BOOL8,
    F16,
    F32,
    I8,
    I32,
    PER_CHANNEL,
    REAL,
    REQUIRED,
    SYMM8,
    SYMM16,
    U8,
    U16,
    scalar,
    tensor,
)
from ..sizes import UNKNOWN, float32
from ..violation import Kind
from .common import (
    ACTIVATION,
    AT_ADD,
    BAD_DATA,
    SIGNED_UNIT,
    SMALL_X,
    UNIT,
    UP_TO_4,
    Y_AS_X,
    Y_RESCALED,
    X,
    expect_shape,
    floats,
    form,
    numbers,
    reals,
    scale_product,
)


def broadcast(call: Call) -> list[Shape]:
    """The two inputs are broadcast against each other, from their last axes."""
    first, second = call.inputs[0].shape, call.inputs[1].shape
    if first == second:
        return [first]
    rank = max(len(first), len(second))
    shape = []
    for a, b in zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second):
        if a != b and a != 1 and b != 1:
            other = f"{call.match.label(0)}'s {list(first)}"
            raise call.broken(
                1, Kind.SHAPE, f"has the shape {list(second)}, which doesn't broadcast with {other}"
            )
        shape.append(b if a == 1 or (a is UNKNOWN and b != 1) else a)
    return [tuple(shape)]


def selected(call: Call) -> list[Shape]:
    """All three inputs and the output have one shape."""
    for name in ("condition", "b"):
        expect_shape(call, name, call.a.shape, "as a has; SELECT doesn't broadcast")
    return [call.a.shape]


@rule(AT_ADD)
def small_operands(call: Call) -> None:
    """Both inputs have rank at most 4."""
    a, b = len(call.a.shape), len(call.b.shape)
    if a and b and (a > 4 or b > 4):
        raise call.broken(
            "a" if a > 4 else "b", Kind.RANK, f"has rank {max(a, b)}; its rank must be at most 4"
        )


@rule()
def plain_integers(call: Call) -> None:
    """TENSOR_INT32 takes no fused activation."""
    if call.a.type == I32 and (activation := call.known("activation")):
        raise call.broken("activation", Kind.VALUE, f"is {activation}; it must be 0 (NONE) for {I32.name}")


@rule()
def sum_scale(call: Call) -> None:
    """A quantised output's scale is above 2^-19 of the larger input scale, and is below 2^108."""
    if call.a.type not in (U8, I8):
        return
    scale, least = call.outputs[0].scale, max(call.a.scale, call.b.scale) / 2**19
    if scale <= least:
        text = f"has scale {scale:.9g}; it must be above input scale / 2^19 = {least:.9g}"
        raise call.broken("y", Kind.QUANTIZATION, text)
    if float32(scale) >= 2.0**108:
        text = f"has scale {scale:.9g}; it must be below 2^108, as 2^20 times it has to fit in a float"
        raise call.broken("y", Kind.QUANTIZATION, text)


@rule(AT_ADD)
def product_scale(call: Call) -> None:
    """A quantised output's scale is above the product of the inputs' scales."""
    a, b, y = call.a, call.b, call.outputs[0]
    if a.type in (U8, I8) and float32(y.scale) <= (product := scale_product(a, b)):
        factors = f"{a.scale:.9g} * {b.scale:.9g} = {product:.9g}"
        text = f"has scale {y.scale:.9g}; it must be above the product of the inputs' scales, {factors}"
        raise call.broken("y", Kind.QUANTIZATION, text)


@rule()
def product_underflow(call: Call) -> None:
    """The product of quantised inputs' scales is not 0 as a float."""
    a, b = call.a, call.b
    if a.type in (U8, I8) and not scale_product(a, b):
        raise call.broken("b", Kind.QUANTIZATION, f"has scale {b.scale:.9g}; times {a.scale:.9g} that is 0")


@rule()
def no_quantized_division(call: Call) -> None:
    """The runtime lets TENSOR_QUANT8_ASYMM_SIGNED through, but nothing computes it."""
    if call.a.type == I8:
        raise call.broken("a", Kind.TYPE, f"is {I8.name}; there is no quantised division")


@rule()
def swish_scale(call: Call) -> None:
    """A quantised output's scale is above 1/128 of the input's."""
    x, y = call.x, call.outputs[0]
    if x.type in (U8, I8) and float32(y.scale) <= float32(x.scale) / 128:
        text = f"has scale {y.scale:.9g}; it must be above the input's scale / 128 = {x.scale / 128:.9g}"
        raise call.broken("y", Kind.QUANTIZATION, text)


@rule()
def curve_scale(call: Call) -> None:
    """A quantised input's scale is above 2^-27."""
    if call.x.type in (U8, I8) and call.x.scale <= 2**-27:
        raise call.broken("x", Kind.QUANTIZATION, f"has scale {call.x.scale:.9g}; it must be above 2^-27")


@rule(AT_ADD)
def cast_shape(call: Call) -> None:
    """An output whose shape is fully declared has the input's declared shape."""
    x, y = call.x.shape, call.outputs[0].shape
    if x and y and all(y) and (len(x) != len(y) or any(a != b for a, b in zip(x, y))):
        raise call.broken("y", Kind.SHAPE, f"has the shape {list(y)}; it must be {list(x)} as x has")


A, B = tensor("a"), tensor("b")
_ARITHMETIC = form(tensor("a", rank=UP_TO_4), tensor("b", rank=UP_TO_4), ACTIVATION, y=Y_RESCALED)
_COMPARISON = form(A, B, y=tensor("y", BOOL8))
_CONVERTIBLE = (F32, F16, I32, U8)
_CAST_TYPES = {code: (code, *(other for other in _CONVERTIBLE if other != code)) for code in _CONVERTIBLE}

DEFINITIONS = [
    *(
        Definition(
            code,
            _ARITHMETIC,
            {**types, I32: 4},
            broadcast,
            (small_operands, plain_integers, *own),
            takes_empty=True,
            summary=summary,
        )
        for code, types, own, summary in (
            (Op.ADD, reals(1), [sum_scale], "a + b"),
            (Op.SUB, {**reals(2), U8: 3}, [sum_scale], "a - b"),
            (Op.MUL, reals(1), [product_scale, product_underflow], "a * b"),
            (Op.DIV, {**floats(2), I8: 4}, [no_quantized_division], "a / b, rounded down for integers"),
        )
    ),
    Definition(
        Op.MAXIMUM, form(A, B), numbers(3), broadcast, missing=BAD_DATA, summary="The larger of a and b"
    ),
    Definition(
        Op.MINIMUM, form(A, B), numbers(3), broadcast, missing=BAD_DATA, summary="The smaller of a and b"
    ),
    Definition(Op.POW, form(A, B), floats(3), broadcast, missing=BAD_DATA, summary="a to the power of b"),
    *(
        Definition(code, _COMPARISON, {**numbers(3), BOOL8: 3}, broadcast, summary=f"a {sign} b")
        for code, sign in (
            (Op.EQUAL, "=="),
            (Op.NOT_EQUAL, "!="),
            (Op.LESS, "<"),
            (Op.LESS_EQUAL, "<="),
            (Op.GREATER, ">"),
            (Op.GREATER_EQUAL, ">="),
        )
    ),
    Definition(Op.LOGICAL_AND, form(A, B), {BOOL8: 3}, broadcast, summary="a and b"),
    Definition(Op.LOGICAL_OR, form(A, B), {BOOL8: 3}, broadcast, summary="a or b"),
    Definition(Op.LOGICAL_NOT, form(X), {BOOL8: 3}, summary="not x"),
    Definition(
        Op.SELECT,
        form(tensor("condition", BOOL8), A, B),
        numbers(3),
        selected,
        summary="a where the condition holds, else b",
    ),
    Definition(Op.ABS, form(X), {**floats(3), I32: 4}, summary="The absolute value"),
    Definition(Op.NEG, form(X), {**floats(3), I32: 3}, summary="-x"),
    Definition(Op.FLOOR, form(SMALL_X), floats(1), summary="x rounded down"),
    Definition(Op.EXP, form(X), floats(3), summary="e to the power of x"),
    Definition(Op.LOG, form(X), floats(3), summary="The natural logarithm"),
    Definition(Op.SIN, form(X), floats(3), summary="The sine"),
    Definition(Op.SQRT, form(X), floats(3), summary="The square root"),
    Definition(Op.RSQRT, form(X, y=Y_RESCALED), {**floats(3), U8: 7, I8: 7}, summary="1 / sqrt(x)"),
    *(
        Definition(
            code, form(SMALL_X, y=Y_AS_X), reals(1), takes_empty=True, summary=f"x clamped to {limits}"
        )
        for code, limits in ((Op.RELU, "0 and above"), (Op.RELU1, "[-1, 1]"), (Op.RELU6, "[0, 6]"))
    ),
    *(
        Definition(
            code,
            form(SMALL_X, y=tensor("y", quantization=fixed)),
            types,
            rules=[curve_scale],
            takes_empty=True,
            summary=summary,
        )
        for code, fixed, types, summary in (
            (Op.LOGISTIC, UNIT, reals(1), "1 / (1 + exp(-x))"),
            (Op.TANH, SIGNED_UNIT, {**reals(1), U8: 3}, "The hyperbolic tangent"),
        )
    ),
    Definition(
        Op.HARD_SWISH,
        form(X, y=Y_RESCALED),
        reals(4),
        rules=[swish_scale],
        takes_empty=True,
        summary="x * relu6(x + 3) / 6",
    ),
    Definition(
        Op.ELU, form(X, scalar("alpha", REAL, 1.0)), floats(4), summary="x, or alpha * (exp(x) - 1) below 0"
    ),
    Definition(
        Op.PRELU,
        form(X, tensor("alpha"), y=Y_RESCALED),
        reals(3),
        broadcast,
        summary="x, or alpha * x below 0",
    ),
    Definition(
        Op.CAST,
        form(X, y=tensor("y", _CAST_TYPES)),
        {**dict.fromkeys(_CONVERTIBLE, 3), **dict.fromkeys((BOOL8, I8, SYMM8, SYMM16, U16), 4)},
        rules=[cast_shape],
        missing=BAD_DATA,
        summary="The stored numbers in another type, with no rescaling",
    ),
    Definition(
        Op.QUANTIZE,
        form(X, y=tensor("y", (U8, I8), quantization=REQUIRED)),
        floats(3),
        takes_empty=True,
        summary="Floats as quantised numbers",
    ),
    Definition(
        Op.DEQUANTIZE,
        form(SMALL_X, y=tensor("y", (F32, F16))),
        {U8: 1, I8: 4, SYMM8: 3, PER_CHANNEL: 3},
        takes_empty=True,
        summary="Quantised numbers as floats",
    ),
]
