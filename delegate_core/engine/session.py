"""Runs a .tflite model through a delegate, with no TFLite runtime if the delegate takes all of it."""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnapi_py import InputError
from nnapi_py.forking import in_each_child
from nnapi_py.spec import Array, Shape

from ..graph import ModelFile
from ..graph.model_file import Source
from .delegates import DriverDelegate, NnapiDelegate
from .endpoints import endpoints
from .host import Host
from .inputs import fit_input
from .report import Report
from .workspace import Workspace

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor


class _Shared:
    """What the runners of one session share, beyond its host."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.workspaces: dict[int, Workspace] = {}
        #: By an input's name, the two arrays that take turns as that input and as the output that feeds it.
        self.loops: dict[str, list[Array]] = {}
        self.start_threading()
        _SESSIONS.add(self)

    def start_threading(self) -> None:
        """Also for a child of fork, in which a lock may be held for good and the worker is gone."""
        self.lock = threading.RLock()
        #: Guards the making of `worker`. `lock` would have `submit` wait for the run in progress.
        self.starting = threading.Lock()
        self.worker: ThreadPoolExecutor | None = None


_SESSIONS: weakref.WeakSet[_Shared] = weakref.WeakSet()


def _restart_threading() -> None:
    for shared in _SESSIONS:
        shared.start_threading()


in_each_child(_restart_threading)


class Runner:
    """One signature of a session. Its inputs and outputs are in the order of its subgraph's."""

    def __init__(self, shared: _Shared, signature: str | None, shapes: Mapping[Any, Sequence[int]]) -> None:
        self._shared, self._host = shared, shared.host
        self._host.executable.check_open()
        index, self.inputs, self.outputs = endpoints(self._host.file.graph, signature)
        if index not in shared.workspaces:
            shared.workspaces[index] = Workspace(self._host, index, self._by_tensor(shapes))
        self._workspace = shared.workspaces[index]
        self.inputs.source = self.outputs.source = self._workspace.array

    def invoke(self) -> None:
        """Compute `outputs` from `inputs`, in place. Unlike `run`, it is for one thread at a time."""
        self._workspace.invoke()

    def run(self, /, *inputs: Any, **named: Any) -> list[Array]:
        """The outputs, as new arrays. Inputs go by position or by name, as keywords or in one dict.

        An input may differ in size on the axes that the model leaves open. See `resize` for any other shape.
        What `feed_back` has joined is left out of both the inputs and the outputs.
        """
        with self._shared.lock:
            return self._run(self._gather(inputs, named))

    def submit(self, /, *inputs: Any, **named: Any) -> Future[list[Array]]:
        """Start `run` on a copy of the inputs, and return at once. Submitted work runs in order."""
        from concurrent.futures import ThreadPoolExecutor

        shared = self._shared
        self._host.executable.check_open()
        copies = [array.copy() for array in self._gather(inputs, named).values()]
        with shared.starting:
            shared.worker = shared.worker or ThreadPoolExecutor(1, "nnapi-session")
        return shared.worker.submit(self.run, *copies)

    def resize(self, shapes: Mapping[Any, Sequence[int]]) -> None:
        """Give inputs, by position or name, new shapes. Only the arrays whose shapes change are replaced."""
        with self._shared.lock:
            self._workspace.resize(self._by_tensor(shapes))

    def feed_back(self, pairs: Mapping[Any, Any]) -> None:
        """Make each output, by position or name, the next run's value of an input, with no copy.

        Signatures that feed back inputs of one name share them, as an LLM's prefill and decode do its cache.
        Two arrays take turns at holding the value, so look it up in `inputs` or `outputs` after each run.
        """
        workspace, loops = self._workspace, self._shared.loops
        with self._shared.lock:
            self._host.executable.check_open()
            joined = [
                (self.outputs.position(output), self.inputs.position(input))
                for output, input in pairs.items()
            ]
            taken = list(workspace.loops)
            for output, input in joined:
                name, x, y = (
                    self.inputs.names[input],
                    self.inputs.tensors[input],
                    self.outputs.tensors[output],
                )
                shapes = {self.outputs[output].shape, loops.get(name, [self.inputs[input]])[0].shape, x.shape}
                if len(shapes) > 1 or y._replace(shape=x.shape).storage != x.storage:
                    raise InputError(
                        f"output {self.outputs.names[output]!r} can't feed input {name!r}: "
                        "they must have one type, shape and quantisation, in every signature"
                    )
                taken += self.outputs.indexes[output], self.inputs.indexes[input]
            if len(set(taken)) < len(taken):
                raise InputError("a tensor can be fed back only once, and not to itself")
            for output, input in joined:
                name = self.inputs.names[input]
                if name not in loops:
                    loops[name] = [self.inputs[input], self.outputs[output]]
                workspace.feed(self.outputs.indexes[output], self.inputs.indexes[input], loops[name])

    def _by_tensor(self, shapes: Mapping[Any, Sequence[int]]) -> dict[int, Shape]:
        found = {}
        for key, sizes in shapes.items():
            shape = found[self.inputs.indexes[self.inputs.position(key)]] = tuple(map(operator.index, sizes))
            if min(shape, default=0) < 0:
                raise InputError(f"input {key!r} can't have the shape {list(shape)}")
        return found

    def _gather(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[int, Array]:
        """The arguments of `run` by tensor, each in its tensor's type."""
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            named, inputs = {**inputs[0], **named}, []
        indexes, loops = self.inputs.indexes, self._workspace.loops
        open_positions = [position for position, index in enumerate(indexes) if index not in loops]
        given = dict(zip(open_positions, inputs)) | {
            self.inputs.position(name): x for name, x in named.items()
        }
        count = len(inputs) + len(named)
        if count != len(open_positions) or given.keys() != set(open_positions):
            names = [self.inputs.names[position] for position in open_positions]
            raise InputError(f"the model takes each of {names} once, but was given {count} arrays")
        tensors = self.inputs.tensors
        return {
            indexes[position]: fit_input(given[position], tensors[position]) for position in open_positions
        }

    def _run(self, given: dict[int, Array]) -> list[Array]:
        workspace = self._workspace
        if len(given) > 1:  # an argument may be a view of an input that is about to be overwritten
            owners = {id(_owner(workspace.arrays[index])) for index in given}
            for index, array in given.items():
                owner = _owner(array)
                if array is not workspace.arrays[index] and (id(owner) in owners or not owner.flags.owndata):
                    given[index] = array.copy()
        if any(array.shape != workspace.arrays[index].shape for index, array in given.items()):
            workspace.resize({index: array.shape for index, array in given.items()})
        for index, array in given.items():
            workspace.arrays[index][...] = array
        workspace.invoke()
        return [
            workspace.arrays[index].copy() for index in self.outputs.indexes if index not in workspace.loops
        ]


def _owner(array: Array) -> Array:
    """The array that `array` is a view of, or itself."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class Session(Runner):
    """A model, given by path or as bytes, ready to run. It is itself the runner of one signature.

    delegate: by default `NnapiDelegate()`. Closing the session leaves it open.
    signature: by default, the primary subgraph.
    shapes: input shapes to start with, by position or name.
    """

    def __init__(
        self,
        model: Source | ModelFile,
        delegate: DriverDelegate | None = None,
        *,
        signature: str | None = None,
        shapes: Mapping[Any, Sequence[int]] | None = None,
    ) -> None:
        if not isinstance(delegate, DriverDelegate | None):
            raise TypeError(f"a session takes an NnapiDelegate or a NeuronDelegate, not {delegate!r}")
        file = model if isinstance(model, ModelFile) else ModelFile(model)
        self.delegate = NnapiDelegate() if delegate is None else delegate
        host = Host(file, self.delegate._executable(file), self.delegate.name)
        self._own_file = None if file is model else file
        super().__init__(_Shared(host), signature, shapes or {})
        if self.delegate.options.require_full_delegation:
            host.plan_all()
        self._runners: dict[str, Runner] = {}
        #: The names of the model's signatures.
        self.signatures = list(file.graph.signatures)

    @property
    def report(self) -> Report:
        """Where each node runs."""
        if len(self.signatures) > 1 or self._workspace.index:
            with self._shared.lock:
                self._host.plan_all()
        self._host.executable.check_open()
        return self._host.executable.report

    def signature(self, name: str) -> Runner:
        """The runner of a signature, which is compiled now. All of them share the session's state."""
        with self._shared.lock:
            if name not in self._runners:
                self._runners[name] = Runner(self._shared, name, {})
            return self._runners[name]

    def reset_state(self) -> None:
        """Return recurrent state, resource variables and what is fed back to their first values."""
        with self._shared.lock:
            self._host.reset()
            for workspace in self._shared.workspaces.values():
                workspace.clear_state()

    def close(self) -> None:
        """Wait for submitted work, then free the driver's objects. Arrays that were handed out stay valid."""
        if self._shared.worker is not None:
            self._shared.worker.shutdown()
        with self._shared.lock:
            self._host.close()
            for workspace in self._shared.workspaces.values():
                workspace.release()
        if self._own_file is not None:
            self._own_file.close()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
