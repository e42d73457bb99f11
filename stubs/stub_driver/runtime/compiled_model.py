"""A compiled model: the numpy executor, with the wrong kernels that are planted on its accelerators."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import Array, ModelSpec, Operation
from nnapi_py.table import Call, OperationTable

from .. import settings, vendor
from ..distortions import DISTORTIONS, Distortion, shifted
from ..executor import Executor
from ..faults import Flaky, KernelFault, WrongKernel
from .devices import Device

_runs = itertools.count()


class CompiledModel:
    """`placement` has the device of each operation."""

    def __init__(self, spec: ModelSpec, table: OperationTable, placement: list[Device]) -> None:
        self.spec, self._table, self._placement = spec, table, placement
        self.devices = set(placement)
        self.accelerated = not all(device.is_cpu for device in self.devices)
        #: The seconds that an execution sleeps.
        self.delay = sum(device.limits.ms_per_operation for device in placement) / 1000
        self._fp16 = spec.relaxed and any(device.limits.fp16 for device in self.devices)
        self._kernels = vendor.kernels(placement[0].api.backend)
        self._executors: dict[bool, Executor] = {}

    def executor(self) -> Executor:
        """The executor for the faults that are in force."""
        faulty = bool(settings.planted and self.accelerated and _wrong_kernels())
        if faulty not in self._executors:
            tamper = _Saboteur(self.spec, self._table, self._kernels, self._placement) if faulty else None
            self._executors[faulty] = Executor(
                self.spec, self._table, kernels=self._kernels, fp16=self._fp16, tamper=tamper
            )
        return self._executors[faulty]

    def strikes_output(self, fault: KernelFault, position: int) -> bool:
        """Whether an accelerator writes this model output with the fault's operation."""
        return any(
            self.spec.outputs[position] in operation.outputs
            and not device.is_cpu
            and fault.operation in (None, self._table[operation.code].name)
            for operation, device in zip(self.spec.operations, self._placement)
        )


def _wrong_kernels() -> list[WrongKernel | Flaky]:
    return [each.fault for each in settings.planted if isinstance(each.fault, WrongKernel | Flaky)]


class _Saboteur:
    """Changes the results of operations as the executor makes them. `index` is None inside IF and WHILE."""

    def __init__(
        self, spec: ModelSpec, table: OperationTable, kernels: dict[Any, Any], placement: list[Device]
    ) -> None:
        self._table, self._kernels = table, kernels
        codes = [operation.code for operation in spec.operations]
        #: The operations on accelerators, by index.
        self._codes = {index: code for index, code in enumerate(codes) if not placement[index].is_cpu}
        self._has_bodies = not {Op.IF, Op.WHILE}.isdisjoint(self._codes.values())

    def __call__(self, index: int | None, call: Call, outputs: list[Array]) -> list[Array]:
        if index in self._codes or (index is None and self._has_bodies):
            for fault in _wrong_kernels():
                if distortion := self._distortion(fault, index, call):
                    outputs = self._distorted(distortion, call, outputs)
        return outputs

    def _distortion(self, fault: WrongKernel | Flaky, index: int | None, call: Call) -> Distortion | None:
        if fault.operation not in (None, call.definition.name):
            return None
        if isinstance(fault, Flaky):
            steps = next(_runs) % 64 * 3 + 1
            return Distortion(outputs=lambda call, outputs: [shifted(output, steps) for output in outputs])
        if fault.nth is not None:
            alike = [
                at for at, code in self._codes.items() if not fault.operation or code == call.definition.code
            ]
            if alike[fault.nth - 1 : fault.nth] != [index]:
                return None
        if fault.output_shape not in (None, call.outputs[0].shape) or (fault.when and not fault.when(call)):
            return None
        given = fault.distortion
        return DISTORTIONS[given] if isinstance(given, str) else Distortion(outputs=given)

    def _distorted(self, distortion: Distortion, call: Call, outputs: list[Array]) -> list[Array]:
        if distortion.outputs:
            changed = distortion.outputs(call, outputs)
        else:
            assert distortion.arguments
            inputs = call.definition.arrange(**distortion.arguments(call))
            spec = ModelSpec([*inputs])
            spec.outputs = [
                spec.add(output._replace(shape=(0,) * len(output.shape))) for output in call.outputs
            ]
            spec.operations.append(
                Operation(call.definition.code, tuple(range(len(inputs))), tuple(spec.outputs))
            )
            changed = Executor(spec, self._table, kernels=self._kernels).run([])
        # Wrong arguments may give another shape. A real kernel would still fill the right one.
        return [
            np.resize(new, old.shape).astype(old.dtype) for new, old in zip(changed, outputs, strict=True)
        ]
