"""Neuron's operations: NNAPI's, and those of its own whose use the open sources show.

Those sources are LiteRT's MediaTek compiler, ONNX Runtime's NeuroPilot provider and the TFLite delegates
of MediaTek and ChromeOS. Whether a chip takes an operation is for its library to say.
"""

from __future__ import annotations

import struct
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from nnapi_py.codes import Op, OperandCode
from nnapi_py.spec import Extension, Operand, Shape
from nnapi_py.table import (
    NNAPI,
    REQUIRED,
    Call,
    Definition,
    Kind,
    OperationTable,
    Signature,
    rule,
    scalar,
    tensor,
)
from nnapi_py.table.parameters import BOOL, F16, F32, FLOAT, I8, I32, MAIN, PER_CHANNEL, SYMM16, U8, Parameter

from .codes import NeuronOp, NeuronOperandCode

#: Several operations share this code. Their last input, of the type `NAME_OPERAND`, says which is meant.
GENERAL_OPERATION = Extension("com.mediatek.general_operation", 0)
NAME_OPERAND = Extension(GENERAL_OPERATION.name, 0x100)

#: Neuron's operand types that mean the same as one of NNAPI's. A bias's scales follow from the filter's.
#: Four-bit values take a byte each. The zero points of an asymmetric per-channel type go with its scales.
EQUIVALENT_TYPES: dict[int, int] = {
    NeuronOperandCode.TENSOR_INT32_SYMM_PER_CHANNEL: I32,
    NeuronOperandCode.TENSOR_QUANT4_SYMM: I8,
    NeuronOperandCode.TENSOR_QUANT4_ASYMM_SIGNED: I8,
    NeuronOperandCode.TENSOR_QUANT8_ASYMM_SIGNED_PER_CHANNEL: PER_CHANNEL,
}

#: Operations to which LiteRT's compiler passes int16 tensors, as TENSOR_QUANT16_SYMM. It passes them to
#: curves such as TANH too, but there TFLite's results come from tables that no source says Neuron shares.
SIXTEEN_BIT_OPERATIONS = frozenset(
    Op[name]
    for name in """
        ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEQUANTIZE FULLY_CONNECTED
        MAXIMUM MAX_POOL_2D MEAN MINIMUM MUL PAD PRELU QUANTIZE REDUCE_MAX RELU RESHAPE
        RESIZE_NEAREST_NEIGHBOR SLICE SPLIT STRIDED_SLICE SUB TRANSPOSE""".split()  # noqa: SIM905
)

_STRING_HEADER = struct.Struct("<B6sI")


def general(name: str) -> Extension:
    """The code that the table and a ModelSpec use for the general operation of this name."""
    return Extension(f"{GENERAL_OPERATION.name}/{name}")


def general_name(code: int | Extension) -> str | None:
    """The name that `general` was given, or None for any other code."""
    extension, _, name = code.name.partition("/") if isinstance(code, Extension) else ("", "", "")
    return name if name and extension == GENERAL_OPERATION.name else None


def pack_name(name: str) -> bytes:
    """The value of a `NAME_OPERAND`: a type word and the name, each after its length, and unused bytes."""
    text = name.encode()
    return (_STRING_HEADER.pack(6, b"string", len(text)) + text).ljust(len(text) + 22, b"\0")


def unpack_name(data: bytes) -> str | None:
    """The name in the value of a `NAME_OPERAND`, or None if it has another form."""
    header, text = data[: _STRING_HEADER.size], data[_STRING_HEADER.size :]
    if not text or not header.startswith(b"\x06string"):
        return None
    return text[: _STRING_HEADER.unpack(header)[2]].decode(errors="replace")


SQUARED_DIFFERENCE = general("MTKEXT_SQUARED_DIFFERENCE")
RMS_NORMALIZATION = general("MTKEXT_RMS_NORMALIZATION")
RSQRT = general("MTKEXT_RSQRT")
REQUANTIZE = general("requantizemtk")
UNPACK = general("unpackmtk")
REVERSE = general("reversemtk")
MIRROR_PAD = general("mirrorpadmtk")
DETECTION = general("detectionpostprocessingmtk")

#: The modes of `MIRROR_PAD`. They are TFLite's own numbers, and not NNAPI's.
MIRROR_MODES = {"REFLECT": 1, "SYMMETRIC": 2}


@rule()
def normalizes_last_axis(call: Call) -> None:
    """The axis is the last one, and gamma and beta have its size."""
    if call.ints("axes") != [len(call.x.shape) - 1]:
        raise call.broken("axes", Kind.VALUE, f"is {call.ints('axes')}; it must be the last axis")
    for name in ("gamma", "beta"):
        if call[name].shape[0] != call.x.shape[-1]:
            raise call.broken(name, Kind.SHAPE, f"has {call[name].shape[0]} elements, not {call.x.shape[-1]}")


