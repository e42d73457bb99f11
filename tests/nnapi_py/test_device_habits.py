"""The bindings call a driver as the clients that run on devices do."""

import mmap
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import neuron_py
import nnapi_py
import stub_driver
from neuron_py.memory import device_memory
from neuron_py.model import answers_queries, has_extensions
from stub_driver import Device, Profile, inject, use_profile
from support.bindings import X, add_model, arguments_of, calls
from support.libraries import build_support_library


def spy(runtime, monkeypatch, call):
    """A list that gets the arguments of each later call of a C function."""
    seen, function = [], getattr(runtime.calls, call)
    monkeypatch.setattr(runtime.calls, call, lambda *given: seen.append(given) or function(*given))
    return seen


def test_a_descriptor_reaches_the_driver_with_an_offset_of_whole_pages(nnapi, tmp_path, monkeypatch):
    seen, offset = spy(nnapi, monkeypatch, "Memory_createFromFd"), mmap.PAGESIZE + 64
    weights = np.arange(64, dtype=np.float32)
    (tmp_path / "data").write_bytes(bytes(offset) + weights.tobytes() + bytes(256))
    with (tmp_path / "data").open("r+b") as file:
        memory = nnapi.memory_from_fd(file.fileno(), offset=offset)
    assert (seen[0][0], seen[0][3]) == (64 + 512, mmap.PAGESIZE)
    stored, out = memory.view(np.float32, 64), memory.view(np.float32, 64, 256)
    model = nnapi.model()
    constant = model.tensor(nnapi_py.tensor_type((64,), np.float32))
    model.set_operand_memory(constant, memory, 0, 256)
    model.finish(model.ops.add(model.input((64,)), constant))
    for each in (model, nnapi.model(model.spec, [memory])):
        out[...] = 0
        each.compile().bind([stored], [out]).invoke()
        assert_array_equal(out, 2 * weights)


def test_buffers_in_memory_are_padded_where_they_have_room(nnapi, monkeypatch):
    seen, memory = spy(nnapi, monkeypatch, "Execution_setInputFromMemory"), nnapi.memory(140)
    a, out, b = (memory.view(np.float32, 3, offset) for offset in (0, 64, 128))
    a[...], b[...] = 1, 2
    add_model(nnapi, (3,)).compile().bind([a, b], [out], pad_to=64).invoke()
    assert [given[-1] for given in seen] == [64, 12]
    assert_array_equal(out, 3)


def test_padding_is_left_out_where_the_runtime_lacks_it(runtime):
    a, out = (runtime.memory(64).view(np.float32, 3) for _ in range(2))
    a[...] = 1
    add_model(runtime, (3,)).compile().bind([a, a], [out], pad_to=64).invoke()
    assert_array_equal(out, 2)


@pytest.mark.parametrize(("level", "prefers"), [(4, False), (5, True), (7, True), (8, False)])
def test_bursts_are_preferred_on_devices_of_levels_5_to_7(level, prefers):
    with use_profile(Profile(devices=[Device(feature_level=level)])):
        assert add_model(nnapi_py.load("stub")).compile("stub-npu").prefers_burst is prefers


def test_a_support_library_compiles_for_all_its_devices_by_default(tmp_path):
    runtime = nnapi_py.load(build_support_library(tmp_path, stub_driver.library_path()))
    assert_array_equal(add_model(runtime).compile().run(X, X)[0], 2 * X)


@pytest.mark.parametrize("way", ["invoke", "submit", "run"])
def test_neuron_is_given_pointers_again_after_the_inputs_are_written(way):
    compilation, a, out = add_model(neuron_py.load("stub")).compile(), 0 * X, 0 * X
    with inject(stub_driver.EarlyRead()):
        binding = compilation.bind([a, a], [out])
        for factor in (1, 3):
            a[...] = factor * X
            if way == "run":
                (out,) = compilation.run(a, a)
            elif way == "submit":
                binding.submit().wait()
            else:
                binding.invoke()
            assert_array_equal(out, 2 * factor * X)


def test_an_early_read_misses_what_is_written_after_the_input_is_set():
    runtime, a, out = neuron_py.load("stub"), X.copy(), 0 * X
    with inject(stub_driver.EarlyRead()):
        execution = add_model(runtime).compile().bind([a, a], [out]).execution
        a[...] = 9
        assert runtime.lib.NeuronExecution_compute(execution.ptr) == 0
    assert_array_equal(out, 2 * X)


def test_neuron_asks_a_compilation_that_has_the_options_what_it_supports():
    model = add_model(neuron_py.load("stub"))
    stub_driver.clear_history()
    assert model.supported_operations(options="--opt 3", priority="high") == [True]
    steps = "create", "setOptimizationString", "setPriority", "getSupportedOperations", "free"
    assert calls() == [f"Compilation_{step}" for step in steps]
    assert arguments_of("Compilation_setOptimizationString") == ["--opt 3"]


def test_an_adapter_may_lack_the_extension_calls():
    assert has_extensions(neuron_py.load("stub"))
    with use_profile("neuron-basic"):
        runtime = neuron_py.load("stub")
        assert not has_extensions(runtime)
        assert answers_queries(runtime, for_devices=False)
        assert_array_equal(add_model(runtime).compile().run(X, X)[0], 2 * X)


def test_device_memory_on_a_linux_board_is_a_dma_buf(monkeypatch, tmp_path):
    def heap_ioctl(device, request, argument):
        heaps.append(os.path.basename(device.name))
        argument[8:12] = nnapi_py.sharing.create_shared_memory(64).to_bytes(4, "little")

    runtime, heaps = neuron_py.load("stub"), []
    runtime.is_stub = False
    monkeypatch.setattr("neuron_py.memory.DMA_HEAPS", str(tmp_path))
    with pytest.raises(nnapi_py.Error, match="dma-buf of 64 bytes"):
        device_memory(runtime, 64)
    (tmp_path / "system").touch()
    monkeypatch.setattr("fcntl.ioctl", heap_ioctl)
    out = device_memory(runtime, 64, cacheable=False).view(np.float32)
    add_model(runtime).compile().bind([X, X], [out]).invoke()
    assert (heaps, "Execution_setOutputFromMemory" in calls()) == (["system"], True)
    assert_array_equal(out, 2 * X)
