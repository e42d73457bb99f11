"""Which nodes a pattern matches, and what it captures."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from delegate_core import Mappings, NnapiDelegate
from delegate_core.graph import GraphBuilder
from delegate_core.mapping.patterns import ANY, capture, constant, find_matches, op
from nnapi_py.codes import Op

X = capture("x")
SWISH = op("MUL", X, op("LOGISTIC", X))


def matches(g, outputs, *pattern, available=None, **conditions):
    mappings = Mappings(builtin=False)
    mappings.rewrite(*pattern, **conditions)(lambda b, **captured: None)
    subgraph = g.subgraph(*outputs)
    available = range(len(g.nodes)) if available is None else available
    return list(find_matches(mappings.rewrites, subgraph, subgraph.tensors, available))


def swish(swapped=False, **options):
    g = GraphBuilder()
    x = g.input((2, 3))
    gate = g.op("LOGISTIC", x)
    return g, x, gate, g.op("MUL", *((gate, x) if swapped else (x, gate)), **options)


@pytest.mark.parametrize("swapped", [False, True])
def test_a_commutative_op_matches_in_either_order(swapped):
    g, x, _, y = swish(swapped)
    (match,) = matches(g, [y], SWISH)
    assert (match.nodes, match.inputs) == ((0, 1), {"x": x})


def test_other_ops_match_in_their_own_order():
    g = GraphBuilder()
    x = g.input((2,))
    y = g.op("SUB", g.op("ABS", x), x)
    assert matches(g, [y], op("SUB", op("ABS", X), X))
    assert not matches(g, [y], op("SUB", X, op("ABS", X)))


def test_one_name_is_one_tensor():
    g = GraphBuilder()
    y = g.op("MUL", g.input((2,)), g.op("LOGISTIC", g.input((2,))))
    assert not matches(g, [y], SWISH)
    assert matches(g, [y], op("MUL", ANY, op("LOGISTIC", ANY)))


def test_a_pattern_that_is_used_twice_is_one_node():
    g = GraphBuilder()
    x = g.input((2,))
    shared = g.op("ABS", x)
    once, twice = (
        g.op("SUB", shared, g.op("EXP", shared)),
        g.op("SUB", g.op("ABS", x), g.op("EXP", g.op("ABS", x))),
    )
    magnitude = op("ABS", X)
    found = matches(g, [once, twice], op("SUB", magnitude, op("EXP", magnitude)))
    assert [match.nodes for match in found] == [(0, 1, 2)]


def test_a_result_that_is_needed_elsewhere_prevents_a_match():
    g, _, gate, y = swish()
    assert not matches(g, [y, gate], SWISH)
    assert not matches(g, [y], SWISH, available=[1])
    assert not matches(g, [y, g.op("ABS", gate)], SWISH)


def test_an_input_may_not_come_from_inside_the_match():
    g = GraphBuilder()
    gate = g.op("LOGISTIC", g.input((2,)))
    assert not matches(g, [g.op("MUL", gate, gate)], op("MUL", capture("y"), op("LOGISTIC", X)))


@pytest.mark.parametrize("change", [{"fused_activation_function": "RELU"}, {"version": 2}])
def test_options_and_versions_must_be_mentioned_or_at_their_defaults(change):
    g, _, _, y = swish(**change)
    assert not matches(g, [y], SWISH)
    assert matches(g, [y], op("MUL", X, op("LOGISTIC", X), **change))


def test_options_are_captured_and_tested():
    g = GraphBuilder()
    y = g.op("LEAKY_RELU", g.input((2,)), alpha=0.1)
    assert matches(g, [y], op("LEAKY_RELU", X, alpha=0.1))
    assert matches(g, [y], op("LEAKY_RELU", X, alpha=ANY))
    assert matches(g, [y], op("LEAKY_RELU", X, alpha=capture("a")))[0].details == {"a": np.float32(0.1)}
    assert not matches(g, [y], op("LEAKY_RELU", X, alpha=capture("a", lambda a: a > 1)))
    assert not matches(g, [y], op("LEAKY_RELU", X, alpha=capture("a")), where=lambda a, x: x.rank > 1)


def test_a_custom_op_has_no_defaults():
    g = GraphBuilder()
    y = g.op("Scale", g.input((2,)), custom_options=bytes(flexbuffers.Dumps({"factor": 3})))
    assert not matches(g, [y], op("Scale", X))
    assert matches(g, [y], op("Scale", X, factor=capture("factor")))[0].details == {"factor": 3}
    assert not matches(g, [g.op("ABS", y, custom_options=b"")], op("ABS", X))


def test_a_number_matches_a_constant_of_one_element():
    g = GraphBuilder()
    x = g.input((2,))
    operands = [[0.5], [0.5001], [0.5, 0.5], x, g.constant(np.int8([3]), scale=0.25, zero_point=1)]
    outputs = [g.op("MUL", x, operand) for operand in operands]
    assert [match.nodes for match in matches(g, outputs, op("MUL", X, 0.5))] == [(0,), (4,)]
    assert len(matches(g, outputs, op("MUL", X, constant("c")))) == 4


def test_alternatives_come_largest_first():
    g, _, _, y = swish()
    found = matches(g, [y], op("MUL", X, X | ANY) | SWISH)
    assert [match.nodes for match in found] == [(0, 1), (1,), (1,)]


def test_outputs_of_one_node_are_told_apart():
    g = GraphBuilder()
    halves = g.tensor((1,)), g.tensor((1,))
    g.node("SPLIT", [np.int32(0), g.input((2,))], halves)
    y = g.op("MUL", halves[0], g.op("LOGISTIC", halves[1]))
    split = op("SPLIT", constant(), X, num_splits=2)
    assert matches(g, [y], op("MUL", split, op("LOGISTIC", split.output(1))))[0].nodes == (0, 1, 2)
    assert not matches(g, [y], op("MUL", split.output(1), op("LOGISTIC", split)))


def test_inputs_may_be_optional_or_unlisted():
    g = GraphBuilder()
    x, weights = g.input((1, 2)), np.eye(2, dtype=np.float32)
    outputs = [g.op("FULLY_CONNECTED", x, weights, bias) for bias in (None, [1.0, 2.0])]
    for rest, count in ((), 1), ((None,), 1), ((capture("bias"),), 1), ((ANY | None,), 2), ((...,), 2):
        assert len(matches(g, outputs, op("FULLY_CONNECTED", X, constant(), *rest))) == count


def test_a_pattern_sees_a_folded_node_and_the_match_leaves_it_out():
    g = GraphBuilder()
    stored = g.constant(np.int8([1, 2]), scale=0.5)
    weights = g.op("DEQUANTIZE", stored, dtype="float32")
    outputs = [g.op("MUL", g.input((2,)), weights) for _ in range(2)]
    g.tensors[weights] = g.tensors[weights]._replace(data=np.float32([0.5, 1]))
    found = matches(g, outputs, op("MUL", X, op("DEQUANTIZE", constant("stored"))), available=[1, 2])
    assert [(match.nodes, match.inputs["stored"]) for match in found] == [((1,), stored), ((2,), stored)]
    assert not matches(g, outputs[:1], "DEQUANTIZE", "MUL")


def test_in_a_chain_each_node_feeds_only_the_next():
    g, _, gate, y = swish(fused_activation_function="RELU")
    assert matches(g, [y], "LOGISTIC", "MUL")[0].chain == tuple(g.nodes)
    assert not matches(g, [g.op("ADD", y, gate)], "LOGISTIC", "MUL", "ADD")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m: m.rewrite(SWISH)(lambda b, y: y), "takes y, but its pattern captures x"),
        (lambda m: m.rewrite(SWISH, where=lambda y: y), "takes y"),
        (lambda m: m.rewrite(X), "is an op"),
        (lambda m: m.rewrite("ABS", SWISH), "one pattern"),
        (lambda m: op("MUL", X, "y"), "not 'y'"),
        (lambda m: op("MUL", X, X, activation=ANY), "no option 'activation'"),
    ],
)
def test_a_mistake_in_a_rewrite_is_named_when_it_is_registered(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake(Mappings(builtin=False))


def test_reading_a_tensor_that_the_match_computes_is_named_as_the_mistake():
    mappings = Mappings()
    mappings.rewrite(op("MUL", X, op("LOGISTIC", X).named("gate")))(
        lambda b, x, gate: b.op(Op.MUL, x, gate, 0)
    )
    g, _, _, y = swish()
    with pytest.raises(TypeError, match="reads gate, which it has to compute"):
        NnapiDelegate(driver="stub", mappings=mappings).plan(g.write(y))
