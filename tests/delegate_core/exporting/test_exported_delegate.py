"""delegate.so in a stock interpreter: what it carries over from the plan, and when it claims nothing."""

import gc

import numpy as np
import pytest
from flatbuffers import flexbuffers

import stub_driver
from delegate_core import Mappings, NeuronDelegate, NnapiDelegate, NothingDelegatedWarning
from delegate_core.agreement import run_interpreter
from delegate_core.graph import GraphBuilder
from delegate_core.runtimes import interpreter_module, make_interpreter
from nnapi_py.codes import Activation, Op
from stub_driver import Device, EarlyRead, Fail, FilesDenied, Profile
from support.engine import accumulator, both_backends, calls, dense
from support.exports import as_bytes, assert_same_bytes, built, kernels_of, loaded

X = np.float32([[1, -2, 3, 0.5]])


def network(*, nudge=0.0, activation="RELU", last="SOFTMAX", batch=1, scale=0.1, expose=False):
    b = GraphBuilder()
    weights = np.random.default_rng(0).standard_normal((300, 4), np.float32)
    weights[-1, -1] += nudge
    x = b.op("QUANTIZE", b.input((batch, 4)), dtype="int8", scale=scale, zero_point=0)
    x = b.op("DEQUANTIZE", x, shape=(batch, 4), dtype="float32")
    y = b.op(
        "FULLY_CONNECTED",
        x,
        weights,
        np.zeros(300, np.float32),
        shape=(batch, 300),
        fused_activation_function=activation,
    )
    return b.write(b.op(last, y, **({"beta": 1.0} if last == "SOFTMAX" else {})), *[y][:expose])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return built(network(), tmp_path_factory.mktemp("export"), NnapiDelegate(driver="stub"))


def outputs(model, *delegates, x=X):
    interpreter = make_interpreter(model, delegates=delegates)
    return as_bytes(run_interpreter(interpreter, [[x]])), kernels_of(interpreter)


def test_it_needs_no_options(exported, capfd):
    NnapiDelegate(driver="stub")  # now the system's library, since it is loaded under that name
    delegate = interpreter_module().load_delegate(str(exported.folder / "delegate.so"))
    assert outputs(network(), delegate)[1] == 1
    assert "ExportedDelegate" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"nudge": 1e-6}, "holds other weights"),
        ({"activation": "RELU6"}, "node 2 of subgraph 0 differs"),
        ({"last": "TANH"}, "node 3 of subgraph 0 differs"),
        ({"scale": 0.2}, "another type, shape or quantisation"),
        ({"batch": 2}, "has the shape [2, 4], and the model was exported for [1, 4]"),
        ({"expose": True}, "other outputs"),
    ],
)
def test_another_model_stays_on_the_cpu(exported, capfd, change, reason):
    model, x = network(**change), X.repeat(change.get("batch", 1), 0)
    assert outputs(model, loaded(exported), x=x) == outputs(model, x=x)
    assert reason in capfd.readouterr().err


def test_a_model_with_more_subgraphs_stays_on_the_cpu(exported, capfd):
    assert outputs(accumulator(twin=True), loaded(exported)) == outputs(accumulator(twin=True))
    assert capfd.readouterr().err.count("not the model that was exported") == 1


@pytest.mark.parametrize(
    ("profile", "reason"),
    [
        ("level-4", "exported for feature level 8, and this system has 4"),
        (Profile(devices=[Device("old", feature_level=5)]), "and the device has 5"),
        (Profile(devices=[]), "no NNAPI accelerator"),
        ("takes-nothing", "the device refuses the model: ANeuralNetworksCompilation_finish failed"),
    ],
)
def test_an_unfit_device_gets_nothing(exported, capfd, profile, reason):
    with stub_driver.use_profile(profile):
        assert outputs(network(), loaded(exported)) == outputs(network())
        assert reason in capfd.readouterr().err
        with pytest.raises((RuntimeError, ValueError), match=reason):
            outputs(network(), loaded(exported, require_delegation=True))


def test_bad_options_are_named(exported, capfd):
    with pytest.raises(ValueError, match="cash_dir"):
        loaded(exported, cash_dir="x")
    assert outputs(network(), loaded(exported, driver="/absent/lib.so"))[1] == 0
    assert "/absent/lib.so" in capfd.readouterr().err


def test_a_failed_execution_is_an_error_that_passes(exported):
    interpreter = make_interpreter(network(), delegates=[loaded(exported)])
    with stub_driver.inject(Fail("compute", "OP_FAILED")), pytest.raises(RuntimeError, match="OP_FAILED"):
        run_interpreter(interpreter, [[X]])
    assert as_bytes(run_interpreter(interpreter, [[X]])) == outputs(network(), loaded(exported))[0]


def test_weights_go_as_a_file_unless_the_driver_is_barred_from_it(exported):
    stub_driver.clear_history()
    expected = outputs(network(), loaded(exported))
    assert calls("setOperandValueFromMemory")
    with stub_driver.inject(FilesDenied()):
        assert outputs(network(), loaded(exported)) == expected


def test_everything_is_freed_with_the_interpreter(exported):
    gc.collect()
    before = stub_driver.live_handles()
    assert outputs(network(), loaded(exported))[1] == 1
    with stub_driver.inject(Fail("Execution_create", "OUT_OF_MEMORY")):
        assert outputs(network(), loaded(exported))[1] == 0
    gc.collect()
    assert stub_driver.live_handles() == before


