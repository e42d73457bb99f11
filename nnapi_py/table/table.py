"""A set of operations, and the questions that can be asked of it."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

from ..spec import Array, Extension, ModelSpec, Operand, Operation, Shape
from . import evaluation, models, propagation
from .call import Call
from .definition import Definition
from .match import TypedSignature, find_match
from .violation import Kind, Stage, Violation, operation_name

#: Variadic operations make the number of distinct matches unbounded.
_MAX_MATCHES = 4096
_TYPE = itemgetter(Operand._fields.index("type"))


class OperationTable:
    """Definitions by code. Given a function, it gets them on first use."""

    def __init__(self, definitions: Iterable[Definition] | Callable[[], Iterable[Definition]] = ()) -> None:
        self._source = definitions if callable(definitions) else tuple(definitions)
        self._matches: dict[tuple[Any, ...], TypedSignature] = {}

    @cached_property
    def _definitions(self) -> dict[int | Extension, Definition]:
        source = self._source
        return {definition.code: definition for definition in (source() if callable(source) else source)}

    def __getitem__(self, code: int | Extension) -> Definition:
        return self._definitions[code]

    def __contains__(self, code: object) -> bool:
        return code in self._definitions

    def __iter__(self) -> Iterator[Definition]:
        return iter(self._definitions.values())

    def __len__(self) -> int:
        return len(self._definitions)

    def name_of(self, code: int | Extension) -> str:
        """The name of an operation, whether or not this table has it."""
        definition = self._definitions.get(code)
        return operation_name(code) if definition is None else definition.name

    def extended(self, *definitions: Definition) -> OperationTable:
        """A new table with these definitions added. One with a code already here replaces it."""
        return OperationTable(lambda: (*self, *definitions))

    def bind(self, code: int | Extension, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> Call:
        """The operands by parameter name. Only their number and types are checked."""
        return Call(self._match(code, inputs, outputs), inputs, outputs)

    def output_shapes(
        self,
        code: int | Extension,
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
        *,
        concrete: bool = True,
    ) -> list[Shape]:
        """The outputs' shapes, after checking what compute checks, the declared shapes included.

        A 0 in an input's shape is a real size, or an unknown one if not `concrete`. A size that depends on
        the data, or on a value that isn't given, comes back as declared.
        """
        try:
            return evaluation.shapes_at_compute(self._match(code, inputs, outputs), inputs, outputs, concrete)
        except Violation as violation:
            raise self._named(violation, code) from None

    def infer(
        self,
        code: int | Extension,
        inputs: Sequence[Operand],
        like: Sequence[Operand] = (),
        checked: Container[int] = (),
    ) -> tuple[list[Operand], int]:
        """The outputs for these inputs, and the feature level that a driver needs to take them.

        It checks every rule of every stage that can be decided, and those that only the specification
        states. `like` gives the outputs' number, types and quantisation; its shapes are ignored. `checked`
        has the ids of inputs that equal an earlier call's output, and so are known to be valid operands.
        """
        try:
            match = self._match(code, inputs, like or None)
            if not like and match.definition.like:
                like = match.definition.like(Call(match, inputs, ()))
                match = self._match(code, inputs, like)
            return evaluation.infer(match, inputs, like, checked)
        except Violation as violation:
            raise self._named(violation, code) from None

    def check_operation(
        self, operands: Sequence[Operand], operation: Operation, index: int | None = None
    ) -> int:
        """What `addOperation` checks. Returns the feature level that the operation needs."""
        try:
            for slot, found in enumerate((*operation.inputs, *operation.outputs)):
                if not 0 <= found < len(operands):
                    text = f"there is no such operand; the model has {len(operands)}"
                    raise Violation(text, Kind.GRAPH, Stage.ADD_OPERATION, slot=slot)
            inputs = [operands[found] for found in operation.inputs]
            outputs = [operands[found] for found in operation.outputs]
            return evaluation.level_at_add(self.bind(operation.code, inputs, outputs))
        except Violation as violation:
            raise self._named(violation, operation.code).at_operation(operands, operation, index) from None

    def check_finish(self, spec: ModelSpec) -> list[int]:
        """What `finish` checks. Returns the operations' indexes in an order in which they can run."""
        return models.check_finish(spec)

    def check_model(self, spec: ModelSpec) -> None:
        """Check every call that builds the model, in order, up to and including `finish`."""
        models.check_model(self, spec)

    def check_compute(self, spec: ModelSpec, inputs: Sequence[Array | None] | None = None) -> list[Shape]:
        """Check a finished model as compute would, as far as can be told without running it.

        `inputs` are the execution's, with None for an omitted one. Returns the outputs' shapes.
        """
        return propagation.check_compute(self, spec, inputs)

    def feature_level(self, spec: ModelSpec) -> int:
        """The lowest feature level whose runtime takes the model as built."""
        return models.feature_level(self, spec)

    def for_drivers(self, spec: ModelSpec) -> ModelSpec:
        """The model as the runtime hands it on: without trailing defaults, and without unused operands."""
        return models.for_drivers(self, spec)

    def violation(self, spec: ModelSpec, inputs: Sequence[Array | None] | None = None) -> Violation | None:
        """The first rule that the model breaks: while built, at compute, or else by the specification."""
        try:
            self.check_model(spec)
            self.check_compute(spec, inputs)
            propagation.check_compute(self, spec, inputs, strict=True)
        except Violation as violation:
            return violation
        return None

    def explain(self, spec: ModelSpec, inputs: Sequence[Array | None] | None = None) -> str | None:
        """Why a driver would reject the model, naming operation, operand and rule. None if it is valid."""
        violation = self.violation(spec, inputs)
        return None if violation is None else str(violation)

    def _match(
        self, code: int | Extension, inputs: Sequence[Operand], outputs: Sequence[Operand] | None
    ) -> TypedSignature:
        input_types = (*map(_TYPE, inputs),)
        output_types = None if outputs is None else (*map(_TYPE, outputs),)
        key = (code, input_types, output_types)
        match = self._matches.get(key)
        if match is None:
            if code not in self:
                raise Violation("there is no such operation", Kind.OPERATION, Stage.ADD_OPERATION)
            if len(self._matches) >= _MAX_MATCHES:
                self._matches.clear()
            match = self._matches[key] = find_match(self[code], input_types, output_types)
        return match

    def _named(self, violation: Violation, code: int | Extension) -> Violation:
        violation.operation_name = self.name_of(code)
        return violation
