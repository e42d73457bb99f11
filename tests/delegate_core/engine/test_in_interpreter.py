"""The delegates inside a stock interpreter: resizing, state, memory and lifetime."""

import gc
import os
import struct

import numpy as np
import pytest

import stub_driver
from delegate_core import Kind, NnapiDelegate, Session
from delegate_core.graph import GraphBuilder
from stub_driver import Device, Profile
from support.delegates import Delegate, Observer, X, chain, ready, run
from support.engine import accumulator, both_backends, both_hosts, calls, check, dense, partitions

both_kernel_sets = pytest.mark.parametrize("kernels", ["optimised", "xnnpack"])


def batch(size):
    return np.arange(4 * size, dtype=np.float32).reshape(size, 4)


@both_backends
@both_kernel_sets
def test_recent_shapes_stay_compiled(kind, kernels):
    interpreter = ready(chain("ADD", "MUL"), kind(driver="stub", max_execution_cache_size=2), kernels=kernels)
    gc.collect()
    compilations, before = [], stub_driver.live_handles()["Compilation"]
    for size in (1, 2, 1, 2, 3, 2, 1):
        np.testing.assert_array_equal(run(interpreter, batch(size)), (batch(size) + 3) * 3)
        compilations.append(len(calls("Compilation_finish")))
    assert compilations == [1, 2, 2, 2, 3, 3, 4]
    assert stub_driver.live_handles()["Compilation"] == before + 1


@both_kernel_sets
def test_shape_arithmetic_is_folded_again_in_every_partition(kernels):
    b = GraphBuilder()
    x = b.input((1, 4), signature=(-1, 4))
    inner = b.op("ADD", x, x)
    shape = b.op("SHAPE", inner, shape=(2,), dtype="int32")
    flipped = b.op("GATHER", shape, [1, 0])
    on_cpu = b.op("TANH", b.op("MUL", inner, inner))
    model = b.write(b.op("RESHAPE", on_cpu, flipped, shape=(4, 1)), shape)
    delegate = NnapiDelegate(driver="stub", skip_ops="TANH")
    interpreter = ready(model, delegate, kernels=kernels)
    assert partitions(delegate.report) == [(0, 1, 2, 3), (5,)]
    for size in (3, 1, 2):
        expected = np.tanh((2 * batch(size) / 9) ** 2).reshape(4, size)
        np.testing.assert_allclose(run(interpreter, batch(size) / 9), expected, atol=1e-6)
        assert interpreter.get_tensor(shape).tolist() == [size, 4]


@both_kernel_sets
def test_a_refusal_after_a_resize_costs_only_its_node_at_that_shape(kernels):
    b = GraphBuilder()
    x = b.input((1, 4), signature=(-1, 4))
    total = b.op("SUM", b.op("NEG", x), [0], shape=(4,))
    model = b.write(b.op("MUL", total, total))
    with stub_driver.use_profile(Profile("small", devices=[Device(max_tensor_bytes=64)])):
        delegate = NnapiDelegate(driver="stub")
        interpreter = ready(model, delegate, kernels=kernels)
        for size, expected in [(9, [(2,)]), (2, [(0, 1, 2)])]:
            np.testing.assert_array_equal(run(interpreter, batch(size)), batch(size).sum(0) ** 2)
            assert partitions(delegate.report) == expected
        strict = ready(model, delegate.replace(require_full_delegation=True), kernels=kernels)
        with pytest.raises(RuntimeError, match=r"node 0 \(NEG\) .* shapes \[9, 4\]: stub-npu does not"):
            run(strict, batch(9))


@both_backends
@both_hosts
@pytest.mark.parametrize("then", [None, "TANH"])
def test_resource_variables_carry_over(kind, host, then):
    report = check(accumulator(then=then), kind(driver="stub", skip_ops="TANH"), host)
    assert partitions(report) == [(0, 1, 2, 3, 4, 5)]


@both_hosts
def test_variables_stay_with_tflite_if_one_access_does(host):
    report = check(accumulator(), NnapiDelegate(driver="stub", skip_ops="ASSIGN_VARIABLE"), host)
    assert partitions(report) == [(3, 4)]
    assert report.nodes[2].refusal.kind == Kind.NEEDED_ON_CPU


def test_signatures_share_state_and_interpreters_do_not():
    delegate = NnapiDelegate(driver="stub")
    first, second = ready(accumulator(twin=True), delegate), ready(accumulator(twin=True), delegate)
    assert delegate.report.fully_delegated
    assert [subgraph.index for subgraph in delegate.report.subgraphs] == [0, 2]
    np.testing.assert_array_equal(first.get_signature_runner("add")(x=X)["y"], 10 + X)
    np.testing.assert_array_equal(first.get_signature_runner("double")(x=X)["y"], 20 + 3 * X)
    np.testing.assert_array_equal(second.get_signature_runner("double")(x=X)["y"], 20 + X)


@both_backends
def test_bound_memory_is_used_in_place(kind):
    delegate = kind(driver="stub")
    interpreter = ready(chain("ADD"), delegate)
    source, result = delegate.runtime.memory(X.nbytes), np.zeros_like(X)
    delegate.bind(0, source)
    delegate.bind(2, result)
    source.view(np.float32, X.shape)[...] = 2 * X
    np.testing.assert_array_equal(run(interpreter, X), 2 * X + 3)
    np.testing.assert_array_equal(result, 2 * X + 3)
    delegate.bind(0, None)
    np.testing.assert_array_equal(run(interpreter, X), X + 3)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.tflite").write_bytes(dense())
    return tmp_path / "model.tflite"


