"""Runs on TFLite's own kernels the nodes of a partition that the driver does not take at some shapes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from types import MappingProxyType

import numpy as np

from nnapi_py.spec import Array

from ..graph import Graph, Node, Subgraph, Tensor, extract, write
from ..graph.extraction import boundary
from ..graph.node_checks import check_cpu_nodes
from ..mapping.fragment import Slot, Variable
from ..runtimes import make_interpreter
from .variables import STATE_OPS


class CpuStep:
    """Some nodes in an interpreter of their own, which keeps nothing from one run to the next.

    It raises what TFLite does if that can't run them either.

    subgraph: with the tensors' present shapes. Its nodes may call `callable`.
    wanted: the tensors that others read.
    variables: for each handle tensor, its variable and a tensor like the variable's value.
    arrays: has each tensor that the nodes read, and is given those that they write.
    state: has each variable's value. `reshaped` is called when a run gives one another shape.
    """

    def __init__(
        self,
        subgraph: Subgraph,
        callable: Sequence[Subgraph],
        nodes: Sequence[int],
        wanted: Collection[int],
        variables: Mapping[int, tuple[Variable, Tensor]],
        arrays: MutableMapping[Slot, Array],
        state: MutableMapping[Slot, Array],
        reshaped: Callable[[], None],
    ) -> None:
        check_cpu_nodes(subgraph, nodes)
        part, values = _with_state_passed(subgraph, nodes, variables)
        every = range(len(part.nodes))
        touched = dict.fromkeys(i for node in part.nodes for i in node.inputs + node.outputs if i >= 0)
        recurrent = [i for i in touched if part.tensors[i].variable]
        written = {i for node in part.nodes for i in node.outputs}
        inputs = boundary(part, every)[0]
        outputs = [i for i in touched if i in written and (i in wanted or i in values)] + recurrent
        model = extract(Graph((*callable, part)), every, len(callable), outputs)
        self._interpreter = make_interpreter(write(model))
        ends = model.subgraphs[0]

        def place(index: int) -> tuple[MutableMapping[Slot, Array], Slot]:
            return (state, values[index]) if index in values else (arrays, index)

        #: Each is a tensor of the interpreter, and the table and the slot in which its value is kept.
        self._inputs = [(own, *place(i)) for own, i in zip(ends.inputs, inputs)]
        self._outputs = [(own, *place(i)) for own, i in zip(ends.outputs, outputs)]
        self._recurrent = self._outputs[len(outputs) - len(recurrent) :]
        self._state, self._reshaped = state, reshaped
        self._shapes: list[tuple[int, ...]] | None = None
        if not any(part.tensors[i].dynamic for i in inputs):
            self._allocate()

    def __call__(self) -> None:
        interpreter = self._interpreter
        self._allocate()
        for own, table, slot in self._inputs + self._recurrent:
            if table[slot].size:
                interpreter.set_tensor(own, table[slot])
        interpreter.invoke()
        details = {detail["index"]: detail for detail in interpreter.get_output_details()}
        for own, table, slot in self._outputs:
            shape = tuple(details[own]["shape"].tolist())
            value = interpreter.get_tensor(own) if all(shape) else np.zeros(shape, details[own]["dtype"])
            if slot in table and table[slot].shape == shape:
                table[slot][...] = value
            else:
                table[slot] = value
                if table is self._state:
                    self._reshaped()

    def _allocate(self) -> None:
        shapes = [table[slot].shape for _, table, slot in self._inputs]
        if shapes != self._shapes:
            for (own, _, _), shape in zip(self._inputs, shapes):
                self._interpreter.resize_tensor_input(own, shape)
            self._interpreter.allocate_tensors()
            self._shapes = shapes


def _with_state_passed(
    subgraph: Subgraph, nodes: Sequence[int], variables: Mapping[int, tuple[Variable, Tensor]]
) -> tuple[Subgraph, dict[int, Variable]]:
    """A subgraph of only `nodes`, in which each variable is first assigned an input and last read out.

    The second result has the variable of each of those added inputs and outputs.
    """
    kept = [subgraph.nodes[index] for index in nodes]
    handles = sorted({node.inputs[0] for node in kept if node.op in STATE_OPS and node.inputs})
    tensors, values = list(subgraph.tensors), dict[int, Variable]()
    before, after = list[Node](), list[Node]()
    for handle in handles:
        variable, like = variables[handle]
        first, last = len(tensors), len(tensors) + 1
        tensors += like, like
        values |= {first: variable, last: variable}
        names = MappingProxyType({"container": variable.container, "shared_name": variable.name})
        before += Node("VAR_HANDLE", (), (handle,), names), Node("ASSIGN_VARIABLE", (handle, first), ())
        after.append(Node("READ_VARIABLE", (handle,), (last,)))
    kept = [node for node in kept if node.op not in ("VAR_HANDLE", "CALL_ONCE")]
    return Subgraph(tuple(tensors), (*before, *kept, *after)), values
