"""The subgraphs of one interpreter: finding them from any context, and keeping what was read of them."""

from __future__ import annotations

from typing import Any

from delegate_core.framework import abi
from delegate_core.framework.abi import ffi
from delegate_core.framework.reader import read_subgraph
from delegate_core.framework.weights import ModelBytes, Weights
from delegate_core.graph.model import Subgraph

_ignore_report = ffi.callback("void(void *, void *)", lambda context, message: None)


class LiveModel:
    """What a delegate has seen of one interpreter's model. It is read while the delegate is being applied."""

    def __init__(self, source: bytes | str) -> None:
        self.source = source
        self.content = ModelBytes(source)
        self._addresses: list[int] = []
        self._read: dict[int, Subgraph] = {}
        #: For each subgraph that has been read, what its constants are views of.
        self.weights: dict[int, Weights] = {}
        #: Whether every subgraph has been read.
        self.complete = False

    def index_of(self, context: Any) -> int:
        """The number of the subgraph that a TfLiteContext belongs to."""
        address = int(ffi.cast("uintptr_t", context))
        while address not in self._addresses:
            found = _acquire(context, len(self._addresses))
            if not found:
                raise RuntimeError("TFLite applied the delegate to a subgraph that its model doesn't list")
            context.ReleaseSubgraphContext(context, len(self._addresses))
            self._addresses.append(found)
        return self._addresses.index(address)

    def read(self, context: Any, index: int) -> tuple[int, ...]:
        """Read a subgraph afresh, and return its nodes that no delegate has claimed."""
        self._read[index], self.weights[index], unclaimed = read_subgraph(context, index, self.content)
        return unclaimed

    def subgraph(self, index: int) -> Subgraph:
        return self._read[index]

    def subgraphs(self, context: Any) -> tuple[Subgraph, ...]:
        index = 0
        while not self.complete and (address := _acquire(context, index)):
            try:
                if index not in self._read:
                    self.read(ffi.cast("TfLiteContext *", address), index)
            finally:
                context.ReleaseSubgraphContext(context, index)
            index += 1
        self.complete = True
        return tuple(self._read[index] for index in range(len(self._read)))


def _acquire(context: Any, index: int) -> int:
    """The address of a subgraph's context, which the caller must release, or 0 if there is none.

    Only a failure tells how many there are. It is muted, or its text would lead the user's next error.
    """
    acquired = ffi.new("uintptr_t *")
    report = context.ReportError
    try:
        context.ReportError = ffi.cast(ffi.typeof(report), _ignore_report)
        status = context.AcquireSubgraphContext(context, index, acquired)
    finally:
        context.ReportError = report
    return acquired[0] if status == abi.OK else 0
