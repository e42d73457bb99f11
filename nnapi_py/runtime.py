"""A loaded NNAPI library: its devices, and where models and memory come from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _ffi, android, declarations
from . import memory as memories
from .codes import LATEST_FEATURE_LEVEL, Result, feature_level_of
from .constants import nnapi_constants
from .device import Device
from .errors import InputError
from .execution import Event
from .handle import Closable, Handle
from .library import Api, Library
from .loader import Driver, open_driver
from .memory import Memory, MemoryDesc
from .model import Model
from .spec import ModelSpec

if TYPE_CHECKING:
    from .remote import Remote
    from .table import OperationTable

Devices: TypeAlias = "Device | str | Iterable[Device | str]"

API = Api(
    backend="nnapi",
    title="NNAPI",
    prefix=declarations.PREFIX,
    ffi=_ffi.ffi,
    prototypes=declarations.PROTOTYPES,
    results=Result,
    constants=nnapi_constants,
    library_names=("libneuralnetworks.so", "libneuralnetworks.so.1"),  # the second is on NXP's boards
)


def load(driver: Driver = None, *, remote: str | Remote | None = None, stub_fallback: bool = True) -> Runtime:
    """Open the system's NNAPI library, the library or support library at a path, or "stub".

    Off Android, where the system has no library, the default is the stub, with a `StubWarning`. Without
    `stub_fallback` it is a `LoadError`, which suits whatever tests or times a driver.

    With `remote` the library is another machine's: "adb", "adb:SERIAL" or "ssh:HOST". "local" keeps it in a
    child process. Each of those starts a new agent, which a `Remote`, such as `runtime.remote`, doesn't.
    """
    return Runtime(open_driver(API, driver, remote, stub_fallback))


class Runtime(Closable):
    """A loaded library. `lib` has every function and constant under its C name, and `ffi` makes arguments.

    Closing it stops it from making new objects. Those it has made work until they are closed themselves.
    """

    _device_class = Device

    def __init__(self, library: Library) -> None:
        super().__init__()
        self.library = library
        self.backend, self.path, self.is_stub = library.api.backend, library.path, library.is_stub
        self.lib, self.ffi = library.lib, library.api.ffi
        #: The `Remote` that holds the library, or None if this process does.
        self.remote = library.remote
        self.closed = False
        #: From 1 to 8.
        self.feature_level = self._read_feature_level()
        self.calls = library.calls(self.feature_level)

    def _read_feature_level(self) -> int:
        calls = self.library.calls(LATEST_FEATURE_LEVEL)
        if calls.has("_getRuntimeFeatureLevel"):
            return max(feature_level_of(calls._getRuntimeFeatureLevel()), 1)
        return self.library.exported_level

    @cached_property
    def table(self) -> OperationTable:
        """The operations that `model.ops` and explanations know. Assign an extended table to add some."""
        from .table import NNAPI

        return NNAPI

    @property
    def version(self) -> str:
        """The library's version, as far as it tells."""
        return f"feature level {self.feature_level}"

    @property
    def reuses_executions(self) -> bool:
        """Whether one execution can compute more than once."""
        return self.calls.has("Execution_setReusable")

    def has(self, function: str) -> bool:
        """Whether this device has a C function, named with or without its prefix: `has("Burst_create")`."""
        return self.calls.has(function)

    @cached_property
    def devices(self) -> list[Device]:
        """Every device. Below feature level 3 they can't be listed, and this is empty."""
        if not self.calls.has("_getDeviceCount"):
            return []
        ctype = f"{self.calls.api.prefix}Device*"
        count = self.calls.get("uint32_t", "_getDeviceCount")
        pointers = self.library.batch(lambda: [self.calls.get(ctype, "_getDevice", i) for i in range(count)])
        return [self._device_class(self, pointer) for pointer in pointers]

    def device(self, name: str) -> Device:
        """The device of this name."""
        for device in self.devices:
            if device.name == name:
                return device
        if not self.devices:
            self.calls.get("uint32_t", "_getDeviceCount")  # raises if that needs a higher feature level
        names = ", ".join(device.name for device in self.devices) or "none"
        raise ValueError(f"there is no device named {name!r}; the devices are: {names}")

    def find_devices(self, devices: Devices) -> list[Device]:
        """One device or several, each given as itself or by name."""
        listed = [devices] if isinstance(devices, (str, Device)) else devices
        found = [self.device(device) if isinstance(device, str) else device for device in listed]
        for device in found:
            if device.library is not self.library:
                raise InputError(f"{device} belongs to {device.library.path}, not to {self.path}")
        return found

    @property
    def default_loop_timeout_ns(self) -> int:
        """How long a WHILE may run unless an execution says otherwise."""
        return self.calls._getDefaultLoopTimeout()

    @property
    def maximum_loop_timeout_ns(self) -> int:
        """The longest that an execution may let a WHILE run."""
        return self.calls._getMaximumLoopTimeout()

    def model(self, spec: ModelSpec | None = None, memories: Sequence[Memory] = ()) -> Model:
        """An empty model to build on, or the finished model that `spec` describes.

        Large constants are lent, not copied: leave their arrays unchanged. One whose bytes lie inside one of
        `memories` is passed as part of that memory, which also spares the copy that Android would make.
        """
        self._check_open()
        return self.library.batch(partial(Model, self, spec, memories))

    def memory(self, size: int) -> Memory:
        """New shared memory of `size` zero bytes: ASharedMemory on Android, memfd elsewhere."""
        self._check_new_memory(size)
        return self.remote.memories.shared(self, size) if self.remote else memories.allocate(self, size)

    def memory_from_fd(
        self,
        fd: int,
        size: int | None = None,
        offset: int = 0,
        *,
        writable: bool | None = None,
        mapping: Any = None,
    ) -> Memory:
        """Share `size` bytes of a file, by default the rest of it. The caller may close `fd` afterwards.

        It is writable if the descriptor is. `mapping` is an existing shared mmap of the same bytes, to use
        instead of a new one: constants that are views of it can then be passed as part of this memory.
        """
        self._check_open()
        self._check_local("memory_from_fd", "a file descriptor")
        return memories.from_fd(self, fd, size, offset, writable, mapping)

    def hardware_memory(self, size: int, *, cacheable: bool = True) -> Memory:
        """New memory in an AHardwareBuffer, on Android. Without `cacheable` the CPU bypasses its cache."""
        self._check_new_memory(size)
        if self.remote:
            return self.remote.memories.hardware(self, size, cacheable)
        return memories.from_hardware_buffer(self, android.HardwareBuffer.allocate(size, cacheable))

    def memory_from_hardware_buffer(self, address: int) -> Memory:
        """Share the AHardwareBuffer that `address` points to. The memory takes its own reference to it."""
        self._check_open()
        self._check_local("memory_from_hardware_buffer", "an AHardwareBuffer")
        return memories.from_hardware_buffer(self, android.HardwareBuffer(address))

    def memory_desc(self) -> MemoryDesc:
        """An empty description of memory for a device to allocate."""
        self._check_open()
        return MemoryDesc(self)

    def event_from_fence(self, fd: int) -> Event:
        """An event that completes when a sync fence signals. Closing it waits for that."""
        self._check_open()
        raw = self.calls.get(f"{self.calls.api.prefix}Event*", "Event_createFromSyncFenceFd", fd)
        return Event(self, raw)

    def pointer_of(self, handle: Handle) -> Any:
        """The handle's pointer, if it is this library's. Another library would read it as garbage."""
        if handle.runtime.library is not self.library:
            raise InputError(f"{handle} belongs to {handle.runtime.path}, not to {self.path}")
        return handle.ptr

    def reconnected(self) -> Runtime:
        """After a `DriverLostError`, the same library in a new agent. Otherwise, this runtime."""
        if self.remote is None or not self.remote.closed:
            return self
        remote = type(self.remote)(self.remote.name, self.remote.timeout)
        return type(self)(open_driver(self.library.api, self.path, remote))

    def close(self) -> None:
        self.closed = True

    def _check_open(self) -> None:
        if self.closed:
            raise self._closed_error()

    def _check_local(self, method: str, thing: str) -> None:
        if self.remote:
            raise self.remote.refusal(method, thing)

    def _check_new_memory(self, size: int) -> None:
        self._check_open()
        if size <= 0:
            raise InputError(f"shared memory can't have {size} bytes")

    def __repr__(self) -> str:
        return f"<Runtime {self.backend} {self.path}>"
