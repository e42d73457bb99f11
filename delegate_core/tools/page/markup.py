"""Builds HTML and SVG in which any plain string is text, so that a name from a model can't be markup."""

from __future__ import annotations

from html import escape

from nnapi_py.text import printable


class Markup(str):
    """Text that is already HTML."""


def _html(value: object) -> str:
    if isinstance(value, Markup):
        return value
    return escape(f"{value:.6g}" if isinstance(value, float) else printable(str(value)))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. An attribute's name drops a trailing underscore, and has dashes for the others."""
    named = (f' {key.rstrip("_").replace("_", "-")}="{_html(value)}"' for key, value in attributes.items())
    end = "" if name in ("input", "meta") else f"{''.join(map(_html, children))}</{name}>"
    return Markup(f"<{name}{''.join(named)}>{end}")
