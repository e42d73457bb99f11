"""What the reference kernels give for a case, and whether a driver's outputs agree with that."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.comparison import Margin, bias, mismatch
from nnapi_py.spec import Array, ModelSpec, Operand, Operation
from nnapi_py.table import Call

from ..executor import Executor
from ..tolerance import allows_fp16, sampling_mismatch, tolerance_for
from .case import Case

#: Outputs, by operation and position, that may hold anything: an LSTM's scratch buffer.
UNSPECIFIED = {(Op.LSTM, 0)}

#: Operations whose rows may come in any order, with the outputs that tell the rows apart.
UNORDERED: dict[object, tuple[int, ...]] = {Op.BOX_WITH_NMS_LIMIT: (1, 2, 3), Op.GENERATE_PROPOSALS: (0, 2)}
#: Over six standard deviations for the share of a class among 1024 samples.
SAMPLING = 0.1
_DRIFT_TRIALS = 12
#: The operations that round to nearest. Android's own interpolations and means lean one way.
ROUNDING = {
    *(Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.GROUPED_CONV_2D, Op.TRANSPOSE_CONV_2D, Op.FULLY_CONNECTED),
    *(Op.BATCH_MATMUL, Op.ADD, Op.SUB, Op.MUL, Op.AVERAGE_POOL_2D, Op.QUANTIZE),
}
#: Rounding to nearest leaves no mean error, and truncation half a step. So many values tell them apart.
LEAN_VALUES, MOST_LEAN = 400, 0.4
_LEAN_DISTINCT = 32


@dataclass(frozen=True)
class Tolerances:
    """How far a result may be from the reference. None stands for CTS's value for that float type."""

    atol: float | None = None
    rtol: float | None = None
    #: For quantised types.
    steps: int = 1

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 <= value < math.inf:
                raise ValueError(f"{name} is {value}; it must be a finite number, at least 0")

    def of(self, operand: Operand, values: Array, fp16: bool) -> Margin:
        """The tolerance for one output."""
        usual = tolerance_for(operand, fp16=fp16, steps=self.steps)
        if values.dtype.kind != "f":
            return usual
        return Margin(
            usual.atol if self.atol is None else self.atol, usual.rtol if self.rtol is None else self.rtol
        )


def every_value(case: Case) -> dict[int, Array]:
    """The model's inputs and the result of each of its operations, by operand."""
    values = dict(zip(case.spec.inputs, case.inputs))

    def record(position: int | None, call: Call, outputs: list[Array]) -> list[Array]:
        if position is not None:
            values.update(zip(case.spec.operations[position].outputs, outputs))
        return outputs

    Executor(case.spec, tamper=record).run(case.inputs)
    return values


def specified(case: Case) -> list[int]:
    """The positions of the model's outputs whose contents are specified."""
    spec = case.spec
    left_open = {
        index
        for operation in spec.operations
        for position, index in enumerate(operation.outputs)
        if (operation.code, position) in UNSPECIFIED
    }
    return [at for at, index in enumerate(spec.outputs) if index not in left_open and at not in case.ignored]


def writer(spec: ModelSpec, position: int) -> Operation:
    """The operation that writes one of the model's outputs."""
    return next(operation for operation in spec.operations if spec.outputs[position] in operation.outputs)


def margin(case: Case, position: int, expected: Array, tolerances: Tolerances, drifts: bool = True) -> Margin:
    """How far an output may be from `expected`. Without `drifts`, what a graph adds to that is left out."""
    allowed = tolerances.of(case.spec.operands[case.spec.outputs[position]], expected, allows_fp16(case.spec))
    if case.inexact and expected.dtype.kind == "f":
        peak = float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
        allowed = allowed._replace(atol=allowed.atol * peak)
    if drifts and len(case.spec.operations) > 1 and case.expected is None:
        allowed = allowed._replace(atol=allowed.atol + _drifts(case, tolerances)[position])
    return allowed


def is_off_by_steps(case: Case, expected: Array, allowed: Margin) -> bool:
    """Whether each element of an output may be a step off, so that all being off one way must be noticed."""
    return len(case.spec.operations) == 1 and expected.dtype.kind != "f" and allowed.atol == 1


