"""How far the outputs of a whole model may be from those of TFLite's CPU kernels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnapi_py.comparison import blocks
from nnapi_py.spec import Array

from ..graph.model import Graph, Tensor
from .cpu import DEQUANTIZED, Runs
from .float_model import hybrid_weights
from .one_op import real_values, without_overflow
from .ranking import in_order_of, ranked_outputs, without_unused_detections

#: An output's error may be this many times the spread among TFLite's kernel sets, or else the floor.
SPREAD_FACTOR = 3
FLOAT_FLOOR, QUANTIZED_FLOOR = 1e-3, 2e-2
#: An output of zeros has an error of 1, so a limit above this would tell little from nothing.
HIGHEST_LIMIT = 0.5
#: Kernel sets that are this many floors apart differ by more than rounding.
_OUTLYING_FLOORS = 10


class OutputAgreement(NamedTuple):
    """One output of a model: its relative L2 error against the `nearest` kernel set, and the most allowed.

    If TFLite's own kernel sets are too far apart to set a limit by, `limit` is the floor, and an error above
    that is not `judged`: the output neither `agrees` nor `differs`.
    """

    name: str
    error: float
    nearest: str
    spread: float
    limit: float
    judged: bool = True
    #: A kernel set that was left out, because it is far from the others.
    outlier: str = ""
    #: The answer of the user's own comparator, which takes the place of the limit.
    accepted: bool | None = None
    #: Why a right result could be over the limit all the same. `verify` then lets the nodes decide.
    doubt: str = ""

    @property
    def agrees(self) -> bool:
        return self.error <= self.limit if self.accepted is None else self.accepted

    @property
    def differs(self) -> bool:
        return self.judged and not self.agrees

    @property
    def result(self) -> str:
        return "agrees" if self.agrees else "differs" if self.judged else "can't be judged"

    def __str__(self) -> str:
        limit = f"limit {self.limit:.3g}" if self.judged else f"but {self.doubt}"
        return f"{self.name!r}: error {self.error:.3g} against {self.nearest}, {limit}"


def relative_error(actual: Array, expected: Array, tensor: Tensor | None = None) -> float:
    """The L2 norm of the difference over that of `expected`. NaNs and infinities must match.

    With `tensor`, the arrays hold its stored values, and the error is that of the numbers they stand for.
    """
    return _pooled_error([(actual, expected)], tensor or Tensor("float64", ()))


def _pooled_error(pairs: Sequence[tuple[Array, Array]], tensor: Tensor) -> float:
    """The `relative_error` of several arrays taken as one."""
    squares = np.zeros(2)
    for actual, expected in pairs:
        if actual.shape != expected.shape:
            return math.inf
        if expected.dtype.kind not in "biufc":
            squares += not np.array_equal(actual, expected), 1
            continue
        for pair in [(actual, expected)] if tensor.channels else blocks(actual, expected):
            got, wanted = (real_values(values, tensor) for values in pair)
            finite = np.isfinite(got) & np.isfinite(wanted)
            if not finite.all():
                if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
                    return math.inf
                got, wanted = got[finite], wanted[finite]
            got -= wanted
            squares += np.vdot(got, got).real, np.vdot(wanted, wanted).real
    return math.sqrt(squares[0]) / max(math.sqrt(squares[1]), 1e-12)


def floor_of(graph: Graph) -> float:
    """The error that a model's outputs may always have. It is higher if the model rounds to integers."""
    is_hybrid = any(hybrid_weights(node, each) for each in graph.subgraphs for node in each.nodes)
    return QUANTIZED_FLOOR if is_hybrid or _has_quantized_results(graph) else FLOAT_FLOOR


def _has_quantized_results(graph: Graph) -> bool:
    return any(
        each.tensors[i].quantized for each in graph.subgraphs for node in each.nodes for i in node.outputs
    )


