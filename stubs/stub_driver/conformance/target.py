"""The driver under test: how to find it, and what it says about itself."""

from __future__ import annotations

import importlib
from dataclasses import dataclass, field
from typing import Any

from nnapi_py import Compilation, Device, Model, Runtime
from nnapi_py.remote import Remote

from ..profiles import CPU_NAME

_PACKAGES = {"nnapi": "nnapi_py", "neuron": "neuron_py"}
#: What some trials need, and the C function that shows that a runtime has it.
_ABILITIES = {
    "asynchronous": "Execution_startCompute",
    "fences": "Execution_startComputeWithDependencies",
    "bursts": "Burst_create",
    "caching": "Compilation_setCaching",
    "restoring": "Compilation_storeCompiledNetwork",
    "padding": "Execution_enableInputAndOutputPadding",
    "device memory": "Memory_createFromDesc",
    "output shapes": "Execution_getOutputOperandRank",
    "timing": "Execution_setMeasureTiming",
    "priorities": "Compilation_setPriority",
}


@dataclass(frozen=True)
class Target:
    """`driver` is "stub", a path, or None for the system's. `device` defaults to the first accelerator.

    `remote` names the machine that has the driver, as for `nnapi_py.load`.
    """

    backend: str = "nnapi"
    driver: str | None = None
    device: str | None = None
    remote: str | None = None

    def __post_init__(self) -> None:
        if self.backend not in _PACKAGES:
            raise ValueError(f"unknown backend {self.backend!r}; choose from {', '.join(_PACKAGES)}")

    def load(self, timeout: float = 300) -> Runtime:
        """Load the library into this process, or into a new agent. The stub is used only if it is named.

        An agent takes a call for hung after `timeout` seconds.
        """
        package = importlib.import_module(_PACKAGES[self.backend])
        if not self.remote:
            return package.load(self.driver, stub_fallback=False)
        remote = Remote(self.remote, timeout, quiet=True)
        try:
            return package.load(self.driver, stub_fallback=False, remote=remote)
        except BaseException:
            remote.close()
            raise

    def device_of(self, runtime: Runtime) -> Device | None:
        """The device to test. Android's CPU device is the default only where there is no other."""
        if self.device:
            return runtime.device(self.device)
        return min(runtime.devices, key=lambda device: device.name == CPU_NAME, default=None)


@dataclass
class DriverInfo:
    """What is tested. Below feature level 3 devices can't be chosen, and `device` is empty."""

    backend: str
    path: str = ""
    is_stub: bool = False
    device: str = ""
    version: str = ""
    #: The lower of the runtime's and the device's.
    feature_level: int = 0
    other_devices: list[str] = field(default_factory=list)
    #: The machine that holds the driver, if it is not this one.
    remote: str = ""
    #: What the runtime offers, of all that some trials need.
    abilities: list[str] = field(default_factory=list)


class Subject:
    """One device of a loaded driver."""

    def __init__(self, target: Target, timeout: float = 300) -> None:
        self.runtime = runtime = target.load(timeout)
        self.device = target.device_of(runtime)
        tested = self.device or runtime
        abilities = {name: runtime.has(function) for name, function in _ABILITIES.items()} | {
            "reuse": runtime.reuses_executions,
            "nnapi": runtime.backend == "nnapi",
            "local": not runtime.remote,
        }
        #: Some runtimes export the functions of bursts and never make one. That is no fault.
        self.has_made_a_burst = False
        self.info = DriverInfo(
            target.backend,
            runtime.path,
            runtime.is_stub,
            self.device.name if self.device else "",
            tested.version,
            max(min(runtime.feature_level, tested.feature_level), 1),
            [device.name for device in runtime.devices if device is not self.device],
            target.remote or "",
            [name for name, present in abilities.items() if present],
        )

    def supports(self, model: Model) -> bool:
        """Whether the device takes every operation. A runtime that can't be asked has to."""
        can_ask = self.device or self.runtime.backend == "neuron"
        return not can_ask or all(model.supported_operations(self.device))

    def compile(self, model: Model, **options: Any) -> Compilation:
        """Compile for this device alone."""
        return model.compile(self.device, **options)
