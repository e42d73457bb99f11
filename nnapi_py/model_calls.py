"""The C calls that describe a model. They pass anything to the driver, and record what it accepts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import index as as_index
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from .codes import MAX_COPIED_VALUE_SIZE, OperandCode
from .errors import DriverError, InputError
from .explain import explain_model_call
from .handle import Handle
from .memory import Memory
from .operands import encode, typed
from .spec import OMITTED, ChannelScales, Extension, ModelSpec, Operand, Operation

if TYPE_CHECKING:
    from .runtime import Runtime

_FLOAT32 = np.dtype(np.float32)
_INTEGERS = frozenset((OperandCode.INT32, OperandCode.BOOL))


class ModelCalls(Handle):
    """The low level of a `Model`. Operands are their indexes."""

    def __init__(self, runtime: Runtime) -> None:
        calls = runtime.calls
        super().__init__(runtime, calls.get(f"{calls.api.prefix}Model*", "Model_create"), calls.Model_free)
        self._spec = ModelSpec()
        self.finished = False
        #: False once the driver knows something about the model that `spec` can't hold.
        self._spec_is_complete = True

    @property
    def spec(self) -> ModelSpec:
        """What has been built so far. It is a copy: changing it does not change the model."""
        if self.closed:
            raise self._closed_error()
        spec = self._spec
        return ModelSpec([*spec.operands], [*spec.operations], [*spec.inputs], [*spec.outputs], spec.relaxed)

    def operand(self, operand: SupportsIndex) -> Operand:
        """One operand of `spec`."""
        if self.closed:
            raise self._closed_error()
        return self._spec.operands[operand]

    def add_operand(self, operand: Operand) -> int:
        """Add an operand, with its per-channel scales and value if it has them, and return its index."""
        first = len(self._spec.operands)
        self._add_operands([operand._replace(shape=tuple(operand.shape))], (), {})
        return first

    def _add_operands(
        self, operands: Sequence[Operand], memories: Sequence[Memory], subgraphs: dict[int, ModelCalls]
    ) -> None:
        """Whole models come through this loop, so it makes the common calls itself."""
        calls, recorded = self._calls, self._spec.operands
        ffi, add, set_value = calls.ffi, calls.Model_addOperand, calls.Model_setOperandValue
        shared = [
            (
                ffi.cast("char*", memory.region.start - memory.lead),
                memory.lead + memory.size,
                self._hold(memory),
            )
            for memory in memories
            if memory.region
        ]
        ctype = ffi.typeof(calls.api.prefix + "OperandType*")
        tensor, sizes = ffi.new(ctype), ffi.NULL
        room = 0
        # Most operands are a few small integers, over and over: their C type and bytes, by type and value.
        scalars: dict[tuple[int, int], tuple[Any, bytes]] = {}
        kind: Any  # an OperandCode, or a vendor's Extension
        model = self.ptr
        try:
            for index, operand in enumerate(operands, len(recorded)):
                kind, shape, scale, zero_point, value, channels, _ = operand
                if (
                    not (shape or scale or zero_point or channels)
                    and kind in _INTEGERS
                    and type(value) in (int, bool)
                ):
                    if (kind, value) not in scalars:
                        data = encode(kind, value)
                        scalars[kind, value] = ffi.new(ctype, (kind,)), np.asarray(data).tobytes()
                    scalar, data = scalars[kind, value]
                    if code := add(model, scalar):
                        raise self._error("Model_addOperand", code, index, operand)
                    recorded.append(operand)
                    if code := set_value(model, index, data, len(data)):
                        raise self._error("Model_setOperandValue", code, index, len(data))
                    continue
                rank = len(shape)
                if rank > room:
                    sizes, room = ffi.new("uint32_t[]", rank), rank
                if rank:
                    sizes[0:rank] = shape
                number = self.extension_operand_type(*kind) if type(kind) is Extension else kind
                tensor[0] = (number, rank, sizes if rank else ffi.NULL, scale, zero_point)
                if code := add(model, tensor):
                    raise self._error("Model_addOperand", code, index, operand)
                recorded.append(operand)
                if channels is not None:
                    self._send_channels(index, channels)
                if type(value) is ModelSpec:
                    self._send_subgraph(index, value, memories, subgraphs)
                elif value is not None:
                    self._send_value(index, encode(kind, value), shared)
        finally:
            del model  # or a traceback would keep it alive

    def _send_value(self, index: int, data: Any, shared: Sequence[tuple[Any, int, Any]] = ()) -> None:
        """`shared` has the start, the size and the C object of each memory in which the value may lie."""
        lent = self.runtime.ffi.from_buffer(data)
        length = len(lent)
        if length > MAX_COPIED_VALUE_SIZE:
            for start, size, memory in shared:
                offset = -(start - lent)  # cffi subtracts an array from a pointer, but not the reverse
                if 0 <= offset <= size - length and offset % getattr(data, "itemsize", 1) == 0:
                    return self._send_memory(index, memory, offset, length)
        pointer = lent if length else self._calls.ffi.NULL
        if code := self._calls.Model_setOperandValue(self._pin(lent), index, pointer, length):
            raise self._error("Model_setOperandValue", code, index, length)

    def _hold(self, memory: Memory) -> Any:
        """Keep a memory for as long as the model lives, and return a pointer that owns no share of it."""
        share, ffi = self.runtime.pointer_of(memory), self._calls.ffi
        self._pin(share)
        return ffi.cast(ffi.typeof(share), share)

    def _send_memory(self, index: int, memory: Any, offset: int, length: int) -> None:
        if code := self._calls.Model_setOperandValueFromMemory(self.ptr, index, memory, offset, length):
            raise self._error("Model_setOperandValueFromMemory", code, index, length)

    def _send_channels(self, index: int, channels: ChannelScales) -> None:
        if channels.zero_points is not None and np.any(channels.zero_points):
            raise InputError(
                f"operand {index} has a zero point for each channel, which only Neuron can be told"
            )
        scales = self.runtime.ffi.from_buffer("float[]", np.ascontiguousarray(channels.scales, _FLOAT32))
        fields = [(channels.axis, len(scales), scales)]
        if code := self._calls.Model_setOperandSymmPerChannelQuantParams(self._pin(scales), index, fields):
            raise self._error("Model_setOperandSymmPerChannelQuantParams", code, index, channels)

    def _send_subgraph(
        self, index: int, spec: ModelSpec, memories: Sequence[Memory], subgraphs: dict[int, ModelCalls]
    ) -> None:
        if id(spec) not in subgraphs:
            subgraph = type(self)(self.runtime)
            subgraph._load(spec, memories, subgraphs)
            subgraphs[id(spec)] = subgraph
        lent = subgraphs[id(spec)].ptr
        self._calls("Model_setOperandValueFromModel", self._pin(lent), index, lent)

    def _load(self, spec: ModelSpec, memories: Sequence[Memory], subgraphs: dict[int, ModelCalls]) -> None:
        """Describe all of `spec` and finish. `subgraphs` are those already built, by the id of their spec."""
        try:
            self._add_operands(spec.operands, memories, subgraphs)
            self._add_operations(spec.operations)
            self.identify_inputs_and_outputs(spec.inputs, spec.outputs)
            if spec.relaxed and self._calls.has("Model_relaxComputationFloat32toFloat16"):
                self.relax()  # only a permission, so level 1 does without
            self._finish()
        except BaseException:
            subgraphs.clear()
            self.close()
            raise

    def set_operand_value(self, operand: SupportsIndex, value: Any) -> None:
        """Make an operand a constant: a number, an array, any buffer, a finished model, or `OMITTED`.

        The driver copies up to 128 bytes. A larger buffer is lent: it is kept alive, and must not change.
        """
        index = as_index(operand)
        if isinstance(value, ModelCalls):
            lent = self.runtime.pointer_of(value)
            self._calls("Model_setOperandValueFromModel", self._pin(lent), index, lent)
            self._spec_is_complete &= value._spec_is_complete
            self._record(index, value=value.spec)
        else:
            declared = self._declared(index)
            data = encode(declared.type, OMITTED if value is None else value)
            self._send_value(index, data)
            self._record(index, value=typed(declared, data))

    def set_operand_memory(
        self, operand: SupportsIndex, memory: Memory, offset: int = 0, length: int | None = None
    ) -> None:
        """Make an operand a constant whose bytes are in a memory, by default from `offset` to its end."""
        index, length = as_index(operand), memory.size - offset if length is None else length
        if not 0 <= offset <= offset + length <= memory.size:
            raise InputError(f"{length} bytes at offset {offset} do not fit in {memory.size} bytes")
        self._send_memory(index, self._hold(memory), memory.lead + offset, length)
        self._spec_is_complete &= memory.region is not None
        data = memory.view(np.uint8, length, offset) if memory.region else bytes(length)
        self._record(index, value=typed(self._declared(index), data))

    def set_channel_scales(self, operand: SupportsIndex, scales: Any, axis: int = 0) -> None:
        """Give a per-channel tensor one scale for each index along `axis`."""
        channels = ChannelScales(np.array(scales, np.float32), axis)
        self._send_channels(as_index(operand), channels)
        self._record(as_index(operand), channels=channels)

    def set_extension_data(self, operand: SupportsIndex, data: bytes) -> None:
        """Give an operand of a vendor's type its parameters."""
        data = bytes(data)
        pointer = data or self._calls.ffi.NULL
        self._calls("Model_setOperandExtensionData", self._pin(data), as_index(operand), pointer, len(data))
        self._spec_is_complete = False

    def extension_operand_type(self, extension: str, code: int) -> int:
        """The number that stands for a vendor's operand type in this model."""
        return self._calls.get("int32_t", "Model_getExtensionOperandType", self.ptr, extension.encode(), code)

    def extension_operation_type(self, extension: str, code: int) -> int:
        """The number that stands for a vendor's operation in this model."""
        return self._calls.get(
            "int32_t", "Model_getExtensionOperationType", self.ptr, extension.encode(), code
        )

    def add_operation(
        self, code: int | Extension, inputs: Iterable[SupportsIndex], outputs: Iterable[SupportsIndex]
    ) -> None:
        """Add an operation: an `Op`, or a vendor's `Extension`."""
        self._add_operations([Operation(code, tuple(map(as_index, inputs)), tuple(map(as_index, outputs)))])

    def _add_operations(self, operations: Sequence[Operation]) -> None:
        add, recorded = self._calls.Model_addOperation, self._spec.operations
        for operation in operations:
            kind, inputs, outputs = operation
            if isinstance(kind, Extension):
                kind, inputs = self._extension_in_c(kind, inputs)
            if code := add(self.ptr, kind, len(inputs), inputs, len(outputs), outputs):
                raise self._error("Model_addOperation", code, len(recorded), operation)
            recorded.append(operation)

    def _extension_in_c(self, code: Extension, inputs: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
        """The number and the inputs by which C knows a vendor's operation."""
        return self.extension_operation_type(*code), inputs

    def identify_inputs_and_outputs(
        self, inputs: Iterable[SupportsIndex], outputs: Iterable[SupportsIndex]
    ) -> None:
        """Say which operands an execution gives and receives, in order."""
        ins, outs = list(map(as_index, inputs)), list(map(as_index, outputs))
        if code := self._calls.Model_identifyInputsAndOutputs(self.ptr, len(ins), ins, len(outs), outs):
            attempt = replace(self._spec, inputs=ins, outputs=outs)
            raise self._error("Model_identifyInputsAndOutputs", code, 0, attempt)
        self._spec.inputs, self._spec.outputs = ins, outs

    def relax(self, allow: bool = True) -> None:
        """Let drivers compute float32 with the range and precision of float16."""
        self._calls("Model_relaxComputationFloat32toFloat16", self.ptr, allow)
        self._spec.relaxed = allow

    def _finish(self) -> None:
        if code := self._calls.Model_finish(self.ptr):
            raise self._error("Model_finish", code, 0, None)
        self.finished = True

    def _declared(self, index: int) -> Operand:
        """An operand as recorded, or one of no type if it was added through the raw library, or never."""
        return self._spec.operands[index] if 0 <= index < len(self._spec.operands) else Operand(-1)

    def _record(self, index: int, **changes: Any) -> None:
        if 0 <= index < len(self._spec.operands):
            self._spec.operands[index] = self._spec.operands[index]._replace(**changes)

    def _error(self, call: str, code: int, index: int, argument: Any) -> DriverError:
        if self.finished:
            return self._calls.api.error(call, code, "the model is already finished")
        if code == self._calls.api.results["BAD_STATE"]:
            return self._calls.api.error(call, code)
        explanation = explain_model_call(self.runtime, self._spec, call, index, argument)
        return self._calls.api.error(call, code, explanation)

    def close(self) -> None:
        super().close()
        self._spec = ModelSpec()
