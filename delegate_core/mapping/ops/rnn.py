"""The basic recurrent cells, and SVDF."""

from __future__ import annotations

from collections.abc import Sequence

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ..builder import Builder
from ..lowering import moves, recurrence
from ..lowering.fallbacks import or_if_refused
from ..lowering.plain_cells import rnn_step, svdf_step
from ..lowering.recurrence import Cell, activation_code, as_float, by_name
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)

#: Hybrid cells compute in float32 here, so nothing quantises their inputs.
HYBRID_ONLY = ("asymmetric_quantize_inputs",)
_CELL = ("weights", "recurrent_weights", "bias", "hidden_state")


def _cell(b: Builder, tensors: Sequence[Tensor | None], activation: str, time_major: bool = False) -> Cell:
    given = by_name((*_CELL, "aux_weights"), tensors, *_CELL)
    variable = given.pop("hidden_state")
    weights = as_float(b, given)
    if "aux_weights" in weights:
        weights["weights"] = moves.concatenate(b, [weights["weights"], weights.pop("aux_weights")], 1)
    shared = {**weights, "activation": activation_code(activation)}

    def step(x: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        return or_if_refused(
            b,
            lambda: b.named(Op.RNN, x=x, hidden_state=state[0], **shared)[::-1],
            lambda: [rnn_step(b, x, state[0], weights, activation)] * 2,
        )

    def sequence(x: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        named = {"x": x, "hidden_state": state[0], "time_major": int(time_major), **shared}
        return b.named(Op.UNIDIRECTIONAL_SEQUENCE_RNN, [x, *state], **named)

    return Cell([variable], step, sequence)


@mappings.maps("RNN", version=3, ignores=HYBRID_ONLY)
def rnn(b: Builder, x: Tensor, *cell: Tensor | None, fused_activation_function: str) -> Tensor:
    return recurrence.run_step(b, _cell(b, cell[:4], fused_activation_function), x)


@mappings.maps("UNIDIRECTIONAL_SEQUENCE_RNN", version=3, ignores=HYBRID_ONLY)
def sequence_rnn(
    b: Builder, x: Tensor, *cell: Tensor | None, fused_activation_function: str, time_major: bool
) -> Tensor:
    return recurrence.run_sequence(
        b, _cell(b, cell[:4], fused_activation_function, time_major), x, time_major
    )


@mappings.maps("BIDIRECTIONAL_SEQUENCE_RNN", version=3, ignores=HYBRID_ONLY)
def bidirectional_rnn(
    b: Builder,
    x: Tensor,
    *rest: Tensor | None,
    fused_activation_function: str,
    time_major: bool,
    merge_outputs: bool,
) -> list[Tensor]:
    aux, *aux_weights = (*rest[8:], None, None, None)[:3]
    if aux is not None and (aux.shape != x.shape or not (time_major or aux_weights[0])):
        raise Unsupported(
            Kind.UNSUPPORTED_OPERATOR_VARIANT,
            f"TFLite's kernel misreads an auxiliary input of {list(aux.shape)} beside {list(x.shape)} "
            f"with time_major={time_major}",
        )
    cells = [
        _cell(b, [*tensors, extra], fused_activation_function, time_major)
        for tensors, extra in zip((rest[:4], rest[4:8]), aux_weights)
    ]
    xs = recurrence.link(b, x, aux, aux_weights[0] is not None)
    return recurrence.run_both_ways(b, cells, xs, time_major, merge_outputs)


@mappings.maps("SVDF", version=4, ignores=HYBRID_ONLY)
def svdf(b: Builder, x: Tensor, *rest: Tensor | None, rank: int, fused_activation_function: str) -> Tensor:
    given = by_name(
        ("feature_weights", "time_weights", "bias", "state"), rest, "feature_weights", "time_weights", "state"
    )
    if b.level == 1 and (rank > 1 or "bias" not in given):
        raise Unsupported(
            Kind.UNSUPPORTED_ANDROID_VERSION, f"drivers of level 1 need a bias and a rank of 1, not {rank}"
        )
    variable = given.pop("state")
    weights = as_float(b, given)
    named = {"bias": None, **weights, "activation": activation_code(fused_activation_function)}
    state, y = or_if_refused(
        b,
        lambda: b.named(Op.SVDF, x=x, state=variable, rank=rank, **named),
        lambda: svdf_step(b, x, variable, weights, rank, fused_activation_function),
    )
    recurrence.keep(b, [variable], [state])
    return y
