"""What this machine has to run models with: the data behind `nnapi doctor`."""

from __future__ import annotations

import os
import platform
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import neuron_py.runtime
import nnapi_py.runtime
from nnapi_py.android import on_android
from nnapi_py.loader import Driver
from nnapi_py.probe import Probe, probe
from nnapi_py.remote import Remote

from ..runtimes import RUNTIMES, installed_runtimes

_BACKENDS = {"nnapi": ("nnapi_py", nnapi_py.runtime.API), "neuron": ("neuron_py", neuron_py.runtime.API)}
#: Where a phone lists the vendor's libraries that apps may use, and some that MediaTek's phones usually list.
_PUBLIC_LIBRARY_LISTS = "/vendor/etc/public.libraries.txt", "/system_ext/etc/public.libraries-mtk.txt"
_USUAL_HELPERS = (
    "libapuwareutils.mtk.so",
    "libapuwareutils_v2.mtk.so",
    "libapuwareapusys_v2.mtk.so",
    "libneuron_sys_util.mtk.so",
)


@dataclass
class Diagnosis:
    """The platform, each backend's libraries in search order, and the version of each TFLite runtime."""

    platform: dict[str, str]
    libraries: dict[str, list[Probe]]
    runtimes: dict[str, str]
    #: The machine whose libraries they are, if it is another.
    remote: dict[str, str] = field(default_factory=dict)

    @property
    def healthy(self) -> bool:
        """Whether something loads, and nothing that is installed fails."""
        statuses = {found.status for probes in self.libraries.values() for found in probes}
        return statuses - {"absent"} == {"ok"}


def diagnose(
    driver: Driver = None,
    backends: Sequence[str] = tuple(_BACKENDS),
    *,
    timeout: float = 30,
    remote: str | None = None,
) -> Diagnosis:
    """Probe `driver`, or else every library that `load` would try, each in a process of its own.

    With `remote`, the libraries are that machine's.
    """
    system = {
        "system": "Android" if on_android() else platform.system(),
        "release": platform.release(),
        "machine": platform.machine(),
        "python": f"{platform.python_version()} ({sys.maxsize.bit_length() + 1}-bit)",
        **{package: _version(package) for package in ("nnapi-py", "numpy", "cffi")},
    }
    diagnosis = Diagnosis(system, {}, {name: _version(RUNTIMES[name]) for name in installed_runtimes()})
    agent = None if remote is None else Remote(remote, quiet=True)
    if agent:
        diagnosis.remote = _describe(agent)
    has_stub = remote in (None, "local") and not on_android()
    for backend in backends:
        package, api = _BACKENDS[backend]
        names = [*api.library_names, *["stub"] * has_stub] if driver is None else [str(driver)]
        diagnosis.libraries[backend] = probe(package, names, timeout=timeout, remote=agent)
    if on_android() and remote is None:
        for found in diagnosis.libraries.get("neuron", ()):
            if found.status == "crashed":
                found.advice = _manifest_advice(os.path.basename(found.name))
    return diagnosis


def _describe(remote: Remote) -> dict[str, str]:
    machine = remote.machine
    facts = {
        "name": remote.name,
        "model": machine.model,
        "Android": machine.android,
        "platform": machine.platform.name,
        "kernel": machine.kernel,
        "folder": machine.folder,
    }
    return {name: value for name, value in facts.items() if value}


def _manifest_advice(adapter: str) -> str:
    """The adapter opens helper libraries, and can crash if an app has not declared them."""
    listed = []
    for path in _PUBLIC_LIBRARY_LISTS:
        with suppress(OSError):
            listed += re.findall(
                r"^lib(?:apu|neuron)[\w.]*\.so", Path(path).read_text(errors="replace"), re.M
            )
    lines = (
        f'<uses-native-library android:name="{name}" android:required="false" />'
        for name in dict.fromkeys([adapter, *(listed or _USUAL_HELPERS)])
    )
    heading = "In an app, declare the adapter and its helpers inside <application> in AndroidManifest.xml:"
    return "\n".join([heading, *lines])


def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:  # bundled into an app without its metadata
        return "unknown"
