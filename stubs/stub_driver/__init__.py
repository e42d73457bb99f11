"""libneuralnetworks.so and libneuron_adapter.so for Linux hosts, with device profiles and faults."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .distortions import DISTORTIONS
    from .faults import (
        Abort,
        EarlyRead,
        Fail,
        Fault,
        FilesDenied,
        Flaky,
        Hang,
        Lenient,
        Overrun,
        StaleCache,
        Unwritten,
        WrongKernel,
    )
    from .history import clear_history, last_rejection, live_handles, received_models, trace
    from .libraries import environment, library_path
    from .profile_file import dump_profile, load_profile
    from .profiles import PROFILES, Device, Profile
    from .settings import current_profile, inject, use_profile
    from .vendor import add_operation

__all__ = [
    "DISTORTIONS",
    "PROFILES",
    "Abort",
    "Device",
    "EarlyRead",
    "Fail",
    "Fault",
    "FilesDenied",
    "Flaky",
    "Hang",
    "Lenient",
    "Overrun",
    "Profile",
    "StaleCache",
    "Unwritten",
    "WrongKernel",
    "add_operation",
    "clear_history",
    "current_profile",
    "dump_profile",
    "environment",
    "inject",
    "last_rejection",
    "library_path",
    "live_handles",
    "load_profile",
    "received_models",
    "trace",
    "use_profile",
]
_MODULES = "libraries", "settings", "profiles", "profile_file", "faults", "history", "distortions", "vendor"


def __getattr__(name: str) -> Any:
    """Import on first use, so that `stub_driver.kernels` and `.conformance` come without the rest."""
    if name in __all__:
        for module in (import_module(f".{module}", __name__) for module in _MODULES):
            if name in vars(module):
                return globals().setdefault(name, vars(module)[name])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
