"""Models that match a pattern.

Each node starts as one that its op's recipe makes. The pattern's inputs and options then replace the
recipe's, and the op's shape rule gives the outputs new shapes. An invalid example is drawn again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st

from nnapi_py.quantization import to_stored

from ...graph.model import Node, Tensor
from ...graph.options import BUILTIN_CODES, make_options
from ...mapping.pattern_kinds import Absent, Chain, Either, Leaf, Named, Operator, Output, Pattern
from ...mapping.patterns import find_matches
from ...mapping.registry import Mappings, Rewrite
from ...rewrites import resolve
from ...rewrites.resolver import BUILTIN_RULES
from ...rewrites.rules import INCONSISTENT
from ...rewrites.shapes_math import binary
from ..case import Case
from .builtin import elementwise_recipe
from .draft import REAL, RECIPES, Bounds, Draft, Drafts

_LARGEST = 4000
#: Above this rank, some of TFLite's kernels abort the process on inputs that broadcast.
_MAX_RANK = 4


def matching(*pattern: Pattern | Rewrite | str) -> st.SearchStrategy[Case]:
    """Models whose nodes match a pattern, or a chain of op names."""
    if len(pattern) == 1 and isinstance(pattern[0], Rewrite):
        rewrite = pattern[0]
    else:
        registry = Mappings(builtin=False)
        registry.rewrite(*pattern)(lambda b: None)  # type: ignore[arg-type]
        (rewrite,) = registry.rewrites
    if custom := [op for op in rewrite.ops if op not in BUILTIN_CODES]:
        raise ValueError(f"TFLite can't run {custom[0]}, so its pattern needs a strategy and a reference")
    recipes = {op: RECIPES.get(op) or elementwise_recipe(op) for op in rewrite.ops}

    def build(d: _PatternDraft) -> Case:
        d.recipes = recipes
        case = d.matching_case(d.pick(*rewrite.pattern.roots))
        main = case.graph.subgraphs[0]
        resolved = resolve(main)
        hypothesis.assume(not resolved.reasons)
        hypothesis.assume(any(find_matches([rewrite], main, resolved.tensors, range(len(main.nodes)))))
        return case

    return Drafts(build, _PatternDraft)


class _PatternDraft(Draft):
    """A draft that adds the nodes of a pattern."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.recipes: dict[str, Callable[[Draft, str], None]] = {}
        #: What has been chosen so far: for an `Either`, for an `Operator`'s outputs, and for a name.
        self._chosen: dict[Any, Any] = {}
        #: The tensor that the next recipe is to take as its main input.
        self._main: Tensor | None = None
        self._plain = not self.chance(30)

    def source(
        self,
        types: Sequence[str] = REAL,
        ranks: tuple[int, int] = (0, 6),
        rare: Sequence[str] = (),
        bounds: Bounds | None = None,
    ) -> Tensor:
        x = self._main
        if x is None:  # float32 of rank 4 is what the most ops that may follow take
            types = ["float32"] if self._plain and "float32" in types else types
            return super().source(
                types, (4, 4) if ranks[0] <= 4 <= ranks[1] and self.chance(40) else ranks, (), bounds
            )
        hypothesis.assume(x.dtype in (*types, *rare) and ranks[0] <= x.rank <= ranks[1])
        return x

    def matching_case(self, root: Operator | Chain) -> Case:
        """End the draft with the nodes of one alternative of a pattern."""
        if isinstance(root, Operator):
            self._outputs(root)
        else:
            for op in root.links:
                self._add_link(op)
        needed = set(map(id, self._nodes[-1][2]))
        for position in reversed(range(len(self._nodes))):
            _, inputs, outputs, _ = self._nodes[position]
            if needed.isdisjoint(map(id, outputs)):  # it made an input that the pattern replaced
                del self._nodes[position]
            else:
                needed.update(map(id, inputs))
        self._feeds = [(tensor, values) for tensor, values in self._feeds if id(tensor) in needed]
        self.results = list(self._nodes[-1][2])
        hypothesis.assume(self._feeds)
        return self.case()

    def _add_link(self, op: str) -> None:
        """Add a node that reads the last one's result, and at times an input that an earlier one read."""
        earlier = [tensor for tensor, _ in self._feeds]
        previous = self._nodes[-1][2][0] if self._nodes else None
        node, inputs, outputs = self._by_recipe(op, previous)
        for position, tensor in enumerate(inputs):
            alike = [
                x for x in earlier if tensor is not None and (x.dtype, x.rank) == (tensor.dtype, tensor.rank)
            ]
            if alike and tensor is not previous and self.chance(50):
                inputs[position] = self.pick(*alike)
        self._add(node, inputs, outputs)

    def _outputs(self, operator: Operator) -> list[Tensor]:
        """The outputs of the node for an operator, which is added if it is not there yet."""
        if operator in self._chosen:
            return self._chosen[operator]
        parts = [self._choice(part) for part in operator.inputs]
        for part in parts:  # these come first, since they may give names their tensors
            if isinstance(part, Operator | Output):
                self._known(part)
        given = (tensor for tensor in map(self._known, parts) if tensor is not None and tensor.data is None)
        node, drawn, outputs = self._by_recipe(operator.op, next(given, None))
        drawn += [None] * (len(parts) - len(drawn))
        inputs = [self._input(part, tensor, operator.op) for part, tensor in zip(parts, drawn)]
        inputs += drawn[len(parts) :] if operator.open_ended else []
        options = {
            name: self._option(wanted, node.options[name]) for name, wanted in operator.options.items()
        }
        # Some converters write version 1 whatever the types are.
        node = node._replace(
            options=make_options(node.op, options), version=min(node.version, operator.version)
        )
        self._chosen[operator] = self._add(node, inputs, outputs)
        return self._chosen[operator]

    def _by_recipe(self, op: str, main: Tensor | None) -> tuple[Node, list[Tensor | None], Sequence[Tensor]]:
        """A node as the recipe makes it. It is taken out again, and the nodes that it needs stay."""
        self._main = main
        self.recipes[op](self, op)
        node, inputs, outputs, _ = self._nodes.pop()
        hypothesis.assume(node.op == op)
        return node, list(inputs), outputs

    def _add(self, node: Node, inputs: list[Tensor | None], drawn: Sequence[Tensor]) -> list[Tensor]:
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        count = node.options.get("num_splits", len(drawn))
        try:
            shapes = BUILTIN_RULES[node.op](node._replace(outputs=(0,) * count), *inputs)
        except INCONSISTENT:
            hypothesis.reject()
        hypothesis.assume(shapes is not None)
        shapes = shapes if isinstance(shapes, list) else [shapes]
        hypothesis.assume(
            all(0 < math.prod(shape) <= _LARGEST and len(shape) <= _MAX_RANK for shape in shapes)
        )
        outputs = [self.like(drawn[min(i, len(drawn) - 1)], shape) for i, shape in enumerate(shapes)]
        self._nodes.append((node, inputs, outputs, ()))
        return outputs

    def _choice(self, pattern: Pattern) -> Pattern:
        """The pattern without its name, and with one of its alternatives chosen."""
        if isinstance(pattern, Named):
            return self._choice(pattern.pattern)
        if isinstance(pattern, Either):
            if pattern not in self._chosen:
                self._chosen[pattern] = self.pick(*pattern.choices)
            return self._choice(self._chosen[pattern])
        return pattern

    def _known(self, part: Pattern) -> Tensor | None:
        """The tensor that a part of the pattern has to be, if the recipe has no say in that."""
        if isinstance(part, Operator):
            return self._outputs(part)[0]
        if isinstance(part, Output):
            outputs = self._outputs(part.operator)
            hypothesis.assume(part.position < len(outputs))
            return outputs[part.position]
        return self._chosen.get(part.name) if isinstance(part, Leaf) else None

    def _input(self, part: Pattern, drawn: Tensor | None, op: str) -> Tensor | None:
        """The input for a part of the pattern, where the recipe has `drawn`."""
        if isinstance(part, Absent):
            return None
        if drawn is None:
            hypothesis.reject()
        tensor = self._known(part)
        if tensor is None:
            assert isinstance(part, Leaf)
            fitting = (
                each for each in self._candidates(part, drawn, op) if part.where is None or part.where(each)
            )
            if (tensor := next(fitting, None)) is None:
                hypothesis.reject()
            if part.name:
                self._chosen[part.name] = tensor
        hypothesis.assume(tensor.dtype == drawn.dtype)
        return tensor

    def _candidates(self, leaf: Leaf, drawn: Tensor, op: str) -> list[Tensor]:
        """Tensors of the type of `drawn` that a capture or a constant may stand for."""
        if leaf.value is not None:
            return [_literal(np.array(leaf.value), drawn)]
        values = next((values for tensor, values in self._feeds if tensor is drawn), None)
        if drawn is self._main or (leaf.constant and values is None and drawn.data is None):
            drawn = self.fill(self.like(drawn), constant=100 if leaf.constant else 0)
        elif leaf.constant and values is not None:
            drawn = drawn._replace(data=values())
        if not (leaf.constant and BUILTIN_RULES[op] is binary):
            return [drawn]
        number = self.fill(self.like(drawn, self.pick((), (1,))), (0, 1), 100)  # such as an epsilon
        return [number, drawn] if self.chance(40) else [drawn, number]

    def _option(self, wanted: Any, drawn: Any) -> Any:
        if not isinstance(wanted, Leaf):
            return wanted
        return self._chosen.setdefault(wanted.name, drawn) if wanted.name else drawn


def _literal(value: Any, like: Tensor) -> Tensor:
    """A constant of the type of `like` that holds `value`."""
    if not like.scale:
        return Tensor(like.dtype, value.shape, data=value.astype(like.dtype))
    scale, zero_point = float(np.float32(np.abs(value).max() / 64)) or 1.0, 128 * (like.dtype == "uint8")
    return Tensor(like.dtype, value.shape, scale, zero_point, to_stored(value, like.dtype, scale, zero_point))
