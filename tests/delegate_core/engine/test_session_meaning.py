"""What the driver takes never changes a session's results, its state, or which arrays stay valid."""

import multiprocessing
import os
import warnings

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import stub_driver
from delegate_core import NnapiDelegate, NothingDelegatedWarning, Session
from delegate_core.graph import Graph, GraphBuilder, Signature, write
from nnapi_py import InputError
from stub_driver import Device, Profile
from support.delegates import X, chain
from support.engine import both_backends, calls

pytestmark = pytest.mark.filterwarnings("ignore::delegate_core.NothingDelegatedWarning")


def streaming(b, factor):
    """An RNN over a chunk of any length, and a running total of its outputs in a resource variable."""
    x, handle = b.input((1, 2, 3), name="x", signature=(1, -1, 3)), b.tensor((), "resource")
    gain = b.input((4,), name="gain")
    cell = np.full((4, 3), 0.1, np.float32), np.eye(4, dtype=np.float32) / 2, np.zeros(4, np.float32)
    hidden = b.tensor((1, 4), variable=True)
    options = {"fused_activation_function": "RELU", "time_major": False}
    b.node("CALL_ONCE", [], [], init_subgraph_index=1)
    b.node("VAR_HANDLE", [], [handle], shared_name="total")
    y = b.op("UNIDIRECTIONAL_SEQUENCE_RNN", x, *cell, hidden, shape=(1, 2, 4), **options)
    wide = b.op("TILE", b.op("MUL", y, gain), [1, 1, 8], shape=(1, 2, 32))
    before = b.op("READ_VARIABLE", handle, shape=(1, 4), dtype="float32")
    total = b.op("ADD", b.op("MUL", before, np.float32([factor])), b.op("SUM", y, [1], shape=(1, 4)))
    b.node("ASSIGN_VARIABLE", [handle, total], [])
    return b.subgraph(wide, total), {"x": x, "gain": gain}, {"wide": wide, "total": total}


def model():
    start = GraphBuilder()
    handle = start.tensor((), "resource")
    start.node("VAR_HANDLE", [], [handle], shared_name="total")
    start.node("ASSIGN_VARIABLE", [handle, np.ones((1, 4), np.float32)], [])
    (first, *ends), (second, *others) = streaming(GraphBuilder(), 1), streaming(GraphBuilder(), 0.5)
    signatures = {"a": Signature(0, *ends), "b": Signature(2, *others)}
    return write(Graph((first, start.subgraph(), second), signatures))


MODEL, NODES = model(), [(subgraph, node) for subgraph in (0, 2) for node in range(10)]
#: It refuses the TILE of a chunk that is longer than 4.
SMALL = Profile("small", devices=[Device(max_tensor_bytes=512)])
CALLS = st.tuples(
    st.sampled_from(["run", "run", "invoke", "resize", "bad resize", "reset", "submit"]),
    st.sampled_from([None, "a", "b"]),
    st.sampled_from([1, 2, 6]),
)


def history(session, script):
    """After each call: the outputs, and which of all the arrays handed out so far are still the session's."""
    held, seen = [], []
    for step, (call, name, length) in enumerate(script):
        runner = session if name is None else session.signature(name)
        held += [*runner.inputs, *runner.outputs]
        x, gain = np.full((1, length, 3), step + 1, np.float32), np.float32([1, 2, 3, 4])
        if call == "run":
            runner.run(x, gain)
        elif call == "submit":
            runner.submit(x, gain).result()
        elif call == "invoke":
            runner.inputs["x"][...] = step
            runner.invoke()
        elif call == "resize":
            runner.resize({"x": x.shape})
        elif call == "bad resize":
            with pytest.raises(InputError):
                runner.resize({"x": (1, length, 5)})
        else:
            session.reset_state()
        live = [*runner.inputs, *runner.outputs]
        seen.append(([array.copy() for array in live], [any(a is b for b in live) for a in held]))
    return seen


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@example([("run", None, 1), ("bad resize", None, 1)], {(0, 2)}, False)
@given(st.lists(CALLS, min_size=2, max_size=8), st.sets(st.sampled_from(NODES), max_size=3), st.booleans())
def test_any_calls_give_what_tflites_kernels_alone_give(script, skipped, small):
    with Session(MODEL, NnapiDelegate(driver="stub", skip_nodes=NODES)) as on_cpu:
        assert not on_cpu.report.delegated
        expected = history(on_cpu, script)
    with (
        stub_driver.use_profile(SMALL if small else "default"),
        Session(MODEL, NnapiDelegate(driver="stub", skip_nodes=skipped)) as session,
    ):
        assert session.report.delegated
        assert session.report.fully_delegated == (not skipped)
        actual = history(session, script)
    for (arrays, valid), (right_arrays, right_valid) in zip(actual, expected, strict=True):
        assert valid == right_valid
        for array, right in zip(arrays, right_arrays, strict=True):
            np.testing.assert_allclose(array, right, rtol=1e-5)
            assert array.shape == right.shape


