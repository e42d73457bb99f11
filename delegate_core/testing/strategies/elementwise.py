"""Ops that work element by element: functions, activations, arithmetic, comparisons and conversions."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nnapi_py.spec import Shape

from ...graph.model import Tensor
from .draft import ANY, FLOAT, OLD_RUNTIME, QUANTIZED, REAL, Bounds, Draft, recipe
from .values import span_of
from .weights import activation, floats, symmetric

_HUGE = (-1e10, 1e10)
_POSITIVE = (0.05, 100.0)


class Unary(NamedTuple):
    """A function of one tensor: its usual and rare types, its domain, and its largest result if known."""

    types: tuple[str, ...]
    rare: tuple[str, ...] = ()
    bounds: Bounds = _HUGE
    span: float | None = None


_UNARY = {
    "ABS": Unary(FLOAT, ("int8", "int32", "int16"), (-1e9, 1e9)),
    "CEIL": Unary(FLOAT),
    "COS": Unary(FLOAT, bounds=(-8, 8)),
    "ELU": Unary(FLOAT, ("int8",)),
    "EXP": Unary(FLOAT, ("int8",), (-100, 8), 8),
    "FLOOR": Unary(FLOAT),
    "GELU": Unary((*FLOAT, *REAL), (), (-100, 100)),
    "HARD_SWISH": Unary(REAL),
    "LEAKY_RELU": Unary(REAL, ("int16",)),
    "LOG": Unary(FLOAT, ("int8",), _POSITIVE, 4),
    "LOGICAL_NOT": Unary(("bool",)),
    "NEG": Unary(FLOAT, ("int32", "int64"), (-1e9, 1e9)),
    "RELU": Unary(REAL, ("int16",)),
    "RELU6": Unary(REAL),
    "RELU_0_TO_1": Unary(REAL),
    "RELU_N1_TO_1": Unary(REAL),
    "ROUND": Unary(FLOAT),
    "RSQRT": Unary((*FLOAT, *FLOAT, "int8"), (), _POSITIVE, 4),
    "SIGN": Unary(FLOAT, ("int32",), (-1e9, 1e9)),
    "SIN": Unary(FLOAT, bounds=(-8, 8)),
    "SQRT": Unary(FLOAT, ("int8",), (0, 1e10), 4),
    "SQUARE": Unary(FLOAT),
    "ZEROS_LIKE": Unary((*FLOAT, *FLOAT, "int32"), ("int64",), (-100, 100)),
}


@recipe(*_UNARY)
def unary(d: Draft, op: str) -> None:
    types, rare, bounds, span = _UNARY[op]
    x = d.source(types, rare=rare, bounds=bounds)
    options: dict[str, Any] = {}
    if op == "LEAKY_RELU":
        options["alpha"] = float(np.float32(d.pick(0.5, 0.1, 0.2, 0.01, 0.0, 1.5, -0.25)))
    if op == "GELU":
        options["approximate"] = d.chance(50)
    y = (
        d.tensor(x.dtype, x.shape, span)
        if span
        else d.rescaled(x, percent=35 if op.startswith("RELU") else 80)
    )
    d.node(op, [x], y, **options)


def fixed_range(x: Tensor, scale: float, offset: int) -> Tensor:
    """The output of an op that dictates its quantisation. `offset` is its zero point as uint8."""
    if x.dtype == "int16":
        return Tensor("int16", x.shape, 2.0**-15)
    if not x.scale:
        return Tensor(x.dtype, x.shape)
    return Tensor(x.dtype, x.shape, scale, offset - 128 * (x.dtype == "int8"))


@recipe("LOGISTIC", "TANH")
def squashing(d: Draft, op: str) -> None:
    x = d.source(rare=["int16"], bounds=_HUGE)
    d.node(op, [x], fixed_range(x, 1 / 128, 128) if op == "TANH" else fixed_range(x, 1 / 256, 0))


def broadcast_from(d: Draft, shape: Shape) -> Shape:
    """A shape that broadcasts to `shape`."""
    kept = shape[d.integer(0, len(shape)) :]
    return tuple(1 if d.chance(35) else size for size in kept)


def _other_shape(d: Draft, x: Tensor, most: int) -> Shape:
    """The shape of a second operand. TFLite's kernel broadcasts up to rank `most`."""
    if x.rank > most or not d.chance(55):
        return x.shape
    if d.chance(25):  # `x` is stretched too
        shape = tuple(d.integer(1, 3) if size == 1 else d.pick(size, 1) for size in x.shape)
        return (2, *shape) if x.rank < most and d.chance(30) else shape
    return broadcast_from(d, x.shape)


