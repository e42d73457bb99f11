"""IF, WHILE and composites, through their subgraphs."""

import numpy as np
import pytest

import stub_driver
from delegate_core import NnapiDelegate
from delegate_core.graph import GraphBuilder
from support.engine import both_backends, both_hosts, check


def function(op, *extra, **options):
    b = GraphBuilder()
    return b.subgraph(b.op(op, b.input((4,)), *extra, **options))


def identity():
    b = GraphBuilder()
    return b.subgraph(b.input((4,)))


def counted_loop(rounds=None, body_op="TANH"):
    """x = op(x + step), so many times or as often as an input says. Only the count and x change."""
    condition, body, b = GraphBuilder(), GraphBuilder(), GraphBuilder()
    kinds = [((), "int32"), ((), "int32"), ((4,), "float32"), ((4,), "float32")]
    count, limit, _, _ = (condition.input(*kind) for kind in kinds)
    more = condition.op("LESS", count, limit, dtype="bool")
    count, limit, step, x = (body.input(*kind) for kind in kinds)
    following = body.op("ADD", count, np.int32(1)), limit, step, body.op(body_op, body.op("ADD", x, step))
    limit = b.input((), "int32") if rounds is None else np.int32(rounds)
    ys = [b.tensor(*kind) for kind in kinds]
    b.node(
        "WHILE",
        [np.int32(0), limit, b.input((4,)), b.input((4,))],
        ys,
        cond_subgraph_index=1,
        body_subgraph_index=2,
    )
    return b.write(b.op("RELU", ys[3]), subgraphs=[condition.subgraph(more), body.subgraph(*following)])


def delegated(model, kind=NnapiDelegate, *host, **options):
    """What the first node became, in a model that is delegated whole and agrees with the CPU."""
    report = check(model, kind(driver="stub", model=model, **options), *host)
    assert report.fully_delegated, report
    return report.nodes[0].operations


@both_backends
@both_hosts
def test_a_counted_loop_is_unrolled(kind, host):
    assert delegated(counted_loop(3), kind, host, feature_level=1) == ("ADD", "TANH") * 3


@both_hosts
def test_a_loop_of_unknown_length_is_a_while(host):
    assert delegated(counted_loop(), NnapiDelegate, host) == ("WHILE",)


def test_a_long_loop_is_not_unrolled():
    assert delegated(counted_loop(1000)) == ("WHILE",)


def test_a_refusal_names_the_node_in_the_body():
    model = counted_loop(3, "FAKE_QUANT")
    with NnapiDelegate(driver="none") as delegate:
        assert "node 2 (FAKE_QUANT) of subgraph 2" in delegate.plan(model).report.nodes[0].refusal.reason


@both_hosts
@pytest.mark.parametrize("constant", [False, True])
def test_a_branch_that_returns_its_input(host, constant):
    b = GraphBuilder()
    condition, x, y = np.array([True]) if constant else b.input((1,), "bool"), b.input((4,)), b.tensor((4,))
    b.node("IF", [condition, x], [y], then_subgraph_index=1, else_subgraph_index=2)
    model = b.write(y, subgraphs=[function("TANH"), identity()])
    assert delegated(model, NnapiDelegate, host) == (("TANH",) if constant else ("IF",))


def test_calls_that_multiply_are_bounded(monkeypatch):
    monkeypatch.setattr("delegate_core.mapping.subgraphs.MAX_INLINED", 100)

    def calls_twice(index):
        b = GraphBuilder()
        x = b.input((4,))
        for _ in range(2):
            x = b.op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=index, name="twice")
        return b, x

    b = GraphBuilder()
    y = b.op("STABLEHLO_COMPOSITE", b.input((4,)), decomposition_subgraph_index=1, name="outer")
    nested = [inner.subgraph(x) for inner, x in map(calls_twice, range(2, 8))]
    with NnapiDelegate(driver="none") as delegate:
        report = delegate.plan(b.write(y, subgraphs=[*nested, function("TANH")])).report
    assert "over 100 nodes" in report.nodes[0].refusal.reason


def branch(b, x, condition, then):
    y = b.tensor((4,))
    b.node("IF", [condition, x], [y], then_subgraph_index=then, else_subgraph_index=2)
    return y


def output_is_read():
    """An IF's result is an output, and so is its RELU."""
    b = GraphBuilder()
    y = branch(b, b.input((4,)), b.input((1,), "bool"), then=1)
    return b.write(y, b.op("RELU", y), subgraphs=[function("TANH"), identity()])


def output_of_a_branch_is_read():
    """A branch gives a TANH, which an inner IF reads, and its sum with the result of that IF."""
    b, inner = GraphBuilder(), GraphBuilder()
    first = inner.op("TANH", inner.input((4,)))
    second = inner.op("ADD", first, branch(inner, first, inner.input((1,), "bool"), then=1))
    x, condition, ys = b.input((4,)), b.input((1,), "bool"), [b.tensor((4,)), b.tensor((4,))]
    b.node("IF", [condition, x, condition], ys, then_subgraph_index=3, else_subgraph_index=3)
    return b.write(*ys, subgraphs=[function("TANH"), identity(), inner.subgraph(first, second)])


@pytest.mark.parametrize("make", [output_is_read, output_of_a_branch_is_read])
def test_no_output_is_read_where_android_would_abort(make):
    stub_driver.clear_history()
    assert delegated(make())[0] == "IF"
    for spec in stub_driver.received_models():
        assert set(spec.outputs).isdisjoint(i for operation in spec.operations for i in operation.inputs)


def collecting_loop(rounds):
    """As Keras's converter writes it: round i joins the items before i, a new one, and those after it."""
    condition, body, b = GraphBuilder(), GraphBuilder(), GraphBuilder()
    kinds = [((), "int32"), ((rounds, 1, 2), "float32"), ((rounds, 1, 2), "float32")]
    count, _, _ = (condition.input(*kind) for kind in kinds)
    more = condition.op("LESS", count, np.int32(rounds), dtype="bool")
    count, items, x = (body.input(*kind) for kind in kinds)
    following = body.op("ADD", count, np.int32(1))
    size, begin = (
        body.op("CONCATENATION", body.op("RESHAPE", first, [1], shape=(1,)), [rest, rest], shape=(3,))
        for first, rest in [(count, -1), (following, 0)]
    )
    head, tail, joined = (body.tensor((1, 1, 2), signature=(-1, 1, 2)) for _ in range(3))
    body.node("SLICE", [items, [0, 0, 0], size], [head])
    body.node("SLICE", [items, begin, [-1, -1, -1]], [tail])
    item = body.op(
        "RESHAPE", body.op("TANH", body.op("GATHER", x, count, shape=(1, 2))), [1, 1, 2], shape=(1, 1, 2)
    )
    body.node("CONCATENATION", [head, item, tail], [joined])
    results = following, joined, x
    ys = [b.tensor(*kind) for kind in kinds]
    inputs = [np.int32(0), np.zeros((rounds, 1, 2), np.float32), b.input(*kinds[2])]
    b.node("WHILE", inputs, ys, cond_subgraph_index=1, body_subgraph_index=2)
    return b.write(b.op("RELU", ys[1]), subgraphs=[condition.subgraph(more), body.subgraph(*results)])


@both_hosts
def test_a_long_loop_that_collects_its_results_with_run_time_slices_is_a_while(host):
    assert delegated(collecting_loop(500), NnapiDelegate, host) == ("WHILE",)
