"""The delegates' options. Each field's help text is also what the command line shows."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar

from nnapi_py.codes import LATEST_FEATURE_LEVEL
from nnapi_py.fields import Check, Checked, choice, flag, one_or_more, optional, require, sequence, whole
from nnapi_py.spec import Array

from ..mapping.registry import Mappings

if TYPE_CHECKING:
    from .settings import MadeFor

#: As `driver`, plans for a device that takes all that its feature level allows. Nothing can run.
NO_DRIVER = "none"

_PREFERENCES = {"undefined": -1, "low_power": 0, "fast_single_answer": 1, "sustained_speed": 2}
_NEURON_PREFERENCES = {**_PREFERENCES, "turbo_boost": 3}
_PRIORITIES = {"undefined": -1, "low": 90, "medium": 100, "high": 110}
HINTS = {"none": 0, "low_latency": 1, "deep_fusion": 2, "batch_processing": 4}
_CHECK_MODES = {"none": 0, "per_node": 1, "whole_graph": 2}
_COUNT = whole(0, 2**63)


def _option(default: Any, text: str, choices: Mapping[str, int] | None = None) -> Any:
    return field(default=default, metadata={"help": text, "choices": choices})


def _switch(value: Any) -> bool:
    return flag(bool(value) if value in (0, 1) else value)


def _node(value: Any) -> tuple[int, int]:
    """A node of the primary subgraph by its index, or any as (subgraph, node)."""
    pair = value if isinstance(value, tuple | list) else (0, value)
    return sequence(_COUNT)(require(pair, len(pair) == 2, "a node, or a (subgraph, node) pair"))


def _avoided(value: Any) -> tuple[int, int, str]:
    require(
        value, isinstance(value, tuple | list) and len(value) == 3, "a (subgraph, node, operation) triple"
    )
    *node, operation = value
    return *_node(node), _op(operation)


def _op(value: Any) -> str:
    return require(value, isinstance(value, str), "the name of an op").strip().upper()


def _set_of(check: Check) -> Check:
    return lambda given: frozenset(one_or_more(check)(given))


def _hint_mask(value: Any) -> int:
    if isinstance(value, int):
        return whole(0, sum(HINTS.values()))(value)
    names = value.split(",") if isinstance(value, str) else value
    return sum(HINTS[name] for name in _set_of(choice(HINTS))(names))


@dataclass(frozen=True, kw_only=True)
class Options(Checked):
    """What both delegates take."""

    driver: Any = _option(None, '"stub", the path of a library, or a loaded runtime; default: the system\'s')
    remote: Any = _option(
        None, 'where the driver is: "adb[:SERIAL]", "ssh:HOST" or "local"; default: this process'
    )
    accelerator_name: str | None = _option(None, "the device to use, or several with commas between them")
    allow_fp16: bool = _option(False, "let the driver compute float32 in float16")
    cache_dir: str | os.PathLike[str] | None = _option(
        None, "a folder for compiled models and support queries"
    )
    model_token: str | None = _option(None, "text to add to the cache key")
    max_delegated_partitions: int = _option(0, "keep only this many partitions, the largest; 0 keeps all")
    min_nodes_per_partition: int = _option(0, "leave smaller partitions on the CPU")
    require_full_delegation: bool = _option(False, "fail if any node would stay on the CPU")
    skip_ops: Collection[str] = _option((), "ops to leave on the CPU, such as SOFTMAX")
    skip_nodes: Collection[int | tuple[int, int]] = _option(
        (), "nodes to leave on the CPU: indexes in the primary subgraph, or (subgraph, node) pairs"
    )
    avoid_operations: Collection[tuple[int, int, str]] = _option(
        (),
        "(subgraph, node, operation) for each node that must take a form without that operation, or the CPU",
    )
    feature_level: int | None = _option(None, "emit nothing above this feature level, from 1 to 8")
    max_execution_cache_size: int = _option(4, "how many input shapes each partition stays compiled for")
    measure_timing: bool = _option(False, "record each partition's times in the report")
    before_execution: Callable[[list[Array]], object] | None = _option(
        None, "a function that is given the driver's output buffers before each execution"
    )
    mappings: Mappings | None = _option(None, "the mappings to use; default: the built-in ones")
    model: str | os.PathLike[str] | bytes | None = _option(
        None, "the interpreter's model, as a path or bytes"
    )
    made_for: MadeFor | None = _option(
        None, "the model and driver that settings were made for; any other is refused"
    )

    CHECKS: ClassVar[dict[str, Check]] = {
        **dict.fromkeys(("allow_fp16", "require_full_delegation", "measure_timing"), _switch),
        **dict.fromkeys(
            ("max_delegated_partitions", "min_nodes_per_partition", "max_execution_cache_size"), _COUNT
        ),
        "skip_ops": _set_of(_op),
        "skip_nodes": _set_of(_node),
        "avoid_operations": _set_of(_avoided),
        "feature_level": optional(whole(1, LATEST_FEATURE_LEVEL)),
    }

    def number(self, name: str) -> int | None:
        """The C value of an option with choices, or None if it is left to the driver."""
        number = self.__dataclass_fields__[name].metadata["choices"][getattr(self, name)]
        return None if number < 0 else number

    @property
    def accelerator_names(self) -> list[str]:
        return [name.strip() for name in (self.accelerator_name or "").split(",") if name.strip()]

    @property
    def cache_key(self) -> str:
        """Every option that a driver's answer could depend on, beyond the model that it is given."""
        ours = {option.name for option in fields(Options)}
        return repr([(f.name, getattr(self, f.name)) for f in fields(self) if f.name not in ours])


