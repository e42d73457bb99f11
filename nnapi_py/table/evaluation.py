"""Applying an operation's rules to one call."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from ..spec import OMITTED, SCALAR_TYPES, Operand, Shape
from .call import Call, Check, Undecided
from .checks import ZERO_POINTS, check_complete, check_declaration, check_operand
from .constraints import required_quantization
from .match import TypedSignature
from .parameters import REQUIRED
from .sizes import merge_shapes, with_unknowns
from .violation import Kind, Stage, Violation

#: The feature level that introduced unknown ranks, and results of unknown or zero size.
DYNAMIC_SHAPES_LEVEL = 3


def level_at_add(call: Call) -> int:
    """Check what `addOperation` checks, and return the feature level that the call needs."""
    _apply(call.match.rules_at_add, call)
    level = _level(call, call.match.definition.level, call.match.level)
    if any(not found.shape and found.type not in SCALAR_TYPES for found in (*call.inputs, *call.outputs)):
        return max(level, DYNAMIC_SHAPES_LEVEL)
    return level


def shapes_at_compute(
    match: TypedSignature, inputs: Sequence[Operand], outputs: Sequence[Operand], concrete: bool
) -> list[Shape]:
    """Check what compute checks, and return the outputs' shapes."""
    call, ranked = _prepared(match, inputs, outputs, concrete)
    try:
        _apply(match.rules_at_compute, call)
    except Violation as violation:
        violation.stage = Stage.COMPUTE
        raise
    return merge_with_declared(call, _shapes(call) if ranked else [()] * len(outputs))


def merge_with_declared(call: Call, shapes: list[Shape]) -> list[Shape]:
    """Hold the results' shapes against the outputs' declared ones, and fill in their unknown sizes."""
    for index, (output, shape) in enumerate(zip(call.outputs, shapes)):
        slot = len(call.inputs) + index
        if output.value is OMITTED:
            text = "is omitted, but the operation has to write it"
            raise call.broken(slot, Kind.OMITTED, text, call.definition.missing)
        if shape != output.shape:
            merged = merge_shapes(output.shape, shape)
            if merged is None or (shape and merged != shape and _is_empty(call)):
                text = f"is declared with the shape {list(output.shape)}, but the result has {list(shape)}"
                raise call.broken(slot, Kind.SHAPE, text)
            shapes[index] = merged
    return shapes


def infer(
    match: TypedSignature, inputs: Sequence[Operand], like: Sequence[Operand], checked: Container[int]
) -> tuple[list[Operand], int]:
    """Check every rule that can be decided, and return the outputs and the feature level."""
    definition, slot = match.definition, 0
    try:
        for slot in match.tensors:
            if id(operand := inputs[slot]) not in checked:
                check_declaration(operand)
                check_complete(operand)
    except Violation as violation:
        raise _about(match, slot, violation) from None
    call, ranked = _prepared(match, inputs, (), False)
    outputs = [] if like else _default_outputs(call)
    for y in like:
        outputs.append(Operand(y.type, (), y.scale, y.zero_point, channels=y.channels))
    call.outputs = outputs
    _apply(match.rules_at_compute, call)
    level = _level(call, definition.level, match.level)
    if definition.driver_level:
        level = _level(call, definition.driver_level, level)
    for index, shape in enumerate(_shapes(call) if ranked else [()] * len(outputs)):
        code, _, scale, zero_point, _, channels, _ = outputs[index]
        outputs[index] = output = Operand(code, shape, scale, zero_point, channels=channels)
        if level < DYNAMIC_SHAPES_LEVEL and (not shape or 0 in shape):
            level = DYNAMIC_SHAPES_LEVEL
        try:
            check_operand(output)
            check_complete(output)
        except Violation as violation:
            raise _about(match, len(inputs) + index, violation) from None
    _apply(match.rules_documented, call)
    return outputs, level


def _prepared(
    match: TypedSignature, inputs: Sequence[Operand], outputs: Sequence[Operand], concrete: bool
) -> tuple[Call, bool]:
    """The call as rules see it, and whether every rank is known. Omitted and empty inputs fail here."""
    definition = match.definition
    for slot in match.required:
        if inputs[slot].value is OMITTED:
            text = f"{match.label(slot)} is omitted, but it is not optional"
            raise Violation(text, Kind.OMITTED, result=definition.missing, slot=slot)
    ranked = True
    for slot in match.tensors:
        operand = inputs[slot]
        shape = operand.shape
        if (shape and 0 not in shape) or operand.value is OMITTED:
            continue
        if not shape:
            ranked = False
        elif not concrete and match.parameters[slot].optional and not match.variadic:
            # It may yet be omitted at execution, and then its declared shape means nothing.
            inputs, ranked = [*inputs[:slot], operand._replace(shape=()), *inputs[slot + 1 :]], False
        elif not concrete:
            inputs = [*inputs[:slot], with_unknowns(operand), *inputs[slot + 1 :]]
        elif not definition.takes_empty:
            text = f"{match.label(slot)} has the shape {list(operand.shape)}; it must not be empty"
            raise Violation(text, Kind.SHAPE, result=definition.missing, slot=slot)
    return Call(match, inputs, outputs), ranked


def _is_empty(call: Call) -> bool:
    return any(0 in operand.shape and operand.value is not OMITTED for operand in call.inputs)


def _apply(rules: Sequence[tuple[Check, Stage]], call: Call) -> None:
    for check, stage in rules:
        try:
            check(call)
        except Undecided:
            continue
        except Violation as violation:
            violation.stage = stage
            raise


def _shapes(call: Call) -> list[Shape]:
    try:
        shapes = call.match.definition.shape(call)
    except Undecided:
        return [()] * len(call.outputs)
    return [shape if all(shape) else tuple(map(int, shape)) for shape in shapes]


def _level(call: Call, more: Callable[[Call], int] | None, least: int) -> int:
    try:
        return level if more and (level := more(call)) > least else least
    except Undecided:
        return least


def _default_outputs(call: Call) -> list[Operand]:
    return [_default_output(call, index) for index in range(len(call.match.output_types))]


def _default_output(call: Call, index: int) -> Operand:
    """An output with the quantisation that the operation fixes, or else that of its main input."""
    match = call.match
    parameter, code = match.output_parameters[index], match.output_types[index]
    if fixed := required_quantization(parameter, call, code):
        return Operand(code, (), *fixed)
    if code not in ZERO_POINTS:
        return Operand(code)
    if parameter.quantization is REQUIRED or code != match.type:
        text = "needs a scale and a zero point, which the inputs don't determine"
        violation = call.broken(match.input_count + index, Kind.QUANTIZATION, text)
        violation.stage = Stage.ADD_OPERAND
        raise violation
    main = call.inputs[match.leader]
    return Operand(code, (), main.scale, main.zero_point)


def _about(match: TypedSignature, slot: int, violation: Violation) -> Violation:
    return Violation(f"{match.label(slot)}: {violation.rule}", violation.kind, violation.stage, slot=slot)
