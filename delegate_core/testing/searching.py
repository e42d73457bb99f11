"""Runs a check on a strategy's cases, and shrinks and saves the first that fails."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from hypothesis.strategies import SearchStrategy

from stub_driver.searching import Search

from ..agreement import random_inputs, run_interpreter
from ..graph import Graph, write
from ..runtimes import MissingRuntimeError, make_interpreter
from .case import Case
from .cutting import Exposed, can_be_cut

Folder = str | os.PathLike[str]

_MOST_SHRINKS = 600


class CheckFailed(AssertionError):
    """A check does not hold. After a search, `case` is the smallest that fails, saved at `path`."""

    def __init__(self, message: str, case: Case | None = None, path: Path | None = None) -> None:
        super().__init__(message)
        self.case, self.path = case, path


def search(
    strategy: SearchStrategy[Case | Graph],
    check: Callable[[Case], object],
    *,
    name: str = "case",
    examples: int = 200,
    seed: int = 0,
    save_to: Folder | None = None,
    journal: Folder | None = None,
) -> None:
    """Call `check` on each example. If it raises, raise `CheckFailed` for the smallest example found.

    A strategy may give bare graphs, which get random inputs.
    save_to: the folder for that example; by default a new temporary one.
    journal: a .tflite path where each example is saved before it runs, in case the driver kills the process.
    """

    def as_case(drawn: Case | Graph) -> Case:
        return (
            Case(drawn, tuple(map(tuple, random_inputs(drawn, seed)))) if isinstance(drawn, Graph) else drawn
        )

    def attempt(case: Case) -> Exception | None:
        if journal is not None:
            case.save(journal)
        try:
            check(case)
        except MissingRuntimeError:
            raise  # no case is to blame
        except Exception as error:
            return error
        return None

    searching = Search(attempt)
    with searching.limited(tries=_MOST_SHRINKS):
        searching.draw(strategy.map(as_case), examples, seed)
    if searching.found:
        _drop_nodes(searching.found[0], searching)
        case, error = searching.found
        path = _save(case, name, save_to)
        ours = isinstance(error, CheckFailed)
        problem = str(error) if ours else f"{type(error).__name__}: {error}"
        message = f"{name}: {problem}\n\n{case!r}\n\nSaved as {path}, with its inputs in {path.stem}.npz"
        raise CheckFailed(message, case, path) from (None if ours else error)


def _drop_nodes(case: Case, searching: Search[Case, Exception]) -> None:
    """Try the case with ever fewer nodes, feeding the rest what TFLite computes in their place."""
    if not can_be_cut(case):
        return
    exposed = Exposed(case)
    try:
        runs = run_interpreter(make_interpreter(write(exposed.graph)), case.invocations)
    except (RuntimeError, ValueError):
        return
    searching.drop(exposed.computing, lambda kept: exposed.cut(kept, runs) if kept else None)


def _save(case: Case, name: str, folder: Folder | None) -> Path:
    contents = hashlib.sha256(write(case.graph))
    for inputs in case.invocations:
        contents.update(b"".join(array.tobytes() for array in inputs))
    stem = re.sub(r"\W", "_", name)
    return case.save(
        Path(folder or tempfile.mkdtemp(prefix="nnapi-"), f"{stem}-{contents.hexdigest()[:8]}.tflite")
    )
