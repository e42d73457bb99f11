"""Runs mappings on the nodes of a subgraph, after the checks that all of them share."""

from __future__ import annotations

from collections.abc import Mapping as MappingType
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from nnapi_py.spec import Operand

from ..graph.model import ABSENT, Node, Subgraph, Tensor
from .builder import Builder
from .fragment import Fragment, Port, Variable
from .node_options import options_for
from .patterns import Match
from .refusal import Kind, Refusal, Unsupported
from .registry import Mapping, Mappings
from .target import Target

#: NNAPI stands in for these with a type that computes differently, unless they are quantised.
_PLAIN_INTEGERS = frozenset({"int8", "uint8", "int16", "uint16", "int64"})


class Owned(NamedTuple):
    """The resource variables of one subgraph that the delegate keeps."""

    #: For each handle tensor, its variable and a tensor like the variable's value.
    handles: MappingType[int, tuple[Variable, Tensor]]
    #: The subgraphs that only give kept variables their first values.
    initialisers: frozenset[int] = frozenset()
    #: Why the other variables stay with TFLite.
    reason: str = "it is used inside control flow"


NOTHING_OWNED = Owned({})


class Mapper:
    """Maps nodes over one set of resolved tensors.

    subgraphs: the model's subgraphs with their inputs and outputs, if those are known.
    state: the resource variables that the delegate keeps in place of TFLite.
    """

    def __init__(
        self,
        mappings: Mappings,
        target: Target,
        tensors: Any,
        subgraphs: Sequence[Subgraph] = (),
        state: Owned = NOTHING_OWNED,
    ) -> None:
        self.mappings, self.target, self.tensors = mappings, target, tensors
        self.subgraphs, self.state = subgraphs, state
        #: The operand of each tensor object and number met so far, by id. `met` keeps each id its own.
        self.operands: dict[int, Operand] = {}
        self.met: list[object] = []
        #: The ids of those operands that the table has already checked, as an operation's output.
        self.checked: set[int] = set()
        #: int64 tensors whose values are known to fit in int32, because a mapped node computes them.
        self.narrow: set[int] = set()
        #: The refusals by the device that the latest node's forms ran into.
        self.tried: list[Refusal] = []
        self._candidates: dict[str, list[Mapping]] = {}
        #: The keyword arguments for each mapping and options met so far. Like nodes share one options object.
        self._keywords: dict[tuple[int, int, str, bytes | None], dict[str, Any]] = {}

    def map(self, node: Node) -> Fragment:
        """The node's fragment."""
        builder = Builder(self, node)
        inputs = [None if index == ABSENT else builder.tensor(index) for index in node.inputs]
        return self._finish(builder, self.apply(builder, inputs))

    def map_match(self, match: Match, last: Node) -> Fragment:
        """One fragment for the nodes that a rewrite matches, of which `last` has the results."""
        builder = Builder(self, last)
        results = _as_list(match.emit(builder))
        for _, tensor in builder.reads:
            if not tensor.scale and tensor.dtype in _PLAIN_INTEGERS:
                raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"{tensor.name!r} is plain {tensor.dtype}")
        return self._finish(builder, results)

    def apply(self, builder: Builder, inputs: list[Tensor | None]) -> list[Tensor]:
        """Emit `builder.node` on the given inputs, and return its outputs."""
        op = builder.node.op
        candidates = self._candidates.get(op)
        if candidates is None:
            candidates = self._candidates[op] = self.mappings.find(op, self.target.backend)
        if len(candidates) == 1:
            return self._call(candidates[0], builder, inputs)
        if not candidates:
            kind = "op" if builder.node.custom_options is None else "custom op"
            raise Unsupported(
                Kind.UNSUPPORTED_OPERATOR, f"{kind} {op} has no mapping", "a mapping of your own"
            )
        own, shared = candidates
        try:
            return builder.first(partial(self._call, own, builder, inputs))
        except Unsupported:  # the common mapping's reason is the one to report
            return self._call(shared, builder, inputs)

    def _call(self, mapping: Mapping, builder: Builder, inputs: list[Tensor | None]) -> list[Tensor]:
        node = builder.node
        if node.version > mapping.version:
            raise Unsupported(
                Kind.UNSUPPORTED_OPERATOR_VERSION,
                f"{node.op} has version {node.version}, and its mapping knows those up to {mapping.version}",
            )
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        if len(inputs) > mapping.most:
            raise Unsupported(
                Kind.UNSUPPORTED_OPERATOR_VARIANT, f"{node.op} has {len(inputs)} inputs, not {mapping.most}"
            )
        if len(inputs) < mapping.required or ABSENT in node.inputs[: mapping.required]:
            raise Unsupported(
                Kind.MISSING_REQUIRED_OPERAND, f"{node.op} needs its first {mapping.required} inputs"
            )
        is_int64 = bool(builder.outputs) and builder.outputs[0].dtype == "int64"
        if is_int64 and not mapping.integers and self._fits_int32(builder, inputs):
            return self._call_as_int32(mapping, builder, inputs)
        self._check_tensors(mapping, builder, inputs)
        key = id(mapping), id(node.options), node.op, node.custom_options
        keywords = self._keywords.get(key)
        if keywords is None:
            keywords = self._keywords[key] = options_for(mapping, node)
            self.met += mapping, node.options
        return _as_list(mapping.function(builder, *inputs, **keywords))

    def _is_narrow(self, index: int, tensor: Tensor) -> bool:
        """Whether the values of a run-time int64 tensor are known to fit in int32."""
        return tensor.bounds is not None or index in self.narrow

    def _fits_int32(self, builder: Builder, inputs: list[Tensor | None]) -> bool:
        """Whether a node computes int64 results that are known to fit in int32, from such inputs."""
        return all(y.dtype == "int64" and y.bounds is not None for y in builder.outputs) and all(
            x is None or x.dtype != "int64" or x.data is not None or self._is_narrow(index, x)
            for index, x in zip(builder.node.inputs, inputs)
        )

    def _call_as_int32(self, mapping: Mapping, builder: Builder, inputs: list[Tensor | None]) -> list[Tensor]:
        """Call a mapping with int32 tensors in the place of the node's int64 ones."""

        def narrowed(x: Tensor) -> Tensor:
            if x.dtype != "int64":
                return x
            return builder.view(x, dtype="int32", data=None if x.data is None else x.data.astype("int32"))

        outputs = builder.outputs
        builder.outputs = [y._replace(dtype="int32") for y in outputs]
        try:
            return self._call(mapping, builder, [None if x is None else narrowed(x) for x in inputs])
        finally:
            builder.outputs = outputs

    def _check_tensors(self, mapping: Mapping, builder: Builder, inputs: list[Tensor | None]) -> None:
        for position, tensor in enumerate(inputs):
            if tensor is None or tensor.data is not None:
                continue
            if tensor.dynamic and tensor.dtype != "resource":
                builder.operand(tensor)  # refuses it
            if not tensor.scale and tensor.dtype in _PLAIN_INTEGERS and position not in mapping.indexes:
                if not mapping.integers:
                    raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"{tensor.name!r} is plain {tensor.dtype}")
                if tensor.dtype == "int64" and not self._is_narrow(builder.node.inputs[position], tensor):
                    raise Unsupported(
                        Kind.UNSUPPORTED_INPUT_TYPE,
                        f"{tensor.name!r} is int64 and may not fit in int32",
                        "int32 in the model",
                    )
        for tensor in builder.outputs:
            if not tensor.scale and tensor.dtype in _PLAIN_INTEGERS and not mapping.integers:
                raise Unsupported(Kind.UNSUPPORTED_OUTPUT_TYPE, f"{tensor.name!r} is plain {tensor.dtype}")
            if tensor.dynamic and tensor.dtype != "resource":
                for constant in inputs[1:]:  # name the likely cause
                    if constant is not None and constant.dtype in ("int32", "int64"):
                        builder.value(constant, "the shape operand")
                builder.operand(tensor)

    def _finish(self, builder: Builder, results: list[Tensor]) -> Fragment:
        node, outputs = builder.node, builder.outputs
        if len(results) != len(outputs):
            raise Unsupported(
                Kind.UNSUPPORTED_OPERATOR_VARIANT,
                f"{node.op} has {len(outputs)} outputs, and its mapping gives {len(results)}",
            )
        for position, index in enumerate(node.outputs):
            tensor, result = outputs[position], results[position]
            if result is not tensor or tensor.dtype != "resource":  # a new handle has no value to write
                builder.write(index, tensor, result)
            if tensor.dtype == "int64":
                self.narrow.add(index)
        reads = []
        for slot, tensor in builder.reads:
            if operand := self.operands.get(id(tensor)):
                reads.append(Port(slot, tensor, operand))
        return Fragment(builder.steps, reads, builder.writes)


def _as_list(results: Tensor | Sequence[Tensor] | None) -> list[Tensor]:
    return [results] if isinstance(results, Tensor) else list(results or ())
