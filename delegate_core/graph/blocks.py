"""Block-wise quantisation, whose scales and zero points a model stores as tensors of their own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from nnapi_py.spec import Array

from .codes import NUMPY_TYPES, dtype_name
from .limits import ModelError
from .model import ABSENT, Blocks, Tensor

#: How a model describes a tensor's blocks: the tensor of scales, that of zero points or ABSENT, and the size.
StoredBlocks = tuple[int, int, int]


def with_blocks(tensors: Sequence[Tensor], stored: Mapping[int, StoredBlocks]) -> tuple[Tensor, ...]:
    """A subgraph's tensors, with `blocks` filled in for those whose indexes `stored` has."""
    complete = list(tensors)
    for index, description in stored.items():
        try:
            complete[index] = _with_blocks(tensors[index], tensors, *description)
        except ModelError as error:
            raise ModelError(f"tensor {index}: {error}") from None
    return tuple(complete)


def _with_blocks(
    tensor: Tensor, tensors: Sequence[Tensor], scales: int, zero_points: int, size: int
) -> Tensor:
    if tensor.rank != 2:  # TFLite's kernels define blocks only along the rows of a matrix
        return tensor._replace(dtype=f"specially_quantized_{tensor.dtype}")
    rows, columns = tensor.shape
    if size <= 0 or columns % size:
        raise ModelError(f"its blocks of {size} don't divide its shape {list(tensor.shape)}")

    def one_for_each_block(what: str, index: int) -> Array:
        if not 0 <= index < len(tensors):
            raise ModelError(f"its {what} are tensor {index}, and there are {len(tensors)}")
        source, count = tensors[index], rows * columns // size
        if source.data is None or source.dtype not in NUMPY_TYPES or source.sparsity or source.size != count:
            raise ModelError(f"its {what}, tensor {index}, are not {count} constant numbers")
        shape = rows, columns // size
        return source.data if source.shape == shape else source.data.reshape(shape)

    offsets = None if zero_points == ABSENT else one_for_each_block("zero points", zero_points)
    blocks = Blocks(one_for_each_block("scales", scales), offsets, size)
    return tensor._replace(scale=0.0, zero_point=0, blocks=blocks)


def store_blocks(tensors: Sequence[Tensor]) -> tuple[list[Tensor], dict[int, StoredBlocks]]:
    """The inverse of `with_blocks`. Scales and zero points that no tensor holds yet are added at the end."""
    complete = list(tensors)
    holders = {id(tensor.data): index for index, tensor in enumerate(tensors)}

    def holder(values: Array | None, name: str) -> int:
        if values is None:
            return ABSENT
        if id(values) not in holders:
            holders[id(values)] = len(complete)
            complete.append(Tensor(dtype_name(values.dtype), values.shape, data=values, name=name))
        return holders[id(values)]

    stored = {
        index: (
            holder(tensor.blocks.scales, f"{tensor.name}_scales"),
            holder(tensor.blocks.zero_points, f"{tensor.name}_zero_points"),
            tensor.blocks.size,
        )
        for index, tensor in enumerate(tensors)
        if tensor.blocks is not None
    }
    return complete, stored
