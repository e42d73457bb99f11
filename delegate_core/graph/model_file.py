"""Opens a .tflite model, given by path or as bytes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nnapi_py import sharing

from .limits import ModelError
from .model import Graph
from .reader import decode
from .snapshot import Snapshot, Source

__all__ = ["ModelFile", "Source", "read"]


class ModelFile:
    """A model and a private, read-only snapshot of its bytes, so its file may change or go while it is used.

    The weights of `graph` are views of `data`. `path` is None for a model given as bytes.
    """

    def __init__(self, source: Source | Snapshot) -> None:
        self.path = Path(source) if isinstance(source, str | os.PathLike) else None
        with _naming(self.path):
            self._snapshot = source if isinstance(source, Snapshot) else Snapshot(source)
            self.data = self._snapshot.data
            self.graph: Graph = decode(self.data)

    @property
    def fd(self) -> int | None:
        """The descriptor of the shared memory behind `data`, to give to a driver. None after `close`."""
        return self._snapshot.fd

    @property
    def source(self) -> Path | bytes:
        """What an interpreter opens this snapshot by: a path that lasts as long as `fd`, or bytes."""
        path = None if self.fd is None else sharing.path_of(self.fd)
        return Path(path) if path else bytes(self.data)

    def close(self) -> None:
        """Close the descriptor now, not when this object goes. `graph` and `data` stay valid."""
        self._snapshot.close()

    def __enter__(self) -> ModelFile:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def read(source: Source) -> Graph:
    """The graph of a model. Raises `ModelError` if it is damaged, and `OSError` if it can't be opened."""
    if isinstance(source, bytes | bytearray | memoryview):
        with _naming(None):
            return decode(bytes(source))
    with ModelFile(source) as file:
        return file.graph


@contextmanager
def _naming(path: Path | None) -> Iterator[None]:
    """Say in each ModelError which model it is about."""
    try:
        yield
    except ModelError as error:
        name = "the model" if path is None else repr(str(path))
        raise ModelError(f"can't read {name}: {error}") from None
