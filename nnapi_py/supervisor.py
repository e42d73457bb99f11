"""Work in a child process, so that a driver that crashes or hangs ends in a `DriverLostError`.

The child notes each C call in a page that it shares with its parent, which can then name the last one.
A `Child` is a new Python that has loaded no driver. A `Fork` is a copy of this process.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import pickle
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from itertools import count
from typing import Any, TypeVar

from .library import watch_calls
from .lost import OUTPUT_LIMIT, DriverLostError

_Result = TypeVar("_Result")

_RECORD = struct.Struct("Q120s")  # how many calls the driver has had, and the name of the latest
_STARTUP_SECONDS = 120
_POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1


def _record_calls(record: mmap.mmap) -> None:
    calls = count(1)
    watch_calls(lambda name: _RECORD.pack_into(record, 0, next(calls), name.encode()))


def _latest_call(record: mmap.mmap) -> tuple[int, str]:
    calls, name = _RECORD.unpack(record)
    return calls, name.rstrip(b"\0").decode(errors="replace")


def _outcome(function: Callable[..., Any], *arguments: Any) -> bytes:
    """What the call returned or raised, pickled for `_deliver`."""
    try:
        return pickle.dumps((function(*arguments), None, ""))
    except Exception as error:
        trace = traceback.format_exc()
        try:
            pickle.loads(data := pickle.dumps((None, error, trace)))
        except Exception:
            data = pickle.dumps((None, RuntimeError(f"{type(error).__name__}: {error}"), trace))
        return data


def _deliver(outcome: bytes) -> Any:
    result, error, trace = pickle.loads(outcome)
    if error is not None:
        raise error from RuntimeError(f"in a child process:\n{trace}")
    return result


class Fork:
    """Forks this process. `pid` is 0 in the child, which on Linux never outlives its parent."""

    def __init__(self) -> None:
        self._record = mmap.mmap(-1, _RECORD.size)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about BLAS's threads, which survive a fork
            self.pid = os.fork()
        if not self.pid:
            if sys.platform in ("linux", "android"):
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            _record_calls(self._record)

    def wait(self) -> int:
        """The child's status, which is negative for a signal."""
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    @property
    def last_call(self) -> str:
        """The C function that the child called last, if any."""
        return _latest_call(self._record)[1]


def call_in_child(function: Callable[[], _Result]) -> _Result:
    """Return or raise as `function` does, calling it in a `Fork`. Without fork, it is called here."""
    if not hasattr(os, "fork"):
        return function()
    reader, writer = os.pipe()
    child = Fork()
    if not child.pid:
        try:
            with open(writer, "wb") as pipe:
                pipe.write(_outcome(function))
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writer)
    try:
        with open(reader, "rb") as pipe:
            outcome = pipe.read()
    except BaseException:
        os.kill(child.pid, signal.SIGKILL)
        raise
    finally:
        status = child.wait()
    if status or not outcome:
        raise DriverLostError.ended(status, child.last_call)
    return _deliver(outcome)


class Child:
    """A new Python, with `environment` added to ours, that calls functions for us and keeps their globals.

    It has a temporary folder of its own, and what it prints is kept for errors. Raises `OSError` where no
    process can be started.
    """

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        from multiprocessing import Pipe

        if os.name != "posix":
            raise OSError("a driver can be supervised only on a POSIX system")
        with ExitStack() as resources:
            keep = resources.enter_context
            scratch = keep(tempfile.TemporaryDirectory(prefix="nnapi-child-", ignore_cleanup_errors=True))
            self._output, record = (keep(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
            record.truncate(_RECORD.size)
            self._record = keep(mmap.mmap(record.fileno(), _RECORD.size))
            self._connection, theirs = map(keep, Pipe())
            descriptors = theirs.fileno(), record.fileno()
            added = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "TMPDIR": scratch}
            self._process = subprocess.Popen(
                [sys.executable or "", "-c", f"from {__name__} import _serve; _serve{descriptors}"],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                pass_fds=descriptors,
                env={**os.environ, **added, **(environment or {})},
                start_new_session=True,  # Ctrl-C is for us, and would look like a crash
            )
            theirs.close()
            keep(self._process)
            resources.callback(self._kill)
            self._resources = resources.pop_all()

    def call(self, function: Callable[..., _Result], *arguments: Any, timeout: float) -> _Result:
        """Return or raise as `function` does, which must be one that pickle can name.

        A C call that takes `timeout` seconds has hung. After a `DriverLostError` the child is closed. If the
        error's `call` is empty, the child never reached a driver.
        """
        printed = os.fstat(self._output.fileno()).st_size
        outcome, hung = None, False
        with suppress(EOFError, OSError):
            self._connection.send((function, arguments))
            hung = not self._await_answer(timeout)
            outcome = None if hung else self._connection.recv_bytes()
        if outcome is not None:
            return _deliver(outcome)
        if hung:
            self._kill()
        status, call = self._process.wait(), _latest_call(self._record)[1]
        start = max(printed, os.fstat(self._output.fileno()).st_size - OUTPUT_LIMIT)
        output = os.pread(self._output.fileno(), OUTPUT_LIMIT, start).decode(errors="replace").strip()
        self.close()
        if hung:
            raise DriverLostError.timed_out(timeout, call, output)
        raise DriverLostError.ended(status, call, output)

    @property
    def closed(self) -> bool:
        """Whether the process has ended."""
        return self._connection.closed

    def close(self) -> None:
        """End the process, and anything that it started."""
        self._resources.close()

    def _kill(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _await_answer(self, timeout: float) -> bool:
        """Wait for as long as the child keeps making calls."""
        calls, since = _latest_call(self._record)[0], time.monotonic()
        while not self._connection.poll(_POLL_SECONDS):
            if (latest := _latest_call(self._record)[0]) != calls:
                calls, since = latest, time.monotonic()
            elif time.monotonic() - since > (timeout if calls else _STARTUP_SECONDS):
                return False
        return True


def _serve(connection_fd: int, record_fd: int) -> None:
    """The main function of a `Child`."""
    import resource
    from multiprocessing.connection import Connection

    def end_with_parent() -> None:
        os.read(0, 1)  # standard input closes when the parent ends, however it does
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _record_calls(mmap.mmap(record_fd, _RECORD.size))
    connection = Connection(connection_fd)
    while True:
        function, arguments = connection.recv()
        connection.send_bytes(_outcome(function, *arguments))
