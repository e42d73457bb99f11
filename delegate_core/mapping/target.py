"""What mappings emit for: an API, a feature level, and a device that may refuse operations."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnapi_py.codes import MAX_COPIED_VALUE_SIZE, OperandCode
from nnapi_py.spec import SCALAR_TYPES, Extension, ModelSpec, Operand

if TYPE_CHECKING:
    from nnapi_py.table import OperationTable

    from .derived import Derived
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
    #: Whether int8 is sent as it is, where the level allows that, and not as uint8.
    signed: bool = True
    #: The lowest level of several devices. Mappings avoid what means something else at that level.
    oldest_level: int | None = None
    #: The operations that the device has refused so far, by `operation_key`. It grows while planning.
    refused: Mapping[Hashable, Refusal] = MappingProxyType({})
    #: What the node in hand must do without: operations by `operation_key`, or all of a kind by name.
    avoided: Mapping[Hashable, Refusal] = MappingProxyType({})
    #: Asks the device whether it takes the one operation of a model. None if there is no device to ask.
    ask: Callable[[ModelSpec], bool] | None = None
    derived: Derived | None = None

    def refusal(
        self, code: int | Extension, inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> Refusal | None:
        """Why this operation can't be used, if the device is known to refuse it or it is to be avoided."""
        if not (self.refused or self.avoided):
            return None
        key = operation_key(code, inputs, outputs)
        return self.refused.get(key) or self.avoided.get(key) or self.avoided.get(self.table.name_of(code))


def operation_key(code: int | Extension, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> Hashable:
    """All that a device's support for an operation can depend on. The values of weights are left out."""
    return code, *map(_operand_key, inputs), *map(_operand_key, outputs)


def operation_keys(spec: ModelSpec) -> list[Hashable]:
    """The `operation_key` of each of a model's operations."""
    keys = [*map(_operand_key, spec.operands)]
    return [(code, *(keys[i] for i in inputs + outputs)) for code, inputs, outputs in spec.operations]


def _operand_key(operand: Operand) -> Hashable:
    value = operand.value
    if isinstance(value, ModelSpec):
        return tuple(operation_keys(value))
    if operand.type in SCALAR_TYPES:
        return operand.type, value
    if isinstance(value, np.ndarray):
        is_parameter = operand.type == OperandCode.TENSOR_INT32 and value.nbytes <= MAX_COPIED_VALUE_SIZE
        value = value.tobytes() if is_parameter and not operand.scale else True
    return operand.storage, value
