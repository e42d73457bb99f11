"""The registry of mappings. Each delegate has its own, so nothing is global."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:
    from nnapi_py.table import Definition

    from .pattern_kinds import Pattern
    from .target import Target

F = TypeVar("F", bound=Callable[..., Any])


class Mapping(NamedTuple):
    """One registered function, with what `Mappings.maps` was told and what its signature says."""

    function: Callable[..., Any]
    version: int
    #: The options that the function takes, and those that can't affect the result.
    options: tuple[str, ...]
    ignores: frozenset[str]
    #: How many inputs must be present, and how many there may be.
    required: int
    most: float
    integers: bool
    indexes: tuple[int, ...]


class Rewrite(NamedTuple):
    """A function that maps the nodes of a pattern together, with what `Mappings.rewrite` was told."""

    pattern: Pattern
    function: Callable[..., Any]
    name: str
    #: The names under which the pattern captures tensors that come from outside it.
    inputs: frozenset[str] = frozenset()
    where: Callable[..., Any] | None = None
    when: Callable[[Target], Any] | None = None

    @property
    def ops(self) -> tuple[str, ...]:
        """Every op that a match may contain."""
        return self.pattern.ops

    def arguments(self, captured: dict[str, Any]) -> dict[str, Any]:
        """The function's keyword arguments, from what a match captured."""
        return _arguments(self.function, 1, captured)

    def accepts(self, captured: dict[str, Any]) -> bool:
        """Whether what a match captured meets the condition `where`."""
        return self.where is None or bool(self.where(**_arguments(self.where, 0, captured)))


@lru_cache(maxsize=256)
def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _arguments(function: Callable[..., Any], skip: int, captured: dict[str, Any]) -> dict[str, Any]:
    """The captures that a function takes after `skip` parameters. A missing one is its default, or None."""
    arguments: dict[str, Any] = {}
    for p in _parameters(function)[skip:]:
        if p.kind is p.VAR_KEYWORD:
            return arguments | captured
        arguments[p.name] = captured.get(p.name, None if p.default is p.empty else p.default)
    return arguments


def _check_parameters(function: Callable[..., Any], skip: int, names: frozenset[str]) -> None:
    for p in _parameters(function)[skip:]:
        if p.name not in names and p.kind is not p.VAR_KEYWORD and p.default is p.empty:
            known = ", ".join(sorted(names)) or "nothing"
            raise TypeError(f"{_name(function)} takes {p.name}, but its pattern captures {known}")


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