def _operands(d: Draft, x: Tensor, most: int, rescale: int) -> tuple[list[Tensor], Shape]:
    """Two operands in either order, at times the same tensor twice, and the result's shape."""
    other = x if d.chance(4) else d.partner(d.rescaled(x, _other_shape(d, x, most), rescale))
    return [other, x] if d.chance(30) else [x, other], np.broadcast_shapes(x.shape, other.shape)


@recipe("ADD", "SUB", "MUL")
def arithmetic(d: Draft, op: str) -> None:
    x = d.source(ANY, rare=["int64", "int16"])
    limited = x.dtype in ("int16", "int64") or (op == "MUL" and OLD_RUNTIME)
    (a, b), shape = _operands(d, x, 4 if limited else 5, 85)
    span = span_of(a) * span_of(b) / d.pick(2, 2, 2, 8, 200) if op == "MUL" else span_of(a) + span_of(b)
    options: dict[str, Any] = {"pot_scale_int16": False} if x.dtype == "int16" and op != "MUL" else {}
    fused = "NONE" if x.dtype in ("int32", "int64") and not d.chance(15) else activation(d)
    d.node(op, [a, b], d.tensor(x.dtype, shape, span), fused_activation_function=fused, **options)


@recipe("MAXIMUM", "MINIMUM")
def extremum(d: Draft, op: str) -> None:
    x = d.source(ANY, rare=["int64", "int16"])
    operands, shape = _operands(d, x, 5, 0)
    d.node(op, operands, d.like(x, shape))


@recipe("SQUARED_DIFFERENCE")
def squared_difference(d: Draft, op: str) -> None:
    x = d.source((*FLOAT, *FLOAT, "int8"), rare=["int32"])
    (a, b), shape = _operands(d, x, 4, 85)
    d.node(op, [a, b], d.tensor(x.dtype, shape, (span_of(a) + span_of(b)) ** 2 / 2))


@recipe("DIV", "FLOOR_DIV", "FLOOR_MOD")
def division(d: Draft, op: str) -> None:
    usual = (*FLOAT, *FLOAT, "int32") if op == "DIV" else ("int32", "float32")
    x = d.source(usual, rare=QUANTIZED if op == "DIV" else [])
    shape = _other_shape(d, x, 5 if op == "DIV" and not x.scale else 4)
    signs = (1, -1) if d.chance(40) else (1,)
    like = d.like(x, shape)._replace(zero_point=128 * (x.dtype == "uint8"))
    power = d.pick(2, 1, 4, 256, -1, -8) if op != "DIV" and x.dtype == "float32" and not d.chance(20) else 0

    def divisors() -> Any:
        if power:
            return np.full(shape, power)
        if x.dtype != "float32":
            steps = d.rng.integers(1, 100 if x.scale else 12, shape)
            return steps * d.rng.choice(signs, shape) + like.zero_point
        return d.rng.integers(2, 40, shape) / d.rng.choice([8, 7]) * d.rng.choice(signs, shape)

    divisor = d.feed(like, divisors, 100 if power else 40 if op == "DIV" else 75)
    options: dict[str, Any] = {"fused_activation_function": activation(d)} if op == "DIV" else {}
    d.node(op, [x, divisor], d.rescaled(x, np.broadcast_shapes(x.shape, shape)), **options)


@recipe("POW")
def power(d: Draft, op: str) -> None:
    dtype = d.dtype(FLOAT, ["int32"])
    whole = dtype == "int32" or d.chance(40)  # only a whole exponent can take a negative base
    x = d.fill(Tensor(dtype, d.shape()), (-4, 4) if whole else (0.1, 6))
    shape = _other_shape(d, x, 4)
    if whole:
        exponent = d.feed(d.like(x, shape), lambda: d.rng.integers(0, 5, shape), 60)
    else:
        exponent = d.fill(d.like(x, shape), (-3, 3), 60)
    d.node(op, [x, exponent], d.like(x, np.broadcast_shapes(x.shape, shape)))


@recipe("PRELU")
def prelu(d: Draft, op: str) -> None:
    x = d.source(ranks=(1, 4))
    shape = broadcast_from(d, x.shape) if d.chance(40) else (1,) * (x.rank - 2) + x.shape[-1:]
    alpha = d.fill(d.tensor(x.dtype, shape, 1.0), constant=85) if x.scale else floats(d, shape, constant=85)
    d.node(op, [x, alpha], d.rescaled(x))


