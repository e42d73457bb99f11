"""The delegate's use of NNAPI: which devices, and which options each feature level has."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import nnapi_py
from nnapi_py import DriverError, Runtime
from nnapi_py.spec import Array

from ..mapping.refusal import Kind, Refusal
from .driver import Driver
from .options import NnapiOptions

if TYPE_CHECKING:
    from nnapi_py import Binding, Compilation, Model
    from nnapi_py.table import OperationTable

REFERENCE_DEVICE = "nnapi-reference"


class NnapiDriver(Driver):
    """An option that the runtime is too old for is left out, as it only tunes how the same result comes."""

    backend = "nnapi"
    options: NnapiOptions

    @property
    def reports_timing(self) -> bool:
        return self.options.measure_timing and len(self.devices) == 1

    def wait(self) -> None:
        for device in self.devices if self.running().has("Device_wait") else ():
            with contextlib.suppress(DriverError):
                device.wait()

    def compile(self, model: Model, cache_token: bytes | None) -> Compilation:
        options, has = self.options, self.running().has
        settings: dict[str, Any] = {
            "preference": options.number("execution_preference"),
            "priority": options.number("execution_priority") if has("Compilation_setPriority") else None,
            "timeout_ns": has("Compilation_setTimeout") and options.max_compilation_timeout_duration_ns,
        }
        devices = self.devices or None
        if self.cache is not None and has("Compilation_setCaching"):
            try:
                return model.compile(
                    devices, cache_dir=self.cache.cache_dir, cache_token=cache_token, **settings
                )
            except DriverError as error:  # the cache may be to blame
                self.failed(error)
        return model.compile(devices, **settings)

    def bind(
        self, compilation: Compilation, inputs: list[Array], outputs: list[Array], pad_to: int
    ) -> Binding:
        options, has = self.options, self.running().has
        burst = (
            compilation.prefers_burst
            if options.use_burst_computation is None
            else options.use_burst_computation
        )
        return compilation.bind(
            inputs,
            outputs,
            burst=burst and has("Burst_create"),
            timeout_ns=has("Execution_setTimeout") and options.max_execution_timeout_duration_ns,
            loop_timeout_ns=has("Execution_setLoopTimeout")
            and options.max_execution_loop_timeout_duration_ns,
            timing=self.reports_timing,
            pad_to=pad_to,
        )

    def _may_use_android_cpu(self) -> bool:
        chooses_alone = self.runtime is not None and not self.answers
        return chooses_alone or REFERENCE_DEVICE in self.device_names

    def _oldest_level(self) -> int:
        return min((max(device.feature_level, 1) for device in self.devices), default=super()._oldest_level())

    def _load(self, driver: Any, remote: Any) -> Runtime:
        return nnapi_py.load(driver, remote=remote)

    def _table(self) -> OperationTable:
        from nnapi_py.table import NNAPI

        return NNAPI

    def _choose_devices(self, runtime: Runtime) -> int:
        options = self.options
        if options.accelerator_names:
            self.devices = runtime.find_devices(options.accelerator_names)
        elif not runtime.has("_getDeviceCount"):  # the runtime alone chooses, and can't be asked
            self.answers = False
            return runtime.feature_level
        else:
            allowed = not options.disallow_nnapi_cpu
            self.devices = [
                device for device in runtime.devices if allowed or device.name != REFERENCE_DEVICE
            ]
        if not self.devices:
            hint = f'accelerator_name="{REFERENCE_DEVICE}", though it is slower than TFLite\'s own kernels'
            self.unusable = Refusal(Kind.UNSUPPORTED_BY_DEVICE, "this runtime has no accelerator", hint)
            return runtime.feature_level
        timeouts = options.max_compilation_timeout_duration_ns, options.max_execution_timeout_duration_ns
        if any(timeouts) and len(self.devices) > 1:
            names = ", ".join(device.name for device in self.devices)
            raise ValueError(
                f"NNAPI has timeouts for one device only: set accelerator_name to one of {names}"
            )
        return min(runtime.feature_level, max(1, *(device.feature_level for device in self.devices)))