class Mappings:
    """The mappings that a delegate uses: the built-in ones, unless `builtin` is false, and those added."""

    def __init__(self, *, builtin: bool = True) -> None:
        self._mappings: dict[tuple[str, str | None], Mapping] = {}
        self.rewrites: list[Rewrite] = []
        self.shape_rules: dict[str, Callable[..., Any]] = {}
        self.operations: list[Definition] = []
        self._builtin_rewrites: tuple[Rewrite, ...] = ()
        if builtin:
            from .ops import FAMILIES  # the families import this module

            for family in FAMILIES:
                self.update(family)
            self._builtin_rewrites = tuple(self.rewrites)

    def maps(
        self,
        *ops: str,
        version: int | None = None,
        ignores: Iterable[str] = (),
        integers: bool = False,
        indexes: Iterable[int] = (),
        backend: str | None = None,
        shape: Callable[..., Any] | None = None,
    ) -> Callable[[F], F]:
        """Register the decorated function for builtin or custom ops, in place of any mapping that they had.

        The function takes a `Builder`, the node's input tensors (None for an absent one) and, as keyword-only
        arguments, the options that it honours. It returns the output tensor, or a list of them.

        version: the newest op version that it handles. The default is that of the mapping replaced, or 1.
        ignores: options that can't affect the result. Any other that is off its default refuses the node.
        integers: it only moves or converts elements, so it also takes int64 values that are known to fit in
            int32, and 8 or 16 bit integers with no scale.
        indexes: positions of inputs that index an axis. As int64 they are narrowed, with a check.
        backend: "nnapi" or "neuron" to use it on that one only, ahead of the common mapping.
        shape: the shape rule of a custom op, which lets it follow resized inputs.
        """

        def register(function: F) -> F:
            _, *parameters = inspect.signature(function).parameters.values()
            options = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
            inputs = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
            required = sum(p.default is p.empty for p in inputs)
            most = float("inf") if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(inputs)
            for op in ops:
                newest = version or max((replaced.version for replaced in self.find(op, backend)), default=1)
                mapping = Mapping(
                    function, newest, options, frozenset(ignores), required, most, integers, tuple(indexes)
                )
                self._add(op, backend, mapping)
                if shape is not None:
                    self.shape_rules[op] = shape
            return function

        if not ops or not all(isinstance(op, str) for op in ops):
            raise TypeError('maps() takes op names, as in @mappings.maps("SQUARE")')
        return register

    def rewrite(
        self,
        *pattern: Pattern | str,
        where: Callable[..., Any] | None = None,
        when: Callable[[Target], Any] | None = None,
    ) -> Callable[[F], F]:
        """Register the decorated function for the nodes that match a pattern, ahead of earlier rewrites.

        It takes a `Builder` of the last node and, by name, what the pattern captures. It returns the last
        node's output. If it raises `Unsupported`, the nodes are mapped one by one and the report says why.

        In place of a pattern, op names describe a chain of nodes in which each feeds only the next. The
        function then takes the nodes themselves, and reads their inputs with `builder.tensor(index)`.

        where: a condition on the captures, which it takes by name. Nodes that fail it are no match.
        when: a condition on the `Target`, as in `lambda target: target.backend == "neuron"`.
        """
        from .pattern_kinds import Chain, Pattern, leaf_names  # which needs this module, to decode options

        def register(function: F) -> F:
            if not isinstance(whole, Chain):
                _check_parameters(function, 1, whole.names)
            self.rewrites.append(Rewrite(whole, function, _name(function), leaf_names(whole), where, when))
            return function

        names = tuple(name for name in pattern if isinstance(name, str))
        if names and names == pattern and where is None:
            whole: Pattern = Chain(names)
        elif len(pattern) == 1 and isinstance(pattern[0], Pattern) and pattern[0].roots:
            whole = pattern[0]
        else:
            raise TypeError("rewrite() takes one pattern, or else op names and no `where`")
        if where is not None:
            _check_parameters(where, 0, whole.names)
        return register

    def rewrites_for(self, target: Target) -> list[Rewrite]:
        """The rewrites that apply to a target."""
        return [rewrite for rewrite in self.rewrites if rewrite.when is None or rewrite.when(target)]

    def add_operation(self, definition: Definition) -> None:
        """Let mappings emit a vendor operation."""
        self.operations.append(definition)

    def update(self, other: Mappings) -> None:
        """Add everything in `other`, which wins where both map an op."""
        for (op, backend), mapping in sorted(other._mappings.items(), key=lambda item: item[0][1] or ""):
            self._add(op, backend, mapping)
        self.rewrites += other.rewrites
        self.shape_rules.update(other.shape_rules)
        self.operations += other.operations

    def without(self, other: Mappings) -> Mappings:
        """What these mappings have that `other` lacks, or has in another form."""
        rest = Mappings(builtin=False)
        rest._mappings = {key: m for key, m in self._mappings.items() if other._mappings.get(key) != m}
        rest.rewrites = [rewrite for rewrite in self.rewrites if rewrite not in other.rewrites]
        rest.shape_rules = {op: r for op, r in self.shape_rules.items() if other.shape_rules.get(op) != r}
        rest.operations = [operation for operation in self.operations if operation not in other.operations]
        return rest

    def find(self, op: str, backend: str | None) -> list[Mapping]:
        """The mappings to try for an op, best first."""
        keys = ((op, None),) if backend is None else ((op, backend), (op, None))
        return [self._mappings[key] for key in keys if key in self._mappings]

    def __iter__(self) -> Iterator[str]:
        """The ops that have a mapping."""
        return iter(sorted({op for op, _ in self._mappings}))

    def _add(self, op: str, backend: str | None, mapping: Mapping) -> None:
        if backend is None:  # it replaces the backends' own, too
            self._mappings.pop((op, "nnapi"), None)
            self._mappings.pop((op, "neuron"), None)
        self._mappings[op, backend] = mapping
        if self._builtin_rewrites:
            self.rewrites = [rewrite for rewrite in self.rewrites if not self._gives_way(rewrite, op)]

    def _gives_way(self, rewrite: Rewrite, op: str) -> bool:
        """Whether a built-in rewrite would hide nodes from a new mapping, and its ops can do without it."""
        hides = op in rewrite.ops and rewrite in self._builtin_rewrites
        return hides and all(self.find(each, None) for each in rewrite.ops)