@both_hosts
def test_the_weights_of_a_file_go_by_descriptor(path, host):
    assert check(path, NnapiDelegate(driver="stub"), host).fully_delegated
    assert len(calls("setOperandValueFromMemory")) == 2


def test_the_descriptor_is_of_the_file_that_the_interpreter_loaded(path):
    other = path.with_name("other.tflite")
    other.write_bytes(dense(seed=1))
    x = np.ones((1, 4), np.float32)
    expected = run(ready(path), x)
    interpreter = ready(path, Observer(lambda context: other.replace(path)), NnapiDelegate(driver="stub"))
    np.testing.assert_allclose(run(interpreter, x), expected, atol=1e-6)
    assert len(calls("setOperandValueFromMemory")) == 2


@pytest.mark.parametrize("layout", ["@PPi4xiPN", "@PPiiP8xN", "@PP4xiiPN"])
def test_weights_go_by_pointer_if_the_runtime_keeps_its_file_in_another_way(path, monkeypatch, layout):
    monkeypatch.setattr("delegate_core.framework.weights._ALLOCATION", struct.Struct(layout))
    assert check(path, NnapiDelegate(driver="stub")).fully_delegated
    assert not calls("setOperandValueFromMemory")


def test_an_interpreter_leaves_no_descriptor_open(path):
    def descriptors():
        assert check(path, NnapiDelegate(driver="stub")).fully_delegated
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    assert descriptors() == descriptors()


@both_hosts
def test_int8_is_converted_at_the_boundary_below_level_4(host):
    b = GraphBuilder()
    x = b.input((2, 64), "int8", 0.5, -3)
    with stub_driver.use_profile("level-3"):
        report = check(
            b.write(b.op("ADD", x, x, scale=1.0, zero_point=7)), NnapiDelegate(driver="stub"), host
        )
    assert report.fully_delegated
    assert stub_driver.received_models()[-1].operands[0][:4] == (5, (2, 64), 0.5, 125)


@both_backends
@both_hosts
def test_outputs_that_are_inputs_constants_or_repeats(kind, host):
    b = GraphBuilder()
    x = b.input((1, 4))
    total = b.op("ADD", x, x)
    same, twin = b.op("RESHAPE", x, [1, 4]), b.op("RESHAPE", total, [1, 4])
    shape = b.op("SHAPE", total, shape=(2,), dtype="int32")
    assert check(b.write(total, same, twin, shape, total, x), kind(driver="stub"), host).fully_delegated


@both_hosts
def test_fp16_weights_also_reach_a_node_on_the_cpu(host):
    b = GraphBuilder()
    weights = b.op("DEQUANTIZE", np.float16([1, 2, 3, 4]), dtype="float32")
    model = b.write(b.op("MUL", b.op("ADD", b.input((1, 4)), weights), weights))
    assert partitions(check(model, NnapiDelegate(driver="stub"), host)) == [(0, 1, 2)]
    assert partitions(check(model, NnapiDelegate(driver="stub", skip_ops="MUL"), host)) == [(1,)]


def test_nodes_of_an_earlier_delegate_are_left_alone():
    delegate = NnapiDelegate(driver="stub")
    interpreter = ready(chain("TANH", "ADD", "TANH"), Delegate(), delegate)
    np.testing.assert_allclose(run(interpreter), np.tanh(np.tanh(X) + 3), atol=1e-6)
    assert partitions(delegate.report) == [(0,), (2,)]


@both_backends
def test_closing_frees_the_drivers_objects_and_later_calls_raise(kind):
    gc.collect()
    before = stub_driver.live_handles()
    with kind(driver="stub") as delegate:
        interpreter, session = ready(chain("ADD"), delegate), Session(chain("ADD"), delegate)
        run(interpreter)
        assert stub_driver.live_handles()["Compilation"] == before["Compilation"] + 2
    assert set(stub_driver.live_handles() - before) <= {"Memory"}  # the session's arrays stay valid
    for use in (lambda: run(interpreter), lambda: session.run(X), lambda: Session(chain("ADD"), delegate)):
        with pytest.raises(RuntimeError, match="after close"):
            use()


@both_backends
def test_a_dropped_delegate_works_until_its_interpreter_goes_and_leaks_nothing(kind):
    gc.collect()
    before = stub_driver.live_handles()
    interpreter = ready(chain("ADD"), kind(driver="stub"))
    gc.collect()
    np.testing.assert_array_equal(run(interpreter), X + 3)
    assert stub_driver.live_handles() != before
    del interpreter
    assert stub_driver.live_handles() == before


def test_names_from_a_model_stay_text_in_the_report():
    b = GraphBuilder()
    model = b.write(b.op("\x1b[2Jwipe", b.input((1,)), custom_options=b""))
    text = str(NnapiDelegate(driver="stub").plan(model).report)
    assert "\x1b" not in text
    assert r"custom op \x1b[2Jwipe has no mapping" in text
