"""Decides which nodes of a subgraph are delegated. Nothing is claimed until the driver has compiled it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ..framework import FP16GraphPartitionHelper, Partition
from ..graph.model import Subgraph
from ..mapping.refusal import Kind, Refusal
from .compiler import Compiler
from .driver import Driver
from .translation import Translation
from .variables import STATE_OPS

if TYPE_CHECKING:
    from nnapi_py import Memory

    from ..framework import Context


class _Partitioner(FP16GraphPartitionHelper):
    """Its constant nodes are exactly those given, so that a skip list also holds for fp16 weights."""

    def __init__(self, source: Subgraph | Context, nodes: Iterable[int], constant: Iterable[int]) -> None:
        self.constant_nodes = frozenset(constant)
        super().__init__(source, nodes)


def _overwriting(subgraph: Subgraph) -> Refusal | None:
    """TFLite runs a subgraph that writes a tensor twice, but its partitioning takes no account of that."""
    written = [i for node in subgraph.nodes for i in node.outputs if i >= 0]
    if len(written) == len(set(written)):
        return None
    return Refusal(Kind.NEEDED_ON_CPU, "two nodes write one tensor, so all must keep their order")


class Planner:
    """Maps a subgraph's nodes, then drops those that the driver or an option refuses, until the rest settle.

    live: the interpreter's view of the subgraph, if there is one. It then says what the partitions are.
    of_all: the partitions that it makes of all the nodes on offer.
    """

    def __init__(
        self,
        driver: Driver,
        memories: Sequence[Memory],
        index: int,
        translation: Translation,
        live: Context | None,
        of_all: list[Partition] | None,
    ) -> None:
        self.driver, self.memories, self.index, self.translation = driver, memories, index, translation
        self._source = translation.subgraph if live is None else live
        self._count, self._of_all = len(translation.subgraph.nodes), of_all
        self._outputs = frozenset(translation.subgraph.outputs)
        #: The partitions so far, in execution order.
        self.partitions: dict[Partition, Compiler] = {}
        offered = set(range(self._count) if live is None else live.execution_plan)
        unsound = None if live is None else _overwriting(translation.subgraph)
        nodes = dict.fromkeys(range(self._count))
        if unsound or driver.unusable or driver.options.restricts or len(offered) < self._count:
            for node in range(self._count):
                if refusal := unsound or self._barred(node, offered):
                    translation.refusals[node] = refusal
                    del nodes[node]
        translation.map(nodes)

    def select(self) -> None:
        """Settle on the nodes that the driver says it supports."""
        while self._repartition() or self._retry(Compiler.check) or self._drop_idle() or self._limit():
            pass

    def compile(self) -> None:
        """Compile what was selected, selecting again if some node fails."""
        while self._retry(Compiler.compile):
            self.select()

    @property
    def whole(self) -> bool:
        """Whether every node is in a partition."""
        return sum(len(partition.nodes) for partition in self.partitions) == self._count

    def _barred(self, node: int, offered: Collection[int]) -> Refusal | None:
        options = self.driver.options
        if node not in offered:
            return Refusal(Kind.SKIPPED, "an earlier delegate has it")
        if options.skip_nodes and (self.index, node) in options.skip_nodes:
            return Refusal(Kind.SKIPPED, "skip_nodes names it")
        if options.skip_ops and self.translation.op(node).upper() in options.skip_ops:
            return Refusal(Kind.SKIPPED, "skip_ops names it")
        return self.driver.unusable

    def _partitioner(self) -> _Partitioner:
        nodes, folded = self.translation.fragments.keys(), self.translation.folded
        return _Partitioner(self._source, nodes, () if len(nodes) == self._count else nodes & folded)

    def _repartition(self) -> bool:
        """Group the mapped nodes. True if that broke a rewrite's chain, which is then mapped node by node."""
        translation = self.translation
        partitions = self._of_all
        if partitions is None or translation.refusals:
            partitions = self._partitioner().partitions
        if translation.chains:
            home = {node: place for place, partition in enumerate(partitions) for node in partition.nodes}
            broken = [last for last, chain in translation.chains.items() if home[chain[0]] != home[last]]
            for last in broken:
                translation.unchain(last)
            if broken:
                return True
        self.partitions = {part: self.partitions.get(part) or self._compiler(part) for part in partitions}
        return False

    def _compiler(self, partition: Partition) -> Compiler:
        # Other partitions have their own copy of a folded constant, and the CPU computes those that it needs.
        tensors = self.translation.tensors
        wanted = {i for i in partition.outputs if tensors[i].data is None or i in self._outputs}
        return Compiler(self.driver, self.memories, self.translation, partition.nodes, wanted)

    def _retry(self, step: Callable[[Compiler], Mapping[int, Refusal]]) -> bool:
        """Take a step with every partition. True if the driver refused any node."""
        refused = False
        for partition, compiler in list(self.partitions.items()):
            for node, refusal in step(compiler).items():
                self.translation.retry(node, refusal)
                self.partitions.pop(partition, None)
                refused = True
        return refused

    def _drop_idle(self) -> bool:
        """Leave to the CPU each partition that would only copy its inputs."""
        idle = [
            partition
            for partition, compiler in self.partitions.items()
            if not compiler.segment.computes
            and STATE_OPS.isdisjoint(map(self.translation.op, partition.nodes))
        ]
        return not self.whole and self._drop(
            idle, Kind.NEEDED_ON_CPU, "alone, it gives the driver nothing to compute"
        )

    def _limit(self) -> bool:
        most, least = (
            self.driver.options.max_delegated_partitions,
            self.driver.options.min_nodes_per_partition,
        )
        if not (most or least):
            return False
        partitioner = self._partitioner()
        for limits, reason in (
            ((0, least), f"its partition has fewer than min_nodes_per_partition={least} nodes"),
            ((most, 0), f"its partition is not among the max_delegated_partitions={most} largest"),
        ):
            kept = set(partitioner.nodes_of_largest_partitions(*limits))
            over = [
                part for part in self.partitions if kept.isdisjoint(set(part.nodes) - self.translation.folded)
            ]
            if self._drop(over, Kind.PARTITION_LIMIT, reason):
                return True
        return False

    def _drop(self, partitions: Sequence[Partition], kind: Kind, reason: str) -> bool:
        """Refuse the partitions' nodes, but for folded ones, which may find a place in another."""
        translation = self.translation
        nodes = [
            node for partition in partitions for node in partition.nodes if node not in translation.folded
        ]
        for node in nodes:
            translation.unchain(node)
        for node in nodes:
            translation.refuse(node, Refusal(kind, reason))
        return bool(nodes)
