"""Buffers for a driver, laid out in one of several ways, with guard bytes around each."""

from __future__ import annotations

import ctypes
import enum
import mmap
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnapi_py import Compilation, Memory, Runtime
from nnapi_py.execution import Execution
from nnapi_py.spec import Array

from .case import Broken

FILL, OTHER_FILL = 0xA5, 0x5A
_GAP = 128
#: An overrun of up to a page stays within our own memory.
_TAIL = 4096
#: A multiple of every page size, and more than 16 bits can count.
FAR = 1 << 16


class Place(enum.Enum):
    """Where buffers lie. The values say so in messages."""

    ALIGNED = "aligned buffers"
    UNALIGNED = "buffers that are aligned only to their elements"
    PAGE_END = "buffers that end where readable memory does"
    PADDED = "padded buffers"
    ROOMY = "outputs with room to spare"
    SHORT = "outputs that are too short"
    MEMORY = "buffers at offsets in one shared memory"
    FAR_MEMORY = "buffers far into a memory that starts far into its file"
    MEMORIES = "a shared memory for each buffer"
    DEVICE = "the device's own memory"


class Lent(NamedTuple):
    """The bytes of a block that are lent to the driver. They begin with an array like `like`."""

    block: int
    start: int
    length: int
    like: Array | None


class Layout(NamedTuple):
    """The size of each block, and the spans of the inputs and then of the outputs."""

    place: Place
    blocks: list[int]
    spans: list[Lent]
    inputs: int

    @classmethod
    def of(
        cls, inputs: Sequence[Array | None], outputs: Sequence[Array], place: Place = Place.ALIGNED
    ) -> Layout:
        """The layout for arrays like these. An input of None is omitted."""
        layout = cls(place, [], [], len(inputs))
        end = FAR if place is Place.FAR_MEMORY else 0
        for position, array in enumerate((*inputs, *outputs)):
            length = 0 if array is None else _length(array, place, position >= len(inputs))
            if place in (Place.MEMORIES, Place.DEVICE, Place.PAGE_END):
                start = -length % mmap.PAGESIZE if place is Place.PAGE_END else 0
                layout.spans.append(Lent(position, start, length, array))
                layout.blocks.append(max(start + length, 1))
                continue
            start = end + -end % _GAP + _GAP
            if array is not None and place in (Place.UNALIGNED, Place.MEMORY, Place.FAR_MEMORY):
                start += array.itemsize * (1 + 2 * (position % 4))
            layout.spans.append(Lent(0, start, length, array))
            end = start + length
        layout.blocks[:] = layout.blocks or [end + _TAIL]
        return layout

    def parts(self, blocks: Sequence[Array]) -> list[Array]:
        """The bytes of each span."""
        return [blocks[block][start : start + length] for block, start, length, _ in self.spans]

    def views(self, blocks: Sequence[Array]) -> list[Array]:
        """The array that each span begins with, or its bytes if it has none or is too short."""
        return [
            part
            if like is None or like.nbytes > part.size
            else part[: like.nbytes].view(like.dtype).reshape(like.shape)
            for part, (*_, like) in zip(self.parts(blocks), self.spans)
        ]


def _length(array: Array, place: Place, is_output: bool) -> int:
    if place is Place.PADDED or (place is Place.ROOMY and is_output):
        return array.nbytes + -array.nbytes % 64 + 64
    if place is Place.SHORT and is_output:
        return max(array.nbytes - array.itemsize, 1)
    return max(array.nbytes, is_output)  # a length of 0 would omit an empty output


