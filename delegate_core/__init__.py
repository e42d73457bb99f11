"""TFLite models on NNAPI and Neuron, and the framework for writing any TFLite delegate in Python."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .engine.delegates import NeuronDelegate as NeuronDelegate
    from .engine.delegates import NnapiDelegate as NnapiDelegate
    from .engine.errors import DelegationError as DelegationError
    from .engine.errors import NothingDelegatedWarning as NothingDelegatedWarning
    from .engine.options import NeuronOptions as NeuronOptions
    from .engine.options import NnapiOptions as NnapiOptions
    from .engine.plan import Plan as Plan
    from .engine.report import Report as Report
    from .engine.session import Session as Session
    from .exporting.exporter import export as export
    from .framework import Context as Context
    from .framework import DelegateClosedError as DelegateClosedError
    from .framework import DelegateFlags as DelegateFlags
    from .framework import FP16GraphPartitionHelper as FP16GraphPartitionHelper
    from .framework import GraphPartitionHelper as GraphPartitionHelper
    from .framework import Partition as Partition
    from .framework import Serialization as Serialization
    from .framework import SimpleDelegate as SimpleDelegate
    from .framework import SimpleDelegateKernel as SimpleDelegateKernel
    from .framework import str_fingerprint as str_fingerprint
    from .graph import ModelError as ModelError
    from .mapping.builder import Builder as Builder
    from .mapping.link import OperandMapping as OperandMapping
    from .mapping.refusal import Kind as Kind
    from .mapping.refusal import Unsupported as Unsupported
    from .mapping.registry import Mappings as Mappings
    from .runtimes import MissingRuntimeError as MissingRuntimeError
    from .tools.bench import bench as bench
    from .tools.explain import explain as explain
    from .tools.tune import tune as tune
    from .tools.verify import verify as verify

#: The public names by module. Each is imported on first use, so that a program loads only its own part.
_MODULES = {
    "engine.delegates": ["NeuronDelegate", "NnapiDelegate"],
    "engine.errors": ["DelegationError", "NothingDelegatedWarning"],
    "engine.plan": ["Plan"],
    "engine.options": ["NeuronOptions", "NnapiOptions"],
    "engine.report": ["Report"],
    "engine.session": ["Session"],
    "exporting.exporter": ["export"],
    "framework": [
        "Context",
        "DelegateClosedError",
        "DelegateFlags",
        "FP16GraphPartitionHelper",
        "GraphPartitionHelper",
        "Partition",
        "Serialization",
        "SimpleDelegate",
        "SimpleDelegateKernel",
        "str_fingerprint",
    ],
    "graph": ["ModelError"],
    "mapping.builder": ["Builder"],
    "mapping.link": ["OperandMapping"],
    "mapping.refusal": ["Kind", "Unsupported"],
    "mapping.registry": ["Mappings"],
    "runtimes": ["MissingRuntimeError"],
    "tools.bench": ["bench"],
    "tools.explain": ["explain"],
    "tools.tune": ["tune"],
    "tools.verify": ["verify"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f".{_HOMES[name]}", __name__), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
