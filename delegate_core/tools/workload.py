"""What a tool works on: a signature of a model with its input shapes, and values for those inputs."""

from __future__ import annotations

import math
import os
import re
import stat
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from nnapi_py import InputError
from nnapi_py.spec import Array, Shape

from ..agreement import random_inputs
from ..engine.any_delegate import InterpreterSession
from ..engine.delegates import DriverDelegate
from ..engine.endpoints import Arrays, endpoints
from ..engine.inputs import dtype_of, fit_input
from ..engine.session import Session
from ..framework import SimpleDelegate
from ..graph import Graph, ModelFile, Tensor, write
from ..graph.model_file import Source
from .array_files import NPY_MAGIC, ZIP_MAGIC, read_npy, read_npz
from .images import read_image

MAX_RANDOM_ELEMENTS = 1 << 27
_SAMPLE_SUFFIXES = (
    ".npy",
    ".npz",
    ".bin",
    ".raw",
    ".jpg",
    ".jpeg",
    ".png",
    ".bmp",
    ".gif",
    ".webp",
    ".tif",
    ".tiff",
)

#: Called with the steps done and the steps in all, or with 0 for both if that isn't known.
Progress = Callable[[int, int], object]


class InputFile(NamedTuple):
    """A file for the input `name`, or else the next one. With `raw` it may hold the tensor's bare bytes."""

    path: str | os.PathLike[str]
    name: str | None = None
    raw: bool = False


class Entry:
    """One signature of a model. `shapes` overrides those of its inputs, by position or name."""

    def __init__(
        self,
        model: Source | ModelFile,
        signature: str | None = None,
        shapes: Mapping[Any, Sequence[int]] | None = None,
    ) -> None:
        self.file = model if isinstance(model, ModelFile) else ModelFile(model)
        self.graph, self.signature = self.file.graph, signature
        self.name = self.file.path.name if self.file.path else "model"
        self.index, self.inputs, self.outputs = endpoints(self.graph, signature)
        self.subgraph = self.graph.subgraphs[self.index]
        #: The shapes that differ from the model's own, by tensor.
        self.shapes: dict[int, Shape] = {}
        for key, shape in (shapes or {}).items():
            self.resize(self.position(key), tuple(shape))

    def position(self, key: int | str) -> int:
        """The position of an input."""
        try:
            return self.inputs.position(key)
        except LookupError as error:
            raise InputError(error.args[0]) from None

    def resize(self, position: int, shape: Shape) -> None:
        """Give an input another shape of the same rank."""
        tensor = self.inputs.tensors[position]
        if len(shape) != tensor.rank or min(shape, default=0) < 0:
            raise InputError(f"input {tensor.name!r} is {list(tensor.shape)}, and can't be {list(shape)}")
        if shape != tensor.shape:
            self.inputs.tensors[position] = tensor._replace(shape=shape, signature=None)
            self.shapes[self.subgraph.inputs[position]] = shape

    def as_primary(self) -> Graph:
        """The model with this entry as its primary subgraph, and with the inputs' present shapes."""
        given = dict(zip(self.subgraph.inputs, self.inputs.tensors))
        tensors = tuple(given.get(index, tensor) for index, tensor in enumerate(self.subgraph.tensors))
        return Graph((self.subgraph._replace(tensors=tensors), *self.graph.subgraphs[1:]))

    def place(self, subgraph: int, node: int) -> tuple[int, int]:
        """Where a node of the model is in `as_primary()`. The subgraph that it replaces becomes -1."""
        return (0 if subgraph == self.index else subgraph or -1), node

    def session(self, delegate: SimpleDelegate) -> Session | InterpreterSession:
        """The entry, ready to run on any delegate."""
        if not isinstance(delegate, DriverDelegate):
            model = write(self.as_primary()) if self.index or self.shapes else self.file
            return InterpreterSession(model, delegate, reported_as=self.index)
        shapes = {i: self.shapes[t] for i, t in enumerate(self.subgraph.inputs) if t in self.shapes}
        return Session(self.file, delegate, signature=self.signature, shapes=shapes)


