"""Runs a ModelSpec on the numpy kernels. It is pure Python and needs no compiled stub."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nnapi_py.spec import DTYPES, OMITTED, SCALAR_TYPES, Array, Extension, ModelSpec, Operand
from nnapi_py.table import NNAPI, Call, OperationTable, Violation

from .kernels import KERNELS, Kernel
from .kernels.control_flow import LOOP_TIMEOUT_NS, LoopTimeout
from .kernels.step import KernelCall, fits

__all__ = ["DEFAULT_LOOP_TIMEOUT_NS", "Cancelled", "Executor", "LoopTimeout", "Tamper"]

DEFAULT_LOOP_TIMEOUT_NS = 2_000_000_000

#: Takes an operation's index (None inside a subgraph), its call with every input's value, and copies of
#: its outputs. Returns the outputs to go on with.
Tamper: TypeAlias = Callable[[int | None, Call, list[Array]], Sequence[Array]]

#: Each step with its operation's index, and the operands that nothing reads after it.
_Schedule: TypeAlias = list[tuple[int, KernelCall, tuple[int, ...]]]

_CANCELLED: ContextVar[Callable[[], bool] | None] = ContextVar("cancelled")


class Cancelled(RuntimeError):
    """The caller gave up on an execution."""


class Executor:
    """A model, ready to run from any number of threads. Its constants are read in the first run.

    `kernels` adds or replaces kernels by operation code: see `stub_driver.kernels.Kernel`. With `fp16`,
    every float32 tensor has the range and precision of float16, as on a device that relaxes it.
    """

    def __init__(
        self,
        spec: ModelSpec,
        table: OperationTable = NNAPI,
        *,
        kernels: Mapping[Any, Kernel | Callable[..., Any]] | None = None,
        fp16: bool = False,
        tamper: Tamper | None = None,
    ) -> None:
        overlay = {code: k if isinstance(k, Kernel) else Kernel(k) for code, k in (kernels or {}).items()}
        self._declared = [spec.operands[index] for index in spec.inputs]
        self._main = _Program(spec, _Options(table, overlay, fp16, tamper))

    def run(
        self,
        inputs: Sequence[Array | None],
        *,
        loop_timeout_ns: int | None = None,
        cancelled: Callable[[], bool] | None = None,
    ) -> list[Array]:
        """The model's outputs, as fresh arrays. An omitted input is None, and a scalar has rank 0.

        Raises `Violation` for what Android rejects when it computes, `LoopTimeout`, and `Cancelled` once
        `cancelled`, which is asked between operations, is true.
        """
        if len(inputs) != len(self._declared):
            raise ValueError(f"the model takes {len(self._declared)} inputs, got {len(inputs)}")
        arrays = [_checked_input(at, inputs[at], operand) for at, operand in enumerate(self._declared)]

        def compute() -> list[Array]:
            LOOP_TIMEOUT_NS.set(DEFAULT_LOOP_TIMEOUT_NS if loop_timeout_ns is None else loop_timeout_ns)
            _CANCELLED.set(cancelled)
            with np.errstate(all="ignore"):
                return [np.array(output, order="C") for output in self._main(arrays)]

        return copy_context().run(compute)


@dataclass(frozen=True)
class _Options:
    table: OperationTable
    overlay: Mapping[int | Extension, Kernel]
    fp16: bool
    tamper: Tamper | None


class _Program:
    """One graph, the main one or a subgraph, as a function from input arrays to output arrays."""

    def __init__(self, spec: ModelSpec, options: _Options, path: tuple[int, ...] = ()) -> None:
        self._spec, self._options, self._path = spec, options, path
        self._order = options.table.check_finish(spec)
        self._lock = threading.Lock()
        self._prepared: tuple[list[Any], _Schedule] | None = None

    def __call__(self, inputs: Sequence[Array | float | None]) -> list[Array]:
        with self._lock:
            self._prepared = constants, schedule = self._prepared or self._prepare()
        values = constants.copy()
        for index, array in zip(self._spec.inputs, inputs):
            if isinstance(array, (int, float)):  # a scalar, as IF and WHILE get it
                array = np.array(array, DTYPES[self._spec.operands[index].type])
            values[index] = self._rounded(array)
        cancelled = _CANCELLED.get()
        hooked = self._options.fp16 or self._options.tamper
        for position, step, dead in schedule:
            if cancelled and cancelled():
                raise Cancelled(f"the execution was cancelled before operation {position}")
            try:
                step.run(values)
            except Violation as violation:
                raise self._located(violation, position) from None
            if hooked:
                self._alter(position, step, values)
            for index in dead:
                values[index] = None
        return [values[index] for index in self._spec.outputs]

    def _alter(self, position: int, step: KernelCall, values: list[Any]) -> None:
        """Tamper with a step's outputs and round them."""
        results: Sequence[Array] = [values[index] for index in step.operation.outputs]
        if self._options.tamper:
            copies = [np.array(result, order="C") for result in results]
            results = self._options.tamper(None if self._path else position, step.call(values), copies)
        for index, result in zip(step.operation.outputs, results):
            values[index] = self._rounded(result)

    def _located(self, violation: Violation, position: int) -> Violation:
        """Name the operation at fault, in the innermost graph, and the way there."""
        if violation.operation is None:
            violation.at_operation(self._spec.operands, self._spec.operations[position], position)
            violation.path = self._path
        return violation

    def _prepare(self) -> tuple[list[Any], _Schedule]:
        """The constants, with all that follows from them alone, and the steps left for each run."""
        spec, options = self._spec, self._options
        values = [self._constant(index) for index in range(len(spec.operands))]
        known = {index: values[index] for index, found in enumerate(spec.operands) if found.value is not None}
        inputs = set(spec.inputs)
        shared: dict[Hashable, Any] = {}
        steps = []
        for position in self._order:
            operation = spec.operations[position]
            kernel = options.overlay.get(operation.code) or KERNELS.get(operation.code)
            if kernel is None:
                raise NotImplementedError(f"{options.table[operation.code].name} has no kernel")
            step = KernelCall(spec, operation, options.table, kernel, known, inputs, shared)
            has_subgraph = any(isinstance(values[index], _Program) for index in operation.inputs)
            if step.variables or has_subgraph or options.tamper or operation.code in options.overlay:
                steps.append((position, step))
                continue
            try:
                step.run(values)
            except Violation as violation:
                raise self._located(violation, position) from None
            self._alter(position, step, values)
            known.update((index, values[index]) for index in operation.outputs)
        needed = set(spec.outputs)
        schedule = []
        for position, step in reversed(steps):
            dead = {*step.operation.inputs, *step.operation.outputs} - needed
            needed |= dead
            schedule.append((position, step, tuple(dead.difference(known))))
        return [value if index in needed else None for index, value in enumerate(values)], schedule[::-1]

    def _constant(self, index: int) -> Any:
        operand = self._spec.operands[index]
        value = operand.value
        if value is None or value is OMITTED:
            return None
        if isinstance(value, ModelSpec):
            return _Program(value, self._options, (*self._path, index))
        dtype = DTYPES.get(operand.type, np.dtype(np.uint8))
        array = np.frombuffer(value, dtype) if isinstance(value, bytes) else np.asarray(value, dtype)
        if operand.type in SCALAR_TYPES:
            return array.reshape(())
        if operand.type in DTYPES and operand.shape and all(operand.shape):
            array = array.reshape(operand.shape)
        return self._rounded(array)

    def _rounded(self, array: Array | None) -> Array | None:
        if self._options.fp16 and array is not None and array.dtype == np.float32 and array.ndim:
            return array.astype(np.float16).astype(np.float32)
        return array


def _checked_input(position: int, value: Array | None, operand: Operand) -> Array | None:
    if value is None:
        return None
    array = np.asarray(value)
    if operand.type not in DTYPES:
        return array
    shaped = array.size == 1 if operand.type in SCALAR_TYPES else fits(array.shape, operand.shape)
    if not shaped or array.dtype != DTYPES[operand.type]:
        expected = f"{DTYPES[operand.type]} {list(operand.shape)}"
        raise ValueError(f"input {position} must be {expected}, got {array.dtype} {list(array.shape)}")
    return array.reshape(()) if operand.type in SCALAR_TYPES else array
