"""One delegated partition over its life: compiled for the planned shapes, and again after each resize."""

from __future__ import annotations

import contextlib
import weakref
from collections import OrderedDict
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nnapi_py.spec import Array, Shape

from ..framework import Partition
from ..mapping.fragment import Slot
from ..mapping.refusal import Kind, Refusal, Unsupported
from ..runtimes import MissingRuntimeError
from .compiler import Compiler, Piece
from .cpu_program import CpuProgram
from .open_axes import lacks_elements
from .program import Program
from .report import PartitionReport
from .translation import Translation

if TYPE_CHECKING:
    from .deployment import Deployment


@dataclass
class Compiled:
    """A partition for one set of shapes."""

    pieces: list[Piece]
    #: The shape of each tensor that leaves the partition, and the values of those that are constants.
    shapes: dict[int, Shape]
    constants: dict[int, Array]
    program: Program | CpuProgram | None = None

    def close(self) -> None:
        if self.program is not None:
            self.program.close()
        for piece in self.pieces:
            if piece.compilation is not None:
                piece.compilation.close()


class Unit:
    """`delegated` are the nodes of all partitions, and `writers` has the node that writes each tensor."""

    def __init__(
        self,
        deployment: Deployment,
        index: int,
        partition: Partition,
        compiler: Compiler,
        report: PartitionReport,
        writers: Mapping[int, int],
        delegated: Container[int],
    ) -> None:
        self.deployment: Deployment = weakref.proxy(deployment)  # so that it is freed with its interpreter
        self.index, self.partition, self.report = index, partition, report
        translation = compiler.translation
        self._subgraph, self._folded, self._wanted = translation.subgraph, translation.folded, compiler.wanted
        #: The nodes that its shapes and folded constants come from, and the tensors that those start from.
        self._slice, self._sources = self._trace(writers, delegated)
        planned = tuple(translation.tensors[source].shape for source in self._sources)
        self._cache = OrderedDict({planned: self._compiled(translation, compiler.pieces)})

    @property
    def planned(self) -> Compiled:
        """The partition for the shapes that it was last asked for."""
        return next(reversed(self._cache.values()))

    def compiled(self, shape_of: Callable[[int], Shape]) -> Compiled:
        """The partition for the present shapes. Raises `Unsupported` if it can't run with them."""
        shapes = tuple(map(shape_of, self._sources))
        if shapes not in self._cache:
            self._cache[shapes] = self._recompile(dict(zip(self._sources, shapes)))
        self._cache.move_to_end(shapes)
        while len(self._cache) > max(self.deployment.driver.options.max_execution_cache_size, 1):
            self._cache.popitem(last=False)[1].close()
        return self._cache[shapes]

    def is_unresized(self, shape_of: Callable[[int], Shape]) -> bool:
        """Whether the present shapes are those that the model states."""
        return all(shape_of(i) == self._subgraph.tensors[i].shape for i in self._sources)

    def program(
        self, compiled: Compiled, state: Mapping[Slot, Array], given: Mapping[Slot, Array]
    ) -> Program | CpuProgram:
        """What runs `compiled`. Unless some of its arrays are given, it is made only once."""
        if given and isinstance(compiled.program, CpuProgram):
            raise ValueError(
                "at these shapes the partition runs on TFLite's kernels, which can't use bound memory"
            )
        if given or compiled.program is None:
            driver = self.deployment.driver
            program = Program(driver, self.deployment.arena, compiled.pieces, self._wanted, state, given)
            if driver.options.measure_timing:
                program.record(self.report.timings, driver.reports_timing)
            if given:
                return program
            compiled.program = program
        return compiled.program

    def close(self) -> None:
        while self._cache:
            self._cache.popitem()[1].close()

    def _trace(self, writers: Mapping[int, int], delegated: Container[int]) -> tuple[list[int], list[int]]:
        """Go back from the partition to tensors whose shapes the interpreter keeps up to date.

        It doesn't for a tensor inside a partition, and has no value for a folded one until it runs.
        """
        nodes, tensors = self._subgraph.nodes, self._subgraph.tensors
        found, sources, inputs = set(self.partition.nodes), set(), set(self.partition.inputs)
        pending = [tensor for tensor in inputs if tensors[tensor].data is None]
        while pending:
            tensor = pending.pop()
            writer = writers.get(tensor)
            if writer in found or tensor < 0 or tensors[tensor].data is not None:
                continue
            if writer is None or not (
                writer in self._folded
                or tensors[tensor].dtype == "resource"
                or (writer in delegated and tensor not in inputs)
            ):
                sources.add(tensor)
            else:
                found.add(writer)
                pending += nodes[writer].inputs
        return sorted(found), sorted(sources)

    def _compiled(self, translation: Translation, pieces: list[Piece]) -> Compiled:
        tensors = {i: translation.tensors[i] for i in self.partition.outputs if i in self._wanted}
        return Compiled(
            pieces,
            {i: tensor.shape for i, tensor in tensors.items() if tensor.dtype != "resource"},
            {i: tensor.data for i, tensor in tensors.items() if tensor.data is not None},
        )

    def _recompile(self, shapes: Mapping[int, Shape]) -> Compiled:
        deployment, nodes = self.deployment, self.partition.nodes
        translation = deployment.translation(self.index, self._subgraph, shapes, self._slice)
        for node in self._slice:
            if node in self._folded and node not in translation.folded:
                translation.refuse(node, Refusal(Kind.UNSUPPORTED_OPERAND_SIZE, "it can no longer be folded"))
        translation.map(dict.fromkeys(nodes))
        if translation.refusals and self._suits_cpu(translation):
            with contextlib.suppress(RuntimeError, ValueError, MissingRuntimeError):
                return self._on_cpu(translation)
        while not translation.refusals:
            compiler = Compiler(deployment.driver, deployment.memories, translation, nodes, self._wanted)
            refusals = compiler.check() or compiler.compile()
            if not refusals:
                return self._compiled(translation, compiler.pieces)
            for node, refusal in refusals.items():
                translation.retry(node, refusal)
        raise self._error(translation)

    def _suits_cpu(self, translation: Translation) -> bool:
        """Whether TFLite's kernels may stand in for a partition that has no mapping at these shapes."""
        nodes = [self._subgraph.nodes[index] for index in self.partition.nodes]
        tensors = [translation.tensors[i] for node in nodes for i in node.inputs + node.outputs if i >= 0]
        is_stateful = any(tensor.variable or tensor.dtype == "resource" for tensor in tensors)
        if is_stateful or self.deployment.driver.options.require_full_delegation:
            return False
        return not self.deployment.in_session or any(map(lacks_elements, tensors))

    def _on_cpu(self, translation: Translation) -> Compiled:
        compiled = self._compiled(translation, [])
        subgraph = self._subgraph._replace(tensors=tuple(translation.tensors))
        nodes = [index for index in self.partition.nodes if index not in translation.folded]
        wanted = [index for index in compiled.shapes if index not in compiled.constants]
        compiled.program = CpuProgram(subgraph, self.deployment.subgraphs, nodes, wanted)
        compiled.shapes.update((index, compiled.program.outputs[index].shape) for index in wanted)
        self.report.note = (
            f"runs on TFLite's kernels at some shapes, because {self._error(translation).reason}"
        )
        return compiled

    def _error(self, translation: Translation) -> Unsupported:
        index, (kind, reason, _) = min(translation.refusals.items())
        node = self._subgraph.nodes[index]
        shapes = ", ".join(str(list(translation.tensors[i].shape)) for i in node.inputs if i >= 0)
        return Unsupported(
            kind,
            f"node {index} ({node.op}) of subgraph {self.index} can't be delegated "
            f"now that its inputs have shapes {shapes}: {reason}",
            "a Session, which partitions again after a resize, or skip_nodes",
        )
