"""Python values as C99 expressions that may stand in a static initialiser."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable, Sequence

import numpy as np

from ..spec import Array

#: A longer array is written as a string of its bytes, which compilers read many times faster than numbers.
_MOST_NUMBERS = 4096
_BYTES_IN_A_LINE = 64
#: `?` could start a trigraph. An octal escape has at most three digits, so no later digit joins it.
_ESCAPES = [chr(n) if 32 <= n < 127 and chr(n) not in '"\\?' else f"\\{n:03o}" for n in range(256)]


def string_literal(text: str | bytes) -> str:
    """A C string that holds exactly this text, in UTF-8, or these bytes."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    starts = range(0, len(data) or 1, _BYTES_IN_A_LINE)
    lines = (data[at : at + _BYTES_IN_A_LINE].decode("latin-1").translate(_ESCAPES) for at in starts)
    return "\n        ".join(f'"{line}"' for line in lines)


def comment(text: str) -> str:
    """A C comment on one line. Whatever could end it, or is not printable ASCII, becomes `_`."""
    return "/* " + re.sub(r"[^ -~]|[*?\\]", "_", text) + " */"


def float_literal(number: float) -> str:
    """The shortest text that C reads as this float32."""
    if not math.isfinite(number):
        return "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
    return f"{np.float32(number)!s}f"


def list_literal(ctype: str, items: Iterable[object]) -> str:
    """A pointer to an array of these C expressions, or NULL if there are none."""
    text = ", ".join(map(str, items))
    return f"(const {ctype}[]){{{text}}}" if text else "NULL"


def rows_literal(ctype: str, rows: Sequence[str]) -> str:
    """Two fields: a count, and a pointer to an array with one of these C expressions on each line."""
    body = "".join(f"    {row},\n" for row in rows)
    return f"{len(rows)}, (const {ctype}[]){{\n{body}  }}" if rows else "0, NULL"


def array_literal(data: Array | bytes) -> str:
    """A pointer to these bytes, aligned for their type. A short array shows its numbers."""
    if isinstance(data, bytes) or data.size > _MOST_NUMBERS:
        raw = data if isinstance(data, bytes) else data.tobytes()
        holder = f"union {{ char bytes[{len(raw) + 1}]; uint64_t aligned; }}"
        return f"&(const {holder}){{{string_literal(raw)}}}"
    array = np.ravel(data)
    if array.dtype == np.float32:
        text = list_literal("float", map(float_literal, array))
    else:  # C99 has no float16, so that goes as its bits
        numbers = array if array.dtype.kind in "iu" else array.view(f"u{array.itemsize}")
        text = list_literal(f"{numbers.dtype.name}_t", numbers.tolist())
    return text if len(text) < 100 else "\n        ".join(textwrap.wrap(text, 100, break_on_hyphens=False))
