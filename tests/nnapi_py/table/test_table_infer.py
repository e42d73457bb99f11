"""`arrange` and `infer`: shapes, levels and refusals for single operations."""

import numpy as np
import pytest

from nnapi_py.codes import Op, OperandCode
from nnapi_py.spec import DTYPES, OMITTED, ChannelScales, Extension, Operand
from nnapi_py.table import (
    NNAPI,
    REAL,
    Definition,
    Kind,
    Signature,
    Stage,
    Violation,
    check_channels,
    scalar,
    tensor,
)


def f32(*shape):
    return Operand(OperandCode.TENSOR_FLOAT32, shape)


def i32(*shape, scale=0.0):
    return Operand(OperandCode.TENSOR_INT32, shape, scale)


def u8(*shape, scale=0.5, zero_point=0):
    return Operand(OperandCode.TENSOR_QUANT8_ASYMM, shape, scale, zero_point)


def i8(*shape):
    return Operand(OperandCode.TENSOR_QUANT8_ASYMM_SIGNED, shape, 0.5)


def per_channel(*shape, axis=0):
    channels = ChannelScales(np.ones(shape[axis], np.float32), axis)
    return Operand(OperandCode.TENSOR_QUANT8_SYMM_PER_CHANNEL, shape, channels=channels)


def case(code, *args, like=(), **kwargs):
    """A function that infers the operation for these arguments."""
    return lambda: NNAPI.infer(code, NNAPI[code].arrange(*args, **kwargs), like)


CONV = (f32(1, 9, 8, 3), f32(4, 3, 3, 3), f32(4))
QUANTIZED_CONV = (u8(1, 4, 4, 1), u8(2, 1, 1, 1), i32(2, scale=0.25))
RNN_CELL = {"weights": f32(4, 3), "recurrent_weights": f32(4, 4), "bias": f32(4), "hidden_state": f32(2, 4)}
TWO_CELLS = {way + name: operand for way in ("fw_", "bw_") for name, operand in RNN_CELL.items()}


def test_the_table_has_every_operation():
    assert [definition.code for definition in NNAPI] == list(Op)


