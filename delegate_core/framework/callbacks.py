"""The C functions that TFLite calls. One set serves every delegate, and none is ever freed.

TFLite can call `free` very late: a tensor view or a garbage cycle keeps its interpreter alive, even into
Python's exit. So no struct, name or function that it was given goes away, and the objects behind them stay in
the registries here until it lets go.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import warnings
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import Any

from delegate_core.framework import abi, errors
from delegate_core.framework.abi import ffi
from delegate_core.framework.attachment import Attachment
from delegate_core.framework.context import read_partition
from delegate_core.framework.delegate import DelegateFlags, SimpleDelegate
from delegate_core.framework.kernel_node import RUNNING

#: By the address of the TfLiteDelegate. The delegate holds each attachment, and so does `_APPLIED`.
_ATTACHMENTS: weakref.WeakValueDictionary[int, Attachment] = weakref.WeakValueDictionary()
#: Those whose interpreter has yet to be destroyed.
_APPLIED: set[Attachment] = set()
#: By a node's user data.
_OWNERS: dict[int, Attachment] = {}


def attach(delegate: SimpleDelegate, source: bytes | str) -> int:
    """The address of a fresh TfLiteDelegate, which tells its interpreter from all others."""
    if delegate.flags == DelegateFlags.REQUIRE_PROPAGATED_SHAPES:
        raise ValueError("the flag REQUIRE_PROPAGATED_SHAPES needs ALLOW_DYNAMIC_TENSORS beside it")
    address = abi.allocate(ffi.sizeof("TfLiteDelegate"))
    struct = ffi.cast("TfLiteDelegate *", address)
    struct.Prepare, struct.FreeBufferHandle, struct.flags = _apply, _release, delegate.flags
    _ATTACHMENTS[address] = Attachment(delegate, address, source)
    return address


def _immortal(value: Any) -> Any:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def _callback(signature: str, **on_failure: Any) -> Callable[[Any], Any]:
    return lambda function: _immortal(ffi.callback(signature, function, **on_failure))


@functools.cache
def _registration(name: str) -> Any:
    registration = ffi.new("TfLiteRegistration *")
    registration.init, registration.free = _init, _free
    registration.prepare, registration.invoke = _prepare, _invoke
    registration.custom_name = _immortal(ffi.new("char[]", name.encode("ascii", "backslashreplace")))
    registration.version = 1
    return registration


def _reporting(signature: str, failure: int, owner: Callable[[int], Attachment]) -> Callable[[Any], Any]:
    """Make a callback that returns `failure` after any exception, which it keeps and reports.

    `owner` finds the attachment from the second argument. cffi's `onerror` does the catching: a `try` would
    miss a Ctrl-C that came while TFLite was running, since Python raises that before the first statement.
    """

    def on_error(kind: Any, error: BaseException, trace: TracebackType) -> None:
        frame = trace.tb_frame
        context, key = (frame.f_locals[name] for name in frame.f_code.co_varnames[:2])
        attachment = owner(key)
        attachment.fail(errors.detach(error.with_traceback(trace)))
        errors.report(ffi.cast("TfLiteContext *", context), errors.describe(attachment.delegate.name, error))

    return _callback(signature, error=failure, onerror=on_error)


def _owner_of_params(params: int) -> Attachment:
    return _ATTACHMENTS[ffi.cast("TfLiteDelegateParams *", params).delegate]


def _owner_of_node(node: int) -> Attachment:
    return _ATTACHMENTS[ffi.cast("TfLiteNode *", node).delegate]


@_reporting("int(uintptr_t, uintptr_t)", abi.ERROR, _ATTACHMENTS.__getitem__)
def _apply(context: int, delegate: int) -> int:
    attachment = _ATTACHMENTS[delegate]
    try:
        return attachment.apply(context, _registration(attachment.delegate.name))
    finally:
        if attachment.contexts:
            _APPLIED.add(attachment)


@_reporting("uintptr_t(uintptr_t, uintptr_t, size_t)", 0, _owner_of_params)
def _init(context: int, params: int, length: int) -> int:
    attachment = _owner_of_params(params)
    if attachment.failed:
        return 0
    key = attachment.add_kernel(context, read_partition(ffi.cast("TfLiteDelegateParams *", params)))
    _OWNERS[key] = attachment
    return key


@_reporting("int(uintptr_t, uintptr_t)", abi.ERROR, _owner_of_node)
def _prepare(context: int, node: int) -> int:
    struct = ffi.cast("TfLiteNode *", node)
    _OWNERS[struct.user_data].kernel_nodes[struct.user_data].prepare(node, struct)
    return abi.OK


@_reporting("int(uintptr_t, uintptr_t)", abi.ERROR, _owner_of_node)
def _invoke(address: int, node: int) -> int:
    kernel, context, _ = RUNNING[node]
    kernel.eval(context)
    if context._lent:
        context._check_returned()
    return 0


# Once Python is exiting, this module's names may be gone: the two below then use only their defaults.


@_callback("void(uintptr_t, uintptr_t)")
def _free(context: int, key: int, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
    if not exiting() and key in _OWNERS:
        attachment = _OWNERS.pop(key)
        _clean_up(attachment.delegate, attachment.kernel_nodes.pop(key).free)


@_callback("void(uintptr_t, uintptr_t, int *)")
def _release(
    context: int, delegate: int, handle: Any, exiting: Callable[[], bool] = sys.is_finalizing
) -> None:
    if not exiting() and delegate in _ATTACHMENTS and context in _ATTACHMENTS[delegate].contexts:
        attachment = _ATTACHMENTS[delegate]
        if len(attachment.contexts) == 1:
            _APPLIED.discard(attachment)
        _clean_up(attachment.delegate, lambda: attachment.release(context))


def _clean_up(delegate: SimpleDelegate, step: Callable[[], None]) -> None:
    """Run a step of teardown, where there is no caller to raise to: an exception becomes a warning."""
    try:
        step()
    except BaseException as error:
        delegate.last_error = errors.detach(error)
        warnings.warn(f"while freeing {errors.describe(delegate.name, error)}", RuntimeWarning, stacklevel=1)
