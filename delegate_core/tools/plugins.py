"""Loads a user's own mappings and functions from a module."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from importlib import util
from pathlib import Path
from types import ModuleType
from typing import Any

from ..mapping.registry import Mappings


def load_plugins(plugins: Iterable[str]) -> Mappings:
    """The built-in mappings, then each `Mappings` that the modules hold. A plugin is a name or a .py path."""
    mappings = Mappings()
    builtin = Mappings()
    for plugin in plugins:
        found = [value for value in vars(_load(plugin)).values() if isinstance(value, Mappings)]
        if not found:
            raise ValueError(f"the plugin {plugin} has no Mappings object, as in: mappings = Mappings()")
        for own in dict.fromkeys(found):
            mappings.update(own.without(builtin))
    return mappings


def load_function(name: str) -> Callable[..., Any]:
    """The function that MODULE:FUNCTION names, where the module is a name or a .py path."""
    module, _, attribute = name.rpartition(":")
    if not module or not attribute.isidentifier():
        raise ValueError(f"{name!r} is not like my_checks.py:function")
    found = getattr(_load(module), attribute, None)
    if not callable(found):
        raise ValueError(f"{module} has no function {attribute}")
    return found


def _load(plugin: str) -> ModuleType:
    is_file = plugin.endswith(".py")
    sys.path.append(str(Path(plugin).resolve().parent) if is_file else os.getcwd())
    try:
        if not is_file:
            return importlib.import_module(plugin)
        spec = util.spec_from_file_location(f"nnapi_plugin_{Path(plugin).stem}", plugin)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[spec.name] = util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f" at line {frames[0].lineno}" if frames else ""
        raise ImportError(f"the plugin {plugin} failed{where}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.pop()
