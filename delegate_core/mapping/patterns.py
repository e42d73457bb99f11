"""Patterns over the nodes of a subgraph, and the search for the places where they match.

A pattern describes a tensor by how it is computed:

    x = capture("x")
    swish = op("MUL", x, op("LOGISTIC", x))

An object that occurs twice in a pattern stands for the same tensor both times, so a pattern can fan out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..graph.model import ABSENT, Node, Subgraph, Tensor
from ..graph.options import BUILTIN_CODES, default_options, make_options
from .node_options import decode_options
from .refusal import Unsupported

if TYPE_CHECKING:
    from .builder import Builder
    from .registry import Rewrite

#: Ops whose two inputs match in either order.
COMMUTATIVE = frozenset(
    {"ADD", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "EQUAL", "NOT_EQUAL"}
    | {"LOGICAL_AND", "LOGICAL_OR", "BITWISE_XOR"}
)

#: What a match has found so far: a node for each `Operator`, and a `_Index` or an option for each name.
_Found = dict[Any, Any]


class _Index(NamedTuple):
    """A captured tensor, as opposed to the value of a captured option."""

    tensor: int


class _View:
    """A subgraph, with the nodes that write and read each tensor."""

    def __init__(self, subgraph: Subgraph, tensors: Sequence[Tensor], available: Collection[int]) -> None:
        self.nodes, self.outputs, self.tensors = subgraph.nodes, set(subgraph.outputs), tensors
        self.available = set(available)

    @cached_property
    def writers(self) -> dict[int, int]:
        """The node that writes each tensor, if it is available. A folded constant has none."""
        nodes, tensors = self.nodes, self.tensors
        return {t: index for index in self.available for t in nodes[index].outputs if tensors[t].data is None}

    @cached_property
    def writing_ops(self) -> dict[int, str]:
        return {tensor: self.nodes[index].op for tensor, index in self.writers.items()}

    @cached_property
    def readers(self) -> dict[int, set[int]]:
        readers: dict[int, set[int]] = {}
        for index, node in enumerate(self.nodes):
            for tensor in node.inputs:
                readers.setdefault(tensor, set()).add(index)
        return readers

    def feeds_only(self, index: int, nodes: set[int]) -> bool:
        """Whether a node's outputs are read by none but `nodes`, and are no outputs of the subgraph."""
        return all(
            tensor not in self.outputs and nodes.issuperset(self.readers.get(tensor, ()))
            for tensor in self.nodes[index].outputs
        )


