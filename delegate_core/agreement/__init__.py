"""What it means to agree with TFLite's CPU kernels: for a single op, and for a whole model."""

from .cpu import Runs, cpu_outputs, run_interpreter
from .float_model import without_hybrid_ops
from .inputs import INVOCATIONS, random_inputs
from .one_op import FP16, TIGHT, Tolerance, difference, magnitude_of, real_values
from .outputs import FLOAT_FLOOR, QUANTIZED_FLOOR, OutputAgreement, model_agreement, relative_error

__all__ = [
    "FLOAT_FLOOR",
    "FP16",
    "INVOCATIONS",
    "QUANTIZED_FLOOR",
    "TIGHT",
    "OutputAgreement",
    "Runs",
    "Tolerance",
    "cpu_outputs",
    "difference",
    "magnitude_of",
    "model_agreement",
    "random_inputs",
    "real_values",
    "relative_error",
    "run_interpreter",
    "without_hybrid_ops",
]
