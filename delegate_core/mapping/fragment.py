"""What a mapping leaves: the operations of one node, not yet numbered or part of any model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from nnapi_py.spec import Extension, Operand

from ..graph.model import Tensor


class Variable(NamedTuple):
    """A resource variable, named as VAR_HANDLE names it."""

    container: str
    name: str


#: Where a value lives between nodes: a tensor of the subgraph by index, a resource variable, or nowhere.
Slot: TypeAlias = "int | Variable | None"


#: The code of a step that is no operation of the API: it gives the same values another type, or another
#: shape. No driver sees one. It cancels against another, or the host does it at a partition's edge.
CONVERT = Extension("conversion")


class Step(NamedTuple):
    """One NNAPI operation. Steps pass values by identity: the same `Operand` object is the same value."""

    code: int | Extension
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]


class Port(NamedTuple):
    """A slot, the tensor that it holds, and the value that represents it."""

    slot: Slot
    tensor: Tensor
    operand: Operand


class Fragment(NamedTuple):
    """A node's steps, the run-time values they read, and what the node's outputs and state then hold.

    A write may name a constant or a value that was read: not every node needs an operation.
    """

    steps: Sequence[Step] = ()
    reads: Sequence[Port] = ()
    writes: Sequence[Port] = ()


EMPTY = Fragment()
