"""Ops that move elements, on the paths that their native operations don't cover."""

import numpy as np
import pytest

import stub_driver
from delegate_core import Kind
from delegate_core.graph import GraphBuilder
from delegate_core.testing.expected import CannotRun
from support.lowerings import operations, refusal

EXTREMES = np.int32([[-(2**31), 2**31 - 1, -1], [2**24 + 1, -(2**16), 2**16 - 1]])


@pytest.mark.parametrize("backend", ["nnapi", "neuron"])
def test_relu_then_a_reshape_to_rank_5(backend):
    b = GraphBuilder()
    y = b.op("RESHAPE", b.op("RELU", b.input((1, 16))), [1, 2, 2, 2, 2], shape=(1, 2, 2, 2, 2))
    assert operations(b, y, backend=backend) == ()  # the host sees the same bytes in the new shape


@pytest.mark.parametrize(
    ("level", "constant", "code"),
    [(8, True, "PAD_V2"), (1, True, "CONCATENATION"), (8, False, "CONCATENATION")],
)
def test_a_scalar_pad_value(level, constant, code):
    b = GraphBuilder()
    x, value = b.input((2, 3)), b.constant(np.float32(-np.inf)) if constant else b.input(())
    assert operations(b, b.op("PADV2", x, [[1, 0], [0, 2]], value, shape=(3, 5)), level=level)[-1] == code


@pytest.mark.parametrize("zero_point", [0, 77])
def test_quantised_padding_is_undefined_at_level_2(zero_point):
    b = GraphBuilder()
    y = b.op("PAD", b.input((2, 3), "uint8", 0.5, zero_point), [[0, 0], [1, 1]], shape=(2, 5))
    assert operations(b, y, level=2) == ("CONCATENATION",)


@pytest.mark.parametrize(
    ("begin", "end", "masks", "shape"),
    [
        ([0, 1], [0, 3], {"ellipsis_mask": 1}, (2, 3, 2)),
        ([0, 1], [0, 2], {"new_axis_mask": 1}, (1, 1, 3, 4)),
        ([0, 1, 1], [2, 2, 2], {"offset": True}, (2, 2, 2)),
        ([-1, 0, 0], [0, 3, 4], {"shrink_axis_mask": 1}, (3, 4)),
    ],
)
def test_each_option_of_strided_slice_is_honoured(begin, end, masks, shape):
    b = GraphBuilder()
    y = b.op("STRIDED_SLICE", b.input((2, 3, 4)), begin, end, [1] * len(begin), shape=shape, **masks)
    assert "SLICE" in operations(b, y)


def test_an_activation_on_a_concatenation_is_not_dropped():
    b = GraphBuilder()
    y = b.op("CONCATENATION", b.input((2,)), b.input((2,)), shape=(4,), fused_activation_function="RELU")
    assert refusal(b, y).kind is Kind.NO_ACTIVATION_EXPECTED


def test_an_empty_input_of_a_concatenation_is_left_out():
    b = GraphBuilder()
    y = b.op("CONCATENATION", b.input((2, 3)), b.input((0, 3)), b.input((1, 3)), shape=(3, 3))
    assert operations(b, y) == ("CONCATENATION",)


@pytest.mark.parametrize("level", [4, 8])
def test_int32_keeps_every_bit_through_float_operations(level):
    b = GraphBuilder()
    x = b.op("CONCATENATION", b.input((2, 3), "int32"), EXTREMES[::-1], shape=(4, 3))
    y = b.op("RESHAPE", b.op("TRANSPOSE", x, [1, 0], shape=(3, 4)), [12], shape=(12,))
    assert operations(b, b.op("MAXIMUM", y, y), EXTREMES, level=level) == ("MAXIMUM",)


def test_int32_does_not_pass_through_float16():
    b = GraphBuilder()
    x = b.op("CONCATENATION", b.input((2, 3), "int32"), EXTREMES[::-1], shape=(4, 3))
    with stub_driver.use_profile("fp16"):
        assert operations(b, b.op("TRANSPOSE", x, [1, 0], shape=(3, 4)), EXTREMES, allow_fp16=True)


def test_bool_moves_as_bytes():
    b = GraphBuilder()
    y = b.op("TRANSPOSE", b.input((2, 3), "bool"), [1, 0], shape=(3, 2), version=3)
    assert operations(b, y, np.eye(2, 3, dtype=bool), level=3)[-2:] == ("TRANSPOSE", "NOT_EQUAL")


@pytest.mark.parametrize(("dtype", "code"), [("float32", "EMBEDDING_LOOKUP"), ("int8", "HASHTABLE_LOOKUP")])
def test_level_1_transposes_by_lookup(dtype, code):
    b = GraphBuilder()
    x = b.input((2, 3, 4), dtype, 0.5 * (dtype == "int8"))
    assert code in operations(b, b.op("TRANSPOSE", x, [1, 0, 2], shape=(3, 2, 4)), level=1)


