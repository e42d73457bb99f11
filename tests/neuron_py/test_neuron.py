"""What Neuron adds. What it shares with NNAPI is tested on both in tests/nnapi_py."""

import struct
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import neuron_py
import nnapi_py
import stub_driver
from neuron_py import RestoreError, tensor_type
from nnapi_py.sharing import create_shared_memory
from nnapi_py.table import Definition, Signature, tensor
from support.bindings import X, add_model, arguments_of, calls


@pytest.fixture
def neuron():
    stub_driver.clear_history()
    return neuron_py.load("stub")


def test_the_runtime_describes_itself(neuron):
    (device,) = neuron.devices
    assert (device.name, device.version) == ("mtk-mdla", neuron.version)
    assert neuron.version == ".".join(map(str, neuron.version_info))
    assert device.description
    assert not device.supports_extension("com.example.none")
    assert neuron.l1_memory_kb > 0
    assert neuron.magic_number > 0


def test_settings_reach_the_driver(neuron):
    settings = {
        "preference": "turbo_boost",
        "optimization_hint": "deep_fusion",
        "l1_memory_kb": 64,
        "boost": 80,
    }
    compilation = add_model(neuron).compile(options="--opt 3", **settings)
    compilation.cache_flush = neuron_py.CacheFlush.DISABLE_SYNC_INPUT
    binding = compilation.bind([X, X], [X.copy()], timeout_ns=60_000_000_001)
    binding.execution.set_deadline(50_000)
    binding.invoke()
    expected = {
        "Compilation_setOptimizationString": "--opt 3",
        "Compilation_setPreference": 3,
        "Compilation_setOptimizationHint": 2,
        "Compilation_setL1MemorySizeKb": 64,
        "Execution_setBoostHint": 80,
        "Execution_setAbortTime": 60_001,
        "Execution_setDeadline": 50_000,
        "Execution_setCacheFlushHint": 1,
    }
    assert {call: arguments_of(call)[0] for call in expected} == expected


def test_options_for_a_named_device(neuron):
    assert add_model(neuron).compile("mtk-mdla", options="--opt 2").optimization_string() == "--opt 2"


def test_the_three_support_queries(neuron):
    with stub_driver.use_profile("int8-only"):
        model = add_model(neuron_py.load("stub"))
        assert model.supported_operations() == model.supported_operations("mtk-mdla") == [False]
        assert model.compilation().supported_operations() == [False]
    assert add_model(neuron).compilation().supported_operations() == [True]


def test_what_only_nnapi_has_is_an_error(neuron):
    with pytest.raises(neuron_py.MissingFunctionError, match="Neuron has no function NeuronBurst_create"):
        add_model(neuron).compile().burst()


def test_padded_sizes():
    with stub_driver.use_profile("padded"):
        compilation = add_model(neuron_py.load("stub"), (1, 3)).compile()
        assert compilation.input_padded_size(0) == compilation.output_padded_size(0) > 12
        assert len(compilation.input_padded_shape(0)) == len(compilation.output_padded_shape(0)) == 2
        assert_array_equal(compilation.run([[1, 2, 3]], [[1, 1, 1]])[0], [[2, 3, 4]])


def test_model_calls(neuron):
    model = neuron.model()
    model.set_name("mine")
    assert arguments_of("Model_setName") == ["mine"]
    asymmetric = tensor_type((2, 3), neuron_py.NeuronOperandCode.TENSOR_QUANT8_ASYMM_PER_CHANNEL)
    model.set_channel_quantization(model.add_operand(asymmetric), [0.5, 0.25], [1, 2])
    symmetric = model.add_operand(tensor_type((2, 3), neuron_py.OperandCode.TENSOR_QUANT8_SYMM_PER_CHANNEL))
    with pytest.raises(nnapi_py.BadDataError, match="PerChannelQuantParams"):
        model.set_channel_quantization(symmetric, [0.5, 0.25], [0, 2])


