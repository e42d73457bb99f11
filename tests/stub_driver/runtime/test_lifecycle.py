"""Handles, caches, fences and the records, beyond what Android's recorded sequences cover."""

import gc
import mmap
import os
import select
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stub_driver
from nnapi_py.sharing import create_shared_memory
from nnapi_py.spec_io import digest
from stub_driver import history
from support.bindings import descriptors_and_mappings, run_python
from support.c_client import Client, Refused
from support.stub_models import X, adds

TOKEN = b"t" * 32


@pytest.fixture(params=["nnapi", "neuron"])
def client(request):
    with Client(request.param) as client:
        yield client


def shared_memory(client, data, protect=mmap.PROT_READ | mmap.PROT_WRITE, size=None, own=True):
    with open(create_shared_memory(data.nbytes), "r+b", buffering=0) as file:
        file.write(data.tobytes())
        arguments = size or data.nbytes, protect, file.fileno(), 0
        return client.create("Memory", "Memory_createFromFd", *arguments, own=own)


def notes():
    return [entry.note for entry in stub_driver.trace() if entry.note]


def test_a_cache_hit_runs_the_stored_model(client, tmp_path):
    stub_driver.clear_history()
    results = [
        client.run(adds(addend=addend), X, cache=(tmp_path, token))[0][0] - X[0]
        for addend, token in [(1, TOKEN), (5, TOKEN), (5, b"u" * 32)]
    ]
    assert results == [1, 1, 5]
    assert notes() == ["compiled", "cache hit", "compiled"]


def test_a_damaged_entry_or_another_driver_version_is_a_miss(client, tmp_path):
    client.run(adds(), X, cache=(tmp_path, TOKEN))
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1] + b"!")
    assert client.run(adds(addend=2), X, cache=(tmp_path, TOKEN))[0].tolist() == (X + 2).tolist()
    with stub_driver.use_profile("neuron-9"):
        assert client.run(adds(addend=3), X, cache=(tmp_path, TOKEN))[0].tolist() == (X + 3).tolist()


def test_a_freed_handle_is_recognised(client):
    model = client.model(adds(), own=False)
    execution = client.bind(client.compile(model), [X], [np.zeros(4, np.float32)])
    client("Model_free", model)
    assert client.status("Model_finish", model) == "BAD_DATA"
    assert client.status("Execution_compute", execution) == "BAD_STATE"
    assert "a Model that this execution needs was freed" in stub_driver.last_rejection().reason


@pytest.mark.parametrize(
    ("options", "result"),
    [
        ({"own": False}, "BAD_STATE"),
        ({"protect": mmap.PROT_READ}, "OP_FAILED"),
        ({"size": 8192}, "UNMAPPABLE"),
    ],
    ids=["freed", "read-only", "larger than its file"],
)
def test_output_memory_that_would_crash_android_is_an_error(client, options, result):
    execution = client.bind(client.compile(client.model(adds())), [X], [])
    memory = shared_memory(client, X, **options)
    client("Execution_setOutputFromMemory", execution, 0, None, memory, 0, 16)
    if "own" in options:
        client("Memory_free", memory)
    assert client.status("Execution_compute", execution) == result


def test_a_fenced_execution_waits_for_its_fence_and_signals_its_own(client):
    x, y = np.zeros(4, np.float32), np.zeros(4, np.float32)
    execution = client.bind(client.compile(client.model(adds()), device=0), [x], [y])
    gate = os.eventfd(0)
    client.callback(os.close, gate)
    before = client.create("Event", "Event_createFromSyncFenceFd", gate)
    event = client.create("Event", "Execution_startComputeWithDependencies", execution, [before], 1, 0)
    fence = client.get("int", "Event_getSyncFenceFd", event)
    client.callback(os.close, fence)
    signalled_early = select.select([fence], [], [], 0.05)[0]
    x[:] = X
    os.eventfd_write(gate, 1)
    assert not signalled_early
    assert select.select([fence], [], [], 30)[0] == [fence]
    assert y.tolist() == (X + 1).tolist()
    client("Event_wait", event)


def test_threads_share_a_compilation(client):
    compilation = client.compile(client.model(adds(3)))

    def run(offset):
        y = np.zeros(4, np.float32)
        with Client(client.backend) as own:
            own("Execution_compute", own.bind(compilation, [X + offset], [y]))
        return y[0] - X[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(100))) == list(range(3, 103))


