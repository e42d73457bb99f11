"""A ModelSpec as bytes, and as a hash."""

from __future__ import annotations

import hashlib
import json
import struct
import zlib
from typing import Any

import numpy as np

from .codes import OperandCode
from .spec import OMITTED, ChannelScales, Extension, ModelSpec, Operand, Operation

FORMAT_VERSION = 1
_MAGIC = b"NNAPISPC"
#: Magic, format version, CRC-32 of what follows, and the length of the JSON part. Array data comes last.
_HEADER = struct.Struct("<8sIIQ")
_ALIGNMENT = 16
_FLOAT32, _FLOAT16 = int(OperandCode.FLOAT32), int(OperandCode.FLOAT16)


def digest(spec: ModelSpec) -> bytes:
    """32 bytes that change with anything a driver sees, and are the same in every process.

    Operand names are left out. Weights are hashed in place.
    """
    hashed = hashlib.sha256()
    counts = len(spec.operands), len(spec.operations), len(spec.inputs), len(spec.outputs)
    exact: list[float] = [FORMAT_VERSION, spec.relaxed, *counts, *spec.inputs, *spec.outputs]
    rounded: list[float] = []  # numbers that reach a driver as float32
    for code, shape, scale, zero_point, value, channels, _ in spec.operands:
        exact += (code, zero_point, len(shape), *shape)
        rounded.append(scale)
        if value is None:
            exact.append(0)
        elif isinstance(value, np.ndarray):
            hashed.update(np.ascontiguousarray(value).data)
            exact += (1, ord(value.dtype.kind), value.itemsize, value.nbytes)
        elif value is OMITTED:
            exact.append(2)
        elif isinstance(value, bytes):
            hashed.update(value)
            exact += (3, len(value))
        elif isinstance(value, ModelSpec):
            hashed.update(digest(value))
            exact.append(4)
        elif code in (_FLOAT32, _FLOAT16):
            rounded.append(value if code == _FLOAT32 else float(np.float16(value)))
            exact.append(5)
        else:
            exact += (6, value)
        if channels is None:
            exact.append(-1)
        else:
            hashed.update(np.ascontiguousarray(channels.scales, np.float32).data)
            exact += (len(channels.scales), channels.axis)
            if channels.zero_points is not None:
                exact += (-2, *np.asarray(channels.zero_points).tolist())
    for operation, inputs, outputs in spec.operations:
        if isinstance(operation, Extension):
            exact += (-1, len(operation.name), *map(ord, operation.name), operation.code)
        else:
            exact += (0, operation)
        exact += (len(inputs), *inputs, len(outputs), *outputs)
    hashed.update(np.array(rounded, "<f4").data)
    hashed.update(struct.pack(f"<{len(exact)}dQ", *exact, len(exact)))
    return hashed.digest()


def dumps(spec: ModelSpec) -> bytes:
    """The spec, valid or not, with its weights and subgraphs."""
    writer = _Writer()
    writer.model(spec)
    text = json.dumps(writer.models, default=lambda number: number.item()).encode()
    text += b" " * (-(_HEADER.size + len(text)) % _ALIGNMENT)
    checksum = zlib.crc32(writer.data, zlib.crc32(text))
    return b"".join([_HEADER.pack(_MAGIC, FORMAT_VERSION, checksum, len(text)), text, writer.data])


def loads(data: bytes) -> ModelSpec:
    """The spec that `dumps` wrote. Its arrays are views of `data`. Raises ValueError for anything else."""
    if not data.startswith(_MAGIC):
        raise ValueError("these bytes are not a stored ModelSpec")
    if len(data) < _HEADER.size:
        raise ValueError("the stored ModelSpec is damaged: it is cut short")
    _, version, checksum, length = _HEADER.unpack_from(data)
    if version != FORMAT_VERSION:
        raise ValueError(f"the stored ModelSpec has format {version}; this release reads {FORMAT_VERSION}")
    body = memoryview(data)[_HEADER.size :]
    if zlib.crc32(body) != checksum:
        raise ValueError("the stored ModelSpec is damaged: its checksum does not match")
    models: list[ModelSpec] = []
    try:
        for entry in json.loads(bytes(body[:length])):
            models.append(_model(entry, models, body[length:]))
        return models[-1]
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"the stored ModelSpec is damaged: {error}") from error


class _Writer:
    """Collects models as JSON data, each after the subgraphs that it refers to, and their arrays."""

    def __init__(self) -> None:
        self.models: list[Any] = []
        self.data = bytearray()

    def model(self, spec: ModelSpec) -> int:
        operands = [
            operand._replace(value=self._value(operand.value), channels=self._channels(operand.channels))
            for operand in spec.operands
        ]
        self.models.append([operands, spec.operations, spec.inputs, spec.outputs, spec.relaxed])
        return len(self.models) - 1

    def _channels(self, channels: ChannelScales | None) -> Any:
        if channels is None:
            return None
        zero_points = [] if channels.zero_points is None else [np.asarray(channels.zero_points).tolist()]
        return [self._value(np.asarray(channels.scales, np.float32)), channels.axis, *zero_points]

    def _value(self, value: Any) -> Any:
        if value is OMITTED:
            return {"omitted": True}
        if isinstance(value, ModelSpec):
            return {"model": self.model(value)}
        if isinstance(value, bytes):
            return {"span": self._append(value)}
        if isinstance(value, np.ndarray):
            return {"span": self._append(value.tobytes()), "dtype": value.dtype.str, "shape": value.shape}
        return value

    def _append(self, data: bytes) -> tuple[int, int]:
        start = len(self.data)
        self.data += data
        self.data += bytes(-len(data) % _ALIGNMENT)
        return start, start + len(data)


def _model(entry: Any, models: list[ModelSpec], data: memoryview) -> ModelSpec:
    operands, operations, inputs, outputs, relaxed = entry
    spec = ModelSpec(inputs=inputs, outputs=outputs, relaxed=relaxed)
    for code, shape, scale, zero_point, value, channels, name in operands:
        zero_points = (np.array(each, np.int32) for each in (channels or ())[2:])
        scales = channels and ChannelScales(_value(channels[0], models, data), channels[1], *zero_points)
        kind: Any = Extension(*code) if isinstance(code, list) else code
        spec.add(Operand(kind, tuple(shape), scale, zero_point, _value(value, models, data), scales, name))
    for code, reads, writes in operations:
        operation = Extension(*code) if isinstance(code, list) else code
        spec.operations.append(Operation(operation, tuple(reads), tuple(writes)))
    return spec


def _value(entry: Any, models: list[ModelSpec], data: memoryview) -> Any:
    if not isinstance(entry, dict):
        return entry
    if "omitted" in entry:
        return OMITTED
    if "model" in entry:
        return models[entry["model"]]
    stored = data[slice(*entry["span"])]
    return (
        np.frombuffer(stored, entry["dtype"]).reshape(entry["shape"]) if "dtype" in entry else bytes(stored)
    )
