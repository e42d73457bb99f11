"""The mappings that move, select and reduce, on devices that refuse their first forms.

NNAPI_EXAMPLES makes the searches longer, and NNAPI_SEED varies them.
"""

import os
import random

import numpy as np
import pytest

import stub_driver
from delegate_core import NnapiDelegate
from delegate_core.graph import GraphBuilder
from delegate_core.testing import Case, NothingTested, check_agreement, check_mapping
from delegate_core.testing.delegated import open_delegate
from delegate_core.testing.searching import search
from delegate_core.testing.strategies.index_graphs import index_graphs
from nnapi_py.codes import Op
from support.lowerings import operations

EXAMPLES = int(os.environ.get("NNAPI_EXAMPLES", "12"))
SEED = int(os.environ.get("NNAPI_SEED", "0"))

TYPES = [
    "TENSOR_FLOAT32",
    "TENSOR_INT32",
    "TENSOR_BOOL8",
    "TENSOR_QUANT8_ASYMM",
    "TENSOR_QUANT8_ASYMM_SIGNED",
]

#: For each op, sets of operations that it can do without.
SPARED = {
    "ARG_MAX": ["ARGMAX"],
    "BROADCAST_TO": ["TILE", "TILE CONCATENATION PACK"],
    "CAST": ["SELECT"],
    "CONCATENATION": ["CONCATENATION", "CONCATENATION GATHER EMBEDDING_LOOKUP"],
    "CUMSUM": ["UNIDIRECTIONAL_SEQUENCE_RNN", "UNIDIRECTIONAL_SEQUENCE_RNN REDUCE_SUM"],
    "DEPTH_TO_SPACE": ["DEPTH_TO_SPACE"],
    "DYNAMIC_UPDATE_SLICE": ["SELECT SLICE", "CONCATENATION SUB"],
    "EQUAL": ["EQUAL", "SELECT EQUAL NOT_EQUAL"],
    "FLOOR_MOD": ["SUB PRELU"],
    "GATHER": ["GATHER"],
    "GATHER_ND": ["MUL SPLIT", "GATHER", "GATHER EMBEDDING_LOOKUP HASHTABLE_LOOKUP"],
    "GREATER_EQUAL": ["GREATER_EQUAL", "SELECT"],
    "LESS": ["LESS", "SELECT LESS GREATER"],
    "LOGICAL_AND": ["LOGICAL_AND"],
    "LOGICAL_NOT": ["LOGICAL_NOT", "LOGICAL_NOT EQUAL"],
    "MATRIX_SET_DIAG": ["SELECT"],
    "MEAN": ["MEAN", "MEAN REDUCE_SUM"],
    "MIRROR_PAD": ["MIRROR_PAD STRIDED_SLICE"],
    "ONE_HOT": ["SELECT", "EQUAL TILE"],
    "PACK": ["PACK", "PACK CONCATENATION"],
    "PAD": ["PAD", "PAD PAD_V2"],
    "REDUCE_ALL": ["REDUCE_ALL", "SELECT"],
    "REDUCE_MIN": ["REDUCE_MIN", "REDUCE_MIN MINIMUM"],
    "REVERSE_SEQUENCE": ["SELECT MINIMUM"],
    "REVERSE_V2": ["REVERSE STRIDED_SLICE"],
    "SELECT_V2": ["SELECT", "SELECT MINIMUM", "TILE"],
    "SLICE": ["SLICE STRIDED_SLICE", "SLICE STRIDED_SLICE GATHER EMBEDDING_LOOKUP HASHTABLE_LOOKUP"],
    "SPACE_TO_BATCH_ND": ["SPACE_TO_BATCH_ND"],
    "SPACE_TO_DEPTH": ["SPACE_TO_DEPTH"],
    "SPLIT": ["SPLIT SLICE"],
    "SQUEEZE": ["RESHAPE"],
    "SUM": ["REDUCE_SUM", "REDUCE_SUM MEAN TRANSPOSE"],
    "TILE": ["TILE", "TILE CONCATENATION"],
    "TRANSPOSE": ["TRANSPOSE"],
}


