"""Models that TFLite runs, with placeholders for sizes, empty tensors, or state and shapes that wander."""

import numpy as np
import pytest

import stub_driver
from delegate_core import NnapiDelegate, Session
from delegate_core.graph import Graph, GraphBuilder, Signature, write
from support.delegates import X, chain, ready, run
from support.engine import accumulator, both_backends, both_hosts, calls, check, dense


def pooled(*, joined):
    """Pools an image of any size, and with `joined` adds that back to it at full size."""
    b = GraphBuilder()
    x = b.input((1, 1, 1, 2), signature=(-1, -1, -1, 2))
    window = {"filter_width": 2, "filter_height": 2, "stride_w": 2, "stride_h": 2, "padding": "VALID"}
    y = b.op("TANH", b.op("MAX_POOL_2D", x, **window))
    if joined:
        size = b.op("SLICE", b.op("SHAPE", y, shape=(4,), dtype="int32"), [1], [2], shape=(2,))
        y = b.op("CONCATENATION", x, b.op("RESIZE_NEAREST_NEIGHBOR", y, b.op("MUL", size, [2])), axis=3)
    return b.write(y)


@both_backends
@pytest.mark.parametrize("joined", [False, True])
def test_placeholders_that_leave_nothing_to_pool_cost_no_node(kind, joined):
    model, delegate = pooled(joined=joined), kind(driver="stub")
    image = np.random.default_rng(0).standard_normal((1, 6, 4, 2), np.float32)
    expected = run(ready(model), image)
    interpreter = ready(model, delegate)  # which allocates for the placeholders
    assert delegate.report.fully_delegated
    np.testing.assert_allclose(run(interpreter, image), expected, atol=1e-6)
    with Session(model, delegate) as session:
        np.testing.assert_allclose(session.run(image)[0], expected, atol=1e-6)
        assert session.report.fully_delegated


def test_placeholders_that_cannot_run_are_an_error_only_when_invoked():
    interpreter = ready(pooled(joined=True), NnapiDelegate(driver="stub"))
    with pytest.raises(RuntimeError, match=r"MAX_POOL_2D.*\[1, 1, 1, 2\]"):
        interpreter.invoke()


def test_an_empty_batch_runs_and_the_next_is_delegated_again():
    delegate = NnapiDelegate(driver="stub")
    interpreter, session = ready(dense(), delegate), Session(dense(), delegate)
    for compute in (lambda x: run(interpreter, x), lambda x: session.run(x)[0]):
        assert compute(np.zeros((0, 4), np.float32)).shape == (0, 64)
        stub_driver.clear_history()
        np.testing.assert_allclose(compute(X), run(ready(dense()), X), atol=1e-6)
        assert calls("ompute")


def test_results_beside_an_empty_tensor_are_computed():
    b = GraphBuilder()
    x = b.input((1, 4), signature=(-1, 4))
    model = b.write(b.op("MUL", b.op("CONCATENATION", x, X, shape=(2, 4), axis=0), np.float32([2])))
    delegate = NnapiDelegate(driver="stub")
    np.testing.assert_array_equal(run(ready(model, delegate), np.zeros((0, 4), np.float32)), 2 * X)
    assert delegate.report.fully_delegated


def test_an_interpreter_outlives_a_size_that_has_no_mapping():
    b = GraphBuilder()
    model = b.write(b.op("TRANSPOSE", b.op("TANH", b.input((1, 4), signature=(-1, 4))), [1, 0], shape=(4, 1)))
    x = np.random.default_rng(0).standard_normal((70_000, 4), np.float32)
    delegate = NnapiDelegate(driver="stub", feature_level=1)
    np.testing.assert_allclose(run(ready(model, delegate), x), np.tanh(x).T, atol=1e-6)
    assert "TFLite's kernels" in delegate.report.partitions[0].note
    with pytest.raises(RuntimeError, match=r"node 1 \(TRANSPOSE\)"):
        run(ready(model, delegate.replace(require_full_delegation=True)), x)
    with Session(model, delegate) as session:
        np.testing.assert_allclose(session.run(x)[0], np.tanh(x).T, atol=1e-6)
        assert [node.op for node in session.report.subgraphs[0].refused] == ["TRANSPOSE"]