class Workload:
    """An entry with inputs for some successive invocations. Given values are the same in each.

    inputs: arrays, paths and `InputFile`s in order, or arrays and paths by name. With none, all are random.
    fill: inputs that are not given are random. Without it they are an error, unless none is given.
    ranges: the least and greatest random value of some integer inputs.
    image_range: the real values of black and white.
    folders: `inputs` may be one folder, in which each file or subfolder is one invocation's sample.
    """

    def __init__(
        self,
        entry: Entry,
        inputs: Sequence[Any] | Mapping[str, Any] = (),
        *,
        invocations: int = 1,
        seed: int = 0,
        fill: bool = False,
        ranges: Mapping[str, tuple[int, int]] | None = None,
        image_range: tuple[float, float] | None = None,
        folders: bool = False,
    ) -> None:
        self.entry, self._image_range = entry, image_range
        self.random_origin = f"random, with seed {seed}"
        #: Where each input's values came from.
        self.origins = [self.random_origin] * len(entry.inputs)
        self._given: dict[int, Array] = {}
        if isinstance(inputs, np.ndarray | str | os.PathLike):
            inputs = [inputs]
        #: The name of each invocation's sample, if the inputs came from a folder.
        self.samples: list[str] = []
        #: The input arrays of each invocation.
        self.runs: list[list[Array]] = []
        if folders and (folder := _only_folder(inputs)):
            self._read_folder(folder, seed=seed, fill=fill, ranges=ranges, image_range=image_range)
            return
        for name, value in inputs.items() if isinstance(inputs, Mapping) else ((None, v) for v in inputs):
            self._add(InputFile(value, name) if isinstance(value, str | os.PathLike) else value, name)
        missing = [position for position in range(len(entry.inputs)) if position not in self._given]
        if missing and self._given and not fill:
            names = ", ".join(repr(entry.inputs.names[position]) for position in missing)
            raise InputError(f"no values are given for {names}; add them, or use --fill-missing")
        self.runs = [
            [(self._given | drawn)[position] for position in range(len(entry.inputs))]
            for drawn in self._draw(missing, invocations, seed, ranges or {})
        ]

    def runs_like(self, number: int) -> list[list[Array]]:
        """The invocations whose inputs have the shapes of one's."""
        shapes = [array.shape for array in self.runs[number]]
        return [arrays for arrays in self.runs if [array.shape for array in arrays] == shapes]

    def to_json(self) -> list[dict[str, Any]]:
        inputs = self.entry.inputs
        return [
            {"name": name, "dtype": tensor.dtype, "shape": list(tensor.shape), "origin": origin}
            for name, tensor, origin in zip(inputs.names, inputs.tensors, self.origins)
        ]

    def _read_folder(self, folder: Path, **settings: Any) -> None:
        stated = self.entry
        shapes = {position: stated.inputs.tensors[position].shape for position in range(len(stated.inputs))}
        for path in _samples(folder):
            # In a subfolder, a file named after an input is for that input, and the rest go in order.
            files = _samples(path) if path.is_dir() else [path]
            named = [
                InputFile(f, f.stem if path.is_dir() and f.stem in stated.inputs.names else None)
                for f in files
            ]
            named.sort(key=lambda file: file.name is None)
            sample = Workload(Entry(stated.file, stated.signature, shapes), named, **settings)
            if not self.runs:
                self.entry = sample.entry
            self.runs += sample.runs
            self.samples.append(path.name if path.is_dir() else path.stem)
        self.origins = [f"{len(self.runs)} sample{'s' * (len(self.runs) > 1)} in {folder}"] * len(
            stated.inputs
        )

    def _draw(
        self, positions: list[int], invocations: int, seed: int, ranges: Mapping[str, tuple[int, int]]
    ) -> list[dict[int, Array]]:
        entry, tensors = self.entry, self.entry.inputs.tensors
        size = sum(tensors[position].size for position in positions)
        if size > MAX_RANDOM_ELEMENTS:
            raise InputError(f"the inputs have {size} elements, and at most {MAX_RANDOM_ELEMENTS} are drawn")
        wanted = entry.subgraph._replace(inputs=tuple(entry.subgraph.inputs[i] for i in positions))
        graph = Graph((wanted, *entry.graph.subgraphs[1:]))
        runs = random_inputs(graph, seed, invocations, entry.shapes)
        drawn, rng = [dict(zip(positions, arrays)) for arrays in runs], np.random.default_rng(seed)
        for name, (low, high) in ranges.items():
            tensor = tensors[position := entry.position(name)]
            if low > high:
                raise InputError(f"the range of input {name!r} is empty: {low} is above {high}")
            for arrays in drawn if position in positions else ():
                arrays[position] = fit_input(rng.integers(low, high + 1, tensor.shape), tensor)
        return drawn

    def _add(self, value: Any, name: str | None) -> None:
        if not isinstance(value, InputFile):
            self._set(self._position(name), value, "given")
            return
        try:
            if not stat.S_ISREG(os.stat(value.path).st_mode):
                raise InputError("it is not a regular file")
            with open(value.path, "rb") as file:
                self._read(file, value)
        except InputError as error:
            raise InputError(f"can't use {os.fspath(value.path)!r}: {error}") from None

    def _read(self, file: IO[bytes], source: InputFile) -> None:
        path, size, tensors = (
            os.fspath(source.path),
            os.fstat(file.fileno()).st_size,
            self.entry.inputs.tensors,
        )
        magic = file.read(len(NPY_MAGIC))
        file.seek(0)
        raw = source.raw or path.lower().endswith((".bin", ".raw"))
        if not magic:
            raise InputError("it is empty")
        if magic.startswith(ZIP_MAGIC) and not raw:
            arrays = read_npz(file, lambda key, count: tensors[self._member(key, count, source.name)])
            for key, array in arrays.items():
                self._set(self._member(key, len(arrays), source.name), array, path)
            return
        tensor = tensors[position := self._position(source.name)]
        if magic == NPY_MAGIC:
            self._set(position, read_npy(file, tensor, size, size), path)
        elif raw:
            self._set(position, _read_raw(file, tensor, size), f"the bytes of {path}")
        else:
            array, how = read_image(file, tensor, self._image_range)
            self._set(position, array, f"{path}, {how}")

    def _member(self, key: str, count: int, name: str | None) -> int:
        """The input that an array of a .npz is for. Its name doesn't matter if there is no choice."""
        if count == 1 and (name is not None or len(self.entry.inputs) == 1):
            return self._position(name)
        return member_position(self.entry.inputs, key)

    def _position(self, name: str | None) -> int:
        if name is not None:
            return self.entry.position(name)
        for position in range(len(self.entry.inputs)):
            if position not in self._given:
                return position
        raise InputError(f"it is one too many: the model's inputs are {self.entry.inputs.names}")

    def _set(self, position: int, value: Any, origin: str) -> None:
        if position in self._given:
            raise InputError(f"input {self.entry.inputs.names[position]!r} is given twice")
        array = fit_input(value, self.entry.inputs.tensors[position])
        self._given[position], self.origins[position] = array.copy(order="C"), origin
        self.entry.resize(position, array.shape)


