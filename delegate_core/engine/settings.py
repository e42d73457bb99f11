"""Settings files: a delegate's options as the JSON of TFLite's `TFLiteSettings`.

What that schema has no field for goes under the key "nnapi_py", with the model and driver it is for.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from nnapi_py import Runtime

SettingsSource: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any]"

FORMAT = 1
_OURS = "nnapi_py"
_SECTIONS = {"nnapi": "nnapi_settings", "neuron": "mtk_neuron_settings"}
_DELEGATES = {"nnapi": "NNAPI", "neuron": "MTK_NEURON"}
_OUR_OPTIONS = "skip_ops", "skip_nodes", "avoid_operations", "min_nodes_per_partition", "feature_level"
#: Keys that only a whole `TFLiteSettings` has. Without any, a document is taken as one backend's section.
_TOP_LEVEL = {
    *_SECTIONS.values(),
    *(_OURS, "delegate", "max_delegated_partitions"),
    *("stable_delegate_loader_settings", "compilation_caching_settings"),
}
#: FlatBuffers' JSON also allows comments, names without quotes and trailing commas.
_LOOSE = re.compile(
    r'("(?:\\.|[^"\\])*"|\b(?:true|false|null)\b)|\b([A-Za-z_]\w*)|//.*|/\*[\s\S]*?\*/|,(?=\s*[]}])'
)


class MadeFor(NamedTuple):
    """What settings were made for: the SHA-256 of a model, and a `driver_version`."""

    model: str
    driver: str

    @classmethod
    def of(cls, model: Any, runtime: Runtime) -> MadeFor:
        """For a model's bytes and a loaded driver."""
        return cls(hashlib.sha256(model).hexdigest(), driver_version(runtime))

    def check_driver(self, runtime: Runtime | None) -> None:
        """Raise ValueError for another driver or version. Planning with no driver is let through."""
        if runtime is not None and (present := driver_version(runtime)) != self.driver:
            raise ValueError(
                f"the settings were made for the driver {self.driver!r}, and this is {present!r}; "
                "make new ones with `nnapi tune`"
            )

    def check_model(self, model: Any) -> None:
        """Raise ValueError unless `model` is the bytes of the model that the settings were made for."""
        if hashlib.sha256(model).hexdigest() != self.model:
            raise ValueError("the settings were made for another model; make new ones with `nnapi tune`")


def driver_version(runtime: Runtime) -> str:
    """The version of a library and of each of its devices, as one line."""
    has_versions = runtime.has("Device_getVersion")
    devices = (
        f"{device.name} {device.version}" if has_versions else device.name for device in runtime.devices
    )
    return ", ".join([runtime.version, *devices])


class _Field(NamedTuple):
    """A field of the schema, and how its value becomes the delegate's `option`."""

    option: str
    #: For an enumeration: the option's values in the schema's order, under the schema's names.
    choices: Mapping[str, str] | None = None
    #: For a list: the text between its items in the option, or "" if the option is a list too.
    separator: str | None = None
    negated: bool = False


def _named(prefix: str, *choices: str) -> dict[str, str]:
    return {prefix + choice.upper(): choice for choice in choices}


_PREFERENCES = "low_power", "fast_single_answer", "sustained_speed"
_PRIORITIES = "undefined", "low", "medium", "high"
_HINTS = "none", "low_latency", "deep_fusion", "batch_processing"
_CHECK_MODES = {
    "NO_OPERATION_CHECK": "none",
    "PER_NODE_OPERATION_CHECK": "per_node",
    "PRE_OPERATION_CHECK": "whole_graph",
}
_FIELDS = {
    "nnapi": {
        "accelerator_name": _Field("accelerator_name"),
        "execution_preference": _Field(
            "execution_preference", _named("", "undefined") | _named("NNAPI_", *_PREFERENCES)
        ),
        "execution_priority": _Field("execution_priority", _named("NNAPI_PRIORITY_", *_PRIORITIES)),
        "allow_nnapi_cpu_on_android_10_plus": _Field("disallow_nnapi_cpu", negated=True),
        "allow_fp16_precision_for_fp32": _Field("allow_fp16"),
        "use_burst_computation": _Field("use_burst_computation"),
        "cache_directory": _Field("cache_dir"),
        "model_token": _Field("model_token"),
    },
    "neuron": {
        "accelerator_names": _Field("accelerator_name", separator=","),
        "execution_preference": _Field(
            "execution_preference", _named("PREFERENCE_", "undefined", *_PREFERENCES, "turbo_boost")
        ),
        "execution_priority": _Field("execution_priority", _named("PRIORITY_", *_PRIORITIES)),
        "optimization_hints": _Field("optimization_hint", _named("OPTIMIZATION_", *_HINTS), separator=""),
        "operation_check_mode": _Field("operation_check_mode", _CHECK_MODES),
        "allow_fp16_precision_for_fp32": _Field("allow_fp16"),
        "compile_options": _Field("compile_options", separator=" "),
        **{
            name: _Field(name)
            for name in (
                "use_ahwb",
                "use_cacheable_buffer",
                "inference_deadline_ms",
                "inference_abort_time_ms",
            )
        },
    },
}
#: Fields of the schema that have no option here, and why.
_UNREAD = {
    "neuron_config_path": "its format is not public",
    "no_of_nnapi_instances_to_cache": "a delegate keeps what it has compiled",
    "allow_dynamic_dimensions": "inputs can always be resized",
    "fallback_settings": "a node that fails to compile always stays on the CPU",
    "support_library_handle": "name the support library as the driver",
}
#: Neuron's schema numbers priorities as its C API does.
_PRIORITY_NUMBERS = {90: "low", 100: "medium", 110: "high"}


