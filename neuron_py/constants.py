"""Neuron's enumerations under their names in C, as `runtime.lib` has them."""

from __future__ import annotations

from nnapi_py.codes import MAX_COPIED_VALUE_SIZE
from nnapi_py.constants import COMMON, c_names

from . import codes


def neuron_constants() -> dict[str, int]:
    """Every constant that the open sources name."""
    own = {
        codes.Result: "",
        codes.NeuronOp: "",
        codes.NeuronOperandCode: "EXT_",
        codes.Preference: "PREFER_",
        codes.CacheFlush: "CACHE_FLUSH_",
    }
    return c_names("NEURON_", {**COMMON, **own}) | {
        "NEURON_CACHE_FLUSH_DEFAULT": 0,
        "NEURON_MAX_SIZE_OF_IMMEDIATELY_COPIED_VALUES": MAX_COPIED_VALUE_SIZE,
        "NEURON_OEM_SCALAR": 10000,
    }
