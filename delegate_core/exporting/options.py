"""Prints a delegate's options as a `plan_options`."""

from __future__ import annotations

import os

from nnapi_py.c_source import string_literal
from nnapi_py.c_source.literals import list_literal
from nnapi_py.codes import FEATURE_LEVEL_CODES

from ..engine.options import NeuronOptions, NnapiOptions, Options
from ..engine.plan import Plan


def options_literal(options: Options, plan: Plan) -> str:
    """The options that count at run time. The others have already shaped the plan."""
    names = options.accelerator_names
    cache_dir = os.fsencode(os.path.expanduser(options.cache_dir or ""))
    fields: dict[str, object] = {
        "feature_level": FEATURE_LEVEL_CODES[plan.feature_level],
        "device_count": len(names),
        "devices": list_literal("char *const", map(string_literal, names)),
        "cache_dir": _text(cache_dir),
        "require_delegation": int(options.require_full_delegation),
        "preference": _or_default(options.number("execution_preference")),
        "priority": _or_default(options.number("execution_priority")),
    }
    if isinstance(options, NnapiOptions):
        fields |= {
            "may_use_cpu": int(not options.disallow_nnapi_cpu),
            "burst": _or_default(options.use_burst_computation),
            "compilation_timeout_ns": f"{options.max_compilation_timeout_duration_ns}u",
            "execution_timeout_ns": f"{options.max_execution_timeout_duration_ns}u",
            "loop_timeout_ns": f"{options.max_execution_loop_timeout_duration_ns}u",
        }
    elif isinstance(options, NeuronOptions):
        fields |= {
            "compile_options": _text(options.compile_options),
            "optimization_hint": options.optimization_hint,
            "device_memory": int(options.use_ahwb),
            "cacheable": int(options.use_cacheable_buffer),
            "deadline_ms": options.inference_deadline_ms,
            "abort_time_ms": options.inference_abort_time_ms,
        }
    return "{\n" + "".join(f"    .{name} = {value},\n" for name, value in fields.items()) + "  }"


def _text(text: str | bytes) -> str:
    return string_literal(text) if text else "NULL"


def _or_default(number: int | None) -> int:
    return -1 if number is None else int(number)
