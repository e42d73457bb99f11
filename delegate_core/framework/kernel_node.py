"""One delegate node of an interpreter: the life of its kernel, from init to free."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from delegate_core.framework import abi
from delegate_core.framework.context import Context
from delegate_core.framework.delegate import SimpleDelegate, SimpleDelegateKernel
from delegate_core.framework.errors import detach
from delegate_core.framework.partition import Partition
from delegate_core.framework.tensor import LiveTensor
from nnapi_py.spec import Shape

#: By the address of a TfLiteNode: the object whose `eval` runs it, its context and its KernelNode. This is
#: all that an invocation reads. TFLite prepares a node again whenever it has moved.
RUNNING: dict[int, tuple[Any, Context, KernelNode]] = {}


class KernelNode:
    """A kernel and its place in the interpreter.

    It stands in for the kernel in `RUNNING` when there is more to do than call `eval`: bound memory to copy,
    or an error to raise.
    """

    def __init__(self, delegate: SimpleDelegate, context: Context, partition: Partition) -> None:
        self.delegate, self.context, self.partition = delegate, context, partition
        tensors = context.subgraph().tensors
        self._inputs = [context.tensor(index) for index in partition.inputs if tensors[index].data is None]
        self._outputs = [context.tensor(index) for index in partition.outputs]
        self._node = 0
        self._temporaries: list[int] = []
        self._prepared_for: list[Shape] | None = None
        self._held_error: BaseException | None = None
        self._prepare_again = False
        kernel = delegate.create_kernel()
        kernel.partition = partition
        with self._preparing():
            kernel.init(context, partition)
        self._kernel = kernel

    def prepare(self, address: int, node: Any) -> None:
        """Prepare the kernel, for the TfLiteNode `node` at `address`."""
        self.delegate._check_open()
        shapes = [tensor.shape for tensor in self._inputs]
        is_repeat, self._prepared_for = shapes == self._prepared_for, None
        self._held_error, self._prepare_again = None, False
        try:
            with self._preparing():
                self._kernel.prepare(self.context)
        except BaseException as error:
            if not is_repeat:
                raise
            # TFLite repeats prepare while it applies its default delegate. It would answer a failure there
            # by removing every delegate and reporting success, so the error waits for the next invocation.
            self._held_error = detach(error)
        self._prepared_for = shapes
        if self._temporaries:
            previous, node.temporaries = node.temporaries, abi.give_ints(self._temporaries)
            abi.libc().free(previous)
        self._leave_node()
        self._node = address
        RUNNING[address] = self, self.context, self
        self._route()

    def rebind(self, tensor: LiveTensor) -> None:
        """Take note that a tensor's bound memory has changed."""
        if tensor in self._inputs or tensor in self._outputs:
            self._prepare_again |= self._kernel.uses_bound_memory
            self._route()

    def eval(self, context: Context) -> None:
        delegate, kernel = self.delegate, self._kernel
        delegate._check_open()
        error, self._held_error = self._held_error, None
        if error is not None:
            self._prepare_again = True
            raise error
        if self._prepare_again:
            kernel.prepare(context)
            self._prepare_again = False
            self._route()
        for tensor in _bound(self._inputs):
            if tensor.index in context._computed:
                delegate.copy_to_buffer_handle(tensor.memory, tensor)
            elif not kernel.uses_bound_memory:
                delegate.copy_from_buffer_handle(tensor.memory, tensor)
        kernel.eval(context)
        # TFLite could ask for this copy when it needs it, but Python's Interpreter ignores a failure there.
        copy = (
            delegate.copy_from_buffer_handle if kernel.uses_bound_memory else delegate.copy_to_buffer_handle
        )
        for tensor in _bound(self._outputs):
            copy(tensor.memory, tensor)

    def close(self) -> None:
        """Free the kernel. The node stays, and raises if it is invoked."""
        kernel, self._kernel = self._kernel, SimpleDelegateKernel()
        self._route()
        kernel.free()

    def free(self) -> None:
        """Free the kernel, as TFLite has dropped the node."""
        self._leave_node()
        self.close()

    def _route(self) -> None:
        """Point invocations straight at the kernel if there is nothing else to do."""
        detour = self.delegate.closed or self._prepare_again or self._held_error is not None
        if self._holds_node():
            direct = not (detour or _bound(self._inputs + self._outputs))
            RUNNING[self._node] = self._kernel if direct else self, self.context, self

    def _holds_node(self) -> bool:
        """False before the first prepare, and once the node has moved and another has its old address."""
        return self._node in RUNNING and RUNNING[self._node][2] is self

    def _leave_node(self) -> None:
        if self._holds_node():
            del RUNNING[self._node]

    @contextmanager
    def _preparing(self) -> Iterator[None]:
        self.context._temporaries = self._temporaries
        try:
            yield
        finally:
            self.context._temporaries = None
        self.context._check_returned()


def _bound(tensors: list[LiveTensor]) -> list[LiveTensor]:
    return [tensor for tensor in tensors if tensor.memory is not None]
