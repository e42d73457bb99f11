"""What crosses the link and what it costs. support/through_agent.py repeats the bindings' own tests too."""

import gc
import json
import os
import runpy
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import neuron_py
import nnapi_py
import stub_driver
from nnapi_py import InputError, Operation
from nnapi_py.remote import Remote
from support.bindings import NULL_DRIVER, X, add_model, build_library
from support.c_client import Client
from support.echo import build_echo_driver, check_echo_driver
from support.libraries import build_support_library
from support.shared import shared
from support.stand_ins import null_driver_with


@pytest.fixture(scope="module")
def remote():
    with Remote("local", quiet=True) as agent:
        yield agent


@pytest.fixture
def nnapi(remote):
    return nnapi_py.load("stub", remote=remote)


def cost(remote, work):
    before = remote.usage
    work()
    return remote.usage - before


@pytest.mark.parametrize("level", [3, 4, 8, "neuron"])
@pytest.mark.parametrize("size", [16, 50_000])
def test_an_inference_is_one_trip(remote, level, size):
    package, driver = (
        (neuron_py, "stub") if level == "neuron" else (nnapi_py, stub_driver.library_path("nnapi", level))
    )
    compilation = add_model(package.load(driver, remote=remote), (size,)).compile()
    x, y = np.arange(size, dtype=np.float32), np.zeros(size, np.float32)
    binding = compilation.bind([x, x], [y])
    compilation.run(x, x)
    for _ in range(2):
        x += 1
        assert cost(remote, binding.invoke).trips == cost(remote, partial(compilation.run, x, x)).trips == 1
        assert_array_equal(y, 2 * x)


def test_a_whole_model_is_one_trip_and_a_refusal_is_explained_as_it_is_locally(remote, nnapi):
    local = nnapi_py.load("stub")
    spec = add_model(local).spec
    assert cost(remote, lambda: nnapi.model(spec)).trips == 1
    spec.operations.insert(0, Operation(nnapi_py.Op.ADD, (0,), (1,)))
    messages = []
    for runtime in (local, nnapi):
        with pytest.raises(nnapi_py.BadDataError) as caught:
            runtime.model(spec)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_a_failure_that_would_not_come_again_is_still_raised(tmp_path):
    driver = null_driver_with(tmp_path, "Compilation_finish", "static int calls; if (!calls++) return 5")
    model = add_model(nnapi_py.load(driver, remote="local"))
    with pytest.raises(nnapi_py.OpFailedError, match="Compilation_finish"):
        model.compile()
    assert len(model.compile().run(X, X)) == 1


def test_only_changed_bytes_of_bound_regions_cross(remote, nnapi):
    size, memory = 4096, nnapi.memory(1 << 20)
    memory.view()[:] = np.random.default_rng(0).integers(1, 64, memory.size)
    x, y = (memory.view(np.float32, size, offset) for offset in (0, 1 << 19))
    binding, around = (
        add_model(nnapi, (size,)).compile().bind([x, x], [y]),
        memory.view()[x.nbytes : 1 << 19].copy(),
    )
    first, again = cost(remote, binding.invoke), cost(remote, binding.invoke)
    assert first.sent + first.received < 3 * x.nbytes + 2000
    assert again.sent + again.received < 1000
    y.view(np.uint8)[:] = 7
    x[2000] = 1
    assert sum(cost(remote, binding.invoke)[1:3]) < 1500
    assert_array_equal(y, 2 * x)
    assert_array_equal(memory.view()[x.nbytes : 1 << 19], around)


@pytest.mark.parametrize("shared", [False, True])
def test_a_mirrored_block_shows_an_overrun(shared):
    with stub_driver.inject(stub_driver.Overrun(size=4)):
        runtime = nnapi_py.load("stub", remote="local")
    block = runtime.memory(512).view() if shared else np.zeros(512, np.uint8)
    block[:] = 0xA5
    mirror = runtime.remote.mirror(block)
    mirror.send()
    add_model(runtime).compile("stub-npu").bind([X, X], [block[128:192].view(np.float32)]).invoke()
    assert (block == 0xA5).all()
    block = mirror.fetch()
    runtime.remote.flush()
    assert_array_equal(block[128:192].view(np.float32), 2 * X)
    assert (block[192:196] != 0xA5).any()
    assert (block[196:] == 0xA5).all()