@dataclass(frozen=True, kw_only=True)
class NnapiOptions(Options):
    """The options of `NnapiDelegate`, under TFLite's names."""

    execution_preference: str | int = _option("undefined", "what to tune compilations for", _PREFERENCES)
    execution_priority: str | int = _option("medium", "priority within the application", _PRIORITIES)
    disallow_nnapi_cpu: bool = _option(True, "use nnapi-reference only if accelerator_name names it")
    use_burst_computation: bool | None = _option(
        None, "run in a burst, which suits rapid invocations; default: at feature levels 5 to 7"
    )
    max_compilation_timeout_duration_ns: int = _option(0, "the time allowed for a compilation; 0 is no limit")
    max_execution_timeout_duration_ns: int = _option(0, "the time allowed for an execution; 0 is no limit")
    max_execution_loop_timeout_duration_ns: int = _option(0, "the time allowed for a WHILE; 0 is NNAPI's 2 s")

    CHECKS: ClassVar[dict[str, Check]] = {
        **Options.CHECKS,
        "execution_preference": choice(_PREFERENCES),
        "execution_priority": choice(_PRIORITIES),
        "disallow_nnapi_cpu": _switch,
        "use_burst_computation": optional(_switch),
        **{
            f"max_{what}_timeout_duration_ns": _COUNT
            for what in ("compilation", "execution", "execution_loop")
        },
    }


@dataclass(frozen=True, kw_only=True)
class NeuronOptions(Options):
    """The options of `NeuronDelegate`, with MediaTek's defaults."""

    execution_preference: str | int = _option(
        "fast_single_answer", "what to tune compilations for", _NEURON_PREFERENCES
    )
    execution_priority: str | int = _option("high", "priority within the application", _PRIORITIES)
    optimization_hint: int | str | Sequence[str] = _option(0, f"a bit mask, or any of {', '.join(HINTS)}")
    use_ahwb: bool = _option(False, "keep inputs and outputs in AHardwareBuffers")
    use_cacheable_buffer: bool = _option(True, "with use_ahwb, let the CPU cache those buffers")
    compile_options: str = _option("", "flags for Neuron's compiler")
    operation_check_mode: str | int = _option(
        "none", "when to ask what the driver supports; none asks only after a failure", _CHECK_MODES
    )
    inference_deadline_ms: int = _option(0, "the deadline of an execution; 0 is none")
    inference_abort_time_ms: int = _option(0, "when to abort an execution; 0 is never")

    CHECKS: ClassVar[dict[str, Check]] = {
        **Options.CHECKS,
        "execution_preference": choice(_NEURON_PREFERENCES),
        "execution_priority": choice(_PRIORITIES),
        "optimization_hint": _hint_mask,
        **dict.fromkeys(("use_ahwb", "use_cacheable_buffer"), _switch),
        "operation_check_mode": choice(_CHECK_MODES),
        **dict.fromkeys(("inference_deadline_ms", "inference_abort_time_ms"), whole(0, 2**16 - 1)),
    }
