import json

import pytest

import neuron_py
import nnapi_py
import stub_driver
from delegate_core.engine.settings import MadeFor, read_settings, settings_backend, settings_document

MADE_FOR = MadeFor("0" * 64, "1.0")
SHARED = {
    "allow_fp16": True,
    "accelerator_name": "a,b",
    "max_delegated_partitions": 2,
    "skip_nodes": [[0, 3]],
}
OWN = {
    "nnapi": {
        "execution_preference": "low_power",
        "disallow_nnapi_cpu": False,
        "use_burst_computation": True,
    },
    "neuron": {"execution_preference": "turbo_boost", "compile_options": "--opt 3", "use_ahwb": True},
}


@pytest.mark.parametrize("backend", OWN)
def test_options_come_back_from_a_file(tmp_path, backend):
    options = SHARED | OWN[backend] | {"avoid_operations": [[0, 1, "ADD"]]}
    path = tmp_path / "settings.json"
    path.write_text(json.dumps(settings_document(options, backend, MADE_FOR)))
    assert read_settings(path, backend) == (options, MADE_FOR)
    assert settings_backend(path) == backend


def test_fields_have_the_names_of_tflites_schema():
    assert settings_document(OWN["nnapi"], "nnapi", MADE_FOR)["nnapi_settings"] == {
        "execution_preference": "NNAPI_LOW_POWER",
        "allow_nnapi_cpu_on_android_10_plus": True,
        "use_burst_computation": True,
    }
    assert read_settings({"execution_priority": 110}, "neuron") == ({"execution_priority": "high"}, None)


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"delegate": "MTK_NEURON"}, "for the neuron backend"),
        ({"nnapi_py": {"format": 2}}, "format 2"),
        ({"nnapi_py": {"format": 1, "skip": []}}, "no setting 'skip'"),
        ({"nnapi_py": {"format": 1, "made_for": {}}}, "a model and a driver"),
        ({"nnapi_settings": []}, "not a JSON object"),
    ],
)
def test_bad_settings_name_their_fault(document, words):
    with pytest.raises(ValueError, match=words):
        read_settings(document, "nnapi")


@pytest.mark.parametrize("api", [nnapi_py, neuron_py])
def test_another_model_or_driver_version_is_refused(api):
    made_for = MadeFor.of(b"model", api.load("stub"))
    made_for.check_model(b"model")
    made_for.check_driver(api.load("stub"))
    with pytest.raises(ValueError, match="another model"):
        made_for.check_model(b"other")
    with stub_driver.use_profile("neuron-9"), pytest.raises(ValueError, match="made for the driver"):
        made_for.check_driver(api.load("stub"))