@recipe("ADD_N")
def add_n(d: Draft, op: str) -> None:
    x = d.source(FLOAT, rare=["int32"])
    d.node(op, [x, *(d.partner(d.like(x), 15) for _ in range(d.integer(1, 4)))], d.like(x))


@recipe("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def comparison(d: Draft, op: str) -> None:
    dtype = d.dtype(
        (*REAL, "int32"), ["int64", "bool"] if op.endswith("EQUAL") and len(op) < 10 else ["int64"]
    )

    def operand(shape: Shape, constant: int) -> Tensor:
        # Few values, so that many are equal. TFLite compares to 1/256, which these scales keep exact.
        tensor = d.tensor(dtype, shape)
        if tensor.scale:
            return d.fill(tensor._replace(scale=d.pick(0.5, 0.5, 0.25)), (-1, 1), constant)
        return d.feed(
            tensor, lambda: d.rng.integers(-3, 4, shape) / (2 if dtype == "float32" else 1), constant
        )

    a = operand(d.shape(), 0)
    b = operand(_other_shape(d, a, 4), 30)
    d.node(op, [b, a] if d.chance(30) else [a, b], Tensor("bool", np.broadcast_shapes(a.shape, b.shape)))


@recipe("LOGICAL_AND", "LOGICAL_OR")
def logical(d: Draft, op: str) -> None:
    operands, shape = _operands(d, d.source(["bool"]), 4, 0)
    d.node(op, operands, Tensor("bool", shape))


@recipe("SELECT", "SELECT_V2")
def select(d: Draft, op: str) -> None:
    x = d.source(ANY, (0, 5), ["bool", "int64"])
    mask, other = x.shape, x.shape
    if op == "SELECT_V2" and d.chance(60):
        mask, other = broadcast_from(d, x.shape), broadcast_from(d, x.shape)
    elif op == "SELECT" and d.chance(15):
        mask = x.shape[: d.pick(1, 0)]  # chooses whole rows, or the whole tensor
    choices = [x, d.partner(d.like(x, other))]
    condition = d.fill(Tensor("bool", mask), constant=15)
    d.node(op, [condition, *(choices[::-1] if d.chance(40) else choices)], d.like(x))


_CASTS = [
    ("float32", "int32"),
    ("int32", "float32"),
    ("uint8", "float32"),
    ("uint8", "int32"),
    ("bool", "float32"),
]
_CASTABLE = ("float32", "int32", "uint8", "bool", "int64", "int8", "int16")


@recipe("CAST")
def cast(d: Draft, op: str) -> None:
    source, target = (d.pick(*_CASTABLE), d.pick(*_CASTABLE)) if d.chance(30) else d.pick(*_CASTS)
    # A float out of an integer type's range has no defined cast. Integers wrap.
    bounds = (0 if target == "uint8" else -100, 100) if source == "float32" else (-300, 300)
    x = d.fill(Tensor(source, d.shape()), bounds)
    d.node(op, [x], Tensor(target, x.shape))


@recipe("QUANTIZE")
def quantize(d: Draft, op: str) -> None:
    x = d.source(("float32", *REAL), bounds=(-100, 100))
    dtype = d.dtype(QUANTIZED, [] if x.scale else ["int16"])
    if (
        x.scale and dtype in QUANTIZED and dtype != x.dtype and d.chance(60)
    ):  # only the sign convention changes
        y = Tensor(dtype, x.shape, x.scale, x.zero_point + (128 if dtype == "uint8" else -128))
    else:
        y = d.tensor(dtype, x.shape, span_of(x) if x.scale else None)
    d.node(op, [x], y)


@recipe("DEQUANTIZE")
def dequantize(d: Draft, op: str) -> None:
    if not d.chance(20):
        x = d.source(QUANTIZED, rare=["int16", "float16"])
        d.node(op, [x], Tensor("float32", x.shape))
        return
    shape = d.shape(1, 4)
    if d.chance(50):
        stored = symmetric(d, shape, 2, d.integer(0, len(shape) - 1))
    else:
        stored = d.fill(d.tensor(d.pick("float16", *QUANTIZED), shape), constant=100)
    decoded = Tensor("float32", shape)
    d.node(op, [stored], decoded)
    consume(d, decoded)


def consume(d: Draft, y: Tensor) -> None:
    """Add a node that reads `y`, as real models do with a result that is known ahead of time."""
    if y.dtype in ("float32", "int32"):
        d.node("ADD", [d.fill(d.like(y)), y], d.like(y))
