"""libmodel.so and main, and the other ways to build an export."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import stub_driver
from delegate_core import NeuronDelegate, NnapiDelegate, export
from delegate_core.exporting.running import BuiltLibrary
from delegate_core.graph import GraphBuilder
from nnapi_py.remote.toolchain import PLATFORMS
from support.bindings import NULL_DRIVER, build_library
from support.c_programs import STRICT, run_c
from support.engine import accumulator, dense
from support.exports import built, make, stub_path
from support.libraries import build_support_library

X = np.float32([[1, -2, 3, 0.5]])


@pytest.fixture(scope="module")
def totals(tmp_path_factory):
    return built(accumulator(twin=True), tmp_path_factory.mktemp("export"), NnapiDelegate(driver="stub"))


def test_buffers_by_name_and_reset(totals):
    with BuiltLibrary(totals.folder, stub_path(totals)) as library:
        lib, model = library.lib, library.model
        assert lib.model_input(model, b"double", b"x") == lib.model_input_at(model, b"double", 0)
        assert lib.model_input(model, b"add", b"x").data != lib.model_output(model, b"add", b"y").data
        assert not lib.model_output(model, b"add", b"x")
        np.testing.assert_array_equal(library.run(None, [X]), [10 + X])
        np.testing.assert_array_equal(library.run("double", [X]), [20 + 3 * X])
        lib.model_reset(model)
        np.testing.assert_array_equal(library.run("add", [X]), [10 + X])
        with pytest.raises(RuntimeError, match='there is no signature "triple"'):
            library.run("triple", [])


def test_a_support_library_can_be_the_driver(totals, tmp_path):
    with BuiltLibrary(totals.folder, str(build_support_library(tmp_path, stub_path(totals)))) as library:
        np.testing.assert_array_equal(library.run(None, [X]), [10 + X])


def test_a_device_without_the_level_is_an_error(totals):
    with stub_driver.use_profile("level-3"), pytest.raises(RuntimeError, match="--feature-level 3"):
        BuiltLibrary(totals.folder, stub_path(totals))


def test_an_index_that_the_driver_cannot_hold_is_an_error(tmp_path):
    b = GraphBuilder()
    model = b.write(b.op("GATHER", b.input((4,)), b.input((2,), "int64"), shape=(2,)))
    with BuiltLibrary(tmp_path, stub_path(built(model, tmp_path, NnapiDelegate(driver="stub")))) as library:
        np.testing.assert_array_equal(library.run(None, [X[0], [3, 1]]), [[0.5, -2]])
        with pytest.raises(RuntimeError, match="the int64 value 4294967297 is out of range"):
            library.run(None, [X[0], [0, 2**32 + 1]])


def test_main_runs_raw_files_on_the_systems_library(totals, tmp_path):
    source, result = tmp_path / "in.bin", tmp_path / "out.bin"
    source.write_bytes(X.tobytes() * 2)
    done = run_c(
        totals.folder / "main", "--signature", "double", "--input", source, "--output", result, "--steps", "2"
    )
    assert done.returncode == 0, done.stderr
    assert result.read_bytes() == (20 + X).tobytes() + (40 + 3 * X).tobytes()
    assert "the mean of 10 runs" in done.stdout


@pytest.fixture(scope="module")
def null_driver(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("driver") / "libnull.so", NULL_DRIVER)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--input", __file__], 2, "more than the 16 bytes"),
        (["--input", os.devnull], 2, "fewer than the 16 bytes"),
        (["--input", "/absent"], 2, "can't open /absent"),
        (["--output", os.devnull] * 2, 2, "the model has 1 outputs, and 2 files"),
        (["--signature", "triple"], 2, "no signature triple"),
        (["--runs", "ten"], 2, "usage"),
        (["--driver", "/absent.so"], 1, "/absent.so"),
    ],
)
def test_main_names_what_is_wrong(totals, null_driver, words, status, message):
    done = run_c(totals.folder / "main", "--driver", null_driver, *words)
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr


def test_a_build_with_other_weights_is_an_error(tmp_path, null_driver):
    folder = built(dense(0), tmp_path / "first", NnapiDelegate(driver="stub")).folder
    shutil.copy(
        export(dense(1), tmp_path / "second", NnapiDelegate(driver="stub")).folder / "weights.bin", folder
    )
    make(folder)
    done = run_c(folder / "main", "--driver", null_driver)
    assert (done.returncode, "weights.bin other than the exported one" in done.stderr) == (1, True)


@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")
def test_cmake_builds_it_inside_another_project(tmp_path, null_driver):
    export(dense(), tmp_path / "my model", NnapiDelegate(driver="stub"))
    (tmp_path / "app.cc").write_text(
        '#include "model.h"\nint main(int, char **words) { model_options options = {words[1], 0};\n'
        "model *net = model_create(&options, 0, 0); return !net || model_invoke(net, 0); }\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(app)\n"
        'set(EXPORT_PREFIX my_)\nadd_subdirectory("my model")\n'
        "add_executable(app app.cc)\ntarget_link_libraries(app my_model)\n"
    )
    for arguments in (["-S", ".", "-B", "build"], ["--build", "build"]):
        subprocess.run(["cmake", *arguments], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "build" / "my model" / "libmy_delegate.so").exists()
    assert run_c(tmp_path / "build" / "app", null_driver).returncode == 0


USES_ANDROID_MEMORY = """
#include "memory.c"
extern int shared_memories, references, locks, imported_usage;
int main(int count, char **words) {
    static runtime shared, hardware;
    const char *driver = words[count - 1];
    if (nn_open(&shared.nn, driver, NULL) || nn_open(&hardware.nn, driver, NULL)) return 1;
    if (arena_shared(&shared) || arena_on_device(&hardware, false)) return 1;
    shared.arena.bytes[plan.arena_size - 1] = hardware.arena.bytes[plan.arena_size - 1] = 1;
    printf("%d %d %d %#x, ", shared_memories, references, locks, imported_usage);
    arena_free(&shared);
    arena_free(&hardware);
    printf("%d %d", references, locks);
}
"""


def test_memory_comes_from_libandroid(totals, tmp_path):
    stand_in = Path(__file__).parents[2] / "nnapi_py" / "android_stand_in.c"
    android = build_library(tmp_path / "libandroid.so", stand_in, f"-I{NULL_DRIVER.parent}")
    (tmp_path / "use.c").write_text(USES_ANDROID_MEMORY)
    inputs = "use.c", totals.folder / "plan.o", totals.folder / "hash.o", android, "-ldl"
    subprocess.run(["cc", *STRICT, "-D__ANDROID__", f"-I{totals.folder}", *inputs], cwd=tmp_path, check=True)
    assert run_c(tmp_path / "a.out", android, LD_LIBRARY_PATH=str(tmp_path)).stdout == "1 1 1 0x22, 0 0"


def header_of(path):
    """The bits and the machine of an ELF file."""
    data = path.read_bytes()
    return data[:4], 32 * data[4], data[18]


def test_it_builds_for_android_with_no_ndk(tmp_path):
    pytest.importorskip("ziglang")
    done = export(
        dense(), tmp_path, NnapiDelegate(driver="none", skip_ops="SOFTMAX"), platforms=["android-armv7"]
    )
    assert done.built == [tmp_path / "android-armv7" / "delegate.so"]
    assert header_of(done.built[0]) == (b"\x7fELF", 32, 40)


@pytest.mark.optin
@pytest.mark.parametrize("kind", [NnapiDelegate, NeuronDelegate])
@pytest.mark.parametrize("name", PLATFORMS)
def test_it_builds_for_every_platform(tmp_path, name, kind):
    done, platform = export(dense(), tmp_path, kind(driver="none"), platforms=[name]), PLATFORMS[name]
    machine = {"arm64": 183, "armv7": 40, "x86_64": 62}[platform.machine]
    assert list(map(header_of, done.built)) == [(b"\x7fELF", 8 * platform.word, machine)] * 3
