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
_KERNEL_SETS = "optimised", "xnnpack", "reference"


class Limits(NamedTuple):
    """The `tolerance` for one op, and the relative error that a model's output may always have."""

    tolerance: Tolerance
    floor: float = 0.0


def default_tolerance(delegate: SimpleDelegate) -> Tolerance:
    """How far one op may be off: one quantisation step, and the rounding of the floats that are allowed."""
    return FP16 if allows_fp16(delegate) else TIGHT


class NoReferenceError(ValueError):
    """None of TFLite's kernel sets can run a model."""


class Cpu(NamedTuple):
    """TFLite's kernels, with the user's functions for any ops that they lack.

    Some kernel sets abort on valid models, so each runs in a child process, but for a `first` that `is_safe`.
    """

    op_references: OpReferences
    #: The kernel set to try before the others.
    first: str = "optimised"
    is_safe: bool = False

    def run(self, model: Path | bytes, kernels: str, inputs: Runs) -> Runs:
        """The outputs of one kernel set. If it has none, it raises one of `CANNOT_RUN`."""
        delegates = [ReferenceDelegate(self.op_references)] if self.op_references else []
        work = partial(run_kernels, model, kernels, inputs, delegates)
        return work() if self.is_safe and kernels == self.first else call_in_child(work)


class Reference:
    """The right outputs of a graph for some inputs. `source` is the graph as a model, if that is at hand."""

    def __init__(self, cpu: Cpu, graph: Graph, inputs: Runs, source: Path | bytes | None = None) -> None:
        self.cpu, self.graph, self.inputs, self._source = cpu, graph, inputs, source
        #: The outputs of the kernel sets that have run, and the error of each that could not.
        self.known, self.errors = dict[str, Runs](), dict[str, Exception]()

    def outputs(self) -> Iterator[tuple[str, Runs]]:
        """The name and outputs of each kernel set that can run the graph, or else `NoReferenceError`."""
        for kernels in dict.fromkeys((*self.known, self.cpu.first, *_KERNEL_SETS)):
            if kernels not in self.known and kernels not in self.errors:
                model = self._model
                try:
                    runs = self.cpu.run(model, kernels, self.inputs)
                    self.known[kernels] = [
                        without_unused_detections(self.graph.subgraphs[0], each) for each in runs
                    ]
                except CANNOT_RUN as error:
                    self.errors[kernels] = error.with_traceback(None)
            if kernels in self.known:
                yield kernels, self.known[kernels]
        if not self.known:
            why = self.why_not("optimised")
            hint = " Give a function for it, with --op-reference or op_references" * ("custom op" in why)
            raise NoReferenceError(f"TFLite's CPU kernels can't run the model: {why}{hint}")

    def first(self) -> Runs:
        """The outputs of the first kernel set that can run the graph."""
        return next(self.outputs())[1]

    def why_not(self, kernels: str) -> str:
        """Why a kernel set could not run the graph, in one line."""
        return str(self.errors[kernels]).strip().partition("\n")[0]

    def cpu_for_parts(self) -> Cpu:
        """After this has run a whole model: the CPU for parts of it, with no child if the whole survived.

        XNNPACK stays first only if no other set was needed, since it is wrong on some models.
        """
        first = self.cpu.first if list(self.known) == [self.cpu.first] else "optimised"
        has_run = first in self.known or (
            first in self.errors and not isinstance(self.errors[first], DriverLostError)
        )
        return self.cpu._replace(first=first, is_safe=has_run)

    def agreement(self, actual: Runs, limits: Limits) -> list[OutputAgreement]:
        """Each output by the measure for whole models. If one kernel set bears all out, no other runs."""
        judge = partial(model_agreement, self.graph, actual, floor=limits.floor, fp16=limits.tolerance.fp16)
        found = judge(dict([next(self.outputs())]))
        return found if all(output.agrees for output in found) else judge(dict(self.outputs()))

    @cached_property
    def _model(self) -> Path | bytes:
        return self._source or write(self.graph)
