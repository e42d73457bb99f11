"""The bindings and Session under a phone's limits, and with no stub libraries."""

from pathlib import Path

import pytest

import stub_driver
from stub_driver import libraries
from support.bindings import NULL_DRIVER, build_library, run_python
from support.engine import dense

STAND_IN = Path(__file__).parents[1] / "nnapi_py" / "android_stand_in.c"

#: Android with no memfd, /proc, child processes, callbacks or TFLite. A use is recorded even if it is caught.
ON_A_PHONE = """
    import ctypes, gc, os, sys

    used = []

    def watch(event, arguments):
        reads_proc = event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith("/proc")
        if reads_proc or event in ("subprocess.Popen", "os.fork", "os.posix_spawn", "os.system"):
            used.append((event, arguments))

    sys.addaudithook(watch)
    sys.getandroidapilevel = lambda: 33
    sys.modules["ai_edge_litert"] = sys.modules["tflite_runtime"] = sys.modules["stub_driver"] = None
    vars(os).pop("memfd_create", None)

    import nnapi_py
    from delegate_core import NnapiDelegate, Session

    with nnapi_py.load() as runtime, runtime.model() as model:
        x = model.input((4,))
        model.finish(model.ops.add(x, x))
        with model.compile() as compilation:
            compilation.run([1, 2, 3, 4])
            compilation.bind([runtime.memory(16)], [runtime.hardware_memory(16)]).submit().wait()

    with Session(os.environ["MODEL"], NnapiDelegate(cache_dir=os.environ["CACHE"])) as session:
        print(session.run([[1, 2, 3, 4]] * 3)[0].shape, session.submit([1, 2, 3, 4]).result()[0].shape)
        print(session.report.fully_delegated, used)
    print(ctypes.c_int.in_dll(ctypes.CDLL("libandroid.so"), "shared_memories").value > 1)

    own = runtime.ffi.callback("void()", print)
    print([o for o in gc.get_objects() if isinstance(o, runtime.ffi.CData) and "calling" in repr(o)] == [own])
"""


def test_the_bindings_and_session_need_only_what_an_app_has(tmp_path):
    stand_in = build_library(tmp_path / "libandroid.so", STAND_IN, f"-I{NULL_DRIVER.parent}")
    (tmp_path / "libneuralnetworks.so").symlink_to(stand_in)
    model = tmp_path / "model.tflite"
    model.write_bytes(dense())
    done = run_python(ON_A_PHONE, LD_LIBRARY_PATH=tmp_path, MODEL=model, CACHE=tmp_path / "cache")
    assert done.stdout == "(3, 64) (1, 64)\nTrue []\nTrue\nTrue\n", done.stderr


def test_a_pure_python_install_says_how_to_get_the_libraries(monkeypatch, tmp_path):
    monkeypatch.setattr(libraries, "FOLDER", tmp_path)
    with pytest.raises(FileNotFoundError, match="reinstall from source on Linux with a C compiler"):
        stub_driver.library_path("neuron")
