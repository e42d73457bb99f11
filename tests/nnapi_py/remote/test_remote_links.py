"""Reaching a device through stand-ins for adb and ssh, and the agent's folder there."""

import os
import stat
import sys

import numpy as np
import pytest

import nnapi_py
import stub_driver
from nnapi_py import InputError, LoadError
from nnapi_py.remote import Remote, clean, launch, storage
from support.bindings import X, add_model, run_python
from support.commands import nnapi
from support.stand_ins import null_driver_with, write_program


def weighted(runtime, seed=0, size=50_000):
    """The model x + weights, from a spec, and its weights."""
    weights = np.random.default_rng(seed).random(size, np.float32)
    model = nnapi_py.load("stub").model()
    model.finish(model.ops.add(model.input((size,)), weights))
    return runtime.model(model.spec), weights


def bytes_to_open(link, driver, seed=0):
    with Remote(link) as remote:
        runtime = nnapi_py.load(driver, remote=remote)
        before = remote.usage
        weighted(runtime, seed)
        return (remote.usage - before).sent


@pytest.mark.parametrize(
    ("link", "name", "last_arguments"),
    [
        ("adb", "adb:PHONE1", ["-s", "PHONE1", "shell", "-T", "sh"]),
        ("ssh:me@board", "ssh:me@board", ["--", "me@board", "sh"]),
        ("ssh:me@board:2222", "ssh:me@board:2222", ["--", "ssh://me@board:2222", "sh"]),
    ],
)
def test_a_device_is_reached(device, null_driver, link, name, last_arguments):
    runtime = nnapi_py.load(null_driver, remote=link)
    assert (runtime.remote.name, [found.name for found in runtime.devices]) == (name, ["null"])
    assert device.arguments[-len(last_arguments) :] == last_arguments


@pytest.mark.parametrize(
    ("devices", "link", "message"),
    [
        ("", "adb", "no device. Plug one in.*USB debugging"),
        ("A\tdevice\nB\tdevice\n", "adb", "several devices: A, B. Choose one with adb:SERIAL"),
        ("A\tdevice\n", "adb:B", "no device 'B', only A"),
        ("A\tunauthorized\n", "adb", "A is unauthorized.*accept the prompt"),
        ("A\toffline\n", "adb", "A is offline.*adb reconnect"),
        ("A\tno permissions (missing udev rules?)\n", "adb", "udev rule"),
    ],
)
def test_each_state_of_adb_says_what_to_do(device, devices, link, message):
    (device.folder / "devices").write_text(devices)
    with pytest.raises(LoadError, match=message):
        nnapi_py.load(remote=link)


def test_android_serial_chooses_among_devices(device, monkeypatch):
    (device.folder / "devices").write_text("A\tdevice\n10.0.0.2:5555\tdevice\n")
    monkeypatch.setenv("ANDROID_SERIAL", "10.0.0.2:5555")
    assert Remote("adb").name == "adb:10.0.0.2:5555"


def test_a_missing_program_and_a_refused_login(device, monkeypatch):
    (device.folder / "refusal").write_text("me@board: Permission denied (publickey).")
    with pytest.raises(LoadError, match=r"ssh:me@board could not be reached.*Permission denied"):
        Remote("ssh:me@board")
    monkeypatch.setenv("PATH", str(device.home))
    with pytest.raises(LoadError, match=r"adb was not found.*platform tools"):
        Remote("adb")


def test_a_missing_compiler_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(nnapi_py.Error, match=r"nnapi-py\[remote\]"):
        Remote("local")


def test_an_unknown_processor_is_named(device):
    write_program(device.folder / "uname", "echo riscv64")
    with pytest.raises(LoadError, match="not on 64-bit riscv64"):
        Remote("adb")


@pytest.mark.parametrize(
    "link", ["usb", "ssh", "ssh:", "ssh:-oProxyCommand=x", "ssh:a b", "ssh:$(x)", "ssh:a;b"]
)
def test_a_malformed_remote_starts_nothing(device, link):
    with pytest.raises(InputError, match="ssh:HOST"):
        Remote(link)
    assert not (device.folder / "arguments").exists()


