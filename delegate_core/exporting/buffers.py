"""Gives each buffer of a plan its place in one arena, and its first contents."""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np

from nnapi_py.c_source import Printer, comment

from ..engine.actions import Buffer
from ..engine.arena import ALIGNMENT
from ..engine.plan import Plan
from ..engine.workspace import cleared_value
from ..mapping.conversion import encoding
from ..mapping.fragment import Variable

_FLOATS_AND_INTEGERS = "bool int8 uint8 int16 uint16 int32 uint32 int64 float16 float32 float64"
#: The types that `sources/convert.c` has, with its names for them.
CONVERTED_TYPES = {name: f"TYPE_{name.upper()}" for name in _FLOATS_AND_INTEGERS.split()}


class BufferTable:
    """The rows of the table of buffers. First contents go to the printer's weights."""

    def __init__(self, plan: Plan, printer: Printer) -> None:
        self._plan, self._printer = plan, printer
        self._numbers: dict[Hashable, int] = {}
        self.rows: list[str] = []
        self.arena_size = 0

    def of_tensor(self, subgraph: int, index: int) -> int:
        """The number of the buffer that holds a tensor."""
        tensor = self._plan.subgraphs[subgraph].subgraph.tensors[index]
        return self.number(subgraph, Buffer(index, tensor.shape, encoding(tensor)))

    def number(self, subgraph: int, buffer: Buffer) -> int:
        """The number of a buffer of a subgraph's actions. One that has not been met gets its place now."""
        key = (subgraph, buffer.slot) if isinstance(buffer.slot, int) else buffer.slot or buffer
        if key not in self._numbers:
            self._numbers[key] = len(self.rows)
            self.rows.append(self._row(subgraph, buffer))
        return self._numbers[key]

    def _row(self, subgraph: int, buffer: Buffer) -> str:
        label, first = "scratch" if buffer.data is None else "constant", buffer.data
        dtype, scale, zero_point = buffer.encoding
        if isinstance(buffer.slot, Variable):
            label, first = f"variable {buffer.slot.name}", self._plan.variables[buffer.slot]
        elif buffer.slot is not None:
            tensor = self._plan.subgraphs[subgraph].subgraph.tensors[buffer.slot]
            label = f"tensor {buffer.slot} of subgraph {subgraph}, {tensor.name}"
            first = np.full(tensor.shape, cleared_value(tensor), dtype) if tensor.variable else tensor.data
        start = "STARTS_UNSET, 0"
        if first is not None:
            raw = np.ravel(first).view(np.uint8)
            is_uniform = not raw.size or not np.ptp(raw)
            start = (
                f"STARTS_FILLED, {raw.max(initial=0)}"
                if is_uniform
                else f"STARTS_COPIED, {self._printer.store(raw.data)}u"
            )
        count, offset = math.prod(buffer.shape), self.arena_size
        size = count * dtype.itemsize
        self.arena_size += size + -size % ALIGNMENT
        kind = CONVERTED_TYPES.get(dtype.name, "TYPE_OTHER")
        fields = f"{offset}u, {size}u, {count}u, {kind}, {float(scale)!r}, {zero_point}, {start}"
        return f"{comment(f'{len(self.rows)} {label}')} {{{fields}}}"
