"""What a child of `fork` may still use.

The buffers that the bindings allocate become the child's own, at the same addresses and with the contents
that they had at the fork. The stub goes on working with them. A real driver can't: its connection and threads
belong to the parent, so the child gets a `ForkError`.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import stat
import threading
import weakref
from collections.abc import Callable
from typing import Any

from . import sharing
from .errors import ForkError

#: How many forks lie between the first process and this one. Compare it to notice that threads are gone.
count = 0

#: The address and size of each of our buffers, by the object that keeps it mapped.
_buffers: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()
#: The mappings among those objects, by the device and inode of their descriptor.
_mappings: weakref.WeakValueDictionary[tuple[int, int], mmap.mmap] = weakref.WeakValueDictionary()
#: For each real library, the `count` of the process that first used it.
_first_use: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
#: By the thread that is forking: each buffer's owner, address and contents.
_saved: dict[int, list[tuple[Any, int, bytes]]] = {}


def fork_error(what: str) -> ForkError:
    """The error for using `what` in a child."""
    return ForkError(
        f"{what} was in use before this process was made by fork, and a driver can't go on in a child. "
        'Load the driver only after the fork, or use multiprocessing\'s "spawn" start method'
    )


def note_use(library: Any) -> None:
    """Record that this process uses a library. Raises `ForkError` if a parent process already did."""
    if not library.survives_fork and _first_use.setdefault(library, count) != count:
        raise fork_error(library.path)


def keep_from_children(owner: Any, address: int, size: int) -> None:
    """While `owner` lives, give each child a private copy of the shared pages at `address`."""
    _buffers[owner] = address, size + -size % mmap.PAGESIZE


def map_own(fd: int, size: int) -> mmap.mmap:
    """Map a buffer that we have allocated, of which each child gets a private copy."""
    mapping = sharing.map_descriptor(fd, size, writable=True)
    keep_from_children(mapping, sharing.address_of(mapping), size)
    status = os.fstat(fd)
    if stat.S_ISREG(status.st_mode):  # other kinds of descriptor may all have one inode
        _mappings[status.st_dev, status.st_ino] = mapping
    return mapping


def own_mapping(fd: int) -> mmap.mmap | None:
    """What `map_own` gave for this memory. A second mapping would lead a child to its parent's pages."""
    status = os.fstat(fd)
    return _mappings.get((status.st_dev, status.st_ino))


def _save() -> None:
    """The parent makes the copies, since it may write to its buffers before the child has run."""
    owners = [owner for reference in _buffers.keyrefs() if (owner := reference()) is not None]
    saved = _saved[threading.get_ident()] = []
    for owner in owners:
        address, size = _buffers[owner]
        saved.append((owner, address, (ctypes.c_char * size).from_address(address).raw))


def _discard() -> None:
    _saved.pop(threading.get_ident(), None)


def _make_private() -> None:
    global count
    count += 1
    for owner, address, contents in _saved.get(threading.get_ident(), ()):
        sharing.map_over(address, len(contents), None, writable=True)
        ctypes.memmove(address, contents, len(contents))
        del _buffers[owner]
    _saved.clear()


def in_each_child(action: Callable[[], None]) -> None:
    """Have every child of this process call `action` first. Windows has no such children."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_save, after_in_parent=_discard, after_in_child=_make_private)
