"""Comparisons, logic and selection."""

from __future__ import annotations

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering.in_float import picks_elements
from ..lowering.masks import compare, connect, negation, select
from ..lowering.quantization import require_alike
from ..registry import Mappings

mappings = Mappings(builtin=False)


@mappings.maps("LOGICAL_AND", "LOGICAL_OR")
def logical(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return connect(b, Op[b.node.op], x, y)


@mappings.maps("GREATER", "LESS_EQUAL", version=2, integers=True)
@mappings.maps("GREATER_EQUAL", "LESS", version=3, integers=True)
@mappings.maps("NOT_EQUAL", version=4, integers=True)
@mappings.maps("EQUAL", version=5, integers=True)
def comparison(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return compare(b, Op[b.node.op], x, y)


@mappings.maps("LOGICAL_NOT")
def logical_not(b: Builder, x: Tensor) -> Tensor:
    return negation(b, x)


@mappings.maps("SELECT_V2", version=2, integers=True)
@picks_elements
def select_v2(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    require_alike(b, x, y, b.output)
    return select(b, condition, x, y)


@mappings.maps("SELECT", version=4, integers=True)
@picks_elements
def select_v1(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if condition.rank == 1 < x.rank:  # it chooses whole slices along the first axis
        condition = b.reshape(condition, condition.shape + (1,) * (x.rank - 1))
    return select_v2(b, condition, x, y)
