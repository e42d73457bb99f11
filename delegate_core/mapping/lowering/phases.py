"""A transposed convolution from plain ones.

The results at one position within a stride, which is called a phase, are a convolution of the input with
some of the filter's taps. The phases are computed as sets of channels, and then interleaved.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import Array, Shape

from ...graph.model import Channels, Tensor
from ..builder import Builder
from . import moves
from .broadcast import broadcast_to, zeros
from .convolution import Convolution, plain
from .lookup import require_small
from .weights import with_bias, with_data
from .windows import Pair, Window

#: The most phases that each get a convolution of their own.
_MAX_PHASES = 64


class _Taps(NamedTuple):
    """Along one axis, the filter's index for each phase and tap, or -1 for none, and the input's padding."""

    indexes: Array
    margins: Pair

    @classmethod
    def of(cls, size: int, stride: int, head: int, growth: int) -> _Taps:
        before, after = (size - 1 - head) // stride, (stride - 1 + head) // stride
        indexes = np.arange(stride)[:, None] + head - stride * np.arange(-before, after + 1)
        return cls(np.where((indexes >= 0) & (indexes < size), indexes, -1), (before, after + growth))

    def each_phase(self) -> list[_Taps | None]:
        """The phases apart, with only the taps that they have. A margin below 0 cuts the input."""
        phases: list[_Taps | None] = []
        for row in self.indexes:
            places = np.flatnonzero(row >= 0).tolist() or [0]
            margins = self.margins[0] - places[0], self.margins[1] - (len(row) - 1 - places[-1])
            phases.append(_Taps(row[None, places], margins) if row.max() >= 0 else None)
        return phases


def by_phases(b: Builder, conv: Convolution, heads: Sequence[int], shape: Shape) -> Tensor:
    """The transpose of `conv`, with so many rows and columns cut from its start, and then cut to `shape`."""
    (down, across), (batches, height, width, depth) = conv.window.strides, shape
    high, wide = -(-height // down), -(-width // across)
    rows = _Taps.of(conv.weights.shape[1], down, heads[0], high - conv.x.shape[1])
    columns = _Taps.of(conv.weights.shape[2], across, heads[1], wide - conv.x.shape[2])

    def only_bias() -> Tensor:
        level = with_bias(b, zeros(b, (1, 1, 1, depth), conv.x), conv.bias, conv.activation)
        return broadcast_to(b, level, (batches, high, wide, depth))

    if conv.x.quantized or min(rows.indexes.min(), columns.indexes.min()) >= 0:
        y = _together(b, conv, rows, columns)
    else:  # zeros in place of the missing taps would spread an infinity or a NaN
        require_small(down * across, "convolutions", _MAX_PHASES)
        pairs = itertools.product(rows.each_phase(), columns.each_phase())
        parts = [_together(b, conv, row, column) if row and column else only_bias() for row, column in pairs]
        y = moves.concatenate(b, parts, 3)

    def by_transposing() -> Tensor:
        blocks = moves.permute(b, b.reshape(y, (batches * high, wide, down, across * depth)), [0, 2, 1, 3])
        return b.reshape(blocks, (batches, high * down, wide * across, depth))

    square = [lambda: b.op(Op.DEPTH_TO_SPACE, y, down)] if down == across > 1 else []
    return moves.sliced(b, b.first(*square, by_transposing), [slice(size) for size in shape])


def _together(b: Builder, conv: Convolution, rows: _Taps, columns: _Taps) -> Tensor:
    """One convolution, with a set of channels for each of these phases."""
    x, weights, bias = conv[:3]
    count = len(rows.indexes) * len(columns.indexes)
    spare = [(0, 0), (0, 1), (0, 1), (0, 0)]  # the zeros that the index -1 finds
    data = np.pad(b.value(weights, "the filter"), spare, constant_values=weights.zero_point)
    data = data[:, rows.indexes][:, :, :, columns.indexes].transpose(1, 3, 0, 2, 4, 5)
    weights = with_data(weights, data.reshape(-1, *data.shape[3:]))
    if weights.channels is not None:
        scales, zero_points = (np.tile(each, count) for each in weights.channels[:2])
        weights = weights._replace(channels=Channels(scales, zero_points))
    if bias is not None and count > 1:
        bias = with_data(bias._replace(channels=None), np.tile(b.value(bias, "the bias"), count))
    margins = []
    for axis, taps in ((1, rows), (2, columns)):
        # A convolution's own padding is from 0 to less than its filter's size.
        before, after = (min(max(margin, 0), weights.shape[axis] - 1) for margin in taps.margins)
        x = _with_margins(b, x, axis, taps.margins[0] - before, taps.margins[1] - after)
        margins.append((before, after))
    window = Window((*margins,), weights.shape[1:3])
    return plain(b, Convolution(x, weights, bias, window, conv.activation, conv.like))


def _with_margins(b: Builder, x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """`x` with zeros at the ends of an axis, or cut short where an amount is below 0."""
    amounts = [(max(before, 0), max(after, 0)) if each == axis else (0, 0) for each in range(4)]
    padded = moves.pad(b, x, amounts, zeros(b, (1,), x))
    return moves.part(b, padded, axis, max(-before, 0), after if after < 0 else None)
