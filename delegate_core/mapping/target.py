"""What mappings emit for: an API, a feature level, and a device that may refuse operations."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnapi_py.codes import MAX_COPIED_VALUE_SIZE, OperandCode
from nnapi_py.spec import SCALAR_TYPES, Extension, ModelSpec, Operand

if TYPE_CHECKING:
    from nnapi_py.table import OperationTable

    from .refusal import Refusal


class Target(NamedTuple):
    """What mappings emit for."""

    backend: str
    level: int
    table: OperationTable
    #: Whether float32 may be computed in float16.
    relaxed: bool = False
    #: Whether Android's own CPU kernels may run the operations, so that their known faults matter.
    android_cpu: bool = False
    #: The operations that the device has refused so far, by `operation_key`. It grows while planning.
    refused: Mapping[Hashable, Refusal] = MappingProxyType({})

    def refusal(
        self, code: int | Extension, inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> Refusal | None:
        """Why the device refuses this operation, if it is known to."""
        return self.refused.get(operation_key(code, inputs, outputs)) if self.refused else None


def operation_key(code: int | Extension, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> Hashable:
    """All that a device's support for an operation can depend on. The values of weights are left out."""
    return code, *map(_operand_key, inputs), *map(_operand_key, outputs)


def _operand_key(operand: Operand) -> Hashable:
    value = operand.value
    if isinstance(value, ModelSpec):
        operands = value.operands
        return tuple(
            operation_key(code, [operands[i] for i in inputs], [operands[i] for i in outputs])
            for code, inputs, outputs in value.operations
        )
    if operand.type in SCALAR_TYPES:
        return operand.type, value
    if isinstance(value, np.ndarray):
        is_parameter = operand.type == OperandCode.TENSOR_INT32 and value.nbytes <= MAX_COPIED_VALUE_SIZE
        value = value.tobytes() if is_parameter and not operand.scale else True
    return operand.storage, value
