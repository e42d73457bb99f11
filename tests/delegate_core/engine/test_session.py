import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stub_driver
from delegate_core import NnapiDelegate, Session
from delegate_core.graph import GraphBuilder
from delegate_core.runtimes import make_interpreter
from nnapi_py import ClosedError, InputError
from stub_driver import Device, Hang, Profile
from support.delegates import X, chain, ready, run
from support.engine import accumulator, both_backends, calls, dense

#: With TANH skipped, a session needs an interpreter.
whole_or_not = pytest.mark.parametrize("skip", [(), ("TANH",)])


def session_of(model, skip=(), **options):
    return Session(model, NnapiDelegate(driver="stub", skip_ops=skip), **options)


def difference(dtype="float32", **quantisation):
    b = GraphBuilder()
    left, right = (b.input((1, 4), dtype, name=name, **quantisation) for name in ("left", "right"))
    return b.write(b.op("SUB", left, right))


@whole_or_not
def test_run_gives_fresh_arrays_and_invoke_works_in_place(skip):
    with session_of(chain("ADD", "TANH"), skip) as session:
        assert session.report.delegated == 2 - len(skip)
        (first,) = session.run(X)
        source, result = session.inputs["x"], session.outputs[0]
        source[...] = -X
        session.invoke()
    np.testing.assert_allclose(first, np.tanh(X + 3), atol=1e-6)
    np.testing.assert_allclose(result, np.tanh(3 - X), atol=1e-6)
    with pytest.raises(ClosedError):
        session.invoke()


def test_a_whole_model_is_computed_in_the_sessions_own_buffers():
    session = session_of(chain("ADD"))
    for _ in range(3):
        session.invoke()
    assert len(calls("setInputFromMemory")) == len(calls("setOutputFromMemory")) == 1
    assert len(calls("Execution_compute")) == 3


WITHOUT_RUNTIME = """
import sys
sys.modules["ai_edge_litert"] = sys.modules["tflite_runtime"] = None
from delegate_core import MissingRuntimeError, NnapiDelegate, Session
print(Session(sys.argv[1], NnapiDelegate(driver="stub")).run([[1, 2, 3, 4]])[0].tolist())
try:
    Session(sys.argv[1], NnapiDelegate(driver="stub", skip_ops="MUL"))
except MissingRuntimeError as error:
    print(error)
"""


def test_only_a_partly_delegated_model_needs_a_runtime(tmp_path):
    path = tmp_path / "modèle.tflite"
    path.write_bytes(chain("ADD", "MUL"))
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_RUNTIME, path], text=True)
    assert "[[12.0, 15.0, 18.0, 21.0]]" in output
    assert "nnapi-py[litert]" in output
    assert "MUL (node 1): skip_ops names it" in output


def test_inputs_go_by_position_or_name():
    session = session_of(difference())
    for arrays, named in [((X, 3 * X), {}), ((X,), {"right": 3 * X}), (({"right": 3 * X, "left": X},), {})]:
        np.testing.assert_array_equal(session.run(*arrays, **named)[0], -2 * X)
    with pytest.raises(InputError, match=r"each of \['left', 'right'\] once"):
        session.run(X, left=X)
    with pytest.raises(KeyError, match="no input 'lft'"):
        session.run(lft=X, right=X)


@pytest.mark.parametrize(
    "given", [X.astype(np.float64), np.asfortranarray(X), X[0], X.tolist(), X.astype(">f4")]
)
def test_arrays_are_fitted_where_the_meaning_is_clear(given):
    np.testing.assert_array_equal(session_of(chain("ADD")).run(given)[0], X + 3, strict=True)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((4, 1), np.uint8), r"'left' must be uint8 of shape \[1, 4\], not \[4, 1\]"),
        (np.full((1, 4), 300), "300 is not one"),
        (np.ones((1, 4), np.float32), r"pass round\(x / 0.5 \+ 128\)"),
        (np.full((1, 4), "a"), "must hold uint8 numbers"),
    ],
)
def test_other_arrays_get_a_message(given, message):
    with pytest.raises(InputError, match=message):
        session_of(difference("uint8", scale=0.5, zero_point=128)).run(given, np.zeros((1, 4), np.uint8))


