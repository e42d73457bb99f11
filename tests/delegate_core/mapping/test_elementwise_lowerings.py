"""Elementwise ops on the values where a lowering is most likely to slip."""

import itertools

import numpy as np
import pytest

import stub_driver
from delegate_core import NnapiDelegate
from delegate_core.agreement import cpu_outputs
from delegate_core.graph import GraphBuilder
from delegate_core.mapping.refusal import Kind
from support.engine import in_interpreter
from support.lowerings import operations, refusal

NEAR_WHOLE = np.float32(
    [0, 1e-30, 0.49999997, 0.5, 0.50000006, 1.5, 2.5, 2.9999998, 4194302.5, 8388609, 1e20]
)


@pytest.mark.parametrize(
    ("op", "function"),
    [("ROUND", np.rint), ("CEIL", np.ceil), ("SIGN", np.sign), ("ABS", np.abs), ("NEG", np.negative)],
)
def test_rounding_is_exact_at_level_1(op, function):
    b, x = GraphBuilder(), np.concatenate([NEAR_WHOLE, -NEAR_WHOLE])
    with NnapiDelegate(driver="stub", feature_level=1, require_full_delegation=True) as delegate:
        ((y,),) = in_interpreter(b.write(b.op(op, b.input(x.shape))), delegate, [[x]])
    np.testing.assert_array_equal(y, function(x))


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize("reach", [1, 8, 1e4])
def test_gelu_at_level_1(approximate, reach):
    b = GraphBuilder()
    y = b.op("GELU", b.input((999,)), approximate=approximate)
    assert "LOGISTIC" in operations(b, y, np.linspace(-reach, reach, 999, dtype=np.float32), level=1)


@pytest.mark.parametrize("approximate", [False, True])
def test_neuron_has_the_tanh_gelu(approximate):
    b = GraphBuilder()
    y = b.op("GELU", b.input((2, 8)), approximate=approximate)
    assert (operations(b, y, backend="neuron") == ("GELU_V2",)) == approximate


@pytest.mark.parametrize(
    ("op", "dtype", "count", "name"),
    [
        ("SQUARED_DIFFERENCE", "int8", 2, "SQUARED_DIFFERENCE"),
        ("RSQRT", "int8", 1, "MTKEXT_RSQRT"),
        ("QUANTIZE", "uint8", 1, "REQUANTIZE"),
    ],
)
def test_neuron_stays_in_8_bits_with_its_own_operations_or_else_falls_back(op, dtype, count, name):
    b, values = GraphBuilder(), np.arange(1, 101, dtype=dtype)
    xs = [b.input((100,), dtype, 0.05) for _ in range(count)]
    y = b.op(op, *xs, dtype="int8", scale=0.1, zero_point=-128)
    inputs = (values, values[::-1].copy())[:count]
    assert operations(b, y, *inputs, backend="neuron") == (name,)
    lacking = stub_driver.Profile(devices=[stub_driver.Device(excluded_operations=[name])])
    with stub_driver.use_profile(lacking):
        assert name not in operations(b, y, *inputs, backend="neuron")


def test_cos_keeps_the_digits_of_a_large_angle():
    b, angles = GraphBuilder(), np.linspace(1e3, 1e5, 64, dtype=np.float32)
    y = b.op("COS", b.op("MUL", b.input((64,)), np.float32([2**17])))
    assert "SIN" in operations(b, y, angles / np.float32(2**17))


@pytest.mark.parametrize(("op", "scale", "zero_point"), [("LOGISTIC", 1 / 256, -128), ("TANH", 1 / 128, 0)])
@pytest.mark.parametrize(("step", "native"), [(2**-28, False), (3.9, True), (4, False), (8, False)])
def test_sigmoids_beyond_androids_fixed_point_go_through_floats(op, scale, zero_point, step, native):
    b = GraphBuilder()
    y = b.op(op, b.input((256,), "int8", step), scale=scale, zero_point=zero_point)
    assert (operations(b, y, np.arange(-128, 128, dtype=np.int8)) == (op,)) == native


def test_a_quantised_product_that_android_cannot_rescale_is_made_exactly_and_then_rescaled():
    b = GraphBuilder()
    x = b.input((64,), "int8", 0.5)
    y = b.op("MUL", x, b.input((64,), "int8", 0.5), scale=0.125, version=3)
    values = np.arange(-32, 32, dtype=np.int8)
    assert operations(b, y, values // 4, values[::-1] // 4)[-2:] == ("MUL", "ADD")


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("op", ["QUANTIZE", "RELU6"])
@pytest.mark.parametrize(("scale", "code"), [(0.3, "MUL"), (0.03, "MUL"), (0.0011, "MUL"), (0.001, "ADD")])
def test_requantising_needs_no_floats_and_is_exact(op, dtype, scale, code):
    b, x = GraphBuilder(), np.arange(256).astype(dtype)
    y = b.op(op, b.input((256,), dtype, 0.07, 100), scale=scale, zero_point=3)
    assert operations(b, y, x, level=1) == (code,)
    with NnapiDelegate(driver="stub") as delegate:
        actual = in_interpreter(b.write(y), delegate, [[x]])
    np.testing.assert_array_equal(actual, cpu_outputs(b.write(y), [[x]])["reference"])


def test_a_zero_point_out_of_range_is_refused():
    b = GraphBuilder()
    y = b.op("RELU", b.input((4,), "uint8", 0.1, -200), scale=0.2, zero_point=0)
    assert "zero point -200" in refusal(b, y).reason


def test_stored_values_that_tflite_compares_unscaled_are_refused():
    b = GraphBuilder()
    y = b.op("MAXIMUM", b.input((4,), "uint8", 0.1), b.input((4,), "uint8", 0.2))
    assert refusal(b, y).kind == Kind.UNSUPPORTED_QUANTIZATION_PARAMETERS


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((2, 3, 4, 2, 3), (3,)),
        ((2, 3, 4, 2, 3), (3, 1, 2, 1)),
        ((2, 1, 4, 1, 3), (1, 3, 1, 2, 1)),
        ((2, 2, 1, 1, 3, 2), (1, 1, 2, 3, 3, 2)),
    ],
)
@pytest.mark.parametrize("level", [1, 8])
def test_broadcasting_above_rank_4(first, second, level):
    b = GraphBuilder()
    y = b.op("ADD", b.input(first), b.input(second), shape=np.broadcast_shapes(first, second))
    assert "ADD" in operations(b, y, level=level)


@pytest.mark.parametrize(
    ("source", "target"), [*itertools.permutations(["int32", "uint8", "int8", "bool", "float32"], 2)]
)
def test_casts_wrap_and_truncate(source, target):
    b = GraphBuilder()
    if source == "float32":  # out of range, a float has no defined cast
        values = np.float32([0, 0.9, 1.5, 126.7, *([] if target == "uint8" else [-0.9, -127.5])])
    else:
        values = np.array([0, 1, 127, 128, 255, 256, -1, -128, -129, 2**31 - 1, -(2**31)]).astype(source)
    assert operations(b, b.op("CAST", b.input(values.shape, source), dtype=target), values)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("target", ["float32", "int32"])
def test_a_cast_ignores_quantisation(dtype, target):
    b = GraphBuilder()
    y = b.op("CAST", b.input((256,), dtype, 0.037, 11), dtype=target)
    assert operations(b, y, np.arange(256).astype(dtype))
