"""Turns what a parameter declares (rank, bounds, choices, quantisation) into rules."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..spec import OMITTED, Operand
from .call import Call, Check, Rule, value_of
from .parameters import BOOL8, F16, F32, REQUIRED, Parameter
from .sizes import float32
from .violation import Kind, Stage, either

#: The lower bound of a number that has to be above zero.
ABOVE_ZERO = math.ulp(0.0)
ANY_RANK = 2**32


def constraints_of(parameter: Parameter, slot: int, code: int, output: int) -> Iterator[Rule]:
    """The rules for the operand of type `code` in `slot`. `output` is its index, or negative for an input."""
    if parameter.rank and output < 0:
        yield Rule(_rank(slot, *parameter.rank, parameter.stage), parameter.stage)
    if parameter.bounds:
        yield Rule(_bounds(slot, *parameter.bounds), parameter.stage)
    if parameter.choices:
        yield Rule(_choices(slot, {int(found): found.name for found in parameter.choices}), parameter.stage)
    if parameter.quantization not in (None, REQUIRED) and code not in (F32, F16, BOOL8):
        yield Rule(_quantization(parameter, slot, output), parameter.stage)


def describe_rank(low: int, high: int) -> str:
    """A range of ranks in words."""
    if low == high:
        return str(low)
    if high == ANY_RANK:
        return f"at least {low}"
    return f"at most {high}" if low == 1 else f"{low} to {high}"


def describe_bounds(low: float, high: float) -> str:
    """A range of values in words."""
    if low == ABOVE_ZERO:
        return "above 0"
    return f"at least {low}" if high == math.inf else f"{low} to {high}"


def describe_quantization(scale: float, zero_point: int) -> str:
    """A scale and a zero point in words."""
    return f"scale {scale:.9g} and zero point {zero_point}"


def same_quantization(operand: Operand, scale: float, zero_point: int) -> bool:
    """Whether C sees the operand as having this scale and zero point."""
    same_scale = operand.scale == scale or float32(operand.scale) == float32(scale)
    return same_scale and operand.zero_point == zero_point


def expect_quantization(
    call: Call, where: str | int, operand: Operand, wanted: tuple[float, int], why: str
) -> None:
    """Require a scale and a zero point of the operand that `where` names."""
    if operand[2:4] != wanted and not same_quantization(operand, *wanted):
        found = describe_quantization(operand.scale, operand.zero_point)
        text = f"has {found}; it must have {describe_quantization(*wanted)}{why}"
        raise call.broken(where, Kind.QUANTIZATION, text)


def required_quantization(parameter: Parameter, call: Call, code: int) -> tuple[float, int] | None:
    """The scale and zero point that the parameter must have in this call, if they are fixed."""
    wanted = parameter.quantization
    if isinstance(wanted, str):
        source = call.inputs[call.match.slots[wanted]]
        return source.scale, source.zero_point
    return wanted.get(code) if isinstance(wanted, dict) else None


def _rank(slot: int, low: int, high: int, stage: Stage) -> Check:
    def check(call: Call) -> None:
        operand = call.inputs[slot]
        rank = len(operand.shape)
        if (
            rank
            and not low <= rank <= high
            and (operand.value is not OMITTED or stage is Stage.ADD_OPERATION)
        ):
            text = (
                f"has rank {rank} (shape {list(operand.shape)}); its rank must be {describe_rank(low, high)}"
            )
            raise call.broken(slot, Kind.RANK, text)

    return check


def _bounds(slot: int, low: float, high: float) -> Check:
    def check(call: Call) -> None:
        value = call.inputs[slot].value
        if type(value) is not int:
            value = value_of(call.inputs[slot])
        if value is not None and not low <= value <= high:
            raise call.broken(slot, Kind.VALUE, f"is {value}; it must be {describe_bounds(low, high)}")

    return check


def _choices(slot: int, names: dict[int, str]) -> Check:
    def check(call: Call) -> None:
        value = call.inputs[slot].value
        if type(value) is not int:
            value = value_of(call.inputs[slot])
        if value is not None and value not in names:
            choices = either([f"{number} ({name})" for number, name in names.items()])
            raise call.broken(slot, Kind.VALUE, f"is {value}; it must be {choices}")

    return check


def _quantization(parameter: Parameter, slot: int, output: int) -> Check:
    source = f", as {parameter.quantization} has" if isinstance(parameter.quantization, str) else ""

    def check(call: Call) -> None:
        operand = call.inputs[slot] if output < 0 else call.outputs[output]
        if wanted := required_quantization(parameter, call, operand.type):
            expect_quantization(call, slot, operand, wanted, source)

    return check
