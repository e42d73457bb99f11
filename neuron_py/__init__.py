"""Python bindings for MediaTek's Neuron Adapter. Start with `load`.

The classes extend those of `nnapi_py`, and raise its errors.
"""

from nnapi_py import (
    OMITTED,
    ChannelScales,
    ClosedError,
    DriverError,
    DriverLostError,
    Error,
    Extension,
    InputError,
    LoadError,
    MissingFunctionError,
    ModelSpec,
    Op,
    Operand,
    OperandCode,
    Operation,
    Priority,
    dequantize,
    quantize,
    tensor_type,
)

from .codes import CacheFlush, NeuronOp, NeuronOperandCode, OptimizationHint, Preference, Result
from .compilation import Compilation
from .execution import Execution
from .model import Model
from .runtime import Device, Runtime, load
from .stored import RestoreError

__all__ = [
    "OMITTED",
    "CacheFlush",
    "ChannelScales",
    "ClosedError",
    "Compilation",
    "Device",
    "DriverError",
    "DriverLostError",
    "Error",
    "Execution",
    "Extension",
    "InputError",
    "LoadError",
    "MissingFunctionError",
    "Model",
    "ModelSpec",
    "NeuronOp",
    "NeuronOperandCode",
    "Op",
    "Operand",
    "OperandCode",
    "Operation",
    "OptimizationHint",
    "Preference",
    "Priority",
    "RestoreError",
    "Result",
    "Runtime",
    "dequantize",
    "load",
    "quantize",
    "tensor_type",
]
