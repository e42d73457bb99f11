"""What Neuron gets in place of the common forms, and that the common form stands behind each."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import stub_driver
from delegate_core import NeuronDelegate
from delegate_core.graph import GraphBuilder, write
from delegate_core.graph.model import Channels
from delegate_core.testing import CannotRun, Case, cases, check_agreement, check_mapping
from delegate_core.testing.strategies.draft import OLD_RUNTIME, RECIPES
from neuron_py import NeuronOperandCode, table
from nnapi_py import spec_io
from nnapi_py.codes import OperandCode
from support.exports import assert_same_bytes

RNG = np.random.default_rng(0)


def sent(graph, **limits):
    """The operations and the models that Neuron gets, after checking the results."""
    with stub_driver.use_profile(stub_driver.Profile(devices=[stub_driver.Device(**limits)])):
        delegate = NeuronDelegate(driver="stub")
        try:
            report = check_agreement(Case.of(graph), delegate)
        except CannotRun as error:
            pytest.skip(f"this TFLite runtime can't run the model: {error}")
        assert report.fully_delegated, report
        return [name for node in report.nodes for name in node.operations], delegate.plan(
            write(graph)
        ).specs()


def types_in(specs):
    return {operand.type for spec in specs for operand in spec.operands}


def mirror_pad(mode):
    g = GraphBuilder()
    return g.graph(g.op("MIRROR_PAD", g.input((3, 4)), [[1, 0], [2, 1]], shape=(4, 7), mode=mode))


def reverse():
    g = GraphBuilder()
    return g.graph(g.op("REVERSE_V2", g.input((3, 4), "uint8", 0.5), [-1]))


def unpack():
    g = GraphBuilder()
    parts = [g.tensor((3, 4)) for _ in range(2)]
    g.node("UNPACK", [g.input((3, 2, 4))], parts, axis=-2)
    return g.graph(*parts)


def detection():
    options = {
        "num_classes": 2,
        "max_detections": 3,
        "max_classes_per_detection": 1,
        "nms_iou_threshold": 0.4,
    }
    options |= {"nms_score_threshold": 0.0, "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    g = GraphBuilder()
    inputs = [g.input((1, 9, 4)), g.input((1, 9, 3)), RNG.uniform(0.2, 1, (9, 4)).astype(np.float32)]
    outputs = [g.tensor(shape) for shape in ((1, 3, 4), (1, 3), (1, 3), (1,))]
    g.node("TFLite_Detection_PostProcess", inputs, outputs, custom_options=bytes(flexbuffers.Dumps(options)))
    return g.graph(*outputs)


@pytest.mark.parametrize(
    ("graph", "name"),
    [
        (mirror_pad("REFLECT"), "MTK_MIRROR_PAD"),
        (mirror_pad("SYMMETRIC"), "MTK_MIRROR_PAD"),
        (reverse(), "MTK_REVERSE"),
        (unpack(), "MTK_UNPACK"),
        (detection(), "MTK_DETECTION_POSTPROCESSING"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_extension_is_used_unless_the_device_lacks_it(graph, name):
    assert sent(graph)[0] == [name]
    assert name not in sent(graph, excluded_operations=[name])[0]


def test_the_modes_of_mirror_pad_are_tflites_numbers():
    for number, mode in enumerate(["REFLECT", "SYMMETRIC"], 1):
        (spec,) = sent(mirror_pad(mode))[1]
        assert spec.operands[spec.operations[0].inputs[2]].value == number


def four_bits(g, shape, **quantization):
    packed = RNG.integers(0, 256, np.prod(shape) // 2, np.uint8)
    return g.tensor(shape, "int4", data=packed, **quantization)


@pytest.mark.parametrize(("op", "shape"), [("FULLY_CONNECTED", (4, 8)), ("CONV_2D", (4, 1, 1, 8))])
def test_int4_weights_keep_their_type(op, shape):
    g = GraphBuilder()
    x = g.input((1, 3, 3, 8)[-len(shape) :], "int8", 0.05, 3)
    bias = g.constant(np.arange(4, dtype=np.int32), scale=0.005)
    version = 10 if op == "FULLY_CONNECTED" else 7
    y = g.op(
        op,
        x,
        four_bits(g, shape, scale=0.1),
        bias,
        shape=(*g.tensors[x].shape[:-1], 4),
        scale=0.1,
        version=version,
    )
    operations, specs = sent(g.graph(y))
    assert operations == [op]
    assert NeuronOperandCode.TENSOR_QUANT4_SYMM in types_in(specs)
    unsigned = ["TENSOR_QUANT8_ASYMM", "TENSOR_INT32"]
    assert max(types_in(sent(g.graph(y), tensor_types=unsigned)[1])) <= OperandCode.MODEL


def weight_only(dtype, per_channel):
    g, shape = GraphBuilder(), (128, 256)
    scales, zero_points = RNG.uniform(0.001, 0.002, 128).astype(np.float32), RNG.integers(-7, 7, 128)
    weights = four_bits(g, shape) if dtype == "int4" else g.constant(RNG.integers(-128, 128, shape, np.int8))
    stored = (
        {"channels": Channels(scales, zero_points)} if per_channel else {"scale": 2.0**-9, "zero_point": 2}
    )
    g.tensors[weights] = g.tensors[weights]._replace(**stored)
    real = g.op("DEQUANTIZE", weights, dtype="float32", version=5)
    return g.graph(g.op("FULLY_CONNECTED", g.input((2, 256)), real, None, shape=(2, 128)))


@pytest.mark.parametrize(
    ("dtype", "per_channel", "code"),
    [
        ("int8", True, NeuronOperandCode.TENSOR_QUANT8_ASYMM_SIGNED_PER_CHANNEL),
        ("int4", True, NeuronOperandCode.TENSOR_QUANT8_ASYMM_SIGNED_PER_CHANNEL),
        ("int4", False, NeuronOperandCode.TENSOR_QUANT4_ASYMM_SIGNED),
    ],
)
def test_asymmetric_weights_stay_small(dtype, per_channel, code):
    graph = weight_only(dtype, per_channel)
    assert code in types_in(sent(graph)[1])
    assert code not in types_in(sent(graph, excluded_operations=["DEQUANTIZE"])[1])


def test_zero_points_of_channels_are_stored_and_hashed():
    (spec,) = NeuronDelegate(driver="stub").plan(write(weight_only("int8", True))).specs()
    copy = spec_io.loads(spec_io.dumps(spec))
    assert spec_io.digest(copy) == spec_io.digest(spec)
    next(operand for operand in copy.operands if operand.channels).channels.zero_points[0] += 1
    assert spec_io.digest(copy) != spec_io.digest(spec)


@pytest.mark.parametrize(
    "op", ["ADD", "MUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "AVERAGE_POOL_2D", "MEAN", "RELU"]
)
def test_int16_is_computed_without_floats(op):
    if OLD_RUNTIME and op == "DEPTHWISE_CONV_2D":
        pytest.skip("this runtime's int16 kernel disagrees with LiteRT's")

    def in_int16(d):
        d.dtype = lambda usual, rare=(): "int16" if "int16" in rare else usual[0]
        RECIPES[op](d, op)

    assert op in {code.name for code in table.SIXTEEN_BIT_OPERATIONS}
    no_floats = [
        code.name for code in OperandCode if code.name.startswith("TENSOR") and "FLOAT" not in code.name
    ]
    without_int16 = [
        code.name for code in OperandCode if code.name.startswith("TENSOR") and "16" not in code.name
    ]
    for types in (no_floats, without_int16):
        with stub_driver.use_profile(stub_driver.Profile(devices=[stub_driver.Device(tensor_types=types)])):
            summary = check_mapping(op, strategy=cases(in_int16), backend="neuron", examples=12)
        assert summary.accepted > summary.refused, summary


@pytest.mark.parametrize("per_channel", [True, False])
def test_an_export_keeps_neurons_own_types(tmp_path, per_channel):
    assert assert_same_bytes(
        write(weight_only("int4", per_channel)), tmp_path, NeuronDelegate(driver="stub")
    ).whole
