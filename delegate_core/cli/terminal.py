"""Lines, tables and progress bars. Text is never read as markup, and is plain when piped."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from nnapi_py.text import printable

FINE, FAILED, BAD_INPUT, INTERRUPTED, CLOSED_PIPE = 0, 1, 2, 130, 141


class Styled(NamedTuple):
    """A table's cell in one of rich's styles, such as "red"."""

    text: str
    style: str


def write(text: str) -> None:
    """Write to standard output at once, so that a failure is an error here and not at exit."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for what is still buffered
        raise OSError(error.errno, error.strerror, "standard output") from None


def complain(message: str) -> None:
    """One line on standard error."""
    *parts, last = (part.strip() for part in message.strip().split("\n"))
    line = "".join(f"{part} " if part[-1] in ".,:;" else f"{part}; " for part in parts if part) + last
    print(f"nnapi: {printable(line)}", file=sys.stderr)


def say(line: str = "", style: str = "") -> None:
    """One line on standard output."""
    if style and sys.stdout.isatty():
        _render(_text(Styled(line, style)), soft_wrap=True)
    else:
        write(printable(line) + "\n")


def print_json(data: Any) -> None:
    """`data` as strict JSON, in which a number that is not finite is the text "inf", "-inf" or "nan"."""
    strict = json.loads(json.dumps(data), parse_constant=lambda name: str(float(name)))
    write(json.dumps(strict, indent=2) + "\n")


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A blank line and a table, if it has rows. A heading that starts with ">" aligns to the right."""
    cells = [[cell if isinstance(cell, Styled) else Styled(str(cell), "") for cell in row] for row in rows]
    if not cells:
        return
    write("\n")
    if sys.stdout.isatty():
        _render(_rich_table(columns, cells))
        return
    lines = [[name.lstrip(">") for name in columns], *([printable(c.text) for c in row] for row in cells)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    aligns = [str.rjust if name.startswith(">") else str.ljust for name in columns]
    padded = (
        "  ".join(align(text, width) for align, text, width in zip(aligns, line, widths)) for line in lines
    )
    write("".join(line.rstrip() + "\n" for line in padded))


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on standard error, if that is a terminal. Call what it gives with the steps done and in all."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total or None)


def _text(cell: Styled) -> Any:
    from rich.text import Text

    return Text(printable(cell.text), cell.style)


def _rich_table(columns: Sequence[str], rows: Iterable[Sequence[Styled]]) -> Any:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in columns:
        table.add_column(
            name.lstrip(">"), justify="right" if name.startswith(">") else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(_text, row))
    return table


def _render(renderable: Any, **settings: Any) -> None:
    from rich.console import Console

    console = Console()
    with console.capture() as capture:
        console.print(renderable, **settings)
    write(capture.get())
