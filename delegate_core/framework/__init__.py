"""Write a TFLite delegate in Python. docs/writing-a-delegate.md is the guide."""

from delegate_core.framework.compatibility import UnsupportedRuntimeError
from delegate_core.framework.context import Context
from delegate_core.framework.delegate import (
    DelegateClosedError,
    DelegateFlags,
    SimpleDelegate,
    SimpleDelegateKernel,
    bound_array,
)
from delegate_core.framework.fp16 import FP16GraphPartitionHelper
from delegate_core.framework.partition import GraphPartitionHelper, Partition, partition_nodes
from delegate_core.framework.serialization import (
    EntryNotFoundError,
    EntryReadError,
    EntryWriteError,
    Serialization,
    SerializationEntry,
    SerializationError,
    str_fingerprint,
)
from delegate_core.framework.tensor import LiveTensor

__all__ = [
    "Context",
    "DelegateClosedError",
    "DelegateFlags",
    "EntryNotFoundError",
    "EntryReadError",
    "EntryWriteError",
    "FP16GraphPartitionHelper",
    "GraphPartitionHelper",
    "LiveTensor",
    "Partition",
    "Serialization",
    "SerializationEntry",
    "SerializationError",
    "SimpleDelegate",
    "SimpleDelegateKernel",
    "UnsupportedRuntimeError",
    "bound_array",
    "partition_nodes",
    "str_fingerprint",
]
