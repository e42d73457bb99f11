"""A `Library` in an agent. Its functions take what cffi's take, so the bindings work on it unchanged."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from ..codes import MAX_COPIED_VALUE_SIZE
from ..declarations import Function
from ..errors import InputError
from ..library import Api, Library
from .arguments import EncodedCall, encoders
from .blocks import Span
from .wire import RESULT, CallMode, Value

if TYPE_CHECKING:
    from .connection import Remote

_Result = TypeVar("_Result")

#: What belongs to this machine, and so can't be given to another's driver or taken from it.
_LOCAL_ONLY = {
    "Memory_createFromFd": "a file descriptor",
    "Memory_createFromAHardwareBuffer": "an AHardwareBuffer",
    "Event_createFromSyncFenceFd": "a sync fence's descriptor",
    "Event_getSyncFenceFd": "a sync fence's descriptor",
}
_COMPUTES = "Execution_compute", "Execution_burstCompute"
_STARTS = "Execution_startCompute", "Execution_startComputeWithDependencies"

#: Stand-ins for the device's pointers, none of which is ever used twice.
_pointers = count(0x10000, 16)


@dataclass(eq=False)
class RemoteObject:
    """One of the driver's objects, and what the device must keep for it."""

    value: Value
    lent: set[Any] = field(default_factory=set)
    #: By role and index: an execution's buffers, those that an event has yet to bring back, or a model's
    #: constants that lie in memories.
    buffers: dict[tuple[str, int], Span] = field(default_factory=dict)
    #: All the bytes of a memory that we have mapped.
    span: Span | None = None
    #: A model's large constants that were set one by one, by index: the buffer, its length and its checksum.
    constants: dict[int, tuple[Any, int, int]] = field(default_factory=dict)
    is_event: bool = False
    #: The events that an event comes after.
    after: list[RemoteObject] = field(default_factory=list)
    #: For an event that has been awaited: the result.
    result: int | None = None

    def with_earlier(self) -> list[RemoteObject]:
        """Itself, and every event that has completed once it has."""
        found = [self]
        for event in found:  # it grows while it is walked
            found += [earlier for earlier in event.after if earlier not in found]
        return found


