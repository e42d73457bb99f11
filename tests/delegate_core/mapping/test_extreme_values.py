"""The mappings that move, select and reduce, on infinities, NaN, extreme magnitudes and stray indexes.

NNAPI_EXAMPLES makes the searches longer.
"""

import os

import numpy as np
import pytest

import stub_driver
from delegate_core import NnapiDelegate, Session
from delegate_core.agreement import cpu_outputs
from delegate_core.graph import GraphBuilder, write
from delegate_core.testing import check_mapping, nodes
from delegate_core.testing.delegated import open_delegate
from delegate_core.testing.searching import search
from delegate_core.testing.strategies.extremes import (
    KINDS,
    with_extremes,
    with_large_integers,
    with_stray_indexes,
)
from nnapi_py import DriverError
from support.lowerings import operations

EXAMPLES = int(os.environ.get("NNAPI_EXAMPLES", "15"))
FINITE = ("huge", "tiny")
#: The kinds of extremes for which each op has one right answer. NNAPI leaves open how NaN is ordered, and
#: whether a sum of huge terms overflows depends on their order.
FLOAT_OPS = {
    **dict.fromkeys(["BROADCAST_TO", "DYNAMIC_UPDATE_SLICE", "FILL", "PADV2", "TILE", "TRANSPOSE"], KINDS),
    **dict.fromkeys(["SELECT", "SELECT_V2", "MATRIX_SET_DIAG", "DIV", "FLOOR_DIV", "FLOOR_MOD"], KINDS),
    **dict.fromkeys(["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"], KINDS),
    **dict.fromkeys(["SUM", "MEAN", "CUMSUM"], ("infinite", "nan", "tiny")),
    **dict.fromkeys(["ARG_MAX", "ARG_MIN"], ("infinite", *FINITE)),
    **dict.fromkeys(["REDUCE_MAX", "REDUCE_MIN"], FINITE),
}
#: The inputs of each op that may hold any int32.
INTEGER_OPS = {
    **dict.fromkeys(
        ["RESHAPE", "TRANSPOSE", "SLICE", "PAD", "REDUCE_MAX", "ARG_MIN", "CAST", "ONE_HOT"], (0,)
    ),
    **dict.fromkeys(["CONCATENATION", "PACK", "SELECT_V2", "DYNAMIC_UPDATE_SLICE"], (0, 1, 2)),
    **dict.fromkeys(["EQUAL", "LESS", "GREATER_EQUAL"], (0, 1)),
}


def taken(op, strategy, **options):
    return check_mapping(op, strategy=strategy, examples=EXAMPLES, **options).accepted


@pytest.mark.parametrize("profile", ["default", "armnn"])
@pytest.mark.parametrize("op", FLOAT_OPS)
def test_extreme_floats(op, profile):
    with stub_driver.use_profile(profile):
        assert taken(op, with_extremes(nodes(op), FLOAT_OPS[op]))


@pytest.mark.parametrize(
    "op", ["BROADCAST_TO", "SUM", "MEAN", "CUMSUM", "REDUCE_MIN", "FLOOR_DIV", "FLOOR_MOD"]
)
def test_extreme_floats_at_level_1(op):
    assert taken(op, with_extremes(nodes(op), FLOAT_OPS[op]), feature_level=1)


@pytest.mark.parametrize("profile", ["default", "armnn"])
@pytest.mark.parametrize("op", INTEGER_OPS)
def test_large_integers(op, profile):
    cases = nodes(op).filter(lambda case: any(array.dtype == np.int32 for array in case.invocations[0]))
    with stub_driver.use_profile(profile):
        assert taken(op, with_large_integers(cases, INTEGER_OPS[op]))


def run(b, y, *inputs, **options):
    with Session(b.write(y), NnapiDelegate(driver="stub", **options)) as session:
        assert session.report.fully_delegated, session.report
        return session.run(*inputs)[0]


@pytest.mark.parametrize("level", [1, 3])
@pytest.mark.parametrize(("op", "sign"), [("REDUCE_MAX", 1), ("REDUCE_MIN", -1)])
def test_an_infinite_extreme_is_told_from_the_largest_float(op, sign, level):
    b, x = GraphBuilder(), np.float32([[1, np.inf], [np.finfo(np.float32).max, 2], [-np.inf, 3]]) * sign
    result = run(b, b.op(op, b.input((3, 2)), [1], shape=(3,)), x, feature_level=level)
    np.testing.assert_array_equal(result, sign * (sign * x).max(1))


