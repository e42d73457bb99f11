"""The format of `Compilation.store`: Neuron's compiled network, and what Neuron can't be asked about it.

It is a line with the format's name and version, a SHA-256 of the rest, a line of JSON, and the network.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnapi_py import ChannelScales, DriverError, Operand

from .codes import Result

_NAME = b"nnapi-py neuron network "
_FIRST_LINE = _NAME + b"1\n"
_CHECKSUM_SIZE = 32


class RestoreError(DriverError):
    """A stored network was refused before it reached the driver: it is damaged, or from another Neuron."""

    @classmethod
    def because(cls, result: Result, reason: str) -> RestoreError:
        """The error, with the result that stands for its reason."""
        return cls("NeuronModel_restoreFromCompiledNetwork", int(result), result, reason)

    def __str__(self) -> str:
        return f"The network can't be restored: {self.explanation}"


class Stored(NamedTuple):
    """A compiled network. `version` is that of the Neuron that compiled it, or "" if that is unknown."""

    network: bytes
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    version: str = ""


def pack(stored: Stored) -> bytes:
    """The bytes to keep."""
    import hashlib
    import json

    header = [stored.version, list(map(_to_json, stored.inputs)), list(map(_to_json, stored.outputs))]
    body = json.dumps(header).encode() + b"\n" + stored.network
    return _FIRST_LINE + hashlib.sha256(body).digest() + body


def unpack(data: bytes) -> Stored:
    """What `pack` was given."""
    import hashlib
    import json

    if not data.startswith(_FIRST_LINE):
        other_format = "it is in another version of nnapi-py's format"
        not_ours = "it is not from Compilation.store(); for a bare network, give its inputs and outputs"
        raise RestoreError.because(Result.BAD_DATA, other_format if data.startswith(_NAME) else not_ours)
    start = len(_FIRST_LINE) + _CHECKSUM_SIZE
    checksum, body = data[len(_FIRST_LINE) : start], data[start:]
    if hashlib.sha256(body).digest() != checksum:
        raise RestoreError.because(Result.BAD_DATA, "it is damaged or cut short")
    header, _, network = body.partition(b"\n")
    version, inputs, outputs = json.loads(header)
    return Stored(network, list(map(_from_json, inputs)), list(map(_from_json, outputs)), version)


def _to_json(operand: Operand) -> list[Any]:
    channels = operand.channels and [np.asarray(operand.channels.scales).tolist(), operand.channels.axis]
    if channels and operand.channels and operand.channels.zero_points is not None:
        channels.append(np.asarray(operand.channels.zero_points).tolist())
    shape = [int(size) for size in operand.shape]
    return [operand.type, shape, float(operand.scale), int(operand.zero_point), channels, operand.name]


def _from_json(fields: list[Any]) -> Operand:
    code, shape, scale, zero_point, channels, name = fields
    zero_points = (np.array(each, np.int32) for each in (channels or ())[2:])
    channels = channels and ChannelScales(np.array(channels[0], np.float32), channels[1], *zero_points)
    return Operand(code, tuple(shape), scale, zero_point, None, channels, name)
