"""Finds and opens a driver: the system's, one at a path, or one that a package provides by name."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

from . import android
from .errors import LoadError
from .library import Api, Library, observed
from .linker import LocalLinker, find_functions

Driver: TypeAlias = "str | os.PathLike[str] | None"

_LINKER = LocalLinker()
_by_name: dict[tuple[Api, str], Library] = {}
_by_handle: dict[tuple[Api, int], Library] = {}


class StubWarning(UserWarning):
    """No driver was named and the system has none, so the stub computes."""


def open_driver(api: Api, driver: Driver, stub_fallback: bool = True) -> Library:
    """The library that `load(driver)` means."""
    if driver == "stub":
        try:
            return open_library(api, os.fspath(_stub_finder()(api.backend)))
        except FileNotFoundError as error:
            raise LoadError(str(error)) from None
    if driver is not None:
        path = os.path.expanduser(driver)
        is_file = "/" in path or os.path.exists(path)
        return open_library(api, os.path.abspath(path) if is_file else path)
    library = _open_system_library(api)
    if not stub_fallback and (library is None or library.is_stub):
        raise LoadError(
            f"This machine has no {api.title} library, so no driver to test. Name one with --driver, "
            'reach a device with --remote, or choose the stub with --driver stub (driver="stub" in Python).'
        )
    library = library or open_driver(api, "stub")
    if library.is_stub:
        message = (
            f"This machine has no {api.title} library, so the stub driver computes on the CPU. "
            'Pass "stub" as the driver to choose it without this warning.'
        )
        warnings.warn(message, StubWarning, stacklevel=3)
    return library


def open_library(api: Api, name: str) -> Library:
    """Open a path or a name that the system's loader searches for."""
    library = _by_name.get((api, name))
    if library is None:
        try:
            handle = observed("dlopen", _LINKER.open, name)
            addresses = find_functions(api, _LINKER, handle)
        except OSError as error:
            raise LoadError(f"The {api.title} library could not be loaded.", [(name, str(error))]) from None
        # One Library for all the names of a file, so that its handles are accepted whichever name made them.
        if (api, handle) not in _by_handle:
            path = _LINKER.file_of(addresses[f"{api.prefix}Model_create"])
            _by_handle[api, handle] = Library(api, path, addresses)
        library = _by_name[api, name] = _by_handle[api, handle]
    return library


def is_absent(name: str, message: str) -> bool:
    """Whether the loader's message says that this library, and not one that it needs, is not installed."""
    glibc, musl = (
        f"{name}: cannot open shared object file: No such file",
        f"{name}: No such file or directory",
    )
    return message.startswith(glibc) or message.endswith((musl, f'library "{name}" not found'))


def _open_system_library(api: Api) -> Library | None:
    """None if the stub may stand in: off Android, with no such library installed."""
    attempts = []
    for name in api.search_order(_LINKER) if api.search_order else api.library_names:
        try:
            return open_library(api, name)
        except LoadError as error:
            attempts += error.attempts
    if android.on_android() or not all(is_absent(*attempt) for attempt in attempts):
        raise LoadError(f"The system's {api.title} library could not be loaded.", attempts)
    return None


@cache
def _stub_finder() -> Callable[[str], os.PathLike[str]]:
    from importlib.metadata import entry_points

    for entry in entry_points(group="nnapi_py.drivers", name="stub"):
        return entry.load()
    raise LoadError("The stub driver is not registered. Install the package with `pip install nnapi-py`.")
