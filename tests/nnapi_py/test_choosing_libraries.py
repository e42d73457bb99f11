"""Lazy binding, the order of Neuron's libraries, support libraries, and refusing the stub."""

import numpy as np
import pytest

import neuron_py
import nnapi_py
import stub_driver
from support.bindings import NULL_DRIVER, X, add_model, build_library, run_python
from support.libraries import build_support_library

ADAPTER = "int NeuronModel_create(void) { return 0; }"
MAGIC = "int NeuronService_getNeuroPilotMagicNumber(int *magic) { *magic = %d; return 0; }"
USDK, USDK_9 = "libneuronusdk_adapter.mtk.so", "libneuronusdk_adapter.9.mtk.so"


def test_an_unresolved_symbol_that_is_never_called_does_no_harm(tmp_path):
    source = NULL_DRIVER.read_text() + "void absent(void); void unused(void) { absent(); }"
    runtime = nnapi_py.load(build_library(tmp_path / "liblazy.so", source, "-Wl,-z,lazy"))
    assert [device.name for device in runtime.devices] == ["null"]


@pytest.mark.parametrize(
    ("installed", "magic", "chosen"),
    [
        ([USDK, USDK_9], 300, USDK_9),
        ([USDK, USDK_9], 299, USDK),
        ([USDK, USDK_9], None, USDK),
        ([USDK_9], None, USDK_9),
        ([USDK, "libneuron_adapter_mgvi.so"], 300, "libneuron_adapter_mgvi.so"),
        (["libneuron_adapter_mgvi.so", "libneuron_adapter.so"], None, "libneuron_adapter.so"),
    ],
)
def test_neuron_chooses_among_several_libraries_as_litert_does(tmp_path, installed, magic, chosen):
    for name in installed:
        build_library(tmp_path / name, ADAPTER)
    if magic:
        build_library(tmp_path / "libneuron_sys_util.mtk.so", MAGIC % magic)
    done = run_python("import neuron_py; print(neuron_py.load().path)", LD_LIBRARY_PATH=str(tmp_path))
    assert done.stdout == f"{tmp_path / chosen}\n", done.stderr


def test_nxps_versioned_name_is_found(tmp_path):
    path = build_library(tmp_path / "libneuralnetworks.so.1", NULL_DRIVER)
    done = run_python("import nnapi_py; print(nnapi_py.load().path)", LD_LIBRARY_PATH=str(tmp_path))
    assert done.stdout == f"{path}\n", done.stderr


@pytest.mark.parametrize("package", [nnapi_py, neuron_py])
def test_without_the_fallback_the_stub_must_be_named(package):
    with pytest.raises(nnapi_py.LoadError, match="--driver stub"):
        package.load(stub_fallback=False)
    assert package.load("stub", stub_fallback=False).is_stub


def test_a_support_library_is_called_through_its_table(tmp_path):
    runtime = nnapi_py.load(build_support_library(tmp_path, stub_driver.library_path()))
    assert runtime.has("Execution_addExtensionAttribute")
    assert not runtime.has("Compilation_create")
    (result,) = add_model(runtime).compile("stub-npu").run(X, X)
    np.testing.assert_array_equal(result, 2 * X)
