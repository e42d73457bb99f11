"""Graphs of index and mask arithmetic, as converters put around attention masks and top-k heads."""

from __future__ import annotations

import math
from typing import Any

from hypothesis import strategies as st

from ...graph.model import Tensor
from ..case import Case
from .draft import Draft, Drafts

_COMPARISONS = "LESS", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL", "GREATER", "LESS_EQUAL"


class _IndexDraft(Draft):
    """A draft whose nodes work on matrices of one shape, and read the results of earlier nodes."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.size = self.integer(1, 4), self.integer(1, 4)
        self.real = self.tensor(self.pick("float32", "int8"), self.size)
        #: The matrices so far of each type, newest first.
        self.matrices: dict[str, list[Tensor]] = {}

    def matrix(self, like: Tensor) -> Tensor:
        """Mostly an earlier matrix of the type of `like`, and otherwise a new input."""
        earlier = self.matrices.setdefault(like.dtype, [])
        if not earlier or self.chance(15):
            earlier.insert(0, self.fill(self.like(like, self.size), None if like.scale else (-3, 3)))
        return self.pick(*earlier[:3])

    def other(self, x: Tensor) -> Tensor:
        """A second operand: an earlier matrix, or a constant that broadcasts."""
        if self.chance(50):
            return self.matrix(x)
        return self.fill(self.like(x, self.pick((), self.size[1:])), None if x.scale else (-3, 3), 100)

    def result(self, op: str, inputs: list[Tensor], like: Tensor) -> Tensor:
        y = self.like(like)
        self.node(op, inputs, y)
        return y

    def constant(self, values: object) -> Tensor:
        return self.indexes(values, constant=100)

    def step(self) -> Tensor:
        """Add the nodes of one step, and return the matrix that they give."""
        ints, mask = Tensor("int32", self.size), Tensor("bool", self.size)
        kind = self.pick("compare", "select", "logic", "arithmetic", "move", "reduce", "cast", "gather")
        if kind == "compare":
            x = self.matrix(self.pick(ints, ints, Tensor("float32", self.size)))
            return self.result(self.pick(*_COMPARISONS), [x, self.other(x)], mask)
        if kind == "select":
            x = self.matrix(self.pick(ints, self.real))
            return self.result("SELECT_V2", [self.matrix(mask), x, self.other(x)], x)
        if kind == "logic":
            op = self.pick("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT")
            return self.result(op, [self.matrix(mask) for _ in range(1 if op == "LOGICAL_NOT" else 2)], mask)
        if kind == "arithmetic":
            x, op = (
                self.matrix(ints),
                self.pick("ADD", "SUB", "MINIMUM", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD"),
            )
            is_free = op in ("ADD", "SUB", "MINIMUM")
            return self.result(
                op, [x, self.other(x) if is_free else self.constant(self.pick(3, 8, -2))], ints
            )
        if kind == "move":
            x = self.matrix(self.pick(ints, mask))
            turned = self.result("TRANSPOSE", [x, self.constant([1, 0])], self.like(x, self.size[::-1]))
            return self.result("RESHAPE", [turned, self.constant(self.size)], x)
        if kind == "reduce":
            inputs = [self.matrix(mask), self.constant([0])]
            row = self.result(self.pick("REDUCE_ALL", "REDUCE_ANY"), inputs, self.like(mask, self.size[1:]))
            return self.result("LOGICAL_OR", [row, self.matrix(mask)], mask)
        if kind == "cast":
            source, target = self.pick((ints, mask), (mask, ints), (mask, Tensor("float32", self.size)))
            return self.result("CAST", [self.matrix(source)], target)
        places = self.result("FLOOR_MOD", [self.matrix(ints), self.constant(math.prod(self.size))], ints)
        x = self.matrix(self.pick(self.real, ints))
        table = self.result("RESHAPE", [x, self.constant([-1])], self.like(x, (x.size,)))
        return self.result("GATHER", [table, places], x)


def index_graphs(max_steps: int = 7) -> st.SearchStrategy[Case]:
    """Chains of comparisons, logic, selections, int32 arithmetic and lookups."""

    def build(d: _IndexDraft) -> Case:
        d.invocations = 2
        for _ in range(d.integer(2, max_steps)):
            y = d.step()
            d.matrices.setdefault(y.dtype, []).insert(0, y)
        return d.case(also=[y for y in d.results if d.chance(10)])

    return Drafts(build, _IndexDraft)
