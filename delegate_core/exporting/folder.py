"""The folder of an export: its record, and writing it without losing anything of the user's."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from nnapi_py.files import write_atomically
from nnapi_py.remote.toolchain import PLATFORMS

RECORD = "export.json"
FORMAT_VERSION = 1
#: What a build makes. After another export these would be of the old model.
PRODUCTS = "delegate.so", "libmodel.so", "main"


@dataclass(frozen=True)
class ExportRecord:
    """What `export.json` says."""

    model_sha256: str
    backend: str
    feature_level: int
    allow_fp16: bool
    #: Whether there is a library that needs no TFLite.
    whole: bool
    #: For each signature, the primary one first: the shape of each input, and of each output.
    inputs: Mapping[str, Sequence[Sequence[int]]]
    outputs: Mapping[str, Sequence[Sequence[int]]]
    #: The subgraph and the index of each node that stays on the CPU.
    on_cpu: list[list[int]]
    #: The SHA-256 of each file as it was written.
    files: Mapping[str, str]


def read_record(folder: Path) -> ExportRecord:
    path = folder / RECORD
    if not path.is_file():
        raise ValueError(f"{folder} is not the folder of an export: it has no {RECORD}")
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields.pop("format")) != FORMAT_VERSION:
            raise ValueError(f"it has format {version!r}, and only {FORMAT_VERSION} is known")
        record = ExportRecord(**fields)
        return replace(record, files=dict(record.files))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"{path} is not the record of an export: {error}") from None


def write_folder(folder: Path, files: Mapping[str, bytes | bytearray], record: ExportRecord) -> None:
    """Write the files and their record. Only unchanged files of an earlier export are replaced."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, not a folder to export to")
    is_again = (folder / RECORD).exists()
    earlier = read_record(folder).files if is_again else {}
    hashes = {name: _sha256(content) for name, content in files.items()}
    present = {path.name: path for path in folder.iterdir()} if folder.exists() else {}
    stale = [name for name in earlier if name in present and name not in files]
    for name in sorted(present.keys() & {*files, *stale, *(() if is_again else PRODUCTS)}):
        if present[name].is_dir() or _sha256(present[name].read_bytes()) not in (
            earlier.get(name),
            hashes.get(name),
        ):
            raise ValueError(f"{present[name]} is not as an export left it; move it, or name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    products = [
        place / name for place in (folder, *(folder / name for name in PLATFORMS)) for name in PRODUCTS
    ]
    for path in [folder / name for name in stale] + (products if is_again else []):
        if path.is_file():
            path.unlink()
    for name, content in files.items():
        if (
            name not in present or earlier.get(name) != hashes[name]
        ):  # so that make compiles only what changed
            write_atomically(folder / name, content)
    text = json.dumps({"format": FORMAT_VERSION, **asdict(replace(record, files=hashes))})
    write_atomically(folder / RECORD, text.encode(), b"\n")


def _sha256(content: bytes | bytearray) -> str:
    return hashlib.sha256(content).hexdigest()
