"""Keeps the present form of each node of a subgraph, and moves on to the next when one is refused."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping

from nnapi_py.codes import LATEST_FEATURE_LEVEL

from ..graph.model import Subgraph
from ..mapping.fragment import CONVERT, EMPTY, Fragment, Slot
from ..mapping.link import OperandMapping, Segment
from ..mapping.mapper import Mapper
from ..mapping.patterns import Match, find_matches
from ..mapping.refusal import Kind, Refusal, Unsupported
from ..rewrites.resolver import Resolved


class Lowering:
    """Each node that is given to `map` is from then on in either `fragments` or `refusals`.

    avoided: for some nodes, operations to do without. See `Target.avoided`.
    """

    def __init__(
        self,
        subgraph: Subgraph,
        resolved: Resolved,
        mapper: Mapper,
        avoided: Mapping[int, Mapping[Hashable, Refusal]],
    ) -> None:
        self.subgraph, self.tensors, self.folded = subgraph, resolved.tensors, resolved.folded
        self.target = mapper.target
        self.fragments: dict[int, Fragment] = {}
        self.refusals: dict[int, Refusal] = {}
        self.notes: dict[int, tuple[str, ...]] = {}
        #: The nodes that a rewrite maps together, under the last of them, which has their fragment.
        self.matches: dict[int, Match] = {}
        #: The nodes whose form is right only on the newest of several devices.
        self.for_newest: set[int] = set()
        self._mapper, self._unknown_shapes, self._avoided = mapper, resolved.reasons, dict(avoided)

    def map(self, nodes: Collection[int]) -> None:
        """Give each node its first form: none if it is folded, else that of a rewrite or of its mapping."""
        self.fragments.update((node, EMPTY) for node in nodes if node in self.folded)
        rewrites = self._mapper.mappings.rewrites_for(self.target)
        available = dict.fromkeys(node for node in nodes if node not in self.folded)
        for match in find_matches(rewrites, self.subgraph, self.tensors, available):
            if self.fragments.keys().isdisjoint(match.nodes):
                self._map_match(match)
        for node in available:
            if node not in self.fragments:
                self._map_node(node)

    def refuse(self, node: int, refusal: Refusal) -> None:
        """Leave a node on the CPU. If it ends a rewrite's match, the others are mapped one by one."""
        self.split_match(node, refusal.reason)
        self.fragments.pop(node, None)
        self.refusals[node] = refusal

    def avoid(self, node: int, unwanted: Iterable[Hashable], refusal: Refusal) -> None:
        """Map a node again without the first of `unwanted` that it does not avoid yet, or else refuse it."""
        avoided = self._avoided.get(node, {})
        if (key := next((key for key in unwanted if key not in avoided), None)) is not None:
            self._avoided[node] = {**avoided, key: refusal}
            self.map_again(node)
        elif node in self.matches:
            self.split_match(node, refusal.reason)
        else:
            self.refuse(node, refusal)

    def try_converting(self, node: int, name: str, refusal: Refusal) -> bool:
        """Change a node to a form that does without the operation `name` and ends in a conversion, if any."""
        avoided = self._avoided.get(node, {})
        if name in avoided or node in self.matches:
            return False
        self._mapper.target = self.target._replace(avoided={**self.target.avoided, **avoided, name: refusal})
        try:
            fragment = self._mapper.map(self.subgraph.nodes[node])
        except Unsupported:
            return False
        if not any(step.code is CONVERT for step in fragment.steps[-1:]):
            return False
        self.fragments[node], self._avoided[node] = fragment, {**avoided, name: refusal}
        return True

    def is_refused(self, node: int) -> bool:
        """Whether the node's form has an operation that the device has refused."""
        steps = self.fragments[node].steps
        return any(self.target.refusal(step.code, step.inputs, step.outputs) for step in steps)

    def map_again(self, node: int) -> None:
        """Give a node its first form that is neither refused nor avoided."""
        if node not in self.matches:
            self._map_node(node)
        elif not self._map_match(self.matches[node]):
            self.split_match(node, "")

    def split_match(self, last: int, reason: str) -> None:
        """If a rewrite's match ends in this node, map its nodes one by one instead."""
        if match := self.matches.pop(last, None):
            if reason:
                self._note(match, reason)
            for node in match.nodes:
                self._map_node(node)

    def link(self, nodes: Iterable[int], wanted: Collection[Slot]) -> Segment:
        """Nodes as one model, which leaves those of the `wanted` tensors that they write, and all state."""
        model, tensors = OperandMapping(self.target), self.tensors
        for node in nodes:
            model.add(node, self.fragments[node])
        return model.finish(
            slot
            for slot in model.written
            if slot in wanted or not isinstance(slot, int) or tensors[slot].variable
        )

    def _aim(self, node: int) -> Mapper:
        """The mapper, ready for a node."""
        mapper, avoided = self._mapper, self._avoided.get(node)
        mapper.target = (
            self.target._replace(avoided={**self.target.avoided, **avoided}) if avoided else self.target
        )
        mapper.tried.clear()
        return mapper

    def _map_match(self, match: Match) -> bool:
        last = match.nodes[-1]
        try:
            fragment = self._aim(last).map_match(match, self.subgraph.nodes[last])
        except Unsupported as refusal:
            self._note(match, refusal.reason)
            return False
        self.fragments.update(dict.fromkeys(match.nodes, EMPTY) | {last: fragment})
        self.matches[last] = match
        return True

    def _note(self, match: Match, reason: str) -> None:
        last, note = match.nodes[-1], f"the rewrite {match.name} was not used: {reason}"
        self.notes[last] = tuple(dict.fromkeys([*self.notes.get(last, ()), note]))

    def _map_node(self, index: int) -> None:
        mapper, node = self._aim(index), self.subgraph.nodes[index]
        self.for_newest.discard(index)
        try:
            try:
                self.fragments[index] = mapper.map(node)
            except Unsupported:
                if mapper.target.oldest_level is None:
                    raise
                mapper.target = mapper.target._replace(oldest_level=None)
                self.fragments[index] = mapper.map(node)
                self.for_newest.add(index)
        except Unsupported as refusal:
            self.refuse(index, self._explained(index, refusal))

    def _explained(self, index: int, refusal: Unsupported) -> Refusal:
        """A mapping's refusal, with the other forms tried, the cause of an unknown shape, and a hint."""
        node, reason = self.subgraph.nodes[index], refusal.reason
        if others := [
            *dict.fromkeys(tried.reason for tried in self._mapper.tried if tried.reason not in reason)
        ]:
            self.notes[index] = (
                *self.notes.get(index, ()),
                *(f"another form failed: {why}" for why in others),
            )
        causes = [self._unknown_shapes[i] for i in node.inputs + node.outputs if i in self._unknown_shapes]
        if causes and refusal.kind == Kind.INPUT_TENSOR_SHOULD_HAVE_CONSTANT_SHAPE:
            reason = f"{reason}, from {causes[0]}"
        hint = "" if refusal.kind >= Kind.UNSUPPORTED_BY_DEVICE else self._level_hint(index)
        if refusal.kind != Kind.UNSUPPORTED_ANDROID_VERSION:
            hint = hint or refusal.hint
        elif hint and refusal.hint not in ("", hint):
            hint += ", through other operations"
        return Refusal(refusal.kind, reason, hint)

    def _level_hint(self, index: int) -> str:
        """The lowest feature level at which the node has a mapping, as a hint."""
        mapper, lowest = self._mapper, None
        for level in range(LATEST_FEATURE_LEVEL, self.target.level, -1):
            target = mapper.target._replace(level=level, oldest_level=None, ask=None)
            newer = Mapper(mapper.mappings, target, self.tensors, mapper.subgraphs, mapper.state)
            newer.narrow = mapper.narrow
            try:
                newer.map(self.subgraph.nodes[index])
            except Unsupported:
                break
            lowest = level
        return f"feature level {lowest}" if lowest else ""