class Buffers:
    """The blocks of a layout. `inputs` are views of them. Every byte outside the spans is a guard."""

    def __init__(self, runtime: Runtime, layout: Layout, compilation: Compilation | None = None) -> None:
        self.layout, self._runtime = layout, runtime
        #: The shared memory that holds each block, if any does.
        self.memories: list[Memory] = []
        self._blocks = [self._allocate(size) for size in layout.blocks]
        self._lent = layout.parts(self._blocks)
        self.inputs = layout.views(self._blocks)[: layout.inputs]
        self._on_device = self._device_memories(compilation) if compilation else []
        self._mirrors = [runtime.remote.mirror(block) for block in self._blocks] if runtime.remote else []

    def _allocate(self, size: int) -> Array:
        place = self.layout.place
        if place is Place.PAGE_END:
            return _before_unreadable_page(size)
        if place is Place.FAR_MEMORY and not self._runtime.remote and self._runtime.backend == "nnapi":
            with self._runtime.memory(FAR + size) as whole:
                assert whole.fd is not None
                self.memories.append(self._runtime.memory_from_fd(whole.fd, size, FAR, writable=True))
                # The driver must keep a descriptor of its own, so the one that it was given may be reused.
                with open(os.devnull) as other:
                    os.dup2(other.fileno(), self.memories[-1].fd or -1, inheritable=False)
        elif place in (Place.MEMORY, Place.FAR_MEMORY, Place.MEMORIES, Place.DEVICE):
            self.memories.append(self._runtime.memory(size))
        else:
            room = np.empty(size + _GAP, np.uint8)
            return room[-room.ctypes.data % _GAP :][:size]
        return self.memories[-1].view()

    def _device_memories(self, compilation: Compilation) -> list[Memory]:
        """The blocks only stage what goes in and out of these."""
        memories = []
        for position in range(len(self._lent)):
            with self._runtime.memory_desc() as description:
                if position < self.layout.inputs:
                    description.add_input_role(compilation, position)
                else:
                    description.add_output_role(compilation, position - self.layout.inputs)
                description.finish()
                memories.append(description.allocate())
        return memories

    def write(self, inputs: Sequence[Array | None], fill: int = FILL) -> Buffers:
        """Write these inputs, and set every other byte to `fill`."""
        self._fill = fill
        for block in self._blocks:
            block[:] = fill
        for view, array in zip(self.inputs, inputs):
            if array is not None:
                view[...] = array
        self._before = [block.copy() for block in self._blocks]
        for mirror in self._mirrors:
            mirror.send()
        for staged, memory in zip(self.memories[: self.layout.inputs], self._on_device):
            staged.copy_to(memory)
        return self

    def lend(self, execution: Execution, backwards: bool = False) -> Execution:
        """Give the execution all its buffers: the first input first, or else the last output first."""
        count = self.layout.inputs
        if self.layout.place is Place.PADDED:
            execution.enable_padding()
        for position, span in list(enumerate(self.layout.spans))[:: -1 if backwards else 1]:
            buffer = self._on_device[position] if self._on_device else self._lent[position]
            if position >= count:
                execution.set_output(position - count, buffer)
            elif span.like is None:
                execution.set_input(position, None)
            else:
                is_whole = span.length == span.like.nbytes and not self._on_device  # then it shows its shape
                execution.set_input(position, self.inputs[position] if is_whole else buffer)
        return execution

    def read(self) -> Contents:
        """What the blocks hold now. A remote driver's bytes arrive only with the next trip."""
        count = self.layout.inputs
        for staged, memory in zip(self.memories[count:], self._on_device[count:]):
            memory.copy_to(staged)
        blocks = [mirror.fetch() for mirror in self._mirrors] or self._blocks
        return Contents(self.layout, self._before, blocks, self._fill)

    def close(self) -> None:
        """Free the memories."""
        for memory in (*self._on_device, *self.memories):
            memory.close()


class Contents:
    """The blocks of a layout after an execution, and as they were `before`, when filled with `fill`."""

    def __init__(self, layout: Layout, before: list[Array], blocks: list[Array], fill: int) -> None:
        self._layout, self._before, self._blocks, self._fill = layout, before, blocks, fill
        self._outputs = layout.views(blocks)[layout.inputs :]

    def check_guards(self, name: str = "input") -> None:
        """Raise if anything but the outputs has changed. `name` is what to call the other buffers."""
        for block, start, length, _ in self._layout.spans[self._layout.inputs :]:
            self._before[block][start : start + length] = self._blocks[block][start : start + length]
        for number, (now, before) in enumerate(zip(self._blocks, self._before)):
            if (changed := now != before).any():
                place = self._place(number, int(changed.argmax()), name)
                raise Broken("writes", f"it changed {changed.sum()} bytes outside the outputs, from {place}")

    def _place(self, block: int, offset: int, name: str) -> str:
        position, span = min(
            (found for found in enumerate(self._layout.spans) if found[1].block == block),
            key=lambda found: max(found[1].start - offset, offset + 1 - found[1].start - found[1].length),
        )
        count = self._layout.inputs
        label = f"{name} {position}" if position < count else f"output {position - count}"
        return f"offset {offset - span.start} of {label}, which has {span.length} bytes"

    def results(self) -> list[Array]:
        """Copies of the outputs. Any byte but 0 is a true boolean."""
        return [np.array(view.view(np.uint8) != 0 if view.dtype == bool else view) for view in self._outputs]

    def untouched(self, position: int) -> Array:
        """For each element of an output, whether it still holds the fill."""
        output = self._outputs[position].reshape(-1).view(f"u{self._outputs[position].itemsize}")
        return output == int.from_bytes(bytes([self._fill]) * output.itemsize, "little")


def _before_unreadable_page(size: int) -> Array:
    """`size` bytes, after which any access is a crash."""
    size += -size % mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
    ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + size), ctypes.c_size_t(mmap.PAGESIZE), 0)
    return pages[:size]
