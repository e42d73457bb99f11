"""`tune` on stubs with wrong kernels and slow devices."""

import json

import numpy as np
import pytest

import stub_driver
from delegate_core import NeuronDelegate, NnapiDelegate, Session, tune, verify
from delegate_core.graph import GraphBuilder, write
from delegate_core.graph.demo import demo_graph
from delegate_core.tools import timing
from stub_driver import Device, Fail, Profile, WrongKernel
from support.commands import demo, on_stub, saved
from support.engine import accumulator, both_backends

DEMO = write(demo_graph())
QUICK = timing.Schedule(num_runs=3)


def two_devices(*names):
    return Profile(devices=[Device(name, ms_per_operation=8.0 * (name == "slow")) for name in names])


@pytest.mark.parametrize("backend", ["nnapi", "neuron"])
def test_the_settings_pass_verify_and_choose_the_fast_device(tmp_path, backend):
    model, settings = demo(tmp_path), tmp_path / "settings.json"
    with stub_driver.use_profile(two_devices("slow", "fast")), stub_driver.inject(WrongKernel("MAX_POOL_2D")):
        assert on_stub("verify", model, "--backend", backend).status == 1
        flags = "--backend", backend, "--num-runs=3", "--allow-fp16=false"
        done = on_stub("tune", model, "--output", settings, *flags)
        assert (done.status, "Best: fast" in done.out, "fp16" in done.out) == (0, True, False), done
        found = on_stub("verify", model, "--settings", settings, "--json").json
        assert (found["passed"], found["backend"], found["devices"]) == (True, backend, ["fast"])
        assert found["delegated"]
        other = saved(tmp_path, accumulator(), "other.tflite")
        on_stub("run", other, "--settings", settings).refused("another model")
    with stub_driver.use_profile(two_devices("fast")):
        on_stub("run", model, "--settings", settings).refused("made for the driver")
    assert json.loads(settings.read_text())["nnapi_py"]["format"] == 1


def sliced():
    b = GraphBuilder()
    x = b.op("SLICE", b.op("SIN", b.input((4, 4))), np.int32([1, 1]), np.int32([2, 2]), shape=(2, 2))
    return b.write(b.op("NEG", x))


@both_backends
@pytest.mark.parametrize("fault", [WrongKernel("SLICE"), Fail(operation="SLICE")])
def test_a_wrong_node_takes_another_form_if_it_has_one(kind, fault):
    with stub_driver.inject(fault):
        settings = tune(sliced(), kind(driver="stub"), schedule=QUICK).settings
        result = verify(sliced(), kind(driver="stub", settings=settings))
    assert result.passed
    assert result.explanation.report.fully_delegated
    assert settings["nnapi_py"]["avoid_operations"] == [[0, 1, "SLICE"]]


def test_every_signature_is_made_right():
    model, x = accumulator(twin=True), np.ones((1, 4), np.float32)
    with stub_driver.inject(WrongKernel("MUL")):
        settings = tune(model, NnapiDelegate(driver="stub"), schedule=QUICK).settings
        with Session(model, NnapiDelegate(driver="stub", settings=settings), signature="double") as session:
            assert session.run(x)[0].tolist() == [[21] * 4]


def test_a_partition_that_costs_more_than_it_saves_is_dropped_and_the_cpu_may_win():
    with stub_driver.use_profile(Profile(devices=[Device(ms_per_operation=10.0)])):
        delegate = NnapiDelegate(driver="stub", skip_ops=["MAX_POOL_2D"])
        result = tune(DEMO, delegate, fixed=["allow_fp16", "execution_preference"], schedule=QUICK)
    assert len(result.best.report.partitions) == 1
    assert result.settings["nnapi_py"]["skip_ops"] == ["MAX_POOL_2D"]
    assert result.cpu_wins


def test_nothing_is_written_if_nothing_passes(tmp_path):
    with stub_driver.inject(WrongKernel()):
        done = on_stub("tune", saved(tmp_path, sliced()), "--output", tmp_path / "settings.json")
    assert (done.status, (tmp_path / "settings.json").exists()) == (1, False)
    assert "no configuration passes" in done.out


def test_a_remote_driver_is_compared_only_with_itself():
    with stub_driver.use_profile(two_devices("slow", "fast")):
        delegate = NeuronDelegate(driver="stub", remote="local", skip_ops=["MAX_POOL_2D"])
        result = tune(DEMO, delegate, fixed=["allow_fp16", "execution_preference"], schedule=QUICK)
    assert (result.best.description, result.cpu_latency, result.remote) == ("fast", None, "local")
    assert not any("CPU" in candidate.description for candidate in result.candidates)