def test_the_records_show_what_a_client_did(client):
    stub_driver.clear_history()
    before, spec = stub_driver.live_handles(), adds(size=100)
    compilation = client.create("Compilation", "Compilation_create", client.model(spec))
    client("Compilation_setCaching", compilation, b"folder", TOKEN)
    with pytest.raises(Refused):
        client("Compilation_setPriority", compilation, 5)
    caching, priority = stub_driver.trace()[-2:]
    assert (caching.call, caching.arguments) == ("Compilation_setCaching", {"cacheDir": "folder"})
    assert (priority.call, priority.result) == ("Compilation_setPriority", "BAD_DATA")
    assert stub_driver.last_rejection().reason == "5 is not a priority"
    assert stub_driver.live_handles() - before == {"Model": 1, "Compilation": 1}
    assert list(map(digest, stub_driver.received_models())) == [digest(spec)]


def test_received_models_are_bounded_in_number_and_in_size(client, monkeypatch):
    for _ in range(history.MAX_MODELS + 1):
        client.model(adds(size=100))
    assert len(stub_driver.received_models()) == history.MAX_MODELS
    monkeypatch.setattr(history, "MAX_MODEL_BYTES", 1000)
    client.model(adds(size=1000))
    assert len(stub_driver.received_models()) == 1


def test_nothing_outlives_its_handles():
    gc.collect()
    before = descriptors_and_mappings(), stub_driver.live_handles()
    with Client() as client:
        spec, weights = adds(size=100), np.arange(100, dtype=np.float32)
        model = client.create("Model", "Model_create")
        for operand in spec.operands:
            client("Model_addOperand", model, client.operand_type(operand))
        client("Model_setOperandValueFromMemory", model, 1, shared_memory(client, weights), 0, 400)
        client("Model_setOperandValue", model, 2, bytes(4), 4)
        client("Model_addOperation", model, 0, *client.indexes([0, 1, 2], [3]))
        client("Model_identifyInputsAndOutputs", model, *client.indexes([0], [3]))
        client("Model_finish", model)
        execution = client.bind(client.compile(model, device=0), [weights], [])
        client("Execution_setOutputFromMemory", execution, 0, None, shared_memory(client, weights), 0, 400)
        client(
            "Event_wait",
            client.create("Event", "Execution_startComputeWithDependencies", execution, None, 0, 0),
        )
    assert (descriptors_and_mappings(), stub_driver.live_handles()) == before
    assert stub_driver.received_models()[-1].operands[1].value.tolist() == weights.tolist()


def test_invocations_leave_memory_flat(client):
    compilation, y = client.compile(client.model(adds())), np.zeros(4, np.float32)

    def invoke(count):
        for _ in range(count):
            with Client(client.backend) as own:
                own("Execution_compute", own.bind(compilation, [X], [y]))

    invoke(10)
    history.calls.extend([stub_driver.trace()[-1]] * history.MAX_TRACE)
    tracemalloc.start()
    invoke(500)
    gc.collect()
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(stub_driver.trace()) == history.MAX_TRACE
    assert grown < 500 * 5 * 8 + 20_000  # the trace's own slots are replaced, at 8 bytes a call


PREAMBLE = """
        import os, signal, threading, stub_driver
        from support.c_client import *
        from support.stub_models import *
        client = Client()
        execution = client.bind(client.compile(client.model(adds())), [X], [X.copy()])
"""


@pytest.mark.parametrize(
    ("handler", "caught"),
    [("signal.default_int_handler", "KeyboardInterrupt()"), ("lambda *_: exit(3)", "SystemExit(3)")],
)
def test_ctrl_c_in_a_long_compute_reaches_the_caller(handler, caught):
    code = f"""
        signal.signal(signal.SIGINT, {handler})
        interrupt = lambda call, outputs: [os.kill(os.getpid(), signal.SIGINT), threading.Event().wait(60)]
        try:
            with stub_driver.inject(stub_driver.WrongKernel("ADD", interrupt)):
                client("Execution_compute", execution)
        except BaseException as error:
            print(repr(error))
        print(client.run(adds(), X)[0][0])
    """
    assert run_python(PREAMBLE + code).stdout.split() == [caught, "-1.0"]


def test_exit_with_work_in_flight_is_quiet():
    code = """
        faults = stub_driver.inject(stub_driver.Hang())
        faults.__enter__()
        client.create("Event", "Execution_startCompute", execution)
    """
    child = run_python(PREAMBLE + code)
    assert (child.returncode, child.stderr) == (0, "")
