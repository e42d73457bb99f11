"""Clients that others wrote for real devices."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest

import stub_driver
from support.c_client import Client
from support.shared import shared


@pytest.mark.optin
def test_litert_compiles_a_network_that_the_neuron_stub_restores_and_runs(tmp_path):
    import ai_edge_litert

    from delegate_core import agreement, graph

    litert = Path(ai_edge_litert.__file__).parent
    model = shared("models", "mobilenet_v2_int8.tflite")
    sdk = tmp_path / "external/neuro_pilot/v8_latest/host/lib"
    sdk.mkdir(parents=True)
    (sdk / "libneuron_adapter.so").symlink_to(stub_driver.library_path("neuron"))
    command = [litert / "tools/apply_plugin_main", "--cmd=apply", f"--model={model}", "--o=compiled.tflite"]
    command += [
        "--soc_manufacturer=MediaTek",
        "--soc_model=mt6989",
        f"--libs={litert}/vendors/mediatek/compiler",
    ]
    compiler = subprocess.run(
        command, cwd=tmp_path, env=stub_driver.environment(), capture_output=True, text=True
    )
    assert compiler.returncode == 0, compiler.stderr
    assert "selected 68 ops, from a total of 68" in compiler.stderr

    compiled = (tmp_path / "compiled.tflite").read_bytes()
    network = compiled[compiled.index(b"STUBNET") :]
    source = graph.read(model)
    inputs = agreement.random_inputs(source)
    expected = agreement.cpu_outputs(model, inputs)
    with Client("neuron") as client:
        compilation = client.restore(network)
        spec = stub_driver.received_models()[-1]
        actual = [[np.zeros(spec.operands[spec.outputs[0]].shape, np.uint8)] for _ in inputs]
        for arrays, outputs in zip(inputs, actual):
            client("Execution_compute", client.bind(compilation, arrays, outputs))
    verdicts = agreement.model_agreement(source, actual, expected)
    assert [verdict.agrees for verdict in verdicts] == [True], str(verdicts[0])


def small_cnn(torch):
    torch.manual_seed(0)
    layers = torch.nn
    return layers.Sequential(
        layers.Conv2d(3, 8, 3, stride=2, padding=1),
        layers.ReLU(),
        layers.Conv2d(8, 8, 3, padding=1, groups=8),
        layers.MaxPool2d(2),
        layers.Conv2d(8, 16, 1),
        layers.AdaptiveAvgPool2d(1),
        layers.Flatten(),
        layers.Linear(16, 10),
    ).eval()


def on_the_stub(torch, module, example):
    """PyTorch opens the library by its name, so the one that is already loaded serves."""
    from torch.backends._nnapi.prepare import convert_model_to_nnapi

    ctypes.CDLL(stub_driver.library_path())
    stub_driver.clear_history()
    result = convert_model_to_nnapi(torch.jit.trace(module, example), example)(example)
    assert "Execution_compute" in [entry.call for entry in stub_driver.trace()]
    return result


@pytest.mark.optin
def test_pytorch_runs_a_float_cnn():
    import torch

    module, image = small_cnn(torch), torch.randn(1, 3, 16, 16)
    with torch.no_grad():
        torch.testing.assert_close(on_the_stub(torch, module, image), module(image), rtol=1e-4, atol=1e-5)


@pytest.mark.optin
def test_pytorch_runs_a_quantised_cnn():
    import torch
    from torch.ao import quantization

    torch.backends.quantized.engine = "qnnpack"
    module, image = torch.nn.Sequential(quantization.QuantStub(), small_cnn(torch)), torch.randn(1, 3, 16, 16)
    module.qconfig = quantization.get_default_qconfig("qnnpack")
    quantization.prepare(module.eval(), inplace=True)(image)
    quantize, module = quantization.convert(module)
    with torch.no_grad():
        actual, expected = on_the_stub(torch, module, quantize(image)), module(quantize(image))
    assert len(expected.int_repr().unique()) > 5
    assert (actual.int_repr().int() - expected.int_repr().int()).abs().max() <= 1
