"""The kinds of pattern, and how each matches a tensor. `patterns` has the functions that make them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..graph.model import ABSENT, Node, Subgraph, Tensor
from ..graph.options import BUILTIN_CODES, default_options
from .node_options import decode_options
from .refusal import Unsupported

#: Ops whose two inputs match in either order.
COMMUTATIVE = frozenset(
    {"ADD", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "EQUAL", "NOT_EQUAL"}
    | {"LOGICAL_AND", "LOGICAL_OR", "BITWISE_XOR"}
)

#: What a match has found so far: a node for each `Operator`, and a `Captured` or an option for each name.
Found = dict[Any, Any]


class Captured(NamedTuple):
    """A captured tensor, as opposed to the value of a captured option."""

    tensor: int


class View:
    """A subgraph, with the nodes that write and read each tensor."""

    def __init__(self, subgraph: Subgraph, tensors: Sequence[Tensor], available: Collection[int]) -> None:
        self.nodes, self.outputs, self.tensors = subgraph.nodes, set(subgraph.outputs), tensors
        self.available = set(available)

    @cached_property
    def writers(self) -> dict[int, int]:
        """The node that writes each tensor, if it is available or has been folded into a constant."""
        return {
            tensor: index
            for index, node in enumerate(self.nodes)
            for tensor in node.outputs
            if index in self.available or (tensor != ABSENT and self.tensors[tensor].data is not None)
        }

    def is_folded(self, index: int) -> bool:
        """Whether a node's results are constants. A pattern sees such a node, and a match leaves it out."""
        return any(t != ABSENT and self.tensors[t].data is not None for t in self.nodes[index].outputs[:1])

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
        return Either((self, as_pattern(other)))

    def __ror__(self, other: Any) -> Pattern:
        return Either((as_pattern(other), self))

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

    def match(self, view: View, tensor: int, found: Found) -> Iterator[Found]:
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

    def match(self, view: View, tensor: int, found: Found) -> Iterator[Found]:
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
        data = tensor.data
        if (
            data is None
            or tensor.channels
            or (data.size, data.dtype.name) != (np.size(self.value), tensor.dtype)
        ):
            return False
        real = (data.astype(np.float64) - tensor.zero_point) * (tensor.scale or 1)
        # The last bits of a float depend on how the converter computed it.
        tolerance = 0 if tensor.dtype.startswith("int") and not tensor.scale else 2**-22
        pairs = zip(np.ravel(real).tolist(), np.ravel(self.value).tolist())
        return all(math.isclose(found, wanted, rel_tol=tolerance) for found, wanted in pairs)


class Absent(Pattern):
    """An optional input that is left out."""

    def match(self, view: View, tensor: int, found: Found) -> Iterator[Found]:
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

    def match(self, view: View, tensor: int, found: Found) -> Iterator[Found]:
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

    def match(self, view: View, tensor: int, found: Found) -> Iterator[Found]:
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

    def match(self, view: View, tensor: int, found: Found) -> Iterator[Found]:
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

    def match(self, view: View, tensor: int, found: Found, position: int = 0) -> Iterator[Found]:
        index = view.writers.get(tensor)
        if index is None or (node := view.nodes[index]).op != self.op or view.tensors[tensor].dynamic:
            return iter(())
        return self.match_node(view, index, found) if node.outputs.index(tensor) == position else iter(())

    def match_node(self, view: View, index: int, found: Found) -> Iterator[Found]:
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

    def _match_inputs(self, view: View, index: int, tensors: Sequence[int], found: Found) -> list[Found]:
        for pattern, tensor in zip(self.inputs, tensors):  # most nodes fail this, and it is quick
            if pattern.writers is not None and view.writing_ops.get(tensor) not in pattern.writers:
                return []
        ways = [{**found, self: index}]
        for pattern, tensor in zip(self.inputs, tensors):
            ways = [matched for way in ways for matched in pattern.match(view, tensor, way)]
        return ways

    def _match_options(self, node: Node, found: Found) -> Found | None:
        if node.custom_options is not None and node.op in BUILTIN_CODES:
            return None  # a custom op with a builtin's name
        defaults = default_options(node.op)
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

    def match_node(self, view: View, index: int, found: Found) -> Iterator[Found]:
        """Each chain that ends at a node of the last op."""
        chains = [[index]]
        for name in reversed(self.links[:-1]):
            chains = [
                [writer, *chain]
                for chain in chains
                for writer in dict.fromkeys(map(view.writers.get, view.nodes[chain[0]].inputs))
                if writer is not None and view.nodes[writer].op == name and not view.is_folded(writer)
                if view.feeds_only(writer, {chain[0]})
            ]
        return (dict(enumerate(chain)) for chain in chains)


def as_pattern(value: Any) -> Pattern:
    """A pattern as it is, a number or list as a constant, and None as an absent input."""
    if isinstance(value, Pattern):
        return value
    if value is None:
        return Absent()
    if np.asarray(value).dtype.kind not in "biuf":
        raise TypeError(
            f"an input of a pattern is a pattern, a number, a list of them or None, not {value!r}"
        )
    return Leaf(constant=True, value=value)


def _bind(view: View, found: Found, key: Any, tensor: int) -> Iterator[Found]:
    """`found` with `key` standing for `tensor`, unless it stands for a different one already."""
    known = found.get(key)
    if known is None:
        yield {**found, key: Captured(tensor)}
    elif isinstance(known, Captured) and (
        known.tensor == tensor or _equal_constants(view, known.tensor, tensor)
    ):
        yield found


def _equal_constants(view: View, first: int, second: int) -> bool:
    x, y = view.tensors[first], view.tensors[second]
    if ABSENT in (first, second) or x.data is None or y.data is None or x.channels or y.channels:
        return False
    return x.storage == y.storage and np.array_equal(x.data, y.data)


def leaf_names(pattern: Pattern) -> frozenset[str]:
    """The names that `capture` and `constant` give in a pattern, as opposed to `named`."""
    seen, pending = {pattern}, [pattern]
    while pending:
        fresh = set(pending.pop().parts) - seen
        seen |= fresh
        pending += fresh
    return frozenset(part.name for part in seen if isinstance(part, Leaf) and part.name)