class Pattern:
    """Describes a tensor. `a | b` matches either. Make one with `op`, `capture` or `constant`."""

    def named(self, name: str) -> Pattern:
        """The same pattern, which also passes its tensor to the rewrite's parameter `name`."""
        return Named(self, name)

    def __or__(self, other: Any) -> Pattern:
        return Either((self, _pattern(other)))

    def __ror__(self, other: Any) -> Pattern:
        return Either((_pattern(other), self))

    @property
    def parts(self) -> tuple[Pattern, ...]:
        """The patterns directly inside this one."""
        return ()

    @cached_property
    def ops(self) -> tuple[str, ...]:
        """Every op that a match may contain."""
        return tuple(dict.fromkeys(name for part in self.parts for name in part.ops))

    @cached_property
    def required(self) -> frozenset[str]:
        """The ops that every match contains."""
        return frozenset().union(*(part.required for part in self.parts))

    @cached_property
    def names(self) -> frozenset[str]:
        """The names of the tensors and options that it captures."""
        return frozenset().union(*(part.names for part in self.parts))

    @cached_property
    def writers(self) -> frozenset[str] | None:
        """The ops of the nodes that may write a matching tensor, or None if any tensor may match."""
        found = [part.writers for part in self.parts]
        return None if not found or None in found else frozenset().union(*filter(None, found))

    @property
    def roots(self) -> tuple[Operator | Chain, ...]:
        """The alternatives for the last node of a match."""
        raise TypeError("a rewrite's pattern is an op(...), or several joined by |")

    def match(self, view: _View, tensor: int, found: _Found) -> Iterator[_Found]:
        """`found` with what this pattern adds to it, once for each way in which it matches the tensor."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Leaf(Pattern):
    """A tensor that comes from outside the match. With no name, each use may be another tensor."""

    name: str | None = None
    where: Callable[[Any], Any] | None = None
    constant: bool = False
    #: The elements that a constant must have, if they are given.
    value: Any = None

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset([self.name] if self.name else [])

    def match(self, view: _View, tensor: int, found: _Found) -> Iterator[_Found]:
        if tensor == ABSENT:
            return
        candidate = view.tensors[tensor]
        if self.constant and (candidate.data is None or not self._has_value(candidate)):
            return
        if self.where is None or self.where(candidate):
            yield from _bind(view, found, self.name, tensor) if self.name else (found,)

    def _has_value(self, tensor: Tensor) -> bool:
        if self.value is None:
            return True
        if tensor.size != np.size(self.value) or (real := real_values(tensor)) is None:
            return False
        # The last bits of a float depend on how the converter computed it.
        tolerance = 0 if tensor.dtype.startswith("int") and not tensor.scale else 2**-22
        pairs = zip(real.ravel().tolist(), np.ravel(self.value).tolist())
        return all(math.isclose(found, wanted, rel_tol=tolerance) for found, wanted in pairs)


class Absent(Pattern):
    """An optional input that is left out."""

    def match(self, view: _View, tensor: int, found: _Found) -> Iterator[_Found]:
        if tensor == ABSENT:
            yield found


@dataclass(frozen=True, eq=False)
class Named(Pattern):
    """A pattern whose tensor is captured."""

    pattern: Pattern
    name: str

    @property
    def parts(self) -> tuple[Pattern, ...]:
        return (self.pattern,)

    @cached_property
    def names(self) -> frozenset[str]:
        return self.pattern.names | {self.name}

    def match(self, view: _View, tensor: int, found: _Found) -> Iterator[_Found]:
        for matched in self.pattern.match(view, tensor, found):
            yield from _bind(view, matched, self.name, tensor)


@dataclass(frozen=True, eq=False)
class Either(Pattern):
    """Any one of several patterns."""

    choices: tuple[Pattern, ...]

    @property
    def parts(self) -> tuple[Pattern, ...]:
        return self.choices

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset.intersection(*(choice.required for choice in self.choices))

    @property
    def roots(self) -> tuple[Operator | Chain, ...]:
        return tuple(root for choice in self.choices for root in choice.roots)

    def match(self, view: _View, tensor: int, found: _Found) -> Iterator[_Found]:
        for chosen in _bind(view, found, self, tensor):
            for choice in self.choices:
                if choice.writers is None or view.writing_ops.get(tensor) in choice.writers:
                    yield from choice.match(view, tensor, chosen)


@dataclass(frozen=True, eq=False)
class Output(Pattern):
    """One output of a node that has several."""

    operator: Operator
    position: int

    @property
    def parts(self) -> tuple[Pattern, ...]:
        return (self.operator,)

    def match(self, view: _View, tensor: int, found: _Found) -> Iterator[_Found]:
        return self.operator.match(view, tensor, found, self.position)


@dataclass(frozen=True, eq=False)
class Operator(Pattern):
    """A node, or as an input of another, its first output."""

    op: str
    inputs: tuple[Pattern, ...]
    #: Whether the node may have more inputs than those.
    open_ended: bool
    options: Mapping[str, Any]
    version: int

    def output(self, position: int) -> Pattern:
        """The node's output at `position`."""
        return Output(self, position)

    @property
    def parts(self) -> tuple[Pattern, ...]:
        return (*self.inputs, *(value for value in self.options.values() if isinstance(value, Leaf)))

    @cached_property
    def ops(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*(name for part in self.inputs for name in part.ops), self.op]))

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset([self.op]).union(*(part.required for part in self.inputs))

    @cached_property
    def writers(self) -> frozenset[str]:
        return frozenset([self.op])

    @property
    def roots(self) -> tuple[Operator | Chain, ...]:
        return (self,)

    def match(self, view: _View, tensor: int, found: _Found, position: int = 0) -> Iterator[_Found]:
        index = view.writers.get(tensor)
        if index is None or (node := view.nodes[index]).op != self.op or view.tensors[tensor].dynamic:
            return iter(())
        return self.match_node(view, index, found) if node.outputs.index(tensor) == position else iter(())

    def match_node(self, view: _View, index: int, found: _Found) -> Iterator[_Found]:
        """As `match`, for a node of this op."""
        if self in found:
            if found[self] == index:
                yield found
            return
        node, count = view.nodes[index], len(self.inputs)
        if node.version > self.version or (not self.open_ended and set(node.inputs[count:]) - {ABSENT}):
            return
        inputs = (node.inputs + (ABSENT,) * count)[:count]
        swaps = self.op in COMMUTATIVE and count == 2 and inputs[0] != inputs[1]
        for order in (inputs, inputs[::-1]) if swaps else (inputs,):
            for matched in self._match_inputs(view, index, order, found):
                if (complete := self._match_options(node, matched)) is not None:
                    yield complete

    def _match_inputs(self, view: _View, index: int, tensors: Sequence[int], found: _Found) -> list[_Found]:
        for pattern, tensor in zip(self.inputs, tensors):  # most nodes fail this, and it is quick
            if pattern.writers is not None and view.writing_ops.get(tensor) not in pattern.writers:
                return []
        ways = [{**found, self: index}]
        for pattern, tensor in zip(self.inputs, tensors):
            ways = [matched for way in ways for matched in pattern.match(view, tensor, way)]
        return ways

    def _match_options(self, node: Node, found: _Found) -> _Found | None:
        defaults = default_options(node.op) if node.custom_options is None else {}
        try:
            given = {**defaults, **node.options} if node.custom_options is None else decode_options(node)
        except Unsupported:
            return None
        expected = {**defaults, **self.options}
        if given.keys() != expected.keys():
            return None
        for name, wanted in expected.items():
            value = given[name]
            if not isinstance(wanted, Leaf):
                if value != wanted:
                    return None
            elif wanted.where is not None and not wanted.where(value):
                return None
            elif wanted.name:
                if found.get(wanted.name, value) != value:
                    return None
                found = {**found, wanted.name: value}
        return found


