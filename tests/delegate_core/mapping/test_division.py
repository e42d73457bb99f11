"""Quotients and remainders, on the values where a lowering is most likely to slip."""

import itertools

import numpy as np
import pytest

import stub_driver
from delegate_core import NnapiDelegate, Session
from delegate_core.graph import GraphBuilder
from delegate_core.testing.strategies.draft import OLD_RUNTIME
from nnapi_py import DriverError
from support.lowerings import operations, refusal

LARGEST = np.finfo(np.float32).max
FLOATS = np.float32(
    [0, 1e-45, 1e-38, 1e-10, 0.75, 1, 7.5, 8, 2**23 + 1, 1.9524017e9, LARGEST, np.inf, np.nan]
)


def delegated(b, y, *inputs, **options):
    with Session(b.write(y), NnapiDelegate(driver="stub", **options)) as session:
        assert session.report.fully_delegated, session.report
        return session.run(*inputs)[0]


@pytest.mark.parametrize("level", [1, 8])
@pytest.mark.parametrize("divisor", [1, -1, 2, -8, 2**14])
def test_floats_divide_exactly_by_a_power_of_two(divisor, level):
    x = np.concatenate([FLOATS, -FLOATS])
    with np.errstate(invalid="ignore"):
        expected = {
            "FLOOR_DIV": np.floor(x.astype(float) / divisor),
            "FLOOR_MOD": np.mod(x, np.float32(divisor)),
        }
    for op, wanted in expected.items():
        b = GraphBuilder()
        y = b.op(op, b.input(x.shape), np.float32(divisor), version=2)
        np.testing.assert_array_equal(delegated(b, y, x, feature_level=level), wanted.astype(np.float32))


@pytest.mark.parametrize("op", ["FLOOR_DIV", "FLOOR_MOD"])
@pytest.mark.parametrize("divisor", [7, 0.1, 0.5, 0, np.inf, [2, 4]])
def test_other_float_divisors_stay_on_the_cpu(op, divisor):
    b = GraphBuilder()
    assert "power of two" in refusal(b, b.op(op, b.input((2,)), np.float32(divisor), version=2)).reason


@pytest.mark.parametrize("op", ["DIV", "FLOOR_DIV", "FLOOR_MOD"])
def test_integer_division_with_every_sign(op):
    pairs = itertools.product([7, -7, 6, -6, 1, -1, 0, 2**31 - 1, 1 - 2**31], [3, -3, 1, -1])
    b = GraphBuilder()
    y = b.op(op, b.input((36,), "int32"), b.input((36,), "int32"))
    assert "DIV" in operations(b, y, *np.int32(list(pairs)).T.copy())


@pytest.mark.parametrize("op", ["DIV", "FLOOR_MOD"])
@pytest.mark.parametrize("divisor", [48, -7])
def test_integer_division_by_a_constant_needs_no_mul(op, divisor):
    b, x = GraphBuilder(), np.int32([-(2**31), -49, -48, -1, 0, 47, 2**24 + 1, 2**31 - 1])
    with stub_driver.use_profile("armnn"):
        assert "MUL" not in operations(b, b.op(op, b.input(x.shape, "int32"), np.int32(divisor)), x)


@pytest.mark.parametrize(
    ("op", "kind"),
    [("DIV", ("int32",)), ("FLOOR_DIV", ("int32",)), ("FLOOR_MOD", ("int32",)), ("DIV", ("uint8", 0.5, 3))],
)
def test_a_zero_divisor_is_an_error_as_in_tflite(op, kind):
    b, zero = GraphBuilder(), kind[-1] if len(kind) > 1 else 0
    y = b.op(op, b.input((2,), *kind), b.input((2,), *kind))
    x = np.array([9, 9], kind[0])
    assert delegated(b, y, x, x).shape == (2,)
    with pytest.raises(DriverError):
        delegated(b, y, x, np.array([9, zero], kind[0]))


@pytest.mark.skipif(OLD_RUNTIME, reason="tflite-runtime overflows on tiny quotients, and has no int8 DIV")
@pytest.mark.parametrize(("dtype", "middle"), [("uint8", 128), ("int8", 0)])
def test_quantised_division_of_every_pair(dtype, middle):
    steps = np.arange(-128, 128)
    b = GraphBuilder()
    y = b.op(
        "DIV",
        b.input((256, 1), dtype, 0.1, middle + 9),
        b.input((255,), dtype, 0.05, middle),
        shape=(256, 255),
        scale=0.07,
        zero_point=middle - 20,
    )
    inputs = (steps + middle).astype(dtype)[:, None], (steps[steps != 0] + middle).astype(dtype)
    assert "DIV" in operations(b, y, *inputs)
