"""Where the Neuron Adapter differs from NNAPI. A setting whose meaning no open source shows has no effect."""

from __future__ import annotations

import struct
from typing import Any

from neuron_py.codes import Preference
from nnapi_py import spec_io
from nnapi_py.spec import Shape
from nnapi_py.table import byte_size

from .. import settings, vendor
from ..faults import EarlyRead
from .api import Api, Rejected, entry, ffi, read_bytes, read_text
from .compilation import Compilation
from .devices import all_devices, chosen_devices
from .execution import Execution
from .neuron_model import NeuronModel

L1_MEMORY_KB = 1024
MAGIC_NUMBER = 300
_NETWORK_MAGIC = b"STUBNET1"
#: The magic, the Neuron version that compiled the network, and the length of the ModelSpec that follows.
_NETWORK_HEADER = struct.Struct("<8s3BQ")


class NeuronCompilation(Compilation):
    """It can be asked what it supports before it is finished, and be stored afterwards."""

    model: NeuronModel
    LAST_PREFERENCE = max(Preference)

    def __init__(self, model: NeuronModel, devices: Any = None) -> None:
        super().__init__(model, devices)
        self._version = settings.profile.neuron_version
        self._options = ffi.new("char[]", b"")
        self._network = b""

    @entry("NeuronCompilation_setOptimizationString")
    def set_options(self, options: Any) -> None:
        self.require_open()
        self._options = ffi.new("char[]", ffi.string(options))

    @entry("NeuronCompilation_getOptimizationString")
    def get_options(self, result: Any) -> None:
        result[0] = self._options

    @entry(
        "NeuronCompilation_setL1MemorySizeKb",
        "NeuronCompilation_setOptimizationHint",
        "NeuronCompilation_setOnlyAllowOptimizationString",
        "NeuronCompilation_setSWDilatedConv",
        "NeuronCompilation_setTrimIOAlignment",
    )
    def set_hint(self, value: int) -> None:
        self.require_open()

    @entry("NeuronCompilation_getSupportedOperations")
    def get_supported(self, count: int, supported: Any) -> None:
        self.require_open()
        self.model.get_supported(supported, count, self.devices)

    @entry("NeuronCompilation_getInputPaddedSize")
    def get_input_size(self, index: int, size: Any) -> None:
        size[0] = self.padded_size("input", index)

    @entry("NeuronCompilation_getOutputPaddedSize")
    def get_output_size(self, index: int, size: Any) -> None:
        size[0] = self.padded_size("output", index)

    def padded_size(self, side: str, index: int) -> int:
        padding, size = self.preferred("padding", side, index), byte_size(self.operand(side, index))
        return size + -size % padding

    @entry("NeuronCompilation_getInputPaddedDimensions")
    def get_input_dimensions(self, index: int, dimensions: Any) -> None:
        self._write_dimensions("input", index, dimensions)

    @entry("NeuronCompilation_getOutputPaddedDimensions")
    def get_output_dimensions(self, index: int, dimensions: Any) -> None:
        self._write_dimensions("output", index, dimensions)

    def _write_dimensions(self, side: str, index: int, dimensions: Any) -> None:
        """Padding comes after the data, never between rows. Clients pass room for four dimensions."""
        self.require_ready()
        shape = self.operand(side, index).shape
        if len(shape) > 4:
            raise Rejected(
                "BAD_DATA", f"{side} {index} has rank {len(shape)}; padded dimensions need 4 at most"
            )
        dimensions[0 : len(shape)] = shape

    @entry("NeuronCompilation_getCompiledNetworkSize")
    def get_network_size(self, size: Any) -> None:
        size[0] = len(self._stored())

    @entry("NeuronCompilation_storeCompiledNetwork")
    def store(self, buffer: Any, size: int) -> None:
        network = self._stored()
        if size < len(network):
            raise Rejected("BAD_DATA", f"the network needs {len(network)} bytes, but the buffer has {size}")
        ffi.memmove(buffer, network, len(network))

    def _stored(self) -> bytes:
        self.require_ready()
        if not self._network:
            data = spec_io.dumps(self.compiled.spec)
            self._network = _NETWORK_HEADER.pack(_NETWORK_MAGIC, *self._version, len(data)) + data
        return self._network


