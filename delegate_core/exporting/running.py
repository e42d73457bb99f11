"""Runs what an export builds, as its users do: delegate.so in a stock interpreter, and libmodel.so alone."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from nnapi_py.spec import Array

from ..agreement import Runs
from ..graph import Graph
from ..runtimes import interpreter_module, make_interpreter
from ..tools.workload import Entry

_ERROR_ROOM = 400


def run_delegate(folder: Path, entry: Entry, inputs: Runs, driver: str | None = None) -> list[list[Array]]:
    """The outputs of each invocation. If the delegate claims nothing, it raises and says why."""
    options = {"require_delegation": "true"} | ({"driver": driver} if driver else {})
    delegate = interpreter_module().load_delegate(os.fspath(folder.absolute() / "delegate.so"), options)
    interpreter = make_interpreter(entry.file.source, delegates=[delegate])
    return [run_subgraph(interpreter, entry.graph, entry.index, arrays) for arrays in inputs]


def run_subgraph(interpreter: Any, graph: Graph, index: int, inputs: Sequence[Array]) -> list[Array]:
    """Invoke once. A signature runner won't do: some signatures name tensors that are not outputs."""
    wrapper, subgraph = interpreter._interpreter, graph.subgraphs[index]
    for tensor, array in zip(subgraph.inputs, inputs):
        if tuple(wrapper.TensorSize(tensor, index)) != array.shape:
            wrapper.ResizeInputTensor(tensor, np.array(array.shape, np.int32), False, index)
    wrapper.AllocateTensors(index)
    for tensor, array in zip(subgraph.inputs, inputs):
        wrapper.SetTensor(tensor, array, index)
    wrapper.Invoke(index)
    return [np.asarray(wrapper.GetTensor(tensor, index)) for tensor in subgraph.outputs]


def run_library(folder: Path, entry: Entry, inputs: Runs, driver: str | None = None) -> list[list[Array]]:
    """The outputs of each invocation of a new model."""
    with BuiltLibrary(folder, driver) as library:
        return [library.run(entry.signature, arrays) for arrays in inputs]


@cache
def _ffi() -> Any:
    """model.h, without its lines for the preprocessor and for C++."""
    import cffi

    lines = files(f"{__package__}.sources").joinpath("model.h").read_text().splitlines()
    ffi = cffi.FFI()
    ffi.cdef("\n".join(line for line in lines if not line.startswith(("#", "extern")) and line != "}"))
    return ffi


class BuiltLibrary:
    """One model of a libmodel.so. A failure raises `RuntimeError` with the library's message."""

    def __init__(self, folder: Path, driver: str | None = None) -> None:
        ffi = _ffi()
        self.lib = ffi.dlopen(os.fspath(folder.absolute() / "libmodel.so"))
        path, error = (
            ffi.new("char[]", os.fsencode(driver)) if driver else ffi.NULL,
            ffi.new("char[]", _ERROR_ROOM),
        )
        self.model = self.lib.model_create(ffi.new("model_options *", {"driver": path}), error, _ERROR_ROOM)
        if not self.model:
            raise RuntimeError(ffi.string(error).decode(errors="replace"))

    def run(self, signature: str | None, inputs: Sequence[Array]) -> list[Array]:
        """Invoke once, and return copies of the outputs."""
        name = _ffi().NULL if signature is None else signature.encode()
        for array, given in zip(self._arrays(self.lib.model_input_at, name), inputs, strict=True):
            array[...] = given
        if self.lib.model_invoke(self.model, name):
            raise RuntimeError(_ffi().string(self.lib.model_error(self.model)).decode(errors="replace"))
        return [array.copy() for array in self._arrays(self.lib.model_output_at, name)]

    def __enter__(self) -> BuiltLibrary:
        return self

    def __exit__(self, *exception: object) -> None:
        self.lib.model_free(self.model)

    def _arrays(self, at: Any, signature: Any) -> list[Array]:
        ffi, arrays = _ffi(), list[Array]()
        while buffer := at(self.model, signature, len(arrays)):
            flat = np.frombuffer(ffi.buffer(buffer.data, buffer.size), ffi.string(buffer.type).decode())
            arrays.append(flat.reshape([buffer.shape[axis] for axis in range(buffer.rank)]))
        return arrays
