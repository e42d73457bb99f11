"""The LSTMs, in float32, with hybrid weights or in int8."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nnapi_py.codes import Op
from nnapi_py.table.ops.lstm import GATES, cell_parameters, norm_parameters

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering import moves, recurrence
from ..lowering.axes import axis_of, require_rank
from ..lowering.fallbacks import or_if_refused
from ..lowering.integer_lstm import integer_cell
from ..lowering.matrices import multiplied
from ..lowering.plain_cells import lstm_step
from ..lowering.recurrence import Cell, activation_code, as_float, by_name
from ..lowering.terms import Term
from ..refusal import Kind, Unsupported
from ..registry import Mappings
from .rnn import HYBRID_ONLY

mappings = Mappings(builtin=False)

#: TFLite orders a cell's inputs as NNAPI does.
_WEIGHTS = [parameter.name for parameter in cell_parameters()]
_REQUIRED = [parameter.name for parameter in cell_parameters() if not parameter.optional]
_STATE = ["output_state", "cell_state"]
_NORMS = [parameter.name for parameter in norm_parameters()]
_AUX = [f"aux_to_{gate}" for gate in GATES]


class LstmOptions(NamedTuple):
    activation: str
    cell_clip: float
    proj_clip: float
    time_major: bool = False


def _cell(
    b: Builder, x: Tensor, tensors: Sequence[Tensor | None], extras: Sequence[str], settings: LstmOptions
) -> Cell:
    """The cell whose weights, state and `extras` are `tensors`, in that order."""
    given = by_name([*_WEIGHTS, *_STATE, *extras], tensors, *_REQUIRED, *_STATE)
    variables = [given.pop(name) for name in _STATE]
    activation, cell_clip, proj_clip, time_major = settings
    if x.dtype == "int8":
        return integer_cell(b, x, given, variables, activation, cell_clip, proj_clip)
    if activation == "NONE":
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_VALUE,
            "with the activation NONE, TFLite and Android both compute the output from stale scratch memory",
        )
    if b.level == 1 and not given.keys() >= set(_WEIGHTS):
        raise Unsupported(Kind.UNSUPPORTED_ANDROID_VERSION, "drivers of level 1 mishandle omitted operands")
    weights = as_float(b, given)
    for gate in GATES:
        if (aux := weights.pop(f"aux_to_{gate}", None)) and f"input_to_{gate}" in weights:
            weights[f"input_to_{gate}"] = moves.concatenate(b, [weights[f"input_to_{gate}"], aux], 1)
    shared = {
        **weights,
        "activation": activation_code(activation),
        "cell_clip": float(cell_clip),
        "projection_clip": float(proj_clip),
    }

    def step(x: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        def native() -> list[Tensor]:
            _, *following, y = b.named(Op.LSTM, x=x, **dict(zip(_STATE, state)), **shared)
            return [y, *following]

        return or_if_refused(b, native, lambda: lstm_step(b, x, state, weights, activation, settings[1:3]))

    def sequence(x: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        named = {"x": x, "time_major": bool(time_major), **dict(zip(_STATE, state)), **shared}
        return b.named(Op.UNIDIRECTIONAL_SEQUENCE_LSTM, [x, *state], **named)

    return Cell(variables, step, sequence)


@mappings.maps("LSTM", version=4, ignores=HYBRID_ONLY)
def lstm(
    b: Builder,
    x: Tensor,
    *rest: Tensor | None,
    kernel_type: str,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
) -> Tensor | list[Tensor]:
    """The full kernel in float32, hybrid or int8 form, and the basic kernel in float32."""
    settings = LstmOptions(fused_activation_function, cell_clip, proj_clip)
    if kernel_type == "FULL":
        return recurrence.run_step(b, _cell(b, x, rest, _NORMS, settings), x)
    if (kernel_type, settings, x.dtype) != ("BASIC", LstmOptions("TANH", 0, 0), "float32"):
        raise Unsupported(
            Kind.UNSUPPORTED_OPERATOR_VARIANT,
            f"the {kernel_type} kernel in {x.dtype}, with {fused_activation_function} and clips of "
            f"{cell_clip:g} and {proj_clip:g}, has results that NNAPI can't give",
        )
    names = ("output_state", "weights", "bias", "cell_state")
    return _basic(b, x, **by_name(names, rest, *names))


def _basic(
    b: Builder, x: Tensor, output_state: Tensor, weights: Tensor, bias: Tensor, cell_state: Tensor
) -> list[Tensor]:
    """The basic kernel has one matrix for all gates, and its intermediate results are outputs too."""
    require_rank(weights, 2)
    joined = moves.concatenate(b, [x, output_state], axis_of(-1, x.rank))
    gates = multiplied(b, joined, weights, bias)
    parts = moves.split(b, gates, 1, [gates.shape[1] // 4] * 4)
    admit, candidate, forget, emit = (Term(b, part) for part in parts)
    kept = forget.apply(Op.LOGISTIC) * Term(b, b.reshape(cell_state, parts[0].shape))
    cell = admit.apply(Op.LOGISTIC) * candidate.apply(Op.TANH) + kept
    state = [(emit.apply(Op.LOGISTIC) * cell.apply(Op.TANH)).tensor, cell.tensor]
    recurrence.keep(b, [output_state, cell_state], state)
    return [*state, joined, gates]


@mappings.maps("UNIDIRECTIONAL_SEQUENCE_LSTM", version=4, ignores=HYBRID_ONLY)
def sequence_lstm(
    b: Builder,
    x: Tensor,
    *rest: Tensor | None,
    time_major: bool,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
) -> Tensor:
    """One operation from level 4. Below that, and in int8, there is one for each of up to 512 steps."""
    settings = LstmOptions(fused_activation_function, cell_clip, proj_clip, time_major)
    return recurrence.run_sequence(b, _cell(b, x, rest, _NORMS, settings), x, time_major)


@mappings.maps("BIDIRECTIONAL_SEQUENCE_LSTM", version=3, ignores=HYBRID_ONLY)
def bidirectional_lstm(
    b: Builder,
    x: Tensor,
    *rest: Tensor | None,
    time_major: bool,
    merge_outputs: bool,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
) -> list[Tensor]:
    """Two one-way cells, of which one runs over the reversed sequence.

    The inputs are both cells' weights, both states, the auxiliary input, and the weights for that.
    """
    settings = LstmOptions(fused_activation_function, cell_clip, proj_clip, time_major)
    rest += (None,) * (47 - len(rest))
    forward = rest[:17] + rest[34:36] + rest[39:43]
    backward = rest[17:34] + rest[36:38] + rest[43:47]
    cells = [_cell(b, x, tensors, _AUX, settings) for tensors in (forward, backward)]
    xs = recurrence.link(b, x, rest[38], weighted=any(rest[39:]))
    return recurrence.run_both_ways(b, cells, xs, time_major, merge_outputs)