@pytest.mark.parametrize("skip", [(), ("TILE",), ("UNIDIRECTIONAL_SEQUENCE_RNN",)])
def test_chunks_of_any_lengths_continue_one_sequence(skip):
    x, gain = np.random.default_rng(0).random((1, 9, 3), np.float32), np.ones(4, np.float32)
    hidden, expected = np.zeros(4), []
    for frame in x[0]:
        hidden = 0.1 * frame.sum() + hidden / 2
        expected.append(hidden)
    with (
        stub_driver.use_profile(SMALL),
        Session(MODEL, NnapiDelegate(driver="stub", skip_ops=skip)) as session,
    ):
        assert session.report.delegated
        chunks = [session.run(chunk, gain)[0][0, :, :4] for chunk in np.split(x, [2, 8], axis=1)]
    np.testing.assert_allclose(np.concatenate(chunks), expected, rtol=1e-5)


@pytest.mark.parametrize("skip", [(), ("TANH",)])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[...], lambda x: np.asarray(memoryview(x))])
def test_an_argument_may_be_another_inputs_array(skip, view):
    b = GraphBuilder()
    difference = b.op("SUB", b.input((2,)), b.input((2,)))
    session = Session(
        b.write(difference, b.op("TANH", difference)), NnapiDelegate(driver="stub", skip_ops=skip)
    )
    assert session.report.delegated
    session.run([5, 5], [1, 1])
    assert session.run(view(session.inputs[1]), view(session.inputs[0]))[0].tolist() == [-4, -4]


_INHERITED = []


def _run_inherited(value):
    session = _INHERITED[-1]
    return [float(session.submit(X * value).result(20)[0][0, 0]) for _ in range(50)]


@both_backends
@pytest.mark.parametrize("skip", [(), ("MUL",)])
def test_forked_workers_get_their_own_results_and_leave_the_parents(kind, skip):
    session = Session(chain("ADD", "MUL"), kind(driver="stub", skip_ops=skip))
    assert session.report.delegated
    (before,) = session.submit(X).result()
    _INHERITED.append(session)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # a fork beside threads is the point
        with multiprocessing.get_context("fork").Pool(2) as pool:
            results = pool.map(_run_inherited, range(4))
    _INHERITED.clear()
    assert results == [[(X[0, 0] * value + 3) * 3] * 50 for value in range(4)]
    np.testing.assert_array_equal(session.outputs[0], before)


@pytest.mark.parametrize("skip", [(), ("MUL",)])
def test_a_closed_session_keeps_no_descriptor(skip, tmp_path):
    b = GraphBuilder()
    y = b.op("ADD", b.input((1, 64)), np.ones(64, np.float32))
    (tmp_path / "m.tflite").write_bytes(b.write(b.op("MUL", y, y)))
    delegate = NnapiDelegate(driver="stub", skip_ops=skip)
    Session(tmp_path / "m.tflite", delegate).close()
    before = len(os.listdir("/proc/self/fd"))
    with Session(tmp_path / "m.tflite", delegate) as session:
        session.run(np.ones((1, 64)))
        assert session.report.delegated
    assert len(os.listdir("/proc/self/fd")) <= before
    assert session.outputs[0][0, 0] == 4


@pytest.mark.parametrize(
    "name", ["allow_fp16", "skip_ops", "max_delegated_partitions", "mappings", "options"]
)
def test_an_option_set_late_is_an_error(name):
    with pytest.raises(AttributeError, match=r"can't change; replace\("):
        setattr(NnapiDelegate(driver="stub"), name, 1)


