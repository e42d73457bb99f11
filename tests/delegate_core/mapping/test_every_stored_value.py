"""Quantised forms that have no operation of their own, on every value that their inputs can hold."""

import numpy as np
import pytest

import stub_driver
from delegate_core.graph import GraphBuilder
from delegate_core.mapping.refusal import Kind
from delegate_core.runtimes import installed_runtimes
from support.lowerings import operations, refusal

OLD_RUNTIME = "litert" not in installed_runtimes()
FLOATS = {"DEQUANTIZE", "QUANTIZE"}


def every(dtype, lowest=None):
    limits = np.iinfo(dtype)
    return np.arange(limits.min if lowest is None else lowest, limits.max + 1).astype(dtype)


@pytest.mark.parametrize("level", [1, 6])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("op", "options"),
    [
        *((op, {}) for op in ("ABS", "ELU", "EXP", "LOG", "RSQRT", "SQRT")),
        ("GELU", {"approximate": False}),
        ("GELU", {"approximate": True}),
    ],
)
def test_a_function_of_int8_stays_in_8_bits(op, options, seed, level):
    if OLD_RUNTIME and op in ("LOG", "SQRT"):
        pytest.skip(f"the installed TFLite runtime is too old for int8 {op}")
    b, rng = GraphBuilder(), np.random.default_rng(seed)
    zero_point = int(rng.integers(-128, 60))
    values = every("int8", zero_point if op.endswith("SQRT") else None)
    x = b.input(values.shape, "int8", rng.uniform(0.005, 0.1), zero_point)
    result = {"scale": rng.uniform(0.01, 0.06), "zero_point": int(rng.integers(-128, 0))}
    y = b.op(op, x, version=1 if op == "ELU" else 2, **result, **options)
    emitted = operations(b, y, values, level=level)
    assert emitted.count("FULLY_CONNECTED") == 2
    assert not FLOATS & set(emitted)


@pytest.mark.parametrize("seed", range(12))
def test_an_int8_squared_difference_stays_in_8_bits(seed):
    b, rng = GraphBuilder(), np.random.default_rng(seed)
    x = b.input((256, 1), "int8", 0.02, int(rng.integers(-20, 20)))
    mean = b.input((1, 256), "int8", rng.uniform(0.001, 0.02), int(rng.integers(-100, 100)))
    y = b.op("SQUARED_DIFFERENCE", x, mean, scale=rng.uniform(0.01, 0.04), zero_point=-128, version=2)
    with stub_driver.use_profile("int8-only"):
        emitted = operations(b, y, every("int8")[:, None], every("int8")[None])
    assert emitted == ("SUB", "SUB", "ADD", "MUL")


@pytest.mark.parametrize("op", ["MUL", "MAXIMUM", "MINIMUM"])
def test_arithmetic_from_older_operations(op):
    b = GraphBuilder()
    x, other = (b.input(shape, "int8", 0.5, 9) for shape in ((256, 1), (1, 256)))
    y = b.op(op, x, other, scale=0.07 if op == "MUL" else 0.5, zero_point=9, version=3)
    assert "ADD" in operations(b, y, every("int8")[:, None], every("int8")[None], level=1)


@pytest.mark.parametrize("scale", [0.5, 0.3])
def test_uint8_at_the_edges_of_an_int8_model_needs_no_floats(scale):
    b = GraphBuilder()
    x = b.op("QUANTIZE", b.input((256,), "uint8", 0.5, 127), dtype="int8", scale=scale, zero_point=-1)
    y = b.op("QUANTIZE", b.op("RELU6", x, version=2), dtype="uint8", scale=0.5, zero_point=127)
    with stub_driver.use_profile("int8-only"):
        assert not FLOATS & set(operations(b, y, every("uint8")))


@pytest.mark.parametrize("scale", [2.0**-12, 2.0**-11, 3.1e-5, 1.7e-4, 6e-4])
@pytest.mark.parametrize("op", ["EXP", "GELU", "LOG", "LOGISTIC", "RSQRT", "TANH"])
def test_a_curve_of_int16_follows_the_table_of_tflite(op, scale):
    if OLD_RUNTIME and op in ("GELU", "LOG", "RSQRT"):
        pytest.skip(f"the installed TFLite runtime is too old for int16 {op}")
    b, values = GraphBuilder(), every("int16", 0 if op == "RSQRT" else None)
    result = 2.0**-15 if op in ("LOGISTIC", "TANH") else 3.3e-4
    y = b.op(op, b.input(values.shape, "int16", scale), scale=result, version=2)
    assert operations(b, y, values)[-1] == "GATHER"


@pytest.mark.parametrize("length", [1, 2, 3, 17, 700])
@pytest.mark.parametrize("scale", [1e-5, 8.6e-5, 1.1e-3])
def test_int16_softmax_follows_the_tables_of_tflite(scale, length):
    b, shape = GraphBuilder(), (30000 // length, length)
    y = b.op("SOFTMAX", b.input(shape, "int16", scale), scale=2.0**-15, version=3)
    assert "GATHER" in operations(b, y)


def test_int16_is_clamped_and_rounded_between_nodes():
    b = GraphBuilder()
    x = b.input((65536,), "int16", 1e-3)
    coarse = b.op("MUL", x, b.constant([1], "int16", 1.0), scale=1e-3 * 7, version=4)
    narrow = b.op("MUL", coarse, b.constant([1], "int16", 1.0), scale=1e-3 / 2, version=4)
    y = b.op("MUL", narrow, b.constant([1], "int16", 1.0), scale=1e-3, version=4)
    assert "MUL" in operations(b, y, every("int16"))


def test_int16_is_not_computed_in_float16():
    b = GraphBuilder()
    x = b.input((4,), "int16", 1e-3)
    y = b.op("MUL", x, x, scale=1e-2, version=4)
    assert refusal(b, y, allow_fp16=True).kind == Kind.UNSUPPORTED_INPUT_TYPE
