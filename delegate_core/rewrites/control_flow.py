"""The outputs of nodes that run other subgraphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from nnapi_py.spec import Shape

from ..graph.model import Node, Subgraph, Tensor
from ..graph.options import called_subgraphs
from .list_updates import with_static_list_updates

#: Resolves a subgraph for some inputs, and gives its outputs.
SubgraphCall: TypeAlias = Callable[[Subgraph, Sequence[Tensor]], list[Tensor]]

CALLERS = frozenset({"IF", "WHILE", "STABLEHLO_COMPOSITE"})


def call_shapes(
    node: Node, inputs: Sequence[Tensor], subgraphs: Sequence[Subgraph], call: SubgraphCall
) -> list[Shape | None] | None:
    """The shape of each output, None for a dynamic one. The whole is None if the subgraphs aren't at hand."""
    indexes = called_subgraphs(node)
    if not all(0 <= index < len(subgraphs) and subgraphs[index].outputs for index in indexes):
        return None
    callees = [subgraphs[index] for index in indexes]
    if node.op == "WHILE":
        return _loop(callees[0], callees[1], inputs, call)
    if node.op == "IF":
        condition, *inputs = inputs
        if condition.data is not None:
            callees = [callees[0 if condition.data.item() else 1]]
    branches = [_shapes(call(callee, inputs)) for callee in callees]
    return [a if a == b else None for a, b in zip(branches[0], branches[-1], strict=True)]


def _shapes(tensors: Sequence[Tensor]) -> list[Shape | None]:
    return [None if tensor.dynamic else tensor.shape for tensor in tensors]


def _loop(
    condition: Subgraph, body: Subgraph, inputs: Sequence[Tensor], call: SubgraphCall
) -> list[Shape | None]:
    """Shapes that no iteration changes or, if the count of iterations is known, those after the last."""
    static = with_static_list_updates(body, inputs)
    carried = zip(inputs, body.inputs, body.outputs, strict=True)
    state = [x if before == after else x._replace(data=None, bounds=None) for x, before, after in carried]
    while True:
        changing = [
            position
            for position, (old, new) in enumerate(zip(_shapes(state), _shapes(call(static, state))))
            if old is not None and old != new
        ]
        if not changing:
            break
        for position in changing:
            state[position] = state[position]._replace(dynamic=True, data=None)
    steady = _shapes(state)
    return steady if steady == _shapes(inputs) else _unrolled(condition, body, inputs, call) or steady


def _unrolled(
    condition: Subgraph, body: Subgraph, state: Sequence[Tensor], call: SubgraphCall
) -> list[Shape | None]:
    """Follow a loop whose condition folds each time round, as a counter's does. Empty if it doesn't."""
    try:
        while (again := call(condition, state)[0].data) is not None:
            if not again.item():
                return _shapes(state)
            state = call(body, state)
    except ValueError:
        pass  # too long to follow
    return []
