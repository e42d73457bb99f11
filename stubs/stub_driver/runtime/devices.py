"""Devices, and which operations each one takes."""

from __future__ import annotations

from functools import cache, cached_property
from typing import Any

from nnapi_py.codes import FEATURE_LEVEL_CODES, LATEST_FEATURE_LEVEL, DeviceType, OperandCode
from nnapi_py.spec import OMITTED, SCALAR_TYPES, Extension, ModelSpec, Operand, Operation
from nnapi_py.table import OperationTable, byte_size, needs_runtime
from nnapi_py.table.checks import operand_level
from nnapi_py.table.violation import operation_name, type_name

from .. import profiles, settings, vendor
from .api import Api, Handle, Rejected, entry, ffi, read_text, resolve_all

#: Neuron clients look for a device whose name starts like this.
NEURON_NAME = "mtk-mdla"
_CPU = profiles.Device(profiles.CPU_NAME, "CPU", padding=64)
_WEIGHTED = {"CONV_2D", "DEPTHWISE_CONV_2D", "GROUPED_CONV_2D", "TRANSPOSE_CONV_2D", "FULLY_CONNECTED"}


class Device(Handle):
    """A device of one profile. It is never freed, and keeps its behaviour when the profile changes."""

    kind = "Device"

    def __init__(self, api: Api, limits: profiles.Device, version: str) -> None:
        self.api, self.limits = api, limits
        self.is_cpu = limits is _CPU
        self.level = min(api.level, limits.feature_level)
        renamed = api.backend == "neuron" and limits.name == profiles.Device.name
        self.name = NEURON_NAME if renamed else limits.name
        self.version = version
        self._operation_types = dict(limits.operation_types)
        self._strings = ffi.new("char[]", self.name.encode()), ffi.new("char[]", version.encode())

    @entry("Device_getName")
    def get_name(self, name: Any) -> None:
        name[0] = self._strings[0]

    @entry("Device_getVersion", "Device_getDescription")
    def get_version(self, version: Any) -> None:
        version[0] = self._strings[1]

    @entry("Device_getType")
    def get_type(self, device_type: Any) -> None:
        device_type[0] = DeviceType[str(self.limits.type)]

    @entry("Device_getFeatureLevel")
    def get_feature_level(self, level: Any) -> None:
        level[0] = FEATURE_LEVEL_CODES[self.level]

    @entry("Device_wait")
    def wait(self) -> None:
        """A stub device is always ready."""

    @entry("Device_getExtensionSupport")
    def get_extension_support(self, name: Any, supported: Any) -> None:
        supported[0] = not self.is_cpu and read_text(name) in vendor.extension_names(self.api.backend)

    def refusals(self, spec: ModelSpec, table: OperationTable) -> list[str | None]:
        """For each operation, why this device can't run it, or None."""
        if self.level < LATEST_FEATURE_LEVEL and all(is_known(spec, each, table) for each in spec.operations):
            spec = table.for_drivers(spec)
        return [self._refusal(spec, operation, table, spec.relaxed) for operation in spec.operations]

    @cached_property
    def _limits_operands(self) -> bool:
        limits = self.limits
        given = limits.tensor_types, limits.max_rank, limits.max_tensor_bytes
        return given != (None, None, None) or limits.float_needs_relaxed or self.level < LATEST_FEATURE_LEVEL

    def _refusal(
        self, spec: ModelSpec, operation: Operation, table: OperationTable, relaxed: bool
    ) -> str | None:
        code, limits = operation.code, self.limits
        if not is_known(spec, operation, table):
            return f"it doesn't know {operation_name(code)} on these operand types"
        name = table[code].name
        listed = limits.operations is None or name in limits.operations
        if not listed or name in limits.excluded_operations or (self.is_cpu and isinstance(code, Extension)):
            return f"it doesn't take {name}"
        first = type_name(spec.operands[operation.inputs[0]].type)
        if first not in self._operation_types.get(name, [first]):
            return f"it doesn't take {name} on {first}"
        if limits.constant_weights and name in _WEIGHTED:
            weights, bias = (spec.operands[index] for index in operation.inputs[1:3])
            if weights.value is None or bias.value is None:
                return f"it takes {name} only with constant weights and bias"
        if self._limits_operands and not self.is_cpu:
            if (level := table.check_operation(spec.operands, operation)) > self.level:
                return f"this {name} needs feature level {level}, and the device has {self.level}"
            for index in (*operation.inputs, *operation.outputs):
                if reason := self._operand_refusal(spec.operands[index], relaxed):
                    return reason
        if name in ("IF", "WHILE"):
            if self.api.backend == "nnapi" and not self.is_cpu and needs_runtime(spec, operation):
                return "only the runtime can run a WHILE over unknown shapes"
            bodies = [spec.operands[index].value for index in operation.inputs[:3]]
            for body in (body for body in bodies if isinstance(body, ModelSpec)):
                for inner in body.operations:
                    if reason := self._refusal(body, inner, table, relaxed):
                        return reason
        return None

    def _operand_refusal(self, operand: Operand, relaxed: bool) -> str | None:
        limits = self.limits
        if operand.type in SCALAR_TYPES or operand.value is OMITTED:
            return None
        if limits.tensor_types is not None and type_name(operand.type) not in limits.tensor_types:
            return f"it doesn't take {type_name(operand.type)}"
        if limits.float_needs_relaxed and operand.type == OperandCode.TENSOR_FLOAT32 and not relaxed:
            return "it takes TENSOR_FLOAT32 only in a relaxed model"
        if limits.max_rank is not None and len(operand.shape) > limits.max_rank:
            return f"it takes tensors of rank {limits.max_rank} at most"
        if limits.max_tensor_bytes is not None and byte_size(operand) > limits.max_tensor_bytes:
            return f"it takes tensors of {limits.max_tensor_bytes} bytes at most"
        if operand_level(operand) > self.level:
            return f"a tensor of unknown rank needs feature level {operand_level(operand)}"
        return None