@pytest.mark.parametrize("middle", ["the same array", "a part of the input", "shared memory"])
def test_an_execution_reads_what_one_in_flight_writes(nnapi, middle):
    size = 32 if middle == "a part of the input" else 16
    between = nnapi.memory(64).view(np.float32) if middle == "shared memory" else np.ones(size, np.float32)
    result = np.zeros(size, np.float32)
    first = add_model(nnapi).compile().bind([X, X], [between[:16]])
    second = add_model(nnapi, (size,)).compile().bind([between, between], [result])
    with first.submit(after=[]) as event:
        second.submit(after=[event]).wait()
        assert_array_equal(between[:16], 2 * X)
        between[:] = 5
    assert_array_equal(between, 5)
    assert_array_equal(result, np.concatenate([4 * X, np.full(size - 16, 2)]))


def test_constants_in_shared_memory_and_dropped_events(nnapi):
    memory, model, result = nnapi.memory(4096), nnapi.model(), np.zeros(64, np.float32)
    memory.view(np.float32)[:] = np.arange(1024)
    weights = model.tensor(nnapi_py.tensor_type((64,)))
    model.set_operand_memory(weights, memory, 256, 256)
    model.finish(model.ops.add(model.input((64,)), weights))
    model.compile().bind([np.ones(64, np.float32)], [result]).submit()
    assert_array_equal(result, np.arange(65, 129))


def test_what_belongs_to_this_machine_is_refused_by_name(nnapi):
    with open(os.devnull) as file, pytest.raises(InputError, match=r"memory_from_fd .*file descriptor"):
        nnapi.memory_from_fd(file.fileno(), 64)
    with pytest.raises(InputError, match="AHardwareBuffer can't cross"):
        nnapi.memory_from_hardware_buffer(0x1000)
    with pytest.raises(InputError, match="createFromSyncFenceFd"):
        nnapi.event_from_fence(0)
    with pytest.raises(InputError, match="getSyncFenceFd"):
        add_model(nnapi).compile().bind([X, X], [X.copy()]).submit().fence()
    with pytest.raises(InputError, match="not a live object"):
        nnapi.lib.ANeuralNetworksModel_finish(nnapi_py.load("stub").model().ptr)


def test_raw_calls_check_their_arguments_and_pass_null(nnapi):
    lib, ffi, model = nnapi.lib, nnapi.ffi, nnapi.model()
    null = nnapi_py.Result.UNEXPECTED_NULL
    assert lib.ANeuralNetworksModel_create(ffi.NULL) == lib.ANeuralNetworksModel_finish(ffi.NULL) == null
    assert lib.ANeuralNetworksModel_addOperand(model.ptr, ffi.NULL) == null
    assert lib.ANeuralNetworksExecution_setInput(ffi.NULL, 0, ffi.NULL, ffi.NULL, 0) == null
    assert lib.ANeuralNetworksExecution_startCompute(ffi.NULL, ffi.new("ANeuralNetworksEvent**")) == null
    with pytest.raises(OverflowError):
        lib.ANeuralNetworksModel_setOperandValue(model.ptr, 2**40, b"1234", 4)
    with pytest.raises(InputError, match="4 bytes is passed as one of 400"):
        lib.ANeuralNetworksModel_setOperandValue(model.ptr, 0, b"1234", 400)
    with pytest.raises(TypeError, match="expects 1 arguments"):
        lib.ANeuralNetworksModel_finish()


