"""The magnitude of a Fourier transform. NNAPI has no complex type, so only the whole chain can be mapped."""

from __future__ import annotations

import numpy as np

from nnapi_py.codes import Activation, Op

from ...graph.model import Node, Tensor
from ..builder import Builder
from ..lowering.axes import integers
from ..lowering.lookup import require_small
from ..lowering.terms import Term
from ..lowering.weights import product
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)

#: Enough for a transform of 1024 samples.
_MAX_WEIGHTS = 2**20
_SMALLEST_UNIT = 2.0**-100


@mappings.rewrite("RFFT2D", "COMPLEX_ABS")
@mappings.rewrite("RFFT2D", "RESHAPE", "COMPLEX_ABS")
@mappings.rewrite("RFFT2D", "SQUEEZE", "COMPLEX_ABS")
def magnitude_spectrum(b: Builder, transform: Node, *rest: Node) -> Tensor:
    """A transform of single rows is two matrix products, with cosines and with sines."""
    x, lengths = map(b.tensor, transform.inputs)
    height, length = integers(b, lengths, "the transform's lengths", 2)
    if x.shape[-2:-1] != (1,) or height != 1 or length < 1 or transform.version + b.node.version > 2:
        raise Unsupported(Kind.UNSUPPORTED_OPERATOR_VARIANT, f"a transform of {height} by {length} is no row")
    if b.mapper.target.relaxed:
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, "float16 would lose the weak frequencies")
    bins, width = length // 2 + 1, x.shape[-1]
    require_small(bins * width, "weights", _MAX_WEIGHTS)
    rows = b.reshape(x, (x.size // width, width))
    angles = np.outer(np.arange(bins), np.arange(width)) % length * (2 * np.pi / length)

    def component(wave: np.ufunc) -> Term:
        weights = (wave(angles) * (np.arange(width) < length)).astype(np.float32)
        return Term(b, product(b, Op.FULLY_CONNECTED, rows, b.constant(weights), None, (Activation.NONE,)))

    # Scaled by the larger component, neither square overflows or vanishes.
    real, imaginary = component(np.cos), component(np.sin)
    unit = real.apply(Op.ABS).combine(Op.MAXIMUM, imaginary.apply(Op.ABS)).combine(Op.MAXIMUM, _SMALLEST_UNIT)
    real, imaginary = real / unit, imaginary / unit
    return ((real * real + imaginary * imaginary).apply(Op.SQRT) * unit).tensor
