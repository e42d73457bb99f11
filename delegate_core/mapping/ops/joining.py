"""Ops that join, repeat or pad tensors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ...rewrites import geometry
from ..builder import Builder
from ..lowering import moves
from ..lowering.axes import axis_of, integers, pairs
from ..lowering.broadcast import broadcast_to, zeros
from ..lowering.in_float import picks_elements
from ..lowering.lookup import rearranged
from ..lowering.quantization import require_alike
from ..operands import MAX_RANK
from ..refusal import Kind, Unsupported, or_refuse
from ..registry import Mappings

mappings = Mappings(builtin=False)

_MIRROR_MODES = {"REFLECT": 0, "SYMMETRIC": 1}


@mappings.maps("CONCATENATION", version=7, integers=True)
@picks_elements
def concatenation(b: Builder, first: Tensor, *others: Tensor, axis: int) -> Tensor:
    xs = [b.reshape(x, x.shape or (1,)) for x in (first, *others) if x.size] or [first]
    if first.dtype != "uint8":  # TFLite rescales no other type
        require_alike(b, b.output, *xs)
    return moves.concatenate(b, xs, axis_of(axis, xs[0].rank), b.output)


@mappings.maps("PACK", version=5, ignores=["values_count"], integers=True)
@picks_elements
def pack(b: Builder, first: Tensor, *others: Tensor, axis: int) -> Tensor:
    require_alike(b, b.output, first, *others)
    return moves.stack(b, [first, *others], axis_of(axis, first.rank + 1))


@mappings.maps("TILE", version=3, integers=True)
@picks_elements
def tile(b: Builder, x: Tensor, multiples: Tensor) -> Tensor:
    b.operand(b.output)  # refuses one that is empty or too large
    return moves.tile(b, x, integers(b, multiples, "the multiples", x.rank))


@mappings.maps("BROADCAST_TO", version=4, integers=True)
@picks_elements
def broadcast(b: Builder, x: Tensor, shape: Tensor) -> Tensor:
    b.operand(b.output)  # refuses one that is empty or too large
    wanted = or_refuse(geometry.broadcast, x.shape, b.output.shape)
    view = b.reshape(x, (1,) * (len(wanted) - x.rank) + x.shape)
    counts = [size // have for size, have in zip(wanted, view.shape)]
    return b.first(lambda: moves.tile(b, view, counts), lambda: broadcast_to(b, x, wanted))


@mappings.maps("FILL", version=5, integers=True)
@picks_elements
def fill(b: Builder, shape: Tensor, value: Tensor) -> Tensor:
    b.operand(b.output)  # refuses one that is empty or too large
    return moves.filled(b, b.reshape(value, ()), b.output.shape)


@mappings.maps("PAD", "PADV2", version=6, integers=True)
@picks_elements
def pad(b: Builder, x: Tensor, paddings: Tensor, value: Tensor | None = None) -> Tensor:
    def as_it_is() -> Tensor:
        moves.require_defined_padding(b, x)
        return b.op(Op.PAD, x, paddings, like=x)

    def lowered() -> Tensor:
        filler = zeros(b, (), x) if value is None else b.reshape(value, ())
        require_alike(b, x, filler)
        return moves.pad(b, x, pairs(b, paddings, "the paddings", x.rank), filler)

    is_plain = value is None and paddings.data is not None and x.rank <= MAX_RANK
    return b.first(as_it_is, lowered) if is_plain and b.output.shape != x.shape else lowered()


@mappings.maps("MIRROR_PAD", version=3, integers=True)
@picks_elements
def mirror_pad(b: Builder, x: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    amounts = pairs(b, paddings, "the paddings", x.rank)
    skipped = int(mode == "REFLECT")
    if mode not in _MIRROR_MODES or any(max(pair) > size - skipped for pair, size in zip(amounts, x.shape)):
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"{mode} can't pad {list(x.shape)} by {amounts}")

    def joined(x: Tensor, amounts: Sequence[tuple[int, int]]) -> Tensor:
        for axis, (before, after) in enumerate(amounts):
            head = (
                [moves.part(b, x, axis, before - 1 + skipped, 0 if skipped else None, -1)] if before else []
            )
            tail = [moves.part(b, x, axis, -1 - skipped, -1 - skipped - after, -1)] if after else []
            x = moves.concatenate(b, [*head, x, *tail], axis)
        return x

    def apply(x: Tensor, amounts: Sequence[tuple[int, int]]) -> Tensor:
        return b.first(
            lambda: b.op(Op.MIRROR_PAD, x, amounts, _MIRROR_MODES[mode]), lambda: joined(x, amounts)
        )

    return rearranged(
        b,
        x,
        lambda x: moves.by_axes(b, x, amounts, (0, 0), apply),
        lambda array: np.pad(array, amounts, "reflect" if skipped else "symmetric"),
    )