def read_settings(source: SettingsSource, backend: str) -> tuple[dict[str, Any], MadeFor | None]:
    """The options of a backend's delegate, and what they were made for, from a file or its parsed content."""
    document, section = _document(source), _SECTIONS[backend]
    if _TOP_LEVEL.isdisjoint(document):
        document = {section: document}
    if (other := settings_backend(document)) not in (None, backend):
        raise ValueError(f"the settings are for the {other} backend, not for {backend}")
    caching = _object(document, "compilation_caching_settings")
    options = {name: caching[name] for name in ("cache_dir", "model_token") if name in caching}
    if "max_delegated_partitions" in document:
        options["max_delegated_partitions"] = _scalar(document["max_delegated_partitions"])
    for name, value in _object(document, section).items():
        if field := _FIELDS[backend].get(name):
            if (found := _read_field(name, field, value)) != "undefined":
                options[field.option] = found
        elif name in _UNREAD:
            warnings.warn(f"{name} is not read: {_UNREAD[name]}", stacklevel=3)
        else:
            raise ValueError(f"{section} has no setting {name!r}; it has {', '.join(_FIELDS[backend])}")
    ours, made_for = _read_ours(_object(document, _OURS)) if _OURS in document else ({}, None)
    return options | ours, made_for


def settings_backend(source: SettingsSource) -> str | None:
    """The backend that settings are for, or None if they don't say or would do for both."""
    document = _document(source)
    named = [backend for backend, name in _DELEGATES.items() if document.get("delegate") == name]
    found = named or [backend for backend, section in _SECTIONS.items() if section in document]
    return found[0] if len(found) == 1 else None


def settings_document(options: Mapping[str, Any], backend: str, made_for: MadeFor) -> dict[str, Any]:
    """The JSON data from which `read_settings` gives these options back. Choices must be given by name."""
    fields = {field.option: (name, field) for name, field in _FIELDS[backend].items()}
    section: dict[str, Any] = {}
    ours: dict[str, Any] = {"format": FORMAT, "made_for": made_for._asdict()}
    document = {"delegate": _DELEGATES[backend], _SECTIONS[backend]: section, _OURS: ours}
    for option, value in options.items():
        if option in fields:
            section[fields[option][0]] = _write_field(fields[option][1], value)
        elif option == "max_delegated_partitions":
            document[option] = value
        elif option in _OUR_OPTIONS:
            ours[option] = value if isinstance(value, int) else json.loads(json.dumps(sorted(value)))
        else:
            raise ValueError(f"a settings file has no place for the option {option}")
    return document


def storable_options(backend: str) -> list[str]:
    """The options that `settings_document` can write, but for those that name this machine's folders."""
    own = (field.option for field in _FIELDS[backend].values() if field.option != "cache_dir")
    return [*own, "max_delegated_partitions", *_OUR_OPTIONS]


def _document(source: SettingsSource) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        return source
    try:
        data = Path(source).read_bytes()
        text = data.decode(json.detect_encoding(data))
        found = json.loads(_LOOSE.sub(lambda match: match[1] or (f'"{match[2]}"' if match[2] else ""), text))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{source} is not a JSON settings file: {error}") from None
    if not isinstance(found, Mapping):
        raise ValueError(f"the settings in {source} are not a JSON object")
    return found


def _object(document: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    found = document.get(key, {})
    if not isinstance(found, Mapping):
        raise ValueError(f"{key} in the settings is not a JSON object")
    return found


def _read_ours(ours: Mapping[str, Any]) -> tuple[dict[str, Any], MadeFor | None]:
    if ours.get("format") != FORMAT:
        raise ValueError(f"the settings have format {ours.get('format')!r}, and this version reads {FORMAT}")
    for name in ours.keys() - {"format", "made_for", *_OUR_OPTIONS}:
        raise ValueError(f"{_OURS} has no setting {name!r}; it has {', '.join(_OUR_OPTIONS)}")
    options = {name: ours[name] for name in _OUR_OPTIONS if name in ours}
    if "made_for" not in ours:
        return options, None
    made_for = _object(ours, "made_for")
    if made_for.keys() != set(MadeFor._fields):
        raise ValueError("made_for in the settings must have a model and a driver")
    return options, MadeFor(**made_for)


def _read_field(name: str, field: _Field, value: Any) -> Any:
    if field.separator is not None:
        items = [_read_field(name, field._replace(separator=None), item) for item in _as_list(value)]
        return field.separator.join(map(str, items)) if field.separator else items
    if field.choices is None:
        is_text = field.option in ("accelerator_name", "cache_dir", "model_token", "compile_options")
        found = str(value) if is_text else _scalar(value)
        return not found if field.negated and found in (True, False) else found
    for number, (spelling, choice) in enumerate(field.choices.items()):
        if value in (number, spelling, choice) or (value, choice) in _PRIORITY_NUMBERS.items():
            return choice
    raise ValueError(f"{name} is {value!r}, which is not one of {', '.join(field.choices)}")


def _write_field(field: _Field, value: Any) -> Any:
    if field.choices is None:
        return value.split(field.separator) if field.separator else not value if field.negated else value
    spellings = {choice: spelling for spelling, choice in field.choices.items()}
    if field.separator is None:
        return spellings[value]
    return [spellings[hint] for bit, hint in enumerate(_HINTS[1:]) if value >> bit & 1]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _scalar(value: Any) -> Any:
    """FlatBuffers' JSON allows quotes around a number or a bool. Tools may write a whole number as 25.0."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = json.loads(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value
