"""What planning asks of a driver: its devices and level, what it supports, and compilations."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from nnapi_py import DriverError, Runtime
from nnapi_py.codes import LATEST_FEATURE_LEVEL
from nnapi_py.spec import Array, ModelSpec

from ..framework import Serialization
from ..framework.serialization import sha256
from ..mapping.refusal import Refusal
from ..mapping.target import Target
from .options import NO_DRIVER, Options

if TYPE_CHECKING:
    from nnapi_py import Binding, Compilation, Device, Memory, Model
    from nnapi_py.table import OperationTable


class Driver:
    """The part that both APIs share. `runtime` is None when planning with no driver."""

    backend: str
    #: When to ask for support: "whole_graph", "per_node", or with "none" after a failed compilation.
    check_mode = "whole_graph"
    #: Whether the driver can say what it supports.
    answers = True
    #: Set if no device may be used, and so nothing is delegated.
    unusable: Refusal | None = None

    def __init__(self, options: Options) -> None:
        self.options = options
        self.runtime: Runtime | None = None
        self.devices: list[Device] = []
        #: The code of the latest call that failed, or 0.
        self.last_result = 0
        level = LATEST_FEATURE_LEVEL
        if options.driver == NO_DRIVER:
            self.answers = False
        else:
            given = options.driver
            self.runtime = given if isinstance(given, Runtime) else self._load(given, options.remote)
            if options.remote is not None and self.runtime.remote is None:
                raise ValueError(f"remote={options.remote!r} is given with a runtime of this machine")
            if self.runtime.backend != self.backend:
                raise ValueError(
                    f"{self.runtime.path} is a {self.runtime.backend} library, not {self.backend}"
                )
            level = self._choose_devices(self.runtime)
        table = self._table() if self.runtime is None else self.runtime.table
        if options.mappings is not None and options.mappings.operations:
            table = table.extended(*options.mappings.operations)
        level = min(level, options.feature_level or level)
        self.target = Target(self.backend, level, table, options.allow_fp16, self._may_use_android_cpu())
        if (oldest := self._oldest_level()) < level:
            self.target = self.target._replace(oldest_level=oldest)
        if options.made_for is not None:
            options.made_for.check_driver(self.runtime)
        self.cache = (
            None if options.cache_dir is None else Serialization(os.path.expanduser(options.cache_dir))
        )

    @property
    def name(self) -> str:
        """What the report calls the driver."""
        if self.runtime is None:
            return NO_DRIVER
        return "stub" if self.runtime.is_stub else str(self.runtime.path)

    def cache_key(self, spec: ModelSpec) -> bytes:
        """A hash of a model with its weights, and of all else that the driver's answer can depend on."""
        from nnapi_py.spec_io import digest

        return sha256(digest(spec) + self._identity).digest()

    @cached_property
    def _identity(self) -> bytes:
        remote = self.running().remote
        driver = self.backend, self.name, self.device_names, self._versions(), remote and remote.identity
        return ascii((driver, self.options.cache_key, self.options.model_token)).encode()

    @property
    def device_names(self) -> list[str]:
        return [device.name for device in self.devices]

    @property
    def reports_timing(self) -> bool:
        """Whether executions are asked to measure themselves."""
        return False

    def running(self) -> Runtime:
        """The runtime, for work that can't be done without one."""
        if self.runtime is None:
            raise ValueError(f'a delegate with driver="{NO_DRIVER}" can plan a model, but not run it')
        return self.runtime

    def supported(self, model: Model) -> list[bool]:
        """For each operation, whether the devices support it."""
        return model.supported_operations(self.devices or None)

    def failed(self, error: DriverError) -> None:
        """Take note of a call that failed."""
        self.last_result = error.code

    def wait(self) -> None:
        """After a driver's process has died, wait until it is back, if the API can."""

    def compile(self, model: Model, cache_token: bytes | None) -> Compilation:
        raise NotImplementedError

    def store(self, compilation: Compilation) -> bytes:
        """What `restore` can make the compilation from. It is empty if the driver has a cache of its own."""
        return b""

    def restore(self, stored: bytes) -> Compilation | None:
        """A compilation from what `store` gave, unless the driver no longer takes that."""
        return None

    def allocate(self, size: int) -> Memory:
        """Zeroed memory for inputs and outputs, which the driver can use in place."""
        return self.running().memory(size)

    def bind(
        self, compilation: Compilation, inputs: list[Array], outputs: list[Array], pad_to: int
    ) -> Binding:
        """Tie a compilation to buffers, each of which owns the bytes up to a multiple of `pad_to`."""
        raise NotImplementedError

    def _may_use_android_cpu(self) -> bool:
        return False

    def _versions(self) -> list[str]:
        return [self.running().version, *(device.version for device in self.devices)]

    def _oldest_level(self) -> int:
        return LATEST_FEATURE_LEVEL

    def _load(self, driver: Any, remote: Any) -> Runtime:
        raise NotImplementedError

    def _table(self) -> OperationTable:
        raise NotImplementedError

    def _choose_devices(self, runtime: Runtime) -> int:
        """Set `devices`, and return the feature level to emit for."""
        raise NotImplementedError
