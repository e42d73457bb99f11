"""Ops that give the same elements another shape or order of axes."""

from __future__ import annotations

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering.axes import axis_of, integers
from ..lowering.in_float import picks_elements
from ..lowering.moves import permute
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)


# The output's resolved shape already says all that these options and operands do.
@mappings.maps("RESHAPE", ignores=["new_shape"], integers=True)
@mappings.maps("SQUEEZE", version=2, ignores=["squeeze_dims"], integers=True)
@mappings.maps("EXPAND_DIMS", integers=True)
@picks_elements
def reshape(b: Builder, x: Tensor, shape: Tensor | None = None) -> Tensor:
    return b.reshape(x, b.output.shape)


@mappings.maps("TRANSPOSE", version=9, integers=True)
@picks_elements
def transpose(b: Builder, x: Tensor, permutation: Tensor) -> Tensor:
    order = [axis_of(axis, x.rank) for axis in integers(b, permutation, "the permutation")]
    if sorted(order) != list(range(x.rank)):
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"{order} is no permutation of {x.rank} axes")
    return permute(b, x, order)