def _widened(base: Definition, signatures: Sequence[Signature], types: Mapping[int, int]) -> Definition:
    """One of NNAPI's operations, which Neuron's clients use with more types or other quantisation."""
    options: dict[str, Any] = {
        "takes_empty": base.takes_empty,
        "missing": base.missing,
        "summary": base.summary,
        "like": base.like,
        "level": base.level,
        "driver_level": base.driver_level,
    }
    return Definition(base.code, signatures, types, base.shape, base.rules, **options)


def _in_sixteen_bits(base: Definition) -> Definition:
    """An operation that also takes int16, with 8-bit weights, an int32 bias and any scale for its result."""

    def widened(parameter: Parameter) -> Parameter:
        types: Any = parameter.types
        if (base.code, parameter.name) == (Op.QUANTIZE, "y"):
            return parameter._replace(types=(*types, SYMM16))
        added: Any = {"weights": (I8, PER_CHANNEL), "filter": (I8, PER_CHANNEL), "bias": I32}.get(
            parameter.name
        )
        if added:
            return parameter._replace(types={**({None: MAIN} if types is MAIN else types), SYMM16: added})
        return parameter

    signatures = [
        form._replace(inputs=[*map(widened, form.inputs)], outputs=[*map(widened, form.outputs)])
        for form in base.signatures
    ]
    return _widened(base, signatures, {**base.types, SYMM16: 1})


def _unpacked(call: Call) -> list[Operand]:
    return [call.x._replace(value=None)] * call.x.shape[_unpacked_axis(call)]


def _unpacked_axis(call: Call) -> int:
    axis, rank = call.known("axis"), len(call.x.shape)
    if not -rank <= axis < rank:
        raise call.broken("axis", Kind.VALUE, f"is {axis}, and x has rank {rank}")
    return axis % rank


def _unpacked_shapes(call: Call) -> list[Shape]:
    axis, shape = _unpacked_axis(call), call.x.shape
    if len(call.outputs) != shape[axis]:
        raise call.broken(
            "x", Kind.SHAPE, f"has {shape[axis]} slices, and there are {len(call.outputs)} outputs"
        )
    return [(*shape[:axis], *shape[axis + 1 :]) or (1,)] * len(call.outputs)


def _mirrored_shape(call: Call) -> list[Shape]:
    amounts, shape, edge = call.ints("paddings"), call.x.shape, call.known("mode") == MIRROR_MODES["REFLECT"]
    pairs = list(zip(amounts[::2], amounts[1::2]))
    if len(amounts) != 2 * len(shape) or any(min(p) < 0 or max(p) > n - edge for p, n in zip(pairs, shape)):
        raise call.broken("paddings", Kind.VALUE, f"is {amounts}, which can't mirror {list(shape)}")
    return [tuple(size + sum(pair) for size, pair in zip(shape, pairs))]


@rule()
def reverses_its_axes(call: Call) -> None:
    """Each axis is one of x's, and is listed once."""
    axes, rank = call.ints("axes"), len(call.x.shape)
    if len({axis % rank for axis in axes if -rank <= axis < rank}) != len(axes):
        raise call.broken("axes", Kind.VALUE, f"is {axes}, and x has rank {rank}")


def _detection_shapes(call: Call) -> list[Shape]:
    scores, boxes, anchors = call.scores.shape, call.boxes.shape, call.anchors.shape
    if any((scores[0] != 1, boxes[0] != 1, scores[1] != boxes[1], scores[2] < 2, boxes[2] < 4)):
        raise call.broken(
            "scores", Kind.SHAPE, f"is {list(scores)}, which doesn't suit boxes of {list(boxes)}"
        )
    if anchors[0] != boxes[1] or anchors[1] != 4:
        raise call.broken("anchors", Kind.SHAPE, f"is {list(anchors)}, not [{boxes[1]}, 4]")
    rows = call.known("max_detections") * call.known("max_classes")
    return [(1, rows), (1, rows, 4), (1, rows), (1,)]


def _moves() -> Iterator[Definition]:
    """The general operations that stand for TFLite's UNPACK, REVERSE_V2 and MIRROR_PAD."""
    x, y = tensor("x"), tensor("y", quantization="x")
    types = dict.fromkeys((F32, F16, I32, U8, I8, SYMM16), 1)
    yield Definition(
        UNPACK,
        [Signature([x, scalar("axis")], [y._replace(name="ys", variadic=True)])],
        types,
        _unpacked_shapes,
        like=_unpacked,
        name="MTK_UNPACK",
        summary="The slices of x along an axis, without that axis",
    )
    yield Definition(
        REVERSE,
        [Signature([x, tensor("axes", I32, rank=1)], [y])],
        types,
        rules=[reverses_its_axes],
        name="MTK_REVERSE",
        summary="x backwards along some axes",
    )
    yield Definition(
        MIRROR_PAD,
        [Signature([x, tensor("paddings", I32, rank=2), scalar("mode", bounds=(1, 2))], [y])],
        types,
        _mirrored_shape,
        name="MTK_MIRROR_PAD",
        summary="x padded with its mirror image: mode 1 leaves out the edge, and mode 2 repeats it",
    )


