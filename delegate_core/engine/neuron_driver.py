"""The delegate's use of Neuron, which stores compiled networks in place of a cache of its own."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, cast

import neuron_py
from neuron_py.memory import device_memory
from neuron_py.model import answers_queries, has_extensions
from nnapi_py import DriverError, MissingFunctionError, Runtime
from nnapi_py.spec import Array, Extension

from ..mapping.refusal import Kind, Refusal
from .driver import Driver
from .options import NeuronOptions

if TYPE_CHECKING:
    from nnapi_py import Binding, Compilation, Memory, Model
    from nnapi_py.table import OperationTable


class NeuronDriver(Driver):
    """With no accelerator named, Neuron chooses among its devices."""

    backend = "neuron"
    options: NeuronOptions

    def __init__(self, options: NeuronOptions) -> None:
        super().__init__(options)
        self.check_mode = str(options.operation_check_mode)
        if self.runtime is not None and not has_extensions(self.runtime):
            refusal = Refusal(Kind.UNSUPPORTED_BY_DEVICE, "this Neuron adapter has no extension calls")
            names = [each.name for each in self.target.table if isinstance(each.code, Extension)]
            self.target = self.target._replace(avoided=dict.fromkeys(names, refusal))

    def supported(self, model: Model) -> list[bool]:
        return cast(neuron_py.Model, model).supported_operations(
            self.devices or None, **self._compiler_settings()
        )

    def compile(self, model: Model, cache_token: bytes | None) -> Compilation:
        return cast(neuron_py.Model, model).compile(self.devices or None, **self._compiler_settings())

    def store(self, compilation: Compilation) -> bytes:
        with contextlib.suppress(DriverError, MissingFunctionError):
            return cast(neuron_py.Compilation, compilation).store()
        return b""

    def restore(self, stored: bytes) -> Compilation | None:
        with contextlib.suppress(DriverError):  # the graph is at hand, so it can be compiled again
            return cast(neuron_py.Runtime, self.running()).restore(stored)
        return None

    def allocate(self, size: int) -> Memory:
        if self.options.use_ahwb:
            return device_memory(self.running(), size, cacheable=self.options.use_cacheable_buffer)
        return super().allocate(size)

    def bind(
        self, compilation: Compilation, inputs: list[Array], outputs: list[Array], pad_to: int
    ) -> Binding:
        binding = compilation.bind(inputs, outputs, pad_to=pad_to)
        execution = cast(neuron_py.Execution, binding.execution)
        if self.options.inference_deadline_ms:
            execution.set_deadline(self.options.inference_deadline_ms)
        if self.options.inference_abort_time_ms:
            execution.set_abort_time(self.options.inference_abort_time_ms)
        return binding

    @property
    def device_names(self) -> list[str]:
        devices = self.devices or (self.runtime.devices if self.runtime else [])
        return [device.name for device in devices]

    def _compiler_settings(self) -> dict[str, Any]:
        options = self.options
        return {
            "preference": options.number("execution_preference"),
            "priority": options.number("execution_priority"),
            "options": options.compile_options,
            "optimization_hint": options.optimization_hint or None,
        }

    def _versions(self) -> list[str]:
        runtime = self.running()
        devices = cast(
            list[neuron_py.Device], runtime.devices if runtime.has("Device_getDescription") else []
        )
        return [runtime.version, *(device.description for device in devices)]

    def _load(self, driver: Any, remote: Any) -> Runtime:
        return neuron_py.load(driver, remote=remote)

    def _table(self) -> OperationTable:
        from neuron_py.table import NEURON

        return NEURON

    def _choose_devices(self, runtime: Runtime) -> int:
        self.devices = runtime.find_devices(self.options.accelerator_names)
        self.answers = answers_queries(runtime, for_devices=bool(self.devices))
        return runtime.feature_level
