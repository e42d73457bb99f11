"""The TFLite kernel of a delegated partition: it copies between the interpreter's tensors and a program's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nnapi_py import DriverError, Memory
from nnapi_py.spec import Array, Shape

from ..framework import Context, LiveTensor, Partition, SimpleDelegateKernel, bound_array
from ..mapping.fragment import Slot
from ..mapping.refusal import Unsupported
from .deployment import Deployment

#: glibc on AMD leaves its fastest routine for a copy larger than the L2 cache, and is then a tenth slower.
_PIECE = 2**20 - 4096

#: A tensor, the program's buffer for it, their size, and the memmove to use.
_Copy = tuple[LiveTensor, Any, int, Callable[[Any, Any, int], None]]


def buffer_of(memory: Any) -> Any:
    """What was bound to a tensor, as a buffer."""
    return memory.view() if isinstance(memory, Memory) else memory


class Kernel(SimpleDelegateKernel):
    """The compilations belong to the deployment, so they outlast kernels that TFLite drops on a resize."""

    uses_bound_memory = True
    _inputs: list[_Copy]
    _outputs: list[_Copy]
    _invoke: Callable[[], object]

    def init(self, context: Context, partition: Partition) -> None:
        self._unit = context.shared[Deployment].units[context.index][partition.nodes]

    def prepare(self, context: Context) -> None:
        unit, tensor = self._unit, context.tensor

        def shape_of(index: int) -> Shape:
            return tensor(index).shape

        try:
            compiled = unit.compiled(shape_of)
        except Unsupported:
            if not unit.is_unresized(shape_of):
                raise
            # TFLite lets a caller allocate for placeholders that can't run, and resize afterwards.
            self._inputs, self._outputs, self._invoke = [], [], partial(unit.compiled, shape_of)
            return
        for index, shape in compiled.shapes.items():
            tensor(index).resize(shape)
        boundary = map(tensor, (*unit.report.inputs, *unit.report.outputs))
        given: dict[Slot, Array] = {
            live.index: bound_array(buffer_of(live.memory), live)
            for live in boundary
            if live.memory is not None
        }
        program = unit.program(compiled, unit.deployment.variables.values, given)
        ffi = unit.deployment.driver.running().ffi

        def copies(arrays: dict[Any, Array]) -> list[_Copy]:
            return [_copy(ffi, tensor(index), array) for index, array in arrays.items() if index not in given]

        self._inputs, self._outputs = copies(program.inputs), copies(program.outputs | compiled.constants)
        self._invoke = program.invoke

    def eval(self, context: Context) -> None:
        for tensor, buffer, size, move in self._inputs:
            if tensor.nbytes != size:
                raise _size_error(tensor, size)
            move(buffer, tensor.pointer, size)
        try:
            self._invoke()
        except DriverError as error:
            self._unit.deployment.driver.failed(error)
            raise
        for tensor, buffer, size, move in self._outputs:
            if tensor.nbytes != size:
                raise _size_error(tensor, size)
            move(tensor.pointer, buffer, size)


def _copy(ffi: Any, tensor: LiveTensor, array: Array) -> _Copy:
    memmove, total = ffi.memmove, array.nbytes
    pieces = [(start, min(_PIECE, total - start)) for start in range(0, total, _PIECE)]

    def move_in_pieces(destination: Any, source: Any, size: int) -> None:
        for start, length in pieces:
            memmove(destination + start, source + start, length)

    move = move_in_pieces if len(pieces) > 1 else memmove
    return tensor, ffi.from_buffer(np.ascontiguousarray(array)), total, move


def _size_error(tensor: LiveTensor, size: int) -> RuntimeError:
    return RuntimeError(f"tensor {tensor.index} has {tensor.nbytes} bytes, but was prepared with {size}")
