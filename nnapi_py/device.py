"""The devices that a runtime can compute on."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import forking
from .codes import DeviceType, feature_level_of

if TYPE_CHECKING:
    from .runtime import Runtime


class Device:
    """One device. The library owns it, so there is nothing to close."""

    def __init__(self, runtime: Runtime, ptr: Any) -> None:
        forking.note_use(runtime.library)
        self.library, self.ptr = runtime.library, ptr
        self._calls = runtime.calls

    @property
    def address(self) -> int:
        """The C pointer as a number."""
        return int(self._calls.ffi.cast("uintptr_t", self.ptr))

    @cached_property
    def name(self) -> str:
        """The name that selects it, such as "nnapi-reference"."""
        return self._calls.text("Device_getName", self.ptr)

    @cached_property
    def type(self) -> DeviceType:
        """Whether it is a CPU, a GPU or an accelerator."""
        code = self._calls.get("int32_t", "Device_getType", self.ptr)
        return DeviceType(code) if code in list(DeviceType) else DeviceType.UNKNOWN

    @cached_property
    def version(self) -> str:
        """The version of its driver, in the vendor's own form."""
        return self._calls.text("Device_getVersion", self.ptr)

    @cached_property
    def feature_level(self) -> int:
        """Its feature level, from 1 to 8. It can be lower than the runtime's."""
        return feature_level_of(self._calls.get("int64_t", "Device_getFeatureLevel", self.ptr))

    def supports_extension(self, name: str) -> bool:
        """Whether it has the vendor extension of this name."""
        return self._calls.get("bool", "Device_getExtensionSupport", self.ptr, name.encode())

    def wait(self) -> None:
        """Block until the device is alive, as after its driver has restarted."""
        self._calls("Device_wait", self.ptr)

    def __repr__(self) -> str:
        return f"<Device {self.name!r}>"
