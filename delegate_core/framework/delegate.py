"""The two classes that a delegate's author extends."""

from __future__ import annotations

import enum
import sys
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from delegate_core.framework.compatibility import model_of_caller
from delegate_core.framework.partition import GraphPartitionHelper, Partition

if TYPE_CHECKING:
    from delegate_core.framework.attachment import Attachment
    from delegate_core.framework.context import Context
    from delegate_core.framework.tensor import LiveTensor
    from delegate_core.graph.model import Node
    from nnapi_py.spec import Array

_Delegate = TypeVar("_Delegate", bound="SimpleDelegate")
_LIMITS = "max_delegated_partitions", "min_nodes_per_partition"


class DelegateClosedError(RuntimeError):
    """A delegate, or something that it handed out, was used after its end."""


class DelegateFlags(enum.IntFlag):
    """What a delegate tells TFLite about shapes."""

    #: Shapes are fixed. TFLite refuses a graph with dynamic tensors, and delegates anew after a resize.
    NONE = 0
    #: Shapes can change, and each kernel's `prepare` sets those of its outputs.
    ALLOW_DYNAMIC_TENSORS = 1
    #: With the above: TFLite's CPU kernels set every shape before `prepare`, so each node needs one.
    REQUIRE_PROPAGATED_SHAPES = 2


class SimpleDelegateKernel:
    """Runs one partition. `self.eval` may be set to any callable that takes the context."""

    #: The nodes, inputs and outputs, as TFLite worked them out. It is set before `init`.
    partition: Partition

    #: Whether `eval` itself reads and writes the `memory` of bound tensors, in place of their own data.
    #: If so, `prepare` is called again after each change of binding.
    uses_bound_memory = False

    def init(self, context: Context, partition: Partition) -> None:
        """Do what doesn't depend on shapes. Called once."""

    def prepare(self, context: Context) -> None:
        """Resize the outputs to suit the inputs. Called before the first `eval` and after each resize."""

    def eval(self, context: Context) -> None:
        """Compute the outputs. Tensors can be at other addresses than in the last call."""
        raise NotImplementedError(f"{type(self).__name__} must define eval(context)")

    def free(self) -> None:
        """Release what the kernel holds. Called once after a successful `init`, by TFLite or by `close`."""