def _detection() -> Definition:
    """The inputs are those of NNAPI's DETECTION_POSTPROCESSING, and the outputs those of TFLite's op."""
    counts = (scalar(name, bounds=(1, 2**31)) for name in ("max_detections", "max_classes", "max_per_class"))
    inputs = [
        tensor("scores", (F32, U8), rank=3),
        tensor("boxes", rank=3),
        tensor("anchors", rank=2),
        *(scalar(f"scale_{axis}", FLOAT) for axis in "yxhw"),
        scalar("regular", BOOL),
        *counts,
        scalar("score_threshold", FLOAT),
        scalar("iou_threshold", FLOAT),
        scalar("background_in_label", BOOL),
    ]
    outputs = [tensor(name, F32) for name in ("best_scores", "best_boxes", "classes", "count")]
    return Definition(
        DETECTION,
        [Signature(inputs, outputs)],
        {F32: 1, U8: 1},
        _detection_shapes,
        name="MTK_DETECTION_POSTPROCESSING",
        summary="TFLite_Detection_PostProcess, for scores whose first class is the background",
    )


def _definitions() -> Iterator[Definition]:
    x, y = tensor("x"), tensor("y", quantization=REQUIRED)
    floats, numbers = dict.fromkeys((F32, F16), 1), dict.fromkeys((F32, F16, U8, I8), 1)
    quantize, mean = NNAPI[Op.QUANTIZE], NNAPI[Op.MEAN]
    rescaling = [form._replace(outputs=[y._replace(quantization=None)]) for form in mean.signatures]
    changed: dict[Any, Definition] = {
        Op.QUANTIZE: _widened(quantize, quantize.signatures, {**quantize.types, U8: 3, I8: 4}),
        Op.MEAN: _widened(mean, rescaling, mean.types),
    }
    for definition in (changed.get(each.code, each) for each in NNAPI):
        yield _in_sixteen_bits(definition) if definition.code in SIXTEEN_BIT_OPERATIONS else definition
    yield from _moves()
    yield _detection()
    yield Definition(
        REQUANTIZE,
        [Signature([x], [tensor("y", (U8, I8), quantization=REQUIRED)])],
        {U8: 1, I8: 1},
        name="REQUANTIZE",
        summary="Quantised numbers with another type, scale or zero point",
    )
    approximate = scalar("approximate", (OperandCode.UINT32, OperandCode.INT32), 1, bounds=(0, 1))
    yield Definition(
        NeuronOp.GELU_V2,
        [Signature([x, approximate], [y])],
        numbers,
        name="GELU_V2",
        summary="The Gaussian error linear unit, exact or by its tanh approximation",
    )
    yield Definition(RSQRT, [Signature([x], [y])], numbers, name="MTKEXT_RSQRT", summary="1 / sqrt(x)")
    yield Definition(
        SQUARED_DIFFERENCE,
        [Signature([tensor("a"), tensor("b")], [y])],
        numbers,
        NNAPI[Op.MAXIMUM].shape,
        name="SQUARED_DIFFERENCE",
        summary="(a - b) squared",
    )
    weights = [tensor("gamma", rank=1), tensor("beta", F32, rank=1), scalar("epsilon", OperandCode.FLOAT32)]
    yield Definition(
        RMS_NORMALIZATION,
        [Signature([x, tensor("axes", I32, rank=1), *weights], [y])],
        floats,
        rules=[normalizes_last_axis],
        name="RMS_NORMALIZATION",
        summary="x over its root mean square along the last axis, times gamma, plus beta",
    )


class NeuronTable(OperationTable):
    """A table that checks an operand of one of the `EQUIVALENT_TYPES` as one of NNAPI's type."""

    def extended(self, *definitions: Definition) -> OperationTable:
        return NeuronTable(lambda: (*self, *definitions))

    def infer(
        self,
        code: int | Extension,
        inputs: Sequence[Operand],
        like: Sequence[Operand] = (),
        checked: Container[int] = (),
    ) -> tuple[list[Operand], int]:
        return super().infer(code, _equivalents(inputs), like, checked)

    def bind(self, code: int | Extension, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> Call:
        return super().bind(code, _equivalents(inputs), outputs)


def _equivalents(operands: Sequence[Operand]) -> list[Operand]:
    return [x._replace(type=EQUIVALENT_TYPES[x.type]) if x.type in EQUIVALENT_TYPES else x for x in operands]


NEURON = NeuronTable(_definitions)
