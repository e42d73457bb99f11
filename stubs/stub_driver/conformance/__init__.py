"""Holds any NNAPI or Neuron driver against the reference kernels. It needs no TFLite and no compiled stub."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .case import PROPERTIES, Broken, Case
    from .junit import junit_xml
    from .reference import Tolerances
    from .results import Finding, Report, Row, differences, read_report
    from .run import Interrupted, conform
    from .script import replay
    from .settings import Settings
    from .suite import Suite
    from .target import Target

_HOMES = {
    **dict.fromkeys(("PROPERTIES", "Broken", "Case"), "case"),
    **dict.fromkeys(("Finding", "Report", "Row", "differences", "read_report"), "results"),
    **dict.fromkeys(("Interrupted", "conform"), "run"),
    "Suite": "suite",
    "Settings": "settings",
    "Target": "target",
    "Tolerances": "reference",
    "junit_xml": "junit",
    "replay": "script",
}
__all__ = [
    "PROPERTIES",
    "Broken",
    "Case",
    "Finding",
    "Interrupted",
    "Report",
    "Row",
    "Settings",
    "Suite",
    "Target",
    "Tolerances",
    "conform",
    "differences",
    "junit_xml",
    "read_report",
    "replay",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that the child process and saved scripts do without hypothesis."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    except ModuleNotFoundError as error:
        if error.name != "hypothesis":
            raise
        raise ImportError("testing a driver needs hypothesis: pip install 'nnapi-py[testing]'") from None
