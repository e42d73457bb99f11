"""The later forms of arithmetic, layers and cells, on devices that refuse the earlier ones."""

import numpy as np
import pytest

import stub_driver
from delegate_core.graph import GraphBuilder
from delegate_core.mapping.refusal import Kind
from delegate_core.testing import check_mapping
from stub_driver import Device, Profile
from support.lowerings import operations

LAYERS = "FULLY_CONNECTED CONV_2D"
SEQUENCES = "RNN LSTM UNIDIRECTIONAL_SEQUENCE_RNN UNIDIRECTIONAL_SEQUENCE_LSTM"

#: An op, and the operations that the device lacks.
LACKING = [
    ("FULLY_CONNECTED", "FULLY_CONNECTED"),
    ("FULLY_CONNECTED", LAYERS),
    ("FULLY_CONNECTED", f"{LAYERS} BATCH_MATMUL"),
    ("BATCH_MATMUL", "BATCH_MATMUL FULLY_CONNECTED"),
    ("BATCH_MATMUL", f"{LAYERS} BATCH_MATMUL REDUCE_SUM"),
    ("CONV_2D", "CONV_2D GROUPED_CONV_2D"),
    ("DEPTHWISE_CONV_2D", "DEPTHWISE_CONV_2D"),
    ("DEPTHWISE_CONV_2D", "DEPTHWISE_CONV_2D GROUPED_CONV_2D"),
    ("TRANSPOSE_CONV", "TRANSPOSE_CONV_2D"),
    ("TRANSPOSE_CONV", "TRANSPOSE_CONV_2D DEPTH_TO_SPACE"),
    *((op, op) for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D", "RESIZE_BILINEAR")),
    *((op, op) for op in ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "SUB", "MAXIMUM", "MINIMUM")),
    *((op, op) for op in ("LOGISTIC", "TANH", "RELU", "RELU6", "PRELU", "ELU", "HARD_SWISH", "NEG", "EXP")),
    ("RELU_N1_TO_1", "RELU1"),
    ("LEAKY_RELU", "PRELU"),
    ("ELU", "ELU MAXIMUM"),
    ("GELU", "PRELU LOGISTIC"),
    ("ABS", "ABS"),
    ("ABS", "ABS MAXIMUM"),
    *((op, f"{op} {more}") for op in ("SQRT", "RSQRT") for more in ("", "POW", "POW LOG")),
    ("SQUARED_DIFFERENCE", "SUB PRELU"),
    ("SVDF", "SVDF"),
    *(
        (op, SEQUENCES)
        for op in ("RNN", "LSTM", "BIDIRECTIONAL_SEQUENCE_RNN", "UNIDIRECTIONAL_SEQUENCE_LSTM")
    ),
]
WEIGHTED = ["FULLY_CONNECTED", "BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"]


def device(**limits):
    return stub_driver.use_profile(Profile(devices=[Device(**limits)]))


def check_mostly_taken(op):
    summary = check_mapping(op, examples=15)
    by_device = sum(
        count for (kind, _), count in summary.refusals.items() if kind == Kind.UNSUPPORTED_BY_DEVICE
    )
    assert summary.accepted > 3 * by_device, summary


@pytest.mark.parametrize(("op", "lacking"), LACKING)
def test_without_its_own_operation(op, lacking):
    with device(excluded_operations=lacking.split()):
        check_mostly_taken(op)


@pytest.mark.parametrize("op", WEIGHTED)
def test_with_constant_weights_only(op):
    with device(constant_weights=True, excluded_operations=["BATCH_MATMUL"]):
        check_mostly_taken(op)


@pytest.mark.parametrize("op", [*WEIGHTED, "AVERAGE_POOL_2D", "ADD", "MAXIMUM", "SOFTMAX"])
def test_with_float_arithmetic_only(op):
    names = f"{LAYERS} BATCH_MATMUL DEPTHWISE_CONV_2D GROUPED_CONV_2D TRANSPOSE_CONV_2D AVERAGE_POOL_2D"
    names += " ADD SUB MUL MAXIMUM SOFTMAX"
    with device(operation_types={name: ["TENSOR_FLOAT32", "TENSOR_INT32"] for name in names.split()}):
        check_mostly_taken(op)


@pytest.mark.parametrize(
    ("limits", "emitted"),
    [
        ({}, ("DEQUANTIZE", "FULLY_CONNECTED")),
        (
            {"operation_types": {"DEQUANTIZE": ["TENSOR_QUANT8_ASYMM_SIGNED"]}},
            ("DEQUANTIZE", "MUL", "FULLY_CONNECTED"),
        ),
        ({"excluded_operations": ["DEQUANTIZE"]}, ("FULLY_CONNECTED",)),
        ({"constant_weights": True}, ("FULLY_CONNECTED",)),
    ],
)
def test_hybrid_weights_stay_small_unless_the_device_refuses_that(limits, emitted):
    b, rng = GraphBuilder(), np.random.default_rng(0)
    weights = b.constant(rng.integers(-127, 128, (128, 128)), "int8", rng.uniform(0.001, 0.002, 128))
    with device(**limits):
        assert operations(b, b.op("FULLY_CONNECTED", b.input((2, 128)), weights, version=3)) == emitted