class NeuronExecution(Execution):
    """It can be bound and run again and again, and its buffers may be longer than their data."""

    compilation: NeuronCompilation

    def __init__(self, compilation: NeuronCompilation) -> None:
        super().__init__(compilation)
        self.reusable = self.padded = True

    def require_open(self) -> None:
        if self.state == "running":
            raise Rejected("BAD_STATE", "the execution is running, so it can't be changed")

    @entry("NeuronExecution_setInput", nullable=("type", "buffer"))
    def set_input(self, index: int, described: Any, buffer: Any, length: int) -> None:
        if buffer and any(isinstance(each.fault, EarlyRead) for each in settings.planted):
            buffer = ffi.new("char[]", read_bytes(buffer, length))
        super().set_input(index, described, buffer, length)

    def given_shape(self, described: Any, complete: bool) -> Shape:
        raise Rejected("BAD_DATA", "Neuron takes only null for the type of an input or output")

    def check_binding(self, side: str, index: int, region_length: int | None) -> None:
        if region_length is not None and region_length < (size := self.compilation.padded_size(side, index)):
            raise Rejected(
                "BAD_DATA", f"{side} {index} needs {size} bytes of memory, but has {region_length}"
            )

    @entry("NeuronExecution_setAbortTime")
    def set_abort_time(self, milliseconds: int) -> None:
        self.require_open()
        self.timeout_ns = milliseconds * 1_000_000

    @entry(
        "NeuronExecution_setBoostHint",
        "NeuronExecution_setCacheFlushHint",
        "NeuronExecution_setDeadline",
        "NeuronExecution_setRunnerPoolSize",
        "NeuronExecution_setIODone",
        "NeuronExecution_setBatchDone",
    )
    def set_hint(self, value: int = 0) -> None:
        self.require_open()


entry("NeuronExecution_create")(NeuronExecution)
entry(*(f"NeuronCompilation_create{way}" for way in ("", "ForBatch", "ForDebug", "ForMultiExecutions")))(
    NeuronCompilation
)


@entry("NeuronCompilation_createForDevices")
def create_for_devices(model: NeuronModel, handles: Any, count: int) -> NeuronCompilation:
    return NeuronCompilation(model, chosen_devices(model.api, handles, count))


@entry("NeuronCompilation_createWithOptions", nullable=("options",))
def create_with_options(model: NeuronModel, options: Any) -> NeuronCompilation:
    compilation = NeuronCompilation(model)
    if options:
        compilation.set_options(options)
    return compilation


@entry("NeuronCompilation_createV2", nullable=("options",))
def create_v2(model: NeuronModel, compilation_type: int, options: Any) -> NeuronCompilation:
    return create_with_options(model, options)


@entry("NeuronModel_restoreFromCompiledNetwork", "NeuronModel_restoreFromCompiledNetworkV2")
def restore(
    api: Api, buffer: Any, size: int, compilation_type: Any = None
) -> tuple[NeuronModel, NeuronCompilation]:
    header = read_bytes(buffer, min(size, _NETWORK_HEADER.size))
    if len(header) < _NETWORK_HEADER.size or not header.startswith(_NETWORK_MAGIC):
        raise Rejected("BAD_DATA", "these bytes are not a network that the stub compiled")
    _, *version, length = _NETWORK_HEADER.unpack(header)
    if version[0] != settings.profile.neuron_version[0]:
        then, now = (".".join(map(str, each)) for each in (version, settings.profile.neuron_version))
        raise Rejected("BAD_VERSION", f"the network was compiled by Neuron {then}, and this is Neuron {now}")
    model = NeuronModel(api)
    try:
        model.spec = spec_io.loads(read_bytes(buffer + len(header), min(length, size - len(header))))
        model.table.check_model(model.spec)
    except ValueError as error:
        raise Rejected("BAD_DATA", f"the network can't be restored: {error}") from None
    model.constant_bytes = length
    model.mark_finished()
    compilation = NeuronCompilation(model)
    compilation.finish()
    return model, compilation


@entry("Neuron_getVersion")
def get_version(api: Api, version: Any) -> None:
    version.major, version.minor, version.patch = settings.profile.neuron_version


@entry("Neuron_getNeuroPilotMagicNumber")
def get_magic_number(api: Api, number: Any) -> None:
    number[0] = MAGIC_NUMBER


@entry("Neuron_getL1MemorySizeKb")
def get_l1_memory_size(api: Api, size: Any) -> None:
    size[0] = L1_MEMORY_KB


@entry("Neuron_getFeatureSupportedStatus")
def get_feature_status(api: Api, feature: int, supported: Any) -> None:
    supported[0] = False


@entry("NeuronDevice_getExtensionSupport")
def get_extension_support(api: Api, name: Any, supported: Any) -> None:
    supported[0] = bool(all_devices(api)) and read_text(name) in vendor.extension_names(api.backend)
