"""What convolutions, products, reductions and softmax become, level by level."""

import numpy as np
import pytest

from delegate_core import NnapiDelegate
from delegate_core.graph import GraphBuilder, ModelFile
from delegate_core.mapping.refusal import Kind
from support.lowerings import operations, refusal


def floats(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def convolution(b, depth=4, **options):
    return b.op("CONV_2D", b.input((1, 9, 7, 4)), floats(4, 3, 2, depth), floats(4), **options)


@pytest.mark.parametrize(
    ("level", "dilation", "code", "count"),
    [(1, 1, "CONV_2D", 2), (1, 2, "FULLY_CONNECTED", 2), (3, 1, "GROUPED_CONV_2D", 1), (3, 2, "CONV_2D", 2)],
)
def test_grouped_convolution(level, dilation, code, count):
    b = GraphBuilder()
    emitted = operations(b, convolution(b, 2, dilation_h_factor=dilation, version=6), level=level)
    assert emitted.count(code) == count


def test_a_quantised_filter_is_spread_out_but_not_without_limit():
    def dilated(factor):
        b = GraphBuilder()
        weights, bias = b.constant(floats(2, 2, 2, 1) * 99, "int8", 0.01), b.constant([0, 9], "int32", 0.001)
        options = {"dilation_w_factor": factor, "dilation_h_factor": factor, "version": 3}
        return b, b.op("CONV_2D", b.input((1, 9, 7, 1), "int8", 0.1), weights, bias, scale=0.2, **options)

    assert operations(*dilated(3), level=2) == ("CONV_2D",)
    assert "CONV_2D" not in operations(*dilated(24), level=2)


def test_old_drivers_cannot_scale_a_product_up():
    b = GraphBuilder()
    weights, bias = b.constant(np.ones((1, 1, 1, 1)), "uint8", 0.5), b.constant([0], "int32", 0.25)
    y = b.op("CONV_2D", b.input((1, 2, 2, 1), "uint8", 0.5), weights, bias, scale=0.125)
    assert refusal(b, y, level=2).kind == Kind.NOT_RESTRICTED_SCALE_COMPLIANT
    assert operations(b, y, level=3) == ("CONV_2D",)


def test_a_bias_scale_that_is_slightly_off():
    b = GraphBuilder()
    weights, bias = b.constant(floats(3, 8) * 127, "int8", 0.01), b.constant([90, 0, -90], "int32", 0.0010001)
    y = b.op("FULLY_CONNECTED", b.input((2, 8), "int8", 0.1), weights, bias, shape=(2, 3), scale=0.2)
    assert operations(b, y) == ("FULLY_CONNECTED",)


def test_int4_weights():
    b, values = GraphBuilder(), np.random.default_rng(0).integers(-7, 8, 32)
    packed = (values[::2] & 15 | values[1::2] << 4).astype(np.uint8)
    weights, bias = b.tensor((4, 1, 1, 8), "int4", 0.1, data=packed), b.constant([9, 0, -9, 0], "int32", 0.01)
    y = b.op(
        "CONV_2D", b.input((1, 2, 2, 8), "int8", 0.1), weights, bias, shape=(1, 2, 2, 4), scale=0.3, version=7
    )
    assert operations(b, y) == ("CONV_2D",)


@pytest.mark.parametrize("op", ["FULLY_CONNECTED", "BATCH_MATMUL"])
@pytest.mark.parametrize("hybrid", [False, True])
def test_weights_reach_the_driver_uncopied(op, hybrid):
    b = GraphBuilder()
    weights = b.constant(floats(64, 64) * 127, "int8", 0.01) if hybrid else b.constant(floats(64, 64))
    options = {"keep_num_dims": True} if op == "FULLY_CONNECTED" else {}
    model = b.write(b.op(op, b.input((2, 3, 64)), weights, **options))
    with NnapiDelegate(driver="stub") as delegate:
        (spec,) = delegate.plan(file := ModelFile(model)).specs()
        (sent,) = (o.value for o in spec.operands if np.size(o.value) == 64 * 64)
    assert np.shares_memory(sent, np.frombuffer(file.data, np.uint8))


@pytest.mark.parametrize(("padding", "size"), [("SAME", 8), ("VALID", 10)])
def test_transposed_convolution_at_level_1(padding, size):
    b, shape = GraphBuilder(), [1, size, size, 2]
    inputs = shape, floats(2, 3, 4, 3), b.input((1, 4, 4, 3)), floats(2)
    y = b.op("TRANSPOSE_CONV", *inputs, shape=shape, dtype="float32", padding=padding, stride_w=2, stride_h=2)
    emitted = operations(b, y, level=1)
    assert (emitted.count("CONV_2D"), emitted[-1]) == (4, "DEPTH_TO_SPACE")


@pytest.mark.parametrize("level", [2, 8])
def test_batch_matmul_broadcasts_both_sides(level):
    b = GraphBuilder()
    y = b.op("BATCH_MATMUL", b.input((2, 1, 3, 4)), b.input((3, 4, 5)), shape=(2, 3, 3, 5))
    assert ("BATCH_MATMUL" in operations(b, y, level=level)) == (level == 8)


@pytest.mark.parametrize(("op", "scale"), [("MEAN", 0.01), ("SUM", 0.6)])
@pytest.mark.parametrize("level", [1, 8])
def test_a_rescaling_reduction_rounds_once_and_needs_no_floats(op, scale, level):
    b = GraphBuilder()
    y = b.op(
        op, b.input((1, 7, 7, 64), "int8", 0.05, 3), [1, 2], shape=(1, 1, 1, 64), scale=scale, keep_dims=True
    )
    assert operations(b, y, level=level) == ("DEPTHWISE_CONV_2D",)


@pytest.mark.parametrize("op", ["SUM", "REDUCE_MAX", "REDUCE_MIN"])
def test_int32_reductions_keep_every_bit(op):
    b = GraphBuilder()
    y = b.op(op, b.input((3, 2, 7), "int32"), [0, 2], shape=(2,))
    assert operations(b, y, np.random.default_rng(0).integers(-(2**26), 2**26, (3, 2, 7), np.int32))


@pytest.mark.parametrize(("scale", "native"), [(0.1, True), (0.01, False)])
def test_a_quantised_softmax_that_would_overflow_on_android_goes_through_floats(scale, native):
    b = GraphBuilder()
    y = b.op("SOFTMAX", b.input((1, 1001), "uint8", scale), scale=1 / 256)
    assert (operations(b, y) == ("SOFTMAX",)) == native


@pytest.mark.parametrize("flag", ["align_corners", "half_pixel_centers"])
@pytest.mark.parametrize("op", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
def test_resizing_options_below_level_4(op, flag):
    b = GraphBuilder()
    y = b.op(op, b.input((1, 13, 57, 2)), [47, 22], shape=(1, 47, 22, 2), version=3, **{flag: True})
    assert "GATHER" in operations(b, y, level=3)
    assert operations(b, y, level=4) == (op,)


@pytest.mark.parametrize(("size", "native"), [(9, True), (10, False)])
def test_int8_bilinear_resizing_at_an_odd_ratio_goes_through_floats(size, native):
    b = GraphBuilder()
    x, shape = b.input((3, 5, 5, 5), "int8", 0.03, 10), (3, size, size, 5)
    y = b.op("RESIZE_BILINEAR", x, [size, size], shape=shape, align_corners=True, version=2)
    lowered = ("DEQUANTIZE", "RESIZE_BILINEAR", "QUANTIZE")
    assert operations(b, y) == (("RESIZE_BILINEAR",) if native else lowered)
