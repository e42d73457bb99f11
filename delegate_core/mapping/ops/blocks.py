"""Ops that move blocks of an image between space and the depth or batch axis."""

from __future__ import annotations

import math

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ..builder import Builder
from ..carriers import carried
from ..lowering import moves
from ..lowering.axes import integers, pairs, require_rank
from ..lowering.broadcast import zeros
from ..lowering.in_float import picks_elements
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)


@mappings.maps("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", version=2, integers=True)
@picks_elements
def between_space_and_depth(b: Builder, x: Tensor, *, block_size: int) -> Tensor:
    require_rank(x, 4)

    def permute() -> Tensor:
        deep = b.output if b.node.op == "SPACE_TO_DEPTH" else x
        require_rank(deep, 4)
        batches, height, width, _ = deep.shape
        middle = (width, block_size) if deep is x else (block_size, width)
        tiles = b.reshape(x, (batches * height, *middle, x.size // (batches * height * math.prod(middle))))
        return moves.permute(b, tiles, (0, 2, 1, 3))

    if block_size < 1:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"the block size {block_size} is below 1")
    b.operand(b.output)  # refuses one that is empty
    return b.first(lambda: carried(b, lambda x: b.op(Op[b.node.op], x, block_size), x), permute)


@mappings.maps("SPACE_TO_BATCH_ND", version=4, integers=True)
@picks_elements
def space_to_batch(b: Builder, x: Tensor, block_shape: Tensor, paddings: Tensor) -> Tensor:
    x, block, amounts = _as_image(b, x, block_shape, paddings)

    def native() -> Tensor:
        if any(map(any, amounts)):
            moves.require_defined_padding(b, x)
        return b.op(Op.SPACE_TO_BATCH_ND, x, block, amounts)

    def pad_and_permute() -> Tensor:
        padded = moves.pad(b, x, [(0, 0), *amounts, (0, 0)], zeros(b, (), x))
        batches, height, width, depth = padded.shape
        tiles = b.reshape(padded, (batches, height // block[0], block[0], width // block[1], block[1], depth))
        return moves.permute(b, tiles, (2, 4, 0, 1, 3, 5))

    return b.first(native, pad_and_permute)


@mappings.maps("BATCH_TO_SPACE_ND", version=4, integers=True)
@picks_elements
def batch_to_space(b: Builder, x: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    x, block, amounts = _as_image(b, x, block_shape, crops)

    def permute() -> Tensor:
        batches, (height, width, depth) = b.output.shape[0], x.shape[1:]
        tiles = moves.permute(b, b.reshape(x, (*block, batches, height, width, depth)), (2, 3, 0, 4, 1, 5))
        return b.reshape(tiles, (batches, height * block[0], width * block[1], depth))

    whole = b.first(lambda: b.op(Op.BATCH_TO_SPACE_ND, x, block), permute)
    kept = [slice(before, -after or None) for before, after in [(0, 0), *amounts, (0, 0)]]
    return moves.sliced(b, whole, kept)


def _as_image(
    b: Builder, x: Tensor, block_shape: Tensor, margins: Tensor
) -> tuple[Tensor, list[int], list[tuple[int, int]]]:
    """`x`, the block and the margins with two spatial axes, where the node may have one."""
    require_rank(x, 3, 4)
    block = integers(b, block_shape, "the block shape", x.rank - 2)
    amounts = pairs(b, margins, "the margins", x.rank - 2)
    if min(block) < 1:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"the block shape {block} has a size below 1")
    if x.rank == 4:
        return x, block, amounts
    return b.reshape(x, (*x.shape[:2], 1, x.shape[2])), [*block, 1], [*amounts, (0, 0)]
