"""The inputs and outputs of a signature, by position or by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from nnapi_py.spec import Array

from ..graph import Graph, Tensor
from .inputs import fit_input


class Arrays:
    """The inputs or the outputs of a signature, by position or by name."""

    #: Gives the array that holds a tensor now.
    source: Callable[[int], Array]

    def __init__(
        self, kind: str, tensors: Mapping[int, Tensor], order: Sequence[int], names: Mapping[str, int]
    ) -> None:
        self._kind = kind
        #: The index of each in its subgraph.
        self.indexes = list(order)
        self._stated = [tensors[index] for index in order]
        aliases = {index: name for name, index in names.items()}
        #: The name of each in the signature, or else its tensor's name.
        self.names = [aliases.get(index, tensors[index].name) for index in order]
        self._positions = {tensor.name: position for position, tensor in enumerate(self._stated)}
        places = {index: position for position, index in reversed(list(enumerate(order)))}
        self._positions |= {name: places[index] for name, index in names.items() if index in places}

    @property
    def tensors(self) -> list[Tensor]:
        """What the model says about each, such as its type and quantisation, with its present shape."""
        if not hasattr(self, "source"):
            return self._stated
        pairs = zip(self._stated, self)
        return [t if t.shape == array.shape else t._replace(shape=array.shape) for t, array in pairs]

    def position(self, key: int | str) -> int:
        """The position of a name, or of an index that may count from the end."""
        if not isinstance(key, str):
            if not -len(self) <= key < len(self):
                raise IndexError(f"there is no {self._kind} {key}: the model has {len(self)}")
            return key % len(self)
        if key not in self._positions:
            raise KeyError(f"there is no {self._kind} {key!r}; the {self._kind}s are {self.names}")
        return self._positions[key]

    def __len__(self) -> int:
        return len(self.indexes)

    def __iter__(self) -> Iterator[Array]:
        return map(self.source, self.indexes)

    def __getitem__(self, key: int | str) -> Array:
        return self.source(self.indexes[self.position(key)])

    def __setitem__(self, key: int | str, value: Any) -> None:
        """Copy `value` into the array."""
        array = self[key]
        array[...] = fit_input(
            value, self._stated[self.position(key)]._replace(shape=array.shape, signature=None)
        )


def endpoints(graph: Graph, signature: str | None) -> tuple[int, Arrays, Arrays]:
    """The subgraph of a signature, or else the primary one, with its inputs and its outputs."""
    if signature is None:
        found = next((found for found in graph.signatures.values() if found.subgraph == 0), None)
    elif (found := graph.signatures.get(signature)) is None:
        raise ValueError(f"there is no signature {signature!r}; the model has {list(graph.signatures)}")
    index, input_names, output_names = found or (0, {}, {})
    subgraph = graph.subgraphs[index]
    tensors = {i: subgraph.tensors[i] for i in subgraph.inputs + subgraph.outputs}
    inputs = Arrays("input", tensors, subgraph.inputs, input_names)
    return index, inputs, Arrays("output", tensors, subgraph.outputs, output_names)
