"""Profiles: the runtime and the accelerators that the stub shows. None claims to be a real chip."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from nnapi_py.codes import LATEST_FEATURE_LEVEL, DeviceType, OperandCode
from nnapi_py.fields import Checked, duration, flag, member, optional, pairs, sequence, text, whole

from .armnn import OPERATION_TYPES
from .faults import Fault
from .operation_names import operation_name

CPU_NAME = "nnapi-reference"


@dataclass(frozen=True)
class Device(Checked):
    """An accelerator. A limit of None is no limit. Operations and types are given by name.

    operation_types: for some operations, the types that their first input may have.
    constant_weights: convolutions and FULLY_CONNECTED need weights and a bias that are constants.
    ms_per_operation: how long each of its operations sleeps in an execution.
    """

    name: str = "stub-npu"
    type: str | int = "ACCELERATOR"
    feature_level: int = LATEST_FEATURE_LEVEL
    operations: Sequence[str | int] | None = None
    excluded_operations: Sequence[str | int] = ()
    tensor_types: Sequence[str | int] | None = None
    float_needs_relaxed: bool = False
    fp16: bool = False
    max_rank: int | None = None
    max_tensor_bytes: int | None = None
    max_operations: int | None = None
    alignment: int = 64
    padding: int = 1
    operation_types: Mapping[str, Sequence[str | int]] | Sequence[tuple[str, Sequence[str | int]]] = ()
    constant_weights: bool = False
    ms_per_operation: float = 0.0

    CHECKS = {  # noqa: RUF012
        "name": text,
        "type": member(DeviceType),
        "feature_level": whole(1, LATEST_FEATURE_LEVEL),
        "operations": optional(sequence(operation_name)),
        "excluded_operations": sequence(operation_name),
        "tensor_types": optional(sequence(member(OperandCode))),
        "float_needs_relaxed": flag,
        "fp16": flag,
        "max_rank": optional(whole(0)),
        "max_tensor_bytes": optional(whole(0)),
        "max_operations": optional(whole(0)),
        "alignment": whole(1, 1 << 20),
        "padding": whole(1, 1 << 20),
        "operation_types": pairs(operation_name, sequence(member(OperandCode))),
        "constant_weights": flag,
        "ms_per_operation": duration,
    }


@dataclass(frozen=True)
class Profile(Checked):
    """What the stub pretends to be. NNAPI shows `nnapi-reference` after the `devices`.

    neuron_extensions: whether the Neuron library exports the calls for extension operations.
    """

    name: str = "custom"
    feature_level: int = LATEST_FEATURE_LEVEL
    neuron_version: Sequence[int] = (8, 2, 26)
    devices: Sequence[Device] = field(default_factory=lambda: (Device(),))
    faults: Sequence[Fault] = ()
    neuron_extensions: bool = True

    CHECKS = {  # noqa: RUF012
        "name": text,
        "feature_level": whole(1, LATEST_FEATURE_LEVEL),
        "neuron_version": sequence(whole(0, 255)),
        "devices": sequence(Device.instance),
        "faults": sequence(Fault.instance),
        "neuron_extensions": flag,
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.neuron_version) != 3:
            raise ValueError(f"neuron_version is {self.neuron_version}; it must be major, minor and patch")
        names = [CPU_NAME, *(device.name for device in self.devices)]
        if len(set(names)) < len(names):
            raise ValueError(f"devices must have different names, and none may be {CPU_NAME}")

    @cached_property
    def version(self) -> str:
        """The version that its devices report. It changes with everything but the faults."""
        described = repr((self.feature_level, self.neuron_version, self.devices))
        return f"stub-{self.name}-{hashlib.sha256(described.encode()).hexdigest()[:12]}"


_INT8 = "TENSOR_QUANT8_ASYMM", "TENSOR_QUANT8_ASYMM_SIGNED", "TENSOR_QUANT8_SYMM_PER_CHANNEL", "TENSOR_INT32"

PROFILES = {
    profile.name: profile
    for profile in (
        Profile("default"),
        Profile("int8-only", devices=[Device(tensor_types=_INT8)]),
        Profile("armnn", devices=[Device(operations=list(OPERATION_TYPES), operation_types=OPERATION_TYPES)]),
        Profile("constant-weights", devices=[Device(constant_weights=True)]),
        Profile("takes-nothing", devices=[Device(operations=())]),
        Profile("relaxed-only", devices=[Device(float_needs_relaxed=True, fp16=True)]),
        Profile("fp16", devices=[Device(fp16=True)]),
        Profile("ten-operations", devices=[Device(max_operations=10)]),
        Profile("padded", devices=[Device(alignment=128, padding=128)]),
        *(Profile(f"level-{level}", feature_level=level) for level in range(1, LATEST_FEATURE_LEVEL + 1)),
        Profile("neuron-basic", neuron_extensions=False),
        Profile("neuron-7", neuron_version=(7, 3, 15)),
        Profile("neuron-8", neuron_version=(8, 2, 26)),
        Profile("neuron-9", neuron_version=(9, 0, 0)),
    )
}
