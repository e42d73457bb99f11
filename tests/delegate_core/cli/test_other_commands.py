"""`nnapi bench`, `nnapi doctor` and `nnapi stub`."""

import sys

import pytest

import delegate_core
import stub_driver
from delegate_core import NnapiDelegate
from support.commands import demo, finish, nnapi, on_stub, saved, start
from support.engine import accumulator, calls


@pytest.mark.parametrize("backend", ["nnapi", "neuron"])
def test_bench_times_each_partition_and_the_cpu(tmp_path, backend):
    flags = "--num_runs=7", "--warmup_runs=0", "--skip_ops=ADD", "--backend", backend
    found = on_stub("bench", f"--graph={demo(tmp_path)}", *flags, "--json").json
    for latency in (found["latency_ms"], found["cpu_latency_ms"]):
        assert latency["runs"] == 7
        assert 0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]
    assert [partition["nodes"] for partition in found["partition_times"]] == [3, 4]
    assert all((p["in_driver_ms"] is not None) == (backend == "nnapi") for p in found["partition_times"])
    assert "not a device's" in on_stub("bench", demo(tmp_path), *flags).out


def test_the_cold_start_compiles_and_the_warm_one_does_not(tmp_path):
    cache = tmp_path / "cache"
    for _ in range(2):
        stub_driver.clear_history()
        delegate_core.bench(demo(tmp_path), NnapiDelegate(driver="stub", cache_dir=cache), num_runs=1)
        assert [call.note for call in calls("Compilation_finish")][:2] == ["compiled", "cache hit"]
    assert list(cache.iterdir()) == []


def test_bench_takes_a_signature_and_stops_at_max_secs(tmp_path):
    model = saved(tmp_path, accumulator(twin=True))
    found = on_stub("bench", model, "--signature=double", "--max_secs=0", "--json").json
    assert found["latency_ms"]["runs"] == found["cpu_latency_ms"]["runs"] == 1
    assert [partition["subgraph"] for partition in found["partition_times"]] == [2]


def test_doctor_lists_libraries_and_devices():
    done = nnapi("doctor", "--backend", "nnapi")
    assert done.status == 0
    assert "stands in" in done.out.splitlines()[0]
    assert all(text in done.out for text in ("libneuralnetworks.so", "absent", "stub-npu", "numpy"))


def test_doctor_fails_for_a_library_that_does_not_load(tmp_path):
    done = nnapi("doctor", "--driver", saved(tmp_path, b"not a library", "lib.so"), "--json")
    assert (done.status, done.json["healthy"]) == (1, False)
    assert done.json["libraries"]["nnapi"][0]["status"] == "failed"


@pytest.mark.parametrize("backend", ["nnapi", "neuron"])
def test_stub_path(backend):
    assert nnapi("stub", "path", "--backend", backend).out == f"{stub_driver.library_path(backend)}\n"


def test_stub_exec_gives_a_program_the_profile_its_arguments_and_its_status():
    program = (
        "import sys, nnapi_py\n"
        "print(nnapi_py.load('libneuralnetworks.so').feature_level, *sys.argv[1:]); sys.exit(7)"
    )
    command = sys.executable, "-c", program, "--profile", "--", "--a_b"
    done = finish(start("stub", "exec", "--profile", "level-3", "--", *command))
    assert (done.status, done.out) == (7, "3 --profile -- --a_b\n")


def test_stub_exec_refuses_bad_usage():
    nnapi("stub", "exec", "--").refused("name a program")
    nnapi("stub", "exec", "--", "no-such-program").refused("no-such-program", "No such file")
    nnapi("stub", "exec", "--profile", "level-99", "--", "no-such-program").refused("int8-only")


def test_bench_does_not_call_the_cpu_nnapi(tmp_path):
    with stub_driver.use_profile("takes-nothing"):
        out = on_stub("bench", demo(tmp_path), "--num-runs=2").out
    assert "Nothing delegated" in out
    assert "NNAPI" not in out.partition("\n")[2]


def test_a_remote_bench_keeps_the_link_apart_and_says_what_ran_here(tmp_path):
    command = "bench", demo(tmp_path), "--remote=local", "--num-runs=3", "--skip-ops=ADD"
    with stub_driver.use_profile(stub_driver.Profile(devices=[stub_driver.Device(ms_per_operation=2.0)])):
        found, out = on_stub(*command, "--json").json, on_stub(*command).out
    assert found["latency_ms"]["min"] >= found["device_latency_ms"]["min"] >= 10
    assert found["link_latency_ms"]["min"] > 0
    assert "and the nodes that stay on the CPU, ran on this workstation" in out