def device(**limits):
    return stub_driver.use_profile(stub_driver.Profile(devices=[stub_driver.Device(**limits)]))


def taken(op, examples, seed=SEED):
    try:
        return check_mapping(op, examples=examples, seed=seed).accepted
    except NothingTested:
        return 0


@pytest.mark.parametrize(("op", "refused"), [(op, each) for op, sets in SPARED.items() for each in sets])
def test_an_op_is_taken_without_its_usual_operations(op, refused):
    with device(excluded_operations=refused.split()):
        assert taken(op, EXAMPLES) >= EXAMPLES / 3 or taken(op, 60) >= 20


def random_device(rng):
    excluded = [code.name for code in Op if rng.random() < 0.25]
    limited = {code.name: rng.sample(TYPES, 3) for code in Op if rng.random() < 0.25}
    return device(excluded_operations=excluded, operation_types=limited)


@pytest.mark.parametrize("op", SPARED)
def test_whatever_a_device_refuses_the_results_are_the_same(op):
    rng, count = random.Random(f"{op} {SEED}"), 0
    for seed in range(5 * EXAMPLES):
        with random_device(rng):
            count += taken(op, 5, seed)
        if count >= EXAMPLES / 2:
            return
    pytest.fail(f"only {count} examples were delegated")


def reports_on_index_graphs(examples, seed):
    reports = []
    with open_delegate() as delegate:
        search(
            index_graphs(),
            lambda case: reports.append(check_agreement(case, delegate)),
            examples=examples,
            seed=seed,
        )
    return reports


@pytest.mark.parametrize("profile", ["default", "armnn"])
def test_index_and_mask_arithmetic_stays_whole(profile):
    with stub_driver.use_profile(profile):
        reports = reports_on_index_graphs(2 * EXAMPLES, SEED)
    assert all(report.fully_delegated for report in reports), [
        str(r) for r in reports if not r.fully_delegated
    ]


def test_index_and_mask_arithmetic_on_random_devices():
    rng, nodes = random.Random(SEED), []
    for seed in range(EXAMPLES):
        with random_device(rng):
            nodes += [node for report in reports_on_index_graphs(4, seed) for node in report.nodes]
    assert sum(node.refusal is None for node in nodes) > len(nodes) / 2


def whole(b, ys, *inputs, **options):
    """The report on a model that is one partition, and agrees with the CPU's kernels."""
    with open_delegate(**options) as delegate:
        report = check_agreement(Case(b.graph(*ys), (inputs,)), delegate)
    assert report.fully_delegated, report
    assert len(report.partitions) == 1
    return report


def cache_update(b, kind, starts, size):
    cache, update = b.input((1, size, 2), *kind), b.input((1, 3, 2), *kind)
    values = np.arange(size * 2 + 6).reshape(1, -1, 2) % 100
    return b.op("DYNAMIC_UPDATE_SLICE", cache, update, starts), np.split(values.astype(kind[0]), [size], 1)


@pytest.mark.parametrize("profile", ["armnn", "int8-only"])
@pytest.mark.parametrize("position", [-5, 2049, 2**31 - 1])
def test_a_long_cache_is_updated_at_a_packed_position(profile, position):
    b = GraphBuilder()
    first = b.op(
        "RESHAPE", b.op("SLICE", b.input((3,), "int32"), [0], [1], shape=(1,)), np.int32([]), shape=()
    )
    starts = b.op("PACK", np.int32(0), first, np.int32(0), shape=(3,), values_count=3)
    y, arrays = cache_update(b, ("int8", 0.5), starts, 4096)
    with stub_driver.use_profile(profile):
        whole(b, [y], np.int32([position, 0, 0]), *arrays)


