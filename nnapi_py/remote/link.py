"""The child process through which bytes travel to the other machine and back."""

from __future__ import annotations

import math
import os
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..lost import OUTPUT_LIMIT
from ..text import printable_lines

_PIECE = 1 << 20
_CLOSING_SECONDS = 2

_links: weakref.WeakSet[Link] = weakref.WeakSet()


class Link:
    """A command with pipes. It is killed if a read or write makes no progress for `patience` seconds."""

    def __init__(self, command: Sequence[str], patience: float) -> None:
        self.patience = patience
        #: Whether what the command prints also goes to our standard error.
        self.echo = False
        #: Whether it was killed for want of progress.
        self.stalled = False
        self.trips = self.sent = self.received = 0
        self.pid = os.getpid()
        self._deadline = math.inf
        #: The end of what the command has printed.
        self.printed = b""
        self._closed = threading.Event()
        # A terminal sends Ctrl-C to the link as well, but that must stay ours to act on.
        settings: dict[str, Any] = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        if sys.platform == "win32":
            settings["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
        else:
            command = ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh", *command]
        self._process: Any = subprocess.Popen(command, bufsize=0, **settings)
        self._collector = threading.Thread(target=self._collect, name="nnapi-link-output", daemon=True)
        self._collector.start()
        threading.Thread(target=self._watch, name="nnapi-link-watch", daemon=True).start()
        _links.add(self)

    def send(self, data: bytes) -> None:
        """Start a round trip. If the link has closed, the next `receive` tells."""
        self.trips += 1
        self.sent += len(data)
        rest = memoryview(data)
        with suppress(OSError, ValueError):
            while rest:
                self._deadline = time.monotonic() + self.patience
                rest = rest[self._process.stdin.write(rest[:_PIECE]) :]
        self._deadline = math.inf

    def receive(self, size: int) -> bytes:
        """Exactly `size` bytes, or `EOFError`."""
        pieces, missing = [], size
        while missing:
            self._deadline = time.monotonic() + self.patience
            try:
                pieces.append(self._process.stdout.read(min(missing, _PIECE)))
            except (OSError, ValueError):
                raise EOFError from None
            finally:
                self._deadline = math.inf
            if not pieces[-1]:
                raise EOFError
            missing -= len(pieces[-1])
        self.received += size
        return b"".join(pieces)

    def receive_line(self) -> str:
        """One line, without its end."""
        line = b""
        while not line.endswith(b"\n"):
            line += self.receive(1)
        return line.decode(errors="replace").rstrip("\r\n")

    def hang_up(self) -> None:
        """Close our end, which makes the agent end its worker. Its last reply can still be read, briefly."""
        self.patience = _CLOSING_SECONDS
        self._process.stdin.close()

    def close(self) -> str:
        """End the command, and return the last that it printed."""
        if os.getpid() == self.pid and not self._closed.is_set():
            self._closed.set()
            self.hang_up()
            self._process.stdout.close()
            try:
                self._process.wait(_CLOSING_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
            if threading.current_thread() is not self._collector:  # the garbage collector may run there
                self._collector.join(_CLOSING_SECONDS)
        return self.printed.decode(errors="replace").strip()

    def _collect(self) -> None:
        with self._process.stderr as printed:
            while piece := printed.read(OUTPUT_LIMIT):
                self.printed = (self.printed + piece)[-OUTPUT_LIMIT:]
                if self.echo:
                    with suppress(OSError):
                        os.write(2, printable_lines(piece.decode(errors="replace")).encode())

    def _watch(self) -> None:
        while not self._closed.wait(0.25):
            if time.monotonic() > self._deadline:
                self.stalled = True
                self._process.kill()
                return


def _drop_inherited() -> None:
    """A forked child that kept these pipes open would keep its parent's agents alive."""
    for link in _links:
        link._process.stdin.close()
        link._process.stdout.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_inherited)
