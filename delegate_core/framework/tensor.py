"""A tensor inside a running interpreter."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from delegate_core.framework import abi
from delegate_core.framework.abi import ffi
from delegate_core.graph.codes import NUMPY_TYPES
from delegate_core.graph.memory import read_ints
from nnapi_py.spec import Array, Shape

if TYPE_CHECKING:
    from delegate_core.framework.context import Context


class LiveTensor:
    """One tensor as it is now. Keep the object as long as you like, but read its address in each `eval`.

    TFLite moves both a tensor's data and its table of tensors, so each property starts from the context.
    """

    __slots__ = ("_bytes", "_context", "_data", "_pointers", "_words", "index", "memory")

    def __init__(self, context: Context, index: int) -> None:
        self._context = context
        self.index = index
        #: What `SimpleDelegate.bind` has bound to the tensor, or None.
        self.memory: Any = None
        table = ffi.addressof(context._c, "tensors")
        self._words = ffi.cast("uintptr_t **", table)
        self._pointers = ffi.cast("char ***", table)
        start, word = index * ffi.sizeof("TfLiteTensor"), ffi.sizeof("uintptr_t")
        self._data = (start + ffi.offsetof("TfLiteTensor", "data")) // word
        self._bytes = (start + ffi.offsetof("TfLiteTensor", "bytes")) // word

    @property
    def address(self) -> int:
        """Where the data is, or 0 before it is allocated."""
        return self._words[0][self._data]

    @property
    def pointer(self) -> Any:
        """`address` as a cffi `char *`, ready for `ffi.memmove`."""
        return self._pointers[0][self._data]

    @property
    def nbytes(self) -> int:
        return self._words[0][self._bytes]

    @property
    def shape(self) -> Shape:
        return read_ints(self._struct.dims)

    @property
    def dtype(self) -> str:
        return abi.type_name(self._struct.type)

    @property
    def dynamic(self) -> bool:
        """Whether the tensor gets its shape and memory during invocation."""
        return self._struct.allocation_type == abi.DYNAMIC

    @property
    def array(self) -> Array:
        """The data, not copied. A constant is read-only, and a type that numpy lacks comes as flat bytes.

        The memory is TFLite's, so a kernel that still holds the array when its method returns is an error.
        """
        struct = self._struct
        if struct.allocation_type == abi.MMAP_RO:
            constant = self._context.subgraph().tensors[self.index].data
            if constant is not None:
                return constant
        if struct.bytes and not struct.data:
            raise RuntimeError(
                f"tensor {self.index} has no memory yet: it gets it after prepare, or if dynamic from resize"
            )
        memory = np.frombuffer(ffi.buffer(self.pointer, struct.bytes), np.uint8)
        self._context._lent.append((self.index, weakref.ref(memory)))
        dtype = NUMPY_TYPES.get(self.dtype)
        return memory if dtype is None else memory.view(dtype).reshape(self.shape)

    def resize(self, shape: Iterable[int]) -> None:
        """Set the shape: in `prepare`, or for a dynamic tensor in `eval` too. The data is lost."""
        shape = tuple(map(operator.index, shape))
        if min(shape, default=0) < 0:
            raise ValueError(f"tensor {self.index} can't have the negative shape {shape}")
        if self.dynamic:
            self._context._check_returned(self.index)
        elif shape == self.shape and self._struct.dims:
            return
        else:
            self._check_preparing(f"be resized from {self.shape} to {shape}")
        c = self._context._c
        abi.check(c.ResizeTensor(c, c.tensors + self.index, abi.give_ints(shape)), "ResizeTensor")

    def mark_dynamic(self) -> None:
        """Say, in `prepare`, that the shape depends on values. Each `eval` then calls `resize` first."""
        if self.dynamic:
            return
        self._check_preparing("be made dynamic")
        struct = self._struct
        if struct.allocation_type != abi.ARENA_RW:
            raise ValueError(f"tensor {self.index} is a constant or a variable, so it can't be made dynamic")
        struct.allocation_type, struct.data = abi.DYNAMIC, 0

    def mark_unused(self) -> None:
        """Say, in `prepare`, that a dynamic output never gets a value, so that no node waits for it."""
        self._check_preparing("be marked as unused")
        if self.dynamic and not self.address:
            self._struct.allocation_type = abi.ARENA_RW

    @property
    def _struct(self) -> Any:
        return self._context._c.tensors[self.index]

    def _check_preparing(self, change: str) -> None:
        if self._context._temporaries is None:
            raise RuntimeError(
                f"tensor {self.index} can {change} only in prepare; call mark_dynamic there to resize in eval"
            )
