"""The files, such as labels, that a model may carry as a zip archive after its flatbuffer."""

from __future__ import annotations

import io
import mmap
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import MappingProxyType

from .limits import MAX_STRUCTURE_BYTES, ModelError

#: An archive with no comment ends in a record of this length that starts with this mark.
_END_MARK, _END_BYTES = b"PK\x05\x06", 22


def read_attachments(data: bytes | mmap.mmap) -> Mapping[str, bytes]:
    """The files by name. They are unpacked when first asked for."""
    return _Attachments(data) if data[-_END_BYTES:].startswith(_END_MARK) else MappingProxyType({})


def with_attachments(model: bytes, files: Mapping[str, bytes]) -> bytes:
    """The model with the files after it, uncompressed, as TFLite's tools need them."""
    if not files:
        return model
    import zipfile

    whole = io.BytesIO(model)
    whole.seek(0, io.SEEK_END)
    with zipfile.ZipFile(whole, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return whole.getvalue()


class _Attachments(Mapping[str, bytes]):
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data = data

    @cached_property
    def _files(self) -> dict[str, bytes]:
        import zipfile
        import zlib

        try:
            with zipfile.ZipFile(io.BytesIO(self._data)) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_STRUCTURE_BYTES:
                    raise ModelError(f"the model's attached files are past {MAX_STRUCTURE_BYTES >> 20} MB")
                return {name: archive.read(name) for name in archive.namelist()}
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
            raise ModelError(f"the model's attached files are damaged: {error}") from None

    def __getitem__(self, name: str) -> bytes:
        return self._files[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
