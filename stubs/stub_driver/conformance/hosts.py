"""Where the driver runs: in a child process or an agent, which may die, or else in this process."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nnapi_py import DriverError, DriverLostError
from nnapi_py.supervisor import Child

from .. import settings
from ..profile_file import dump_profile
from .case import Broken, Case
from .properties import check
from .reference import Tolerances
from .target import DriverInfo, Subject, Target


def stub_profile() -> str | None:
    """The stub's profile and faults as text, if any were chosen."""
    settings.current_profile()
    profile = settings.profile_for_children()
    return dump_profile(profile) if profile else None


class NoChild(OSError):
    """This process can't start another."""


class DriverHost:
    """Holds a driver. After a crash, a hang or `close`, the next check loads it again."""

    #: Whether a crash or hang is survived, and loading again gives a driver with no past.
    isolated = True

    def __init__(self, target: Target, tolerances: Tolerances, timeout: float) -> None:
        self._target, self._tolerances, self._timeout = target, tolerances, timeout
        self._is_open = False

    def open(self) -> DriverInfo:
        """Load the driver. Raises `Broken` if that kills it."""
        with self._surviving():
            try:
                info = self._open()
            except DriverError as error:
                raise Broken("runs", str(error), error.call) from None
        self._is_open = True
        return info

    def check(self, case: Case, timeout: float) -> bool:
        """As `properties.check`. A call that takes `timeout` seconds has hung."""
        return self.call(check, case, self._tolerances, timeout=timeout)

    def call(self, function: Callable[..., Any], *arguments: Any, timeout: float) -> Any:
        """Call a module's function where the driver is, with its `Subject` and then these arguments."""
        if not self._is_open:
            self.open()
        with self._surviving():
            return self._call(function, arguments, timeout)

    def close(self) -> None:
        """Let go of the driver."""
        self._is_open = False

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except DriverLostError as lost:
            self.close()
            if not lost.call and not self._target.remote:
                raise NoChild(
                    f"the child process ended before it reached the driver: {lost.output}"
                ) from None
            raise Broken("survives", lost.message, lost.call, lost.signal, lost.output) from None

    def _open(self) -> DriverInfo:
        raise NotImplementedError

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...], timeout: float) -> Any:
        raise NotImplementedError


class InProcess(DriverHost):
    """The driver in this process, where nothing can end a hang. `before` sees each case first."""

    isolated = False
    before: Callable[[Case], object] = bool

    def _open(self) -> DriverInfo:
        self._subject = Subject(self._target)
        return self._subject.info

    def check(self, case: Case, timeout: float) -> bool:
        self.before(case)
        return super().check(case, timeout)

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...], timeout: float) -> Any:
        return function(self._subject, *arguments)


class InAgent(DriverHost):
    """The driver in an agent, on the target's remote machine."""

    _subject: Subject | None = None

    def _open(self) -> DriverInfo:
        self._subject = Subject(self._target, self._timeout)
        return self._subject.info

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...], timeout: float) -> Any:
        assert self._subject
        remote = self._subject.runtime.remote
        assert remote
        remote.timeout = timeout
        result = function(self._subject, *arguments)
        remote.flush()  # frees are queued, and a crash in one belongs to this case
        return result

    def close(self) -> None:
        super().close()
        if self._subject and self._subject.runtime.remote:
            self._subject.runtime.remote.close()
            self._subject = None


class InChild(DriverHost):
    """The driver in a child process."""

    _child: Child | None = None

    def _open(self) -> DriverInfo:
        self.close()
        # Not the stub's whole environment: its library path would hide the system's driver.
        profile = stub_profile()
        try:
            self._child = Child({settings.VARIABLE: profile} if profile else {})
        except OSError as error:
            raise NoChild(f"no child process can be started: {error}") from None
        return self._child.call(_load_here, self._target, timeout=self._timeout)

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...], timeout: float) -> Any:
        assert self._child
        return self._child.call(_call_here, function, arguments, timeout=timeout)

    def close(self) -> None:
        super().close()
        if self._child:
            self._child.close()
            self._child = None


def host_for(target: Target, tolerances: Tolerances, timeout: float, in_process: bool = False) -> DriverHost:
    """The host for a target, not yet opened."""
    return (InAgent if target.remote else InProcess if in_process else InChild)(target, tolerances, timeout)


#: In a child process, its driver.
_subjects: list[Subject] = []


def _load_here(target: Target) -> DriverInfo:
    _subjects.append(Subject(target))
    gc.freeze()  # looking for leaks collects garbage, and need not walk every module each time
    return _subjects[0].info


def _call_here(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return function(_subjects[0], *arguments)
