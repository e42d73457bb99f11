"""The error for a driver that took its process down, hung it, or can no longer be reached."""

from __future__ import annotations

import signal as signals

from .errors import Error

#: How much of a process's last output is kept, in bytes.
OUTPUT_LIMIT = 2000


class DriverLostError(Error):
    """The process that held the driver is gone, and so is every object that the driver had made.

    `call` is the last C function that was called, `signal` the name of the signal that ended the process,
    `hung` whether it was ended for not answering, and `output` what it last printed or logged.
    """

    def __init__(
        self, message: str, call: str = "", signal: str = "", hung: bool = False, output: str = ""
    ) -> None:
        super().__init__(message, call, signal, hung, output)  # keeps it picklable
        self.message, self.call, self.signal, self.hung, self.output = message, call, signal, hung, output

    def __str__(self) -> str:
        return "\n  ".join([self.message, *self.output.splitlines()])

    @classmethod
    def ended(cls, status: int, call: str, output: str = "") -> DriverLostError:
        """For a process that ended with `status`, which is negative for a signal, as in `subprocess`."""
        where = f" in {call}" if call else ""
        if status >= 0:
            return cls(f"the process exited with status {status}{where}", call, output=output)
        name = next((known.name for known in signals.Signals if known == -status), f"signal {-status}")
        return cls(f"{name}{where}", call, name, output=output)

    @classmethod
    def timed_out(cls, seconds: float, call: str, output: str = "") -> DriverLostError:
        """For a process that was ended after it had spent `seconds` in one call."""
        return cls(f"{call or 'the process'} hung: no answer after {seconds:g} s", call, "", True, output)