def cached(b, count):
    """A cache that each run shifts `count` new values into, and its sum."""
    cache, new = b.input((1, 4), name="cache"), b.input((1, count), name="new")
    kept = b.op("SLICE", cache, [0, count], [1, 4 - count], shape=(1, 4 - count))
    updated = b.op("CONCATENATION", kept, new, axis=1, shape=(1, 4))
    total = b.op("SUM", updated, [1], shape=(1,))
    return b.subgraph(total, updated), {"cache": cache, "new": new}, {"total": total, "cache": updated}


def llm():
    (first, *ends), (second, *others) = cached(GraphBuilder(), 2), cached(GraphBuilder(), 1)
    return write(Graph((first, second), {"prefill": Signature(0, *ends), "decode": Signature(1, *others)}))


@both_backends
@pytest.mark.parametrize("skip", [(), [(0, 2)], [(0, 2), (1, 2)]], ids=str)
def test_signatures_share_a_cache_that_is_fed_back(kind, skip):
    with Session(llm(), kind(driver="stub", skip_nodes=skip)) as session:
        decode = session.signature("decode")
        for runner in (session, decode):
            runner.feed_back({"cache": "cache"})
        assert session.report.delegated
        for _ in range(2):
            assert session.run([[1, 2]])[0] == 3
            assert [decode.run([[value]])[0].item() for value in (3, 4, 5)] == [6, 10, 14]
            assert session.run(new=[[6, 7]])[0] == 22
            assert decode.inputs["cache"].tolist() == session.outputs["cache"].tolist() == [[4, 5, 6, 7]]
            session.reset_state()


def test_a_cache_that_is_fed_back_stays_in_the_drivers_memory():
    with Session(llm(), NnapiDelegate(driver="stub"), signature="decode") as session:
        session.feed_back({"cache": "cache"})
        stub_driver.clear_history()
        session.inputs["new"] = [[1]]
        arrays = set()
        for _ in range(6):
            session.invoke()
            arrays.add(session.inputs["cache"].ctypes.data)
        assert session.outputs["total"] == 4
    assert len(arrays) == len(calls("Execution_create")) == 2
    assert len(calls("FromMemory")) == 8


def test_what_cannot_be_fed_back_is_an_error_that_changes_nothing():
    with Session(llm(), NnapiDelegate(driver="stub")) as session:
        with pytest.raises(InputError, match="output 'total' can't feed input 'new'"):
            session.feed_back({"cache": "cache", "total": "new"})
        assert len(session.run(np.zeros((1, 4)), [[1, 2]])) == 2
        session.feed_back({"cache": "cache"})
        with pytest.raises(InputError, match="is fed back"):
            session.resize({"cache": (2, 4), "new": (2, 2)})


@pytest.mark.parametrize("skip", [(), ("SUM",)])
def test_a_signature_is_compiled_when_it_is_first_used(skip):
    with Session(llm(), NnapiDelegate(driver="stub", skip_ops=skip)) as session:
        assert [bool(subgraph.delegated) for subgraph in session.report.subgraphs] == [True, True]
        assert len(calls("Compilation_finish")) == 1
        assert session.signature("decode").run(np.ones((1, 4)), [[2]])[0] == 5
        assert len(calls("Compilation_finish")) == 2


def test_a_signature_that_fails_to_compile_at_its_first_use_still_runs():
    with Session(llm(), NnapiDelegate(driver="stub")) as session:
        assert session.report.fully_delegated
        with stub_driver.inject(stub_driver.Fail("Compilation_finish", "DEAD_OBJECT")):
            assert session.signature("decode").run(np.ones((1, 4)), [[2]])[0] == 5
        assert "DEAD_OBJECT" in session.report.subgraph(1).nodes[0].refusal.reason


def test_a_resize_that_leaves_the_driver_nothing_warns():
    with stub_driver.use_profile(SMALL), Session(chain("ADD"), NnapiDelegate(driver="stub")) as session:
        assert session.report.fully_delegated
        with pytest.warns(NothingDelegatedWarning, match="does not support ADD"):
            np.testing.assert_array_equal(session.run(X.repeat(99, 0))[0], X.repeat(99, 0) + 3)
