"""The nodes of one subgraph as fragments, for one set of input shapes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from nnapi_py.codes import LATEST_FEATURE_LEVEL
from nnapi_py.spec import Shape

from ..graph.model import Subgraph
from ..mapping.fragment import EMPTY, Fragment, Slot
from ..mapping.link import OperandMapping, Segment
from ..mapping.mapper import Mapper, Owned
from ..mapping.refusal import Kind, Refusal, Unsupported
from ..mapping.registry import Mappings
from ..mapping.target import Target
from ..rewrites import resolve


class Translation:
    """Each node that is given to `map` ends up in either `fragments` or `refusals`.

    nodes: the part of the subgraph whose shapes are needed, if not all of it.
    """

    def __init__(
        self,
        subgraph: Subgraph,
        shapes: Mapping[int, Shape],
        nodes: Sequence[int] | None,
        mappings: Mappings,
        target: Target,
        subgraphs: Sequence[Subgraph],
        state: Owned,
    ) -> None:
        self.subgraph = subgraph
        resolved = resolve(subgraph, shapes, nodes, subgraphs, mappings.shape_rules)
        self.tensors, self.folded, self._dynamic = resolved
        self.mapper = Mapper(mappings, target, self.tensors, subgraphs, state)
        self.fragments: dict[int, Fragment] = {}
        self.refusals: dict[int, Refusal] = {}
        #: The nodes that a rewrite maps together, under the last of them, which has their fragment.
        self.chains: dict[int, list[int]] = {}
        self._common: set[int] = set()

    def map(self, nodes: Collection[int]) -> None:
        """Map nodes, in chains where a rewrite takes them."""
        fragments, all_nodes = self.fragments, self.subgraph.nodes
        starts = {rewrite.ops[0] for rewrite in self.mapper.mappings.rewrites}
        for index in nodes:
            if index in self.folded:
                fragments[index] = EMPTY
            elif not (
                index in fragments or (all_nodes[index].op in starts and self._map_chain(index, nodes))
            ):
                self._map_node(index)

    def refuse(self, index: int, refusal: Refusal) -> None:
        """Leave on the CPU a node that is in no chain."""
        self.fragments.pop(index, None)
        self.refusals[index] = refusal

    def retry(self, index: int, refusal: Refusal) -> None:
        """After the driver refused a node's operations, map it in a plainer way, or else refuse it."""
        mapper = self.mapper
        if index in self.chains:
            self.unchain(index)
        elif any(mapper.target.refusal(s.code, s.inputs, s.outputs) for s in self.fragments[index].steps):
            self._map_node(index)
        elif index in self._common or len(mapper.mappings.find(self.op(index), mapper.target.backend)) < 2:
            self.refuse(index, refusal)
        else:
            self._common.add(index)
            self._map_node(index)

    def unchain(self, last: int) -> None:
        """Map the nodes of a chain one by one instead."""
        for index in self.chains.pop(last, ()):
            self._map_node(index)

    def link(self, nodes: Iterable[int], wanted: Collection[Slot]) -> Segment:
        """Nodes as one model, which leaves those of the `wanted` tensors that they write, and all state."""
        model, tensors = OperandMapping(self.mapper.target.relaxed), self.tensors
        for index in nodes:
            model.add(index, self.fragments[index])
        return model.finish(
            slot
            for slot in model.written
            if slot in wanted or not isinstance(slot, int) or tensors[slot].variable
        )

    def op(self, index: int) -> str:
        return self.subgraph.nodes[index].op

    def _map_node(self, index: int) -> None:
        try:
            self.fragments[index] = self.mapper.map(self.subgraph.nodes[index], common=index in self._common)
        except Unsupported as refusal:
            self.refuse(index, self._explained(index, refusal))

    def _explained(self, index: int, refusal: Unsupported) -> Refusal:
        """A mapping's refusal, with where an unknown shape comes from, and the level that would help."""
        node, reason = self.subgraph.nodes[index], refusal.reason
        causes = [self._dynamic[i] for i in node.inputs + node.outputs if i in self._dynamic]
        if causes and refusal.kind == Kind.INPUT_TENSOR_SHOULD_HAVE_CONSTANT_SHAPE:
            reason = f"{reason}, from {causes[0]}"
        hint = self._level_hint(index)
        if refusal.kind != Kind.UNSUPPORTED_ANDROID_VERSION:
            hint = hint or refusal.hint
        elif hint and refusal.hint not in ("", hint):
            hint += ", through other operations"
        return Refusal(refusal.kind, reason, hint)

    def _level_hint(self, index: int) -> str:
        """The lowest feature level at which the node has a mapping, as a hint."""
        mapper, lowest = self.mapper, None
        for level in range(LATEST_FEATURE_LEVEL, mapper.target.level, -1):
            target = mapper.target._replace(level=level)
            newer = Mapper(mapper.mappings, target, self.tensors, mapper.subgraphs, mapper.state)
            newer.narrow = mapper.narrow
            try:
                newer.map(self.subgraph.nodes[index])
            except Unsupported:
                break
            lowest = level
        return f"feature level {lowest}" if lowest else ""

    def _map_chain(self, first: int, available: Collection[int]) -> bool:
        for rewrite in reversed(self.mapper.mappings.rewrites):
            chain = [first]
            while len(chain) < len(rewrite.ops) and self._successors.get(chain[-1]) in available:
                chain.append(self._successors[chain[-1]])
            if tuple(map(self.op, chain)) != rewrite.ops or any(index in self.fragments for index in chain):
                continue
            try:
                fragment = self.mapper.map_chain(rewrite, [self.subgraph.nodes[index] for index in chain])
            except Unsupported:
                continue
            self.fragments.update(dict.fromkeys(chain, EMPTY) | {chain[-1]: fragment})
            self.chains[chain[-1]] = chain
            return True
        return False

    @cached_property
    def _successors(self) -> dict[int, int]:
        """For each node whose results only one other node reads, that node."""
        nodes, outputs = self.subgraph.nodes, set(self.subgraph.outputs)
        readers: dict[int, set[int]] = {}
        for index, node in enumerate(nodes):
            for tensor in node.inputs:
                readers.setdefault(tensor, set()).add(index)
        successors = {}
        for index, node in enumerate(nodes):
            following = set().union(*(readers.get(tensor, ()) for tensor in node.outputs))
            if len(following) == 1 and outputs.isdisjoint(node.outputs):
                (successors[index],) = following
        return successors