def test_serials_and_paths_are_never_code(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = "a'b\" $(touch made); `touch made`"
    (device.folder / "devices").write_text(f"{odd}\tdevice\n")
    (device.home / odd).mkdir()
    null_driver_with(device.home / odd)
    runtime = nnapi_py.load(f"~/{odd}/libnull.so", remote=f"adb:{odd}")
    add_model(runtime).compile(cache_dir=tmp_path / odd).run(X, X)
    assert odd in device.arguments
    assert not list(tmp_path.rglob("made"))


def test_a_device_never_gets_the_stub(device):
    with pytest.raises(LoadError, match=r"on adb:PHONE1\.\s+libneuralnetworks\.so.*No such file"):
        nnapi_py.load(remote="adb")
    with pytest.raises(InputError, match='use the remote "local"'):
        nnapi_py.load("stub", remote="adb")


def test_the_folder_is_private_and_clean_removes_it(device, null_driver):
    bytes_to_open("adb", null_driver)
    assert stat.S_IMODE(device.storage.stat().st_mode) == 0o700
    assert sorted(path.name for path in device.storage.iterdir()) == ["caches", "weights"]
    done = nnapi("doctor", "--remote", "adb", "--clean")
    assert (done.status, device.storage.exists()) == (0, False)
    assert "Removed" in done.out
    assert clean("adb") == str(device.storage)
    nnapi("doctor", "--clean").refused("needs --remote")


def test_a_folder_that_cannot_be_made_is_named(device):
    (device.home / ".cache").write_text("a file")
    with pytest.raises(LoadError, match=r"agent's folder .*remote could not be used.*mkdir"):
        Remote("adb")


def test_weights_are_sent_once_and_a_damaged_copy_is_replaced(device, null_driver):
    assert bytes_to_open("adb", null_driver) > 200_000
    assert bytes_to_open("adb", null_driver) < 2000
    (kept,) = (device.storage / "weights").iterdir()
    data = kept.read_bytes()
    for damaged in (data[:-1], data[:999] + bytes([data[999] ^ 1]) + data[1000:]):
        kept.write_bytes(damaged)
        assert bytes_to_open("adb", null_driver) > 200_000
        assert kept.read_bytes() == data


def test_kept_weights_and_caches_give_right_results(device, null_driver, tmp_path):
    bytes_to_open("adb", null_driver)
    runtime = nnapi_py.load(stub_driver.library_path(), remote="adb")
    model, weights = weighted(runtime)
    (result,) = model.compile("stub-npu", cache_dir=tmp_path / "cache").run(weights)
    np.testing.assert_array_equal(result, 2 * weights)
    assert list((device.storage / "caches").glob("*/*"))
    assert not list((tmp_path / "cache").iterdir())


def test_the_folder_is_bounded(device, null_driver, monkeypatch):
    monkeypatch.setattr(storage, "FOLDER_LIMIT", 500_000)
    for seed in range(5):
        bytes_to_open("adb", null_driver, seed)
        assert sum(path.stat().st_size for path in device.storage.glob("weights/*")) <= 500_000
    assert bytes_to_open("adb", null_driver, 4) < 2000
    (device.storage / "caches" / "large").write_bytes(os.urandom(200_000))
    monkeypatch.setattr(launch, "_SCRIPT", launch._SCRIPT.replace(str(launch.FOLDER_LIMIT >> 10), "100"))
    Remote("adb").close()
    assert not list(device.storage.glob("*/*"))


def test_the_twin_of_a_removed_cache_folder_goes(device, null_driver, tmp_path):
    runtime = nnapi_py.load(null_driver, remote="adb")
    model = add_model(runtime)
    model.compile(cache_dir=tmp_path / "kept")
    (kept,) = (device.storage / "caches").iterdir()
    for number in range(100):
        model.compile(cache_dir=tmp_path / str(number))
        (tmp_path / str(number)).rmdir()
    assert kept.exists()
    assert len(list((device.storage / "caches").iterdir())) <= 40


def test_a_damaged_cached_agent_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    builds = []
    monkeypatch.setattr(
        launch.toolchain, "build", lambda *given, **_: builds.append(given[2].write_bytes(b"ELF"))
    )
    platform = launch.PLATFORMS["android-arm64"]
    assert [launch.agent_for(platform) for _ in range(2)] == [b"ELF"] * 2
    (kept,) = (tmp_path / "nnapi-py" / "agents").iterdir()
    kept.write_bytes(kept.read_bytes()[:-1])
    assert (launch.agent_for(platform), len(builds)) == (b"ELF", 2)


@pytest.mark.parametrize(
    ("name", "machine", "linker"), [("arm64", 183, b"64"), ("armv7", 40, b""), ("x86_64", 62, b"64")]
)
def test_the_android_agents_build(name, machine, linker):
    agent = launch.agent_for(launch.PLATFORMS[f"android-{name}"])
    assert (agent[:4], agent[18]) == (b"\x7fELF", machine)
    assert b"/system/bin/linker" + linker + b"\0" in agent


def test_doctor_reports_the_devices_libraries(device, null_driver, tmp_path):
    done = nnapi("doctor", "--remote=ssh:board", "--driver", null_driver, "--json")
    assert (done.status, done.json["remote"]["name"]) == (0, "ssh:board")
    assert done.json["libraries"]["nnapi"][0]["devices"][0]["name"] == "null"
    done = nnapi("doctor", "--remote=adb", "--driver", null_driver_with(tmp_path, "_getDevice", "abort()"))
    assert done.status == 1
    assert "SIGABRT in ANeuralNetworks_getDevice" in " ".join(done.out.split())
    done = nnapi("doctor", "--remote=adb", "--json")
    assert done.status == 1
    assert {found["status"] for probes in done.json["libraries"].values() for found in probes} == {"absent"}


def test_the_host_needs_nothing_that_only_linux_has(device, null_driver):
    done = run_python(f"""
        import ctypes, mmap, os, subprocess, sys, tempfile
        import flatbuffers, numpy
        sys.platform = "darwin"
        sys.modules["fcntl"] = sys.modules["resource"] = ctypes.CDLL = None
        absent = "memfd", "fork", "register_at_fork", "RTLD", "pread", "MAP", "PROT"
        for module in (os, mmap):
            for name in [name for name in vars(module) if name.startswith(absent)]:
                delattr(module, name)
        import neuron_py, nnapi_py
        from delegate_core import NnapiDelegate, Session
        from support.delegates import chain
        session = Session(chain("ADD"), NnapiDelegate(driver={str(null_driver)!r}, remote="adb"))
        print(session.run([[1, 2, 3, 4]])[0].shape, session.report.delegated)
    """)
    assert done.stdout == "(1, 4) 1\n", done.stderr
