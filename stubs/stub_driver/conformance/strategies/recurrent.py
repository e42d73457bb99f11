"""Recipes for recurrent cells. Weights are small and sequences short, so rounding doesn't build up."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import Shape
from nnapi_py.table.ops.lstm import GATES
from nnapi_py.table.ops.rnn import DIRECTIONS, CellActivation

from .draft import Draft, recipe

_REACH = 0.5
_STATE_SCALES = {"output_state": 2**-7, "cell_state": 2**-11}


class _Cell(NamedTuple):
    """One direction: its parameters' prefix, and the sizes that it reads. `aux` is 0 without such weights."""

    way: str
    batches: int
    inputs: int
    aux: int = 0


def _sequence(op: Draft, rank: int) -> Shape:
    """The shape of the input. Float16 rounds at each step, so its sequences stay short."""
    if "time_major" in op:
        op.set(time_major=op.flag())
    batches, inputs = op.sizes(3, 3, cost=64, most=33 if op.narrow else 300)
    steps = [op.unusual(3, 9, 17, 33, most=3 if op.narrow else 33)] * (rank - 2)
    return (*steps, batches, inputs) if op.setting("time_major") else (batches, *steps, inputs)


def _cells(op: Draft) -> list[_Cell]:
    """Give the operation its sequences, and say what each direction reads."""
    shape = op.lead("x", _sequence(op, op.ranks("x")[0]), -1, 1, coarse=op.flag()).shape
    batches, inputs = shape[1 if op.setting("time_major") else 0], shape[-1]
    if "aux_x" not in op:
        return [_Cell("", batches, inputs)]
    op.set(merge_outputs=all(output.name != "bw_y" for output in op.signature.outputs))
    linking = op.pick(("none", "weighted", "parallel"))
    if linking != "none":
        op.tensor("aux_x", shape, -1, 1)
    return [_Cell(way, batches, inputs, inputs * (linking == "weighted")) for way in DIRECTIONS]


def _give(op: Draft, way: str, shapes: dict[str, Shape]) -> None:
    constant = not op.flag(4)
    for name, shape in shapes.items():
        # Weights shrink as their sums lengthen, so that no step magnifies the rounding of the one before.
        terms = shape[-1] if len(shape) == 2 and "state" not in name else 1
        reach = _REACH / 2 ** max(math.ceil(math.log2(terms) / 2) - 1, 0)
        is_constant = constant and "state" not in name
        op.tensor(way + name, shape, -reach, reach, constant=is_constant, coarse=True, leans=False)


@recipe(Op.RNN, Op.UNIDIRECTIONAL_SEQUENCE_RNN, Op.BIDIRECTIONAL_SEQUENCE_RNN)
def rnn(op: Draft) -> None:
    for way, batches, inputs, aux in _cells(op):
        units = op.size(3, 200, most=17 if op.narrow else 140)
        shapes: dict[str, Shape] = {"weights": (units, inputs), "recurrent_weights": (units, units)}
        shapes.update(bias=(units,), hidden_state=(batches, units))
        _give(op, way, shapes | ({"aux_weights": (units, aux)} if aux else {}))


@recipe(Op.SVDF)
def svdf(op: Draft) -> None:
    ((_, batches, inputs, _),) = _cells(op)
    rank, units, memory = op.number(1, 2), op.size(3, 200, most=17 if op.narrow else 70), op.unusual(3, 9, 17)
    filters = rank * units
    shapes: dict[str, Shape] = {"feature_weights": (filters, inputs), "time_weights": (filters, memory)}
    _give(op, "", shapes | {"state": (batches, memory * filters)} | ({"bias": (units,)} if op.flag() else {}))
    op.set(rank=rank)


class _Parts(NamedTuple):
    """Which of its optional parts an LSTM cell has."""

    input_gate: bool
    norm: bool
    peepholes: bool
    projection: bool
    projection_bias: bool


