"""Python bindings for Android's Neural Networks API. Start with `load`."""

from .binding import Binding
from .codes import Activation, DeviceType, Duration, Op, OperandCode, Padding, Preference, Priority, Result
from .compilation import Compilation
from .device import Device
from .errors import (
    BadDataError,
    BadStateError,
    BadVersionError,
    ClosedError,
    DeadObjectError,
    DriverError,
    Error,
    ForkError,
    IncompleteError,
    InputError,
    LoadError,
    MissedDeadlineError,
    MissingFunctionError,
    OpFailedError,
    OutOfMemoryError,
    OutputInsufficientSizeError,
    ResourceExhaustedError,
    UnavailableDeviceError,
    UnexpectedNullError,
    UnmappableError,
)
from .execution import Burst, Event, Execution
from .loader import StubWarning
from .lost import DriverLostError
from .memory import Memory, MemoryDesc
from .model import Model, Tensor
from .operands import tensor_type
from .quantization import dequantize, quantize
from .runtime import Runtime, load
from .spec import OMITTED, ChannelScales, Extension, ModelSpec, Operand, Operation

__all__ = [
    "OMITTED",
    "Activation",
    "BadDataError",
    "BadStateError",
    "BadVersionError",
    "Binding",
    "Burst",
    "ChannelScales",
    "ClosedError",
    "Compilation",
    "DeadObjectError",
    "Device",
    "DeviceType",
    "DriverError",
    "DriverLostError",
    "Duration",
    "Error",
    "Event",
    "Execution",
    "Extension",
    "ForkError",
    "IncompleteError",
    "InputError",
    "LoadError",
    "Memory",
    "MemoryDesc",
    "MissedDeadlineError",
    "MissingFunctionError",
    "Model",
    "ModelSpec",
    "Op",
    "OpFailedError",
    "Operand",
    "OperandCode",
    "Operation",
    "OutOfMemoryError",
    "OutputInsufficientSizeError",
    "Padding",
    "Preference",
    "Priority",
    "ResourceExhaustedError",
    "Result",
    "Runtime",
    "StubWarning",
    "Tensor",
    "UnavailableDeviceError",
    "UnexpectedNullError",
    "UnmappableError",
    "dequantize",
    "load",
    "quantize",
    "tensor_type",
]
