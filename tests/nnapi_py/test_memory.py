import ctypes
import gc
import mmap
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import neuron_py
import nnapi_py
import stub_driver
from nnapi_py import InputError, ModelSpec, Op, Operand, OperandCode, Operation, android, tensor_type
from support.bindings import X, add_model, build_library, calls

WEIGHTS = np.arange(64, dtype=np.float32)


def plus(constant):
    tensor = tensor_type(constant.shape)
    operands = [tensor, tensor._replace(value=constant), Operand(OperandCode.INT32, value=0), tensor]
    return ModelSpec(operands, [Operation(Op.ADD, (0, 1, 2), (3,))], [0], [3])


@pytest.fixture
def weights_file(tmp_path):
    (tmp_path / "weights").write_bytes(bytes(32) + WEIGHTS.tobytes())
    with open(tmp_path / "weights", "rb") as file:
        yield file


def test_a_view_outlives_its_memory(runtime):
    with runtime.memory(64) as memory:
        view = memory.view(np.float32)[8:]
    with pytest.raises(nnapi_py.ClosedError):
        memory.view()
    del memory
    gc.collect()
    view += 1
    assert view.sum() == 8


@pytest.mark.parametrize(("shape", "offset"), [(17, 0), (16, 4), (1, -4), ((-1,), 0)])
def test_a_view_must_fit(nnapi, shape, offset):
    with pytest.raises(InputError, match="does not fit in 64 bytes"):
        nnapi.memory(64).view(np.float32, shape, offset)


def test_constants_in_a_mapped_file_go_by_memory(runtime, weights_file):
    mapping = mmap.mmap(weights_file.fileno(), 0, access=mmap.ACCESS_READ)
    with runtime.memory_from_fd(weights_file.fileno(), mapping=mapping) as memory:
        model = runtime.model(plus(np.frombuffer(mapping, np.float32, offset=32)), [memory])
        elsewhere = runtime.model(plus(WEIGHTS), [memory])
    weights_file.close()
    assert calls().count("Model_setOperandValueFromMemory") == (runtime.backend == "nnapi")
    for built in (model, elsewhere):
        assert_array_equal(built.compile().run(WEIGHTS)[0], 2 * WEIGHTS)


def test_a_constant_from_memory_by_hand(nnapi, weights_file):
    model = nnapi.model()
    constant = model.tensor(tensor_type((64,)))
    model.set_operand_memory(constant, nnapi.memory_from_fd(weights_file.fileno()), offset=32)
    model.finish(model.ops.add(model.input((64,)), constant))
    assert_array_equal(model.compile().run(WEIGHTS)[0], 2 * WEIGHTS)
    assert_array_equal(model.spec.operands[constant.index].value, WEIGHTS, strict=True)


def test_memory_that_would_fault_is_refused(nnapi, weights_file):
    with pytest.raises(InputError, match="do not fit in a file of 288 bytes"):
        nnapi.memory_from_fd(weights_file.fileno(), 8192)
    read_only = nnapi.memory_from_fd(weights_file.fileno(), 64)
    assert not read_only.view().flags.writeable
    with pytest.raises(InputError, match="read-only"):
        add_model(nnapi).compile().execution().set_output(0, read_only)


def test_another_librarys_memory_is_not_handed_over(nnapi):
    foreign = nnapi_py.load(stub_driver.library_path(feature_level=4)).memory(64)
    compilation = add_model(nnapi).compile()
    with pytest.raises(InputError, match="belongs to"):
        compilation.execution().set_output(0, foreign)
    compilation.bind([X, X], [foreign.view(np.float32)]).invoke()
    assert_array_equal(foreign.view(np.float32), 2 * X)


@pytest.fixture(scope="module")
def stand_in_path(tmp_path_factory):
    source = Path(__file__).with_name("android_stand_in.c")
    path = tmp_path_factory.mktemp("android") / "libstand_in.so"
    return str(build_library(path, source, f"-I{Path(__file__).parents[2] / 'benchmarks'}"))


@pytest.fixture
def counter(stand_in_path, monkeypatch):
    """Makes this Android, with the stand-in as its libandroid. Reads the stand-in's counters."""
    monkeypatch.setattr(android, "LIBRARY_NAME", stand_in_path)
    monkeypatch.setattr("sys.getandroidapilevel", lambda: 33, raising=False)
    return lambda name: ctypes.c_int.in_dll(ctypes.CDLL(stand_in_path), name).value


def test_shared_memory_on_android_comes_from_libandroid(nnapi, counter):
    before, memory = counter("shared_memories"), nnapi.memory(64)
    add_model(nnapi).compile().bind([X, X], [memory]).invoke()
    assert_array_equal(memory.view(np.float32), 2 * X)
    assert counter("shared_memories") == before + 1


@pytest.mark.parametrize("package", [nnapi_py, neuron_py])
def test_computing_in_a_hardware_buffer(counter, package):
    runtime = package.load("stub")
    output = runtime.hardware_memory(64).view(np.float32)
    add_model(runtime).compile().bind([X, X], [output]).invoke()
    assert_array_equal(output, 2 * X)


@pytest.mark.parametrize(("cacheable", "usage"), [(True, 0x33), (False, 0x22)])
@pytest.mark.parametrize("package", [nnapi_py, neuron_py])
def test_a_hardware_buffer_lasts_until_its_last_view(stand_in_path, counter, package, cacheable, usage):
    with package.load(stand_in_path).hardware_memory(64, cacheable=cacheable) as memory:
        view = memory.view(np.float32)
    assert (counter("imported_usage"), counter("references"), counter("locks")) == (usage, 1, 1)
    view[...] = X
    del view
    assert (counter("references"), counter("locks")) == (0, 0)


def test_a_foreign_hardware_buffer_is_acquired(stand_in_path, counter):
    runtime, buffer = nnapi_py.load(stand_in_path), android.HardwareBuffer.allocate(64, True)
    with runtime.memory_from_hardware_buffer(buffer.address) as memory:
        assert (memory.size, counter("references")) == (64, 2)
    assert counter("references") == 1


def test_hardware_buffers_off_android_are_an_error(nnapi):
    with pytest.raises(nnapi_py.LoadError, match="libandroid"):
        nnapi.hardware_memory(64)
