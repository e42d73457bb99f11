"""Puts a partition to the driver: finds the nodes that it refuses, and compiles it, in pieces if need be."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from nnapi_py import DriverError
from nnapi_py.codes import OperandCode

from ..mapping.fragment import Slot
from ..mapping.link import Segment
from ..mapping.refusal import Kind, Refusal
from ..mapping.target import operation_key
from .driver import Driver, Offer
from .translation import Translation

if TYPE_CHECKING:
    from nnapi_py import Compilation, Memory

#: Results that say the model is too much for the driver, and not that this is a bad moment.
_LASTING = frozenset({"OP_FAILED", "BAD_DATA", "RESOURCE_EXHAUSTED_PERSISTENT"})


class Piece(NamedTuple):
    """A segment with its compilation, which is None if it computes nothing or there is no driver."""

    segment: Segment
    compilation: Compilation | None


class Compiler:
    """Checks and compiles one partition. `wanted` are the tensors that must leave it."""

    def __init__(
        self,
        driver: Driver,
        memories: Sequence[Memory],
        translation: Translation,
        nodes: Sequence[int],
        wanted: Collection[Slot],
    ) -> None:
        self.driver, self.memories, self.translation = driver, memories, translation
        self.segment, self.wanted = translation.link(nodes, wanted), wanted
        self.pieces: list[Piece] = []
        #: The failure that made it split the partition, if one did.
        self.split_after = ""
        self._offer = Offer(driver, self.segment.spec, memories)
        self._asked = not (driver.answers and self.segment.computes)

    def check(self) -> dict[int, Refusal]:
        """The nodes that the driver says it doesn't support, if its options say to ask before compiling."""
        return {} if self.driver.check_mode == "none" else self._ask()

    def compile(self) -> dict[int, Refusal]:
        """Fill in `pieces`, or return the nodes that stand in the way."""
        refusals: dict[int, Refusal] = {}
        if not self.pieces:
            pieces = self._compile(self.segment, self._offer, self.wanted, refusals)
            self.pieces = [] if refusals else pieces
        return refusals

    def _ask(self) -> dict[int, Refusal]:
        if self._asked:
            return {}
        self._asked = True
        if self.driver.check_mode != "per_node":
            try:
                return self._unsupported(self.segment, self._offer)
            except DriverError as error:
                self.driver.failed(error)
        refusals = {}
        for index in self._computing(self.segment.nodes):
            written = [port.slot for port in self.translation.fragments[index].writes]
            try:
                refusals.update(self._unsupported(*self._part([index], written)))
            except DriverError as error:
                self.driver.failed(error)
                refusals[index] = Refusal(Kind.UNSUPPORTED_BY_DEVICE, f"the support query failed: {error}")
        return refusals

    def _unsupported(self, segment: Segment, offer: Offer) -> dict[int, Refusal]:
        flags = self.driver.supported(offer)
        if all(flags):
            return {}
        spec, relaxed = segment.spec, flags
        if not spec.relaxed and any(operand.type == OperandCode.TENSOR_FLOAT32 for operand in spec.operands):
            variant = Offer(self.driver, dataclasses.replace(spec, relaxed=True), self.memories)
            relaxed = self.driver.supported(variant)
        hopeless = {owner for owner, supported in zip(segment.owners, relaxed) if not supported}
        devices = " or ".join(self.driver.device_names) or "the driver"
        refusals: dict[int, Refusal] = {}
        for operation, owner, supported in zip(spec.operations, segment.owners, flags):
            if not supported:
                name = self.driver.target.table.name_of(operation.code)
                first = OperandCode(spec.operands[operation.inputs[0]].type).name
                reason = f"{devices} does not support {name} on {first} with these operands"
                refusal = Refusal(
                    Kind.UNSUPPORTED_BY_DEVICE, reason, "" if owner in hopeless else "allow_fp16"
                )
                ends = (
                    [spec.operands[i] for i in indexes] for indexes in (operation.inputs, operation.outputs)
                )
                self.driver.refused[operation_key(operation.code, *ends)] = refusal
                refusals.setdefault(owner, refusal)
        return refusals

    def _compile(
        self, segment: Segment, offer: Offer, wanted: Collection[Slot], refusals: dict[int, Refusal]
    ) -> list[Piece]:
        if not segment.computes or self.driver.runtime is None:
            return [Piece(segment, None)]
        failure, is_lasting = (offer.recall("failure") or b"").decode(), False
        if not failure:
            try:
                return [Piece(segment, self.driver.compile(offer))]
            except DriverError as error:
                self.driver.failed(error)
                failure, is_lasting = str(error), error.result is not None and error.result.name in _LASTING
        computing = self._computing(segment.nodes)
        if is_lasting and len(computing) > 1:
            offer.remember("failure", failure.encode())
        if unsupported := self._ask():
            refusals.update(unsupported)
            return []
        if len(computing) == 1:
            refusals[computing[0]] = Refusal(Kind.COMPILATION_FAILED, failure)
            return []

        self.split_after = self.split_after or failure
        cut = segment.nodes.index(computing[len(computing) // 2])
        head, tail = segment.nodes[:cut], segment.nodes[cut:]
        passed = {port.slot for index in tail for port in self.translation.fragments[index].reads}.union(
            wanted
        )
        return [
            *self._compile(*self._part(head, passed), passed, refusals),
            *self._compile(*self._part(tail, wanted), wanted, refusals),
        ]

    def _part(self, nodes: Sequence[int], wanted: Collection[Slot]) -> tuple[Segment, Offer]:
        segment = self.translation.link(nodes, wanted)
        return segment, Offer(self.driver, segment.spec, self.memories)

    def _computing(self, nodes: Sequence[int]) -> list[int]:
        return [index for index in nodes if self.translation.fragments[index].steps]