def _lstm_shapes(op: Draft, cell: _Cell, parts: _Parts) -> dict[str, Shape]:
    """The shapes of a cell's operands. Normalising few units, which may be alike, would magnify rounding."""
    units = 5 * parts.norm + op.size(3, 400, most=17 if op.narrow else 70)
    outputs = op.size(3, 400, most=17 if op.narrow else 70) if parts.projection else units
    shapes: dict[str, Shape] = {"output_state": (cell.batches, outputs), "cell_state": (cell.batches, units)}
    for gate in GATES if parts.input_gate else GATES[1:]:
        shapes[f"input_to_{gate}"] = (units, cell.inputs)
        shapes[f"recurrent_to_{gate}"] = (units, outputs)
        shapes[f"{gate}_bias"] = (units,)
        if cell.aux:
            shapes[f"aux_to_{gate}"] = (units, cell.aux)
        if parts.peepholes and gate != "cell":
            shapes[f"cell_to_{gate}"] = (units,)
        if parts.norm:
            shapes[f"{gate}_norm"] = (units,)
    if parts.projection:
        shapes["projection_weights"] = (outputs, units)
        if parts.projection_bias:
            shapes["projection_bias"] = (outputs,)
    return shapes


@recipe(Op.LSTM, Op.UNIDIRECTIONAL_SEQUENCE_LSTM, Op.BIDIRECTIONAL_SEQUENCE_LSTM)
def lstm(op: Draft) -> None:
    """There is always an activation: without one, Android's CPU device departs from the specification."""
    op.set(activation=op.pick([found for found in CellActivation if found][::-1]))
    op.set(cell_clip=op.pick((0.0, 0.25)), projection_clip=op.pick((0.0, 0.125)))
    cells = _cells(op)
    norm = f"{cells[0].way}forget_norm" in op and op.flag()
    parts = _Parts(bool(cells[0].aux) or not op.flag(), norm, op.flag(), op.flag(), op.flag())
    for cell in cells:
        _give(op, cell.way, _lstm_shapes(op, cell, parts))


@recipe(Op.QUANTIZED_LSTM)
def quantized_lstm(op: Draft) -> None:
    """As the table requires, there are no peepholes, and gate biases only with layer normalisation."""
    batches, inputs = op.tensor("x", op.sizes(2, 4, cost=64, most=70), scale=2**-7).shape
    parts = _Parts(not op.flag(), op.flag(), False, op.flag(), True)
    for name, shape in _lstm_shapes(op, _Cell("", batches, inputs), parts).items():
        if name.endswith("bias"):
            op.data(name, op.rng.integers(-2000, 2000, shape) * (parts.norm or name == "projection_bias"))
        elif name.endswith("state"):
            op.data(name, op.rng.uniform(-1, 1, shape), constant=False, scale=_STATE_SCALES[name])
        elif name.endswith("norm"):
            op.data(name, op.rng.uniform(-1, 1, shape), constant=True, scale=2**-15)
        else:
            op.data(name, op.rng.uniform(-_REACH, _REACH, shape), constant=True, scale=2**-8)
    op.set(**{f"{gate}_scale": 2**-12 for gate in GATES}, hidden_zero_point=0, hidden_scale=2**-7)
    op.set(cell_clip=op.pick((0.0, 0.5)))


@recipe(Op.QUANTIZED_16BIT_LSTM)
def quantized_16bit_lstm(op: Draft) -> None:
    batches, inputs = op.tensor("x", op.sizes(2, 4, cost=64, most=70)).shape
    units, scale = op.size(4, 400, most=70), op.pick((2**-8, 0.006))
    for prefix, size in (("input", inputs), ("recurrent", units)):
        for gate in GATES:
            op.tensor(f"{prefix}_to_{gate}", (units, size), constant=True, scale=scale)
    for gate in GATES:
        op.tensor(f"{gate}_bias", (units,), -1, 1, constant=True, scale=float(np.float32(scale)) / 128)
    op.data("cell_state", op.rng.uniform(-2, 2, (batches, units)), constant=False, scale=2**-11)
    op.tensor("output_state", (batches, units), constant=False)
