"""Arithmetic and layers on infinities and NaN, and at scales and sizes that Android's CPU device fails on."""

import numpy as np
import pytest

import stub_driver
from delegate_core import NnapiDelegate
from delegate_core.graph import GraphBuilder
from delegate_core.mapping.lowering import convolution
from delegate_core.mapping.refusal import Kind
from delegate_core.runtimes import installed_runtimes
from delegate_core.testing import check_mapping, nodes
from delegate_core.testing.strategies.extremes import KINDS, with_extremes
from nnapi_py import Op, OperandCode
from nnapi_py.spec import Operand
from nnapi_py.table import NNAPI, Stage, Violation
from nnapi_py.table.ops import convolution as convolution_rules
from support.lowerings import operations, refusal

#: Ops that become several operations, or another one.
COMPOSED = [
    "ADD_N",
    "CEIL",
    "COS",
    "GELU",
    "LEAKY_RELU",
    "RELU_0_TO_1",
    "ROUND",
    "SQUARE",
    "SQUARED_DIFFERENCE",
]
#: Older runtimes give SIGN of NaN as 0.
COMPOSED += ["SIGN"] if "litert" in installed_runtimes() else []


@pytest.mark.parametrize("profile", ["default", "armnn"])
@pytest.mark.parametrize("op", COMPOSED)
def test_extreme_floats(op, profile):
    with stub_driver.use_profile(profile):
        assert check_mapping(op, strategy=with_extremes(nodes(op), KINDS), examples=20).accepted


@pytest.mark.parametrize("level", [1, 8])
@pytest.mark.parametrize("op", ["CONV_2D", "TRANSPOSE_CONV"])
def test_nan_reaches_only_the_results_that_see_it(op, level):
    strategy = with_extremes(nodes(op), ["nan"])
    assert check_mapping(op, strategy=strategy, examples=40, feature_level=level).accepted


def quantized(shape, scale):
    return Operand(OperandCode.TENSOR_QUANT8_ASYMM, shape, scale, 3)


def zeros(shape, dtype=np.float32):
    return np.broadcast_to(np.zeros((), dtype), shape)


IMAGE = Operand(OperandCode.TENSOR_FLOAT32, (1, 1080, 1920, 32))
HUGE_BIAS = Operand(OperandCode.TENSOR_INT32, (2,), 3e38, value=zeros(2, np.int32))


@pytest.mark.parametrize(
    ("code", "inputs", "scale", "text"),
    [
        (Op.ADD, [quantized((2,), 1), quantized((2,), 4e32)], 4e32, "below 2\\^108"),
        (Op.SUB, [quantized((2,), 1), quantized((2,), 4e32)], 4e32, "below 2\\^108"),
        (Op.MUL, [quantized((2,), 1e-25), quantized((2,), 1e-25)], 1e-30, "that is 0"),
        (Op.FULLY_CONNECTED, [quantized((2, 2), 1e30), quantized((2, 2), 1e30), HUGE_BIAS], 1, "in a float"),
        (Op.CONV_2D, [IMAGE, np.zeros((1, 3, 3, 32), np.float32), np.zeros(1, np.float32)], 0, "patches"),
    ],
)
def test_the_table_fails_at_compute_where_android_does(code, inputs, scale, text):
    like = [quantized((), scale)] if scale else []
    with pytest.raises(Violation, match=text) as caught:
        NNAPI.infer(code, NNAPI[code].arrange(*inputs), like)
    assert caught.value.stage is Stage.COMPUTE


@pytest.mark.skipif("litert" not in installed_runtimes(), reason="older runtimes abort on these scales")
@pytest.mark.parametrize("level", [1, 8])
@pytest.mark.parametrize("op", ["ADD", "SUB"])
def test_a_sum_with_the_scale_of_a_mask_stays_in_8_bits(op, level):
    b = GraphBuilder()
    x, mask = b.input((256, 1), "int8", 4e35, -3), b.input((1, 256), "int8", 1.3e36, 127)
    y = b.op(op, x, mask, scale=1.3e36, zero_point=100, version=2)
    values = np.arange(-128, 128, dtype=np.int8)
    assert set(operations(b, y, values[:, None], values[None], level=level)) <= {"MUL", "ADD", "SUB"}


def test_a_convolution_of_a_video_frame_is_planned_in_bands():
    b = GraphBuilder()
    y = b.op("CONV_2D", b.input(IMAGE.shape), np.ones((1, 3, 3, 32), np.float32), np.ones(1, np.float32))
    with NnapiDelegate(driver="stub") as delegate:
        (node,) = delegate.plan(b.write(y)).report.nodes
    assert node.operations == ("SLICE", "CONV_2D") * 9 + ("CONCATENATION",)


@pytest.mark.parametrize("level", [2, 8])
def test_bands_give_the_whole_convolution(monkeypatch, level):
    for module in convolution, convolution_rules:
        monkeypatch.setattr(module, "MAX_PATCH_BYTES", 1500)
    monkeypatch.setattr(convolution, "BAND_BYTES", 600)
    for shape, padding, stride in [((13, 3), "SAME", 1), ((4, 40), "VALID", 2), ((31, 4), "SAME", 2)]:
        b, rng = GraphBuilder(), np.random.default_rng(0)
        weights, bias = (rng.uniform(-1, 1, size).astype(np.float32) for size in ((2, 3, 2, 4), 2))
        y = b.op(
            "CONV_2D",
            b.input((1, *shape, 4)),
            weights,
            bias,
            padding=padding,
            stride_h=stride,
            stride_w=stride,
        )
        assert operations(b, y, level=level).count("CONV_2D") > 2


@pytest.mark.parametrize("op", ["NEG", "PRELU"])
def test_kernels_that_misread_quantised_values_stay_on_the_cpu(op):
    b = GraphBuilder()
    x = b.input((4,), "int16", 0.01)
    assert refusal(b, b.op(op, *[x] * (1 + (op == "PRELU")))).kind == Kind.UNSUPPORTED_INPUT_TYPE


@pytest.mark.parametrize("flags", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
@pytest.mark.parametrize("size", [(7, 11), (8, 10)])
def test_int16_is_resized_at_the_positions_that_tflite_finds(size, flags):
    b = GraphBuilder()
    y = b.op("RESIZE_BILINEAR", b.input((1, 4, 5, 2), "int16", 0.01), list(size), version=4, **flags)
    assert operations(b, y)