class SimpleDelegate:
    """A TFLite delegate. Pass it to a stock `Interpreter` in `experimental_delegates`, or to several.

    Define `is_node_supported` and `create_kernel`. Of the partitions with at least `min_nodes_per_partition`
    nodes, the `max_delegated_partitions` largest are taken; 0 means no limit.
    """

    flags = DelegateFlags.ALLOW_DYNAMIC_TENSORS
    max_delegated_partitions = 0
    min_nodes_per_partition = 0
    closed = False

    #: The latest exception from any callback. The interpreter raises a RuntimeError with its message.
    last_error: BaseException | None = None

    def __init__(self, *, max_delegated_partitions: int = 0, min_nodes_per_partition: int = 0) -> None:
        for option, value in zip(_LIMITS, (max_delegated_partitions, min_nodes_per_partition)):
            if value != 0:  # a subclass may have set its own
                setattr(self, option, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _LIMITS and (not isinstance(value, int | np.integer) or value < 0):
            raise ValueError(f"{name} must be a whole number, with 0 for no limit; got {value!r}")
        is_change = name in (*_LIMITS, "flags") and value != getattr(self, name)
        if is_change and self._attachments and all(each.is_settled for each in self._attachments):
            raise AttributeError(
                f"{name} counts when an interpreter is made, and one already uses this delegate: "
                "set it before that, or make a new delegate"
            )
        super().__setattr__(name, value)

    @cached_property
    def name(self) -> str:
        """What TFLite calls the delegate's nodes in errors and profiles. A subclass may assign its own."""
        return type(self).__name__

    def initialize(self, context: Context) -> None:
        """Called for each subgraph, before its nodes are selected."""

    def is_node_supported(self, node: Node, context: Context) -> bool | str:
        """Whether a kernel can run `node`: True, False, or as text the reason why not."""
        raise NotImplementedError(f"{type(self).__name__} must define is_node_supported or select_nodes")

    def select_nodes(self, context: Context) -> Iterable[int]:
        """The indexes of the nodes to take from one subgraph. Override it to plan them all at once.

        Any that an earlier delegate has claimed stay with that delegate.
        """
        helper = GraphPartitionHelper(context, lambda node: self.is_node_supported(node, context))
        return helper.nodes_of_largest_partitions(self.max_delegated_partitions, self.min_nodes_per_partition)

    def create_kernel(self) -> SimpleDelegateKernel:
        """A new kernel, for one partition."""
        raise NotImplementedError(f"{type(self).__name__} must define create_kernel")

    def bind(self, tensor: int, memory: Any, *, subgraph: int = 0) -> None:
        """Keep a partition's input or output in `memory`, or with None stop doing so.

        A bound input of the model is read from `memory` in each invocation, and a bound output is written to
        it as well as to the tensor. This applies to the latest interpreter or, if there is none, to the next.
        """
        self._check_open()
        if self._attachments:
            self._attachments[-1].bind(subgraph, tensor, memory)
            return
        previous = self._early_bindings.pop((subgraph, tensor), None)
        if memory is not None:
            self._early_bindings[subgraph, tensor] = memory
        if previous is not None:
            self.free_buffer_handle(previous)

    def copy_from_buffer_handle(self, memory: Any, tensor: LiveTensor) -> None:
        """Fill `tensor` from the memory bound to it. By default `memory` is any contiguous buffer."""
        tensor.array[...] = bound_array(memory, tensor)

    def copy_to_buffer_handle(self, memory: Any, tensor: LiveTensor) -> None:
        """Fill the memory bound to `tensor` from it."""
        bound_array(memory, tensor)[...] = tensor.array

    def free_buffer_handle(self, memory: Any) -> None:
        """Called once for each binding, when it is replaced or its interpreter or delegate ends."""

    def take_error(self) -> BaseException | None:
        """Give up the latest exception from a callback in this thread, to raise it.

        Other threads' errors are left to them. Kept here, its traceback would keep the interpreter alive.
        """
        error = vars(self._of_thread).pop("error", None)
        if self.last_error is error:
            self.last_error = None
        return error

    def close(self) -> None:
        """Free every kernel and binding now. Interpreters that use the delegate then raise on `invoke`."""
        self.closed = True
        with ExitStack() as cleanup:
            while self._early_bindings:
                cleanup.callback(self.free_buffer_handle, self._early_bindings.popitem()[1])
            for attachment in list(self._attachments):
                cleanup.callback(attachment.close)

    def __enter__(self: _Delegate) -> _Delegate:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # These are made on demand, so that a subclass needn't call __init__.
    @cached_property
    def _attachments(self) -> list[Attachment]:
        return []

    @cached_property
    def _early_bindings(self) -> dict[tuple[int, int], Any]:
        return {}

    @property
    def _of_thread(self) -> threading.local:
        return vars(self).get("_locals") or vars(self).setdefault("_locals", threading.local())

    def _check_open(self) -> None:
        if self.closed:
            raise DelegateClosedError(f"the delegate {self.name} was used after close()")

    def _get_native_delegate_pointer(self) -> int:
        """What `Interpreter` calls, once, for the address of a TfLiteDelegate."""
        from delegate_core.framework.callbacks import attach

        self._check_open()
        # Weights are views of the model, and only the calling constructor knows where that came from.
        return attach(self, model_of_caller(sys._getframe(1)))


def bound_array(memory: Any, tensor: LiveTensor) -> Array:
    """The start of a contiguous buffer, as an array of the tensor's type and shape. It is not a copy."""
    if isinstance(memory, np.ndarray) and memory.dtype not in (tensor.dtype, np.uint8):
        raise TypeError(f"tensor {tensor.index} is {tensor.dtype}, but its bound memory is {memory.dtype}")
    data = np.frombuffer(memory, np.uint8)
    if data.size < tensor.nbytes:
        raise ValueError(
            f"tensor {tensor.index} needs {tensor.nbytes} bytes, but its bound memory has {data.size}"
        )
    return data[: tensor.nbytes].view(tensor.dtype).reshape(tensor.shape)