def test_a_position_that_the_model_moves_as_a_float_stays_exact_in_float16():
    b = GraphBuilder()
    floats = b.op("SLICE", b.op("CAST", b.input((3,), "int32"), dtype="float32"), [0], [1], shape=(1,))
    joined = b.op("CONCATENATION", np.float32([0]), floats, np.float32([0]), shape=(3,))
    y, arrays = cache_update(b, ("int8", 0.5), b.op("CAST", joined, dtype="int32"), 4096)
    with stub_driver.use_profile("fp16"):
        whole(b, [y], np.int32([3001, 0, 0]), *arrays, allow_fp16=True)


@pytest.mark.parametrize(("profile", "kind"), [("armnn", ("float32",)), ("int8-only", ("int8", 0.5))])
def test_a_mask_passes_from_node_to_node_as_numbers(profile, kind):
    b = GraphBuilder()
    places = b.input((4, 1), "int32")
    above = b.op("GREATER_EQUAL", places, np.int32([0, 1]), shape=(4, 2), dtype="bool")
    inside = b.op(
        "LOGICAL_AND", above, b.op("LOGICAL_NOT", b.op("GREATER", places, np.int32(5), dtype="bool"))
    )
    rows = b.op("RESHAPE", b.op("REDUCE_ALL", inside, [1], shape=(4,)), [1, 4, 1], shape=(1, 4, 1))
    x = b.input((2, 4, 3), *kind)
    y = b.tensor((2, 4, 3), *kind)
    b.node("SELECT_V2", [rows, x, b.input((), *kind)], [y])
    inputs = np.int32([[-(2**31)], [0], [5], [2**31 - 1]]), np.arange(24).reshape(2, 4, 3).astype(kind[0])
    with stub_driver.use_profile(profile):
        whole(b, [y], *inputs, np.array(-7, kind[0]))


def test_a_selection_among_many_scores_has_small_constants():
    b = GraphBuilder()
    y = b.tensor((1, 4, 256, 4096))
    b.node(
        "SELECT_V2",
        [b.input((1, 1, 256, 4096), "bool"), b.input((1, 4, 256, 4096)), np.float32(-np.inf)],
        [y],
    )
    with stub_driver.use_profile("armnn"), NnapiDelegate(driver="stub") as delegate:
        plan = delegate.plan(b.write(y))
    assert plan.report.fully_delegated, plan.report
    (spec,) = plan.specs()
    assert sum(getattr(operand.value, "nbytes", 0) for operand in spec.operands) < 2**16


@pytest.mark.parametrize("rows", [250_000, 300_000])
def test_indexes_into_a_large_table_are_checked(rows):
    b = GraphBuilder()
    y = b.op("GATHER_ND", b.input((2, rows), "uint8", 1.0), b.input((2, 2), "int32"), shape=(2,))
    table = (np.arange(2 * rows) % 251).astype(np.uint8).reshape(2, rows)
    with stub_driver.use_profile("armnn"):
        assert operations(b, y, table, np.int32([[1, rows - 1], [0, 7]]))


@pytest.mark.parametrize("profile", ["default", "armnn"])
def test_int64_arithmetic_on_the_places_of_maxima_runs_as_int32(profile):
    b = GraphBuilder()
    best = b.op("ARG_MAX", b.input((3, 40)), np.int32(1), shape=(3,), dtype="int64", output_type="INT64")
    column = b.op("FLOOR_MOD", best, np.int64(8))
    row = b.op("MINIMUM", b.op("MUL", b.op("SUB", best, column), np.int64(3)), np.int64(4))
    places = b.op("PACK", row, column, shape=(3, 2), values_count=2, axis=1)
    y = b.op("GATHER_ND", b.input((5, 8)), places, shape=(3,))
    scores = np.random.default_rng(0).random((3, 40), np.float32)
    with stub_driver.use_profile(profile):
        whole(b, [y, column], scores, scores[0].reshape(5, 8))
