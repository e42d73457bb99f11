"""Operators, optional biases and layers on a model's tensors give what numpy gives."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal

import nnapi_py
from nnapi_py import InputError, tensor_type
from nnapi_py.quantization import dequantize, quantize, to_stored

BINARY = "add sub mul truediv floordiv pow lt le gt ge eq ne"


def ramp(*shape, dtype=np.float32):
    return (np.arange(math.prod(shape)) % 7 + 1).reshape(shape).astype(dtype)


def computed(function, *inputs, shapes=None):
    """The result of `function(model, *tensors)` on the stub."""
    model = nnapi_py.load("stub").model()
    tensors = [model.input(shape, x.dtype) for x, shape in zip(inputs, shapes or [x.shape for x in inputs])]
    model.finish(function(model, *tensors))
    return model.compile().run(*inputs)[0]


@pytest.mark.parametrize("other", [2, np.float64(1.5), [1, 2, 3], ramp(2, 1).astype(float)], ids=repr)
@pytest.mark.parametrize("name", BINARY.split())
def test_numbers_and_arrays_go_on_either_side(name, other):
    apply, x, same = getattr(operator, name), ramp(2, 3), np.float32(other)
    assert_allclose(computed(lambda _, t: apply(t, other), x), apply(x, same), rtol=1e-6)
    assert_allclose(computed(lambda _, t: apply(other, t), x), apply(same, x), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32])
def test_a_formula_keeps_its_type(dtype):
    x, y = ramp(2, 3, dtype=dtype), ramp(3, dtype=dtype)
    result = computed(lambda _, a, b: -(a * b - 3) // 2 + a, x, y)
    assert result.dtype == dtype
    assert_array_equal(result, -(x * y - 3) // 2 + x)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 3), (3, 4)),
        ((3,), (3, 4)),
        ((2, 3), (3,)),
        ((3,), (3,)),
        ((2, 5, 3), (3, 4)),
        ((2, 5, 3), (2, 3, 4)),
        ((5, 3), (2, 3, 4)),
        ((3,), (2, 3, 4)),
        ((2, 1, 5, 3), (3, 3, 4)),
    ],
)
def test_matrix_products(left, right):
    a, b = ramp(*left), ramp(*right)
    expected = np.atleast_1d(a @ b)
    assert_array_equal(computed(lambda _, x, y: x @ y, a, b), expected, strict=True)
    assert_array_equal(computed(lambda _, x: x @ b, a), expected, strict=True)
    assert_array_equal(computed(lambda _, y: a @ y, b), expected, strict=True)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data(), arrays.array_shapes(max_dims=3, max_side=4))
def test_subscripts(data, shape):
    x, key = ramp(*shape), data.draw(arrays.basic_indices(shape, allow_newaxis=True, max_dims=4))
    if x[key].size:
        assert_array_equal(computed(lambda _, t: t[key] + 0, x), np.atleast_1d(x[key]), strict=True)
    else:
        with pytest.raises(InputError, match="can't be empty"):
            computed(lambda _, t: t[key], x)


@pytest.mark.parametrize("key", [np.s_[1:, 0], np.s_[-1], np.s_[::-1], np.s_[:-1, None]], ids=str)
def test_subscripts_and_products_on_an_unknown_size(key):
    x, w = ramp(3, 2, 4), ramp(4, 5)
    assert_array_equal(computed(lambda _, t: t[key], x, shapes=[(None, 2, 4)]), x[key])
    assert_array_equal(computed(lambda _, t: t @ w, x, shapes=[(None, 2, 4)]), x @ w)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda f, i, q: i / 2, InputError, "write //"),
        (lambda f, i, q: i + 0.5, InputError, "0.5 is not one"),
        (lambda f, i, q: q * q, InputError, r"ops.mul\(a, b, scale="),
        (lambda f, i, q: f @ np.ones((3, 3)), InputError, r"shapes \(4,\) and \(3, 3\)"),
        (lambda f, i, q: f[4], IndexError, "out of range"),
        (lambda f, i, q: f[0, 0], IndexError, "too many"),
        (lambda f, i, q: f[[0, 1]], InputError, "gather"),
        (lambda f, i, q: f + "1", TypeError, "unsupported operand"),
        (lambda f, i, q: bool(f), TypeError, "neither true nor false"),
    ],
)
def test_misuse_is_explained_and_adds_nothing(nnapi, misuse, error, message):
    model = nnapi.model()
    tensors = model.input((4,)), model.input((4,), np.int32), model.input((4,), np.int8, 0.5)
    with pytest.raises(error, match=message):
        misuse(*tensors)
    assert (len(model.spec.operands), model.spec.operations) == (3, [])


def test_a_quantised_tensor_is_compared_by_its_real_values(nnapi):
    model = nnapi.model()
    x = model.input((3,), np.int8, 0.5, 10)
    model.finish(x > 0.7)
    assert model.compile().run(quantize([0, 0.5, 1], x))[0].tolist() == [False, False, True]
    assert {x: "kept"}[x] == "kept"


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("name", "filter_shape", "more"),
    [
        ("conv_2d", (3, 1, 1, 2), {}),
        ("depthwise_conv_2d", (1, 1, 1, 2), {}),
        ("grouped_conv_2d", (4, 1, 1, 1), {"groups": 2}),
        ("transpose_conv_2d", (3, 1, 1, 2), {"output_shape": [1, 2, 2, 3]}),
        ("fully_connected", (3, 2), {}),
    ],
)
def test_a_bias_may_be_left_out(name, filter_shape, more, dtype):
    def layer(*bias):
        return computed(lambda model, x: getattr(model.ops, name)(x, ramp(*filter_shape), *bias, **more), x)

    x = ramp(1, 2, 2, 2, dtype=dtype)
    assert_array_equal(layer(), layer(None))
    assert_array_equal(layer() + 1, layer(np.ones(layer().shape[-1])))


@pytest.mark.parametrize("scale", [0.25, [0.25, 0.5]])
def test_a_quantised_layer_needs_no_bias(nnapi, scale):
    model, real = nnapi.model(), np.float32([[1, 2], [-3, 4]]).reshape(2, 1, 1, 2)
    x = model.input((1, 1, 1, 2), np.int8, 0.5, -3)
    weights = model.constant(quantize(real, tensor_type(real.shape, np.int8, scale)), np.int8, scale)
    y = model.ops.conv_2d(x, weights, scale=0.5, zero_point=5)
    model.finish(y)
    compilation = model.compile()
    assert dequantize(compilation.run(quantize([[[[2, 1]]]], x))[0], y).ravel().tolist() == [4, -2]
    with pytest.raises(InputError, match=r"nnapi_py\.quantize") as caught:
        compilation.run(np.ones((1, 1, 1, 2), np.float32))
    assert "astype" not in str(caught.value)


def test_quantising_rounds_halves_away_from_zero_and_clamps():
    like = tensor_type((6,), np.int8, 0.5, 1)
    assert quantize([0.25, -0.25, 0.2, 1e9, -np.inf, 1.25], like).tolist() == [2, 0, 1, 127, -128, 4]
    assert to_stored(np.float32([3e9, -3e9]), np.int32, 1).tolist() == [2**31 - 1, -(2**31)]
    with pytest.raises(InputError, match="NaN"):
        quantize([np.nan], like)
    with pytest.raises(InputError, match="not quantised"):
        quantize([1], tensor_type((1,)))
    with pytest.raises(InputError, match="only integers"):
        dequantize([0.5], like)


def test_zero_points_for_each_channel_count_or_are_refused(nnapi):
    like = tensor_type((2, 1), np.int8, [1, 0.5])
    like = like._replace(channels=like.channels._replace(zero_points=np.int32([3, -3])))
    assert quantize([[1], [1]], like).tolist() == [[4], [-1]]
    assert dequantize([[4], [-1]], like).tolist() == [[1], [1]]
    with pytest.raises(InputError, match="only Neuron"):
        nnapi.model().add_operand(like)


def test_gelu_in_both_forms():
    x = np.linspace(-30, 30, 601, dtype=np.float32)
    exact = [value * (1 + math.erf(value / math.sqrt(2))) / 2 for value in x.tolist()]
    by_tanh = x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x.astype(float) ** 3)))
    assert_allclose(computed(lambda model, t: model.gelu(t), x), exact, rtol=1e-6, atol=1e-6)
    assert_allclose(computed(lambda model, t: model.gelu(t, approximate=True), x), by_tanh, 1e-6, 1e-6)


@pytest.mark.parametrize("axes", [-1, (1, 2)])
def test_layer_norm(axes):
    x, gamma, beta = ramp(2, 3, 4), ramp(4), [1, 0, -1, 2]
    expected = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5) * gamma + beta
    assert_allclose(
        computed(lambda model, t: model.layer_norm(t, gamma, beta, axes=axes), x), expected, atol=1e-5
    )
