"""One example to test with: a model and its inputs."""

from __future__ import annotations

import io
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnapi_py.files import write_atomically
from nnapi_py.spec import Array
from stub_driver import Profile, dump_profile, load_profile

from ..agreement import random_inputs
from ..graph import read, write
from ..graph.model import ABSENT, Graph, Tensor
from ..graph.options import default_options


class Case(NamedTuple):
    """A model, and its inputs for each of one or more successive invocations."""

    graph: Graph
    invocations: tuple[tuple[Array, ...], ...]
    #: Computes the model in numpy, where TFLite has no kernel for a node. It takes the inputs of the only
    #: node, or if there are several nodes those of the model.
    reference: Callable[..., Any] | None = None
    #: The stub's profile that `check_mapping` and `check_on_devices` run the case on, if not the current one.
    profile: Profile | None = None

    @classmethod
    def of(cls, graph: Graph, seed: int = 0) -> Case:
        """A model with random inputs."""
        return cls(graph, tuple(map(tuple, random_inputs(graph, seed))))

    def __repr__(self) -> str:
        lines = []
        for index, subgraph in enumerate(self.graph.subgraphs):
            lines += [f"subgraph {index}:"] if index else []
            for node in subgraph.nodes:
                defaults = default_options(node.op) if node.custom_options is None else {}
                options = [
                    f"{key}={value!r}" for key, value in node.options.items() if value != defaults.get(key)
                ]
                lines.append(" ".join([f"{node.op} v{node.version}", *options]))
                for role, indexes in (("in ", node.inputs), ("out", node.outputs)):
                    lines += [f"  {role} {_describe(subgraph.tensors[i])}" for i in indexes if i != ABSENT]
        return "\n".join(lines + ["on a profile of the stub, which is saved too"] * bool(self.profile))

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the model to `path`, and its inputs by name to the .npz beside it.

        Invocations after the first go to `NAME.2.npz`, `NAME.3.npz` and so on, and a profile to
        `NAME.profile.json`.
        """
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, write(self.graph))
        for number, inputs in enumerate(self.invocations, 1):
            archive = io.BytesIO()
            arrays: dict[str, Any] = dict(zip(_input_names(self.graph), inputs))
            np.savez(archive, **arrays)
            write_atomically(_inputs_path(path, number), archive.getvalue())
        _inputs_path(path, len(self.invocations) + 1).unlink(missing_ok=True)
        if self.profile is None:
            _profile_path(path).unlink(missing_ok=True)
        else:
            write_atomically(_profile_path(path), dump_profile(self.profile).encode())
        return path

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Case:
        """The case that `save` wrote."""
        path = Path(path)
        graph = read(path.read_bytes())
        invocations: list[tuple[Array, ...]] = []
        while (source := _inputs_path(path, len(invocations) + 1)).exists() or not invocations:
            with np.load(source) as archive:
                invocations.append(tuple(archive[name] for name in _input_names(graph)))
        profile = load_profile(_profile_path(path)) if _profile_path(path).exists() else None
        return cls(graph, tuple(invocations), profile=profile)


def _profile_path(model: Path) -> Path:
    return model.with_suffix(".profile.json")


def _inputs_path(model: Path, number: int) -> Path:
    return model.with_suffix(".npz" if number == 1 else f".{number}.npz")


def _input_names(graph: Graph) -> list[str]:
    main = graph.subgraphs[0]
    names = [main.tensors[index].name for index in main.inputs]
    distinct = all(names) and len(set(names)) == len(names)
    return names if distinct else [f"arr_{position}" for position in range(len(names))]


def _describe(tensor: Tensor) -> str:
    text = f"{tensor.name} {tensor.dtype}{list(tensor.shape)}"
    if tensor.scale:
        text += f" scale={tensor.scale:g} zero_point={tensor.zero_point}"
    if tensor.channels is not None:
        text += f" per channel on axis {tensor.channels.axis}"
    if tensor.data is not None:
        text += f" = {tensor.data.tolist()}" if tensor.data.size <= 8 else " constant"
    return text