@pytest.mark.parametrize(("text", "stored"), [(b"ab", b"ab"), ("né", "né".encode()), (b"", b"")])
def test_a_session_passes_a_scalar_string(text, stored):
    b = GraphBuilder()
    y = b.op("RESHAPE", b.input((), "string"), [1], shape=(1,))
    with Session(b.write(y, b.op("TANH", b.input((1, 4)))), NnapiDelegate(driver="stub")) as session:
        assert session.run(text, X)[0].tolist() == [stored]
        assert session.report.delegated == 1


@both_hosts
def test_a_tensor_that_grows_in_a_loop_is_not_compiled_for_each_round(host):
    b, condition, body = GraphBuilder(), GraphBuilder(), GraphBuilder()
    count, _ = condition.input((), "int32"), condition.input((1, 4))
    again = condition.op("LESS", count, condition.constant(8), dtype="bool")
    count, rows = body.input((), "int32"), body.input((1, 4))
    results = (
        body.op("ADD", count, body.constant(1)),
        body.op("CONCATENATION", body.op("TANH", rows), X, axis=0),
    )
    ends = b.tensor((), "int32"), b.tensor((1, 4))
    starts = b.input((), "int32"), b.op("TANH", b.input((1, 4)))
    b.node("WHILE", starts, ends, cond_subgraph_index=1, body_subgraph_index=2)
    model = b.write(ends[1], subgraphs=[condition.subgraph(again), body.subgraph(*results)])
    report = check(model, NnapiDelegate(driver="stub"), host)
    assert [node.op for node in report.subgraphs[2].refused] == ["TANH", "CONCATENATION"]
    assert len(calls("Compilation_finish")) == 3


def test_variables_stay_with_tflite_if_a_later_signature_needs_that():
    reader, start, writer = builders = GraphBuilder(), GraphBuilder(), GraphBuilder()
    handle = 0
    for b in builders:
        b.tensor((), "resource")
        if b is not start:
            b.node("CALL_ONCE", [], [], init_subgraph_index=1)
        b.node("VAR_HANDLE", [], [handle], shared_name="v")
    start.node("ASSIGN_VARIABLE", [handle, np.zeros((1, 4), np.float32)], [])
    x = reader.input((1, 4))
    y = reader.op("ADD", x, reader.op("READ_VARIABLE", handle, shape=(1, 4), dtype="float32"))
    u = writer.input((1, 4))
    found = writer.op("WHERE", writer.op("EQUAL", u, u, dtype="bool"), shape=(4, 2), dtype="int64")
    v = writer.op("ADD", u, writer.op("SUM", writer.op("GATHER_ND", u, found, shape=(4,)), [0], shape=()))
    writer.node("ASSIGN_VARIABLE", [handle, v], [])
    signatures = {"read": Signature(0, {"x": x}, {"y": y}), "write": Signature(2, {"x": u}, {"y": v})}
    model = write(Graph((reader.subgraph(y), start.subgraph(), writer.subgraph(v)), signatures))

    delegate = NnapiDelegate(driver="stub")
    interpreter = ready(model, delegate)
    assert delegate.report.delegated == 1
    interpreter.get_signature_runner("write")(x=X)
    np.testing.assert_array_equal(interpreter.get_signature_runner("read")(x=X)["y"], 2 * X + X.sum())
    with Session(model, delegate) as session:
        session.signature("write").run(X)
        np.testing.assert_array_equal(session.run(X)[0], 2 * X + X.sum())


