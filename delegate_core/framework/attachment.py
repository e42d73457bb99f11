"""One delegate applied to one interpreter."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from delegate_core.framework import abi
from delegate_core.framework.compatibility import check_context
from delegate_core.framework.context import Context
from delegate_core.framework.delegate import SimpleDelegate
from delegate_core.framework.kernel_node import KernelNode
from delegate_core.framework.partition import Partition
from delegate_core.framework.subgraphs import LiveModel
from delegate_core.graph.collector import collecting_rarely


class Attachment:
    """The contexts, kernels and bound memory that a delegate has in one interpreter.

    `address` is the TfLiteDelegate made for that interpreter. TFLite may drop the kernels and apply the
    delegate again, after a resize; everything else lasts until the interpreter is destroyed.
    """

    def __init__(self, delegate: SimpleDelegate, address: int, source: bytes | str) -> None:
        self.delegate, self.address = delegate, address
        self.contexts: dict[int, Context] = {}  # by address
        self.kernel_nodes: dict[int, KernelNode] = {}  # by the node's user data
        self._model = LiveModel(source)
        self._shared: dict[Any, Any] = {}
        self._partitions: dict[int, list[Partition]] = {}  # by subgraph, as last delegated
        self._bindings = dict(delegate._early_bindings)  # by subgraph and tensor
        #: Whether a callback has raised since `apply` began. A kernel's init has no status to return.
        self.failed = False
        delegate._early_bindings.clear()
        delegate._attachments.append(self)

    @collecting_rarely()
    def apply(self, address: int, registration: Any) -> int:
        """Delegate nodes of the subgraph whose TfLiteContext is at `address`."""
        self.delegate._check_open()
        check_context(address)
        context = self.contexts.get(address) or Context(address, self._model, self._shared)
        context.execution_plan = self._model.read(context._c, context.index)
        if address not in self.contexts:
            self._watch(address, context)
        self._partitions[context.index] = []
        self.failed = False
        context._delegating = True
        try:
            self.delegate.initialize(context)
            nodes = context._on_offer(self.delegate.select_nodes(context))
            c = context._c
            status = c.ReplaceNodeSubsetsWithDelegateKernels(c, registration[0], nodes, self.address)
            if self.failed:
                return abi.ERROR
            abi.check(status, "ReplaceNodeSubsetsWithDelegateKernels")
            for (subgraph, tensor), memory in self._bindings.items():
                if subgraph == context.index or not 0 <= subgraph < len(context.subgraphs()):
                    self._set_memory(subgraph, tensor, memory)
        finally:
            context._delegating = False
        return abi.OK

    @property
    def is_settled(self) -> bool:
        """Whether the nodes have been chosen."""
        return bool(self.contexts) and not any(context._delegating for context in self.contexts.values())

    def add_kernel(self, address: int, partition: Partition) -> int:
        """Make a partition's kernel and return its key."""
        context = self.contexts[address]
        kernel_node = KernelNode(self.delegate, context, partition)
        self._partitions[context.index].append(partition)
        self.kernel_nodes[id(kernel_node)] = kernel_node
        return id(kernel_node)

    def fail(self, error: BaseException) -> None:
        """Record an exception from a callback."""
        self.failed = True
        self.delegate.last_error = self.delegate._of_thread.error = error
        for context in self.contexts.values():
            context._lent.clear()

    def bind(self, subgraph: int, tensor: int, memory: Any) -> None:
        self._set_memory(subgraph, tensor, memory)
        previous = self._bindings.pop((subgraph, tensor), None)
        if memory is not None:
            self._bindings[subgraph, tensor] = memory
        if previous is not None:
            self.delegate.free_buffer_handle(previous)

    def release(self, address: int) -> None:
        """Forget a subgraph that TFLite is destroying, and with the last one everything."""
        self.contexts.pop(address)._invalidate()
        if not self.contexts:
            self.delegate._attachments.remove(self)
            self.close()

    def close(self) -> None:
        """Free the kernels, then the bindings, then the shared state, even if some of them raise."""
        with ExitStack() as cleanup:
            cleanup.callback(self._model.content.close)
            cleanup.callback(self._shared.clear)
            while self._bindings:
                cleanup.callback(self.delegate.free_buffer_handle, self._bindings.popitem()[1])
            for kernel_node in list(self.kernel_nodes.values()):
                cleanup.callback(kernel_node.close)
            for context in list(self.contexts.values()):
                for tensor in context._tensors.values():
                    tensor.memory = None

    def _watch(self, address: int, context: Context) -> None:
        """Have TFLite say when it destroys a subgraph, by giving it a buffer handle to free.

        A kernel's `free` can't tell: it is also called on a resize, and a subgraph may have no kernel.
        """
        index = context._add_blank_tensor()
        marker = context._c.tensors[index]
        marker.delegate, marker.buffer_handle = self.address, 0
        self.contexts[address] = context

    def _set_memory(self, subgraph: int, index: int, memory: Any) -> None:
        partitions = self._partitions.get(subgraph, ())
        if not any(index in part.inputs or index in part.outputs for part in partitions):
            raise ValueError(
                f"tensor {index} of subgraph {subgraph} is not an input or output of a delegated partition"
            )
        context = next(context for context in self.contexts.values() if context.index == subgraph)
        graph = context.subgraph()
        if graph.tensors[index].data is not None or graph.tensors[index].variable:
            raise ValueError(f"tensor {index} is a constant or a variable, so it can't be bound")
        if index not in context._computed:
            delegated = {node for part in partitions for node in part.nodes}
            for position, node in enumerate(graph.nodes):
                if index in node.inputs and position not in delegated:
                    raise ValueError(
                        f"tensor {index} can't be bound: node {position} ({node.op}) reads it outside the "
                        "delegate, and would not see the memory"
                    )
        tensor = context.tensor(index)
        tensor.memory = memory
        for kernel_node in list(self.kernel_nodes.values()):
            kernel_node.rebind(tensor)
