"""The TFLite kernel of a delegated partition: it copies between the interpreter's tensors and a program's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from nnapi_py import DriverError, Memory
from nnapi_py.spec import Array

from ..framework import Context, LiveTensor, Partition, SimpleDelegateKernel, bound_array
from ..mapping.fragment import Slot
from .executable import Executable
from .plan import SubgraphPlan

#: A tensor, the program's buffer for it, and their size.
_Copy = tuple[LiveTensor, Any, int]


def buffer_of(memory: Any) -> Any:
    """What was bound to a tensor, as a buffer."""
    return memory.view() if isinstance(memory, Memory) else memory


class Kernel(SimpleDelegateKernel):
    """The compilations belong to the executable, so they outlast kernels that TFLite drops on a resize."""

    uses_bound_memory = True

    def init(self, context: Context, partition: Partition) -> None:
        self._executable: Executable = context.shared[Executable]
        self._region = self._executable.region(context.index, partition)
        self._memmove = self._executable.driver.running().ffi.memmove
        #: The executable's epoch when the kernel was last ready to run.
        self._epoch = -1
        #: The plan and the epoch of the present program, unless it uses bound memory.
        self._reusable: tuple[SubgraphPlan, int] | None = None

    def prepare(self, context: Context) -> None:
        plan = self._plan(context)
        for index in self.partition.outputs:
            if plan.subgraph.tensors[index].dtype == "resource":  # a handle of a variable that we keep
                context.tensor(index).mark_unused()
        # TFLite lets a caller allocate for placeholders that can't run, and resize afterwards.
        is_placeholder = self._region.is_unresized(lambda index: context.tensor(index).shape)
        if not (plan.refusals and is_placeholder and not self._executable.state):
            self._bind(context, plan)

    def eval(self, context: Context) -> None:
        if self._epoch != self._executable.epoch:
            self._bind(context, self._plan(context))
        memmove = self._memmove
        for tensor, buffer, size in self._inputs:
            if tensor.nbytes != size:
                raise _size_error(tensor, size)
            memmove(buffer, tensor.pointer, size)
        try:
            self._invoke()
        except DriverError as error:
            self._executable.driver.failed(error)
            raise
        for tensor, buffer, size in self._outputs:
            if tensor.nbytes != size:
                raise _size_error(tensor, size)
            memmove(tensor.pointer, buffer, size)
        for tensor in self._dynamic:
            tensor.resize(self._arrays[tensor.index].shape)
            tensor.array[...] = self._arrays[tensor.index]

    def _plan(self, context: Context) -> SubgraphPlan:
        """The plan for the present shapes. The outputs get theirs from it."""
        self._epoch = -1
        plan = self._executable.plan(self._region, lambda index: context.tensor(index).shape)
        for index in plan.values_written(self.partition.outputs):
            if not (tensor := plan.subgraph.tensors[index]).dynamic:
                context.tensor(index).resize(tensor.shape)
        return plan

    def _bind(self, context: Context, plan: SubgraphPlan) -> None:
        executable, tensors = self._executable, plan.subgraph.tensors
        inputs = [*map(context.tensor, plan.values_read(self.partition.inputs))]
        outputs = [*map(context.tensor, plan.values_written(self.partition.outputs))]
        static = [live for live in outputs if not tensors[live.index].dynamic]
        given: dict[Slot, Array] = {
            live.index: bound_array(buffer_of(live.memory), live)
            for live in inputs + static
            if live.memory is not None
        }
        if given or self._reusable != (plan, executable.epoch):
            self._reusable, self._arrays = None, dict(given)
            self._invoke = executable.bind(self._region, plan, self._arrays, foreign=bool(given)).invoke
            recurrent = [live for live in inputs if tensors[live.index].variable]
            self._inputs, self._outputs = self._copies(inputs), self._copies(static + recurrent)
            self._reusable = None if given else (plan, executable.epoch)
        self._dynamic = [live for live in outputs if tensors[live.index].dynamic]
        for tensor in self._dynamic:
            tensor.mark_dynamic()
        self._epoch = executable.epoch

    def _copies(self, tensors: Iterable[LiveTensor]) -> list[_Copy]:
        ffi = self._executable.driver.running().ffi
        pairs = ((live, self._arrays[live.index]) for live in tensors if live.memory is None)
        return [(live, ffi.from_buffer(array), array.nbytes) for live, array in pairs if array.size]


def _size_error(tensor: LiveTensor, size: int) -> RuntimeError:
    return RuntimeError(f"tensor {tensor.index} has {tensor.nbytes} bytes, but was prepared with {size}")