@pytest.mark.parametrize(
    ("infer", "shapes", "level"),
    [
        (case(Op.CONV_2D, *CONV), [(1, 7, 6, 4)], 1),
        (case(Op.CONV_2D, *CONV, padding="same", stride_h=2), [(1, 5, 8, 4)], 1),
        (case(Op.CONV_2D, *CONV, pad_left=2, nchw=False, dilation_w=1), [(1, 7, 8, 4)], 1),
        (case(Op.CONV_2D, *CONV, dilation_h=2), [(1, 5, 6, 4)], 3),
        (case(Op.CONV_2D, f32(0, 3, 0, 8), *CONV[1:], nchw=True), [(0, 4, 0, 6)], 3),
        (case(Op.CONV_2D, *QUANTIZED_CONV, like=[u8(scale=0.3)]), [(1, 4, 4, 2)], 1),
        (case(Op.CONV_2D, *QUANTIZED_CONV, like=[u8(scale=0.25)]), [(1, 4, 4, 2)], 3),
        (case(Op.TRANSPOSE_CONV_2D, *CONV, [1, 18, 8, 4], padding="same", stride_h=2), [(1, 18, 8, 4)], 3),
        (case(Op.ADD, f32(2, 1, 3), f32(5, 1)), [(2, 5, 3)], 1),
        (case(Op.ADD, f32(0, 0, 1), f32(1, 5, 0)), [(0, 5, 0)], 3),
        (case(Op.ADD, f32(), f32(3)), [()], 3),
        (case(Op.ADD, i32(3), 7), [(3,)], 4),
        (case(Op.CONCATENATION, [f32(2, 3), f32(2, 4)], 1), [(2, 7)], 1),
        (case(Op.CONCATENATION, [f32(2, 0), f32(2, 4)], 1), [(2, 0)], 3),
        (case(Op.CONCATENATION, [u8(2), u8(2, scale=0.25)], 0), [(4,)], 3),
        (case(Op.RESHAPE, f32(2, 6), [3, -1]), [(3, 4)], 1),
        (case(Op.RESHAPE, f32(0, 6), [-1, 3]), [(0, 3)], 3),
        (case(Op.RESHAPE, f32(2, 6), i32(2)), [()], 3),
        (case(Op.SQUEEZE, f32(1, 3, 1)), [(3,)], 2),
        (case(Op.MEAN, f32(2, 3), [0, -1]), [(1,)], 2),
        (case(Op.PAD, u8(2, zero_point=3), [[1, 2]]), [(5,)], 3),
        (case(Op.SOFTMAX, f32(2, 3, 4)), [(2, 3, 4)], 3),
        (case(Op.SPLIT, f32(6, 2), 0, 3), [(2, 2)] * 3, 3),
        (
            case(Op.STRIDED_SLICE, f32(5, 4), [-1, 1], [0, 2], [-2, 1], end_mask=1, shrink_axis_mask=2),
            [(3,)],
            2,
        ),
        (case(Op.RESIZE_BILINEAR, f32(1, 4, 4, 2), scale_w=1.6, scale_h=0.5), [(1, 2, 6, 2)], 3),
        (case(Op.RESIZE_BILINEAR, f32(1, 4, 4, 2), 3, 5, half_pixel_centers=True), [(1, 5, 3, 2)], 4),
        (case(Op.FILL, [2, 3], 1.5), [(2, 3)], 4),
        (case(Op.LSH_PROJECTION, f32(4, 2), i32(3, 2), mode="sparse"), [(4,)], 3),
        (case(Op.BIDIRECTIONAL_SEQUENCE_RNN, f32(2, 5, 3), **TWO_CELLS, merge_outputs=True), [(2, 5, 8)], 3),
        (
            case(Op.BIDIRECTIONAL_SEQUENCE_RNN, f32(2, 5, 3), **TWO_CELLS, aux_x=f32(2, 5, 3)),
            [(2, 5, 4)] * 2,
            4,
        ),
    ],
)
def test_shapes_and_levels(infer, shapes, level):
    outputs, needed = infer()
    assert ([output.shape for output in outputs], needed) == (shapes, level)


