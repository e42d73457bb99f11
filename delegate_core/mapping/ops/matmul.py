"""Matrix products."""

from __future__ import annotations

import math

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering.activation import activate, fuse_code
from ..lowering.axes import require_rank
from ..lowering.broadcast import broadcast_to, common_shape
from ..lowering.in_float import weighted_or_float
from ..lowering.lookup import require_small
from ..lowering.matrices import as_layer, multiplied, sums_of_products
from ..lowering.moves import concatenate, permute, split
from ..lowering.weights import stored_weights, with_data, with_float_weights
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)

#: With no BATCH_MATMUL, each pair of matrices costs a few operations.
MAX_UNROLLED = 64


@mappings.maps(
    "FULLY_CONNECTED",
    version=14,
    ignores=["keep_num_dims", "asymmetric_quantize_inputs", "quantized_bias_type"],
)
def fully_connected(
    b: Builder, x: Tensor, weights: Tensor, bias: Tensor | None = None, *, fused_activation_function: str
) -> Tensor:
    """Hybrid weights may be int8, int4 or int2, with a scale for the whole, each row or each block."""
    require_rank(weights, 2)
    weights = stored_weights(b, weights, x)
    if fused_activation_function == "TANH" and x.dtype == "float32" and weights.quantized:
        return activate(b, multiplied(b, x, weights, bias), "TANH")  # only the hybrid kernel applies it
    activation = fuse_code(fused_activation_function)
    return weighted_or_float(
        b, lambda x, bias, like: multiplied(b, x, weights, bias, activation, like), x, weights, bias
    )


@mappings.maps("BATCH_MATMUL", version=4, ignores=["asymmetric_quantize_inputs"])
def batch_matmul(b: Builder, x: Tensor, y: Tensor, *, adj_x: bool, adj_y: bool) -> Tensor:
    if min(x.rank, y.rank) < 2:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_RANK, f"ranks {x.rank} and {y.rank} are not both matrices")
    y = stored_weights(b, y, x)

    def form(x: Tensor, _: Tensor | None, like: Tensor) -> Tensor:
        if x.dtype != "float32":
            return _products(b, x, y, adj_x, adj_y, like)
        return b.first(
            lambda: with_float_weights(b, y, lambda y: _products(b, x, y, adj_x, adj_y, like)),
            lambda: with_float_weights(b, y, lambda y: _elementwise(b, x, y, adj_x, adj_y)),
        )

    return weighted_or_float(b, form, x, y, None)


def _products(b: Builder, x: Tensor, y: Tensor, adj_x: bool, adj_y: bool, like: Tensor) -> Tensor:
    if x.shape[:-2] != y.shape[:-2] and math.prod(y.shape[:-2]) == 1:
        # One matrix serves every batch, so the batches are just more rows.
        x, adj_x = _swapped(b, x, adj_x), False
        x, y = b.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])), b.reshape(y, y.shape[-2:])
    batches = common_shape(x.shape[:-2], y.shape[:-2])
    x, y = (broadcast_to(b, tensor, batches + tensor.shape[-2:]) for tensor in (x, y))
    return b.first(
        lambda: b.op(Op.BATCH_MATMUL, x, y, bool(adj_x), bool(adj_y), like=like),
        lambda: _unrolled(b, _swapped(b, x, adj_x), _swapped(b, y, not adj_y), like),
    )


def _swapped(b: Builder, x: Tensor, swap: bool) -> Tensor:
    return permute(b, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if swap else x


def _unrolled(b: Builder, x: Tensor, weights: Tensor, like: Tensor) -> Tensor:
    """An operation with weights for each batch."""
    batches, rows, (count, depth) = math.prod(x.shape[:-2]), x.shape[-2], weights.shape[-2:]
    require_small(batches, "products", MAX_UNROLLED)
    if batches == 1:
        return as_layer(b, x, b.reshape(weights, (count, depth)), like=like)
    inputs = split(b, b.reshape(x, (batches * rows, depth)), 0, [rows] * batches)
    weights = b.reshape(weights, (batches * count, depth))
    if weights.data is None:
        matrices = split(b, weights, 0, [count] * batches)
    else:  # many drivers take only constant weights
        matrices = [with_data(weights, data) for data in weights.data.reshape(batches, count, depth)]
    return concatenate(b, [as_layer(b, *pair, like=like) for pair in zip(inputs, matrices)], 0)


def _elementwise(b: Builder, x: Tensor, y: Tensor, adj_x: bool, adj_y: bool) -> Tensor:
    """Every row of `x` times every column of `y`, for all batches at once."""
    rows, columns = _swapped(b, x, adj_x), _swapped(b, y, not adj_y)
    rows = b.reshape(rows, (*rows.shape[:-1], 1, rows.shape[-1]))
    return sums_of_products(b, rows, b.reshape(columns, (*columns.shape[:-2], 1, *columns.shape[-2:])))
