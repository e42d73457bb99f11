"""Arithmetic on two or more tensors, with broadcasting."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from nnapi_py.codes import Activation, Op

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering.activation import activate, fuse_code
from ..lowering.broadcast import binary, broadcast_to
from ..lowering.in_float import or_float, picks_elements
from ..lowering.integers import Integers
from ..lowering.quantization import BYTES, require_alike
from ..lowering.quantized_arithmetic import amplified_product, excess, huge_sum, squared_distance, subtracted
from ..lowering.terms import Term, evaluate
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)

#: The exponents for which a chain of products stands in for POW.
_SMALL_POWERS = range(1, 9)
_ON_INTEGERS: dict[Op, Callable[[Integers, Integers], Integers]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.MAXIMUM: Integers.at_least,
    Op.MINIMUM: Integers.at_most,
}


def arithmetic(b: Builder, code: Op, x: Tensor, y: Tensor, activation: str) -> Tensor:
    """The node's output from one of the four operations that can fuse an activation."""
    fused = fuse_code(activation)
    if x.dtype != b.output.dtype:
        raise Unsupported(
            Kind.UNSUPPORTED_OUTPUT_TYPE,
            f"{b.output.name!r} is {b.output.dtype}, but TFLite makes it {x.dtype}",
        )
    if x.dtype == "int32":  # NNAPI fuses nothing into integer arithmetic
        return activate(b, _ON_INTEGERS[code](Integers(b, x), Integers(b, y)).tensor, activation)

    return or_float(b, functools.partial(_fused, b, code, fused), x, y)


def _fused(b: Builder, code: Op, activation: Activation, x: Tensor, y: Tensor, like: Tensor) -> Tensor:
    if code == Op.SUB:
        native = functools.partial(subtracted, b, x, y, activation, like)
    else:
        native = functools.partial(binary, b, code, x, y, activation, like=like)
    if x.dtype not in BYTES or code == Op.DIV:
        return native()
    if code == Op.MUL:
        return b.first(native, lambda: amplified_product(b, x, y, activation, like))
    return b.first(native, lambda: huge_sum(b, code, x, y, activation, like))


@mappings.maps("ADD", version=6, ignores=["pot_scale_int16"])
@mappings.maps("SUB", version=5, ignores=["pot_scale_int16"])
@mappings.maps("MUL", version=8)
def add_sub_or_mul(b: Builder, x: Tensor, y: Tensor, *, fused_activation_function: str) -> Tensor:
    return arithmetic(b, Op[b.node.op], x, y, fused_activation_function)


@mappings.maps("MAXIMUM", "MINIMUM", version=4)
@picks_elements
def extreme(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    require_alike(b, x, y, b.output)
    if x.dtype == "int32":
        return _ON_INTEGERS[Op[b.node.op]](Integers(b, x), Integers(b, y)).tensor
    largest = b.node.op == "MAXIMUM"

    def by_excess() -> Tensor:
        more = excess(b, x, y, x.scale)
        if largest:
            return binary(b, Op.ADD, y, more, Activation.NONE, like=b.output)
        return subtracted(b, x, more, Activation.NONE, b.output)

    def by_opposite() -> Tensor:
        if x.dtype != "float32":
            raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"not every {x.dtype} value has an opposite")
        return (-(-Term(b, x)).combine(Op.MINIMUM if largest else Op.MAXIMUM, -Term(b, y))).tensor

    return b.first(lambda: binary(b, Op[b.node.op], x, y, like=b.output), by_excess, by_opposite)


@mappings.maps("POW")
def power(b: Builder, x: Tensor, exponent: Tensor) -> Tensor:
    def by_products() -> Tensor:
        values = b.value(exponent, "the exponent")
        if not values.size or values.min() != values.max() or values.min() not in _SMALL_POWERS:
            raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, "the exponent is not one small whole number")
        result = evaluate(b, lambda x: functools.reduce(operator.mul, [x] * int(values.min())), x)
        return broadcast_to(b, result, b.output.shape)

    return b.first(lambda: binary(b, Op.POW, x, exponent), by_products)


@mappings.maps("SQUARED_DIFFERENCE", version=2)
def squared_difference(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """An 8-bit one stays in 8 bits, if that is within a step for every pair of inputs."""
    ways = [lambda: evaluate(b, lambda x, y: (x - y).squared(), x, y)]
    return b.first(lambda: squared_distance(b, x, y, b.output), *ways) if x.dtype in BYTES else ways[0]()


@mappings.maps("ADD_N")
def add_n(b: Builder, first: Tensor, *others: Tensor) -> Tensor:
    return evaluate(b, lambda *terms: functools.reduce(operator.add, terms), first, *others)
