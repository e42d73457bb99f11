"""Hypothesis strategies for valid TFLite models: single nodes of each op, and graphs of several.

Each family's module holds recipes: functions that add a node, with its inputs, to a `Draft`.
"""

from __future__ import annotations

from collections.abc import Callable

from hypothesis import strategies as st

from ..case import Case
from . import control, elementwise, indexing, layout, network, recurrent, reduction, sparse, vision  # noqa: F401
from .builtin import builtin_nodes
from .custom import custom_nodes
from .devices import devices, on_devices
from .draft import RECIPES, Draft, Drafts
from .from_pattern import matching
from .multi_node import graphs

__all__ = [
    "OPS",
    "Draft",
    "builtin_nodes",
    "cases",
    "custom_nodes",
    "devices",
    "graphs",
    "matching",
    "nodes",
    "on_devices",
]

#: The ops that `nodes` knows.
OPS = tuple(sorted(RECIPES))


def cases(build: Callable[[Draft], None]) -> st.SearchStrategy[Case]:
    """The cases that `build` makes by adding nodes to a `Draft`."""
    return Drafts(build)


def nodes(op: str) -> st.SearchStrategy[Case]:
    """Models with a node of `op`, and only the other nodes that it needs to be of use."""
    if op not in RECIPES:
        import difflib

        similar = difflib.get_close_matches(op.upper(), OPS, 1)
        raise ValueError(
            f"there is no strategy for {op!r}" + (f"; did you mean {similar[0]!r}?" if similar else "")
        )
    return cases(lambda draft: RECIPES[op](draft, op))