@pytest.mark.parametrize(
    ("infer", "kind", "stage", "words"),
    [
        (
            case(Op.ADD, f32(2), i32(2)),
            Kind.TYPE,
            Stage.ADD_OPERATION,
            "b is TENSOR_INT32; it must be TENSOR_FLOAT32",
        ),
        (
            case(Op.ADD, f32(2), f32(3)),
            Kind.SHAPE,
            Stage.COMPUTE,
            "[3], which doesn't broadcast with a's [2]",
        ),
        (case(Op.ADD, f32(2), f32(2), 4), Kind.VALUE, Stage.COMPUTE, "activation is 4"),
        (case(Op.ADD, i32(2), i32(2), "relu"), Kind.VALUE, Stage.COMPUTE, "must be 0 (NONE)"),
        (case(Op.ADD, u8(2), u8(2)), Kind.QUANTIZATION, Stage.ADD_OPERAND, "needs a scale"),
        (
            case(Op.MUL, u8(2), u8(2), like=[u8(scale=0.25)]),
            Kind.QUANTIZATION,
            Stage.ADD_OPERATION,
            "0.5 * 0.5",
        ),
        (case(Op.DIV, i8(2), i8(2), like=[i8()]), Kind.TYPE, Stage.COMPUTE, "no quantised division"),
        (case(Op.RELU, f32(1, 1, 1, 1, 2)), Kind.RANK, Stage.ADD_OPERATION, "rank 5"),
        (case(Op.RELU, u8(2, scale=0.0)), Kind.QUANTIZATION, Stage.ADD_OPERAND, "scale 0"),
        (case(Op.RELU, u8(2), like=[u8(scale=0.25)]), Kind.QUANTIZATION, Stage.COMPUTE, "as x has"),
        (case(Op.RELU, f32(2**16, 2**14)), Kind.SIZE, Stage.ADD_OPERAND, "4294967296 bytes"),
        (case(Op.SOFTMAX, u8(1, 2), like=[u8()]), Kind.QUANTIZATION, Stage.COMPUTE, "scale 0.00390625"),
        (
            case(Op.POW, f32(2), f32()._replace(value=np.float32(2))),
            Kind.SHAPE,
            Stage.SET_VALUE,
            "unknown rank",
        ),
        (case(Op.RESHAPE, f32(1, 16), [1, 2, 2, 2, 2]), Kind.RANK, Stage.COMPILATION, "rank 5"),
        (
            case(Op.SLICE, u8(4), [0], [2], like=[u8(scale=1.0)]),
            Kind.QUANTIZATION,
            Stage.COMPILATION,
            "as x has",
        ),
        (case(Op.GATHER, f32(3), 0, [1, 3]), Kind.VALUE, Stage.COMPUTE, "indices holds 3"),
        (case(Op.TRANSPOSE, f32(2, 2), [0, 0]), Kind.VALUE, Stage.COMPUTE, "perm is [0, 0]"),
        (case(Op.CONV_2D, *CONV, stride_w=0), Kind.VALUE, Stage.COMPUTE, "stride_w is 0"),
        (case(Op.CONV_2D, *CONV, pad_top=3), Kind.VALUE, Stage.COMPUTE, "pad_top is 3"),
        (case(Op.CONV_2D, f32(1, 2, 2, 3), *CONV[1:]), Kind.SHAPE, Stage.COMPUTE, "the window spans 3"),
        (case(Op.CONV_2D, *CONV[:2], OMITTED), Kind.OMITTED, Stage.COMPUTE, "bias is omitted"),
        (
            case(Op.CONV_2D, *QUANTIZED_CONV[:2], i32(2, scale=0.3), like=[u8()]),
            Kind.QUANTIZATION,
            Stage.COMPUTE,
            "0.5 * 0.5 = 0.25",
        ),
        (
            case(Op.CONV_2D, u8(0, 4, 4, 1), u8(2, 1, 1, 1), i32(2), like=[u8()]),
            Kind.QUANTIZATION,
            Stage.COMPILATION,
            "bias has scale 0",
        ),
        (
            case(Op.CONV_2D, i8(1, 4, 4, 2), per_channel(2, 1, 1, 2, axis=3), i32(2), like=[i8()]),
            Kind.QUANTIZATION,
            Stage.ADD_OPERATION,
            "along axis 0",
        ),
        (
            case(Op.TRANSPOSE_CONV_2D, *CONV, [1, 12, 10, 4]),
            Kind.SHAPE,
            Stage.COMPILATION,
            "give [1, 11, 10, 4]",
        ),
        (case(Op.RNN, f32(2, 3), **RNN_CELL, activation=2), Kind.VALUE, Stage.COMPUTE, "activation is 2"),
    ],
)
def test_refusals_name_the_rule_and_the_values(infer, kind, stage, words):
    with pytest.raises(Violation) as caught:
        infer()
    assert (caught.value.kind, caught.value.stage) == (kind, stage)
    assert words in str(caught.value)


def test_quantisation_that_the_operation_fixes_is_inferred():
    ((output,), _) = case(Op.TANH, u8(2))()
    assert (output.scale, output.zero_point) == (1 / 128, 128)


def test_arrange_passes_operands_through_and_types_the_rest():
    half = Operand(OperandCode.TENSOR_FLOAT16, (2,))
    x, alpha = NNAPI[Op.ELU].arrange(half, 2)
    assert x is half
    assert (alpha.type, alpha.value) == (OperandCode.FLOAT16, 2.0)
    _, b, _ = NNAPI[Op.ADD].arrange(half, [1, 2])
    assert b.value.dtype == DTYPES[b.type] == np.float16


