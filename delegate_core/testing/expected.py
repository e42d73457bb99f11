"""What a case should give, from TFLite's CPU kernels or a numpy function, and whether a result matches."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnapi_py.spec import Array

from ..agreement import (
    Runs,
    Tolerance,
    difference,
    magnitude_of,
    real_values,
    run_interpreter,
    without_hybrid_ops,
)
from ..graph import ABSENT, Node, Tensor, write
from ..mapping.node_options import RAW, decode_options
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
        kernels = self._untried.pop(0)
        try:
            interpreter = make_interpreter(self._model, kernels=kernels)
            runs = run_interpreter(interpreter, self._case.invocations)
            self._runs[f"TFLite's {kernels} kernels"] = _without_unused_detections(self._case, runs)
        except (RuntimeError, ValueError) as error:
            return error
        return None

    def _difference(self, actual: Runs, expected: Runs) -> str | None:
        return runs_differ(self._case, actual, expected, self._tolerance)


def _without_unused_detections(case: Case, runs: Runs) -> Runs:
    """`runs` with zeros in the rows past the count of detections, which TFLite may leave unwritten."""
    main = case.graph.subgraphs[0]
    for node in main.nodes:
        if node.op == "TFLite_Detection_PostProcess" and set(node.outputs) <= set(main.outputs):
            for outputs in runs:
                *tables, count = (outputs[main.outputs.index(index)] for index in node.outputs)
                for table in tables:
                    table[:, int(count.item()) :] = 0
    return runs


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


def call_reference(reference: Callable[..., Any], node: Node, arrays: Sequence[Array | None]) -> list[Array]:
    """The results of a numpy function, which is given the options that it takes as keyword-only arguments."""
    parameters = inspect.signature(reference).parameters if inspect.isfunction(reference) else {}
    names = [name for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY]
    if RAW in names:
        options: Any = {RAW: node.custom_options}
    else:
        options = node.options if node.custom_options is None or not names else decode_options(node)
    with np.errstate(all="ignore"):  # infinities and NaN are results like any other
        results = reference(*arrays, **{name: options[name] for name in names if name in options})
    return [np.asarray(result) for result in (results if isinstance(results, (tuple, list)) else [results])]


def _call(case: Case, reference: Callable[..., Any], inputs: Sequence[Array]) -> list[Array]:
    """The outputs of a case of one node. The reference works in real numbers, whatever the quantisation."""
    main = case.graph.subgraphs[0]
    if len(main.nodes) != 1:
        raise ValueError(f"a numpy reference computes one node, and the case has {len(main.nodes)}")
    (node,), fed = main.nodes, dict(zip(main.inputs, inputs))
    arrays: list[Array | None] = []
    for index in node.inputs:
        values = None if index == ABSENT else fed.get(index, main.tensors[index].data)
        quantized = values is not None and main.tensors[index].quantized
        arrays.append(real_values(values, main.tensors[index]) if quantized else values)  # type: ignore[arg-type]
    results = call_reference(reference, node, arrays)
    if len(results) != len(node.outputs):
        raise ValueError(f"the reference gives {len(results)} results, and {node.op} has {len(node.outputs)}")
    by_index = dict(zip(node.outputs, results))
    return [_stored(by_index[index], main.tensors[index]) for index in main.outputs]


def _stored(values: Array, tensor: Tensor) -> Array:
    if tensor.scale:
        limits = np.iinfo(tensor.dtype)
        values = np.clip(np.rint(values / tensor.scale) + tensor.zero_point, limits.min, limits.max)
    return np.asarray(values, tensor.dtype)
