"""Neuron's kinds of memory. Its drivers take plain pointers and dma-buf descriptors, but not memfd."""

from __future__ import annotations

import mmap
import os
import struct

import nnapi_py
from nnapi_py.android import on_android
from nnapi_py.memory import allocate, from_new_fd, map_region

DMA_HEAPS = "/dev/dma_heap"

#: Linux's `struct dma_heap_allocation_data`: length, descriptor, its flags, heap flags.
_ALLOCATION = struct.Struct("=QIIQ")
_DMA_HEAP_IOCTL_ALLOC = 0xC0184800
_READ_WRITE_CLOEXEC = 0o2000002  # Linux's numbers, which a workstation may not share


class HostMemory(nnapi_py.Memory):
    """Ordinary page-aligned memory. The driver has no object for it: `address` is that of its bytes."""

    registered = False

    def __init__(self, runtime: nnapi_py.Runtime, size: int) -> None:
        region = map_region(mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
        super().__init__(runtime, runtime.ffi.cast("void*", region.start), lambda _: None, size, region)


def device_memory(runtime: nnapi_py.Runtime, size: int, *, cacheable: bool = True) -> nnapi_py.Memory:
    """New memory that the APU uses in place: an AHardwareBuffer on Android, and a dma-buf on other Linux.

    The stub, which needs no heap, gets plain shared memory in place of a dma-buf.
    """
    remote = runtime.remote
    if remote.machine.system == "android" if remote else on_android():
        return runtime.hardware_memory(size, cacheable=cacheable)
    if runtime.is_stub:
        return remote.memories.shared(runtime, size) if remote else allocate(runtime, size)
    uncached = not (cacheable or remote) and os.path.exists(os.path.join(DMA_HEAPS, "system-uncached"))
    try:
        return dma_memory(runtime, size, "system-uncached" if uncached else "system")
    except OSError as error:
        raise nnapi_py.Error(f"a dma-buf of {size} bytes can't be had from {DMA_HEAPS}: {error}") from None


def dma_memory(runtime: nnapi_py.Runtime, size: int, heap: str) -> nnapi_py.Memory:
    """See `Runtime.dma_memory`."""
    if runtime.remote:
        request, path = _ALLOCATION.pack(size, 0, _READ_WRITE_CLOEXEC, 0), f"{DMA_HEAPS}/{heap}"
        return runtime.remote.memories.from_ioctl(
            runtime, size, path, _DMA_HEAP_IOCTL_ALLOC, request, fd_at=8
        )
    return from_new_fd(runtime, allocate_dma_buffer(size, heap), size)


def allocate_dma_buffer(size: int, heap: str) -> int:
    """A new dma-buf descriptor from one of the kernel's heaps."""
    import fcntl

    request = bytearray(_ALLOCATION.pack(size, 0, _READ_WRITE_CLOEXEC, 0))
    with open(os.path.join(DMA_HEAPS, heap), "rb", buffering=0) as device:
        fcntl.ioctl(device, _DMA_HEAP_IOCTL_ALLOC, request)
    return _ALLOCATION.unpack(request)[1]
