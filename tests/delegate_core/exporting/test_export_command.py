"""`nnapi export`, the folder that it writes, and `nnapi verify --exported`."""

import json
import sys
from pathlib import Path

import pytest

import stub_driver
from delegate_core import NnapiDelegate, export
from delegate_core.exporting.running import BuiltLibrary
from delegate_core.graph import GraphBuilder
from support.commands import HOSTILE_NAMES, nnapi, on_stub, saved
from support.engine import accumulator, dense
from support.exports import built, stub_path
from support.stand_ins import StandIns

PLUGIN = """
from delegate_core import Mappings
from nnapi_py.codes import Op

mappings = Mappings()
mappings.maps("Magnitude")(lambda b, x: b.op(Op.ABS, x))
"""


def test_flags_shape_the_plan(tmp_path):
    model, folder = saved(tmp_path, dense()), tmp_path / "a" / "b"
    done = nnapi("export", model, "--output", folder, "--feature-level", 3, "--shape", "5,4", "--json").json
    assert (done["whole"], done["shapes"], done["feature_level"]) == (True, {"main": {"x": [5, 4]}}, 3)
    assert 'input "x": float32 [5, 4]' in (folder / "README.md").read_text()

    done = on_stub("export", model, "--output", folder, "--backend", "neuron", "--skip-ops", "SOFTMAX")
    assert "skip_ops names it" in done.out
    assert "To build delegate.so: make -C" in done.out
    assert not (folder / "model.c").exists()


def test_a_plugin_is_included(tmp_path):
    b = GraphBuilder()
    model = saved(tmp_path, b.write(b.op("Magnitude", b.input((2,)), custom_options=b"")))
    done = on_stub("export", model, "--output", tmp_path / "out", "--require-full-delegation")
    assert (done.status, "has no mapping" in done.err, (tmp_path / "out").exists()) == (1, True, False)
    plugin = saved(tmp_path, PLUGIN.encode(), "own_mappings.py")
    assert on_stub("export", model, "--output", tmp_path / "out", "--plugin", plugin, "--json").json["whole"]


def test_the_stub_does_not_stand_in_for_the_target(tmp_path):
    nnapi("export", saved(tmp_path, dense()), "--output", tmp_path / "out").refused("--driver")


def test_nothing_of_the_users_is_overwritten(tmp_path):
    model, folder = saved(tmp_path, dense()), tmp_path / "out"
    on_stub("export", model, "--output", model).refused("is a file")
    folder.mkdir()
    (folder / "notes.txt").write_text("kept")
    (folder / "Makefile").write_text("mine")
    on_stub("export", model, "--output", folder).refused("Makefile")
    assert len(list(folder.iterdir())) == 2

    (folder / "Makefile").unlink()
    assert on_stub("export", model, "--output", folder).status == 0
    (folder / "delegate.so").write_text("of the earlier export")
    assert on_stub("export", model, "--output", folder, "--allow-fp16").status == 0
    assert not (folder / "delegate.so").exists()
    (folder / "main.c").write_text("edited")
    on_stub("export", model, "--output", folder, "--skip-ops", "SOFTMAX").refused("main.c")
    assert [(folder / name).read_text() for name in ("main.c", "notes.txt")] == ["edited", "kept"]


def test_an_export_is_the_same_each_time(tmp_path):
    folders = [
        export(accumulator(twin=True), tmp_path / name, NnapiDelegate(driver="stub")).folder for name in "ab"
    ]
    assert len({(folder / "export.json").read_text() for folder in folders}) == 1


def test_names_stay_text(tmp_path):
    names = [*HOSTILE_NAMES, '*/ #error "\\', "??/\n#error", "$(shell false) ${x} %s%n", "naïve $FACTS"]
    b = GraphBuilder(names[4])
    inputs = [b.input((2,), name=name) for name in names]
    model = saved(
        tmp_path,
        b.write(b.op("ADD_N", *inputs, shape=(2,)), signature=names[5]),
        "$(false) */.tflite".replace("/", ""),
    )
    done = built(model, tmp_path / "out", NnapiDelegate(driver="stub"))
    with BuiltLibrary(done.folder, stub_path(done)) as library:
        assert all(library.lib.model_input(library.model, names[5].encode(), name.encode()) for name in names)
    readme = (done.folder / "README.md").read_text()
    assert readme.isascii()
    assert all(line.startswith("    ") for line in readme.splitlines() if "<" in line or "#error" in line)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    model = saved(folder, dense())
    return (
        model,
        "--exported",
        built(model, folder / "out", NnapiDelegate(driver="stub"), shapes={0: (2, 4)}).folder,
    )


def test_verify_holds_both_products_against_the_cpu(exported):
    done = on_stub("verify", *exported, "--json")
    assert (done.status, [each["name"] for each in done.json["products"] if each["passed"]]) == (
        0,
        ["delegate.so", "libmodel.so"],
    )
    with stub_driver.inject(stub_driver.WrongKernel("FULLY_CONNECTED", "negate")):
        done = on_stub("verify", *exported)
    assert (done.status, "delegate.so differs" in done.out, "libmodel.so differs" in done.out) == (
        1,
        True,
        True,
    )
    with stub_driver.use_profile("takes-nothing"):
        done = on_stub("verify", *exported)
    assert (done.status, done.out.count("fails:")) == (1, 2)


def test_verify_runs_another_signature(tmp_path):
    model = saved(tmp_path, accumulator(twin=True))
    folder = built(model, tmp_path / "out", NnapiDelegate(driver="stub")).folder
    assert on_stub("verify", model, "--exported", folder, "--signature", "double", "--json").json["passed"]


def test_verify_names_what_does_not_fit(exported, tmp_path):
    model, flag, folder = exported
    on_stub("verify", saved(tmp_path, dense(1)), flag, folder).refused("a model other than")
    on_stub("verify", *exported, "--shape", "3,4").refused("was exported for")
    on_stub("verify", *exported, "--nodes").refused("--nodes")
    on_stub("verify", model, flag, tmp_path).refused("no export.json")
    export(model, tmp_path / "out", NnapiDelegate(driver="stub"))
    on_stub("verify", model, flag, tmp_path / "out").refused("make -C")
    (tmp_path / "out" / "export.json").write_text(json.dumps({"format": 2}))
    on_stub("verify", model, flag, tmp_path / "out").refused("format 2")


@pytest.mark.optin
def test_a_remote_export_is_built_for_its_machine_and_verified_there(tmp_path, monkeypatch):
    pytest.importorskip("ziglang")
    device, model = StandIns(tmp_path / "device", monkeypatch), saved(tmp_path, accumulator(twin=True))
    flags = "--remote", "ssh:board", "--driver", stub_driver.library_path(), "--json"
    monkeypatch.setenv("NNAPI_STUB_PYTHON", sys.executable)
    done = nnapi("export", model, "--output", tmp_path / "out", *flags)
    assert [Path(path).name for path in done.json["built"]] == ["delegate.so", "libmodel.so", "main"]
    done = nnapi("verify", model, "--exported", tmp_path / "out", "--signature", "double", *flags)
    assert (done.status, done.json["passed"]) == (0, True), done
    monkeypatch.setenv("NNAPI_STUB_PROFILE", "takes-nothing")
    done = nnapi("verify", model, "--exported", tmp_path / "out", *flags)
    assert (done.status, "the device refuses" in done.json["products"][0]["failure"]) == (1, True)
    assert not list(device.storage.glob("export.*"))
