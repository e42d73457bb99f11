import json

import numpy as np
import pytest

import neuron_py
import nnapi_py
import stub_driver
from nnapi_py import declarations
from nnapi_py.codes import Op
from stub_driver import PROFILES, Device, Fail, Profile, WrongKernel, dump_profile, load_profile, use_profile
from support.c_client import Client, Refused
from support.shared import shared
from support.stub_models import X, adds, int8_relu, single


def test_the_default_devices():
    shown = [
        (device.name, device.type.name, device.feature_level) for device in nnapi_py.load("stub").devices
    ]
    assert shown == [("stub-npu", "ACCELERATOR", 8), ("nnapi-reference", "CPU", 8)]
    assert [device.name for device in neuron_py.load("stub").devices] == ["mtk-mdla"]


@pytest.mark.parametrize("backend", ["nnapi", "neuron"])
@pytest.mark.parametrize(
    ("profile", "takes"),
    [
        ("default", [True, True, True]),
        ("int8-only", [False, False, True]),
        ("takes-nothing", [False, False, False]),
        ("relaxed-only", [False, True, True]),
        (Profile(devices=[Device(operations=["relu"])]), [False, False, True]),
        (Profile(devices=[Device(excluded_operations=[Op.RELU])]), [True, True, False]),
        (Profile(devices=[Device(max_tensor_bytes=15)]), [False, False, True]),
        (Profile(devices=[Device(max_rank=0)]), [False, False, False]),
        (Profile(devices=[Device(feature_level=3)]), [True, True, False]),
    ],
)
def test_an_accelerator_compiles_exactly_what_it_supports(backend, profile, takes):
    with use_profile(profile), Client(backend) as client:
        for spec, taken in zip((adds(), adds(relaxed=True), int8_relu()), takes):
            assert client.supported(spec) == [taken]
            if taken:
                client.compile(client.model(spec), device=0)
            else:
                with pytest.raises(
                    Refused, match=r"Compilation_finish returned BAD_DATA.*no device takes operation 0"
                ):
                    client.compile(client.model(spec), device=0)


def test_the_cpu_takes_over_only_without_a_device_list():
    for profile in ("takes-nothing", "ten-operations"):
        with use_profile(profile), Client() as client:
            assert client.run(adds(11), X)[0].tolist() == (X + 11).tolist()
    with use_profile("ten-operations"), Client() as client:
        assert client.supported(adds(20)) == [True] * 20
        assert client.run(adds(10), X, device=0)[0].tolist() == (X + 10).tolist()
        with pytest.raises(Refused, match=r"OP_FAILED.*10 operations at most, not 11"):
            client.run(adds(11), X, device=0)


@pytest.mark.parametrize(
    ("profile", "relaxed", "added"), [("fp16", True, 0), ("fp16", False, 1), ("default", True, 1)]
)
def test_float16_arithmetic_needs_both_the_profile_and_a_relaxed_model(profile, relaxed, added):
    with use_profile(profile), Client() as client:
        (y,) = client.run(adds(relaxed=relaxed), np.full(4, 4096, np.float32))
    assert y.tolist() == [4096 + added] * 4


@pytest.mark.parametrize("level", range(1, 9))
def test_a_library_exports_the_functions_of_its_level(level):
    functions = declarations.functions(declarations.PREFIX, declarations.PROTOTYPES).values()
    with use_profile(f"level-{level}"):
        assert stub_driver.library_path() == stub_driver.library_path(feature_level=level)
        exported = {function.name for function in functions if hasattr(Client().lib, function.name)}
    assert exported == {function.name for function in functions if function.level <= level}
    assert nnapi_py.load(stub_driver.library_path(feature_level=level)).feature_level == level


def test_an_old_runtime_rejects_newer_types_and_operations():
    with use_profile("level-3"), Client() as client:
        with pytest.raises(Refused, match=r"addOperand returned BAD_DATA.*needs feature level 4"):
            client.model(int8_relu())
        with pytest.raises(
            Refused, match=r"addOperation returned BAD_DATA.*HARD_SWISH needs feature level 4"
        ):
            client.model(single(Op.HARD_SWISH, (4,)))


@pytest.mark.parametrize(("api", "attribute"), [(nnapi_py, "version"), (neuron_py, "description")])
def test_the_version_follows_the_profile_but_not_its_faults(api, attribute):
    def version(profile):
        with use_profile(profile):
            return getattr(api.load("stub").devices[0], attribute)

    profiles = ["default", "int8-only", "neuron-9", Profile(), Profile(devices=[Device(max_rank=3)])]
    assert len(set(map(version, profiles))) == len(profiles)
    assert version(Profile(faults=[WrongKernel()])) == version(Profile())


