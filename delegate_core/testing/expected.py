"""What a case should give, from TFLite's CPU kernels or a numpy function, and whether a result matches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnapi_py.spec import Array

from ..agreement import (
    Runs,
    Tolerance,
    difference,
    magnitude_of,
    run_interpreter,
    without_hybrid_ops,
)
from ..agreement.op_references import reference_results
from ..agreement.ranking import without_unused_detections
from ..graph import Node, write
from ..runtimes import KERNEL_SETS, make_interpreter
from .case import Case


class CannotRun(Exception):
    """The installed TFLite runtime can't run a case, so nothing is known about its result."""


class Expected:
    """The right outputs of a case. Where TFLite's kernel sets differ, matching any one of them is agreement.

    model: the case's graph as a file, if that is at hand.
    """

    def __init__(self, case: Case, tolerance: Tolerance, model: bytes | None = None) -> None:
        self._case, self._tolerance = case, tolerance
        graph = without_hybrid_ops(case.graph)
        self._model = model if model is not None and graph is case.graph else write(graph)
        if graph is not case.graph:
            try:  # the hybrid ops may be of a version that the runtime lacks
                make_interpreter(model or write(case.graph))
            except ValueError as failure:
                raise CannotRun(failure) from None
        self._untried = [] if case.reference else list(KERNEL_SETS)
        self._runs: dict[str, Runs] = {}
        if case.reference:
            self._runs["the numpy reference"] = [_call(case, case.reference, x) for x in case.invocations]
        else:
            # XNNPACK is only ever a second opinion: it takes nodes that TFLite's own kernels reject.
            while (error := self._try_next()) is not None:
                if len(self._untried) == 1:
                    raise CannotRun(error)

    def mismatch(self, actual: Runs) -> str | None:
        """How `actual` differs from the first source of right outputs, unless it matches any."""
        found = {name: self._difference(actual, runs) for name, runs in self._runs.items()}
        if not all(found.values()):
            return None
        if self._untried:
            self._try_next()
            return self.mismatch(actual)
        name, text = next(iter(found.items()))
        return f"{text}, against {name}" + (" (and no other kernel set matches)" if len(found) > 1 else "")

    def _try_next(self) -> Exception | None:
        kernels, main = self._untried.pop(0), self._case.graph.subgraphs[0]
        try:
            interpreter = make_interpreter(self._model, kernels=kernels)
            runs = run_interpreter(interpreter, self._case.invocations)
            self._runs[f"TFLite's {kernels} kernels"] = [without_unused_detections(main, run) for run in runs]
        except (RuntimeError, ValueError) as error:
            return error
        return None

    def _difference(self, actual: Runs, expected: Runs) -> str | None:
        return runs_differ(self._case, actual, expected, self._tolerance)


def runs_differ(case: Case, actual: Runs, expected: Runs, tolerance: Tolerance) -> str | None:
    """The first difference between two sets of outputs of a case, beyond the tolerance of one op."""
    main = case.graph.subgraphs[0]
    constants = [tensor.data for tensor in main.tensors if tensor.data is not None]
    for number, (inputs, ours, theirs) in enumerate(zip(case.invocations, actual, expected, strict=True), 1):
        magnitude = magnitude_of([*inputs, *constants])
        for index, result, wanted in zip(main.outputs, ours, theirs, strict=True):
            tensor = main.tensors[index]
            if text := difference(result, wanted, tensor, tolerance, magnitude):
                when = f" in invocation {number}" if number > 1 else ""
                return f"output {tensor.name!r} is wrong{when}: {text}"
    return None


def _call(case: Case, reference: Callable[..., Any], inputs: Sequence[Array]) -> list[Array]:
    """The outputs of a case, from a function of its only node, or else of the whole model."""
    main = case.graph.subgraphs[0]
    node = main.nodes[0] if len(main.nodes) == 1 else Node("the model", main.inputs, main.outputs)
    with np.errstate(all="ignore"):  # infinities and NaN are results like any other
        results = reference_results(reference, node, main.tensors, dict(zip(main.inputs, inputs)))
    return [results[node.outputs.index(index)] for index in main.outputs]
