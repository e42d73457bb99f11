"""What the driver's client process holds, so that a driver's leaks into it can be seen."""

from __future__ import annotations

import ctypes
import gc
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from nnapi_py import android

#: What is counted: the gain in each round that looks like a leak, and the whole gain that proves one.
LEAKS = {
    "descriptors": (0.04, 100),
    "threads": (0.04, 100),
    "bytes of heap": (96, 2**22),
    "bytes of address space": (2048, 2**28),
}
#: A leak goes on through windows of so many rounds. A pool, a log or a cache fills up and stops.
WARM_UP, WINDOWS = 4, (6, 25, 120, 500, 1250, 500)
#: A cache of some dozen models is still filling in the third window, so there only this much proves a leak.
_MORE_THAN_A_CACHE = {"bytes of heap": 2**28}


class _Mallinfo(ctypes.Structure):
    _fields_ = [("fields", ctypes.c_size_t * 10)]


@cache
def _mallinfo() -> Callable[[], _Mallinfo] | None:
    function = getattr(ctypes.CDLL(None), "mallinfo" if android.on_android() else "mallinfo2", None)
    if function:
        function.restype = _Mallinfo
    return function


def _measure(remote: Any, thorough: bool) -> list[int]:
    """The quantities of `LEAKS`, here or in an agent. One that the system doesn't tell is 0.

    Python's own garbage is collected first: all of it if `thorough`, and else the recent, which is quicker.
    """
    gc.collect(2 if thorough else 1)
    status, descriptors = "", 0
    if remote:
        status, descriptors = remote.process_status()
    else:
        with suppress(OSError):
            status, descriptors = Path("/proc/self/status").read_text(), len(os.listdir("/proc/self/fd"))
    numbers = {name: int(number) for name, number in re.findall(r"(\w+):\s+(\d+)", status)}
    heap = numbers.get("RssAnon", 0) * 1024
    if remote:
        heap = remote.heap_in_use() or heap
    elif mallinfo := _mallinfo():
        fields = mallinfo().fields
        heap = fields[4] + fields[7]  # in mappings of their own, and in the arenas
    return [descriptors, numbers.get("Threads", 0), heap, numbers.get("VmSize", 0) * 1024]


def leak(repeat: Callable[[int], object], remote: Any) -> str | None:
    """What piles up over many rounds of some work, or None. `repeat` does the given number of rounds."""
    repeat(WARM_UP)
    suspects = [*LEAKS]
    before = _measure(remote, thorough=False)
    for window, rounds in enumerate(WINDOWS, 1):
        repeat(rounds)
        after = _measure(remote, thorough=window > 1)
        gains = {name: new - old for name, new, old in zip(LEAKS, after, before)}
        suspects, before = [name for name in suspects if gains[name] >= LEAKS[name][0] * rounds], after
        for name in suspects:
            proof = _MORE_THAN_A_CACHE.get(name, LEAKS[name][1]) if window == 3 else LEAKS[name][1]
            if window == len(WINDOWS) or (window > 2 and gains[name] >= proof):
                rate, total = gains[name] / rounds, sum(WINDOWS[:window])
                return f"the process gains {rate:.6g} {name} in each round, and still does after {total}"
        if not suspects:
            break
    return None
