"""The simple recurrent cells, and what all recurrent operations share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import Array

from .elementwise import UNARY
from .registry import kernel

#: Runs one direction: (its operands by name, x, aux_x), time-major -> [outputs, *final states].
Direction: TypeAlias = Callable[[Mapping[str, Any], Array, "Array | None"], list[Array]]

_ACTIVATIONS: dict[int, Callable[[Array], Array]] = {
    1: lambda x: np.fmax(x, 0),
    2: UNARY[Op.RELU1],
    3: UNARY[Op.RELU6],
    4: UNARY[Op.TANH],
    5: lambda x: np.signbit(x).astype(x.dtype),
    6: UNARY[Op.LOGISTIC],
}


def activate(x: Array, activation: int) -> Array:
    """Apply a recurrent operation's activation. Its codes go beyond the fused ones."""
    return _ACTIVATIONS[activation](x) if activation in _ACTIVATIONS else x


def unidirectional(run: Direction, operands: Mapping[str, Any]) -> list[Array]:
    """The output sequence and the final states of one forward pass."""
    y, *states = run(operands, _by_time(operands["x"], operands), None)
    return [_by_time(y, operands), *states]


def bidirectional(run: Direction, operands: Mapping[str, Any], cross_linked: bool) -> list[Array]:
    """A pass each way. `aux_x` joins `x` in both if it has weights, else replaces it in the backward one."""
    forward_x = backward_x = _by_time(operands["x"], operands)
    aux = None if operands["aux_x"] is None else _by_time(operands["aux_x"], operands)
    if aux is not None and not cross_linked:
        backward_x, aux = aux, None
    forward, *forward_states = run(_side("fw_", operands), forward_x, aux)
    backward, *backward_states = run(
        _side("bw_", operands), backward_x[::-1], aux if aux is None else aux[::-1]
    )
    ys = [forward, backward[::-1]]
    if operands["merge_outputs"]:
        ys = [np.concatenate(ys, axis=2)]
    return [*(_by_time(y, operands) for y in ys), *forward_states, *backward_states]


@kernel(Op.RNN)
def rnn(x: Array, **operands: Any) -> tuple[Array, Array]:
    _, state = _run(operands, x[None], None)
    return state, state


@kernel(Op.UNIDIRECTIONAL_SEQUENCE_RNN)
def unidirectional_sequence_rnn(**operands: Any) -> list[Array]:
    return unidirectional(_run, operands)


@kernel(Op.BIDIRECTIONAL_SEQUENCE_RNN)
def bidirectional_sequence_rnn(**operands: Any) -> list[Array]:
    return bidirectional(_run, operands, cross_linked=operands["fw_aux_weights"] is not None)


@kernel(Op.SVDF)
def svdf(
    x: Array,
    feature_weights: Array,
    time_weights: Array,
    bias: Array | None,
    state: Array,
    rank: int,
    activation: int,
) -> tuple[Array, Array]:
    """Each filter remembers its latest features. The last slot of its state is the one to fill."""
    batch = len(x)
    past = state.reshape(batch, *time_weights.shape)[..., :-1]
    memory = np.concatenate([past, (x @ feature_weights.T)[..., None]], axis=2)
    y = (memory * time_weights).sum(axis=2).reshape(batch, -1, rank).sum(axis=2)
    shifted = np.concatenate([memory[..., 1:], np.zeros_like(memory[..., :1])], axis=2)
    return shifted.reshape(batch, -1), activate(y if bias is None else y + bias, activation)


def _run(cell: Mapping[str, Any], x: Array, aux: Array | None) -> list[Array]:
    y = x @ cell["weights"].T + cell["bias"]
    if aux is not None:
        y += aux @ cell["aux_weights"].T
    state = cell["hidden_state"]
    for time in range(len(y)):
        y[time] = state = activate(y[time] + state @ cell["recurrent_weights"].T, cell["activation"])
    return [y, state]


def _by_time(sequence: Array, operands: Mapping[str, Any]) -> Array:
    """Between the operation's order of axes and time-major, either way."""
    return sequence if operands["time_major"] else sequence.swapaxes(0, 1)


def _side(prefix: str, operands: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in operands.items()}