def test_running_sums_overflow_where_tflites_do():
    b, x = (
        GraphBuilder(),
        np.float32([[3e38, 3e38, -3e38, 1], [-3e38, 3e38, 3e38, 1], [1, -np.inf, 2, np.inf]]),
    )
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run(b, b.op("CUMSUM", b.input((3, 4)), np.int32(1)), x), x.cumsum(1))


@pytest.mark.parametrize("magnitude", [1e-30, 1e30])
def test_a_spectrum_keeps_magnitudes_whose_squares_leave_float32(magnitude):
    b, x = GraphBuilder(), np.float32([[3, -1, 2, 7]]) * np.float32(magnitude)
    transform = b.op("RFFT2D", b.input((1, 4)), [1, 4], shape=(1, 3), dtype="complex64")
    result = run(b, b.op("COMPLEX_ABS", transform, dtype="float32"), x)
    np.testing.assert_allclose(result, abs(np.fft.rfft(x.astype(float))), rtol=1e-5)


@pytest.mark.parametrize("profile", ["default", "armnn", "int8-only"])
@pytest.mark.parametrize(("op", "position"), [("GATHER", 1), ("GATHER_ND", 1), ("EMBEDDING_LOOKUP", 0)])
def test_a_stray_index_is_an_error(op, position, profile):
    """Old TFLite kernels read outside the table, so numpy says which indexes are out of range."""
    errors = []

    def check(case):
        main = case.graph.subgraphs[0]
        node, fed = main.nodes[0], dict(zip(main.inputs, case.invocations[0]))
        indexes, table = fed[node.inputs[position]], main.tensors[node.inputs[1 - position]]
        limits = (
            table.shape[: indexes.shape[-1]]
            if op == "GATHER_ND"
            else table.shape[node.options.get("axis", 0)]
        )
        if ((indexes >= 0) & (indexes < limits)).all():
            return
        model = write(case.graph)
        if delegate.plan(model).report.fully_delegated:
            with Session(model, delegate) as session, pytest.raises(DriverError):
                session.run(*case.invocations[0])
            errors.append(case)

    def is_fed(case):
        main = case.graph.subgraphs[0]
        return main.nodes[0].inputs[position] in main.inputs

    with stub_driver.use_profile(profile), open_delegate() as delegate:
        search(with_stray_indexes(nodes(op).filter(is_fed), position), check, examples=2 * EXAMPLES)
    assert errors


@pytest.mark.parametrize(
    ("op", "good", "bad", "rest", "options"),
    [
        ("GATHER", [[3], [0], [0]], [[4], [0], [0]], [], {"shape": (3, 1), "axis": 1, "batch_dims": 1}),
        ("GATHER", [[0], [0], [0]], [[0], [-1], [0]], [], {"shape": (3, 1), "axis": 1, "batch_dims": 1}),
        ("GATHER_ND", [[1, 0]], [[1, -1]], [], {"shape": (1,)}),
        ("GATHER_ND", [[0, 1]], [[2**30, 1]], [], {"shape": (1,)}),
        ("REVERSE_SEQUENCE", [4, -2, 0], [5, 2, 2], [], {"seq_dim": 1, "batch_dim": 0}),
        ("SLICE", [1, 0], [2, 0], [[2, 4]], {"shape": (2, 4)}),
        ("SLICE", [1, 0], [0, 1], [[2, 4]], {"shape": (2, 4)}),
    ],
)
def test_an_index_out_of_range_does_not_reach_a_neighbouring_row(op, good, bad, rest, options):
    b, x = GraphBuilder(), np.arange(12, dtype=np.float32).reshape(3, 4)
    y = b.op(op, b.input((3, 4)), b.input(np.shape(good), "int32"), *rest, **options)
    expected = cpu_outputs(b.write(y), [[x, np.int32(good)]])["reference"][0][0]
    np.testing.assert_array_equal(run(b, y, x, np.int32(good)), expected)
    with pytest.raises(DriverError):
        run(b, y, x, np.int32(bad))


def test_a_selection_keeps_quantised_values_that_float32_cannot_hold():
    b, kind = GraphBuilder(), ("uint8", 2e36)
    y = b.tensor((2,), *kind)
    b.node("SELECT_V2", [b.input((2,), "bool"), b.input((2,), *kind), b.input((2,), *kind)], [y])
    assert operations(b, y, np.array([True, False]), np.uint8([200, 1]), np.uint8([2, 210]))[-1] == "GATHER"
