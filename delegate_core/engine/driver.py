"""What planning asks of a driver: its devices and level, what it supports, and compilations."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from nnapi_py import DriverError, Runtime
from nnapi_py.codes import LATEST_FEATURE_LEVEL
from nnapi_py.spec import Array, ModelSpec

from ..framework import Serialization, SerializationError
from ..framework.serialization import sha256
from ..mapping.refusal import Refusal
from ..mapping.target import Target
from .options import NO_DRIVER, Options

if TYPE_CHECKING:
    from nnapi_py import Binding, Compilation, Device, Memory, Model
    from nnapi_py.table import OperationTable


class Offer:
    """A model put to a driver. It is loaded and hashed at most once, and only if an answer needs that."""

    def __init__(self, driver: Driver, spec: ModelSpec, memories: Sequence[Memory]) -> None:
        self.driver, self.spec, self.memories = driver, spec, memories

    @cached_property
    def model(self) -> Model:
        return self.driver.running().model(self.spec, self.memories)

    @cached_property
    def key(self) -> bytes:
        """A hash of the graph, the weights, the options, the devices and the driver's version."""
        from nnapi_py.spec_io import digest

        return sha256(digest(self.spec) + self.driver.identity).digest()

    def recall(self, subject: str) -> bytes | None:
        """What an earlier run stored about this model, if there is a cache and it has that."""
        if self.driver.cache is not None:
            with contextlib.suppress(SerializationError):
                return self.driver.cache.entry_for_delegate(subject.encode() + self.key).get_data()
        return None

    def remember(self, subject: str, data: bytes) -> None:
        """Store something about this model. A cache that can't be written only costs time."""
        if self.driver.cache is not None:
            with contextlib.suppress(SerializationError):
                self.driver.cache.entry_for_delegate(subject.encode() + self.key).set_data(data)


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
            self.runtime = given if isinstance(given, Runtime) else self._load(given)
            if self.runtime.backend != self.backend:
                raise ValueError(
                    f"{self.runtime.path} is a {self.runtime.backend} library, not {self.backend}"
                )
            level = self._choose_devices(self.runtime)
        table = self._table() if self.runtime is None else self.runtime.table
        if options.mappings is not None and options.mappings.operations:
            table = table.extended(*options.mappings.operations)
        level = min(level, options.feature_level or level)
        self.refused: dict[Any, Refusal] = {}
        self.target = Target(
            self.backend, level, table, options.allow_fp16, self._may_use_android_cpu(), self.refused
        )
        self.cache = (
            None if options.cache_dir is None else Serialization(os.path.expanduser(options.cache_dir))
        )

    @property
    def name(self) -> str:
        """What the report calls the driver."""
        if self.runtime is None:
            return NO_DRIVER
        return "stub" if self.runtime.is_stub else str(self.runtime.path)

    @cached_property
    def identity(self) -> bytes:
        """All that an answer can depend on, apart from the model."""
        driver = self.backend, self.name, self.device_names, self._versions()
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

    def supported(self, offer: Offer) -> Sequence[int]:
        """For each operation, whether the devices support it."""
        flags = offer.recall("supported")
        if flags is None:
            flags = bytes(self._query(offer))
            offer.remember("supported", flags)
        return flags

    def failed(self, error: DriverError) -> None:
        """Take note of a call that failed."""
        self.last_result = error.code

    def compile(self, offer: Offer) -> Compilation:
        raise NotImplementedError

    def allocate(self, size: int) -> Array:
        """Zeroed bytes for inputs and outputs, in memory that the driver can use in place."""
        raise NotImplementedError

    def bind(self, compilation: Compilation, inputs: list[Array], outputs: list[Array]) -> Binding:
        raise NotImplementedError

    def _may_use_android_cpu(self) -> bool:
        return False

    def _versions(self) -> list[str]:
        return [self.running().version, *(device.version for device in self.devices)]

    def _query(self, offer: Offer) -> list[bool]:
        raise NotImplementedError

    def _load(self, driver: Any) -> Runtime:
        raise NotImplementedError

    def _table(self) -> OperationTable:
        raise NotImplementedError

    def _choose_devices(self, runtime: Runtime) -> int:
        """Set `devices`, and return the feature level to emit for."""
        raise NotImplementedError