@whole_or_not
def test_open_axes_follow_the_input_and_resize_sets_any_shape(skip):
    session = session_of(chain("ADD", "TANH"), skip)
    for x in (np.tile(X, (3, 1)), X, np.tile(X, (3, 1))):
        np.testing.assert_allclose(session.run(x)[0], np.tanh(x + 3), atol=1e-6)
    assert len(calls("Compilation_finish")) == 2
    session.resize({"x": (2, 5, 4)})
    assert session.outputs[0].shape == (2, 5, 4)
    np.testing.assert_allclose(session.run(np.ones((2, 5, 4)))[0], np.tanh(4), atol=1e-6)


@whole_or_not
def test_a_refusal_after_a_resize_partitions_again(skip):
    b = GraphBuilder()
    x = b.input((1, 4), signature=(-1, 4))
    mean = b.op("MEAN", b.op("ADD", x, x), [0], shape=(4,))
    model = b.write(b.op("TANH", b.op("MUL", mean, mean)))
    with stub_driver.use_profile(Profile("small", devices=[Device(max_tensor_bytes=64)])):
        session = session_of(model, skip)
        assert session.report.nodes[0].partition == 0
        np.testing.assert_allclose(session.run(np.tile(X / 4, (9, 1)))[0], np.tanh(X[0] ** 2 / 4), atol=1e-6)
    assert [node.partition for node in session.report.nodes[:3]] == [None, None, 0]


@whole_or_not
@pytest.mark.filterwarnings("ignore::delegate_core.NothingDelegatedWarning")
def test_an_impossible_resize_leaves_the_session_as_it_was(skip):
    session = session_of(chain("ADD", "TANH"), skip)
    with pytest.raises(InputError, match=r"can't take inputs of \[1, 3\]: node 0 \(ADD\): .* broadcast"):
        session.resize({0: (1, 3)})
    np.testing.assert_allclose(session.run(X)[0], np.tanh(X + 3), atol=1e-6)


@pytest.mark.parametrize("skip", [(), ("MUL",)])
def test_signatures_share_state_that_can_be_reset(skip):
    session = session_of(accumulator(twin=True), skip)
    assert session.signatures == ["add", "double"]
    assert session.report.delegated
    for _ in range(2):
        np.testing.assert_array_equal(session.run(x=X)[0], 10 + X)
        session.signature("double").run(x=X)
        np.testing.assert_array_equal(session.signature("double").outputs["y"], 20 + 3 * X)
        session.reset_state()
    np.testing.assert_array_equal(
        session_of(accumulator(twin=True), skip, signature="double").run(X)[0], 20 + X
    )
    with pytest.raises(ValueError, match=r"no signature 'half'; the model has \['add', 'double'\]"):
        session.signature("half")


@both_backends
def test_submitted_work_runs_in_order_while_the_caller_goes_on(kind):
    x = X.copy()
    with Session(accumulator(), kind(driver="stub")) as session:
        with stub_driver.inject(Hang("compute")):
            futures = [session.submit(x) for _ in range(3)]
            x[...] = 0
            assert not any(future.done() for future in futures)
        assert session.report.fully_delegated
    for count, future in enumerate(futures, 1):
        np.testing.assert_array_equal(future.result()[0], 10 + count * X)


def test_threads_may_share_a_session():
    session = session_of(chain("ADD"))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda scale: session.run(scale * X)[0], range(40)))
    np.testing.assert_array_equal(results, [scale * X + 3 for scale in range(40)])


def test_decoded_weights_that_are_also_an_output_are_written():
    b = GraphBuilder()
    weights = b.op("DEQUANTIZE", np.float16([1, 2, 3, 4]), dtype="float32")
    model = b.write(b.op("TANH", b.op("ADD", b.input((1, 4)), weights)), weights)
    session = session_of(model, ["ADD"])
    assert session.report.delegated == 1
    assert session.run(X)[1].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(("skip", "uses_xnnpack"), [("FULLY_CONNECTED", True), ("SOFTMAX", False)])
def test_products_left_on_the_cpu_run_on_xnnpack_as_in_a_stock_interpreter(skip, uses_xnnpack, monkeypatch):
    used = []

    def recording(*arguments, kernels, **options):
        used.append(kernels)
        return make_interpreter(*arguments, kernels=kernels, **options)

    monkeypatch.setattr("delegate_core.engine.interpreter.make_interpreter", recording)
    session = session_of(dense(), skip)
    assert session.report.delegated == 1
    for x in (X, X.repeat(3, 0), X[:0], X):
        np.testing.assert_allclose(session.run(x)[0], run(ready(dense()), x), atol=1e-6)
    assert (used[0] == "xnnpack") == uses_xnnpack
