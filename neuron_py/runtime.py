"""A loaded Neuron Adapter library."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

import nnapi_py
from nnapi_py import DeviceType, Memory, ModelSpec, Operand
from nnapi_py.codes import LATEST_FEATURE_LEVEL
from nnapi_py.handle import Handle
from nnapi_py.library import Api, observed
from nnapi_py.loader import Driver, open_driver

from . import _ffi, declarations, stored
from .codes import Result
from .compilation import Compilation
from .constants import neuron_constants
from .memory import HostMemory, dma_memory
from .model import Model

if TYPE_CHECKING:
    from nnapi_py.linker import Linker
    from nnapi_py.remote import Remote
    from nnapi_py.table import OperationTable

#: Adapters that go through the Neuron service, which a phone has from this NeuroPilot magic number on.
SERVICE_ADAPTERS, FIRST_WITH_SERVICE = ("libneuronusdk_adapter.so", "libneuronusdk_adapter.9.mtk.so"), 300
_LIBRARY_NAMES = (
    # Of these five, LiteRT ends up with the first that loads.
    "libneuron_adapter.so",
    "libneuron_adapter_mgvi.so",
    *SERVICE_ADAPTERS,
    "libneuronusdk_adapter.mtk.so",
    # Genio boards and older phones may have only one of these.
    "libneuron_adapter.mtk.so",
    *(f"libneuronusdk_adapter.mtk.so.{version}" for version in ("9", "8", "7", "6", "6.3.3", "5")),
)


def _search_order(linker: Linker) -> Sequence[str]:
    """On a machine without the Neuron service, its adapters are the last resort."""
    magic = None
    with suppress(OSError):
        helper = observed("dlopen", linker.open, "libneuron_sys_util.mtk.so")
        (getter,) = linker.find(helper, ["NeuronService_getNeuroPilotMagicNumber"])
        magic = getter and linker.get_int32(getter)
    has_service = (magic or 0) >= FIRST_WITH_SERVICE
    return sorted(_LIBRARY_NAMES, key=lambda name: name in SERVICE_ADAPTERS and not has_service)


API = Api(
    backend="neuron",
    title="Neuron",
    prefix=declarations.PREFIX,
    ffi=_ffi.ffi,
    prototypes=declarations.PROTOTYPES,
    results=Result,
    constants=neuron_constants,
    library_names=_LIBRARY_NAMES,
    search_order=_search_order,
)


def load(driver: Driver = None, *, remote: str | Remote | None = None, stub_fallback: bool = True) -> Runtime:
    """Open the system's Neuron library, the library at a path, or "stub".

    Off Android, where the system has none, the default is the Neuron stub, with a `StubWarning`. Without
    `stub_fallback` it is a `LoadError`. `remote` is as for `nnapi_py.load`.
    """
    return Runtime(open_driver(API, driver, remote, stub_fallback))


class Device(nnapi_py.Device):
    """One Neuron device. Neuron does not tell its type, and its version and level are the runtime's."""

    def __init__(self, runtime: nnapi_py.Runtime, ptr: object) -> None:
        super().__init__(runtime, ptr)
        self.type, self.version, self.feature_level = (
            DeviceType.UNKNOWN,
            runtime.version,
            runtime.feature_level,
        )

    @property
    def description(self) -> str:
        """What the driver says about it."""
        return self._calls.text("Device_getDescription", self.ptr)

    def supports_extension(self, name: str) -> bool:
        """Whether the library has the vendor extension. Neuron answers for all its devices at once."""
        return self._calls.get("bool", "Device_getExtensionSupport", name.encode())


class Runtime(nnapi_py.Runtime):
    """A loaded Neuron library.

    Neuron has no feature levels, so `feature_level` is the highest: ask the model what is supported.
    """

    _device_class = Device

    def _read_feature_level(self) -> int:
        return LATEST_FEATURE_LEVEL

    @cached_property
    def table(self) -> OperationTable:
        """NNAPI's operations and Neuron's own."""
        from .table import NEURON

        return NEURON

    @cached_property
    def version_info(self) -> tuple[int, int, int]:
        """The major, minor and patch version."""
        version = self.ffi.new("NeuronRuntimeVersion*")
        self.calls("_getVersion", version)
        return version.major, version.minor, version.patch

    @property
    def version(self) -> str:
        """The version, such as "8.2.26"."""
        return ".".join(map(str, self.version_info))

    @property
    def reuses_executions(self) -> bool:
        return True

    @property
    def l1_memory_kb(self) -> int:
        """The size of the APU's L1 memory."""
        return self.calls.get("uint32_t", "_getL1MemorySizeKb")

    @property
    def magic_number(self) -> int:
        """The number by which clients tell NeuroPilot generations apart."""
        return self.calls.get("int32_t", "_getNeuroPilotMagicNumber")

    def model(self, spec: ModelSpec | None = None, memories: Sequence[Memory] = ()) -> Model:
        """An empty model, or the finished one that `spec` describes. Constants always go by pointer."""
        self._check_open()
        return self.library.batch(partial(Model, self, spec, memories))

    def memory(self, size: int) -> Memory:
        """New zeroed memory that reaches the driver by pointer. See also `dma_memory`."""
        self._check_new_memory(size)
        return HostMemory(self, size)

    def dma_memory(self, size: int, heap: str = "system") -> Memory:
        """New dma-buf memory, which the APU reads in place, from a heap in /dev/dma_heap."""
        self._check_new_memory(size)
        return dma_memory(self, size, heap)

    def restore(
        self, data: bytes, *, inputs: Sequence[Operand] | None = None, outputs: Sequence[Operand] = ()
    ) -> Compilation:
        """The compilation that `Compilation.store` saved, with no need for its model.

        For a bare network from another client, describe its `inputs` and `outputs` with `tensor_type`.
        A network from another major version of Neuron is refused: compile its model again.
        """
        self._check_open()
        saved = stored.unpack(bytes(data)) if inputs is None else stored.Stored(bytes(data), inputs, outputs)
        versions = f"it was compiled by Neuron {saved.version or '(unknown)'}, not by Neuron {self.version}"
        if saved.version and saved.version.split(".")[0] != str(self.version_info[0]):
            raise stored.RestoreError.because(Result.BAD_VERSION, f"{versions}; compile the model again")
        raw_model, raw = self.ffi.new("NeuronModel**"), self.ffi.new("NeuronCompilation**")
        if code := self.calls.Model_restoreFromCompiledNetwork(
            raw_model, raw, saved.network, len(saved.network)
        ):
            raise API.error(
                "Model_restoreFromCompiledNetwork", code, versions if code == Result.BAD_VERSION else ""
            )
        operands = [*saved.inputs, *saved.outputs]
        indexes = list(range(len(operands)))
        spec = ModelSpec(operands, [], indexes[: len(saved.inputs)], indexes[len(saved.inputs) :])
        with Handle(self, raw_model[0], self.calls.Model_free, saved.network) as model:
            return Compilation(self, raw[0], model.ptr, spec)
