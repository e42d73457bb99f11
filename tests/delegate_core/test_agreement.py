import os

import numpy as np
import pytest

from delegate_core import agreement
from delegate_core.agreement import difference, model_agreement, random_inputs, relative_error
from delegate_core.graph import GraphBuilder, Tensor, write
from delegate_core.runtimes import make_interpreter

FLOAT, BYTES = Tensor("float32", (3,)), Tensor("uint8", (64,), 0.5, 3)
RAMP = np.arange(64, dtype=np.uint8) + 10


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("actual", "expected", "tensor", "words"),
    [
        (floats(1, 2, 3.00001), floats(1, 2, 3), FLOAT, None),
        (
            floats(1, 2, 3.001),
            floats(1, 2, 3),
            FLOAT,
            "1 of 3 elements differ; the worst, at [2], is 3.001, expected 3.0",
        ),
        (floats(np.nan, np.inf), floats(np.nan, np.inf), FLOAT, None),
        (floats(np.nan), floats(1), FLOAT, "is nan"),
        (floats(1), floats(np.inf), FLOAT, "expected inf"),
        (floats(1, 2), floats(1, 2)[None], FLOAT, "the shape is (2,), expected (1, 2)"),
        (RAMP + RAMP % 2, RAMP, BYTES, None),
        (RAMP + RAMP % 3, RAMP, BYTES, "is 13, expected 11 (atol 1)"),
        (RAMP - 1, RAMP, BYTES, "one step too low"),
        (RAMP[:4] - 1, RAMP[:4], BYTES, None),
        (np.uint8([0]), np.uint8([255]), BYTES, "is 0, expected 255"),
        (np.uint8([0]), np.uint8([255]), BYTES._replace(scale=1e-35), None),
        (np.int64([2**62 + 1]), np.int64([2**62]), Tensor("int64", (1,)), "differ"),
        (np.int32([10**9 + 1]), np.int32([10**9]), Tensor("int32", (1,)), "differ"),
        (np.array(True), np.array(False), Tensor("bool", ()), "is True"),
    ],
)
def test_difference_of_one_op(actual, expected, tensor, words):
    found = difference(actual, expected, tensor)
    assert found is None if words is None else words in found


def test_rounding_errors_may_grow_with_the_inputs():
    magnitude = agreement.magnitude_of([floats(-1000, np.inf), np.int32([10**6]), floats()])
    assert magnitude == 1000
    assert difference(floats(0.001), floats(0), FLOAT, magnitude=magnitude) is None
    assert difference(floats(0.001), floats(0), FLOAT)


def test_relative_error():
    assert relative_error(floats(3, 4.5), floats(3, 4)) == pytest.approx(0.1)
    assert relative_error(floats(0, np.nan), floats(0, np.nan)) == 0
    assert relative_error(floats(1, np.nan), floats(1, 1)) == np.inf


def relu(*quantization):
    b = GraphBuilder()
    return b.graph(b.op("RELU", b.input((1,), *quantization)))


@pytest.mark.parametrize(
    ("ours", "theirs", "agrees"),
    [(1.0009, [1, 1], True), (1.0011, [1, 1], False), (1.037, [1, 1.009], False), (1.035, [1, 1.009], True)],
)
def test_a_model_may_be_off_by_the_floor_or_three_times_the_spread(ours, theirs, agrees):
    expected = {name: [[floats(value)]] for name, value in zip("ab", theirs)}
    (verdict,) = model_agreement(relu(), [[floats(ours)]], expected)
    assert verdict.agrees is agrees
    assert verdict.nearest == "ab"[theirs[1] > 1]


def test_a_quantised_model_is_measured_in_real_numbers_with_a_higher_floor():
    (verdict,) = model_agreement(relu("uint8", 0.5, 200), [[np.uint8([211])]], {"a": [[np.uint8([210])]]})
    assert (verdict.error, verdict.limit) == (pytest.approx(0.1), 0.02)


def test_every_invocation_counts():
    expected = {"a": [[floats(1)]] * 3}
    assert not model_agreement(relu(), [[floats(1)], [floats(1)], [floats(2)]], expected)[0].agrees


def test_random_inputs_are_seeded_and_stay_within_tables():
    b = GraphBuilder()
    ids, image = b.input((500,), "int32"), b.input((500,), "int8", 0.1)
    graph = b.graph(b.op("GATHER", np.zeros(7, np.float32), ids, shape=(500,)), image)
    first, second, _ = random_inputs(graph, seed=4)
    assert set(first[0]) == set(range(7))
    assert first[1].dtype == np.int8
    assert first[1].min() < -100 < 100 < first[1].max()
    assert not np.array_equal(first[0], second[0])
    assert np.array_equal(first[0], random_inputs(graph, seed=4)[0][0])
    assert random_inputs(graph, shapes={ids: (2,)})[0][0].shape == (2,)


def test_hybrid_weights_are_dequantised_and_the_cpu_runs_both_models():
    b = GraphBuilder()
    weights = b.constant([[100, -50], [3, 127]], "int8", 0.01)
    graph = b.graph(b.op("FULLY_CONNECTED", b.input((1, 2)), weights, None, version=3))
    plain = agreement.without_hybrid_ops(graph)
    assert agreement.without_hybrid_ops(plain) is plain
    inputs = [[floats(0.123, 1)[None]]]
    outputs = agreement.cpu_outputs(write(plain), inputs)
    assert list(outputs) == ["reference", "optimised", "xnnpack"]
    np.testing.assert_allclose(outputs["reference"][0][0], [[-0.377, 1.27369]], rtol=1e-6)
    (verdict,) = model_agreement(graph, outputs["reference"], agreement.cpu_outputs(write(graph), inputs))
    assert (verdict.nearest, verdict.error) == ("dequantised", pytest.approx(0, abs=1e-6))


