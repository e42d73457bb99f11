"""Finds and opens a driver: the system's, one at a path, or the stub, here or on another machine."""

from __future__ import annotations

import importlib
import os
import warnings
from collections.abc import Mapping, MutableMapping
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

from . import android
from .errors import LoadError
from .library import Api, Library, observed
from .linker import Linker, LocalLinker, find_functions

if TYPE_CHECKING:
    from .remote import Remote

Driver: TypeAlias = "str | os.PathLike[str] | None"

_local_libraries: dict[object, Library] = {}


class StubWarning(UserWarning):
    """No driver was named and the system has none, so the stub computes."""


def open_driver(
    api: Api, driver: Driver, remote: str | Remote | None = None, stub_fallback: bool = True
) -> Library:
    """The library that `load` means by these arguments."""
    if remote is None:
        return Loader(LocalLinker(), _local_libraries).open_driver(api, driver, stub_fallback)
    from .remote.connection import Remote, RemoteLoader

    connection = remote if isinstance(remote, Remote) else Remote(remote)
    try:
        return RemoteLoader(connection).open_driver(api, driver, stub_fallback)
    except LoadError:
        if connection is not remote:
            connection.close()
        raise


class Loader:
    """Opens libraries in this process. `opened` keeps them, by API and name and by API and handle."""

    #: For messages about another machine: " on" and its name.
    where = ""

    def __init__(self, linker: Linker, opened: MutableMapping[object, Library]) -> None:
        self._linker, self._opened = linker, opened
        self.may_use_stub = not android.on_android()

    def open_driver(self, api: Api, driver: Driver, stub_fallback: bool) -> Library:
        if driver is not None:
            return self._open(
                api, self.stub_path(api) if driver == "stub" else self.locate(os.fspath(driver))
            )
        library = self._open_system_library(api)
        if library is not None and not (library.is_stub and self.may_use_stub):
            return library
        lacks = f"This machine has no {api.title} library"
        if not stub_fallback:
            raise LoadError(
                f"{lacks}, so no driver to test. Name one with --driver, reach a device with --remote, "
                'or choose the stub with --driver stub (driver="stub" in Python).'
            )
        library = library or self._open(api, self.stub_path(api))
        advice = 'Pass "stub" as the driver to choose it without this warning.'
        warnings.warn(f"{lacks}, so the stub driver computes on the CPU. {advice}", StubWarning, stacklevel=4)
        return library

    def locate(self, driver: str) -> str:
        """What to ask the linker for: a file's whole path, or a name that it searches for."""
        path = os.path.expanduser(driver)
        return os.path.abspath(path) if "/" in path or os.path.exists(path) else path

    def stub_path(self, api: Api) -> str:
        try:
            return os.fspath(stub_package().library_path(api.backend))
        except FileNotFoundError as error:
            raise LoadError(str(error)) from None

    def new_library(self, api: Api, path: str, addresses: Mapping[str, int]) -> Library:
        return Library(api, path, addresses)

    def _open(self, api: Api, name: str) -> Library:
        if library := self._opened.get((api, name)):
            return library
        try:
            handle = observed("dlopen", self._linker.open, name)
            addresses = find_functions(api, self._linker, handle)
        except OSError as error:
            raise LoadError(
                f"The {api.title} library could not be loaded{self.where}.", [(name, str(error))]
            ) from None
        # One Library for all the names of a file, so that its handles are accepted whichever name made them.
        library = self._opened.get((api, handle)) or self.new_library(
            api, self._path(name, addresses), addresses
        )
        self._opened[api, name] = self._opened[api, handle] = library
        return library

    def _path(self, name: str, addresses: Mapping[str, int]) -> str:
        """Where the linker found a name. A wrapper's functions may be in other files, which don't count."""
        if "/" in name:
            return name
        path = self._linker.file_of(next(iter(addresses.values())))
        return path if os.path.basename(path) == name else name

    def _open_system_library(self, api: Api) -> Library | None:
        """None if no such library is installed, and the stub may stand in."""
        attempts = []
        for name in api.search_order(self._linker) if api.search_order else api.library_names:
            try:
                return self._open(api, name)
            except LoadError as error:
                attempts += error.attempts
        if not (self.may_use_stub and all(is_absent(*attempt) for attempt in attempts)):
            raise LoadError(f"The system's {api.title} library could not be loaded{self.where}.", attempts)
        return None


def is_absent(name: str, message: str) -> bool:
    """Whether the loader's message says that this library, and not one that it needs, is not installed."""
    glibc, musl = (
        f"{name}: cannot open shared object file: No such file",
        f"{name}: No such file or directory",
    )
    return message.startswith(glibc) or message.endswith((musl, f'library "{name}" not found'))


@cache
def stub_package() -> Any:
    """The package that has registered the stub. It has `library_path` and `environment`."""
    from importlib.metadata import entry_points

    for entry in entry_points(group="nnapi_py.drivers", name="stub"):
        return importlib.import_module(entry.module)
    raise LoadError("The stub driver is not registered. Install the package with `pip install nnapi-py`.")
