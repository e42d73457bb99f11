"""The floating-point LSTMs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import Array

from .elementwise import logistic
from .registry import Site, kernel
from .rnn import activate, bidirectional, unidirectional


@kernel(Op.LSTM)
def lstm(x: Array, site: Site, **operands: Any) -> list[Array]:
    _, output, cell = _run(operands, x[None], None)
    return [np.zeros(site.outputs[0].shape, np.float32), output, cell, output]


@kernel(Op.UNIDIRECTIONAL_SEQUENCE_LSTM)
def unidirectional_sequence_lstm(**operands: Any) -> list[Array]:
    return unidirectional(_run, operands)


@kernel(Op.BIDIRECTIONAL_SEQUENCE_LSTM)
def bidirectional_sequence_lstm(**operands: Any) -> list[Array]:
    return bidirectional(_run, operands, cross_linked=operands["fw_aux_to_forget"] is not None)


def _run(weights: Mapping[str, Any], x: Array, aux: Array | None) -> list[Array]:
    """The outputs for a time-major sequence, then the last output and cell state."""
    coupled = weights["input_to_input"] is None
    gates = ("forget", "cell", "output") if coupled else ("input", "forget", "cell", "output")
    driven = {gate: x @ weights[f"input_to_{gate}"].T for gate in gates}
    if aux is not None:
        driven = {gate: driven[gate] + aux @ weights[f"aux_to_{gate}"].T for gate in gates}
    output, cell = weights["output_state"], weights["cell_state"]
    y = np.empty((*x.shape[:2], weights["recurrent_to_output"].shape[1]), np.float32)
    for time in range(len(x)):
        sums = {gate: driven[gate][time] + output @ weights[f"recurrent_to_{gate}"].T for gate in gates}
        forget = logistic(_gate("forget", sums, cell, weights))
        admit = 1 - forget if coupled else logistic(_gate("input", sums, cell, weights))
        candidate = activate(_gate("cell", sums, cell, weights), weights["activation"])
        cell = _clip(forget * cell + admit * candidate, weights["cell_clip"])
        hidden = logistic(_gate("output", sums, cell, weights)) * activate(cell, weights["activation"])
        y[time] = output = _project(hidden, weights)
    return [y, output, cell]


def _gate(gate: str, sums: Mapping[str, Array], cell: Array, weights: Mapping[str, Any]) -> Array:
    """A gate before its activation: peephole, layer normalisation and bias."""
    total = sums[gate]
    if (peephole := weights.get(f"cell_to_{gate}")) is not None:
        total = total + peephole * cell
    if (norm := weights[f"{gate}_norm"]) is not None:
        deviation = total - total.mean(axis=1, keepdims=True)
        total = deviation / np.sqrt(np.square(deviation).mean(axis=1, keepdims=True) + 1e-8) * norm
    return total + weights[f"{gate}_bias"]


def _project(hidden: Array, weights: Mapping[str, Any]) -> Array:
    if weights["projection_weights"] is None:
        return hidden
    output = hidden @ weights["projection_weights"].T
    if weights["projection_bias"] is not None:
        output += weights["projection_bias"]
    return _clip(output, weights["projection_clip"])


def _clip(x: Array, limit: float) -> Array:
    return np.fmax(np.fmin(x, limit), -limit) if limit > 0 else x
