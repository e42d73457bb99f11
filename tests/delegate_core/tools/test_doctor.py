import dataclasses
import json

import pytest

from delegate_core.tools import doctor
from delegate_core.tools.doctor import diagnose
from neuron_py.runtime import API as NEURON
from support.bindings import NULL_DRIVER, build_library


def test_every_name_is_tried_and_reported():
    diagnosis = diagnose()
    *system, stub = diagnosis.libraries["neuron"]
    assert [(found.name, found.status) for found in system] == [
        (name, "absent") for name in NEURON.library_names
    ]
    assert all("No such file" in found.message for found in system)
    assert (stub.status, stub.is_stub, stub.devices[0]["name"]) == ("ok", True, "mtk-mdla")
    assert diagnosis.libraries["nnapi"][-1].feature_level == 8
    assert diagnosis.healthy
    assert json.loads(json.dumps(dataclasses.asdict(diagnosis)))["platform"]["system"] == "Linux"


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("__attribute__((constructor)) void start(void) { abort(); }", "crashed", "SIGABRT in dlopen"),
        ("int NN(_getDevice)(void) { raise(SIGSEGV); }", "crashed", "SIGSEGV in ANeuralNetworks_getDevice"),
        ("int NN(_getDevice)(void) { exit(0); }", "crashed", "status 0 in ANeuralNetworks_getDevice"),
        ("int NN(_getDevice)(void) { pause(); }", "hung", "ANeuralNetworks_getDevice hung"),
        ("int NN(_getDevice)(void) { return 14; }", "failed", "DEAD_OBJECT"),
    ],
)
def test_a_faulty_driver_is_survived_and_named(tmp_path, fault, status, message):
    sound = NULL_DRIVER.read_text().replace("ANSWER(_getDevice,", "ANSWER(_unused,")
    path = build_library(
        tmp_path / "libfaulty.so", f"{sound}#include <signal.h>\n#include <unistd.h>\n{fault}"
    )
    diagnosis = diagnose(path, ["nnapi"], timeout=4 if status == "hung" else 60)
    (found,) = diagnosis.libraries["nnapi"]
    assert (found.status, diagnosis.healthy) == (status, False)
    assert message in found.message


def test_on_android_a_crashing_adapter_gets_the_lines_for_a_manifest(tmp_path, monkeypatch):
    crash = "void abort(void); __attribute__((constructor)) void start(void) { abort(); }"
    adapter = build_library(tmp_path / "libneuronusdk_adapter.mtk.so", crash)
    (tmp_path / "public.txt").write_text("# vendor\nlibapuwarexrp.mtk.so\nlibcamera.so\n")
    monkeypatch.setattr(doctor, "on_android", lambda: True)
    monkeypatch.setattr(doctor, "_PUBLIC_LIBRARY_LISTS", [tmp_path / "public.txt", tmp_path / "absent.txt"])
    (found,) = diagnose(adapter, ["neuron"]).libraries["neuron"]
    assert found.advice.splitlines()[1:] == [
        f'<uses-native-library android:name="{name}" android:required="false" />'
        for name in (adapter.name, "libapuwarexrp.mtk.so")
    ]
