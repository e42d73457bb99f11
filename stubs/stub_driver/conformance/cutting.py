"""Part of a case's graph, as a case of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nnapi_py.spec import Array, ModelSpec, Operation

from .case import Case


def cut(case: Case, positions: Sequence[int], values: Mapping[int, Array]) -> Case:
    """The case with only these operations. What they read from the others becomes an input.

    `values` has the contents of the inputs and results, by operand, as `reference.every_value` gives them.
    """
    spec = case.spec
    operations = [spec.operations[position] for position in positions]
    read = {index for operation in operations for index in operation.inputs}
    written = [index for operation in operations for index in operation.outputs]
    moved = {index: at for at, index in enumerate(sorted({*read, *written}))}
    inputs = [index for index in moved if index in values and index not in written]
    smaller = ModelSpec(
        [spec.operands[index] for index in moved],
        [Operation(code, *(tuple(moved[i] for i in side) for side in sides)) for code, *sides in operations],
        [moved[index] for index in inputs],
        [moved[index] for index in written if index in spec.outputs or index not in read],
        spec.relaxed,
    )
    alternatives = {
        moved[index]: other for index, other in (case.alternatives or {}).items() if index in moved
    }
    return replace(case, spec=smaller, inputs=tuple(values[i] for i in inputs), alternatives=alternatives)
