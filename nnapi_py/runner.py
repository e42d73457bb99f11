"""The two ways behind `Compilation.run`.

Small arrays are copied through a *stage*: a reusable execution with its own buffers, which is cheaper than
setting up an execution. Anything else gets a new execution on the caller's arrays, with no copy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .arrays import as_buffer, coerce
from .codes import Op
from .errors import InputError
from .execution import Execution
from .operands import has_known_shape, label
from .spec import DTYPES, MAX_OPERAND_BYTES, SCALAR_TYPES, Array, ModelSpec, Operand, Operation, Shape

if TYPE_CHECKING:
    from .compilation import Compilation

#: For each input its position, buffer, shape, dtype and label; the call; the output buffers; the execution.
#: These are plain tuples because Python unpacks them fastest.
Stage: TypeAlias = (
    "tuple[list[tuple[int, Array, Shape, Any, str]], Callable[[], int], list[Array], Execution]"
)

_MAX_STAGED_BYTES = 64 * 1024
_FIRST_GUESS_BYTES = 4096


def check_count(operands: Sequence[Operand], given: Sequence[Any], role: str) -> None:
    """Raise unless there is one buffer for each operand."""
    if len(given) != len(operands):
        raise InputError(f"the model has {len(operands)} {role}, but {len(given)} were given")


def new_stage(compilation: Compilation) -> Stage | None:
    """A stage, or None if this compilation can't use one."""
    operands = compilation.inputs + compilation.outputs
    if not compilation.runtime.reuses_executions:
        return None
    if not all(has_known_shape(operand) and operand.type in DTYPES for operand in operands):
        return None
    if sum(_byte_size(operand, operand.shape) for operand in operands) > _MAX_STAGED_BYTES:
        return None
    inputs = [np.zeros(operand.shape, DTYPES[operand.type]) for operand in compilation.inputs]
    outputs = [np.zeros(operand.shape, DTYPES[operand.type]) for operand in compilation.outputs]
    execution = compilation.bind(inputs, outputs).execution
    slots = [
        (index, buffer, buffer.shape, buffer.dtype, label("input", index, operand))
        for index, (buffer, operand) in enumerate(zip(inputs, compilation.inputs))
    ]
    return slots, execution.prepare(), outputs, execution


def run_in_place(
    compilation: Compilation, arrays: Sequence[Any], spec: ModelSpec, learned: dict[int, int]
) -> list[Array]:
    """Compute on the caller's arrays.

    Outputs of unknown shape get larger buffers until they fit. `learned` keeps those sizes for the next run.
    """
    check_count(compilation.inputs, arrays, "inputs")
    inputs = [_input(array, index, compilation.inputs[index]) for index, array in enumerate(arrays)]
    operands = compilation.outputs
    sizes = _first_sizes(spec, inputs, learned)
    while True:
        outputs = [_output(operand, sizes.get(index)) for index, operand in enumerate(operands)]
        execution, code = compilation.runtime.library.batch(partial(_attempt, compilation, inputs, outputs))
        with execution:
            if not code:
                for index in sizes:
                    shape = execution.output_shape(index)
                    outputs[index] = outputs[index][: math.prod(shape)].reshape(shape).copy()
                return outputs
            is_too_small = code == compilation.runtime.calls.api.results["OUTPUT_INSUFFICIENT_SIZE"]
            larger = _larger_sizes(execution, operands, sizes) if is_too_small else {}
            if not larger:
                raise execution.compute_error(code)
        sizes.update(larger)
        learned.update(larger)


def _attempt(
    compilation: Compilation, inputs: list[Array | None], outputs: list[Array]
) -> tuple[Execution, int]:
    """A new execution that has computed on these buffers, and its result code."""
    execution = compilation.execution()
    try:
        for index, array in enumerate(inputs):
            execution.set_input(index, array)
        for index, output in enumerate(outputs):
            execution.set_output(index, output)
        return execution, execution.prepare()()
    except BaseException:
        execution.close()
        raise


def _first_sizes(spec: ModelSpec, inputs: list[Array | None], learned: dict[int, int]) -> dict[int, int]:
    """The bytes to try for each output of unknown shape.

    Android aborts if the buffer for a loop's result is too large, so that one starts small.
    """
    unknown = {
        at: index for at, index in enumerate(spec.outputs) if not has_known_shape(spec.operands[index])
    }
    if not unknown:
        return {}
    guess = max([_FIRST_GUESS_BYTES] + [array.nbytes for array in inputs if array is not None])
    looped = {index for found in spec.operations if _has_loop(spec, found) for index in found.outputs}
    return {at: 1 if index in looped else max(guess, learned.get(at, 0)) for at, index in unknown.items()}


def _has_loop(spec: ModelSpec, operation: Operation) -> bool:
    if operation.code != Op.IF:
        return operation.code == Op.WHILE
    branches = [spec.operands[index].value for index in operation.inputs[1:3]]
    return any(_has_loop(branch, found) for branch in branches for found in branch.operations)


def _dtype(operand: Operand) -> np.dtype[Any]:
    if operand.type not in DTYPES:
        raise InputError(f"operand type {operand.type} has no numpy dtype; give it a buffer with bind()")
    return DTYPES[operand.type]


def _byte_size(operand: Operand, shape: Shape) -> int:
    return math.prod(shape) * _dtype(operand).itemsize


def _input(value: Any, index: int, operand: Operand) -> Array | None:
    name = label("input", index, operand)
    if value is None:
        return None
    if operand.type not in DTYPES:
        return as_buffer(value, name)
    has_rank = operand.shape or operand.type in SCALAR_TYPES
    shape = tuple(size or None for size in operand.shape) if has_rank else None
    return coerce(value, shape, DTYPES[operand.type], name)


def _output(operand: Operand, size: int | None) -> Array:
    dtype = _dtype(operand)
    return np.zeros(operand.shape if size is None else -(-size // dtype.itemsize), dtype)


def _larger_sizes(execution: Execution, operands: list[Operand], sizes: dict[int, int]) -> dict[int, int]:
    """The sizes that the driver says it needs, or else twice as much for those it is unsure of."""
    shapes = {index: execution.output_shape(index) for index in sizes}
    needed = {index: _byte_size(operands[index], shape) for index, shape in shapes.items()}
    if all(needed[index] <= size for index, size in sizes.items()):
        needed = {index: 2 * sizes[index] for index, shape in shapes.items() if not shape or 0 in shape}
    return {index: size for index, size in needed.items() if sizes[index] < size <= MAX_OPERAND_BYTES}