@pytest.mark.parametrize("kernels", ["optimised", "xnnpack"])
def test_exported_shapes_are_reached_by_a_resize(tmp_path, kernels):
    done = built(dense(), tmp_path, NnapiDelegate(driver="stub", skip_ops="SOFTMAX"), shapes={"x": (3, 4)})
    interpreter, x = make_interpreter(dense(), delegates=[loaded(done)], kernels=kernels), X.repeat(3, 0)
    interpreter.allocate_tensors()
    with pytest.raises(RuntimeError, match=r"\[1, 4\], and the model was exported for \[3, 4\]"):
        interpreter.invoke()
    stub_driver.clear_history()
    actual, expected = (run_interpreter(each, [[x]]) for each in (interpreter, make_interpreter(dense())))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert calls("compute")


def test_a_resize_to_other_shapes_is_an_error(exported):
    interpreter = make_interpreter(network(), delegates=[loaded(exported)])
    with pytest.raises(RuntimeError, match="shapes are fixed at export"):
        run_interpreter(interpreter, [[X.repeat(2, 0)]])


def test_a_custom_op_runs_through_the_users_mapping(tmp_path):
    mappings, b = Mappings(), GraphBuilder()

    @mappings.maps("Scale", shape=lambda node, x: x.shape)
    def scale(b, x, *, factor=1.0):
        return b.op(Op.MUL, x, np.float32([factor]), Activation.NONE)

    y = b.op("Scale", b.input((1, 4)), custom_options=bytes(flexbuffers.Dumps({"factor": 10})))
    model = b.write(b.op("ABS", y))
    done = built(model, tmp_path, NnapiDelegate(driver="stub", mappings=mappings, skip_ops="ABS"))
    assert outputs(model, loaded(done)) == (as_bytes([[np.abs(10 * X)]]), 1)
    assert not done.whole


@both_backends
def test_signatures_share_variables(tmp_path, kind):
    assert assert_same_bytes(accumulator(twin=True), tmp_path, kind(driver="stub")).whole


def test_each_interpreter_has_its_own_state(tmp_path):
    model = accumulator(then="ABS")
    delegate = loaded(built(model, tmp_path, NnapiDelegate(driver="stub", skip_ops="ABS")))
    first, second = (make_interpreter(model, delegates=[delegate]) for _ in range(2))
    assert kernels_of(first) == kernels_of(second) == 1
    for interpreter, total in [(first, 10 + X), (first, 10 + 2 * X), (second, 10 + X)]:
        np.testing.assert_array_equal(run_interpreter(interpreter, [[X]]), [[total]])


@pytest.mark.parametrize("level", [1, 3])
def test_old_feature_levels(tmp_path, level):
    with stub_driver.use_profile(f"level-{level}"):
        assert (
            assert_same_bytes(dense(), tmp_path, NnapiDelegate(driver="stub")).report.feature_level == level
        )


def settings_sent(delegate):
    """The calls that set an option or compute, with their arguments, when `dense` runs on a delegate."""
    stub_driver.clear_history()
    result = outputs(dense(), delegate)
    passed_over = "get", "Model_add", "Model_setOperand", "Memory_", "_free"
    trace = [each for each in stub_driver.trace() if not any(word in each.call for word in passed_over)]
    return result, {(each.call, *sorted(each.arguments.items())) for each in trace}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (
            NnapiDelegate,
            {
                "accelerator_name": "stub-npu",
                "allow_fp16": True,
                "execution_preference": "low_power",
                "execution_priority": "high",
                "use_burst_computation": True,
                "max_compilation_timeout_duration_ns": 10**11,
                "max_execution_timeout_duration_ns": 2 * 10**11,
                "max_execution_loop_timeout_duration_ns": 10**9,
            },
        ),
        (
            NeuronDelegate,
            {
                "accelerator_name": "mtk-mdla",
                "execution_preference": "turbo_boost",
                "execution_priority": "low",
                "optimization_hint": "deep_fusion",
                "compile_options": '--opt "3"',
                "inference_deadline_ms": 60000,
                "inference_abort_time_ms": 65000,
            },
        ),
    ],
)
def test_options_reach_the_driver_as_from_python(tmp_path, kind, options):
    delegate = kind(driver="stub", **options)
    assert settings_sent(loaded(built(dense(), tmp_path, delegate))) == settings_sent(delegate)


def test_neuron_is_given_pointers_again_before_each_computation(tmp_path):
    with stub_driver.inject(EarlyRead()):
        assert_same_bytes(dense(), tmp_path, NeuronDelegate(driver="stub"))


def how_it_compiled(done, **options):
    stub_driver.clear_history()
    assert outputs(dense(), loaded(done, **options))[1] == 1
    return [entry.note for entry in stub_driver.trace() if entry.note]


@both_backends
def test_the_cache_is_keyed_on_the_driver_and_survives_damage(tmp_path, kind):
    done = built(dense(), tmp_path / "export", kind(driver="stub", cache_dir=tmp_path / "cache"))
    warm = ["cache hit" if kind is NnapiDelegate else "restored"]
    assert [how_it_compiled(done) for _ in range(2)] == [["compiled"], warm]
    assert how_it_compiled(done, cache_dir="") == ["compiled"]
    assert [how_it_compiled(done, cache_dir=tmp_path / "a" / "b") for _ in range(2)] == [["compiled"], warm]
    with stub_driver.use_profile("fp16"):
        assert how_it_compiled(done) == ["compiled"]
    for path in filter(lambda path: path.is_file(), (tmp_path / "cache").rglob("*")):
        path.write_bytes(path.read_bytes()[:-1])
    assert [how_it_compiled(done) for _ in range(2)] == [["compiled"], warm]


def test_a_plan_with_no_partition_warns_and_claims_nothing(tmp_path, capfd):
    with pytest.warns(NothingDelegatedWarning, match="skip_nodes"):
        done = built(dense(), tmp_path, NnapiDelegate(driver="stub", skip_nodes=[0, 1]))
    assert outputs(dense(), loaded(done)) == outputs(dense())
    assert "has no partition" in capfd.readouterr().err