def is_known(spec: ModelSpec, operation: Operation, table: OperationTable) -> bool:
    """Whether the table covers the operation. A model may hold others, which no stub device takes."""
    return operation.code in table and all(
        spec.operands[index].type <= OperandCode.MODEL for index in (*operation.inputs, *operation.outputs)
    )


def all_devices(api: Api) -> list[Device]:
    """The devices of the profile in force: its accelerators, and on NNAPI the CPU."""
    return _devices(api, settings.profile.version, tuple(settings.profile.devices))


@cache
def _devices(api: Api, version: str, accelerators: tuple[profiles.Device, ...]) -> list[Device]:
    cpu = [_CPU] if api.backend == "nnapi" else []
    version += f"-level-{api.library_level}" if api.library_level < settings.profile.feature_level else ""
    return [Device(api, limits, version) for limits in (*accelerators, *cpu)]


def chosen_devices(api: Api, handles: Any, count: int) -> list[Device]:
    """The devices in a client's list."""
    devices = resolve_all(api.backend, "Device", handles, count)
    if not devices:
        raise Rejected("BAD_DATA", "the list of devices is empty")
    if len(set(devices)) < count:
        raise Rejected("BAD_DATA", "the list has a device twice")
    return devices


@entry("getDeviceCount")
def get_device_count(api: Api, count: Any) -> None:
    count[0] = len(all_devices(api))


@entry("getDevice")
def get_device(api: Api, index: int) -> Device:
    devices = all_devices(api)
    if index >= len(devices):
        raise Rejected("BAD_DATA", f"there is no device {index}; there are {len(devices)}")
    return devices[index]


@entry("getRuntimeFeatureLevel")
def get_runtime_feature_level(api: Api) -> int:
    return FEATURE_LEVEL_CODES[api.level]
