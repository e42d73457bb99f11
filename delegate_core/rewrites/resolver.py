"""One pass over a subgraph that works out its true shapes and folds its constants."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, cast

import numpy as np

from nnapi_py.spec import Shape

from ..graph.limits import MAX_ELEMENTS, MAX_NESTING, MAX_RANK
from ..graph.model import ABSENT, Node, Subgraph, Tensor
from ..graph.options import UNKNOWN
from . import bounds, shapes_layout, shapes_math, shapes_network
from .control_flow import CALLERS, call_shapes
from .folding import FOLDABLE, SHAPE_READERS, Folder, Memo
from .rules import INCONSISTENT, ShapeRule
from .shapes_network import CUSTOM_RULES
from .variables import reads_are_steady
from .weights import LARGE_WEIGHTS, WEIGHT_READERS, kept_small

#: How many nodes and tensors of called subgraphs one `resolve` visits. Past that, calls are dynamic.
MAX_CALL_STEPS = 200_000

BUILTIN_RULES = {**shapes_math.RULES, **shapes_layout.RULES, **shapes_network.RULES}
_NOTHING: Mapping[Any, Any] = MappingProxyType({})


class Resolved(NamedTuple):
    #: Every tensor, by index, with its true shape or else marked `dynamic`. Folded results have `data`.
    tensors: Sequence[Tensor]
    #: The nodes whose outputs are now constants.
    folded: set[int]
    #: For each dynamic tensor, why its shape isn't known.
    reasons: dict[int, str]


def resolve(
    subgraph: Subgraph,
    shapes: Mapping[int, Shape] = _NOTHING,
    nodes: Sequence[int] | None = None,
    subgraphs: Sequence[Subgraph] = (),
    rules: Mapping[str, ShapeRule] = _NOTHING,
    weight_readers: Container[str] = WEIGHT_READERS,
    memo: Memo | None = None,
) -> Resolved:
    """What is known of a subgraph's tensors before it runs. An inconsistent node has dynamic outputs.

    shapes: the true shapes of inputs, by tensor index, where they may not be the stated ones.
    nodes: a slice of the subgraph, in execution order. What it reads from outside counts as an input.
    subgraphs: all of the model's, for IF, WHILE and composites.
    rules: shape rules by op name, which add to and override ours.
    weight_readers: ops that are given large weights still quantised, though a DEQUANTIZE comes first.
    memo: keeps decoded weights, so that the model's other signatures and input shapes share them.
    """
    given = {
        index: subgraph.tensors[index]._replace(shape=tuple(map(int, shape)), dynamic=False)
        for index, shape in shapes.items()
    }
    return _Resolver(subgraphs, rules, weight_readers, memo).resolve(subgraph, given, nodes)


def resolve_call(
    subgraph: Subgraph,
    inputs: Sequence[Tensor],
    subgraphs: Sequence[Subgraph] = (),
    rules: Mapping[str, ShapeRule] = _NOTHING,
    memo: Memo | None = None,
) -> Resolved:
    """Resolve a subgraph that a node calls with `inputs`, whose shapes and constant values it takes over."""
    return _Resolver(subgraphs, rules, memo=memo).resolve(subgraph, _parameters(subgraph, inputs), None)


def _parameters(subgraph: Subgraph, inputs: Sequence[Tensor]) -> dict[int, Tensor]:
    given = {}
    for index, argument in zip(subgraph.inputs, inputs, strict=True):
        parameter = subgraph.tensors[index]
        data = argument.data if argument.dtype == parameter.dtype and not argument.sparsity else None
        given[index] = parameter._replace(
            shape=argument.shape, data=data, dynamic=argument.dynamic, bounds=argument.bounds
        )
    return given


class _Overlay(dict[int, Tensor]):
    """The tensors that changed, in front of the stated ones, so that a slice costs only its own size."""

    def __init__(self, stated: Sequence[Tensor]) -> None:
        self._stated = stated

    def __missing__(self, index: int) -> Tensor:
        return self._stated[index]

    def __len__(self) -> int:
        return len(self._stated)

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))


class _Resolver:
    """What the passes over one model's subgraphs share: the rules and the limits."""

    def __init__(
        self,
        subgraphs: Sequence[Subgraph],
        rules: Mapping[str, ShapeRule],
        weight_readers: Container[str] = (),
        memo: Memo | None = None,
    ) -> None:
        self.subgraphs, self.rules, self.weight_readers = subgraphs, rules, weight_readers
        self.folder = Folder(memo)
        self._steps = self._depth = 0

    def resolve(self, subgraph: Subgraph, given: dict[int, Tensor], nodes: Sequence[int] | None) -> Resolved:
        positions = range(len(subgraph.nodes)) if nodes is None else nodes
        done = _Pass(self, subgraph, given, whole=nodes is None, trust_reads=True)
        resolved = done.run(positions)
        if done.has_reads:
            whole_model = nodes is None and not self._depth
            others = [other for other in self.subgraphs if other is not subgraph] if whole_model else []
            if not reads_are_steady((subgraph.nodes[i] for i in positions), resolved.tensors, others):
                return _Pass(self, subgraph, given, whole=nodes is None, trust_reads=False).run(positions)
        return resolved

    def call(self, subgraph: Subgraph, inputs: Sequence[Tensor]) -> list[Tensor]:
        self._steps += 1 + len(subgraph.nodes) + len(subgraph.tensors) + len(inputs)
        if self._steps > MAX_CALL_STEPS or self._depth >= MAX_NESTING:
            raise ValueError("its subgraphs are too long or too deep to follow")
        self._depth += 1
        try:
            tensors = self.resolve(subgraph, _parameters(subgraph, inputs), None).tensors
        finally:
            self._depth -= 1
        return [tensors[index] for index in subgraph.outputs]


