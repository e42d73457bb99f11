"""Choosing the signature that fits some operand types, and all that follows from types alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..spec import SCALAR_TYPES
from .arguments import constant
from .call import Call, Check, Rule
from .checks import TYPE_LEVELS
from .constraints import constraints_of
from .definition import Definition
from .parameters import MAIN, REQUIRED, Parameter, Signature, spread
from .violation import Kind, Stage, Violation, either, type_name

Codes = tuple[int, ...]

#: Parameters named like one of these are reached as `call[name]` only.
_RESERVED = frozenset(dir(Call))


class TypedSignature:
    """A signature with its operand types settled. Tables keep these, so each is worked out once."""

    def __init__(self, definition: Definition, signature: Signature, inputs: Codes, outputs: Codes | None):
        self.definition, self.signature = definition, signature
        self.input_count = len(inputs)
        output_count = len(signature.outputs if outputs is None else outputs)
        self.output_parameters = spread(signature.outputs, output_count) or []
        self.parameters = (spread(signature.inputs, len(inputs)) or []) + self.output_parameters
        self.slots = {p.name: slot for slot, p in reversed(list(enumerate(self.parameters)))}
        self.leader = next(
            (slot for slot, p in enumerate(self.parameters[: len(inputs)]) if p.types is MAIN), 0
        )
        self.type = inputs[self.leader]
        self._check_types((*inputs, *(outputs or ())))
        self.output_types = outputs or tuple(p.allowed(self.type)[0] for p in self.output_parameters)
        types = (*inputs, *self.output_types)
        self.level = max(
            signature.level, definition.types[self.type], *(TYPE_LEVELS.get(t, 1) for t in types)
        )
        self.tensors = [slot for slot, code in enumerate(inputs) if code not in SCALAR_TYPES]
        self.required = [slot for slot in range(len(inputs)) if not self.parameters[slot].optional]
        self._name_inputs()
        rules = [*self._constraints(types), *definition.rules]

        def at(stage: Stage) -> list[tuple[Check, Stage]]:  # plain tuples unpack faster than a Rule
            return [(found.check, stage) for found in rules if found.stage is stage]

        self.rules_at_add = at(Stage.ADD_OPERATION)
        self.rules_at_compute = self.rules_at_add + at(Stage.COMPUTE)
        self.rules_documented = at(Stage.COMPILATION)

    def label(self, slot: int) -> str:
        """How messages name the operand in a slot."""
        parameter = self.parameters[slot]
        index = f"[{slot - self.slots[parameter.name]}]" if parameter.variadic else ""
        return ("output " if slot >= self.input_count else "") + parameter.name + index

    def _check_types(self, types: Codes) -> None:
        if self.type not in self.definition.types:
            raise self._wrong_type(self.leader, self.type, tuple(self.definition.types), "")
        for slot, (parameter, code) in enumerate(zip(self.parameters, types)):
            if code not in (allowed := parameter.allowed(self.type)):
                fixed = isinstance(parameter.types, (int, tuple))
                reason = "" if fixed else f" when {self.label(self.leader)} is {type_name(self.type)}"
                raise self._wrong_type(slot, code, allowed, reason)

    def _wrong_type(self, slot: int, code: int, allowed: Codes, reason: str) -> Violation:
        names = either([type_name(choice) for choice in allowed])
        text = f"{self.label(slot)} is {type_name(code)}; it must be {names}{reason}"
        return Violation(text, Kind.TYPE, Stage.ADD_OPERATION, slot=slot)

    def _name_inputs(self) -> None:
        self.variadic = any(parameter.variadic for parameter in self.signature.inputs)
        self.positions: dict[str, int | slice] = {}
        start = 0
        for parameter in self.signature.inputs:
            count = self.input_count - len(self.signature.inputs) + 1 if parameter.variadic else 1
            self.positions[parameter.name] = slice(start, start + count) if parameter.variadic else start
            start += count
        others = [p for name, p in self.definition.parameters.items() if name not in self.positions]
        defaulted = [parameter for parameter in others if parameter.default is not REQUIRED]
        names = [*self.positions, *(parameter.name for parameter in defaulted)]
        self.attribute_of = {name: f"{name}_" if name in _RESERVED else name for name in names}
        self.places = [(self.attribute_of[name], place) for name, place in self.positions.items()]
        #: A call's attributes before its inputs are filled in. Those that the signature lacks are constants.
        self.defaults: dict[str, Any] = dict.fromkeys(self.attribute_of.values()) | {
            self.attribute_of[p.name]: constant(p, p.default, self.type) for p in defaulted
        }

    def _constraints(self, types: Codes) -> Iterator[Rule]:
        for slot, (parameter, code) in enumerate(zip(self.parameters, types)):
            yield from constraints_of(parameter, slot, code, slot - self.input_count)


def find_match(definition: Definition, inputs: Codes, outputs: Codes | None) -> TypedSignature:
    """The first signature that takes these types. With `outputs` None, any outputs will do."""
    forms = [form for form in definition.signatures if spread(form.inputs, len(inputs))]
    if not forms:
        raise _wrong_count("inputs", len(inputs), [form.inputs for form in definition.signatures])
    fitting = [form for form in forms if outputs is None or spread(form.outputs, len(outputs))]
    if not fitting:
        raise _wrong_count("outputs", len(outputs or ()), [form.outputs for form in forms])
    failures = []
    for form in fitting:
        try:
            return TypedSignature(definition, form, inputs, outputs)
        except Violation as violation:
            failures.append(violation)
    raise max(failures, key=lambda violation: violation.slot or 0)


def _wrong_count(side: str, count: int, forms: Sequence[Sequence[Parameter]]) -> Violation:
    first = forms[0]
    if any(parameter.variadic for parameter in first):
        wanted = f"at least {sum(not (p.variadic and p.optional) for p in first)}"
    else:
        wanted = either(sorted({len(form) for form in forms}))
    nearest = min(forms, key=lambda form: abs(len(form) - count))
    names = ", ".join(parameter.name for parameter in nearest)
    text = f"the number of {side} is {count}; it must be {wanted} (as in: {names})"
    return Violation(text, Kind.COUNT, Stage.ADD_OPERATION)
