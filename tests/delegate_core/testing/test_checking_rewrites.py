"""`check_mapping` on rewrites, on ops with no strategy of their own, and on other delegates."""

import numpy as np
import pytest
from hypothesis import strategies as st

from delegate_core import Kind, Mappings, SimpleDelegate, SimpleDelegateKernel, Unsupported
from delegate_core.graph import GraphBuilder
from delegate_core.mapping.ops import activations
from delegate_core.mapping.patterns import ANY, capture, constant, op
from delegate_core.testing import (
    Case,
    CheckFailed,
    NothingTested,
    builtin_nodes,
    check_agreement,
    check_mapping,
    matching,
    search,
)
from nnapi_py.codes import Activation, Op

X = capture("x", lambda x: x.dtype == "float32")
MAGNITUDE = op("SQRT", op("SQUARE", X))


def with_rewrite(function, *pattern, builtin=True):
    mappings = Mappings(builtin=builtin)
    mappings.rewrite(*pattern)(function)
    return mappings


def absolute(b, x):
    return b.op(Op.ABS, x)


@pytest.mark.parametrize("builtin", [True, False])
@pytest.mark.parametrize("subject", [MAGNITUDE, absolute])
def test_a_rewrite_is_found_by_its_pattern_or_its_function(subject, builtin):
    summary = check_mapping(subject, with_rewrite(absolute, MAGNITUDE, builtin=builtin), examples=10)
    assert (summary.op, summary.accepted) == ("absolute", 10)


@pytest.mark.parametrize("subject", [MAGNITUDE, "SQUARE", "SQRT"])
def test_a_wrong_rewrite_is_caught_by_default(subject, tmp_path):
    wrong = with_rewrite(lambda b, x: b.op(Op.RELU, x), MAGNITUDE)
    with pytest.raises(CheckFailed, match="the fault is in a rewrite") as caught:
        check_mapping(subject, wrong, examples=20, save_to=tmp_path)
    assert [node.op for node in caught.value.case.graph.subgraphs[0].nodes] == ["SQUARE", "SQRT"]


@pytest.mark.parametrize("subject", [("NEG", "GELU"), "NEG"])
def test_a_chain_that_ignores_an_option_is_caught(subject, tmp_path):
    def always_exact(b, negation, gelu):
        return activations.gelu(b, b.op(Op.NEG, b.tensor(negation.inputs[0])), approximate=False)

    with pytest.raises(CheckFailed, match="approximate=True"):
        check_mapping(subject, with_rewrite(always_exact, "NEG", "GELU"), examples=20, save_to=tmp_path)


def test_the_summary_of_an_op_shows_its_rewrites():
    summary = check_mapping("SQRT", with_rewrite(absolute, MAGNITUDE, builtin=False), examples=10)
    assert (summary.accepted, [part.accepted for part in summary.rewrites]) == (0, [10])
    assert "absolute: 10 accepted" in str(summary)


def test_a_rewrite_that_always_refuses_is_not_passed():
    def never(b, x):
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, "it is Tuesday")

    with pytest.raises(NothingTested, match="it is Tuesday"):
        check_mapping(never, with_rewrite(never, MAGNITUDE), examples=5)
    with pytest.raises(ValueError, match="no rewrite with that pattern"):
        check_mapping(MAGNITUDE)


def test_a_pattern_with_a_custom_op_is_held_to_a_function_of_the_model():
    mappings = with_rewrite(absolute, op("SQRT", op("Square", X)))

    def model(size):
        g = GraphBuilder()
        return g.graph(g.op("SQRT", g.op("Square", g.input((size,)), custom_options=b"")))

    with pytest.raises(ValueError, match="needs a strategy and a reference"):
        check_mapping(absolute, mappings)
    assert (
        check_mapping(absolute, mappings, strategy=st.integers(1, 4).map(model), reference=np.abs).accepted
        == 4
    )


