"""One step of each float32 recurrent cell, from products and arithmetic. Weights go by NNAPI's names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from nnapi_py.codes import Op
from nnapi_py.formulas import standardized

from ...graph.model import Tensor
from ..builder import Builder
from ..refusal import Kind, Unsupported
from . import moves
from .activation import activate
from .broadcast import zeros
from .matrices import multiplied, row_sums
from .terms import Term

#: What TFLite's layer normalisation adds to a gate's variance.
_EPSILON = 1e-8

Weights = Mapping[str, Tensor]


def rnn_step(b: Builder, x: Tensor, state: Tensor, weights: Weights, activation: str) -> Tensor:
    """The output, which is also the next state."""
    driven = Term(b, multiplied(b, x, weights["weights"], weights["bias"]))
    return _activated(driven + Term(b, multiplied(b, state, weights["recurrent_weights"])), activation).tensor


def lstm_step(
    b: Builder, x: Tensor, state: Sequence[Tensor], weights: Weights, activation: str, clips: Sequence[float]
) -> list[Tensor]:
    """The output, then the next two states. `clips` limits the cell and the projection, where above 0."""
    output, cell = state[0], Term(b, state[1])

    def gate(name: str, cell: Term) -> Term:
        norm, bias = weights.get(f"{name}_norm"), weights[f"{name}_bias"]
        total = Term(b, multiplied(b, x, weights[f"input_to_{name}"], None if norm else bias))
        total += Term(b, multiplied(b, output, weights[f"recurrent_to_{name}"]))
        if peephole := weights.get(f"cell_to_{name}"):
            total += cell * Term(b, peephole)
        return _normalised(total) * Term(b, norm) + Term(b, bias) if norm else total

    forget = gate("forget", cell).apply(Op.LOGISTIC)
    admit = gate("input", cell).apply(Op.LOGISTIC) if "input_to_input" in weights else 1 - forget
    cell = _clipped(forget * cell + admit * _activated(gate("cell", cell), activation), clips[0])
    hidden = gate("output", cell).apply(Op.LOGISTIC) * _activated(cell, activation)
    if projection := weights.get("projection_weights"):
        hidden = Term(b, multiplied(b, hidden.tensor, projection, weights.get("projection_bias")))
        hidden = _clipped(hidden, clips[1])
    return [hidden.tensor, hidden.tensor, cell.tensor]


def svdf_step(
    b: Builder, x: Tensor, state: Tensor, weights: Weights, rank: int, activation: str
) -> list[Tensor]:
    """The next state and the output. As in NNAPI's SVDF, the last slot of each filter's memory is free."""
    features = multiplied(b, x, weights["feature_weights"])
    (batches, filters), slots = features.shape, weights["time_weights"].shape[-1]
    memory = b.reshape(features, (batches, filters, 1))
    following = moves.filled(b, zeros(b, (1,), x), memory.shape)
    if slots > 1:
        past = moves.part(b, b.reshape(state, (batches, filters, slots)), 2, 0, -1)
        memory = moves.concatenate(b, [past, memory], 2)
        following = moves.concatenate(b, [moves.part(b, memory, 2, 1, None), following], 2)
    products = (Term(b, memory) * Term(b, weights["time_weights"])).tensor
    shape = batches, filters // max(rank, 1)
    y = Term(b, b.reshape(row_sums(b, b.reshape(products, (*shape, rank * slots))), shape))
    return [
        following,
        _activated(y + Term(b, weights["bias"]) if "bias" in weights else y, activation).tensor,
    ]


def _activated(x: Term, activation: str) -> Term:
    if x.tensor.dtype != "float32":
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"the cell is {x.tensor.dtype}")
    return Term(x.b, activate(x.b, x.tensor, activation))


def _clipped(x: Term, limit: float) -> Term:
    return x.times_within_one(1 / limit) * limit if limit > 0 else x


def _normalised(x: Term) -> Term:
    def mean(x: Term) -> Term:
        return Term(x.b, row_sums(x.b, x.tensor)) * (1 / x.tensor.shape[-1])

    normalised: Term = standardized(x, mean, lambda x: x.apply(Op.RSQRT), _EPSILON)
    return normalised