def test_lookups_are_bounded():
    b = GraphBuilder()
    y = b.op("TRANSPOSE", b.input((1024, 1024)), [1, 0], shape=(1024, 1024))
    assert refusal(b, y, level=1).hint == "feature level 2"


def test_a_large_fill_is_tiled_and_not_stored():
    b = GraphBuilder()
    assert (
        operations(b, b.op("FILL", [1024, 512], b.input(()), shape=(1024, 512), dtype="float32"))[-1]
        == "TILE"
    )


@pytest.mark.parametrize("op", ["RESHAPE", "ONE_HOT"])
def test_int64_values_that_may_not_fit_stay_on_the_cpu(op):
    b = GraphBuilder()
    x = b.input((2,), "int64")
    if op == "RESHAPE":
        y = b.op(op, x, [2, 1], shape=(2, 1))
    else:
        y = b.op(op, x, np.int32(3), np.float32(1), np.float32(0), shape=(2, 3), dtype="float32", axis=-1)
    assert "may not fit" in refusal(b, y).reason


def test_an_int64_constant_must_fit():
    b = GraphBuilder()
    y = b.op("GATHER", np.int64([1, 2**31]), b.input((1,), "int32"), shape=(1,))
    assert "does not fit" in refusal(b, y).reason


@pytest.mark.parametrize("shape", [(), (2, 2)])
def test_int64_indexes_are_narrowed(shape):
    b = GraphBuilder()
    y = b.op("GATHER", b.input((5, 3)), b.input(shape, "int64"), shape=(*shape, 3))
    x = np.arange(15, dtype=np.float32).reshape(5, 3)
    assert "GATHER" in operations(b, y, x, np.full(shape, 4, np.int64))


@pytest.mark.parametrize("index", [[-1, 1], [0, 3]])
def test_a_constant_index_out_of_range_is_not_merged_into_a_valid_one(index):
    b = GraphBuilder()
    assert "out of range" in refusal(b, b.op("GATHER_ND", b.input((2, 3)), [index], shape=(1,))).reason


@pytest.mark.parametrize("level", [3, 8])
def test_of_equal_values_top_k_takes_the_first(level):
    b = GraphBuilder()
    values, places = b.tensor((3,)), b.tensor((3,), "int32")
    b.node("TOPK_V2", [b.input((6,)), np.int32(3)], [values, places])
    assert "TOPK_V2" in operations(b, places, np.float32([1, 5, 1, 5, 1, 0]), level=level)


@pytest.mark.parametrize("starts", [[-3, 1], [1, 2**31 - 1]])
def test_a_dynamic_update_clamps_its_start_and_keeps_non_finite_values(starts):
    b = GraphBuilder()
    y = b.op("DYNAMIC_UPDATE_SLICE", b.input((3, 4)), b.input((1, 2)), b.input((2,), "int32"))
    x = np.full((3, 4), np.inf, np.float32)
    assert operations(b, y, x, np.float32([[np.nan, -np.inf]]), np.int32(starts))[-1] == "GATHER"


def test_an_embedding_table_is_not_dequantised_whole():
    b = GraphBuilder()
    table = b.constant(np.arange(-6, 6).reshape(4, 3), "int8", [0.5, 1, 2, 4])
    y = b.op("EMBEDDING_LOOKUP", b.input((2,), "int32"), table, shape=(2, 3), dtype="float32", version=4)
    try:
        assert operations(b, y, np.int32([3, 1]))[:2] == ("EMBEDDING_LOOKUP", "DEQUANTIZE")
    except CannotRun:
        pytest.skip("this TFLite is too old for a table that is quantised by row")


@pytest.mark.parametrize("width", [12, 16, 20])
def test_a_magnitude_spectrum_pads_or_crops_its_rows(width):
    b = GraphBuilder()
    transform = b.op("RFFT2D", b.input((3, 1, width)), [1, 16], shape=(3, 1, 9), dtype="complex64")
    assert operations(b, b.op("COMPLEX_ABS", transform, dtype="float32")).count("FULLY_CONNECTED") == 2


def test_a_range_that_does_not_fold_says_why():
    b = GraphBuilder()
    y = b.op("RANGE", b.input((), "int32"), np.int32(5), np.int32(1), shape=(5,))
    assert "run time" in refusal(b, y).reason


def test_a_sparse_projection_with_run_time_weights_is_refused():
    b = GraphBuilder()
    y = b.op(
        "LSH_PROJECTION", [[0.5, 2.0]], b.input((3,)), b.input((3,)), shape=(1,), dtype="int32", type="SPARSE"
    )
    assert "no weights" in refusal(b, y).reason


def test_a_fill_with_two_values_is_refused():
    b = GraphBuilder()
    y = b.op("FILL", [2, 2], np.float32([1, 2]), shape=(2, 2), dtype="float32")
    assert refusal(b, y).kind is Kind.UNSUPPORTED_OPERAND_SIZE
