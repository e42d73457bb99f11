"""Patterns over the nodes of a subgraph, and the search for the places where they match.

A pattern describes a tensor by how it is computed:

    x = capture("x")
    swish = op("MUL", x, op("LOGISTIC", x))

An object that occurs twice in a pattern stands for the same tensor both times, so a pattern can fan out.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NamedTuple

from ..graph.model import ABSENT, Node, Subgraph, Tensor
from ..graph.options import BUILTIN_CODES, default_options, make_options
from .pattern_kinds import Captured, Chain, Leaf, Operator, Pattern, View, as_pattern

if TYPE_CHECKING:
    from .builder import Builder
    from .registry import Rewrite

__all__ = ["ANY", "Match", "Pattern", "capture", "constant", "find_matches", "op"]

#: Any tensor, or any value of an option.
ANY = Leaf()


def capture(name: str, where: Callable[[Any], Any] | None = None) -> Pattern:
    """Any tensor, or any value of an option, which the rewrite gets as its parameter `name`.

    where: a condition on the `Tensor`, or on the option's value.
    """
    return Leaf(name, where)


def constant(name: str | None = None, where: Callable[[Tensor], Any] | None = None) -> Pattern:
    """As `capture`, for a tensor whose elements are known while planning."""
    return Leaf(name, where, constant=True)


def op(
    op: str, /, *inputs: Any, version: int = 1, options: Mapping[str, Any] | None = None, **named: Any
) -> Operator:
    """A node of a builtin or custom op.

    inputs: each is a pattern, a number or list that a constant must equal, or None if it is left out. A last
        `...` allows any further inputs.
    version: the newest op version that matches.
    options, named: each is the value that the option must have, a `capture`, or `ANY`. An option that is not
        mentioned must be at its default.
    """
    given = {**(options or {}), **named}
    if op in BUILTIN_CODES:
        literal = {name: value for name, value in given.items() if not isinstance(value, Pattern)}
        canonical = make_options(op, {name: default_options(op).get(name) for name in given} | literal)
        given |= {name: canonical[name] for name in literal}
    for name, value in given.items():
        if isinstance(value, Pattern) and (not isinstance(value, Leaf) or value.constant):
            raise TypeError(f"the option {name} of {op} takes a value, capture(...) or ANY")
    open_ended = bool(inputs) and isinstance(inputs[-1], EllipsisType)
    return Operator(
        op, tuple(map(as_pattern, inputs[:-1] if open_ended else inputs)), open_ended, given, version
    )


class Match(NamedTuple):
    """Nodes that one rewrite can map together. Only the last one's outputs are read elsewhere."""

    rewrite: Rewrite
    nodes: tuple[int, ...]
    #: For each captured tensor that comes from outside the match, its index.
    inputs: Mapping[str, int]
    #: The captured options, and the captured tensors that the match computes, by name.
    details: Mapping[str, Any]
    #: The nodes themselves, for a rewrite of a chain.
    chain: tuple[Node, ...] = ()

    @property
    def name(self) -> str:
        return self.rewrite.name

    def emit(self, builder: Builder) -> Any:
        """Emit the rewrite on a builder of the last node, and return that node's output or outputs."""
        if self.chain:
            return self.rewrite.function(builder, *self.chain)
        captured = {name: builder.tensor(index) for name, index in self.inputs.items()} | {**self.details}
        results = self.rewrite.function(builder, **self.rewrite.arguments(captured))
        for name, detail in self.details.items():
            operand = builder.mapper.operands.get(id(detail)) if isinstance(detail, Tensor) else None
            if operand and any(operand is used for step in builder.steps for used in step.inputs):
                raise TypeError(
                    f"{self.name} reads {name}, which it has to compute: its node is in the match"
                )
        return results


def find_matches(
    rewrites: Sequence[Rewrite], subgraph: Subgraph, tensors: Sequence[Tensor], available: Collection[int]
) -> Iterator[Match]:
    """The matches among the `available` nodes, which may overlap.

    Those of later rewrites come first, and of one rewrite's, the larger ones. `tensors` are the subgraph's,
    with true shapes and folded constants.
    """
    if not rewrites:
        return
    nodes = subgraph.nodes
    present = {node.op for node in nodes}
    possible = [rewrite for rewrite in rewrites if rewrite.pattern.required <= present]
    if not possible:
        return
    view = View(subgraph, tensors, available)
    by_op: dict[str, list[int]] = {}
    for index in sorted(available):
        by_op.setdefault(nodes[index].op, []).append(index)
    for rewrite in reversed(possible):
        matches = [
            match
            for root in rewrite.pattern.roots
            if root.required <= present
            for index in by_op.get(root.op, ())
            if not view.is_folded(index)
            for match in _matches_at(view, rewrite, root, index)
        ]
        yield from sorted(matches, key=lambda match: (-len(match.nodes), match.nodes[0]))


def _matches_at(view: View, rewrite: Rewrite, root: Operator | Chain, last: int) -> Iterator[Match]:
    seen = []
    for found in root.match_node(view, last, {}):
        if isinstance(root, Chain):
            chain = tuple(found.values())
            yield Match(rewrite, chain, {}, {}, tuple(view.nodes[index] for index in chain))
            continue
        members = {
            index for key, index in found.items() if isinstance(key, Operator) and not view.is_folded(index)
        }
        captures = {key: value for key, value in found.items() if isinstance(key, str)}
        if (members, captures) in seen or not all(view.feeds_only(i, members) for i in members - {last}):
            continue
        seen.append((members, captures))
        inputs, details = {}, {}
        for name, value in captures.items():
            if not isinstance(value, Captured):
                details[name] = value
            elif value.tensor == ABSENT:
                details[name] = None
            elif view.writers.get(value.tensor) not in members:
                inputs[name] = value.tensor
            elif name in rewrite.inputs:
                break  # the rewrite would read a tensor that it no longer computes
            else:
                details[name] = view.tensors[value.tensor]
        else:
            if rewrite.accepts({name: view.tensors[index] for name, index in inputs.items()} | details):
                yield Match(rewrite, tuple(sorted(members)), inputs, details)
