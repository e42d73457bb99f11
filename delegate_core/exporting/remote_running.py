"""Runs a cross-built `main` on the machine of a `Remote`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnapi_py.remote import Remote
from nnapi_py.remote.agent import Resource
from nnapi_py.spec import Array, Shape

from ..agreement import Runs
from ..tools.workload import Entry

_FINISHED = "finished"


def run_remotely(
    remote: Remote, program: Path, entry: Entry, shapes: Sequence[Shape], inputs: Runs, driver: str
) -> list[list[Array]]:
    """The outputs, of these `shapes`, of each invocation. A failure raises with what the program said."""
    sent = {f"in{i}": b"".join(array.tobytes() for array in column) for i, column in enumerate(zip(*inputs))}
    outputs = {
        f"out{i}": np.empty((len(inputs), *shape), tensor.dtype)
        for i, (tensor, shape) in enumerate(zip(entry.outputs.tensors, shapes))
    }
    words = ["./main", "--driver", driver, "--steps", str(len(inputs)), "--runs", "0"]
    words += [] if entry.signature is None else ["--signature", entry.signature]
    words += [word for name in sent for word in ("--input", name)]
    words += [word for name in outputs for word in ("--output", name)]
    script = f"chmod 700 main && $NNAPI_AGENT_RUNNER {shlex.join(words)} >/dev/null && echo {_FINISHED}"
    folder = f"export.{remote.agent.pid}"
    place = os.fsencode(f"{remote.machine.folder}/{folder}/")
    remote.storage.output_of(f"mkdir -p {folder}")
    try:
        for name, content in {"main": program.read_bytes(), "script": os.fsencode(script), **sent}.items():
            _send(remote, place + name.encode(), content)
        said = remote.storage.output_of(f"cd {folder} && sh script </dev/null 2>&1").strip()
        if not said.endswith(_FINISHED):
            raise RuntimeError(said or "it ended with no message")
        for name, array in outputs.items():
            received = _receive(remote, place + name.encode(), array.nbytes)
            array[...] = np.frombuffer(received, array.dtype).reshape(array.shape)
    finally:
        if not remote.closed:
            remote.storage.output_of(f"rm -rf {folder}")
    return [[array[step, ...] for array in outputs.values()] for step in range(len(inputs))]


def _send(remote: Remote, path: bytes, content: bytes) -> None:
    agent = remote.agent
    with agent.turn():
        agent.request.call("save_file", agent.place(path), agent.place(content), len(content))
        agent.send()


def _receive(remote: Remote, path: bytes, size: int) -> bytearray:
    agent, content = remote.agent, bytearray()
    with agent.turn():
        room = Resource(agent, "free")
        agent.request.call("calloc", size + 1, 1, into=room.value.slot)
        agent.request.call("load_file", agent.place(path), room.value, size, 0)
        agent.request.read(room.value, size, lambda _, answer: content.extend(answer))
        agent.send()
    return content
