"""TFLite's CPU results for a model or a part of one, computed only as they are needed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from nnapi_py import DriverLostError
from nnapi_py.supervisor import call_in_child

from ..agreement import FP16, TIGHT, OutputAgreement, Runs, Tolerance, model_agreement
from ..agreement.cpu import CANNOT_RUN, run_kernels
from ..agreement.op_references import OpReferences, ReferenceDelegate
from ..agreement.ranking import without_unused_detections
from ..engine.any_delegate import allows_fp16
from ..framework import SimpleDelegate
from ..graph import Graph, write

#: TFLite's kernel sets in the order to try them. The reference kernels can be a hundred times slower.
QUICKEST_FIRST = "optimised", "xnnpack", "reference"


class Limits(NamedTuple):
    """The `tolerance` for one op, and the relative error that a model's output may always have."""

    tolerance: Tolerance
    floor: float = 0.0


def default_tolerance(delegate: SimpleDelegate) -> Tolerance:
    """How far one op may be off: one quantisation step, and the rounding of the floats that are allowed."""
    return FP16 if allows_fp16(delegate) else TIGHT


class NoReferenceError(ValueError):
    """None of TFLite's kernel sets can run a model."""


class Cpu:
    """TFLite's kernels, with the user's functions for any ops that they lack.

    Some kernel sets abort on valid models, so each runs in a child process. Only the quickest runs in this
    one, and only once it has survived the whole model, which must therefore come first.
    """

    def __init__(self, op_references: OpReferences) -> None:
        self._op_references = op_references
        self._survives: bool | None = None

    def run(self, model: Path | bytes, kernels: str, inputs: Runs) -> Runs:
        """The outputs of one kernel set. If it has none, it raises one of `CANNOT_RUN`."""
        delegates = [ReferenceDelegate(self._op_references)] if self._op_references else []
        work = partial(run_kernels, model, kernels, inputs, delegates)
        if kernels != QUICKEST_FIRST[0]:
            return call_in_child(work)
        if self._survives:
            return work()
        first, self._survives = self._survives is None, False
        try:
            outputs = call_in_child(work)
        except CANNOT_RUN as error:
            self._survives = first and not isinstance(error, DriverLostError)
            raise
        self._survives = first
        return outputs


class Reference:
    """The right outputs of a graph for some inputs.

    source: the graph as a model, if that is at hand.
    known: one kernel set's outputs, by its name, if they are at hand.
    """

    def __init__(
        self,
        cpu: Cpu,
        graph: Graph,
        inputs: Runs,
        *,
        source: Path | bytes | None = None,
        known: dict[str, Runs] | None = None,
    ) -> None:
        self.cpu, self.graph, self.inputs, self._source = cpu, graph, inputs, source
        #: The outputs of the kernel sets that have run, and why each of those that failed did.
        self.known, self.errors = dict(known or {}), dict[str, str]()

    def outputs(self) -> Iterator[tuple[str, Runs]]:
        """The name and outputs of each kernel set that can run the graph, or else `NoReferenceError`."""
        for kernels in dict.fromkeys((*self.known, *QUICKEST_FIRST)):
            if kernels not in self.known and kernels not in self.errors:
                model = self._model
                try:
                    runs = self.cpu.run(model, kernels, self.inputs)
                    self.known[kernels] = [
                        without_unused_detections(self.graph.subgraphs[0], each) for each in runs
                    ]
                except CANNOT_RUN as error:
                    self.errors[kernels] = str(error).strip().partition("\n")[0]
            if kernels in self.known:
                yield kernels, self.known[kernels]
        if not self.known:
            why = self.errors[QUICKEST_FIRST[0]]
            hint = " Give a function for it, with --op-reference or op_references" * ("custom op" in why)
            raise NoReferenceError(f"TFLite's CPU kernels can't run the model: {why}{hint}")

    def first(self) -> Runs:
        """The outputs of the quickest kernel set that can run the graph."""
        return next(self.outputs())[1]

    def agreement(self, actual: Runs, limits: Limits) -> list[OutputAgreement]:
        """Each output by the measure for whole models. If one kernel set bears all out, no other runs."""
        judge = partial(model_agreement, self.graph, actual, floor=limits.floor, fp16=limits.tolerance.fp16)
        found = judge(dict([next(self.outputs())]))
        return found if all(output.agrees for output in found) else judge(dict(self.outputs()))

    @cached_property
    def _model(self) -> Path | bytes:
        return self._source or write(self.graph)
