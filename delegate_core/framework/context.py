"""One subgraph of one interpreter, as a delegate and its kernels see it."""

from __future__ import annotations

import gc
import operator
import weakref
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from delegate_core.framework import abi
from delegate_core.framework.abi import ffi
from delegate_core.framework.delegate import DelegateClosedError
from delegate_core.framework.partition import Partition, check_node_indexes
from delegate_core.framework.tensor import LiveTensor
from delegate_core.graph.codes import C_TYPES
from delegate_core.graph.memory import read_ints
from delegate_core.graph.model import Subgraph
from nnapi_py.spec import Array

if TYPE_CHECKING:
    from delegate_core.framework.subgraphs import LiveModel
    from delegate_core.framework.weights import Weights
    from delegate_core.graph.model_file import ModelFile


class _Gone:
    """Stands in for pointers into an interpreter that has been destroyed."""

    def __getattr__(self, key: object) -> Any:
        raise DelegateClosedError("this context or tensor belongs to an interpreter that no longer exists")

    __getitem__ = __getattr__


class Context:
    """What every callback is given. It is the same object for as long as the interpreter lives."""

    def __init__(self, address: int, model: LiveModel, shared: dict[Any, Any]) -> None:
        self._c = ffi.cast("TfLiteContext *", address)
        self._model = model
        #: The subgraph's number in the model. The primary one is 0.
        self.index = model.index_of(self._c)
        #: The `model_content` or `model_path` that the interpreter was given.
        self.model_source = model.source
        #: The delegate's own state for this interpreter, common to its subgraphs and emptied at its end.
        self.shared = shared
        #: The nodes on offer, in execution order: those of `subgraph()` that no earlier delegate claimed.
        self.execution_plan: tuple[int, ...] = ()
        self._tensors: dict[int, LiveTensor] = {}
        self._lent: list[tuple[int, weakref.ref[Array]]] = []
        self._delegating = False
        self._temporaries: list[int] | None = None  # those of the kernel that is in init or prepare

    def subgraph(self) -> Subgraph:
        """The nodes and tensors as they were when the delegate was applied, numbered as in the file.

        Its weights are not copies. It has no `inputs` or `outputs`, may end in scratch tensors of TFLite's,
        and its shapes don't follow a resize: `tensor(i).shape` does.
        """
        return self._model.subgraph(self.index)

    def weights(self) -> Weights:
        """The bytes that the constants of `subgraph()` are views of: for a file, a snapshot of it."""
        return self._model.weights[self.index]

    def model_file(self) -> ModelFile:
        """The whole model as the interpreter loaded it, with its signatures, inputs and outputs."""
        return self._model.content.open()

    def subgraphs(self) -> tuple[Subgraph, ...]:
        """Every subgraph of the model. The first call must come before `prepare`."""
        if not self._model.complete:
            self._check_delegating("subgraphs")
        return self._model.subgraphs(self._c)

    def preview(self, nodes: Iterable[int]) -> list[Partition]:
        """The partitions that the interpreter would make of `nodes`. It works until `prepare`."""
        self._check_delegating("preview")
        found, count = ffi.new("TfLiteDelegateParams **"), ffi.new("int *")
        status = self._c.PreviewDelegatePartitioning(self._c, self._on_offer(nodes), found, count)
        abi.check(status, "PreviewDelegatePartitioning")
        return [read_partition(found[0][position]) for position in range(count[0])]

    def tensor(self, index: int) -> LiveTensor:
        """The tensor with its present shape and data."""
        tensor = self._tensors.get(index)
        if tensor is None:
            index = operator.index(index)
            if not 0 <= index < self._c.tensors_size:
                raise IndexError(f"there is no tensor {index}: the subgraph has {self._c.tensors_size}")
            tensor = self._tensors[index] = LiveTensor(self, index)
        return tensor

    def add_tensor(self, like: int, dtype: Any) -> LiveTensor:
        """A new scratch tensor for the calling kernel, with the shape of tensor `like` and another type.

        Call it in `init`, and resize the tensor in `prepare`. It has memory during that kernel's `eval`.
        """
        if self._temporaries is None:
            raise RuntimeError("add_tensor works only in a kernel's init or prepare")
        name = np.dtype(dtype).name
        if name not in C_TYPES:
            raise ValueError(f"TFLite has no tensors of type {name}")
        shape = self.tensor(like).shape
        tensor = self.tensor(self._add_blank_tensor())
        tensor._struct.type, tensor._struct.allocation_type = C_TYPES.index(name), abi.ARENA_RW
        tensor.resize(shape)
        self._temporaries.append(tensor.index)
        return tensor

    @cached_property
    def _computed(self) -> frozenset[int]:
        """The tensors that some node writes."""
        return frozenset(tensor for node in self.subgraph().nodes for tensor in node.outputs)

    def _add_blank_tensor(self) -> int:
        index = ffi.new("int *")
        abi.check(self._c.AddTensors(self._c, 1, index), "AddTensors")
        return index[0]

    def _on_offer(self, nodes: Iterable[int]) -> Any:
        """`nodes` as a C array, less any that another delegate has claimed."""
        chosen = set(map(operator.index, nodes))
        check_node_indexes(self.subgraph(), chosen)
        return abi.lend_ints(sorted(chosen.intersection(self.execution_plan)))

    def _check_delegating(self, method: str) -> None:
        if not self._delegating:
            raise RuntimeError(f"TFLite allows {method}() only in initialize, select_nodes and init")

    def _check_returned(self, only: int | None = None) -> None:
        """Raise if an array over TFLite's memory is still held: of any tensor, or of `only` that one."""
        lent = [(index, array) for index, array in self._lent if only in (None, index)]
        if only is None:
            self._lent.clear()
        if any(array() is not None for _, array in lent):
            gc.collect()
            for index, array in lent:
                if array() is not None:
                    raise BufferError(
                        f"an array of tensor {index} is still held, and TFLite may move or free its memory; "
                        "keep the tensor or a copy of the array instead"
                    )

    def _invalidate(self) -> None:
        """Turn every later use of the interpreter's memory into an error."""
        self._c = _Gone()
        for tensor in self._tensors.values():
            tensor._words = tensor._pointers = self._c
        self._tensors.clear()


def read_partition(params: Any) -> Partition:
    """A TfLiteDelegateParams as plain data."""
    arrays = params.nodes_to_replace, params.input_tensors, params.output_tensors
    return Partition(*map(read_ints, arrays))
