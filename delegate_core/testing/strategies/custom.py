"""Nodes of a custom op, whose outputs a numpy function describes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from flatbuffers import flexbuffers
from hypothesis import strategies as st

from ...agreement.op_references import call_reference
from ...graph.model import Node, Tensor
from ..case import Case
from .draft import FLOAT, Bounds, Draft, Drafts
from .values import span_of


def custom_nodes(
    op: str,
    reference: Callable[..., Any],
    *,
    types: Sequence[str] = FLOAT,
    ranks: tuple[int, int] = (0, 6),
    bounds: Bounds | None = None,
    options: Mapping[str, st.SearchStrategy[Any]] | None = None,
) -> st.SearchStrategy[Case]:
    """Nodes with an input for each that `reference` requires, all of one type and shape.

    options: a strategy for each option. They are stored as a FlexBuffers map.
    """

    def build(d: Draft) -> None:
        d.reference = reference
        values = {name: d.draw(strategy) for name, strategy in (options or {}).items()}
        encoded = bytes(flexbuffers.Dumps(values)) if values else b""
        x = d.source(types, ranks, bounds=bounds)
        inputs = [x, *(d.fill(d.rescaled(x), bounds, 30) for _ in range(_arity(reference) - 1))]
        ones = [np.ones(x.shape, "float32" if x.scale else x.dtype)] * len(inputs)
        with np.errstate(all="ignore"):
            results = call_reference(reference, Node(op, (), (), custom_options=encoded), ones)
        outputs = [
            d.tensor(x.dtype if x.scale else "float32", y.shape, span_of(x))
            if y.dtype.kind == "f"
            else Tensor("bool" if y.dtype.kind == "b" else "int32", y.shape)
            for y in results
        ]
        d.node(op, inputs, *outputs, custom_options=encoded)

    return Drafts(build)


def _arity(function: Callable[..., Any]) -> int:
    if isinstance(function, np.ufunc):
        return function.nin
    parameters = inspect.signature(function).parameters.values()
    return sum(
        p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters
    )