def test_neurons_own_operations(neuron):
    signature, types = Signature([tensor("x")], [tensor("y")]), {neuron_py.OperandCode.TENSOR_FLOAT32: 1}
    double = Definition(neuron_py.Extension("com.example"), [signature], types, name="DOUBLE")
    with stub_driver.add_operation(double, lambda x: 2 * x):
        model = neuron.model()
        x, doubled = model.input((3,)), model.tensor(tensor_type((3,)))
        model.add_extension_operation("DOUBLE", "example", "mtk-mdla", [x], [doubled])
        model.finish(model.ops.gelu_v2(doubled))
        assert_allclose(model.compile().run([-5, 0.5, 5])[0], [0, 0.841, 10], atol=1e-3)


def test_a_general_operation_is_sent_with_its_name(neuron):
    model = neuron.model()
    difference = model.ops.squared_difference(model.input((2,)), [1.0, 2.0])
    model.finish(model.ops.add(difference, model.input((2,))))
    for built in (model, neuron.model(model.spec)):
        assert built.supported_operations() == [True, True]
        assert_array_equal(built.compile().run([4, 0], [1, 1])[0], [10, 5])


def test_an_execution_can_be_given_new_buffers(neuron):
    execution, output, first = add_model(neuron).compile().execution(), X.copy(), X.copy()
    execution.set_input(0, first)
    execution.set_input(1, X)
    execution.set_output(0, output)
    execution.compute()
    execution.set_input(0, 2 * X)
    execution.compute()
    assert_array_equal(output, 3 * X)
    first = weakref.ref(first)
    assert first() is None


def test_a_stored_network_runs_without_its_model(neuron):
    compilation = add_model(neuron).compile()
    restored = neuron.restore(compilation.store())
    assert restored.inputs == compilation.inputs
    bare = neuron.restore(
        compilation.network(), inputs=[tensor_type((16,))] * 2, outputs=[tensor_type((16,))]
    )
    for network in (restored, bare):
        assert_array_equal(network.run(X, X)[0], 2 * X)


def test_a_network_from_another_neuron_names_both_versions():
    with stub_driver.use_profile("neuron-8"):
        data = add_model(neuron_py.load("stub")).compile().store()
    with (
        stub_driver.use_profile("neuron-9"),
        pytest.raises(RestoreError, match=r"Neuron 8\.\d.*Neuron 9\.\d") as error,
    ):
        neuron_py.load("stub").restore(data)
    assert error.value.result == neuron_py.Result.BAD_VERSION


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "damaged"),
        (lambda data: data.replace(b"[16]", b"[61]"), "damaged"),
        (lambda data: data.replace(b"network 1", b"network 2"), "another version"),
        (lambda data: b"", "not from Compilation.store"),
    ],
)
def test_a_damaged_network_never_reaches_the_driver(neuron, damage, message):
    with pytest.raises(RestoreError, match=message):
        neuron.restore(damage(add_model(neuron).compile().store()))
    assert "Model_restoreFromCompiledNetwork" not in calls()


def test_dma_memory(neuron, tmp_path, monkeypatch):
    def allocate(heap, request, data):
        """What the kernel does for DMA_HEAP_IOCTL_ALLOC."""
        assert (heap.name, request) == (str(tmp_path / "system"), 3 << 30 | len(data) << 16 | ord("H") << 8)
        fd = create_shared_memory(struct.unpack_from("Q", data)[0])
        struct.pack_into("I", data, 8, fd)

    (tmp_path / "system").touch()
    monkeypatch.setattr("neuron_py.memory.DMA_HEAPS", str(tmp_path))
    monkeypatch.setattr("fcntl.ioctl", allocate)
    output = neuron.dma_memory(64).view(np.float32)
    add_model(neuron).compile().bind([X, X], [output]).invoke()
    assert_array_equal(output, 2 * X)
    assert "Execution_setOutputFromMemory" in calls()
