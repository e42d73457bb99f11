"""This side of a running agent: the commands that wait to be sent, its slots, and how it ends."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar

from ..errors import Error, ForkError
from ..lost import DriverLostError
from ..text import printable_lines
from .launch import launch
from .routes import Route, recent_log
from .wire import FIRST_FREE_SLOT, REPLY, SLOT_COUNT, CallMode, Outcome, Reply, Request, Value, Word

_Result = TypeVar("_Result")

#: The agent reports a hang itself. The link is given up only after this much longer.
_LINK_GRACE_SECONDS = 15


class Resource:
    """Something in one of the agent's slots. When this object goes, `release(value, *arguments)` is queued.

    That comes `before` the release of another resource, if one is given. None only empties the slot.
    """

    def __init__(
        self, agent: Agent, release: str | int | None, *arguments: int, before: object = None
    ) -> None:
        self.value, self._before = Value(agent.new_slot()), before
        entry = ("memset", "", self.value, 0, 0) if release is None else (release, "", self.value, *arguments)
        weakref.finalize(self, agent.releases.append, entry).atexit = False


class _Stopped(BaseException):
    """A deferred call has failed. It passes through the work of a batch, whatever that catches."""

    def __init__(self, call: tuple[str, int], code: int) -> None:
        self.call, self.code = call, code


class Agent:
    """One agent. Threads take turns, and whoever adds to `request` does so inside `turn`."""

    def __init__(self, route: Route, timeout: float) -> None:
        self.route, self.timeout = route, timeout
        self.link, self.machine, hello = launch(route)
        self.pid, self._slots_address = hello.label, hello.code
        self.word = self.machine.platform.word
        self._close_link = weakref.finalize(self, self.link.close)
        self.device_ns = self.busy_ns = 0
        self.request = Request()
        #: A function, its name if it is the driver's, a slot to pass it and empty, and more arguments. The
        #: garbage collector adds to this at any time, in any thread.
        self.releases: deque[tuple[Any, ...]] = deque()
        #: What must be done before the request is sent. Each returns commands to put in front of it.
        self.preparations: list[Callable[[], Request]] = []
        #: Whether a call that returns no data is only added to the request.
        self.deferring = False
        self.lost: DriverLostError | None = None
        self._lock = threading.RLock()
        self._turn_of: int | None = None
        self._slot_count = FIRST_FREE_SLOT
        self._free_slots: list[int] = []
        self._released_slots: list[int] = []
        self._data = bytearray()
        self._data_owner: Resource | None = None
        #: By label, since the latest trip: each driver function, and which call of it in the batch that is.
        self._calls = {0: ("", 0)}
        self._label = 0
        self._batch_calls: Counter[str] | None = None
        self._failure: _Stopped | None = None

    def new_slot(self) -> int:
        """An empty slot."""
        if self._free_slots:
            return self._free_slots.pop()
        if self._slot_count == SLOT_COUNT:
            raise Error(f"{self.route.name} holds too many objects: close some")
        self._slot_count += 1
        return self._slot_count - 1

    def address_of(self, slot: int) -> int:
        """Where a slot is, for a function to fill or for reading."""
        return self._slots_address + 8 * slot

    def place(self, data: bytes, room: int = 0) -> Value:
        """Send bytes with the request, followed by `room` zeros. They stay while `data_owner` is held."""
        if self._data_owner is None:
            self._data_owner = Resource(self, "free")
        address = self._data_owner.value.at(len(self._data))
        self._data += data + bytes(room + 8 - (len(data) + room) % 8)
        return address

    @property
    def data_owner(self) -> Resource | None:
        """What keeps the bytes that have been placed since the latest trip."""
        return self._data_owner

    @property
    def interrupts_a_turn(self) -> bool:
        """Whether the garbage collector has called us in the middle of this thread's turn."""
        return self._turn_of == threading.get_ident()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The right to add to the request and to send it."""
        self._check()  # before the lock, which a thread that a fork left behind may hold
        if self.interrupts_a_turn:
            raise Error("a remote driver can't be called from a finaliser or a signal handler")
        with self._lock:
            self._check()
            start, self._turn_of = time.perf_counter_ns(), threading.get_ident()
            try:
                while self.releases:
                    self._add_release(*self.releases.popleft())
                yield
            finally:
                self._turn_of = None
                self.busy_ns += time.perf_counter_ns() - start

    def _check(self) -> None:
        if os.getpid() != self.link.pid:
            raise ForkError(f"{self.route.name} was reached before fork made this process: load it again")
        if self.lost:
            raise DriverLostError(*self.lost.args)

    def _add_release(self, function: Word | str, name: str, value: Value, *arguments: int) -> None:
        is_last = not name.endswith("_wait")
        label = self.label(name) if name else 0
        into = value.slot if is_last else 0
        self.request.call(function, value, *arguments, mode=CallMode.RELEASE, into=into, label=label)
        if is_last:
            self._released_slots.append(value.slot)

    def give_back(self, slot: int) -> None:
        """Let go of a slot that is empty."""
        self._released_slots.append(slot)

    def label(self, name: str) -> int:
        """Number a call of the function `name`, so that a failure or a crash can be blamed on it."""
        self._label = self._label % (2**32 - 1) + 1
        self._calls[self._label] = name, 0 if self._batch_calls is None else self._batch_calls[name]
        return self._label

    def known_result(self, name: str) -> int:
        """Count a call of the batch. If it is the one that failed in the attempt before, return its code."""
        if self._batch_calls is None:
            return 0
        self._batch_calls[name] += 1
        if self._failure is None or self._failure.call != (name, self._batch_calls[name]):
            return 0
        self.deferring = False
        return self._failure.code

    def batch(self, work: Callable[[], _Result]) -> _Result:
        """See `Library.batch`.

        The second attempt defers calls up to the one that failed, which is answered from memory. Should an
        earlier one fail this time, a third attempt defers nothing.
        """
        self._check()
        with self._lock:
            if self._batch_calls is not None:
                return work()
            try:
                with suppress(_Stopped):
                    return self._attempt(work, deferring=True)
                with suppress(_Stopped):
                    return self._attempt(work, deferring=True)
                return self._attempt(work, deferring=False)
            except KeyboardInterrupt as interrupt:
                self._interrupted(interrupt)
            finally:
                self._batch_calls, self._failure, self.deferring = None, None, False

    @contextmanager
    def unbatched(self) -> Iterator[None]:
        """See `Library.unbatched`."""
        self._check()
        with self._lock:
            deferring, self.deferring = self.deferring, False
            try:
                yield
            finally:
                self.deferring = deferring

    def _attempt(self, work: Callable[[], _Result], deferring: bool) -> _Result:
        self._batch_calls, self.deferring, known = Counter(), deferring, self._failure
        try:
            result = work()
        except Exception:
            self._finish_attempt(known)
            raise
        self._finish_attempt(known)
        return result

    def _finish_attempt(self, known: _Stopped | None) -> None:
        if self._failure is not known:  # it was raised where Python ignores exceptions, as in a finaliser
            raise _Stopped(("", 0), 0)
        if self.request.has_deferred_calls and not self.lost:
            with self.turn():
                self.send()

    def send(self) -> None:
        """Make the trip."""
        whole, rest, self.request = Request(), self.request, Request()
        if self._data_owner:
            address = self._data_owner.value
            whole.call("calloc", len(self._data), 1, into=address.slot)
            whole.write(address, self._data)
        self._data, self._data_owner = bytearray(), None
        while self.preparations:
            whole.extend(self.preparations.pop()())
        whole.extend(rest)
        reply = self.exchange(whole)
        calls, self._calls = self._calls, {self._label: self._calls[self._label]}
        self._free_slots += self._released_slots
        self._released_slots.clear()
        if reply.outcome == Outcome.FAILED:
            self._failure = _Stopped(calls[reply.label], reply.code)
            raise _Stopped(calls[reply.label], reply.code)
        if reply.outcome == Outcome.EMPTY_SLOT:
            raise Error(f"{self.route.name} could not allocate memory, or open a descriptor for it")

    def exchange(self, request: Request) -> Reply:
        """Send one request by itself, and deliver its answers."""
        self.link.patience = self.timeout + _LINK_GRACE_SECONDS
        try:
            self.link.send(request.encode(self.timeout))
            reply = Reply(*REPLY.unpack(self.link.receive(REPLY.size)))
            answers = self.link.receive(reply.length)
        except EOFError:
            self._end(None)
        except BaseException as interrupt:  # the two ends are now out of step
            self._interrupted(interrupt)
        if reply.outcome >= Outcome.ENDED:
            self._end(reply)
        self.device_ns += reply.driver_ns
        request.deliver(answers)
        return reply

    def _name_of(self, label: int) -> str:
        return self._calls.get(label, self._calls[self._label])[0]

    def _end(self, reply: Reply | None) -> NoReturn:
        """The agent has sent its last reply, or the link has broken."""
        self.link.echo = False
        call = self._name_of(reply.label if reply else self._label)
        output = f"{printable_lines(self.link.close())}\n{self.log()}".strip()
        if reply is None:
            problem = "stopped answering" if self.link.stalled else "was lost"
            last = f"; the last call was {call}" if call else ""
            self.lost = DriverLostError(f"the link to {self.route.name} {problem}{last}", call, output=output)
        elif reply.outcome == Outcome.HUNG:
            self.lost = DriverLostError.timed_out(self.timeout, call, output)
        else:
            self.lost = DriverLostError.ended(reply.code, call, output)
        raise DriverLostError(*self.lost.args) from None

    def _interrupted(self, interrupt: BaseException) -> NoReturn:
        """End the agent, and say in the interrupt which call it was in."""
        if not self.lost:
            label = self._label
            self.link.hang_up()
            with suppress(EOFError):
                reply = Reply(*REPLY.unpack(self.link.receive(REPLY.size)))
                label = reply.label if reply.outcome == Outcome.ENDED else label
            call = self._name_of(label)
            message = f"interrupted; the last call to the driver was {call}" if call else "interrupted"
            self.lost = DriverLostError(f"{self.route.name} was {message}", call)
            self._close_link()
            interrupt.args = interrupt.args or (message,)
        raise interrupt

    def log(self) -> str:
        """See `Remote.log`."""
        return printable_lines("\n".join(recent_log(self.route, self.machine.time, self.pid)))

    def close(self) -> None:
        """End the agent, even while another thread waits for it."""
        self.lost = self.lost or DriverLostError(f"{self.route.name} was used after close()")
        self._close_link()