def test_the_environment_variable_is_read_again_when_it_or_its_file_changes(tmp_path, monkeypatch):
    path = tmp_path / "phone.json"
    path.write_text('{"format": 1, "base": "level-4", "devices": [{"name": "dsp"}]}')
    monkeypatch.setenv("NNAPI_STUB_PROFILE", str(path))
    runtime = nnapi_py.load("stub")
    assert (runtime.feature_level, runtime.devices[0].name) == (4, "dsp")
    path.write_text('{"format": 1, "feature_level": 3}')
    assert nnapi_py.load("stub").feature_level == 3
    with use_profile("level-5"):
        assert nnapi_py.load("stub").feature_level == 5
    monkeypatch.delenv("NNAPI_STUB_PROFILE")
    assert nnapi_py.load("stub").feature_level == 8


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_profiles_survive_a_file(tmp_path, encoding):
    faulty = Profile(
        faults=[Fail("Model_finish", "DEAD_OBJECT", nth=2), WrongKernel("ADD", output_shape=[4])]
    )
    for profile in (*PROFILES.values(), faulty):
        (tmp_path / "p.json").write_text(dump_profile(profile) + " \r\n", encoding)
        assert load_profile(tmp_path / "p.json") == profile


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"format": 2}, '"format": 1, and has 2'),
        ({"format": 1, "feature_levl": 3}, "did you mean feature_level"),
        ({"format": 1, "feature_level": 30}, "30 is not a whole number from 1 to 8"),
        ({"format": 1, "devices": [{"operations": ["CONV2D"]}]}, "did you mean CONV_2D"),
        ({"format": 1, "devices": [{"operations": "ADD"}]}, "is not a list"),
        ({"format": 1, "devices": [{}, {}]}, "different names"),
        ({"format": 1, "faults": [{"kind": "hang", "call": "finnish"}]}, "Hang.call: 'finnish' is unknown"),
        ({"format": 1, "faults": [{"kind": "fail", "call": "load"}]}, "not a call with a result"),
        ({"format": 1, "faults": [{"call": "compute"}]}, "without a kind"),
        ([], "not a JSON object"),
    ],
)
def test_a_bad_profile_file_names_its_mistake(tmp_path, content, message):
    (tmp_path / "p.json").write_text(json.dumps(content))
    with pytest.raises(ValueError, match=f"p.json.*{message}"):
        load_profile(tmp_path / "p.json")


def test_a_bad_profile_in_the_environment_fails_calls(monkeypatch):
    with Client() as client, monkeypatch.context() as patch:
        patch.setenv("NNAPI_STUB_PROFILE", "int8only")
        with pytest.raises(Refused, match="neither a file nor one of default, int8-only"):
            client.model(adds())


def test_a_fault_with_a_function_cannot_go_to_a_child():
    with stub_driver.inject(WrongKernel(when=bool)), pytest.raises(ValueError, match="another process"):
        stub_driver.environment()


def test_the_armnn_profile_is_the_list_that_its_driver_publishes():
    rows = [line.split("\t") for line in shared("devices", "armnn.tsv").read_text().splitlines()[1:]]
    (device,) = PROFILES["armnn"].devices
    assert {name: set(types) for name, types in device.operation_types} == {
        name: set(types.split(",")) for name, types in rows
    }
    assert set(device.operations) == {name for name, _ in rows}


def test_an_operation_may_be_limited_to_some_types():
    with use_profile("armnn"):
        model = nnapi_py.load("stub").model()
        floats, integers = model.input((4,)), model.input((4,), np.int32)
        model.finish(
            floats * floats, integers * integers, integers + integers, model.ops.slice(floats, [0], [2])
        )
        assert model.supported_operations("stub-npu") == [True, False, True, False]


def test_a_device_may_take_only_constant_weights():
    with use_profile("constant-weights"):
        model = nnapi_py.load("stub").model()
        x, dense, weights = model.input((4, 4)), model.ops.fully_connected, np.ones((4, 4))
        model.finish(dense(x, weights), dense(x, x), dense(x, weights, model.input((4,))), x + x)
        assert model.supported_operations("stub-npu") == [True, False, False, True]


def test_a_slow_device_reports_the_time_that_its_operations_take():
    with use_profile(Profile(devices=[Device(ms_per_operation=10)])):
        model = nnapi_py.load("stub").model()
        model.finish(model.input((4,)) * 2 + 1)
        binding = model.compile("stub-npu").bind(
            [np.zeros(4, np.float32)], [np.zeros(4, np.float32)], timing=True
        )
        binding.invoke()
        assert binding.duration_ns() >= 20_000_000