def model_agreement(
    graph: Graph,
    actual: Runs,
    expected: Mapping[str, Runs],
    subgraph: int = 0,
    *,
    floor: float = 0.0,
    fp16: bool = False,
) -> list[OutputAgreement]:
    """Each output of a model, over all invocations, against the `cpu_outputs` for the same inputs.

    floor: an error that is always allowed, if it is above the model's own floor.
    fp16: float32 may be computed as float16, so that it overflows sooner.
    """
    main = graph.subgraphs[subgraph]
    tensors, groups = [main.tensors[index] for index in main.outputs], ranked_outputs(main)
    # Float16 keeps more bits than quantisation does, so it is held to no less than a quantised model is.
    usual, rounds = QUANTIZED_FLOOR if fp16 else floor_of(graph), _has_quantized_results(graph)

    def errors(ours: Runs, theirs: Runs) -> list[float]:
        runs = [
            (without_unused_detections(main, got), without_unused_detections(main, wanted))
            for got, wanted in zip(ours, theirs, strict=True)
        ]
        for group in groups:
            runs = [(in_order_of(got, wanted, group), wanted) for got, wanted in runs]
        if fp16:
            runs = [(list(map(without_overflow, got, wanted)), wanted) for got, wanted in runs]
        return [
            _pooled_error([(got[position], wanted[position]) for got, wanted in runs], tensor)
            for position, tensor in enumerate(tensors)
        ]

    ours = {name: errors(actual, runs) for name, runs in expected.items()}
    pairs = itertools.combinations([name for name in expected if name != DEQUANTIZED], 2)
    apart = {(a, b): errors(expected[a], expected[b]) for a, b in pairs}
    verdicts, computed = [], {index for node in main.nodes for index in node.outputs}.union(main.inputs)
    for position, tensor in enumerate(tensors):
        found = _judge(
            tensor.name,
            {name: found[position] for name, found in ours.items()},
            {pair: found[position] for pair, found in apart.items()},
            usual,
            rounds,
        )
        if _holds_choices(tensor) and not all(_holds_choices(main.tensors[i]) for i in computed):
            found = found._replace(doubt="rounding can change an index or a flag")
        verdicts.append(
            found._replace(limit=max(found.limit, floor), judged=found.judged or found.error <= floor)
        )
    return verdicts


def _holds_choices(tensor: Tensor) -> bool:
    return tensor.dtype in ("bool", "int32", "int64") and not tensor.quantized


def _judge(
    name: str, errors: dict[str, float], apart: dict[tuple[str, str], float], floor: float, rounds: bool
) -> OutputAgreement:
    """One output, from its error against each kernel set and the distance between each two of those.

    rounds: the model has quantised activations.
    """
    outlier = next((kernels for kernels in errors if _is_outlier(kernels, apart, floor)), "")
    error, nearest = min((error, kernels) for kernels, error in errors.items() if kernels != outlier)
    spread = max((distance for pair, distance in apart.items() if outlier not in pair), default=0.0)
    if outlier and rounds and not spread:  # the other two may share code, and so round alike
        spread = max(apart.values())
    sides_with_it = outlier and SPREAD_FACTOR * errors[outlier] < error
    doubt = f"it is near {outlier}, which is far from the other kernels" if sides_with_it else ""
    if spread > _OUTLYING_FLOORS * floor:
        judged = not floor < error <= SPREAD_FACTOR * spread
        doubt = doubt if judged else f"TFLite's kernels differ by {spread:.2g}"
        return OutputAgreement(name, error, nearest, spread, floor, judged, outlier, doubt=doubt)
    limit = max(floor, min(SPREAD_FACTOR * spread, HIGHEST_LIMIT))
    return OutputAgreement(name, error, nearest, spread, limit, True, outlier, doubt=doubt)


def _is_outlier(kernels: str, apart: dict[tuple[str, str], float], floor: float) -> bool:
    own = [distance for pair, distance in apart.items() if kernels in pair]
    others = [distance for pair, distance in apart.items() if kernels not in pair]
    return bool(own and others) and min(own) > max(_OUTLYING_FLOORS * floor, SPREAD_FACTOR * max(others))
