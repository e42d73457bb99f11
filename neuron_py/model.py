"""What Neuron adds to a model."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

import nnapi_py
from nnapi_py.codes import OperandCode
from nnapi_py.spec import ChannelScales, Extension, Operand, Operation

from .compilation import Compilation

if TYPE_CHECKING:
    from nnapi_py.runtime import Devices


class Model(nnapi_py.Model):
    """A Neuron model. It is built exactly as an NNAPI one is."""

    def set_name(self, name: str) -> None:
        """Name the model."""
        text = name.encode()
        self._calls("Model_setName", self._pin(text), text)

    def set_channel_quantization(
        self, operand: SupportsIndex, scales: Any, zero_points: Any, axis: int = 0
    ) -> None:
        """Give an asymmetric per-channel tensor a scale and a zero point for each index along `axis`."""
        channels = ChannelScales(np.array(scales, np.float32), axis, np.array(zero_points, np.int32))
        self._send_channels(operand.__index__(), channels)
        self._record(operand.__index__(), channels=channels)

    def _send_channels(self, index: int, channels: ChannelScales) -> None:
        if channels.zero_points is None:
            return super()._send_channels(index, channels)
        ffi = self._calls.ffi
        scales = ffi.from_buffer("float[]", np.ascontiguousarray(channels.scales, np.float32))
        zeros = ffi.from_buffer("int32_t[]", np.ascontiguousarray(channels.zero_points, np.int32))
        fields = [(channels.axis, len(scales), scales, len(zeros), zeros)]
        self._calls("Model_setOperandPerChannelQuantParams", self._pin(scales, zeros), index, fields)

    def add_extension_operation(
        self,
        name: str,
        vendor: str,
        device: nnapi_py.Device | str,
        inputs: Iterable[SupportsIndex],
        outputs: Iterable[SupportsIndex],
    ) -> None:
        """Add an operation that one device knows by its name and vendor."""
        (target,) = self.runtime.find_devices(device)
        ins, outs = tuple(map(self.index_of, inputs)), tuple(map(self.index_of, outputs))
        words = name.encode(), vendor.encode()
        operands = len(ins), ins, len(outs), outs
        self._calls("Model_addOperationExtension", self._pin(words), *words, target.ptr, *operands)
        self._spec.operations.append(Operation(Extension(f"{vendor}.{name}"), ins, outs))
        self._spec_is_complete = False

    def _extension_in_c(self, code: Extension, inputs: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
        """Neuron's general operations share one code, and take their name as a last input."""
        from . import table

        name = table.general_name(code)
        if name is None:
            return super()._extension_in_c(code, inputs)
        data = table.pack_name(name)
        index = self.add_operand(Operand(table.NAME_OPERAND, (len(data),), value=data))  # type: ignore[arg-type]
        self._record(index, type=OperandCode.TENSOR_QUANT8_ASYMM, scale=1.0)  # plain bytes, to the table
        return super()._extension_in_c(table.GENERAL_OPERATION, (*inputs, index))

    def supported_operations(
        self,
        devices: Devices | None = None,
        *,
        preference: int | str | None = None,
        priority: int | str | None = None,
        options: str = "",
        optimization_hint: int | str | None = None,
        l1_memory_kb: int | None = None,
    ) -> list[bool]:
        """For each operation, whether it can be compiled with these arguments of `compile`.

        A library that can't ask a compilation is asked about the model, and the settings don't count.
        """
        chosen = None if devices is None else self.runtime.find_devices(devices)

        def ask_compilation() -> list[bool]:
            with self._tuned(chosen, options, optimization_hint, l1_memory_kb) as compilation:
                if preference is not None:
                    compilation.set_preference(preference)
                if priority is not None:
                    compilation.set_priority(priority)
                return compilation.supported_operations()

        if self._calls.has("Compilation_getSupportedOperations"):
            return self._library.batch(ask_compilation)
        if chosen is not None:
            return super().supported_operations(chosen)
        flags = self._calls.ffi.new("bool[]", len(self._spec.operations))
        self._calls("Model_getSupportedOperations", self.ptr, flags, len(flags))
        return list(flags)

    def compilation(self, devices: Devices | None = None, *, options: str = "") -> Compilation:
        """An unfinished compilation. `options` are for the compiler, in its own command-line form."""
        chosen = None if devices is None else self.runtime.find_devices(devices)
        # On a device, options are set afterwards. Only a compiler for hosts takes them at creation.
        if options and chosen is None and not self._calls.has("Compilation_setOptimizationString"):
            created, text = self._calls.ffi.new("NeuronCompilation**"), options.encode()
            self._calls("Compilation_createWithOptions", self._pin(text), created, text)
            return Compilation(self.runtime, created[0], self.ptr, self._spec)
        raw = self._create_compilation(chosen)
        compilation = Compilation(self.runtime, raw, self.ptr, self._spec, chosen or ())
        if options:
            compilation.set_optimization_string(options)
        return compilation

    def _tuned(
        self, devices: Devices | None, options: str, hint: int | str | None, l1_memory_kb: int | None
    ) -> Compilation:
        """An unfinished compilation with the settings that only Neuron has."""
        compilation = self.compilation(devices, options=options)
        if hint is not None:
            compilation.set_optimization_hint(hint)
        if l1_memory_kb is not None:
            compilation.set_l1_memory_kb(l1_memory_kb)
        return compilation

    def compile(
        self,
        devices: Devices | None = None,
        *,
        preference: int | str | None = None,
        priority: int | str | None = None,
        timeout_ns: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_token: bytes | None = None,
        options: str = "",
        optimization_hint: int | str | None = None,
        l1_memory_kb: int | None = None,
        boost: int | None = None,
    ) -> Compilation:
        """As `nnapi_py.Model.compile`, with Neuron's own settings. Neuron has no `timeout_ns`."""
        chosen = None if devices is None else self.runtime.find_devices(devices)
        settings = options, optimization_hint, l1_memory_kb

        def create() -> Compilation:
            compilation = self._tuned(chosen, *settings)
            compilation.boost = boost
            self._compile(compilation, preference, priority, timeout_ns, cache_dir, cache_token, *settings)
            return compilation

        return self._library.batch(create)


def answers_queries(runtime: nnapi_py.Runtime, *, for_devices: bool) -> bool:
    """Whether the library has a function behind `Model.supported_operations`, with or without devices."""
    of_model = "Model_getSupportedOperationsForDevices" if for_devices else "Model_getSupportedOperations"
    return runtime.has("Compilation_getSupportedOperations") or runtime.has(of_model)


def has_extensions(runtime: nnapi_py.Runtime) -> bool:
    """Whether the library has the calls that an operation whose code is an `Extension` needs."""
    return runtime.has("Model_getExtensionOperationType") and runtime.has("Model_getExtensionOperandType")
