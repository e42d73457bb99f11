"""Loads libraries in another process, so that one that crashes or hangs can be reported."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .errors import DriverError, LoadError, MissingFunctionError
from .loader import is_absent
from .lost import DriverLostError
from .remote import Remote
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
    #: What to do about it, where that is known.
    advice: str = ""


def probe(
    package: str, names: Sequence[str], *, timeout: float = 30, remote: Remote | None = None
) -> list[Probe]:
    """Try each name with the `load` of `package`. No two libraries share a process.

    Given a `remote`, they are tried there: in that agent, which this closes, and then in new ones.
    """
    probes: list[Probe] = []
    while untried := names[len(probes) :]:
        try:
            with _examiner(package, timeout, remote) as examine:
                for name in untried:
                    probes.append(examine(name))
                    if probes[-1].status != "absent":
                        break
        except DriverLostError as lost:
            found = Probe(names[len(probes)], "hung" if lost.hung else "crashed", lost.message)
            found.call, found.signal, found.output = lost.call, lost.signal, lost.output
            probes.append(found)
        except OSError as error:
            probes.append(Probe(untried[0], "failed", f"no process could be started for it: {error}"))
    return probes


@contextmanager
def _examiner(package: str, timeout: float, remote: Remote | None) -> Iterator[Callable[[str], Probe]]:
    """A function that examines libraries in one new process."""
    if remote is None:
        with closing(Child()) as child:
            yield partial(child.call, _examine, package, None, timeout=timeout)
    else:
        with closing(Remote(remote.name, quiet=True) if remote.closed else remote) as agent:
            agent.timeout = timeout
            yield partial(_examine, package, agent)


def _examine(package: str, remote: Remote | None, name: str) -> Probe:
    found = Probe(name, "ok")
    try:
        runtime = importlib.import_module(package).load(name, remote=remote)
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
