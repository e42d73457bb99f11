"""A folder where a delegate keeps what is slow to work out, from one run to the next."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from delegate_core.framework.partition import Partition
from delegate_core.graph.model import ABSENT, Subgraph
from nnapi_py.files import write_atomically

#: An entry is this, the SHA-256 of its key, the SHA-256 of its data, and the data.
_FORMAT = b"NNAPIPY" + bytes([1])  # a mark and the version
_DIGEST_SIZE = 32


class SerializationError(Exception):
    """An entry could not be loaded or stored."""


class EntryNotFoundError(SerializationError):
    """There is no such entry. One that is damaged, or in another version of the format, counts as absent."""


class EntryReadError(SerializationError):
    """The system refused to read an entry."""


class EntryWriteError(SerializationError):
    """The system refused to write an entry. Any earlier data is still there."""


def sha256(data: bytes | bytearray | memoryview = b"") -> Any:
    """`hashlib.sha256`, imported on first use: OpenSSL takes long to load, and only a cache needs it."""
    import hashlib

    return hashlib.sha256(data)


def str_fingerprint(data: str | bytes | bytearray | memoryview) -> str:
    """A 64-bit fingerprint as 16 hex digits, the same in every process. It suits a `model_token`."""
    return sha256(data.encode() if isinstance(data, str) else data).hexdigest()[:16]


@dataclass(frozen=True)
class SerializationEntry:
    """One value in the folder. `digest` is the SHA-256 of all that identifies it."""

    cache_dir: Path
    digest: bytes

    @property
    def fingerprint(self) -> int:
        """The 64 bits that name the entry."""
        return int.from_bytes(self.digest[:8], "big")

    @property
    def path(self) -> Path:
        return self.cache_dir / f"{self.fingerprint:016x}.bin"

    def set_data(self, data: bytes | bytearray | memoryview) -> None:
        """Store `data` atomically, making the folder if need be. Of concurrent writers, the last wins."""
        try:
            self.cache_dir.mkdir(parents=True, exist_ok=True)
            if self.path.is_symlink():
                self.path.unlink(missing_ok=True)  # never write through a link to outside the folder
            write_atomically(self.path, _FORMAT, self.digest, sha256(data).digest(), data)
        except OSError as error:
            raise EntryWriteError(f"could not write {self.path}: {error.strerror}") from error

    def get_data(self) -> bytes:
        """The data that was stored."""
        try:
            with self.path.open("rb") as file:
                header = file.read(len(_FORMAT) + 2 * _DIGEST_SIZE)
                data = file.read()
        except FileNotFoundError:
            raise EntryNotFoundError(f"there is no entry {self.path}") from None
        except OSError as error:
            raise EntryReadError(f"could not read {self.path}: {error.strerror}") from error
        if header != _FORMAT + self.digest + sha256(data).digest():
            raise EntryNotFoundError(f"the entry {self.path} is damaged or from another version")
        return data


class Serialization:
    """The entries in `cache_dir` for one model.

    An entry's key covers `model_token`, a key of the delegate's own, and the nodes, options and weights of
    the subgraph given. Only its hash names the file, so a token can be any text.
    """

    def __init__(self, cache_dir: str | os.PathLike[str], model_token: str = "") -> None:
        self.cache_dir = Path(cache_dir)
        self.model_token = model_token
        # The latest subgraph with its hash, so that its kernels don't each hash it again.
        self._latest: tuple[Subgraph | None, bytes] = None, b""

    def entry_for_delegate(self, key: str | bytes, subgraph: Subgraph | None = None) -> SerializationEntry:
        """The entry for a whole subgraph. Without one, `key` alone must tell models apart."""
        return self._entry("delegate", key, subgraph)

    def entry_for_kernel(
        self, key: str | bytes, subgraph: Subgraph, partition: Partition
    ) -> SerializationEntry:
        """The entry for one partition of a subgraph."""
        return self._entry("kernel", key, subgraph, partition)

    def save_delegated_nodes(self, delegate_id: str, subgraph: Subgraph, nodes: Iterable[int]) -> None:
        """Remember which nodes a delegate took. `delegate_id` must cover whatever that choice depends on."""
        self._entry("nodes", delegate_id, subgraph).set_data(np.fromiter(nodes, "<i4").tobytes())

    def load_delegated_nodes(self, delegate_id: str, subgraph: Subgraph) -> list[int]:
        """The nodes that `save_delegated_nodes` stored."""
        return np.frombuffer(self._entry("nodes", delegate_id, subgraph).get_data(), "<i4").tolist()

    def _entry(
        self, kind: str, key: str | bytes, subgraph: Subgraph | None, partition: Partition | None = None
    ) -> SerializationEntry:
        hashed, contents = self._latest
        if subgraph is not hashed:
            contents = b"" if subgraph is None else _digest(_contents(subgraph))
            self._latest = subgraph, contents
        return SerializationEntry(self.cache_dir, _digest((self.model_token, kind, key, contents, partition)))


def _contents(subgraph: Subgraph) -> tuple[Any, ...]:
    """The nodes and their tensors. The scratch tensors that a live interpreter adds are thus left out."""
    used = {tensor for node in subgraph.nodes for tensor in node.inputs + node.outputs + node.intermediates}
    return subgraph.nodes, [subgraph.tensors[index] for index in sorted(used - {ABSENT})]


def _digest(value: Any) -> bytes:
    digest = sha256()
    _feed(digest, value)
    return digest.digest()


def _feed(digest: Any, value: Any) -> None:
    """Hash nested plain data. Each part is preceded by its kind and length, so none runs into the next."""
    if isinstance(value, Mapping):
        value = sorted(value.items())
    if isinstance(value, tuple | list):
        digest.update(struct.pack("<cQ", b"[", len(value)))
        for item in value:
            _feed(digest, item)
    elif isinstance(value, np.ndarray):
        _feed(digest, (value.dtype.str, value.shape))
        digest.update(np.ascontiguousarray(value))
    else:
        text = ascii(value.item() if isinstance(value, np.generic) else value).encode()
        digest.update(struct.pack("<cQ", b"=", len(text)) + text)
