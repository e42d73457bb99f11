"""What a device says that it supports becomes a table, and a profile that answers alike."""

import json

import stub_driver
from delegate_core.cli import main
from stub_driver.conformance import capabilities, variants
from stub_driver.profile_file import load_profile
from stub_driver.profiles import Device, Profile


def test_a_limited_device_is_described_and_saved_as_a_profile(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        capabilities, "variants", lambda _, level: variants.variants("ADD CONV_2D SIN", level)
    )
    types = {"ADD": ["TENSOR_FLOAT32", "TENSOR_QUANT8_ASYMM"]}
    device = Device(
        "npu",
        excluded_operations=["SIN"],
        operation_types=types,
        float_needs_relaxed=True,
        constant_weights=True,
    )

    def ask(profile, *flags):
        with stub_driver.use_profile(profile):
            assert main(["doctor", "--driver", "stub", "--capabilities", "--json", *flags]) == 0
        return {
            found["device"]: found["operations"] for found in json.loads(capsys.readouterr().out)["devices"]
        }

    answers = ask(Profile(devices=[device]), "--save-profile", "phone.json")
    add = answers["npu"]["ADD"]
    assert (add["TENSOR_FLOAT32"], add["TENSOR_QUANT8_ASYMM"], add["TENSOR_INT32"]) == (
        "relaxed",
        "yes",
        "no",
    )
    assert answers["npu"]["CONV_2D"]["TENSOR_FLOAT16"] == "some"
    assert set(answers["npu"]["SIN"].values()) == {"no"}
    assert set(answers["nnapi-reference"]["SIN"].values()) == {"yes"}
    assert ask(load_profile("phone.json"), "--device", "npu") == {"npu": answers["npu"]}
