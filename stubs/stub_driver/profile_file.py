"""Profiles as JSON."""

from __future__ import annotations

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from nnapi_py.fields import one_of, require

from .faults import KINDS, Fault
from .profiles import PROFILES, Device, Profile

FORMAT_VERSION = 1
MAX_FILE_SIZE = 1 << 20


def load_profile(source: str | os.PathLike[str] | Profile) -> Profile:
    """The profile that `source` stands for: a shipped name, the path of a JSON file, or JSON text."""
    if isinstance(source, Profile):
        return source
    if isinstance(source, str) and source.strip() in PROFILES:
        return PROFILES[source.strip()]
    inline = isinstance(source, str) and source.lstrip().startswith("{")
    label = "the stub profile" if inline else f"the stub profile {os.fspath(source)!r}"
    try:
        return _profile(json.loads(os.fspath(source) if inline else _read(Path(source))))
    except FileNotFoundError:
        raise ValueError(f"{label} is neither a file nor one of {', '.join(PROFILES)}") from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"{label} is not JSON: {error}") from None
    except (OSError, ValueError) as error:
        raise ValueError(f"{label} can't be used: {error}") from None


def dump_profile(profile: Profile) -> str:
    """The profile as JSON text. Faults that hold Python functions have none."""
    return json.dumps({"format": FORMAT_VERSION, **_fields(profile)}, default=_plain)


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def _plain(value: Any) -> dict[str, Any]:
    if callable(value):
        raise ValueError(f"a fault holds the function {value!r}, which can't go to another process")
    kinds = [{"kind": kind} for kind, cls in KINDS.items() if isinstance(value, cls)]
    return (kinds[0] if kinds else {}) | _fields(value)


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_SIZE + 1)
    if len(data) > MAX_FILE_SIZE:
        raise ValueError(f"it is larger than {MAX_FILE_SIZE} bytes")
    return data


def _profile(data: Any) -> Profile:
    given = _object(data)
    version = given.pop("format", None)
    if version != FORMAT_VERSION:
        raise ValueError(f'it must have "format": {FORMAT_VERSION}, and has {json.dumps(version)}')
    base = PROFILES[one_of(given.pop("base"), PROFILES)] if "base" in given else Profile()
    if isinstance(given.get("devices"), list):
        given["devices"] = [Device(**_known(_object(entry), Device)) for entry in given["devices"]]
    if isinstance(given.get("faults"), list):
        given["faults"] = [_fault(_object(entry)) for entry in given["faults"]]
    return dataclasses.replace(base, **_known(given, Profile))


def _fault(given: dict[str, Any]) -> Fault:
    cls = KINDS[one_of(given.pop("kind", "a fault without a kind"), KINDS)]
    return cls(**_known(given, cls))


def _object(data: Any) -> dict[str, Any]:
    return dict(require(data, isinstance(data, dict), "a JSON object"))


def _known(given: dict[str, Any], cls: Any) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(cls)]
    return {one_of(key, names): value for key, value in given.items()}
