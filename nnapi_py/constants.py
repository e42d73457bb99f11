"""The enumerations under their names in C, as `runtime.lib` has them."""

from __future__ import annotations

from typing import Any

from . import codes


def c_names(prefix: str, enumerations: dict[Any, str]) -> dict[str, int]:
    """Each member by its C name: the API's prefix, the word given for its enumeration, and its own name."""
    return {
        prefix + word + name: int(member)
        for enumeration, word in enumerations.items()
        for name, member in enumeration.__members__.items()
    }


#: The enumerations that both APIs have, with the word that C puts before their members.
COMMON: dict[Any, str] = {
    codes.OperandCode: "",
    codes.Op: "",
    codes.Activation: "FUSED_",
    codes.Padding: "PADDING_",
    codes.Preference: "PREFER_",
    codes.Priority: "PRIORITY_",
    codes.DeviceType: "DEVICE_",
}


def nnapi_constants() -> dict[str, int]:
    """Every constant of NNAPI's headers."""
    others = {
        "BYTE_SIZE_OF_CACHE_TOKEN": codes.CACHE_TOKEN_SIZE,
        "MAX_SIZE_OF_IMMEDIATELY_COPIED_VALUES": codes.MAX_COPIED_VALUE_SIZE,
        "OEM_SCALAR": 10000,
        "TENSOR_OEM_BYTE": 10001,
        "OEM_OPERATION": 10000,
        **{f"FEATURE_LEVEL_{level}": code for level, code in codes.FEATURE_LEVEL_CODES.items()},
        **{("" if "FENCED" in kind.name else "DURATION_") + kind.name: int(kind) for kind in codes.Duration},
    }
    prefix = "ANEURALNETWORKS_"
    return c_names(prefix, COMMON | {codes.Result: ""}) | {prefix + name: others[name] for name in others}