class _Pass:
    def __init__(
        self, model: _Resolver, subgraph: Subgraph, given: dict[int, Tensor], whole: bool, trust_reads: bool
    ) -> None:
        self.model, self.subgraph, self.trust_reads = model, subgraph, trust_reads
        self.tensors = list(subgraph.tensors) if whole else cast("list[Tensor]", _Overlay(subgraph.tensors))
        for index, tensor in given.items():
            self.tensors[index] = tensor
        self.reasons: dict[int, str] = {}
        self.has_reads = False

    def run(self, positions: Sequence[int]) -> Resolved:
        tensors, nodes, rules = self.tensors, self.subgraph.nodes, self.model.rules
        folded = set()
        for position in positions:
            node = nodes[position]
            op, reads, writes, options, _, custom_options, _ = node
            inputs: list[Any] = []
            constant, dynamic = True, False
            for index in reads:
                tensor = None if index == ABSENT else tensors[index]
                if tensor is not None and tensor.data is None:
                    if tensor.dynamic:
                        constant, dynamic = False, True
                    elif tensor.shape == (0,) and tensor.dtype in ("int32", "int64"):
                        # A file can't hold an empty constant, such as the shape of a scalar.
                        tensor = tensors[index] = tensor._replace(data=np.empty(0, tensor.dtype))
                    else:
                        constant = False
                inputs.append(tensor)
            builtin = custom_options is None and UNKNOWN not in options
            rule = rules.get(op) if rules else None
            if rule is None:
                rule = BUILTIN_RULES.get(op) if builtin else CUSTOM_RULES.get(op)
            try:
                if builtin and rule is None and op in CALLERS:
                    shapes: Any = call_shapes(node, inputs, self.model.subgraphs, self.model.call)
                elif rule is None or (dynamic and rule is not shapes_layout.reshape):
                    shapes = None
                else:
                    shapes = rule(node, *inputs)
                # Nearly always there is one output, and the model states its shape rightly.
                stated = tensors[writes[0]] if len(writes) == 1 else None
                if stated is None or stated.shape != shapes or stated.dynamic:
                    self._settle(position, node, shapes)
            except INCONSISTENT as error:
                for index in writes:
                    self._mark_dynamic(index, f"node {position} ({op}): {error}")
                continue
            if (constant or op in SHAPE_READERS) and builtin and op in FOLDABLE and self._fold(node, inputs):
                folded.add(position)
            elif builtin and op in bounds.RULES:
                self._bound(node, inputs)
        return Resolved(tensors, folded, self.reasons)

    def _settle(self, position: int, node: Node, shapes: Any) -> None:
        """Give each output its shape from a rule or, failing that, the stated one if it can be trusted."""
        if shapes is None:
            self._trust_stated(position, node)
            return
        if not isinstance(shapes, list) or (shapes and isinstance(shapes[0], int)):
            shapes = [shapes]
        if len(shapes) != len(node.outputs):
            raise ValueError(f"it has {len(node.outputs)} outputs, not {len(shapes)}")
        for index, shape in zip(node.outputs, shapes):
            if shape is None:
                self._mark_dynamic(index, f"node {position} ({node.op}): the shape depends on the path taken")
            elif index != ABSENT:
                shape = tuple(map(operator.index, shape))
                size = math.prod(filter(None, shape))
                if len(shape) > MAX_RANK or min(shape, default=0) < 0 or size > MAX_ELEMENTS:
                    raise ValueError(f"the shape {list(shape)} is out of range")
                self.tensors[index] = self.tensors[index]._replace(shape=shape, dynamic=False)

    def _trust_stated(self, position: int, node: Node) -> None:
        doubt = ""
        if node.op == "READ_VARIABLE":
            self.has_reads = True
            if not self.trust_reads:
                raise ValueError("a variable is assigned values of several shapes")
        for index in node.inputs:
            if index != ABSENT and self.tensors[index].dynamic:
                doubt = self.reasons.get(index) or f"{self.tensors[index].name!r} is dynamic"
                break
            if index != ABSENT and self.tensors[index].shape != self.subgraph.tensors[index].shape:
                doubt = f"node {position} ({node.op}) has no shape rule, and its inputs were resized"
        for index in node.outputs:
            if doubt:
                self._mark_dynamic(index, doubt)
            elif -1 in (self.tensors[index].signature or ()):
                self._mark_dynamic(
                    index, f"node {position} ({node.op}) has no shape rule, and no fixed shape"
                )

    def _mark_dynamic(self, index: int, reason: str) -> None:
        if index != ABSENT:  # a live WHILE drops the outputs that nothing reads
            self.tensors[index] = self.tensors[index]._replace(dynamic=True)
            self.reasons[index] = reason

    def _bound(self, node: Node, inputs: list[Tensor]) -> None:
        tensors = self.tensors
        with contextlib.suppress(*INCONSISTENT):
            for index, found in zip(
                node.outputs, bounds.output_bounds(node, inputs, tensors[node.outputs[-1]])
            ):
                if not tensors[index].dynamic:
                    tensors[index] = tensors[index]._replace(bounds=found)

    @cached_property
    def _small(self) -> dict[int, Tensor]:
        return kept_small(self.subgraph, self.model.weight_readers)

    def _fold(self, node: Node, inputs: list[Tensor]) -> bool:
        tensors = self.tensors
        outputs = [tensors[index] for index in node.outputs]
        if not outputs or outputs[0].dynamic:
            return False
        if node.op == "DEQUANTIZE" and outputs[0].size >= LARGE_WEIGHTS and node.outputs[0] in self._small:
            tensors[node.outputs[0]] = self._small[node.outputs[0]]
            return True
        values = self.model.folder.fold(node, inputs, outputs)
        if values is None:
            return False
        for index, output, value in zip(node.outputs, outputs, values):
            tensors[index] = output._replace(data=value)
        return True