def test_threads_and_the_collector_corrupt_nothing_and_nothing_leaks(null_driver):
    runtime = nnapi_py.load(null_driver, remote="local")
    spec, remote = add_model(runtime).spec, runtime.remote

    def work(_):
        output = runtime.memory(64).view(np.float32)
        cycle = [runtime.model(spec).compile().bind([X, X], [output]).submit()]
        cycle.append(cycle)

    def held():
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(100)))
        gc.collect()
        remote.flush()
        maps = Path(f"/proc/{remote.agent.pid}/maps").read_text()
        return remote.process_status()[1], maps.count("memfd"), len(runtime.library._objects)

    before, thresholds = held(), gc.get_threshold()
    gc.set_threshold(20)
    try:
        assert held() == before
    finally:
        gc.set_threshold(*thresholds)


def test_the_devices_clock_is_kept_apart_from_the_links(tmp_path):
    runtime = nnapi_py.load(null_driver_with(tmp_path, "Execution_compute", "usleep(50000)"), remote="local")
    usage = cost(runtime.remote, add_model(runtime).compile().bind([X, X], [X.copy()]).invoke)
    assert usage.device_ns >= 50_000_000
    assert usage.link_ns > 0


def test_every_kind_of_argument_arrives(remote, tmp_path):
    for library in build_echo_driver(tmp_path, remote.machine.platform):
        check_echo_driver(library, "local")


def test_a_support_library_loads_in_an_agent(remote, tmp_path):
    runtime = nnapi_py.load(build_support_library(tmp_path, stub_driver.library_path()), remote=remote)
    assert not runtime.has("Compilation_create")
    assert_array_equal(add_model(runtime).compile().run(X, X)[0], 2 * X)


def test_hardware_buffers_are_allocated_on_the_device_and_given_back(tmp_path, monkeypatch):
    source = (Path(__file__).parents[1] / "android_stand_in.c").read_text()
    source += "int held(int *count) { *count = 10 * references + locks; return 0; }"
    path = build_library(tmp_path / "libandroid.so", source, f"-I{NULL_DRIVER.parent}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    runtime = nnapi_py.load(path, remote="local")
    linker = runtime.remote.linker
    (held,) = linker.find(linker.open(str(path)), ["held"])
    with runtime.hardware_memory(64) as memory:
        add_model(runtime).compile().bind([X, X], [memory]).invoke()
        assert linker.get_int32(held) == 11
    assert linker.get_int32(held) == 0


def test_a_dma_buffer_comes_from_the_devices_heap(tmp_path, monkeypatch):
    heap = """
        #define _GNU_SOURCE
        #include <sys/mman.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int ioctl(int fd, unsigned long code, struct { long size; int fd; } *request) {
            if (code != 0xC0184800) return syscall(SYS_ioctl, fd, code, request);
            return ftruncate(request->fd = memfd_create("dma-buf", 0), request->size);
        }"""
    monkeypatch.setenv("LD_PRELOAD", str(build_library(tmp_path / "libheap.so", heap, "-w")))
    monkeypatch.setattr(neuron_py.memory, "DMA_HEAPS", str(tmp_path))
    (tmp_path / "system").touch()
    runtime = neuron_py.load("stub", remote="local")
    with pytest.raises(nnapi_py.Error, match="could not allocate"):
        runtime.dma_memory(64, "absent")
    output = runtime.dma_memory(64).view(np.float32)
    add_model(runtime).compile().bind([X, X], [output]).invoke()
    assert_array_equal(output, 2 * X)


def test_androids_recorded_call_sequences_get_the_same_answers_through_an_agent(nnapi):
    """All but those that pass a descriptor."""
    replayer = runpy.run_path(Path(__file__).parents[2] / "stub_driver/runtime/test_call_sequences.py")[
        "Replay"
    ]
    lines = shared("nnapi-verdicts", "calls.jsonl").read_text().splitlines()
    sequences, differing = (
        [json.loads(line) for line in lines if "Fd" not in line and "AHardware" not in line],
        {},
    )
    for sequence in sequences:
        with Client() as client:
            client.ffi, client.lib = nnapi.ffi, nnapi.lib
            replay = replayer(client)
            if found := [difference for step in sequence["calls"] for difference in replay.differences(step)]:
                differing[sequence["name"]] = found
    assert len(sequences) > 150
    assert differing == {}
