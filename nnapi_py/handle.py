"""Ownership of C objects.

Each C object has one *share*: a pointer object that its handle, its children and any call in progress all
hold. The object is freed when the last of them lets go, and only then does it let go of its own parents and
lent buffers. Shares are outside every garbage cycle, so frees come in that order whatever the collector does.
"""

from __future__ import annotations

import atexit
import contextlib
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from . import forking
from .errors import ClosedError, Error
from .lost import DriverLostError

if TYPE_CHECKING:
    from .runtime import Runtime

_Self = TypeVar("_Self", bound="Closable")

#: For each live C object, by the id of the weak reference to its share: that reference, how to free the
#: object, its raw pointer, what it pins, and its library.
_live: dict[int, tuple[Any, Callable[[Any], None], Any, list[Any], Any]] = {}
#: Those that a parent process made on a real driver. They are the parent's to free.
_inherited: list[Any] = []
_open: weakref.WeakSet[Closable] = weakref.WeakSet()
_exited = False


def _release(reference: Any) -> None:
    if not _exited and id(reference) in _live:
        _, free, raw, _pinned, _ = _live.pop(id(reference))
        with contextlib.suppress(DriverLostError):  # the object went with its driver
            free(raw)


@atexit.register
def _close_all() -> None:
    """Free everything while Python still works. What another thread is using is left to the system."""
    global _exited
    for reference in list(_open.data):  # type: ignore[attr-defined]  # one step, whatever threads do
        if (handle := reference()) is not None:
            handle.close()
    _exited = True


def _close_inherited() -> None:
    """In a child process, close the handles of real drivers without calling those drivers."""
    for key, (*_, library) in list(_live.items()):
        if not library.survives_fork:
            _inherited.append(_live.pop(key, None))
    for handle in list(_open):
        if handle._library is not None and not handle._library.survives_fork:
            handle._lost_in_fork = True
            handle.close()


forking.in_each_child(_close_inherited)


class Closable:
    """A context manager that is closed at exit if it is still open."""

    #: The library whose C objects it holds, if it holds any.
    _library: Any = None
    _lost_in_fork = False

    def __init__(self) -> None:
        _open.add(self)

    def close(self) -> None:
        """Let go of the driver's objects."""
        raise NotImplementedError

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _closed_error(self) -> Error:
        if self._lost_in_fork:
            return forking.fork_error(f"this {type(self).__name__}")
        return ClosedError(f"{type(self).__name__} was used after close()")


class Handle(Closable):
    """Owns a share of a C object. `pinned` are the shares and buffers that must outlive that object."""

    def __init__(self, runtime: Runtime, raw: Any, free: Callable[[Any], None], *pinned: Any) -> None:
        forking.note_use(runtime.library)
        super().__init__()
        self.runtime, self._library = runtime, runtime.library
        self._calls = runtime.calls
        self._share = self._calls.ffi.cast(self._calls.ffi.typeof(raw), raw)
        self._pinned = list(pinned)
        reference = weakref.ref(self._share, _release)
        _live[id(reference)] = (reference, free, raw, self._pinned, runtime.library)

    @property
    def ptr(self) -> Any:
        """The cffi pointer, for `runtime.lib`. The C object lives at least as long as this pointer object."""
        share = self._share
        if share is None:
            raise self._closed_error()
        return share

    @property
    def address(self) -> int:
        """The C pointer as a number, for ctypes. It is valid until the handle is closed or dropped."""
        return int(self._calls.ffi.cast("uintptr_t", self.ptr))

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._share is None

    def close(self) -> None:
        """Give up this share. The C object is freed once nothing made from it, or running on it, is left."""
        self._share = None
        self._pinned = []

    def _pin(self, *lent: Any) -> Any:
        """Keep `lent` for as long as the C object lives, and return the pointer to lend it to."""
        pinned = self._pinned  # before the share, so that a close in between is noticed
        share = self.ptr
        pinned += lent
        return share

    def __reduce__(self) -> Any:
        raise TypeError(f"a {type(self).__name__} belongs to the driver and can't be copied or pickled")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {'closed' if self.closed else hex(self.address)}>"
