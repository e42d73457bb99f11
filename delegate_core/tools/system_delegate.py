"""The delegate that a tool uses when it is given none, and a new one after a remote driver is lost."""

from __future__ import annotations

from typing import Any, TypeVar

import nnapi_py

from ..engine.delegates import DriverDelegate, NnapiDelegate
from ..framework import SimpleDelegate

AnyDelegate = TypeVar("AnyDelegate", bound=SimpleDelegate)


def system_delegate() -> NnapiDelegate:
    """NNAPI on the system's library. The stub never stands in: it says nothing of a device."""
    return NnapiDelegate(driver=nnapi_py.load(stub_fallback=False))


def reconnected(delegate: AnyDelegate) -> AnyDelegate:
    """The delegate, or a copy on a new connection if its remote driver has been lost."""
    if not isinstance(delegate, DriverDelegate) or delegate.runtime is None:
        return delegate
    runtime = delegate.runtime.reconnected()
    copy: Any = delegate if runtime is delegate.runtime else delegate.replace(driver=runtime)
    return copy
