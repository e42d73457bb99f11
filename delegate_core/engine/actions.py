"""What running a partition means, as plain data. `Program` carries it out, and `export` prints it as C."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nnapi_py.spec import Array, ModelSpec, Shape

from ..mapping.conversion import Encoding, encoding
from ..mapping.fragment import Port, Slot, Variable
from ..mapping.link import Segment
from .plan import PartitionPlan


@dataclass(frozen=True, eq=False)
class Buffer:
    """Room for some elements. Buffers with the same `slot` are the same memory.

    One with no slot is memory of its own: the constant `data`, or else scratch.
    """

    slot: Slot
    shape: Shape
    encoding: Encoding
    data: Array | None = None


class Convert(NamedTuple):
    """Fill one buffer from another, as `mapping.conversion` does for their encodings."""

    to: Buffer
    source: Buffer


class Execute(NamedTuple):
    """Have the driver compute a model. The buffers have the sizes and encodings of its operands."""

    spec: ModelSpec
    inputs: list[Buffer]
    outputs: list[Buffer]


def actions_of(partition: PartitionPlan) -> Iterator[Convert | Execute]:
    """For each segment: conversions in, the execution, conversions and copies out, and then new state."""
    for segment in partition.segments:
        yield from _segment_actions(segment)


def _segment_actions(segment: Segment) -> Iterator[Convert | Execute]:
    # New values of state go to spare buffers first, since the driver and the copies read the old ones.
    written = [*segment.outputs, *(port for port, _ in segment.copies)]
    targets = {port.slot: _home(port._replace(slot=None) if _is_state(port) else port) for port in written}

    inputs = [_for_driver(port, _home(port)) for port in segment.inputs]
    for port, buffer in zip(segment.inputs, inputs):
        if _is_converted(port):
            yield Convert(buffer, _home(port))
    outputs = [_for_driver(port, targets[port.slot]) for port in segment.outputs]
    if segment.computes:
        yield Execute(segment.spec, inputs, outputs)

    results = {id(port): buffer for port, buffer in zip(segment.outputs, outputs)}
    for port, source in (*((port, port) for port in segment.outputs if _is_converted(port)), *segment.copies):
        yield Convert(targets[port.slot], results.get(id(source)) or _home(source))
    for port in filter(_is_state, written):
        yield Convert(_home(port), targets[port.slot])


def _home(port: Port) -> Buffer:
    """Where a port's value is kept between segments."""
    tensor = port.tensor
    return Buffer(port.slot, tensor.shape, encoding(tensor), tensor.data if port.slot is None else None)


def _for_driver(port: Port, home: Buffer) -> Buffer:
    """What the driver is given for a port: its home, unless the elements are converted."""
    return Buffer(None, port.operand.shape, encoding(port.operand)) if _is_converted(port) else home


def _is_converted(port: Port) -> bool:
    return encoding(port.tensor) != encoding(port.operand)


def _is_state(port: Port) -> bool:
    return port.tensor.variable or isinstance(port.slot, Variable)
