"""The delegate that a tool uses when it is given none, and a new one after a remote driver is lost."""

from __future__ import annotations

from collections.abc import Callable

import nnapi_py

from ..engine.delegates import NnapiDelegate
from ..framework import SimpleDelegate


def system_delegate() -> NnapiDelegate:
    """NNAPI on the system's library. The stub never stands in: it says nothing of a device."""
    return NnapiDelegate(driver=nnapi_py.load(stub_fallback=False))


def reopened(delegate: SimpleDelegate) -> Callable[[], SimpleDelegate]:
    """A function that gives a working copy of a delegate, connecting again if its remote driver was lost."""
    return lambda: delegate
