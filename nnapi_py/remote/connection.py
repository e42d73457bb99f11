"""`Remote`: one agent on another machine, with the libraries that it has loaded."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ..errors import InputError
from ..library import Api, Library, is_stub_path
from ..loader import Loader, stub_package
from .agent import Agent
from .blocks import LiveBlocks, Mirror
from .library import RemoteLibrary
from .linker import RemoteLinker
from .memory import DeviceMemories
from .routes import find_route
from .storage import Storage

if TYPE_CHECKING:
    from ..spec import Array

#: Large models take minutes to compile on some devices.
DEFAULT_TIMEOUT = 300


class Usage(NamedTuple):
    """Running totals of a `Remote`. Subtract two to measure what lies between.

    `device_ns` is the time inside the driver's functions, by the device's clock. `link_ns` is all the other
    time that the calls took here.
    """

    trips: int
    sent: int
    received: int
    device_ns: int
    link_ns: int

    def __sub__(self, earlier: Usage) -> Usage:
        return Usage(*(now - then for now, then in zip(self, earlier)))


class Remote:
    """A new agent on "adb", "adb:SERIAL", "ssh:HOST" or "local", to give to `load` as `remote`.

    A C call that takes `timeout` seconds has hung. The agent ends at `close`, when nothing refers to it any
    more, or when this process does. What the driver prints goes to our standard error unless `quiet`.
    """

    def __init__(self, link: str, timeout: float = DEFAULT_TIMEOUT, *, quiet: bool = False) -> None:
        self.agent = Agent(find_route(link), timeout)
        self.agent.link.echo = not quiet
        #: Such as "adb:SERIAL".
        self.name = self.agent.route.name
        self.machine = self.agent.machine
        self.linker = RemoteLinker(self.agent)
        self.blocks, self.storage = LiveBlocks(self.agent), Storage(self.agent)
        self.memories = DeviceMemories(self.agent, self.linker, self.blocks)
        self._libraries: weakref.WeakValueDictionary[object, Library] = weakref.WeakValueDictionary()

    @property
    def timeout(self) -> float:
        """How many seconds a C call may take. It can be changed."""
        return self.agent.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self.agent.timeout = seconds

    @property
    def identity(self) -> str:
        """Differs between machines, and after an update of the system."""
        facts = self.name, self.machine.platform.name, self.machine.kernel, self.machine.fingerprint
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]

    @property
    def usage(self) -> Usage:
        """The trips, bytes and time so far."""
        agent, link = self.agent, self.agent.link
        return Usage(link.trips, link.sent, link.received, agent.device_ns, agent.busy_ns - agent.device_ns)

    @property
    def closed(self) -> bool:
        """Whether the agent has ended, by `close` or by a `DriverLostError`."""
        return self.agent.lost is not None

    def flush(self) -> None:
        """Make now the calls that wait for the next trip, such as those that free objects.

        What the driver has printed so far is then left out of any later `DriverLostError`.
        """
        with self.agent.turn():
            if self.agent.request.is_awaited:
                self.agent.send()
        self.agent.link.printed = b""

    def mirror(self, array: Array) -> Mirror:
        """Take over the copying of a contiguous array, or of a whole memory's view, that executions use.

        Otherwise only an execution's own bytes cross the link, which hides a driver's writes outside them,
        and each computation waits for its outputs.
        """
        with self.agent.turn():
            return Mirror(self.agent, self.blocks.span(array.ctypes.data, array.nbytes, array))

    def log(self) -> str:
        """With adb, the latest warnings and errors that the agent and drivers have put in logcat."""
        return self.agent.log()

    def process_status(self) -> tuple[str, int]:
        """The text of the agent's /proc/self/status, and how many descriptors it has open."""
        return self.linker.read_file("/proc/self/status"), self.linker.get_pointer("count_descriptors")

    def heap_in_use(self) -> int | None:
        """The bytes that malloc has handed out in the agent, or None if its C library can't tell."""
        return self.linker.get_pointer("measure_heap", self._mallinfo) if self._mallinfo else None

    @cached_property
    def _mallinfo(self) -> int:
        is_android = self.machine.system == "android"
        libc = self.linker.open("libc.so" if is_android else "libc.so.6")
        return self.linker.find(libc, ["mallinfo" if is_android else "mallinfo2"])[0]

    def refusal(self, call: str, thing: str) -> InputError:
        """The error for a `call` that would hand `thing` from one machine to the other."""
        return InputError(f"{call} can't be used with {self.name}: {thing} can't cross the link")

    def close(self) -> None:
        """End the agent, and with it every object of its drivers."""
        self.agent.close()

    def __enter__(self) -> Remote:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        try:
            if kind is None and not self.closed:
                self.flush()
        finally:
            self.close()

    def __repr__(self) -> str:
        return f"<Remote {self.name}{' closed' * self.closed}>"


class RemoteLoader(Loader):
    """Opens libraries in an agent. Only "local" has this machine's files, and so the stub."""

    def __init__(self, remote: Remote) -> None:
        super().__init__(remote.linker, remote._libraries)
        self._remote, self._is_local = remote, remote.name == "local"
        self.where = "" if self._is_local else f" on {remote.name}"
        self.may_use_stub = self._is_local

    def locate(self, driver: str) -> str:
        if not self._is_local:
            return self._remote.machine.home + driver[1:] if driver.startswith("~/") else driver
        path = super().locate(driver)
        if is_stub_path(path):  # it gets the profile and the faults that are in force here
            for name, value in stub_package().environment().items():
                if name.startswith("NNAPI_STUB_"):
                    self._remote.linker.set_environment(name, value)
        return path

    def stub_path(self, api: Api) -> str:
        if not self._is_local:
            raise InputError(f'The stub is on this machine, not{self.where}: use the remote "local".')
        return self.locate(super().stub_path(api))

    def new_library(self, api: Api, path: str, addresses: Mapping[str, int]) -> Library:
        return RemoteLibrary(api, path, addresses, self._remote)
