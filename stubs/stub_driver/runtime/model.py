"""Models: the calls that build one, each with Android's checks."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnapi_py.codes import LATEST_FEATURE_LEVEL, MAX_COPIED_VALUE_SIZE, OperandCode
from nnapi_py.spec import (
    DTYPES,
    OMITTED,
    SCALAR_TYPES,
    Array,
    ChannelScales,
    Extension,
    ModelSpec,
    Operand,
    Operation,
)
from nnapi_py.table import Violation, check_channels, check_inputs_and_outputs, check_operand, check_value
from nnapi_py.table.checks import TYPE_LEVELS

from .. import history, settings, vendor
from ..faults import FilesDenied
from .api import (
    Api,
    Handle,
    Rejected,
    entry,
    read_bytes,
    read_list,
    read_operand,
    read_text,
    require_buffer,
    require_length,
    view,
)
from .call_faults import trigger
from .devices import Device, chosen_devices, is_known
from .memory import Memory


class Model(Handle):
    """A ModelSpec that grows call by call."""

    kind = "Model"
    spec: ModelSpec
    #: Types and operations that a model may hold although the table lacks them. These are NNAPI's OEM codes.
    OPAQUE_TYPES = frozenset({10000, 10001})
    OPAQUE_OPERATIONS = frozenset({10000})

    def __init__(self, api: Api) -> None:
        self.api, self.spec = api, ModelSpec()
        self.table, self._level = vendor.table(api.backend), api.level
        self._state = "open"
        self._needs: set[Handle] = set()
        #: Constants that are still in the client's buffers and memories.
        self._late: dict[int, Array] = {}
        self._roles: dict[int, str] = {}
        self.constant_bytes = 0

    @entry("Model_addOperand")
    def add_operand(self, described: Any) -> None:
        self.require_open()
        operand = self.adopted(read_operand(described))
        if operand.type not in self.OPAQUE_TYPES:
            self._check(len(self.spec.operands), check_operand, operand)
            if self._level < LATEST_FEATURE_LEVEL:
                self._require_level(TYPE_LEVELS.get(operand.type, 1), OperandCode(operand.type).name)
        self.spec.operands.append(operand)

    def adopted(self, operand: Operand) -> Operand:
        """The operand as the model keeps it."""
        return operand

    @entry("Model_setOperandValue", nullable=("buffer",))
    def set_operand_value(self, index: int, buffer: Any, length: int) -> None:
        require_buffer(buffer, length)
        operand = self.operand(index)
        require_length(buffer, length, "the value")
        if not length:
            self._set_value(index, OMITTED)
        elif operand.type in self.OPAQUE_TYPES:
            self._set_value(index, read_bytes(buffer, length))
        else:
            self._check(index, check_value, operand, length)
            if length <= MAX_COPIED_VALUE_SIZE:
                self._set_value(index, _typed(operand, read_bytes(buffer, length)))
            else:
                self._set_value(index, _typed(operand, view(buffer, length)), late=True)

    @entry("Model_setOperandValueFromMemory")
    def set_operand_value_from_memory(self, index: int, memory: Memory, offset: int, length: int) -> None:
        operand = self.operand(index)
        self._check(index, check_value, operand, length)
        memory.check_region(None, offset, length)
        self._set_value(index, _typed(operand, memory.region(offset, length)), late=not memory.is_lasting)
        self.constant_bytes += length if memory.is_lasting else 0
        self._needs.add(memory)

    @entry("Model_setOperandValueFromModel")
    def set_operand_value_from_model(self, index: int, value: Model) -> None:
        self.require_open()
        value.require_finished()
        self.operand(index)
        self._set_value(index, value.spec)
        self._needs |= {value, *value._needs}
        self.constant_bytes += value.constant_bytes

    @entry("Model_setOperandSymmPerChannelQuantParams")
    def set_channels(self, index: int, given: Any) -> None:
        operand = self.operand(index)
        scales = np.array(read_list(given.scales, given.scaleCount, "the list of scales"), np.float32)
        channels = ChannelScales(scales, given.channelDim)
        self._check(index, check_channels, operand, channels)
        self.spec.operands[index] = operand._replace(channels=channels)

    @entry("Model_setOperandExtensionData", nullable=("data",))
    def set_extension_data(self, index: int, data: Any, length: int) -> None:
        require_buffer(data, length)
        self.operand(index)
        raise Rejected("BAD_DATA", f"operand {index} is not of an extension type that takes data")

    @entry("Model_getExtensionOperandType", "Model_getExtensionOperationType")
    def get_extension_type(self, name: Any, code: int, result: Any) -> None:
        result[0] = vendor.extension_code(known_extension(self.api, name, code))

    @entry("Model_addOperation")
    def add_operation(
        self, code: int, input_count: int, inputs: Any, output_count: int, outputs: Any
    ) -> None:
        self.require_open()
        reads = read_list(inputs, input_count, "the list of inputs")
        self.append(
            Operation(vendor.decoded(code), reads, read_list(outputs, output_count, "the list of outputs"))
        )

    def append(self, operation: Operation) -> None:
        """Check an operation and add it."""
        spec = self.spec
        try:
            level = self.table.check_operation(spec.operands, operation, len(spec.operations))
        except Violation:
            if not self.is_opaque(operation):
                raise
        else:
            if level > self._level:
                self._require_level(level, f"this {self.table[operation.code].name}")
        spec.operations.append(operation)

    def is_opaque(self, operation: Operation) -> bool:
        """Whether to let an operation in unchecked, for the devices to refuse."""
        in_range = max((*operation.inputs, *operation.outputs)) < len(self.spec.operands)
        return in_range and operation.code in self.OPAQUE_OPERATIONS

    @entry("Model_identifyInputsAndOutputs")
    def identify(self, input_count: int, inputs: Any, output_count: int, outputs: Any) -> None:
        self.require_open()
        spec = self.spec
        reads = list(read_list(inputs, input_count, "the list of model inputs"))
        writes = list(read_list(outputs, output_count, "the list of model outputs"))
        if max(*reads, *writes) < len(spec.operands):
            # Android gives the operands their roles one by one, and a failure doesn't take those back.
            for role, index in (*(("input", at) for at in reads), *(("output", at) for at in writes)):
                if index in self._roles:
                    raise Rejected("BAD_DATA", f"operand {index} is already a model {self._roles[index]}")
                if spec.operands[index].value is not None:
                    break
                self._roles[index] = role
        check_inputs_and_outputs(ModelSpec(spec.operands, spec.operations, reads, writes))
        spec.inputs, spec.outputs = reads, writes

    @entry("Model_relaxComputationFloat32toFloat16")
    def relax(self, allow: bool) -> None:
        self.require_open()
        self.spec.relaxed = bool(allow)

    @entry("Model_finish")
    def finish(self) -> None:
        self.require_open()
        self._state = "invalid"
        spec = self.spec
        late, self._late = self._late, {}
        for needed in self._needs:
            needed.require_alive("model")
        for index, lent in late.items():
            spec.operands[index] = spec.operands[index]._replace(value=lent.copy())
            self.constant_bytes += lent.nbytes
        identified = {*spec.inputs, *spec.outputs}
        for index, role in self._roles.items():
            if spec.operands[index].value is not None or index not in identified:
                raise Rejected(
                    "BAD_DATA", f"operand {index} was made a model {role}, and then something else"
                )
        self.table.check_finish(spec)
        if self._level < LATEST_FEATURE_LEVEL and all(
            is_known(spec, op, self.table) for op in spec.operations
        ):
            self._require_level(self.table.feature_level(spec), "the model")
        self.mark_finished()

    def mark_finished(self) -> None:
        self._state = "finished"
        history.record_model(self.spec, self.constant_bytes)

    @entry("Model_getSupportedOperationsForDevices")
    def supported_for_devices(self, handles: Any, count: int, supported: Any) -> None:
        if count:
            self.require_finished()
        self.report_support(chosen_devices(self.api, handles, count), supported)

    def report_support(self, devices: list[Device], supported: Any) -> None:
        """Write a flag for each operation: whether any of the devices takes it."""
        if not all(device.is_cpu for device in devices):
            trigger(("support",), self.spec)
        answers = [self.refusals(device, self.spec) for device in devices]
        for position in range(len(self.spec.operations)):
            supported[position] = any(refusals[position] is None for refusals in answers)

    def refusals(self, device: Device, spec: ModelSpec) -> list[str | None]:
        """For each operation of `spec`, this model or its cached form, why the device refuses it."""
        denied = any(isinstance(each.fault, FilesDenied) for each in settings.planted) and not device.is_cpu
        if denied and any(isinstance(needed, Memory) and needed.is_file for needed in self._needs):
            return ["it is denied the file that holds the constants"] * len(spec.operations)
        return device.refusals(spec, self.table)

    def operand(self, index: int) -> Operand:
        """An operand that a call is about to change."""
        self.require_open()
        if not 0 <= index < len(self.spec.operands):
            raise Rejected(
                "BAD_DATA", f"there is no operand {index}; the model has {len(self.spec.operands)}"
            )
        return self.spec.operands[index]

    def require_open(self) -> None:
        if self._state != "open":
            raise Rejected("BAD_STATE", f"the model is {self._state}, so it can't be changed")

    def require_finished(self) -> None:
        if self._state != "finished":
            raise Rejected("BAD_STATE", f"the model is {self._state}; it must be finished first")

    def require_alive(self, user: str) -> None:
        for handle in (self, *self._needs):
            Handle.require_alive(handle, user)

    def _set_value(self, index: int, value: Any, late: bool = False) -> None:
        operands = self.spec.operands
        code, shape, scale, zero_point, _, channels, name = operands[index]
        operands[index] = Operand(code, shape, scale, zero_point, value, channels, name)
        if late and isinstance(value, np.ndarray):
            self._late[index] = value
        elif self._late:
            self._late.pop(index, None)

    def _check(self, index: int, check: Any, *arguments: Any) -> None:
        try:
            check(*arguments)
        except Violation as violation:
            raise violation.at_operand(self.spec.operands, index) from None

    def _require_level(self, level: int, what: str) -> None:
        if level > self._level:
            raise Rejected(
                "BAD_DATA", f"{what} needs feature level {level}, and the runtime has {self._level}"
            )


@entry("Model_create")
def create(api: Api) -> Model:
    return Model(api)


def known_extension(api: Api, name: Any, code: int) -> Extension:
    """A code within an extension that some device has."""
    extension = Extension(read_text(name), code)
    if extension.name not in vendor.extension_names(api.backend):
        raise Rejected("BAD_DATA", f"no device has the extension {extension.name!r}")
    return extension


def _typed(operand: Operand, data: Any) -> Any:
    """A constant's bytes as a number, or as an array that shares them."""
    array = np.frombuffer(data, DTYPES[operand.type])
    return array.item() if operand.type in SCALAR_TYPES else array.reshape(operand.shape)
