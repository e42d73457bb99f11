"""Does a command's work in a child process, so that a driver that aborts or hangs ends in a clear error."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable
from types import FrameType

from nnapi_py import DriverLostError
from nnapi_py.supervisor import Fork
from nnapi_py.text import printable

from .terminal import FAILED, INTERRUPTED, complain

#: After Ctrl-C the child has this many seconds to clean up. It can't while a driver holds it in a C call.
_GRACE = 2
_INTERRUPTS = signal.SIGINT, signal.SIGTERM


def supervise(work: Callable[[], int], after_crash: Callable[[], int] | None = None) -> int:
    """The status of `work`. It returns in both processes, so that each exits in the usual way.

    If the work dies of a signal, that is reported, and `after_crash` is supervised in its turn.
    """
    reader, writer = os.pipe()
    child = Fork()
    if child.pid:
        os.close(writer)
        status = _wait(child, reader)
        if status is None:
            return supervise(after_crash) if after_crash else FAILED
        return status
    os.close(reader)
    # Python keeps the real standard error, for progress bars. What C code prints goes through the parent.
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    os.dup2(writer, 2)
    os.close(writer)
    for number in _INTERRUPTS:
        signal.signal(number, _interrupt_once)
    return work()


def _interrupt_once(number: int, frame: FrameType | None) -> None:
    """Ctrl-C comes from both the terminal and the parent, and the second must not stop the cleaning up."""
    for each in _INTERRUPTS:
        signal.signal(each, lambda *_: None)  # with SIG_IGN, Python reports one that is already pending
    raise KeyboardInterrupt


def _wait(child: Fork, reader: int) -> int | None:
    """The command's status, or None if the child crashed."""
    interruptions = []

    def forward(number: int, frame: FrameType | None) -> None:
        interruptions.append(number)
        os.kill(child.pid, signal.SIGTERM)
        signal.alarm(_GRACE)

    for number in _INTERRUPTS:
        signal.signal(number, forward)
    signal.signal(signal.SIGALRM, lambda *_: os.kill(child.pid, signal.SIGKILL))
    with os.fdopen(reader, errors="replace") as log:
        for line in log:
            if not line.startswith("INFO: "):  # TFLite's remarks on each interpreter
                print(printable(line.rstrip("\n")), file=sys.stderr)  # it may quote a tensor's name
    status = child.wait()
    signal.alarm(0)
    if status >= 0:
        return status
    if -status in _INTERRUPTS:  # it had said its last, and Python had dropped its handlers on the way out
        return INTERRUPTED
    where = f"; the last call to the driver was {child.last_call}" if child.last_call else ""
    if interruptions:
        complain(f"interrupted{where}")
        return INTERRUPTED
    complain(f"error: the process died of {DriverLostError.ended(status, '').signal}{where}")
    return None
