"""Matrix products."""

from __future__ import annotations

import math

from nnapi_py.codes import Activation, Op, Padding

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering.activation import activate, fuse_code
from ..lowering.axes import require_rank
from ..lowering.broadcast import broadcast_to, common_shape
from ..lowering.lookup import require_small
from ..lowering.moves import concatenate, permute, split
from ..lowering.quantization import dequantize
from ..lowering.weights import product, stored_weights, with_data
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)

#: With no BATCH_MATMUL, each pair of matrices costs a few operations.
MAX_UNROLLED = 64


@mappings.maps(
    "FULLY_CONNECTED",
    version=13,
    ignores=["keep_num_dims", "asymmetric_quantize_inputs", "quantized_bias_type"],
)
def fully_connected(
    b: Builder, x: Tensor, weights: Tensor, bias: Tensor | None = None, *, fused_activation_function: str
) -> Tensor:
    require_rank(weights, 2)
    weights = stored_weights(b, weights, x)
    if fused_activation_function == "TANH" and x.dtype == "float32" and weights.quantized:
        return activate(b, _dense(b, x, weights, bias), "TANH")  # only the hybrid kernel applies it
    return _dense(b, x, weights, bias, fuse_code(fused_activation_function))


def _dense(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    activation: Activation = Activation.NONE,
) -> Tensor:
    """The rows of `x` times the transposed `weights`. Only convolutions take a scale for each channel."""
    count, depth = weights.shape
    rows = x.size // max(depth, 1)
    if weights.channels is not None and x.quantized:
        kernel = with_data(weights, b.value(weights, "the per-channel weights").reshape(count, 1, 1, depth))
        image = b.reshape(x, (1, 1, rows, depth))
        return product(b, Op.CONV_2D, image, kernel, bias, (Padding.VALID, 1, 1, activation))
    x = x if x.rank > 1 else b.reshape(x, (rows, depth))
    return product(b, Op.FULLY_CONNECTED, x, weights, bias, (activation,))


@mappings.maps("BATCH_MATMUL", version=4, ignores=["asymmetric_quantize_inputs"])
def batch_matmul(b: Builder, x: Tensor, y: Tensor, *, adj_x: bool, adj_y: bool) -> Tensor:
    if min(x.rank, y.rank) < 2:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_RANK, f"ranks {x.rank} and {y.rank} are not both matrices")
    y = stored_weights(b, y, x)
    if x.dtype == "float32":
        y = dequantize(b, y)
    if x.shape[:-2] != y.shape[:-2] and math.prod(y.shape[:-2]) == 1:
        # One matrix serves every batch, so the batches are just more rows.
        x, adj_x = _swapped(b, x) if adj_x else x, False
        x, y = b.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])), b.reshape(y, y.shape[-2:])
    batches = common_shape(x.shape[:-2], y.shape[:-2])
    x, y = (broadcast_to(b, tensor, batches + tensor.shape[-2:]) for tensor in (x, y))
    return b.first(
        lambda: b.op(Op.BATCH_MATMUL, x, y, bool(adj_x), bool(adj_y), like=b.output),
        lambda: _unrolled(b, _swapped(b, x) if adj_x else x, y if adj_y else _swapped(b, y)),
    )


def _swapped(b: Builder, x: Tensor) -> Tensor:
    return permute(b, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _unrolled(b: Builder, x: Tensor, weights: Tensor) -> Tensor:
    """A FULLY_CONNECTED for each batch."""
    batches, rows, (count, depth) = math.prod(x.shape[:-2]), x.shape[-2], weights.shape[-2:]
    require_small(batches, "products", MAX_UNROLLED)
    if batches == 1:
        return _dense(b, x, b.reshape(weights, (count, depth)))
    inputs = split(b, b.reshape(x, (batches * rows, depth)), 0, [rows] * batches)
    weights = b.reshape(weights, (batches * count, depth))
    if weights.data is None:
        matrices = split(b, weights, 0, [count] * batches)
    else:  # many drivers take only constant weights
        matrices = [with_data(weights, data) for data in weights.data.reshape(batches, count, depth)]
    return concatenate(b, [_dense(b, *pair) for pair in zip(inputs, matrices)], 0)
