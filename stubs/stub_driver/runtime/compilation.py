"""Compilations: their options, and the choice of a device for each operation."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any

from nnapi_py.codes import CACHE_TOKEN_SIZE, Preference, Priority
from nnapi_py.spec import Extension, ModelSpec, Operand

from . import cache
from .api import Handle, Rejected, entry, read_bytes, read_text, require_buffer
from .compiled_model import CompiledModel
from .devices import Device, all_devices, chosen_devices
from .model import Model, known_extension


class Compilation(Handle):
    """With `devices`, only those run the model. Without, NNAPI's CPU takes what the others can't."""

    kind = "Compilation"
    spec: ModelSpec
    compiled: CompiledModel
    LAST_PREFERENCE: int = max(Preference)

    def __init__(self, model: Model, devices: list[Device] | None = None) -> None:
        model.require_finished()
        self.api, self.model, self.spec = model.api, model, model.spec
        self.explicit = devices is not None
        self.devices = devices or all_devices(model.api)
        self.state = "open"
        self._preference: int = Preference.FAST_SINGLE_ANSWER
        self._priority: int = Priority.DEFAULT
        self._timeout_ns = 0
        self._caching: tuple[str, bytes] | None = None
        self._attributes: set[Extension] = set()

    @entry("Compilation_setPreference")
    def set_preference(self, preference: int) -> None:
        self.require_open()
        if preference > self.LAST_PREFERENCE:
            raise Rejected("BAD_DATA", f"{preference} is not a preference")
        self._preference = preference

    @entry("Compilation_setPriority")
    def set_priority(self, priority: int) -> None:
        self.require_open()
        if priority not in tuple(Priority):
            raise Rejected("BAD_DATA", f"{priority} is not a priority")
        self._priority = priority

    @entry("Compilation_setTimeout")
    def set_timeout(self, duration: int) -> None:
        self.require_open()
        self.require_one_device("a timeout")
        self._timeout_ns = duration

    @entry("Compilation_setCaching")
    def set_caching(self, folder: Any, token: Any) -> None:
        self.require_open()
        self._caching = read_text(folder), read_bytes(token, CACHE_TOKEN_SIZE)

    @entry("Compilation_addExtensionAttribute", nullable=("data",))
    def add_attribute(self, name: Any, code: int, data: Any, length: int) -> None:
        require_buffer(data, length)
        self.require_open()
        self.note_attribute(self._attributes, name, code)

    def note_attribute(self, attributes: set[Extension], name: Any, code: int) -> None:
        """Check an extension attribute of this compilation or of one of its executions."""
        self.require_one_device("an extension attribute")
        attribute = known_extension(self.api, name, code)
        if attribute in attributes:
            raise Rejected("BAD_DATA", f"attribute {code} of {attribute.name!r} is already set")
        attributes.add(attribute)

    @entry("Compilation_finish")
    def finish(self) -> str:
        self.require_open()
        self.state = "failed"
        self.model.require_alive("compilation")
        start = time.monotonic_ns()
        if self._preference < 0:
            raise Rejected("OP_FAILED", f"{self._preference} is not a preference")
        self.compiled = CompiledModel(self.spec, self.model.table, self._placement(self.spec))
        note = self._use_cache(*self._caching) if self._caching and self.compiled.accelerated else "compiled"
        if 0 < self._timeout_ns < time.monotonic_ns() - start:
            raise Rejected("MISSED_DEADLINE_PERSISTENT", f"compiling took more than {self._timeout_ns} ns")
        self.state = "finished"
        return note

    def _use_cache(self, folder: str, token: bytes) -> str:
        options = (
            [(device.name, device.version) for device in self.devices],
            int(self._preference),
            int(self._priority),
        )
        path = cache.entry_path(folder, token, self.spec, options)
        stored = cache.load(path) if folder else None
        if stored:
            self.compiled = CompiledModel(stored, self.model.table, self._placement(stored))
            return "cache hit"
        if folder:
            cache.store(path, self.spec)
        return "compiled"

    def _placement(self, spec: ModelSpec) -> list[Device]:
        """For each operation the first accelerator that takes it, or else the CPU."""
        placed: list[Device | None] = [None] * len(spec.operations)
        answers = {}
        for device in sorted(self.devices, key=lambda device: device.is_cpu):
            if None in placed:
                answers[device] = refusals = self.model.refusals(device, spec)
                placed = [found or (None if refusal else device) for found, refusal in zip(placed, refusals)]
        if None in placed:
            position = placed.index(None)
            reasons = "; ".join(
                f"{device.name}: {refusals[position]}" for device, refusals in answers.items()
            )
            raise Rejected("BAD_DATA", f"no device takes operation {position} ({reasons or 'there is none'})")
        devices = [device for device in placed if device]
        for device, count in Counter(devices).items():
            limit = device.limits.max_operations
            if limit is not None and count > limit:
                if not self.explicit and self.devices[-1].is_cpu:
                    return [self.devices[-1]] * len(devices)
                raise Rejected("OP_FAILED", f"{device.name} compiles {limit} operations at most, not {count}")
        return devices

    @entry("Compilation_getPreferredMemoryAlignmentForInput")
    def get_input_alignment(self, index: int, result: Any) -> None:
        result[0] = self.preferred("alignment", "input", index)

    @entry("Compilation_getPreferredMemoryAlignmentForOutput")
    def get_output_alignment(self, index: int, result: Any) -> None:
        result[0] = self.preferred("alignment", "output", index)

    @entry("Compilation_getPreferredMemoryPaddingForInput")
    def get_input_padding(self, index: int, result: Any) -> None:
        result[0] = self.preferred("padding", "input", index)

    @entry("Compilation_getPreferredMemoryPaddingForOutput")
    def get_output_padding(self, index: int, result: Any) -> None:
        result[0] = self.preferred("padding", "output", index)

    def preferred(self, quantity: str, side: str, index: int) -> int:
        """The alignment or padding that the devices in use would like."""
        self.require_ready()
        self.operand(side, index)
        return max(getattr(device.limits, quantity) for device in self.compiled.devices)

    def operand(self, side: str, index: int) -> Operand:
        """The model's "input" or "output" number `index`."""
        indexes = self.spec.inputs if side == "input" else self.spec.outputs
        if not 0 <= index < len(indexes):
            raise Rejected("BAD_DATA", f"there is no {side} {index}; the model has {len(indexes)}")
        return self.spec.operands[indexes[index]]

    def require_open(self) -> None:
        if self.state != "open":
            raise Rejected("BAD_STATE", f"the compilation has {self.state}, so it can't be changed")

    def require_ready(self, result: str = "BAD_STATE") -> None:
        if self.state != "finished":
            raise Rejected(
                result,
                "the compilation has failed" if self.state == "failed" else "the compilation is not finished",
            )

    def require_one_device(self, what: str) -> None:
        if not self.explicit or len(self.devices) != 1:
            raise Rejected("BAD_DATA", f"{what} needs a compilation that was created for exactly one device")

    def require_alive(self, user: str) -> None:
        super().require_alive(user)
        self.model.require_alive(user)


entry("Compilation_create")(Compilation)


@entry("Compilation_createForDevices")
def create_for_devices(model: Model, handles: Any, count: int) -> Compilation:
    return Compilation(model, chosen_devices(model.api, handles, count))