class RemoteLibrary(Library):
    """Pointers to the driver's objects are stand-ins here, which must never be read."""

    remote: Remote

    def __init__(self, api: Api, path: str, addresses: Mapping[str, int], remote: Remote) -> None:
        self.remote, self.agent = remote, remote.agent
        self._objects: dict[int, RemoteObject] = {}
        self._strings: dict[bytes, Any] = {}
        super().__init__(api, path, addresses)

    def batch(self, work: Callable[[], _Result]) -> _Result:
        return self.agent.batch(work)

    def unbatched(self) -> AbstractContextManager[None]:
        return self.agent.unbatched()

    def object_at(self, pointer: Any) -> RemoteObject:
        """The object that a pointer stands for."""
        found = self._objects.get(self._number(pointer))
        if found is None:
            raise InputError(f"{pointer} is not a live object of {self.path} on {self.remote.name}")
        return found

    def c_string(self, text: bytes) -> Any:
        """A copy of one of the driver's strings, which lives as long as the library."""
        return self._strings.setdefault(text, self.api.ffi.new("char[]", text))

    def _number(self, pointer: Any) -> int:
        return int(self.api.ffi.cast("uintptr_t", pointer))

    def _bind(self, function: Function, address: int) -> Any:
        name = function.name.removeprefix(self.api.prefix)
        if name.endswith("_free"):
            return partial(self._free, function, address)
        return partial(self._wait if name == "Event_wait" else self._call, function, name, address)

    def _free(self, function: Function, address: int, pointer: Any) -> None:
        """The garbage collector calls this at any time, so it only queues the call."""
        if found := self._objects.pop(self._number(pointer), None):
            self.agent.releases.append((address, function.name, found.value))

    def _wait(self, function: Function, name: str, address: int, pointer: Any) -> int:
        event = self.object_at(pointer) if pointer else None
        if event is None or (event.result is None and not self.agent.interrupts_a_turn):
            return self._call(function, name, address, pointer)
        self.agent.releases.append((address, function.name, event.value))
        return event.result or 0

    def _call(self, function: Function, name: str, address: int, *arguments: Any) -> int:
        if len(arguments) != len(function.parameters):
            raise TypeError(
                f"{function.name} expects {len(function.parameters)} arguments, got {len(arguments)}"
            )
        if name in _LOCAL_ONLY and not any(isinstance(argument, Value) for argument in arguments):
            raise self.remote.refusal(function.name, _LOCAL_ONLY[name])
        if name in _STARTS and arguments[0]:
            self._await_writers(self.object_at(arguments[0]))
        if name == "Model_finish" and arguments[0]:
            self._set_changed_constants(arguments[0])
        agent = self.agent
        with agent.turn():
            if code := agent.known_result(function.name):
                return code
            call = EncodedCall(self, arguments)
            for at, encode in enumerate(encoders(self.api.ffi, function)):
                encode(call, at)
            to_send, to_fetch = (
                [span for span in spans if not span.block.is_mirrored]
                for spans in self._transfers(name, call)
            )
            for span in to_send:
                span.block.send(span.start, span.end)
            deferred = agent.deferring and not (call.reads or to_fetch) and function.returns == "int"
            mode = CallMode.DEFERRED if deferred else CallMode.DRIVER
            into = call.made[0][1] if call.made else 0
            agent.request.call(address, *call.words, mode=mode, into=into, label=agent.label(function.name))
            code = 0 if deferred else self._complete(function, call, to_fetch)
            self._record(name, call, code)
            return code

    def _complete(self, function: Function, call: EncodedCall, to_fetch: Iterable[Span]) -> int:
        """Make the trip, and return the call's result."""
        result, agent = bytearray(), self.agent
        size = 4 if function.returns == "int" else 8
        agent.request.read(agent.address_of(RESULT), size, lambda _, answer: result.extend(answer))
        for read in call.reads:
            read()
        for span in to_fetch:
            span.block.fetch(span.start, span.end)
        agent.send()
        return int.from_bytes(result, "little", signed=function.returns != "uint64_t")

    def _transfers(self, name: str, call: EncodedCall) -> tuple[Iterable[Span], Iterable[Span]]:
        """The bytes that the device needs before this call, and those that it has for us afterwards."""
        subject = call.objects[0] if call.objects and call.arguments[0] else None
        if subject is None:
            return (), ()
        if name == "Memory_copy":
            spans = [memory.span for memory in call.objects]
            return [span for span in spans if span], [span for span in spans[1:] if span]
        if name == "Model_setOperandValueFromMemory":
            return filter(None, [_part_of_memory(call)]), ()
        if name == "Model_finish":
            return subject.buffers.values(), ()
        if name not in (*_COMPUTES, *_STARTS, "Event_wait"):
            return (), ()
        used, written = {}, {}
        for holder in subject.with_earlier():
            for (role, _), span in holder.buffers.items():
                used[span[:3]] = span
                if role == "Output":
                    written[span[:3]] = span
        return () if name == "Event_wait" else used.values(), () if name in _STARTS else written.values()

    def _record(self, name: str, call: EncodedCall, code: int) -> None:
        """Note what the call has made, and what the driver now holds."""
        if name == "Event_wait" and call.objects:
            call.objects[0].result = code
            for event in call.objects[0].with_earlier():
                event.buffers, event.after = {}, []
        made = []
        for pointer, slot in call.made:
            number = 0 if code else next(_pointers)
            pointer[0] = self.api.ffi.cast(self.api.ffi.typeof(pointer).item, number)
            if code:
                self.agent.give_back(slot)
            else:
                made.append(self._objects.setdefault(number, RemoteObject(Value(slot))))
        if code:
            return
        for holder in made or call.objects[:1]:
            holder.lent.update(call.lent)
        if name in _STARTS and made:
            made[0].is_event, made[0].buffers = True, dict(call.objects[0].buffers)
            made[0].after = call.objects[1:]
        elif name.startswith(("Execution_setInput", "Execution_setOutput")):
            key = "Input" if "Input" in name else "Output", call.arguments[1]
            span = _part_of_memory(call) if name.endswith("FromMemory") else call.span
            call.objects[0].buffers.pop(key, None)
            if span:
                call.objects[0].buffers[key] = span
        elif name.startswith("Model_setOperandValue"):
            self._record_constant(name, call)

    def _record_constant(self, name: str, call: EncodedCall) -> None:
        model, index = call.objects[0], call.arguments[1]
        model.constants.pop(index, None)
        model.buffers.pop(("Input", index), None)
        if name.endswith("FromMemory") and (span := _part_of_memory(call)):
            model.buffers["Input", index] = span
        elif name == "Model_setOperandValue" and not self.agent.deferring:
            buffer, length = call.arguments[2:]
            if length > MAX_COPIED_VALUE_SIZE and isinstance(buffer, self.api.ffi.CData) and buffer:
                model.constants[index] = buffer, length, zlib.crc32(self.api.ffi.buffer(buffer, length))

    def _set_changed_constants(self, pointer: Any) -> None:
        """Android reads a large constant when its model is finished, and we have read it when it was set."""
        model, set_value = self.object_at(pointer), f"{self.api.prefix}Model_setOperandValue"
        for index, (buffer, length, checksum) in list(model.constants.items()):
            if zlib.crc32(self.api.ffi.buffer(buffer, length)) != checksum:
                getattr(self.lib, set_value)(pointer, index, buffer, length)
        model.constants.clear()

    def _await_writers(self, execution: RemoteObject) -> None:
        """Wait for work in flight whose results this execution reads, where they must pass through here."""
        for number, event in self._objects.copy().items():  # the collector may free some meanwhile
            results = [span for (role, _), span in event.buffers.items() if role == "Output"]
            if event.is_event and any(
                span.needs_copy_from(result) for span in execution.buffers.values() for result in results
            ):
                getattr(self.lib, f"{self.api.prefix}Event_wait")(self.api.ffi.cast("void*", number))


def _part_of_memory(call: EncodedCall) -> Span | None:
    """What the last three arguments name: a memory, an offset and a length. A length of 0 means all of it."""
    whole = call.objects[-1].span
    offset, length = call.arguments[-2:]
    if whole is None or offset >= whole.end:
        return None
    return Span(whole.block, offset, min(offset + length, whole.end) if length else whole.end)
