"""Loads libraries in another process, so that one that crashes or hangs can be reported."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from .errors import DriverError, LoadError, MissingFunctionError
from .loader import is_absent
from .lost import DriverLostError
from .supervisor import Child


@dataclass
class Probe:
    """What came of loading one library and asking it about itself.

    `status` is "ok", "absent", "failed", "crashed" or "hung", and `message` says more unless it is "ok".
    After a crash or hang, `call` is the C function that did not return, and `output` is what it last printed.
    """

    name: str
    status: str = ""
    message: str = ""
    path: str = ""
    is_stub: bool = False
    version: str = ""
    feature_level: int = 0
    #: The name, type, version and feature_level of each.
    devices: list[dict[str, Any]] = field(default_factory=list)
    call: str = ""
    signal: str = ""
    output: str = ""


def probe(package: str, names: Sequence[str], *, timeout: float = 30) -> list[Probe]:
    """Try each name with the `load` of `package`. No two libraries share a process."""
    probes: list[Probe] = []
    while untried := names[len(probes) :]:
        try:
            with closing(Child()) as child:
                for name in untried:
                    probes.append(child.call(_examine, package, name, timeout=timeout))
                    if probes[-1].status != "absent":
                        break
        except DriverLostError as lost:
            found = Probe(names[len(probes)], "hung" if lost.hung else "crashed", lost.message)
            found.call, found.signal, found.output = lost.call, lost.signal, lost.output
            probes.append(found)
        except OSError as error:
            probes.append(Probe(untried[0], "failed", f"no child process could be started: {error}"))
    return probes


def signal_name(number: int) -> str:
    """A signal's name, such as "SIGABRT"."""
    return DriverLostError.ended(-number, "").signal


def _examine(package: str, name: str) -> Probe:
    found = Probe(name, "ok")
    try:
        runtime = importlib.import_module(package).load(name)
        found.path, found.is_stub, found.feature_level = runtime.path, runtime.is_stub, runtime.feature_level
        found.version = runtime.version
        found.devices = [
            {
                "name": device.name,
                "type": device.type.name.lower(),
                "version": device.version,
                "feature_level": device.feature_level,
            }
            for device in runtime.devices
        ]
    except LoadError as error:
        tried, found.message = error.attempts[0] if error.attempts else (name, str(error))
        found.status = "absent" if is_absent(tried, found.message) else "failed"
    except (DriverError, MissingFunctionError) as error:
        found.status, found.message = "failed", str(error)
    return found
