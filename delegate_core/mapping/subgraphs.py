"""Maps the subgraphs that a node calls: in the node's place, or as NNAPI models of their own."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial

from nnapi_py.codes import OperandCode
from nnapi_py.spec import Operand

from ..graph.model import ABSENT, Node, Subgraph, Tensor
from ..rewrites import resolve_call
from ..rewrites.list_updates import with_static_list_updates
from .builder import Builder
from .carriers import bounded
from .fragment import CONVERT, Fragment, Port
from .link import OperandMapping
from .mapper import Mapper
from .patterns import Match, find_matches
from .refusal import Kind, Refusal, Unsupported, or_refuse

#: The most nodes that are mapped in the place of one, counting each call and each round of a loop.
MAX_INLINED = 10_000


def callee(b: Builder, index: int, count: int) -> Subgraph:
    """The subgraph that a node calls with `count` inputs."""
    if not 0 <= index < len(b.mapper.subgraphs):
        raise Unsupported(
            Kind.UNSUPPORTED_OPERATOR_VARIANT,
            f"the interpreter does not show the inputs and outputs of subgraph {index}",
            "the delegate's model= option",
        )
    subgraph = b.mapper.subgraphs[index]
    if count != len(subgraph.inputs):
        raise Unsupported(
            Kind.MISSING_REQUIRED_OPERAND,
            f"subgraph {index} has {len(subgraph.inputs)} inputs, and is given {count}",
        )
    return subgraph


def inline(b: Builder, index: int, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Emit a subgraph's nodes on `inputs`, and return its outputs."""
    return _emit_subgraph(b, index, callee(b, index, len(inputs)), inputs)


def _emit_subgraph(b: Builder, index: int, subgraph: Subgraph, inputs: Sequence[Tensor]) -> list[Tensor]:
    parent, derived = b.mapper, b.mapper.target.derived
    b.inlined[0] += 1 + len(subgraph.nodes)
    if b.inlined[0] > MAX_INLINED:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_SIZE, f"its subgraphs come to over {MAX_INLINED} nodes")
    tensors, folded, _ = or_refuse(
        resolve_call, subgraph, inputs, parent.subgraphs, parent.mappings.shape_rules, derived and derived.get
    )
    mapper = Mapper(parent.mappings, parent.target, tensors, parent.subgraphs)
    mapper.operands, mapper.met, mapper.tried = parent.operands, parent.met, parent.tried
    mapper.narrow.update(range(len(tensors)))  # each run-time value is a checked input, or a mapped result
    values = {
        i: b.conform(x, tensors[i]) for i, x in zip(subgraph.inputs, inputs) if x.data is None and x.size
    }

    def value(i: int) -> Tensor:
        tensor = values.get(i, tensors[i])
        if i not in values and tensor.data is None and tensor.size:
            raise Unsupported(Kind.UNSUPPORTED_OPERATOR_VARIANT, f"{tensor.name!r} is state of its own")
        return tensor

    def emit(position: int, match: Match | None = None) -> None:
        node = subgraph.nodes[position]
        inner = _nested(b, mapper, node)
        inner.steps = b.steps
        if position in folded or (inner.outputs and all(not (y.size or y.dynamic) for y in inner.outputs)):
            return
        try:
            if match is None:
                results = mapper.apply(inner, [None if i == ABSENT else value(i) for i in node.inputs])
            else:
                results = _rewritten(inner, subgraph, match, value)
            for i, wanted, result in zip(node.outputs, inner.outputs, results):
                result = inner.conform(result, wanted)
                values[i] = bounded(inner, result, wanted.bounds) if wanted.bounds else result
        except Unsupported as refusal:
            where = f"node {position} ({node.op}) of subgraph {index}"
            raise Unsupported(refusal.kind, f"{where}: {refusal.reason}", refusal.hint) from None

    for last, match in _with_matches(mapper, subgraph, folded):
        if match is None:
            emit(last)
            continue
        try:
            b.first(partial(emit, last, match))
        except Unsupported:
            for position in match.nodes:
                emit(position)
    return [value(i) for i in subgraph.outputs]


def _with_matches(mapper: Mapper, subgraph: Subgraph, folded: set[int]) -> list[tuple[int, Match | None]]:
    """The nodes in order. Of those that a rewrite matches there is only the last, with the match."""
    order: dict[int, Match | None] = dict.fromkeys(range(len(subgraph.nodes)))
    rewrites, taken = mapper.mappings.rewrites_for(mapper.target), set[int]()
    for match in find_matches(rewrites, subgraph, mapper.tensors, order.keys() - folded):
        if taken.isdisjoint(match.nodes):
            taken.update(match.nodes)
            order[match.nodes[-1]] = match
    return [(position, match) for position, match in order.items() if match or position not in taken]


def _rewritten(b: Builder, subgraph: Subgraph, match: Match, value: Callable[[int], Tensor]) -> list[Tensor]:
    """Emit a match. The rewrite reads its inputs by index, so their values take the tensors' places."""
    nodes = [subgraph.nodes[position] for position in match.nodes]
    inner = {ABSENT, *(i for node in nodes for i in node.outputs)}
    for i in {i for node in nodes for i in node.inputs} - inner:
        b.mapper.tensors[i] = value(i)
    results = match.emit(b)
    return [results] if isinstance(results, Tensor) else list(results)


def _nested(b: Builder, mapper: Mapper, node: Node) -> Builder:
    inner = Builder(mapper, node)
    inner.inlined, inner.joined = b.inlined, b.joined
    return inner


def as_model(
    b: Builder,
    index: int,
    inputs: Sequence[Tensor],
    passed: Sequence[int],
    results: Sequence[int] | None = None,
) -> Operand:
    """A subgraph as the model operand of IF or WHILE.

    passed: the positions of the `inputs` that the model takes, in its order. The others are constants.
    results: the positions of the outputs that it gives, if not all.
    """
    arguments = [x._replace(data=None, bounds=None) if i in passed else x for i, x in enumerate(inputs)]
    subgraph = with_static_list_updates(callee(b, index, len(inputs)), inputs)
    refusal = Refusal(
        Kind.UNSUPPORTED_BY_DEVICE, f"subgraph {index} needs a conversion that the device lacks"
    )
    # No host converts at the edges of a called model. If a conversion is left, all are done without.
    strict, target = copy.copy(b.mapper), b.mapper.target
    strict.target = target._replace(avoided={**target.avoided, target.table.name_of(CONVERT): refusal})
    for mapper in b.mapper, strict:
        inner = _nested(b, mapper, b.node)
        values = _emit_subgraph(inner, index, subgraph, arguments)
        outputs = values if results is None else [values[position] for position in results]
        reads = [Port(slot, arguments[slot], inner.operand(arguments[slot])) for slot in passed]
        writes = [Port(slot, y, inner.operand(y)) for slot, y in enumerate(outputs, len(inputs))]
        model = OperandMapping(mapper.target)
        model.add(index, Fragment(inner.steps, reads, writes))
        spec = model.finish([port.slot for port in writes], called=True).spec
        if all(operation.code is not CONVERT for operation in spec.operations):
            return Operand(OperandCode.MODEL, value=spec)
    raise Unsupported(*refusal)
