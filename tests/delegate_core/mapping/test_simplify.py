"""The passes send the driver fewer operations, and each of them keeps the results."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stub_driver
from delegate_core import NnapiDelegate, Session
from delegate_core.graph import GraphBuilder
from delegate_core.mapping import simplify
from stub_driver import Device, Profile
from support.engine import check

pytestmark = pytest.mark.filterwarnings("ignore::delegate_core.NothingDelegatedWarning")

PASSES = sorted(
    {rule for rules in simplify.PASSES.values() for rule in rules}, key=lambda rule: rule.__name__
)


def sent(b, *outputs, **options):
    """The operations that the driver gets, after checking that all nodes are delegated and agree."""
    report = check(b.write(*outputs), NnapiDelegate(driver="stub", **options))
    assert report.fully_delegated
    return [name for node in report.nodes for name in node.operations]


def reshape(b, x, *shape):
    return b.op("RESHAPE", x, list(shape), shape=shape)


def transpose(b, x, *order):
    return b.op("TRANSPOSE", x, list(order), shape=tuple(b.tensors[x].shape[axis] for axis in order))


def dense(b, x, count):
    *leading, depth = b.tensors[x].shape
    weights = np.random.default_rng(count).standard_normal((count, depth), np.float32)
    return b.op(
        "FULLY_CONNECTED", x, weights, np.ones(count, np.float32), keep_num_dims=True, shape=(*leading, count)
    )


@pytest.fixture
def b():
    return GraphBuilder()


def test_reshapes_merge_and_cancel(b):
    x = b.op("SOFTMAX", b.input((2, 3, 4)))
    merged = b.op("SOFTMAX", reshape(b, reshape(b, x, 24), 4, 6))
    assert sent(b, b.op("SOFTMAX", reshape(b, reshape(b, merged, 3, 8), 4, 6))) == [
        "SOFTMAX",
        "RESHAPE",
        "SOFTMAX",
        "SOFTMAX",
    ]


def test_reshapes_at_the_edges_cost_nothing_unless_they_are_all_there_is(b):
    assert sent(b, reshape(b, b.op("SOFTMAX", reshape(b, b.input((2, 6)), 3, 4)), 12)) == ["SOFTMAX"]
    alone = GraphBuilder()
    assert sent(alone, reshape(alone, alone.input((2, 6)), 3, 4)) == ["RESHAPE"]


@pytest.mark.parametrize(("second", "expected"), [((2, 0, 1), []), ((1, 2, 0), ["TRANSPOSE"])])
def test_transposes_merge_and_cancel(b, second, expected):
    y = transpose(b, transpose(b, b.input((2, 3, 4)), 1, 2, 0), *second)
    assert sent(b, b.op("SOFTMAX", y)) == [*expected, "SOFTMAX"]


def test_a_transpose_that_moves_no_element_is_a_reshape(b):
    assert sent(b, b.op("SOFTMAX", transpose(b, b.input((1, 3, 1, 4)), 0, 2, 1, 3))) == ["SOFTMAX"]


@pytest.mark.parametrize("clamp", ["RELU", "RELU6", "RELU_N1_TO_1"])
@pytest.mark.parametrize("read_again", [False, True])
def test_a_clamp_is_fused_unless_its_input_is_read_again(b, clamp, read_again):
    y = dense(b, b.input((2, 4)), 5)
    assert len(sent(b, b.op(clamp, y), *[y] * read_again)) == 1 + read_again


def test_equal_operations_are_shared_and_unequal_ones_are_not(b):
    x = b.input((4,))
    first, twin, other = (b.op("ADD", x, np.float32([value])) for value in (1, 1, 2))
    assert sent(b, b.op("MUL", first, twin), other) == ["ADD", "ADD", "MUL"]


def test_what_nothing_reads_is_dropped(b):
    x = b.input((4,))
    b.op("TANH", x)
    assert sent(b, b.op("LOGISTIC", x)) == ["LOGISTIC"]


def test_layers_that_keep_their_rank_need_no_reshape_between_them(b):
    y = dense(b, b.input((1, 3, 4)), 8)
    y = dense(b, b.op("MUL", y, b.op("LOGISTIC", y)), 4)
    assert sent(b, y) == ["FULLY_CONNECTED", "LOGISTIC", "MUL", "FULLY_CONNECTED"]


@pytest.mark.parametrize(("scale", "count"), [(0.5, 1), (0.25, 3)])
def test_quantising_again_cancels_only_with_the_same_parameters(b, scale, count):
    x = b.input((16,), "int8", 0.5, 3)
    y = b.op("QUANTIZE", b.op("DEQUANTIZE", x, dtype="float32"), dtype="int8", scale=scale, zero_point=3)
    assert len(sent(b, b.op("MAXIMUM", y, y))) == count


def test_a_pass_does_not_cost_a_node_on_a_device_that_refuses_what_it_makes(b):
    x = b.op("SOFTMAX", b.input((1, 3, 2, 4)))
    y = transpose(b, transpose(b, x, 2, 1, 0, 3), 1, 2, 0, 3)  # together they move only the axis of size 1
    with stub_driver.use_profile(Profile(devices=[Device(excluded_operations=["RESHAPE"])])):
        assert sent(b, b.op("SOFTMAX", y)) == ["SOFTMAX", "TRANSPOSE", "SOFTMAX"]


@st.composite
def models(draw):
    """Graphs that are rich in what the passes look for. Every tensor has 24 elements."""
    b = GraphBuilder()
    shapes = st.sampled_from(
        [(24,), (4, 6), (1, 4, 6), (1, 1, 4, 6), (4, 1, 6), (2, 2, 6), (2, 3, 4), (1, 24)]
    )
    values = [b.input(draw(shapes))]
    for _ in range(draw(st.integers(2, 10))):
        x = values[-draw(st.integers(1, min(len(values), 3)))]
        shape, kind = b.tensors[x].shape, draw(st.integers(0, 9))
        if kind == 0:
            values.append(reshape(b, x, *draw(shapes)))
        elif kind == 1:
            values.append(transpose(b, x, *draw(st.permutations(range(len(shape))))))
        elif kind == 2:
            values.append(b.op(draw(st.sampled_from(["RELU", "RELU6", "TANH", "NEG", "SOFTMAX"])), x))
        elif kind == 3:
            values.append(b.op("SUB", x, reshape(b, draw(st.sampled_from(values)), *shape)))
        elif kind == 4:
            values.append(b.op("MUL", x, np.float32(range(draw(st.sampled_from([1, shape[-1]])))) - 1))
        elif kind == 5 and len(shape) > 1:
            values.append(dense(b, x, shape[-1]))
        elif kind == 6:
            axes = [draw(st.integers(-len(shape), len(shape) - 1))]
            kept = tuple(1 if axis == axes[0] % len(shape) else size for axis, size in enumerate(shape))
            values.append(b.op("SUB", x, b.op("MEAN", x, axes, keep_dims=True, shape=kept)))
        elif kind == 7:
            axis = int(np.argmax(shape))
            sizes = [
                [cut if i == axis else size for i, size in enumerate(shape)] for cut in (1, shape[axis] - 1)
            ]
            starts = [[int(i == axis) * start for i in range(len(shape))] for start in (0, 1)]
            parts = [b.op("SLICE", x, start, size, shape=tuple(size)) for start, size in zip(starts, sizes)]
            values.append(b.op("CONCATENATION", *parts[::-1], axis=axis, shape=shape))
        elif kind == 8 and len(shape) > 1:
            square = b.op("BATCH_MATMUL", x, x, adj_y=True, shape=(*shape[:-1], shape[-2]))
            values.append(b.op("BATCH_MATMUL", b.op("SOFTMAX", square), x, shape=shape))
        else:
            stored = b.op("QUANTIZE", x, dtype="int8", scale=draw(st.sampled_from([0.5, 0.25])))
            values.append(b.op("DEQUANTIZE", stored, dtype="float32"))
    return b.write(*dict.fromkeys([values[-1], *draw(st.lists(st.sampled_from(values[1:]), max_size=2))]))


@pytest.mark.parametrize("rule", [*PASSES, None], ids=lambda rule: rule.__name__ if rule else "all")
def test_each_pass_keeps_the_results_on_any_device(rule):
    x, counts = np.linspace(-7, 7, 24, dtype=np.float32), np.zeros(2, int)
    chosen = {
        code: [each for each in rules if rule in (each, None)] for code, rules in simplify.PASSES.items()
    }

    def outcome(model, target, replacement):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(target, replacement)
            with Session(model, NnapiDelegate(driver="stub")) as session:
                operations = sum(len(node.operations) for node in session.report.nodes)
                return session.run(x.reshape(session.inputs[0].shape)), operations

    @settings(max_examples=25 if rule else 100, derandomize=True, deadline=None, database=None)
    @given(
        models(),
        st.lists(st.sampled_from(["RESHAPE", "TRANSPOSE", "RELU", "SLICE", "BATCH_MATMUL"]), max_size=1),
    )
    def holds(model, excluded):
        with stub_driver.use_profile(Profile(devices=[Device(excluded_operations=excluded)])):
            plain, before = outcome(
                model, "delegate_core.mapping.link.simplify", lambda flow, at_edges: flow.drop_unread()
            )
            simple, after = outcome(model, "delegate_core.mapping.simplify.PASSES", chosen)
        for actual, expected in zip(simple, plain, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
        counts[:] += before, after

    holds()
    assert 0 < counts[1] < counts[0]


def test_a_constant_that_a_node_passes_on_is_converted_while_planning(b):
    steps = b.constant(np.arange(-3, 3) * 1000, "int16", 1e-3)
    same = b.op("QUANTIZE", steps, shape=(6,), dtype="int16", scale=1e-3)
    assert "ADD" in sent(b, b.op("ADD", b.input((6,), "int16", 2e-4), same, scale=1e-3))