@pytest.mark.parametrize(
    ("code", "args", "kwargs", "error", "words"),
    [
        (Op.ADD, [f32(2)], {}, TypeError, "ADD needs b"),
        (Op.ADD, [f32(2), f32(2)], {"fuse": 1}, TypeError, "no parameter 'fuse'"),
        (Op.ADD, [f32(2), f32(2)], {"a": f32(2)}, TypeError, "twice"),
        (Op.ADD, [f32(2), f32(2), "gelu"], {}, ValueError, "'relu6'"),
        (Op.ADD, [u8(2), [1, 2]], {}, TypeError, "with a scale"),
        (Op.RESHAPE, [f32(2), [2**32]], {}, ValueError, "can't hold"),
        (Op.RESHAPE, [f32(2), [1.5]], {}, ValueError, "can't hold"),
        (Op.CONV_2D, CONV, {"stride_w": 1.5}, ValueError, "stride_w is 1.5"),
        (Op.CONV_2D, CONV, {"padding": "same", "pad_top": 1}, TypeError, "no signature"),
    ],
)
def test_arrange_refuses_bad_arguments(code, args, kwargs, error, words):
    with pytest.raises(error, match=words):
        NNAPI[code].arrange(*args, **kwargs)


def test_a_call_gives_operands_by_name_with_defaults_for_absent_ones():
    call = NNAPI.bind(Op.CONV_2D, NNAPI[Op.CONV_2D].arrange(*CONV, pad_top=1), [f32()])
    assert call.filter is CONV[1]
    assert "padding" not in call
    assert [call.value(name) for name in ("pad_top", "nchw", "dilation_w", "x")] == [1, False, 1, None]


def test_a_vendor_operation_extends_a_copy_of_the_table():
    code = Extension("com.example.scale", 1)
    signature = Signature([tensor("x"), scalar("factor", REAL, 2.0)], [tensor("y")])
    table = NNAPI.extended(Definition(code, [signature], {OperandCode.TENSOR_FLOAT32: 3}))
    assert table.infer(code, table[code].arrange(f32(5))) == ([f32(5)], 3)
    assert Op.ADD in table
    with pytest.raises(Violation, match="no such operation"):
        NNAPI.infer(code, [f32(5)])


def quantized_cell(*left_out, bias=1, peepholes=False):
    """QUANTIZED_LSTM with every part but those left out, and 2 of everything."""
    given = {}
    for name, parameter in NNAPI[Op.QUANTIZED_LSTM].parameters.items():
        code = parameter.allowed(OperandCode.TENSOR_QUANT8_ASYMM_SIGNED)[0]
        if not name.endswith(left_out) and (peepholes or not name.startswith("cell_to_")):
            given[name] = 1 if parameter.is_scalar else Operand(code, (2,) * parameter.rank[0], 2**-11)
    given["cell_bias"] = [0, bias]
    if peepholes:
        given["cell_to_forget"] = given["cell_to_forget"]._replace(value=np.ones(2, np.int16))
    return case(Op.QUANTIZED_LSTM, **given)


@pytest.mark.parametrize("left_out", ["projection_bias", "_norm"])
def test_quantized_cells_that_android_cannot_compute_are_refused(left_out):
    assert quantized_cell()()[1] == quantized_cell("_norm", bias=0)()[1] == 4
    with pytest.raises(Violation, match=f"{left_out} is omitted"):
        quantized_cell(left_out)()


def test_a_quantized_cell_has_no_peepholes():
    with pytest.raises(Violation, match="cell_to_forget is given"):
        quantized_cell(peepholes=True)()


def test_roi_align_needs_an_output_scale_that_android_can_reach():
    rois = Operand(OperandCode.TENSOR_QUANT16_ASYMM, (1, 4), 0.125)
    with pytest.raises(Violation, match="input scale / 255"):
        case(Op.ROI_ALIGN, u8(1, 4, 4, 1), rois, [0], 2, 2, like=[u8(scale=1e-4)])()


def test_a_variadic_parameter_is_a_tuple_of_operands():
    parts = [f32(2), f32(3)]
    call = NNAPI.bind(Op.CONCATENATION, NNAPI[Op.CONCATENATION].arrange(parts, 0), [f32()])
    assert call.arguments[call.signature.inputs[0].name] == tuple(parts)


def test_a_wrong_type_is_reported_before_the_scales_are_counted():
    with pytest.raises(Violation, match="can't have per-channel scales"):
        check_channels(f32(2), ChannelScales(np.float32(0.5)))