@pytest.mark.filterwarnings("ignore:.*took no node")
@pytest.mark.parametrize("skip", [(), ("MUL",), ("ADD",), ("ASSIGN_VARIABLE",)])
def test_a_variable_that_grows_after_a_resize_keeps_its_value(skip):
    with Session(accumulator(), NnapiDelegate(driver="stub", skip_ops=skip)) as session:
        assert session.report.delegated
        session.run(X)
        session.resize({0: (2, 4)})
        for count in (2, 3):
            np.testing.assert_array_equal(session.run(X.repeat(2, 0))[0], 10 + count * X.repeat(2, 0))
        session.reset_state()
        session.resize({0: (1, 4)})
        np.testing.assert_array_equal(session.run(X)[0], 10 + X)


def test_an_input_that_is_a_variable_tensor_can_be_resized():
    b = GraphBuilder()
    x = b.input((1, 4), signature=(-1, 4), variable=True)
    with Session(b.write(b.op("ADD", x, x)), NnapiDelegate(driver="stub")) as session:
        assert session.report.fully_delegated
        for size in (1, 3, 1):
            np.testing.assert_array_equal(
                session.run(X.repeat(size, 0) * size)[0], 2 * X.repeat(size, 0) * size
            )


@pytest.mark.parametrize("change", ["replace", "remove"])
def test_a_session_keeps_its_model_when_the_path_changes(tmp_path, change):
    path, other = tmp_path / "model.tflite", tmp_path / "other.tflite"
    path.write_bytes(chain("ADD"))
    other.write_bytes(chain("MUL"))
    small = stub_driver.Profile("small", devices=[stub_driver.Device(max_tensor_bytes=64)])
    with stub_driver.use_profile(small), Session(path, NnapiDelegate(driver="stub")) as session:
        assert session.report.fully_delegated
        other.replace(path) if change == "replace" else path.unlink()
        with pytest.warns(UserWarning, match="took no node"):
            session.resize({0: (9, 4)})
        np.testing.assert_array_equal(session.run(X.repeat(9, 0))[0], X.repeat(9, 0) + 3)


def overwriting():
    b = GraphBuilder()
    reused = b.op("TANH", b.input((1, 4)))
    between = b.op("LOGISTIC", reused)
    b.node("MUL", [between, between], [reused])
    return b, b.op("ADD", reused, between)


def test_a_subgraph_that_writes_a_tensor_twice_stays_on_the_cpu():
    b, y = overwriting()
    with pytest.warns(UserWarning, match="two nodes write one tensor"):
        interpreter = ready(b.write(y), NnapiDelegate(driver="stub", skip_ops="MUL"))
    np.testing.assert_array_equal(run(interpreter, X), run(ready(b.write(y)), X))


def test_an_unsound_subgraph_does_not_cost_the_others():
    b, (other, y), delegate = GraphBuilder(), overwriting(), NnapiDelegate(driver="stub")
    model = b.write(b.op("TANH", b.input((1, 4))), subgraphs=[other.subgraph(y)])
    np.testing.assert_allclose(run(ready(model, delegate), X), np.tanh(X), atol=1e-6)
    assert delegate.report.delegated == 1


def test_a_sum_whose_stated_type_tflite_overrides_stays_on_the_cpu():
    b = GraphBuilder()
    x = b.input((1, 4), "uint8", 0.5)
    twice = b.op("ADD", x, x, dtype="float32", scale=1.0)
    model = b.write(b.op("ADD", twice, x, dtype="uint8", scale=2.0), b.op("RELU", b.input((1, 4))))
    assert check(model, NnapiDelegate(driver="stub", feature_level=1)).delegated == 1


@both_hosts
def test_a_scale_left_on_floats_is_ignored(host):
    b = GraphBuilder()
    x, y = b.input((2, 4), "float32", 0.5, 3), b.input((2, 4), "float32", 0.5, 3)
    model = b.write(b.op("LEAKY_RELU", b.op("SUB", x, y), alpha=0.3))
    assert check(model, NnapiDelegate(driver="stub", feature_level=1), host).fully_delegated