def member_position(arrays: Arrays, key: str) -> int:
    """The input or output that an array of a .npz is for: by its name, or by numpy's number for it."""
    unnamed = key not in arrays.names and re.fullmatch(r"arr_(\d{1,9})", key)
    try:
        return arrays.position(int(unnamed[1]) if unnamed else key)
    except LookupError as error:
        raise InputError(error.args[0]) from None


def _only_folder(inputs: Sequence[Any] | Mapping[str, Any]) -> Path | None:
    if isinstance(inputs, Mapping) or len(inputs) != 1:
        return None
    path = inputs[0].path if isinstance(inputs[0], InputFile) else inputs[0]
    return Path(path) if isinstance(path, str | os.PathLike) and os.path.isdir(path) else None


def _samples(folder: Path) -> list[Path]:
    """The arrays, images and subfolders in a folder, with 2 before 10. Hidden files don't count."""
    visible = (path for path in folder.iterdir() if not path.name.startswith((".", "__")))
    paths = [path for path in visible if path.is_dir() or path.suffix.lower() in _SAMPLE_SUFFIXES]
    if not paths:
        raise InputError(f"{str(folder)!r} has no .npy, .npz, .bin or image files")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))


def _read_raw(file: IO[bytes], tensor: Tensor, size: int) -> Array:
    dtype = dtype_of(tensor)
    needed = math.prod(tensor.shape) * dtype.itemsize
    if dtype.hasobject or size != needed:
        raise InputError(f"it has {size} bytes, not the {needed} of {tensor.dtype} {list(tensor.shape)}")
    return np.frombuffer(file.read(), dtype).reshape(tensor.shape)
