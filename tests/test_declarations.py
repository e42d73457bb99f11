"""The precompiled cffi modules are what their declarations say."""

import runpy
from pathlib import Path

import pytest

import nnapi_py
import stub_driver
from support.bindings import run_python
from support.delegates import chain, needs_runtime

ROOT = Path(__file__).parents[1]


def test_the_compiled_modules_are_current(tmp_path):
    paths = runpy.run_path(str(ROOT / "scripts" / "compile_declarations.py"))["write"](tmp_path)
    assert len(paths) == 4
    for path in paths:
        assert (ROOT / path).read_text() == (tmp_path / path).read_text(), "run make generate"


@needs_runtime
def test_no_c_is_parsed_at_run_time(tmp_path):
    (tmp_path / "model.tflite").write_bytes(chain("ADD"))
    script = """
        import os, sys
        sys.modules["pycparser"] = None
        from delegate_core import NeuronDelegate, NnapiDelegate
        from delegate_core.runtimes import make_interpreter

        for delegate in NnapiDelegate(driver="stub"), NeuronDelegate(driver="stub"):
            interpreter = make_interpreter(os.environ["MODEL"], delegates=[delegate])
            interpreter.allocate_tensors()
            interpreter.invoke()
            print(delegate.report.fully_delegated)
    """
    done = run_python(script, MODEL=tmp_path / "model.tflite")
    assert done.stdout == "True\nTrue\n", done.stderr


def test_the_raw_library_has_only_the_functions_that_it_exports():
    lib = nnapi_py.load(stub_driver.library_path("nnapi", feature_level=1)).lib
    assert callable(lib.ANeuralNetworksModel_create)
    with pytest.raises(AttributeError, match="ANeuralNetworksBurst_create"):
        lib.ANeuralNetworksBurst_create  # noqa: B018
