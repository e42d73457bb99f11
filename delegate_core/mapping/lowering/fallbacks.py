"""Forms that are only worth trying after a device has refused a better one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ..builder import Builder
from ..refusal import Kind, Unsupported

T = TypeVar("T")


def or_if_refused(b: Builder, best: Callable[[], T], *others: Callable[[], T]) -> T:
    """As `b.first`, but the `others` are tried only if `best` is valid NNAPI, and the device refuses it.

    So they can rely on the checks that the operation table made of the operands.
    """
    try:
        return b.first(best)
    except Unsupported as refusal:
        if refusal.kind != Kind.UNSUPPORTED_BY_DEVICE:
            raise
    return b.first(best, *others)  # `best` fails again, which keeps its reason the one reported