def layer_norm():
    axes, x = constant("axes"), capture("x")
    centred = op("SUB", x, op("MEAN", x, axes, keep_dims=True))
    variance = op("MEAN", op("MUL", centred, centred), axes, keep_dims=True)
    return op("MUL", centred, op("RSQRT", op("ADD", variance, constant("epsilon", lambda c: c.size == 1))))


def gated_halves():
    halves = op("SPLIT", constant(), capture("x"), num_splits=2)
    return op("MUL", halves, op("LOGISTIC", halves.output(1)))


def padded_convolution():
    padded = op("PAD", capture("x"), constant())
    return op("CONV_2D", padded, constant(), constant(), padding="VALID", stride_w=ANY, stride_h=ANY)


@pytest.mark.parametrize(("pattern", "count"), [(layer_norm, 7), (gated_halves, 3), (padded_convolution, 2)])
def test_generated_matches_are_varied_and_tflite_runs_them(pattern, count):
    found = []
    search(matching(pattern()), found.append, examples=40)
    mains = [case.graph.subgraphs[0] for case in found]
    assert min(len(main.nodes) for main in mains) == count
    assert len({main.tensors[main.inputs[0]][:2] for main in mains}) > 15
    summary = check_mapping(pattern().op, strategy=st.sampled_from(found), examples=40)
    assert summary.accepted > 25, summary


def test_a_custom_op_may_have_several_outputs(tmp_path):
    def parts(x):
        return np.floor(x), x > 0, x.max(keepdims=True)

    def mapping(reduction):
        def emit(b, x):
            positive = b.op(Op.GREATER, x, np.float32([0]))
            return [b.op(Op.FLOOR, x), positive, b.op(reduction, b.reshape(x, (x.size,)), [0], True)]

        mappings = Mappings(builtin=False)
        mappings.maps("Parts")(emit)
        return mappings

    for interpreter in (False, True):
        summary = check_mapping(
            "Parts", mapping(Op.REDUCE_MAX), reference=parts, examples=15, interpreter=interpreter
        )
        assert summary.accepted == 15
    with pytest.raises(CheckFailed, match="against the numpy reference"):
        check_mapping("Parts", mapping(Op.REDUCE_MIN), reference=parts, save_to=tmp_path)


def test_an_elementwise_builtin_needs_no_strategy(tmp_path):
    def shift(b, x, count):
        return b.op(
            Op.DIV, x, b.constant(np.int32(2) ** b.value(count, "the count").clip(0, 30)), Activation.NONE
        )

    mappings = Mappings(builtin=False)
    mappings.maps("RIGHT_SHIFT")(shift)
    mappings.maps("ATAN2")(lambda b, y, x: b.op(Op.DIV, y, x, Activation.NONE))
    strategy = builtin_nodes("RIGHT_SHIFT", types=["int32"], bounds=(0, 6))
    assert check_mapping("RIGHT_SHIFT", mappings, strategy=strategy, examples=30).accepted
    with pytest.raises(CheckFailed, match="ATAN2: output"):
        check_mapping("ATAN2", mappings, save_to=tmp_path)
    with pytest.raises(ValueError, match=r"not elementwise; make one with cases\(\)"):
        check_mapping("SEGMENT_SUM", mappings)


class Negation(SimpleDelegate):
    def __init__(self, function):
        self.function = function

    def is_node_supported(self, node, context):
        return node.op == "NEG"

    def create_kernel(self):
        kernel = SimpleDelegateKernel()

        def run(context):
            (source,), (result,) = kernel.partition.inputs, kernel.partition.outputs
            context.tensor(result).array[...] = self.function(context.tensor(source).array)

        kernel.eval = run
        return kernel


def test_any_delegate_can_be_held_to_the_cpu():
    g = GraphBuilder()
    case = Case.of(g.graph(g.op("EXP", g.op("NEG", g.input((8,))))))
    assert check_agreement(case, Negation(np.negative)).delegated == 1
    with pytest.raises(CheckFailed, match=r"node 0 \(NEG\)"):
        check_agreement(case, Negation(np.abs))
