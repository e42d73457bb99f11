"""Any function of an 8-bit tensor, in 8 bits: a line with bends, as two matrix products.

The first product gives each element's distance past each bend, or 0 before it, which is exact. The second
adds those up, each times the change of slope at its bend. The line is fitted so that it rounds to
the right result for each of the 256 inputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnapi_py.codes import Activation
from nnapi_py.spec import Array

from ...graph.model import Tensor
from ..builder import Builder
from ..refusal import Kind, Unsupported
from .lookup import require_small
from .matrices import multiplied
from .quantization import BYTES, from_lowest, in_steps

#: Slopes are whole multiples of one of these. Fine ones suit smooth functions, and coarse ones steep ones.
_UNITS = (1 / 64, 1 / 4)
_LARGEST_WEIGHT = 127
#: The most elements between the two products.
_MAX_DISTANCES = 2**26


class Line(NamedTuple):
    """`unit * (start + sum(change * max(position - bend, 0)))`, for positions from 0 to 255."""

    unit: float
    start: int
    bends: list[int]
    changes: list[int]


def piecewise(b: Builder, function: Callable[[Array], Array], x: Tensor, like: Tensor) -> Tensor:
    """`function` of the real values of `x`, rounded to the nearest step of `like`."""
    if x.dtype not in BYTES or x.dtype != like.dtype or not (x.scale and like.scale):
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, f"{x.dtype} to {like.dtype} is not within 8 bits")
    steps = np.arange(256) + np.iinfo(x.dtype).min
    with np.errstate(all="ignore"):
        real = (steps - x.zero_point).astype(np.float32) * np.float32(x.scale)
        wanted = function(real.astype(np.float64)) / like.scale + like.zero_point - steps[0]
    if np.isnan(wanted).any():
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"some values of {x.name!r} have no result")
    unit, start, bends, changes = _best_line(np.rint(wanted.clip(0, 255)).tobytes())
    require_small(x.size * len(bends), "intermediate values", _MAX_DISTANCES)

    # Twice the distance is halved, since early drivers rescale only by factors below 1.
    twos = in_steps(b, np.full((len(bends), 1), 2), 0.5 / x.scale, x.dtype)
    offsets = b.constant(2 * (x.zero_point - steps[bends]).astype(np.int32))
    distances = multiplied(b, x, twos, offsets, Activation.RELU, from_lowest(x.dtype, 1.0))
    slopes = in_steps(b, np.array([changes]), unit * like.scale, x.dtype)
    offset = b.constant(np.array([start + round((steps[0] - like.zero_point) / unit)], np.int32))
    return b.reshape(multiplied(b, distances, slopes, offset, Activation.NONE, like), x.shape)


@lru_cache(maxsize=256)
def _best_line(wanted: bytes) -> Line:
    """The line with the fewest bends for 256 float64 results from 0 to 255."""
    return min((_line(np.frombuffer(wanted), unit) for unit in _UNITS), key=lambda line: len(line.bends))


def _line(wanted: Array, unit: float) -> Line:
    """Each piece goes on for as long as some slope keeps it rounding to the `wanted` whole numbers."""
    # The line keeps clear of the ties. A rescaling rounds twice, and the first time may go up by a unit.
    low, high = wanted - 0.5 + unit, wanted + 0.5 - 2 * unit
    low, high = np.where(low < 0, -np.inf, low) / unit, np.where(high > 255, np.inf, high) / unit
    line = Line(unit, round(wanted[0] / unit), [], [])
    position, value, slope = 0, line.start, 0
    while position < 255:
        runs = np.arange(1, 256 - position)
        least = np.maximum.accumulate(np.ceil((low[position + 1 :] - value) / runs))
        most = np.minimum.accumulate(np.floor((high[position + 1 :] - value) / runs))
        run = int(np.count_nonzero(least <= most))
        aim = round((wanted[position + run] / unit - value) / run)
        change = int(min(max(aim, least[run - 1]), most[run - 1])) - slope
        count = math.ceil(abs(change) / _LARGEST_WEIGHT)  # a sharp bend takes several weights
        line.bends.extend([position] * count)
        line.changes.extend((change + share) // count for share in range(count))
        slope += change
        position, value = position + run, value + slope * run
    return line if line.bends else line._replace(bends=[0], changes=[0])
