"""Checks that a TFLite runtime is one whose structs and `Interpreter` we know, before either is trusted."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from types import FrameType
from typing import Any

from delegate_core.framework.abi import ffi

#: Earlier releases end TfLiteContext before the calls that reach other subgraphs.
_OLDEST = {"tflite_runtime": (2, 14), "tensorflow": (2, 14)}
_CONTEXT_FUNCTIONS = (
    "GetExecutionPlan",
    "ResizeTensor",
    "ReportError",
    "AddTensors",
    "GetNodeAndRegistration",
    "ReplaceNodeSubsetsWithDelegateKernels",
    "PreviewDelegatePartitioning",
    "AcquireSubgraphContext",
    "ReleaseSubgraphContext",
)
#: The addresses in `_CONTEXT_FUNCTIONS` that have passed.
_checked: set[tuple[int, ...]] = set()


class UnsupportedRuntimeError(RuntimeError):
    """The TFLite runtime is too old for a Python delegate, or has changed in a way that we don't know."""


def changed(what: str) -> UnsupportedRuntimeError:
    """The error for a runtime in which `what` is not as we know it."""
    return UnsupportedRuntimeError(
        f"this TFLite runtime can't take a Python delegate: {what} is not as in the releases that nnapi-py "
        "knows. Upgrade nnapi-py, or install a runtime that it knows with: pip install 'nnapi-py[litert]'"
    )


def model_of_caller(frame: FrameType) -> bytes | str:
    """The `model_content` or `model_path` of the `Interpreter` constructor that is running in `frame`."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    version = getattr(sys.modules.get(package), "__version__", "")
    if package in _OLDEST and version and tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST[package]:
        raise UnsupportedRuntimeError(
            f"{package} {version} is too old for a Python delegate, which needs "
            f"{'.'.join(map(str, _OLDEST[package]))} or later. Try: pip install 'nnapi-py[litert]'"
        )
    path, content = frame.f_locals.get("model_path"), frame.f_locals.get("model_content")
    if path:
        return str(path)
    if not isinstance(content, bytes):
        raise changed("the way that its Interpreter is given a model")
    return content


def check_context(address: int) -> None:
    """Raise unless a TfLiteContext has a function of one and the same library wherever we expect one."""
    context = ffi.cast("TfLiteContext *", address)
    functions = tuple(int(ffi.cast("uintptr_t", getattr(context, name))) for name in _CONTEXT_FUNCTIONS)
    if functions not in _checked and os.name == "posix":  # Windows has no dladdr
        libraries = set(map(_library_of, functions))
        if len(libraries) != 1 or None in libraries:
            raise changed("the layout of TfLiteContext")
        _checked.add(functions)


def _library_of(address: int) -> Any:
    """Where the library that holds an address is loaded, or None."""
    info = (ctypes.c_void_p * 4)()  # a Dl_info, whose second field this is
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), info)
    return info[1]
