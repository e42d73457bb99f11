"""Carrying an exception out of a callback, through TFLite, to the caller."""

from __future__ import annotations

import traceback
from typing import Any

from delegate_core.framework.abi import ffi

_CHUNK = 1000  # TFLite cuts each report at 1,024 bytes, and joins successive ones


def describe(name: str, error: BaseException) -> str:
    """One line for the caller: the delegate's name, and the exception's type and message."""
    return f"{name}: {type(error).__name__}: {error}".removesuffix(": ")


def report(context: Any, message: str) -> None:
    """Add `message` to the text of the RuntimeError that the interpreter is about to raise."""
    text = f"{message}\n".replace("\0", "\\0").encode(errors="backslashreplace")
    for start in range(0, len(text), _CHUNK):
        context.ReportError(context, b"%s", ffi.new("char[]", text[start : start + _CHUNK]))


def detach(error: BaseException) -> BaseException:
    """Turn an exception's traceback into a note, so that it is safe to keep.

    Its frames lead to the interpreter, which could then never be freed, and to arrays over TFLite's memory.
    """
    lines = traceback.format_tb(error.__traceback__)
    note = "Raised in a delegate's callback:\n" + "".join(lines).rstrip()
    error.__dict__["__notes__"] = [*error.__dict__.get("__notes__", ()), note]
    link: BaseException | None = error
    while link is not None and link.__traceback__ is not None:
        link.__traceback__ = link.__context__ = None
        link = link.__cause__
    return error
