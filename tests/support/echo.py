"""Checks that arguments and data arrive whole on any platform, with the library that echo_driver.c makes."""

from pathlib import Path

import numpy as np
import pytest

import neuron_py
import nnapi_py
from nnapi_py.remote import toolchain
from support.libraries import support_library_source

IMPORTS = {"libc.so": ["snprintf", "abort", "mmap"], "libdl.so": ["dlopen", "dlsym"]}


def build_echo_driver(folder, platform):
    """The library, and a support library that leads to it."""
    library, support, source = folder / "libecho.so", folder / "libsupport.so", folder / "support.c"
    source.write_text(support_library_source(library))
    for file, output in [(Path(__file__).with_name("echo_driver.c"), library), (source, support)]:
        toolchain.build([file], platform, output, imports=IMPORTS, shared=True)
    return library, support


def check_echo_driver(library, remote):
    """Use every kind of argument through `remote`, and then crash its agent."""
    runtime = nnapi_py.load(library, remote=remote)
    assert (runtime.feature_level, runtime.maximum_loop_timeout_ns) == (8, 15_000_000_000)
    weights, model = np.arange(1000, dtype=np.float32), runtime.model()
    model.tensor(nnapi_py.tensor_type((2, 7), np.int8, 0.25, -3))
    model.tensor(nnapi_py.tensor_type((4, 2), np.int8, [1.0, 0.5], axis=1))
    model.finish(model.ops.add(model.input((1000,)), weights))
    compilation = model.compile(["second", "first"], timeout_ns=2**40 + 5)
    runtime.memory_desc().add_input_role(compilation, 9, 0.75)
    result = runtime.memory(8192).view(np.float32, 1000, offset=128)
    compilation.bind([weights[::-1].copy()], [result]).execution.start(timeout_ns=2**41 + 7).wait()
    np.testing.assert_array_equal(result, 999)
    assert runtime.devices[0].version.split(";") == [
        "type 14 2 7 0.25 -3",
        "channels 1 2 0.5",
        "devices second first",
        f"timeout {2**40 + 5}",
        "role compilation 9 0.75",
        f"start {2**41 + 7}",
        "",
    ]
    assert runtime.remote.heap_in_use() > 4000
    assert 4 < runtime.remote.process_status()[1] < 20
    if runtime.library.path.endswith("libecho.so"):
        neuron = neuron_py.load(library, remote=runtime.remote)
        assert neuron.calls.get("size_t", "Compilation_getInputPaddedSize", neuron.ffi.NULL, 3) == 2**31 + 3
    with pytest.raises(nnapi_py.DriverLostError, match="SIGABRT in ANeuralNetworksDevice_wait"):
        runtime.devices[0].wait()