def test_int4_weights_are_dequantised():
    b = GraphBuilder()
    graph = b.graph(b.op("FULLY_CONNECTED", b.input((1, 2)), b.constant([[0, 0]], "int8", 0.5), None))
    main = graph.subgraphs[0]
    packed = [t._replace(dtype="int4", data=np.uint8([0xF3])) if t.quantized else t for t in main.tensors]
    plain = agreement.without_hybrid_ops(graph._replace(subgraphs=(main._replace(tensors=tuple(packed)),)))
    assert plain.subgraphs[0].tensors[-1].data.tolist() == [[1.5, -0.5]]


def test_an_overflow_is_right_only_in_float16_and_only_beyond_its_range():
    mask = floats(0, np.finfo(np.float32).min)
    assert difference(floats(0, -np.inf), mask, FLOAT, agreement.FP16) is None
    assert difference(floats(0, -np.inf), mask, FLOAT)
    assert difference(floats(0, np.inf), mask, FLOAT, agreement.FP16)
    assert difference(floats(-np.inf), floats(-60000), FLOAT, agreement.FP16)


def judge(ours, *theirs, graph=None):
    expected = {name: [[floats(value)]] for name, value in zip("abc", theirs)}
    return model_agreement(graph or relu(), [[floats(ours)]], expected)[0]


@pytest.mark.parametrize("wrong", [0, 1.5, np.nan])
def test_an_outlying_kernel_set_neither_widens_the_limit_nor_bears_a_result_out(wrong):
    assert judge(1, 1, 1, wrong)[3:7] == (0, 1e-3, True, "c")
    assert judge(1.01, 1, 1, wrong).differs
    assert judge(wrong, 1, 1, wrong).differs


def test_a_result_near_the_outlier_is_in_doubt():
    assert "near c" in judge(1.49, 1, 1, 1.5).doubt
    assert not judge(1.1, 1, 1, 1.5).doubt


def test_an_output_on_which_the_kernel_sets_disagree_is_not_judged_unless_it_matches_one():
    assert judge(0, 1, 2, 3).result == "can't be judged"
    assert judge(2, 1, 2, 3).result == "agrees"
    assert judge(np.nan, 1, 2, 3).result == "differs"


def test_detections_may_come_in_any_order_but_keep_their_own_scores():
    b = GraphBuilder()
    scores, order = b.tensor((1, 3)), b.tensor((1, 3), "int32")
    b.node("TOPK_V2", [b.input((1, 9)), np.int32(3)], [scores, order])
    graph = b.graph(scores, b.op("GATHER", b.input((9, 2)), order, shape=(1, 3, 2)))
    best, boxes = floats(0.9, 0.5, 0.2)[None], floats([1, 2], [3, 4], [5, 6])[None]

    def agrees(*outputs):
        return all(found.agrees for found in model_agreement(graph, [outputs], {"a": [[best, boxes]]}))

    assert agrees(best[:, [1, 2, 0]], boxes[:, [1, 2, 0]])
    assert not agrees(best, boxes[:, [1, 2, 0]])


def test_a_kernel_set_that_aborts_is_left_out(monkeypatch):
    def make(model, kernels, **options):
        return os.abort() if kernels == "reference" else make_interpreter(model, kernels=kernels)

    monkeypatch.setattr(agreement.cpu, "make_interpreter", make)
    assert list(agreement.cpu_outputs(write(relu()), [[floats(1)]])) == ["optimised", "xnnpack"]


def test_ids_reach_the_end_of_a_table_through_other_ops():
    b = GraphBuilder()
    ids = b.op("RESHAPE", b.op("CAST", b.input((1, 4), "int64"), dtype="int32"), np.int32([4]), shape=(4,))
    table = np.zeros((1000, 2), np.float32)
    graph = b.graph(b.op("EMBEDDING_LOOKUP", b.op("ADD", ids, np.int32([2])), table, shape=(4, 2)))
    drawn = np.array(random_inputs(graph))
    assert drawn.max() == 997
    assert len(np.unique(drawn)) > 8


def test_positions_count_up_and_the_mask_is_causal_from_them():
    b = GraphBuilder()
    positions, mask, queries = b.input((3,), "int32"), b.input((1, 3, 10)), b.input((1, 3, 4))
    start = b.op("SLICE", positions, np.int32([0]), np.int32([1]), shape=(1,))
    start = b.op("CONCATENATION", np.int32([0]), start, np.int32([0]), shape=(3,))
    keys = b.op("DYNAMIC_UPDATE_SLICE", b.input((1, 10, 4)), queries, start)
    scores = b.op("BATCH_MATMUL", queries, keys, adj_y=True, shape=(1, 3, 10))
    for drawn, hidden, values, _ in random_inputs(b.graph(b.op("SOFTMAX", b.op("ADD", scores, mask)))):
        assert 2 < drawn[0] == drawn[2] - 2 <= 7
        assert np.array_equal(hidden[0] == 0, np.arange(10) <= drawn[:, None])
        assert hidden.min() < -1e38 < -1 <= values.min()
