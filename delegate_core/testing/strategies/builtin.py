"""Nodes of an elementwise builtin that has no recipe of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from hypothesis import strategies as st

from ...rewrites import shapes_math
from ..case import Case
from .draft import Bounds, Draft, Drafts, Recipe


def builtin_nodes(
    op: str,
    *,
    types: Sequence[str] = ("float32", "int32"),
    output_type: str | None = None,
    bounds: Bounds | None = None,
    options: Mapping[str, st.SearchStrategy[Any]] | None = None,
) -> st.SearchStrategy[Case]:
    """Nodes of an elementwise builtin, whose inputs share one type and shape.

    output_type: the type of the result, if it is not that of the inputs.
    options: a strategy for each option that is not to keep its default.
    """
    recipe = elementwise_recipe(op, types, output_type, bounds, options)
    return Drafts(lambda draft: recipe(draft, op))


def elementwise_recipe(
    op: str,
    types: Sequence[str] = ("float32", "int32"),
    output_type: str | None = None,
    bounds: Bounds | None = None,
    options: Mapping[str, st.SearchStrategy[Any]] | None = None,
) -> Recipe:
    """The recipe of `builtin_nodes`. Other ops get none, since TFLite may abort on a node made at random."""
    rule = shapes_math.RULES.get(op)
    if rule not in (shapes_math.like_first, shapes_math.binary):
        raise ValueError(f"there is no strategy for {op!r}, which is not elementwise; make one with cases()")
    is_binary = rule is shapes_math.binary or op.startswith("STABLEHLO_")

    def add(d: Draft, op: str) -> None:
        x = d.source(types, (0, 4), bounds=bounds)
        inputs = [x, d.fill(d.like(x), bounds, 30)] if is_binary else [x]
        y = d.tensor(output_type, x.shape) if output_type else d.like(x)
        d.node(op, inputs, y, **{name: d.draw(strategy) for name, strategy in (options or {}).items()})

    return add
