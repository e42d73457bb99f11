"""Puts models to the driver, and keeps what comes back: its answers, and the compilations."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

from nnapi_py import DeadObjectError, DriverError
from nnapi_py.codes import OperandCode
from nnapi_py.spec import ModelSpec
from nnapi_py.table.violation import type_name

from ..framework import SerializationError
from ..mapping.refusal import Kind, Refusal
from ..mapping.shared_pool import SharedPool
from ..mapping.target import operation_keys
from .driver import Driver

if TYPE_CHECKING:
    from nnapi_py import Compilation, Memory, Model

T = TypeVar("T")

#: Results that may say that a model is too much for the driver, so that its parts are worth trying.
_ABOUT_THE_MODEL = frozenset({"OP_FAILED", "BAD_DATA", "OUT_OF_MEMORY", "RESOURCE_EXHAUSTED_PERSISTENT"})
#: Results that say that this was a bad moment, so that one more try is worth it.
_PASSING = frozenset({"DEAD_OBJECT", "UNAVAILABLE_DEVICE", "RESOURCE_EXHAUSTED_TRANSIENT"})


def is_about_the_model(error: DriverError) -> bool:
    """Whether a failure could be down to the model, and not to the state of the driver or to a deadline."""
    return error.result is None or error.result.name in _ABOUT_THE_MODEL


@dataclasses.dataclass
class _Held:
    model: Model | None = None
    compilation: Compilation | None = None
    cache_key: bytes = b""


class Compiler:
    """Serves one model. The driver's objects for a `ModelSpec` last as long as the spec does.

    weights: gives the memories in which the model's constants lie, when they are first needed.
    """

    def __init__(self, driver: Driver, weights: Callable[[], Sequence[Memory]] = tuple) -> None:
        self.driver, self._weights = driver, weights
        self._memories: Sequence[Memory] | None = None
        runtime = driver.runtime
        #: Where large constants that mappings make go, if the driver can map this process's memory.
        self.pool = SharedPool() if runtime and runtime.backend == "nnapi" and not runtime.remote else None
        self._held: weakref.WeakKeyDictionary[ModelSpec, _Held] = weakref.WeakKeyDictionary()
        #: What the driver has said of single operations, by `operation_key`. Until it refuses one, both are
        #: empty, since a driver that takes everything should cost no time here.
        self.refused: dict[Hashable, Refusal] = {}
        self._accepted: set[Hashable] = set()

    def refusals(self, spec: ModelSpec, *, ask: bool = True) -> dict[int, Refusal]:
        """The operations that the devices refuse, by position.

        They are asked only if the model has new operations. Without `ask`, only the cache is.
        """
        keys = operation_keys(spec) if self.refused or self._accepted else []
        known = {position: self.refused[key] for position, key in enumerate(keys) if key in self.refused}
        if known or not self.driver.answers or (keys and self._accepted.issuperset(keys)):
            return known
        flags = self._supported(spec) if ask else self.recall(spec, "supported") or b"\1"
        if all(flags) and not (keys and ask):
            return {}
        keys = keys or operation_keys(spec)
        self._accepted.update(key for key, supported in zip(keys, flags) if supported)
        relaxed = self._supported_if_relaxed(spec, flags)
        for operation, key, supported, if_relaxed in zip(spec.operations, keys, flags, relaxed):
            if not supported:
                inputs = [spec.operands[index] for index in operation.inputs]
                for body in (operand.value for operand in inputs if isinstance(operand.value, ModelSpec)):
                    self.refusals(body)  # so that the nodes of a loop's body move on to other forms too
                name = self.driver.target.table.name_of(operation.code)
                what = f"{name} on {type_name(inputs[0].type)}"
                devices = " or ".join(self.driver.device_names) or "the driver"
                hint = "allow_fp16" if if_relaxed else f"a device that takes {what}"
                reason = f"{devices} does not support {what} with these operands"
                self.refused[key] = Refusal(Kind.UNSUPPORTED_BY_DEVICE, reason, hint)
        return {position: self.refused[key] for position, key in enumerate(keys) if not flags[position]}

    def takes(self, spec: ModelSpec) -> bool:
        """Whether the devices support all of a small model. The answer is remembered either way."""
        with contextlib.suppress(DriverError):
            if self.refusals(spec):
                return False
        self._accepted.update(operation_keys(spec))
        return True

    def older_devices_claim(self, spec: ModelSpec) -> bool:
        """Whether a device below the target's level says that it supports any of the operations."""
        older = [device for device in self.driver.devices if device.feature_level < self.driver.target.level]
        return any(self._calling(lambda: self._model(spec).supported_operations(older)))

    def compile(self, spec: ModelSpec) -> Compilation:
        """The model's compilation, which is made only once."""
        held = self._held.setdefault(spec, _Held())
        if held.compilation is None:
            held.compilation = self._calling(lambda: self._restored(spec) or self._compiled(spec))
        return held.compilation

    def recall(self, spec: ModelSpec, subject: str) -> bytes | None:
        """What an earlier run stored about this model, if there is a cache and it has that."""
        if self.driver.cache is not None:
            with contextlib.suppress(SerializationError):
                return self.driver.cache.entry_for_delegate(
                    subject.encode() + self.cache_key(spec)
                ).get_data()
        return None

    def remember(self, spec: ModelSpec, subject: str, data: bytes) -> None:
        """Store something about this model. A cache that can't be written only costs time."""
        if self.driver.cache is not None:
            with contextlib.suppress(SerializationError):
                self.driver.cache.entry_for_delegate(subject.encode() + self.cache_key(spec)).set_data(data)

    def cache_key(self, spec: ModelSpec) -> bytes:
        """A hash of the graph, the weights, the options, the devices and the driver's version."""
        held = self._held.setdefault(spec, _Held())
        held.cache_key = held.cache_key or self.driver.cache_key(spec)
        return held.cache_key

    def release(self, specs: Iterable[ModelSpec]) -> None:
        """Let go of the driver's objects for some models. They are made again if they are needed."""
        for spec in specs:
            self._held.pop(spec, None)

    def close(self) -> None:
        """Let go of everything, the model's file included."""
        self._held.clear()
        if self.pool:
            self.pool.close()
        self._memories, self._weights = None, tuple

    def _model(self, spec: ModelSpec) -> Model:
        held = self._held.setdefault(spec, _Held())
        if self._memories is None:
            self._memories = self._weights()
        if held.model is None:
            runtime = self.driver.running()
            pooled = self.pool.memories(runtime) if self.pool else ()
            held.model = runtime.model(spec, [*self._memories, *pooled])
        return held.model

    def _supported(self, spec: ModelSpec) -> bytes:
        flags = self.recall(spec, "supported")
        if flags is None:
            flags = bytes(self._calling(lambda: self.driver.supported(self._model(spec))))
            if any(flags):  # Android turns a query that failed into the answer that nothing is supported
                self.remember(spec, "supported", flags)
        return flags

    def _supported_if_relaxed(self, spec: ModelSpec, flags: bytes) -> bytes:
        """The answer with `allow_fp16`. It is asked for only if no operation on float32 was accepted."""
        on_floats = [
            supported
            for operation, supported in zip(spec.operations, flags)
            if any(
                spec.operands[i].type == OperandCode.TENSOR_FLOAT32
                for i in operation.inputs + operation.outputs
            )
        ]
        if spec.relaxed or not on_floats or any(on_floats):
            return flags
        return self._supported(dataclasses.replace(spec, relaxed=True))

    def _restored(self, spec: ModelSpec) -> Compilation | None:
        stored = self.recall(spec, "network")
        return self.driver.restore(stored) if stored else None

    def _compiled(self, spec: ModelSpec) -> Compilation:
        token = None if self.driver.cache is None else self.cache_key(spec)
        compilation = self.driver.compile(self._model(spec), token)
        if token and (stored := self.driver.store(compilation)):
            self.remember(spec, "network", stored)
        return compilation

    def _calling(self, work: Callable[[], T], *, again: bool = True) -> T:
        """Do `work` on the driver. After a failure that may pass, wait for the devices and try once more."""
        try:
            return self.driver.running().library.batch(work)
        except DriverError as error:
            self.driver.failed(error)
            if not again or error.result is None or error.result.name not in _PASSING:
                raise
            if isinstance(error, DeadObjectError):
                self.driver.wait()
        return self._calling(work, again=False)
