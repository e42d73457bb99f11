"""The check for a field of a profile or fault that names an operation."""

from __future__ import annotations

from typing import Any

from nnapi_py.fields import one_of
from nnapi_py.spec import Extension


def operation_name(value: Any) -> str:
    """The name of an operation of either API, given by name or by code."""
    from .vendor import operation_names

    names = operation_names()
    return one_of(names.get(value, value) if isinstance(value, int | Extension) else value, names.values())