@dataclass(frozen=True, eq=False)
class Chain(Pattern):
    """Nodes of which each feeds only the next, whatever their other inputs, options and versions."""

    links: tuple[str, ...]

    @property
    def op(self) -> str:
        return self.links[-1]

    @cached_property
    def ops(self) -> tuple[str, ...]:
        return self.links

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset(self.links)

    @property
    def roots(self) -> tuple[Operator | Chain, ...]:
        return (self,)

    def match_node(self, view: _View, index: int, found: _Found) -> Iterator[_Found]:
        """Each chain that ends at a node of the last op."""
        chains = [[index]]
        for name in reversed(self.links[:-1]):
            chains = [
                [writer, *chain]
                for chain in chains
                for writer in dict.fromkeys(map(view.writers.get, view.nodes[chain[0]].inputs))
                if writer is not None
                and view.nodes[writer].op == name
                and view.feeds_only(writer, {chain[0]})
            ]
        return (dict(enumerate(chain)) for chain in chains)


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
        op, tuple(map(_pattern, inputs[:-1] if open_ended else inputs)), open_ended, given, version
    )


def _pattern(value: Any) -> Pattern:
    if isinstance(value, Pattern):
        return value
    if value is None:
        return Absent()
    if np.asarray(value).dtype.kind not in "biuf":
        raise TypeError(
            f"an input of a pattern is a pattern, a number, a list of them or None, not {value!r}"
        )
    return Leaf(constant=True, value=value)


def real_values(tensor: Tensor) -> Any:
    """The numbers that a dense constant with at most one scale stands for, or None for any other tensor."""
    data = tensor.data
    if data is None or tensor.channels or (data.shape, data.dtype.name) != (tensor.shape, tensor.dtype):
        return None
    return np.asarray((data.astype(np.float64) - tensor.zero_point) * (tensor.scale or 1))


def _bind(view: _View, found: _Found, key: Any, tensor: int) -> Iterator[_Found]:
    """`found` with `key` standing for `tensor`, unless it stands for a different one already."""
    known = found.get(key)
    if known is None:
        yield {**found, key: _Index(tensor)}
    elif isinstance(known, _Index) and (
        known.tensor == tensor or _equal_constants(view, known.tensor, tensor)
    ):
        yield found


def _equal_constants(view: _View, first: int, second: int) -> bool:
    x, y = view.tensors[first], view.tensors[second]
    if ABSENT in (first, second) or x.data is None or y.data is None or x.channels or y.channels:
        return False
    return x.storage == y.storage and np.array_equal(x.data, y.data)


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
        return self.rewrite.function(builder, **self.rewrite.arguments(captured))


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
    present = {nodes[index].op for index in available}
    possible = [rewrite for rewrite in rewrites if rewrite.pattern.required <= present]
    if not possible:
        return
    view = _View(subgraph, tensors, available)
    by_op: dict[str, list[int]] = {}
    for index in sorted(available):
        if not (outputs := nodes[index].outputs) or outputs[0] in view.writers:
            by_op.setdefault(nodes[index].op, []).append(index)
    for rewrite in reversed(possible):
        matches = [
            match
            for root in rewrite.pattern.roots
            if root.required <= present
            for index in by_op.get(root.op, ())
            for match in _matches_at(view, rewrite, root, index)
        ]
        yield from sorted(matches, key=lambda match: (-len(match.nodes), match.nodes[0]))


def _matches_at(view: _View, rewrite: Rewrite, root: Operator | Chain, last: int) -> Iterator[Match]:
    seen = []
    for found in root.match_node(view, last, {}):
        if isinstance(root, Chain):
            chain = tuple(found.values())
            yield Match(rewrite, chain, {}, {}, tuple(view.nodes[index] for index in chain))
            continue
        members = {index for key, index in found.items() if isinstance(key, Operator)}
        captures = {key: value for key, value in found.items() if isinstance(key, str)}
        if (members, captures) in seen or not all(view.feeds_only(i, members) for i in members - {last}):
            continue
        seen.append((members, captures))
        inputs, details = {}, {}
        for name, value in captures.items():
            if not isinstance(value, _Index):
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


def leaf_names(pattern: Pattern) -> frozenset[str]:
    """The names that `capture` and `constant` give in a pattern, as opposed to `named`."""
    seen, pending = {pattern}, [pattern]
    while pending:
        fresh = set(pending.pop().parts) - seen
        seen |= fresh
        pending += fresh
    return frozenset(part.name for part in seen if isinstance(part, Leaf) and part.name)
