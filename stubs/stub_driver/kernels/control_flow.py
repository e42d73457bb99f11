"""IF and WHILE. A subgraph reaches its kernel as a function from input arrays to output arrays."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TypeAlias

from nnapi_py.codes import Op
from nnapi_py.spec import Array

from .registry import kernel

Callee: TypeAlias = Callable[[Sequence[Array]], list[Array]]

#: How long each WHILE of the current execution may take.
LOOP_TIMEOUT_NS: ContextVar[int] = ContextVar("loop_timeout_ns")


class LoopTimeout(RuntimeError):
    """A WHILE loop ran for longer than the execution allows."""


@kernel(Op.IF, stored=True)
def if_(condition: Array, then_model: Callee, else_model: Callee, xs: list[Array]) -> list[Array]:
    return then_model(xs) if condition.item() else else_model(xs)


@kernel(Op.WHILE, stored=True)
def while_(condition_model: Callee, body_model: Callee, xs: list[Array]) -> list[Array]:
    """The body's outputs replace the leading values, and the first of those are the results."""
    timeout = LOOP_TIMEOUT_NS.get()
    deadline = time.monotonic_ns() + timeout
    while condition_model(xs)[0].item():
        if time.monotonic_ns() > deadline:
            raise LoopTimeout(f"a WHILE loop did not end within its timeout of {timeout / 1e6:g} ms")
        state = body_model(xs)
        xs = state + xs[len(state) :]
    return xs
