"""How close an output must be to the expected one, by the rules of Android's CTS."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nnapi_py.codes import OperandCode
from nnapi_py.comparison import EXACT as EXACT
from nnapi_py.comparison import Margin
from nnapi_py.comparison import mismatch as mismatch
from nnapi_py.spec import Array, ModelSpec, Operand

FLOAT32 = Margin(1e-5, 5 * 2.0**-23)
FLOAT16 = Margin(5 * 2.0**-10, 5 * 2.0**-10)

_EXACT_TYPES = (
    OperandCode.TENSOR_BOOL8,
    OperandCode.BOOL,
    OperandCode.TENSOR_INT32,
    OperandCode.INT32,
    OperandCode.UINT32,
)


def allows_fp16(spec: ModelSpec) -> bool:
    """Whether the model's float32 outputs need only float16's accuracy."""
    types = (operand.type for operand in _all_operands(spec))
    return spec.relaxed or OperandCode.TENSOR_FLOAT16 in types


def tolerance_for(operand: Operand, *, fp16: bool = False, steps: int = 1) -> Margin:
    """The tolerance for an output. `fp16` comes from `allows_fp16`; `steps` is for quantised types.

    CTS lets int32 be off by one, which would pass a wrong index. Here int32 is exact.
    """
    if operand.type in (OperandCode.TENSOR_FLOAT32, OperandCode.FLOAT32):
        return FLOAT16 if fp16 else FLOAT32
    if operand.type in (OperandCode.TENSOR_FLOAT16, OperandCode.FLOAT16):
        return FLOAT16
    return EXACT if operand.type in _EXACT_TYPES else Margin(steps)


def sampling_mismatch(samples: Array, logits: Array, tolerance: float) -> str | None:
    """How the classes drawn by RANDOM_MULTINOMIAL stray from the softmax of `logits`, or None."""
    classes = logits.shape[1]
    if samples.size and not 0 <= samples.min() <= samples.max() < classes:
        return f"a sample is outside the {classes} classes"
    for batch, (drawn, row) in enumerate(zip(samples, logits.astype(np.float64))):
        weights = np.exp(row - row.max())
        shares = np.bincount(drawn, minlength=classes) / drawn.size
        found = mismatch(shares, weights / weights.sum(), Margin(tolerance))
        if found:
            return f"the classes' shares in batch {batch}: {found}"
    return None


def _all_operands(spec: ModelSpec) -> Iterator[Operand]:
    for operand in spec.operands:
        yield operand
        if isinstance(operand.value, ModelSpec):
            yield from _all_operands(operand.value)
