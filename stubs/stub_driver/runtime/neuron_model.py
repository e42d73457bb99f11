"""Neuron's models, which hold operand types and operations that NNAPI lacks."""

from __future__ import annotations

from typing import Any

import numpy as np

from neuron_py import table
from neuron_py.codes import NeuronOp, NeuronOperandCode
from nnapi_py.codes import OperandCode
from nnapi_py.spec import Extension, Operand, Operation
from nnapi_py.table import Violation

from .. import vendor
from .api import Api, Rejected, entry, read_list, read_text
from .devices import Device, all_devices, is_known
from .model import Model


class NeuronModel(Model):
    """A type that equals one of NNAPI's is kept as that. Others are held, and not supported."""

    OPAQUE_TYPES = frozenset({10000, *NeuronOperandCode})
    OPAQUE_OPERATIONS = frozenset(NeuronOp)

    def __init__(self, api: Api) -> None:
        super().__init__(api)
        #: The type that the client gave each operand that is kept as another.
        self._given_types: dict[int, int] = {}

    def adopted(self, operand: Operand) -> Operand:
        if operand.type in table.EQUIVALENT_TYPES:
            self._given_types[len(self.spec.operands)] = operand.type
            return operand._replace(type=table.EQUIVALENT_TYPES[operand.type])
        if operand.type > 0xFFFF and vendor.decoded(operand.type) == table.NAME_OPERAND:
            return Operand(OperandCode.TENSOR_QUANT8_ASYMM, operand.shape, scale=1.0)
        return operand

    @entry("NeuronModel_setOperandSymmPerChannelQuantParams")
    def set_symmetric_channels(self, index: int, given: Any) -> None:
        """A bias's scales follow from those of the input and the filter, so they are not kept."""
        is_bias = self._given_types.get(index) == NeuronOperandCode.TENSOR_INT32_SYMM_PER_CHANNEL
        if self.operand(index).type not in self.OPAQUE_TYPES and not is_bias:
            self.set_channels(index, given)

    @entry("NeuronModel_setOperandPerChannelQuantParams")
    def set_asymmetric_channels(self, index: int, given: Any) -> None:
        zero_points = read_list(given.zeroPoints, given.zeroPointCount, "the list of zero points")
        kept = self._given_types.get(index) == NeuronOperandCode.TENSOR_QUANT8_ASYMM_SIGNED_PER_CHANNEL
        if kept and len(zero_points) != given.scaleCount:
            raise Rejected("BAD_DATA", f"operand {index} needs as many zero points as scales")
        if any(zero_points) and not kept and self.operand(index).type not in self.OPAQUE_TYPES:
            raise Rejected("BAD_DATA", f"operand {index} has a symmetric type, so its zero points must be 0")
        self.set_symmetric_channels(index, given)
        if kept and (channels := self.operand(index).channels):
            channels = channels._replace(zero_points=np.array(zero_points, np.int32))
            self.spec.operands[index] = self.operand(index)._replace(channels=channels)

    def append(self, operation: Operation) -> None:
        if operation.code == table.GENERAL_OPERATION:
            value = self.operand(operation.inputs[-1]).value
            name = table.unpack_name(value.tobytes()) if isinstance(value, np.ndarray) else None
            if name is None:
                raise Rejected(
                    "BAD_DATA", "a general operation's last input must be a constant with its name"
                )
            operation = Operation(table.general(name), operation.inputs[:-1], operation.outputs)
        try:
            super().append(operation)
        except Violation as violation:
            # Neuron clients give any int8 tensor with zero point 0 the type QUANT8_SYMM.
            operands = self.spec.operands
            indexes = (index for index in (*operation.inputs, *operation.outputs) if index < len(operands))
            symmetric = {
                i: operands[i] for i in indexes if operands[i].type == OperandCode.TENSOR_QUANT8_SYMM
            }
            for index, operand in symmetric.items():
                operands[index] = operand._replace(type=OperandCode.TENSOR_QUANT8_ASYMM_SIGNED)
            try:
                super().append(operation)
            except Violation:
                for index, operand in symmetric.items():
                    operands[index] = operand
                raise violation from None

    def is_opaque(self, operation: Operation) -> bool:
        if max((*operation.inputs, *operation.outputs)) >= len(self.spec.operands):
            return False
        if operation.code in self.table:
            return not is_known(self.spec, operation, self.table)
        return isinstance(operation.code, Extension) or operation.code in self.OPAQUE_OPERATIONS

    @entry("NeuronModel_addOperationExtension", nullable=("device",))
    def add_named_operation(
        self,
        name: Any,
        maker: Any,
        device: Device | None,
        input_count: int,
        inputs: Any,
        output_count: int,
        outputs: Any,
    ) -> None:
        """The name is that of a definition given to `add_operation`."""
        self.require_open()
        named = (found.code for found in vendor.added_definitions() if found.name == read_text(name))
        code = next(named, Extension(f"{read_text(maker)}.{read_text(name)}"))
        reads = read_list(inputs, input_count, "the list of inputs")
        self.append(Operation(code, reads, read_list(outputs, output_count, "the list of outputs")))

    @entry("NeuronModel_relaxComputationFloat32toFloat16")
    def relax_at_any_time(self, allow: bool) -> None:
        """LiteRT's MediaTek compiler relaxes a model after finishing it."""
        self.spec.relaxed = bool(allow)

    @entry("NeuronModel_getSupportedOperations")
    def get_supported(self, supported: Any, count: int, devices: list[Device] | None = None) -> None:
        self.require_finished()
        if count != len(self.spec.operations):
            raise Rejected("BAD_DATA", f"the model has {len(self.spec.operations)} operations, not {count}")
        self.report_support(devices or all_devices(self.api), supported)

    @entry(
        "NeuronModel_setName",
        "NeuronModel_suppressInputConversion",
        "NeuronModel_suppressOutputConversion",
        "NeuronDebug_setReportPath",
    )
    def set_hint(self, value: Any) -> None:
        """These change nothing on the stub, which never converts a layout."""


entry("NeuronModel_create")(NeuronModel)
