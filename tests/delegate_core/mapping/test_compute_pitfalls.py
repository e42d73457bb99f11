"""Computing nodes that have broken other delegates."""

import numpy as np
import pytest

from delegate_core import NnapiDelegate
from delegate_core.agreement import run_interpreter
from delegate_core.graph import GraphBuilder
from delegate_core.mapping.refusal import Kind
from delegate_core.runtimes import make_interpreter
from support.engine import check
from support.lowerings import operations, refusal

WEIGHTS = np.random.default_rng(0).uniform(-1, 1, (2, 3, 3, 2)).astype(np.float32)


def left_on_cpu(b, y, level=8):
    """Why the node that makes `y` is refused, after checking that it runs beside a delegated one."""
    model = b.write(y, b.op("RELU", b.input((4,))))
    with NnapiDelegate(driver="stub", feature_level=level) as delegate:
        report = check(model, delegate)
    (node,) = report.subgraphs[0].refused
    assert report.delegated == 1
    return node.refusal


@pytest.mark.parametrize("shape", [(), (2, 3)])
@pytest.mark.parametrize("constant", [False, True])
def test_pow_with_a_scalar_exponent(shape, constant):
    b = GraphBuilder()
    exponent = np.array(2.5, np.float32)
    y = b.op("POW", b.input(shape), exponent if constant else b.input(()))
    assert operations(b, y, np.full(shape, 1.5, np.float32), *[exponent][constant:]) == ("POW",)


def test_int16_convolution_with_an_int64_bias_is_computed_in_float():
    b = GraphBuilder()
    x = b.input((1, 4, 4, 2), "int16", 2**-12)
    weights, bias = b.constant(WEIGHTS * 100, "int8", 0.01), b.constant([5, -5], "int64", 0.01 * 2**-12)
    y = b.op("CONV_2D", x, weights, bias, scale=2**-9, version=4)
    assert operations(b, y)[:2] == ("DEQUANTIZE", "CONV_2D")


@pytest.mark.parametrize("activation", ["TANH", "SIGN_BIT"])
@pytest.mark.parametrize("op", ["ADD", "DIV", "CONV_2D", "MAX_POOL_2D"])
def test_an_activation_that_cannot_be_fused_is_refused(op, activation):
    b = GraphBuilder()
    x = b.input((1, 4, 4, 2))
    rest = {"CONV_2D": [WEIGHTS, np.float32([1, 2])], "MAX_POOL_2D": []}.get(op, [np.float32([2, 3])])
    window = {"filter_width": 2, "filter_height": 2} if op == "MAX_POOL_2D" else {}
    refused = left_on_cpu(b, b.op(op, x, *rest, fused_activation_function=activation, **window))
    assert refused.kind == Kind.NO_ACTIVATION_EXPECTED
    assert activation in refused.reason


def test_tanh_after_a_hybrid_product_is_an_operation_of_its_own():
    b = GraphBuilder()
    weights = b.constant(WEIGHTS.reshape(4, 9) * 127, "int8", 1 / 127)
    y = b.op(
        "FULLY_CONNECTED", b.input((1, 9)), weights, None, shape=(1, 4), fused_activation_function="TANH"
    )
    model, x = b.write(y), np.linspace(-1, 1, 9, dtype=np.float32)[None]
    with NnapiDelegate(driver="stub") as delegate:
        ((ours,),) = run_interpreter(make_interpreter(model, delegates=[delegate]), [[x]])
        assert delegate.report.nodes[0].operations == ("DEQUANTIZE", "FULLY_CONNECTED", "TANH")
    np.testing.assert_allclose(ours, np.tanh(x @ b.tensors[weights].data.T / 127), atol=1e-6)
    ((theirs,),) = run_interpreter(make_interpreter(model, kernels="reference"), [[x]])
    np.testing.assert_allclose(ours, theirs, atol=0.02)  # the hybrid kernel rounds its input to 8 bits


def test_an_option_that_is_not_honoured_refuses_the_node():
    b = GraphBuilder()
    weights = b.constant(np.ones((4, 16)), "uint8", 0.5)
    x = b.input((1, 16), "uint8", 0.5)
    y = b.op("FULLY_CONNECTED", x, weights, None, shape=(1, 4), weights_format="SHUFFLED4x16INT8")
    assert "weights_format='SHUFFLED4x16INT8'" in refusal(b, y).reason


def test_a_newer_version_refuses_the_node():
    b = GraphBuilder()
    assert refusal(b, b.op("SOFTMAX", b.input((1, 4)), version=99)).kind == Kind.UNSUPPORTED_OPERATOR_VERSION


def test_int64_arithmetic_stays_on_the_cpu():
    b = GraphBuilder()
    y = b.op("ADD", b.input((3,), "int64"), np.int64([2**40, 1, 2]), version=4)
    assert left_on_cpu(b, y).kind == Kind.UNSUPPORTED_INPUT_TYPE


def test_a_float_is_not_cast_to_int64():
    b = GraphBuilder()
    assert "may not fit" in left_on_cpu(b, b.op("CAST", b.input((3,)), dtype="int64")).reason


def test_an_int64_index_provably_fits():
    b = GraphBuilder()
    index = b.op("ARG_MAX", b.input((2, 9)), [1], shape=(2,), dtype="int64")
    assert operations(b, b.op("CAST", index, dtype="float32")) == ("CAST",)


def test_transpose_conv_whose_inputs_are_tensors_5_3_and_7():
    b = GraphBuilder()
    made = {
        3: lambda: b.constant(WEIGHTS),
        5: lambda: b.constant([1, 8, 6, 2]),
        7: lambda: b.input((1, 4, 3, 2)),
    }
    for index in range(8):
        made.get(index, lambda: b.constant([9, 9, 9, 9]))()
    y = b.op("TRANSPOSE_CONV", 5, 3, 7, shape=(1, 8, 6, 2), dtype="float32", stride_w=2, stride_h=2)
    assert operations(b, y) == ("TRANSPOSE_CONV_2D",)


@pytest.mark.parametrize("level", [1, 2])
def test_oblong_bilinear_resizing_needs_level_3(level):
    b = GraphBuilder()
    y = b.op("RESIZE_BILINEAR", b.input((1, 2, 2, 1)), [3, 5], shape=(1, 3, 5, 1))
    assert operations(b, y, level=3) == ("RESIZE_BILINEAR",)
    assert left_on_cpu(b, y, level).hint == "feature level 3"


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(("scale", "output_scale"), [(0.03, 0.02), (0.25, 0.125), (0.004, 0.002)])
def test_quantised_hard_swish_over_all_values(dtype, scale, output_scale):
    b, lowest = GraphBuilder(), np.iinfo(dtype).min
    x = b.input((256,), dtype, scale, lowest + 120)
    y = b.op("HARD_SWISH", x, scale=output_scale, zero_point=lowest + 20)
    values = (np.arange(256) + lowest).astype(dtype)
    assert operations(b, y, values, level=4) == ("HARD_SWISH",)
    assert "HARD_SWISH" not in operations(b, y, values, level=3)