def disagreement(
    case: Case, actual: Sequence[Array], expected: Sequence[Array], tolerances: Tolerances
) -> str | None:
    """How a driver's outputs differ from the expected ones by more than is allowed, or None."""
    spec = case.spec
    actual, expected = _in_order(spec, actual), _in_order(spec, expected)
    for position in specified(case):
        got, wanted = actual[position], expected[position]
        allowed = margin(case, position, wanted, tolerances, drifts=False)
        if (operation := writer(spec, position)).code == Op.RANDOM_MULTINOMIAL:
            logits = every_value(case).get(operation.inputs[0], spec.operands[operation.inputs[0]].value)
            problem = sampling_mismatch(got, logits, SAMPLING)
        elif problem := mismatch(got, wanted, allowed):
            problem = mismatch(got, wanted, margin(case, position, wanted, tolerances))
        elif is_off_by_steps(case, wanted, allowed):
            problem = bias(got, wanted)
            if operation.code in ROUNDING and not problem:
                problem = _lean(got, wanted, spec.operands[spec.outputs[position]].zero_point)
        if problem:
            return f"output {position}: {problem}"
    return None


def _in_order(spec: ModelSpec, outputs: Sequence[Array]) -> list[Array]:
    """The outputs, with rows sorted where the specification leaves their order open."""
    by_operand = dict(zip(spec.outputs, outputs))
    for code, _, written in spec.operations:
        if code in UNORDERED and all(index in by_operand for index in written):
            keys = np.column_stack([by_operand[written[position]] for position in UNORDERED[code]])
            order = np.lexsort(keys.T)
            by_operand.update({index: by_operand[index][order] for index in written})
    return list(by_operand.values())


def _lean(actual: Array, expected: Array, zero_point: int) -> str | None:
    """Notice truncation in place of rounding, downwards or towards zero. Clamped values don't count."""
    if expected.size < LEAN_VALUES:
        return None
    inner = (expected > expected.min()) & (expected < expected.max())
    for side, chosen in (
        ("above", inner & (expected > zero_point)),
        ("below", inner & (expected < zero_point)),
    ):
        errors = actual[chosen].astype(np.int32) - expected[chosen]
        is_enough = errors.size >= LEAN_VALUES and np.unique(expected[chosen]).size >= _LEAN_DISTINCT
        if is_enough and abs(errors.mean()) > MOST_LEAN:
            lean = f"{errors.mean():+.2f} steps on average"
            return f"the {errors.size} elements {side} zero are off by {lean}, which is not rounding"
    return None


@lru_cache(maxsize=2)
def _drifts(case: Case, tolerances: Tolerances) -> list[float]:
    """How far each output of a graph can move when each result that it depends on is off by its tolerance."""
    spec, fp16, rng = case.spec, allows_fp16(case.spec), np.random.default_rng(0)
    inner = {index for found in spec.operations for index in found.inputs}
    #: Each result as it was computed, before its own nudge.
    computed: dict[int, Array] = {}

    def nudged(index: int, values: Array) -> Array:
        allowed, computed[index] = tolerances.of(spec.operands[index], values, fp16), values
        if index not in inner or not any(allowed):
            return values
        moved = values + rng.choice([-1, 1], values.shape) * (allowed.atol + allowed.rtol * np.abs(values))
        if values.dtype.kind != "f":
            moved = moved.clip(np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)
        return moved.astype(values.dtype)

    def nudge(at: int | None, call: Call, outputs: list[Array]) -> list[Array]:
        return outputs if at is None else list(map(nudged, spec.operations[at].outputs, outputs))

    executor, expected = Executor(spec, tamper=nudge), _in_order(spec, Executor(spec).run(case.inputs))
    drifts = np.zeros(len(expected))
    for _ in range(_DRIFT_TRIALS):
        executor.run(case.inputs)
        pairs = zip(_in_order(spec, [computed[index] for index in spec.outputs]), expected)
        moves = [np.nan_to_num(np.abs(new.astype(np.float64) - old), nan=np.inf) for new, old in pairs]
        drifts = np.maximum(drifts, [move.max(initial=0) for move in moves])
    return drifts.tolist()
