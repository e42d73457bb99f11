"""The known-failures file: a version line, then `OPERATION PROPERTY [TYPE]` on each line."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterable
from typing import NamedTuple

from nnapi_py.codes import OperandCode
from nnapi_py.files import write_atomically

from .case import PROPERTIES
from .results import LOAD, Finding
from .variants import named_operations

FORMAT_VERSION = 1
ANY = "*"
#: The rows of a report that are not operations, and whose failures can be known.
COMBINED = GRAPHS, LIFETIME, CALLS = "graphs", "lifetime", "calls"

_HEADER = f"version {FORMAT_VERSION}"
_MAX_FILE_SIZE = 1 << 20


class Known(NamedTuple):
    """A failure to expect. Each field may be "*"."""

    operation: str
    property: str = ANY
    type: str = ANY

    def covers(self, operation: str, property: str, type: str) -> bool:
        """Whether it matches this failure."""
        return all(mine in (ANY, theirs) for mine, theirs in zip(self, (operation, property, type)))

    def __str__(self) -> str:
        return " ".join(self).removesuffix(f" {ANY}")


def read_known(path: str | os.PathLike[str]) -> list[Known]:
    """The entries of a file. Raises ValueError, with the line, for one that can't be understood."""
    lines = [
        (number, line.partition("#")[0].split()) for number, line in enumerate(_text(path).splitlines(), 1)
    ]
    lines = [(number, words) for number, words in lines if words]
    if not lines or " ".join(lines[0][1]).lower() != _HEADER:
        raise ValueError(f"{os.fspath(path)} must start with the line '{_HEADER}'")
    entries = []
    for number, words in lines[1:]:
        try:
            entries.append(_entry(words))
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}, line {number}: {error}") from None
    return entries


def _text(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        data = file.read(_MAX_FILE_SIZE + 1)
    if len(data) > _MAX_FILE_SIZE:
        raise ValueError(f"{os.fspath(path)} is larger than {_MAX_FILE_SIZE} bytes")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def _entry(words: list[str]) -> Known:
    if len(words) not in (2, 3):
        raise ValueError("expected an operation, a property and perhaps a type")
    operation, property, type = (*words, ANY)[:3]
    if property.lower() not in (ANY, *PROPERTIES):
        raise ValueError(f"{property!r} is not a property; they are {', '.join(PROPERTIES)}")
    if type.upper() not in (ANY, *OperandCode.__members__):
        raise ValueError(f"{type!r} is not an operand type, such as TENSOR_FLOAT32")
    is_row = operation.lower() in (ANY, *COMBINED)
    return Known(
        operation.lower() if is_row else named_operations([operation])[0].name, property.lower(), type.upper()
    )


def add_known(path: str | os.PathLike[str], findings: Iterable[Finding]) -> None:
    """Add an entry for each finding but one in loading. A file that exists keeps its entries and comments."""
    exists = os.path.exists(path)
    listed = read_known(path) if exists else []
    lines = _text(path).splitlines() if exists else [_HEADER]
    for finding in findings:
        entry = Known(finding.operation, finding.property, finding.type or ANY)
        if finding.operation != LOAD and not any(known.covers(*entry) for known in listed):
            listed.append(entry)
            lines.append(f"{entry}  # {' '.join(finding.message.split())}")
    write_atomically(path, "".join(f"{line}\n" for line in lines).encode())
