"""Quantised weights stay small, and are decoded once.

The tests of SmolLM2-135M are opt-in. NNAPI_SMOLLM names a folder with dyn8.tflite, wo4.tflite and
dyn4b32.tflite: the model as litert-torch exports it, quantised with ai-edge-quantizer's recipes
dynamic_wi8_afp32, weight_only_wi4_afp32 and dynamic_wi4b32_afp32.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stub_driver
from delegate_core import Mappings, NnapiDelegate, Session
from delegate_core.graph import Blocks, GraphBuilder
from delegate_core.runtimes import installed_runtimes
from nnapi_py import Op

ROWS, DEPTH = 96, 256
RNG = np.random.default_rng(0)
X, IDS = RNG.uniform(-1, 1, (3, DEPTH)).astype(np.float32), np.array([5, 0, 95], np.int32)
needs_litert = pytest.mark.skipif("litert" not in installed_runtimes(), reason="the runtime is too old")


def stored_matrix(b, dtype, block):
    """A quantised constant with a scale for each row or block, and its real values."""
    bits, rng = int(dtype[3:]), np.random.default_rng(1)
    steps = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (ROWS, DEPTH))
    scales = (rng.uniform(0.5, 1, (ROWS, DEPTH // (block or DEPTH))) / 2**bits).astype(np.float16)
    data = ((steps.reshape(-1, 8 // bits) % 2**bits) << np.arange(0, 8, bits)).sum(1).astype(np.uint8)
    data = data.view(np.int8).reshape(steps.shape) if bits == 8 else data
    quantization = {"blocks": Blocks(scales, None, block)} if block else {"scale": scales.ravel()}
    return b.tensor(steps.shape, dtype, data=data, **quantization), steps * scales.repeat(block or DEPTH, 1)


def tied_model(dtype, block=0, weight_only=False):
    """A matrix that is both a table and weights, as in an LLM, and the right outputs for `X` and `IDS`."""
    b = GraphBuilder()
    matrix, real = stored_matrix(b, dtype, block)
    if weight_only:
        matrix = b.op("DEQUANTIZE", matrix, dtype="float32", version=5)
    y = b.op("FULLY_CONNECTED", b.input(X.shape, signature=(-1, DEPTH)), matrix, version=5)
    rows = b.op("EMBEDDING_LOOKUP", b.input(IDS.shape, "int32"), matrix, dtype="float32")
    return b.write(y, rows), [X @ real.T, real[IDS]]


def constant_bytes(specs):
    """The size of the constants, where those that lie in the same memory count once."""
    arrays = [o.value for spec in specs for o in spec.operands if isinstance(o.value, np.ndarray)]
    return sum({array.ctypes.data: array.nbytes for array in arrays}.values())


FORMS = [("int8", 0, True), ("int4", 0, True), ("int4", 0, False), ("int4", 32, False), ("int2", 0, False)]


@pytest.mark.parametrize("profile", ["default", "armnn", "constant-weights", "level-3"])
@pytest.mark.parametrize("form", FORMS)
def test_a_matrix_is_sent_once_in_8_bits_unless_the_device_refuses_that(form, profile):
    model, expected = tied_model(*form)
    with stub_driver.use_profile(profile), NnapiDelegate(driver="stub") as delegate:
        size = constant_bytes(delegate.plan(model).specs())
        with Session(model, delegate) as session:
            assert session.report.fully_delegated
            for actual, wanted in zip(session.run(X, IDS), expected):
                np.testing.assert_allclose(actual, wanted, atol=1e-5)
    copies = {"constant-weights": 5, "level-3": 2}.get(profile, 1)  # float32, or uint8, beside the int8
    assert size < (copies + 0.3) * ROWS * DEPTH


def test_decoded_weights_are_shared_among_shapes():
    model, expected = tied_model("int4", 32)
    with NnapiDelegate(driver="stub") as delegate, Session(model, delegate) as session:
        session.run(X, IDS)
        first = stub_driver.received_models()[-1]
        np.testing.assert_allclose(session.run(X[:1], IDS)[0], expected[0][:1], atol=1e-5)
        second = stub_driver.received_models()[-1]
    assert first is not second
    assert constant_bytes([first, second]) < 2 * ROWS * DEPTH


@needs_litert
def test_weight_only_nodes_that_a_resize_leaves_on_the_cpu_stay_float():
    model, expected = tied_model("int4", weight_only=True)
    device = stub_driver.Device(max_tensor_bytes=4 * ROWS * DEPTH)
    with (
        stub_driver.use_profile(stub_driver.Profile(devices=[device])),
        NnapiDelegate(driver="stub") as delegate,
        Session(model, delegate) as session,
    ):
        assert session.report.fully_delegated
        y = session.run(np.tile(X, (50, 1)), IDS)[0]
        assert not session.report.fully_delegated
    np.testing.assert_allclose(y[:3], expected[0], atol=1e-5)


def test_a_mapping_of_the_user_is_given_float_weights():
    mappings, seen = Mappings(), []

    @mappings.maps("FULLY_CONNECTED")
    def fully_connected(b, x, weights):
        seen.append(weights.dtype)
        return b.op(Op.FULLY_CONNECTED, x, weights, np.zeros(ROWS, np.float32), 0)

    with NnapiDelegate(driver="stub", mappings=mappings) as delegate:
        assert delegate.plan(tied_model("int4", weight_only=True)[0]).report.fully_delegated
    assert set(seen) == {"float32"}


MEASURE = """
import json, re, sys
import numpy as np
from delegate_core import NnapiDelegate

plan = NnapiDelegate(driver="stub").plan(sys.argv[1])
arrays = [o.value for spec in plan.specs() for o in spec.operands if isinstance(o.value, np.ndarray)]
sent = sum({array.ctypes.data: array.nbytes for array in arrays}.values())
for array in arrays:  # shared memory counts only once it has been read
    array.max()
# getrusage would count the peak of the parent too.
peak = int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) * 1024
print(json.dumps([plan.report.fully_delegated, len(plan.specs()), sent, peak]))
"""


@pytest.mark.optin
@pytest.mark.parametrize("name", ["dyn8", "wo4", "dyn4b32"])
def test_smollm2_is_whole_and_small(name):
    if "NNAPI_SMOLLM" not in os.environ:
        pytest.skip("NNAPI_SMOLLM does not name a folder of converted models")
    path = Path(os.environ["NNAPI_SMOLLM"], f"{name}.tflite")
    output = subprocess.run([sys.executable, "-c", MEASURE, path], stdout=subprocess.PIPE, check=True).stdout
    is_whole, partitions, sent, peak = json.loads(output)
    assert (is_whole, partitions) == (True, 2)  # one for each signature
    assert sent <= 250e6
    assert peak < 400e6
