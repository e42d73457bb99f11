"""Recipes for IF and WHILE."""

from __future__ import annotations

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import ModelSpec, Operand, Operation
from nnapi_py.table import NNAPI
from nnapi_py.table.checks import ZERO_POINTS
from nnapi_py.table.parameters import I32

from . import values as contents
from .draft import Draft, recipe

_COUNTER = Operand(I32, (1,))


def _model(*inputs: Operand) -> ModelSpec:
    return ModelSpec([*inputs], inputs=list(range(len(inputs))))


def _append(spec: ModelSpec, code: Op, a: int, b: int) -> None:
    """Add a binary operation whose result is the model's next output."""
    inputs = NNAPI[code].arrange(spec.operands[a], spec.operands[b])
    (output,), _ = NNAPI.infer(code, inputs, () if code == Op.LESS else inputs[:1])
    indexes = (a, b, *map(spec.add, inputs[2:]))
    spec.outputs.append(spec.add(output))
    spec.operations.append(Operation(code, indexes, (spec.outputs[-1],)))


def _data_type(op: Draft) -> Operand:
    """A tensor type in which the sums and differences of small whole numbers are exact."""
    code = op.pick(list(NNAPI[Op.ADD].types))
    scale = 1 / 8 if code in ZERO_POINTS else 0.0
    op.output_like["ys"] = operand = Operand(code, op.shape((1, 2, 3), cost=8), scale, contents.middle(code))
    return operand


def _pass(op: Draft, operand: Operand) -> None:
    op.data("xs", lambda: op.rng.integers(-3, 4, operand.shape), constant=False, like=operand)


@recipe(Op.IF)
def branch(op: Draft) -> None:
    """The sum of two tensors, or else their difference."""
    operand = _data_type(op)
    for name, code in (("then_model", Op.ADD), ("else_model", Op.SUB)):
        _pass(op, operand)
        model = _model(operand, operand)
        _append(model, code, 0, 1)
        op.set(**{name: model})
    branches = [[True], [False]] if op.flag() else [[False], [True]]
    op.data("condition", branches.pop)


@recipe(Op.WHILE)
def loop(op: Draft) -> None:
    """A step is added to a total while a counter is below a limit. Only the total comes out."""
    operand = _data_type(op)
    _pass(op, operand)
    op.data("xs", [0], like=_COUNTER)
    op.data("xs", [[op.unusual(4, 18, 40, 300) - 1], [2]][::-1].pop, like=_COUNTER)
    _pass(op, operand)
    total, counter, limit, step = range(4)
    condition, body = (_model(operand, _COUNTER, _COUNTER, operand) for _ in range(2))
    _append(condition, Op.LESS, counter, limit)
    _append(body, Op.ADD, total, step)
    _append(body, Op.ADD, counter, body.add(_COUNTER._replace(value=np.ones(1, np.int32))))
    op.set(condition_model=condition, body_model=body)
