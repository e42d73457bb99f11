"""What convolutions and pools share: a window that slides over an image."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnapi_py.codes import Padding
from nnapi_py.table.windows import explicit_padding

from ...graph.model import Tensor
from ..builder import Builder
from ..refusal import Kind, Unsupported
from . import moves
from .broadcast import zeros
from .lookup import require_small

Pair = tuple[int, int]

_PADDINGS = {"SAME": Padding.SAME, "VALID": Padding.VALID}
#: The most positions in a window that are each given operations of their own.
_MAX_TAPS = 256


def padding_code(padding: str) -> Padding:
    """NNAPI's code for TFLite's padding scheme."""
    if padding not in _PADDINGS:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"the padding scheme {padding!r} is unknown")
    return _PADDINGS[padding]


class Window(NamedTuple):
    """How a window slides. Each pair is for the height and then the width."""

    #: A scheme, or the amounts before and after each axis.
    padding: Padding | tuple[Pair, ...]
    size: tuple[int, ...]
    strides: Pair = (1, 1)
    dilation: Pair = (1, 1)

    @property
    def scalars(self) -> tuple[int, ...]:
        """The padding and the strides, as an operation's inputs. NNAPI has the width first."""
        padding = self.padding
        amounts = (padding,) if isinstance(padding, Padding) else (*padding[1], *padding[0])
        return *amounts, *self.strides[::-1]

    @property
    def extents(self) -> list[int]:
        """How many elements the dilated window spans."""
        if min(*self.size, *self.strides, *self.dilation) < 1:
            raise Unsupported(
                Kind.UNSUPPORTED_OPERAND_VALUE,
                f"the size {list(self.size)}, strides {list(self.strides)} and dilation "
                f"{list(self.dilation)} are not all positive",
            )
        return [(size - 1) * step + 1 for size, step in zip(self.size, self.dilation)]

    def margins(self, x: Tensor) -> tuple[Pair, ...]:
        """The padding before and after each axis of an image."""
        if not isinstance(self.padding, Padding):
            return self.padding
        axes = zip(x.shape[1:3], self.extents, self.strides)
        return tuple(explicit_padding(size, extent, stride, self.padding) for size, extent, stride in axes)

    def steps(self, x: Tensor) -> list[int]:
        """The height and width of the result for an image."""
        axes = zip(x.shape[1:3], self.margins(x), self.extents, self.strides)
        return [max((size + sum(ends) - extent) // stride + 1, 0) for size, ends, extent, stride in axes]


def taps(b: Builder, x: Tensor, window: Window, outside: Tensor | None = None) -> list[Tensor]:
    """For each position in the window, row by row, what it sees of `x` as the window slides.

    Beyond the image it sees the one element of `outside`, or zero.
    """
    (height, width), (down, across) = window.steps(x), window.strides
    require_small(window.size[0] * window.size[1], "window positions", _MAX_TAPS)
    padded = moves.pad(b, x, [(0, 0), *window.margins(x), (0, 0)], outside or zeros(b, (1,), x))
    seen = []
    for top, left in (np.argwhere(np.ones(window.size)) * window.dilation).tolist():
        rows, columns = slice(top, top + height * down, down), slice(left, left + width * across, across)
        seen.append(moves.sliced(b, padded, [slice(None), rows, columns, slice(None)]))
    return seen
