"""Groups the mapped nodes into partitions, as an interpreter does."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from ..framework import FP16GraphPartitionHelper, Partition
from ..graph import Subgraph

if TYPE_CHECKING:
    from ..framework import Context

#: Takes the mapped nodes, and those of them that are folded. These join a partition only where they can.
Grouping: TypeAlias = Callable[[Collection[int], Collection[int]], Sequence[Partition]]


class _Helper(FP16GraphPartitionHelper):
    """Its constant nodes are exactly those given, so that a skip list also holds for fp16 weights."""

    def __init__(self, source: Subgraph | Context, nodes: Iterable[int], constant: Iterable[int]) -> None:
        self.constant_nodes = frozenset(constant)
        super().__init__(source, nodes)


def within_subgraph(
    source: Subgraph | Context,
    of_all: Sequence[Partition] | None,
    nodes: Collection[int],
    folded: Collection[int],
) -> Sequence[Partition]:
    """Partitions of a whole subgraph. `of_all` are those of all the nodes on offer, if they are known."""
    if of_all is not None and len(nodes) == sum(len(partition.nodes) for partition in of_all) and not folded:
        return of_all
    return _Helper(source, nodes, folded).partitions


def within_partition(
    subgraph: Subgraph, partition: Partition, nodes: Collection[int], folded: Collection[int]
) -> Sequence[Partition]:
    """Partitions inside one that an interpreter has already made, which they and the CPU's nodes fill."""
    members = partition.nodes
    if len(nodes) == len(members):
        return [partition]
    part = subgraph._replace(nodes=tuple(subgraph.nodes[node] for node in members), outputs=partition.outputs)
    mapped, constant = (
        [at for at, node in enumerate(members) if node in chosen] for chosen in (nodes, folded)
    )
    found = _Helper(part, mapped, constant).partitions
    return [inner._replace(nodes=tuple(members[at] for at in inner.nodes)) for inner in found]
