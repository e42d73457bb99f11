"""Maps the subgraphs that a node calls: in the node's place, or as NNAPI models of their own."""

from __future__ import annotations

from collections.abc import Sequence

from nnapi_py.codes import OperandCode
from nnapi_py.spec import Operand

from ..graph.model import ABSENT, Node, Subgraph, Tensor
from ..rewrites import resolve_call
from .builder import Builder
from .fragment import CONVERT, Fragment, Port
from .link import OperandMapping
from .mapper import Mapper
from .refusal import Kind, Unsupported, or_refuse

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
    subgraph, parent = callee(b, index, len(inputs)), b.mapper
    b.inlined[0] += 1 + len(subgraph.nodes)
    if b.inlined[0] > MAX_INLINED:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_SIZE, f"its subgraphs come to over {MAX_INLINED} nodes")
    tensors, folded, _ = or_refuse(
        resolve_call, subgraph, inputs, parent.subgraphs, parent.mappings.shape_rules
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

    for position, node in enumerate(subgraph.nodes):
        inner = _nested(b, mapper, node)
        inner.steps = b.steps
        if position in folded or (inner.outputs and all(not (y.size or y.dynamic) for y in inner.outputs)):
            continue
        try:
            results = mapper.apply(inner, [None if i == ABSENT else value(i) for i in node.inputs])
            for i, wanted, result in zip(node.outputs, inner.outputs, results):
                values[i] = inner.conform(result, wanted)
        except Unsupported as refusal:
            where = f"node {position} ({node.op}) of subgraph {index}"
            raise Unsupported(refusal.kind, f"{where}: {refusal.reason}", refusal.hint) from None
    return [value(i) for i in subgraph.outputs]


def _nested(b: Builder, mapper: Mapper, node: Node) -> Builder:
    inner = Builder(mapper, node)
    inner.inlined = b.inlined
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
    inner = _nested(b, b.mapper, b.node)
    arguments = [x._replace(data=None) if position in passed else x for position, x in enumerate(inputs)]
    values = inline(inner, index, arguments)
    outputs = values if results is None else [values[position] for position in results]
    reads = [Port(slot, arguments[slot], inner.operand(arguments[slot])) for slot in passed]
    writes = [Port(slot, tensor, inner.operand(tensor)) for slot, tensor in enumerate(outputs, len(inputs))]
    model = OperandMapping(b.mapper.target)
    model.add(index, Fragment(inner.steps, reads, writes))
    spec = model.finish([port.slot for port in writes], called=True).spec
    if any(operation.code is CONVERT for operation in spec.operations):
        raise Unsupported(
            Kind.UNSUPPORTED_BY_DEVICE, f"subgraph {index} needs a conversion that the device lacks"
        )
    return Operand(OperandCode.MODEL, value=spec)
