"""Decides which resource variables the delegate keeps.

A delegate can't reach TFLite's variables, so it takes every access to a variable, in all subgraphs, or none.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nnapi_py.spec import Array

from ..graph.model import Subgraph, Tensor
from ..mapping.fragment import Variable
from ..mapping.mapper import Owned
from ..mapping.operands import operand_of
from ..mapping.refusal import Unsupported
from ..rewrites import resolve

STATE_OPS = frozenset({"VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE"})


@dataclass
class _Uses:
    """What the model does with one variable."""

    #: The tensors read from it and assigned to it, outside initialisers.
    values: list[Tensor] = field(default_factory=list)
    subgraphs: set[int] = field(default_factory=set)
    initial: Array | None = None
    read_first: bool = False


class Variables:
    """The resource variables of one model. Either all of them are kept here, or none.

    plans_together: whether all the subgraphs that use variables can be planned before any is delegated.
    """

    def __init__(self, subgraphs: Sequence[Subgraph], level: int, *, plans_together: bool) -> None:
        self._uses: dict[Variable, _Uses] = {}
        self._handles: list[dict[int, Variable]] = []
        self.initialisers = frozenset(
            node.options["init_subgraph_index"]
            for s in subgraphs
            for node in s.nodes
            if node.op == "CALL_ONCE"
        )
        #: Why TFLite keeps the variables, if it does.
        self.reason = ""
        for index, subgraph in enumerate(subgraphs):
            self._scan(index, subgraph)
        #: The subgraphs that read or assign a variable, but for initialisers.
        self.users = {index for uses in self._uses.values() for index in uses.subgraphs}
        if len(self.users) > 1 and not plans_together:
            self.hand_back("several subgraphs use variables, and the interpreter shows only one at a time")
        for variable, uses in self._uses.items():
            self._check(repr(variable.name), uses, level)

    @property
    def initial(self) -> dict[Variable, Array]:
        """The first value of each variable that is kept here."""
        return {
            variable: np.zeros(uses.values[0].shape, uses.values[0].dtype)
            if uses.initial is None
            else uses.initial
            for variable, uses in self._uses.items()
            if uses.values and not self.reason
        }

    def hand_back(self, reason: str) -> None:
        """Leave every variable to TFLite."""
        self.reason = self.reason or reason

    def owned(self, index: int) -> Owned:
        """What the mappings of a subgraph need to know."""
        if self.reason or index >= len(self._handles):
            return Owned({}, reason=self.reason)
        handles = {}
        for handle, variable in self._handles[index].items():
            like = (self._uses[variable].values or [Tensor("float32", ())])[0]
            handles[handle] = (
                variable,
                Tensor(like.dtype, like.shape, like.scale, like.zero_point, name=like.name),
            )
        return Owned(handles, self.initialisers)

    def _scan(self, index: int, subgraph: Subgraph) -> None:
        handles: dict[int, Variable] = {}
        self._handles.append(handles)
        initialiser = index in self.initialisers
        if not initialiser and STATE_OPS.isdisjoint([node.op for node in subgraph.nodes]):
            return
        tensors: Sequence[Tensor] = subgraph.tensors
        folded: set[int] = set()
        if initialiser:
            resolved = resolve(subgraph)
            tensors, folded = resolved.tensors, resolved.folded
        for position, node in enumerate(subgraph.nodes):
            if node.op == "VAR_HANDLE" and len(node.outputs) == 1:
                variable = Variable(node.options["container"] or "", node.options["shared_name"] or "")
                handles[node.outputs[0]] = variable
                self._uses.setdefault(variable, _Uses())
            elif node.op in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
                ends = node.inputs + node.outputs
                if len(ends) != 2 or ends[0] not in handles:
                    self.hand_back("a handle is passed between subgraphs")
                    continue
                uses, value, reads = (
                    self._uses[handles[ends[0]]],
                    tensors[ends[1]],
                    node.op == "READ_VARIABLE",
                )
                if not initialiser:
                    uses.read_first |= reads and index not in uses.subgraphs
                    uses.values.append(value)
                    uses.subgraphs.add(index)
                elif reads or value.data is None:
                    self.hand_back("a first value is computed at run time")
                else:
                    uses.initial = np.array(value.data)
            elif not handles.keys().isdisjoint(node.inputs):
                self.hand_back(f"{node.op} is given a handle")
            elif initialiser and position not in folded:
                self.hand_back(f"the initialiser also runs {node.op}")

    def _check(self, name: str, uses: _Uses, level: int) -> None:
        if not uses.values:
            return
        first = uses.values[0]
        if any(value.storage != first.storage for value in uses.values):
            self.hand_back(f"{name} is used with different types, shapes or quantisation")
        elif len(self.users) > 1 and any(-1 in (value.signature or ()) for value in uses.values):
            self.hand_back(f"{name} may change its shape")
        elif first.dtype == "int64":
            self.hand_back(f"{name} is int64")
        elif uses.initial is None and uses.read_first:
            self.hand_back(f"{name} may be read before it has a value")
        elif uses.initial is not None and (uses.initial.shape, uses.initial.dtype.name) != (
            first.shape,
            first.dtype,
        ):
            self.hand_back(f"{name} starts with another shape or type")
        try:
            operand_of(first, level)
        except Unsupported as refusal:
            self.hand_back(refusal.reason)
