"""CONV_3D, detection and MediaPipe's custom ops, beyond the search that every mapping gets."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

import stub_driver
from delegate_core import NeuronDelegate, NnapiDelegate, Session
from delegate_core.graph import GraphBuilder, read
from delegate_core.runtimes import installed_runtimes, make_interpreter
from delegate_core.testing import Case, check_agreement, check_mapping
from delegate_core.testing.strategies import vision
from delegate_core.testing.strategies.draft import OLD_RUNTIME
from support.engine import both_backends, in_interpreter
from support.shared import shared

DETECTION = "TFLite_Detection_PostProcess"
OPTIONS = {"num_classes": 2, "max_detections": 4, "max_classes_per_detection": 1, "nms_score_threshold": 0.25}
OPTIONS |= {"nms_iou_threshold": 0.5, "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
#: Boxes 0 and 1 are nearly the same. The others lie apart.
ANCHORS = np.float32([[0.5, 0.5, 1, 1], [0.5, 0.6, 1, 1], [3, 3, 1, 1], [6, 6, 1, 1], [9, 9, 1, 1]])


def detector(custom_options=None, **changes):
    g = GraphBuilder()
    outputs = [g.tensor(()) for _ in range(4)]
    options = bytes(flexbuffers.Dumps(OPTIONS | changes)) if custom_options is None else custom_options
    g.node(DETECTION, [g.input((1, 5, 4)), g.input((1, 5, 2)), ANCHORS], outputs, custom_options=options)
    return g, outputs


@both_backends
@pytest.mark.parametrize("regular", [False, True])
def test_equal_scores_keep_their_order_and_unused_rows_are_zero(kind, regular):
    if regular and OLD_RUNTIME:
        pytest.skip("this runtime orders equal scores of two classes otherwise than LiteRT")
    g, outputs = detector(use_regular_nms=regular)
    scores = np.float32([[[0.5, 0], [0.5, 0], [0.25, 0], [np.nan, 0.2], [0, 0.5]]])
    inputs, delegate = (np.zeros((1, 5, 4), np.float32), scores), kind(driver="stub")
    assert check_agreement(Case(g.graph(*outputs), (inputs,)), delegate, interpreter=True).fully_delegated
    ((boxes, classes, best, count),) = in_interpreter(g.write(*outputs), delegate, [inputs])
    assert boxes[0, :, 0].tolist() == [0, 8.5, 2.5, 0]
    assert (classes.tolist(), best.tolist(), count.tolist()) == ([[0, 1, 0, 0]], [[0.5, 0.5, 0.25, 0]], [3])


@pytest.mark.parametrize(
    ("changes", "options", "words"),
    [
        ({"max_classes_per_detection": 2}, {}, "order of equal scores"),
        ({"max_detections": 100}, {}, "100 rounds"),
        ({"nms_iou_threshold": 0.0}, {}, "out of range"),
        ({"num_classes": 7}, {}, "not boxes of 7 classes"),
        ({"y_scale": "ten"}, {}, "y_scale is 'ten'"),
        ({"custom_options": b"\xff"}, {}, "damaged"),
        ({}, {"allow_fp16": True}, "in float16"),
    ],
)
def test_a_detection_that_might_differ_is_refused(changes, options, words):
    g, outputs = detector(**changes)
    (node,) = NnapiDelegate(driver="stub", **options).plan(g.write(*outputs)).report.nodes
    assert words in node.refusal.reason


@pytest.mark.parametrize(("kind", "profile"), [(NnapiDelegate, "armnn"), (NeuronDelegate, "default")])
def test_the_head_of_ssd_mobilenet_agrees(kind, profile):
    graph = read(shared("models", "ssd_mobilenet_v1_uint8.tflite"))
    main = graph.subgraphs[0]
    head = main._replace(nodes=main.nodes[-1:], inputs=main.nodes[-1].inputs[:2])
    rng = np.random.default_rng(0)
    inputs = tuple(rng.integers(150, 230, main.tensors[index].shape, np.uint8) for index in head.inputs)
    with stub_driver.use_profile(profile):
        report = check_agreement(Case(graph._replace(subgraphs=(head,)), (inputs,)), kind(driver="stub"))
    assert report.fully_delegated


@pytest.mark.parametrize(
    "op",
    [
        "CONV_3D",
        "MaxPoolingWithArgmax2D",
        "MaxUnpooling2D",
        "Resampler",
        "TransformTensorBilinear",
        "TransformLandmarks",
        "Landmarks2TransformMatrix",
    ],
)
def test_it_needs_only_operations_of_arm_nn(op):
    with stub_driver.use_profile("armnn"):
        assert check_mapping(op, examples=12).accepted == 12


@pytest.mark.skipif("litert" not in installed_runtimes(), reason="only LiteRT's XNNPACK has the custom ops")
@pytest.mark.parametrize("window", [(2, 2), (2, 3)])
def test_a_pool_and_its_inverse_match_xnnpack(window):
    """XNNPACK stores indexes in its own way, so only the pair can be compared."""
    same, options = (struct.pack("<6i16x", padding, *window[::-1], *window[::-1], 0) for padding in (1, 2))
    g = GraphBuilder()
    pooled = [g.tensor((1, 6 // window[0], 6 // window[1], 3)) for _ in range(2)]
    g.node("MaxPoolingWithArgmax2D", [g.input((1, 6, 6, 3))], pooled, custom_options=same)
    model = g.write(g.op("MaxUnpooling2D", *pooled, shape=(1, 6, 6, 3), custom_options=options))
    x = np.random.default_rng(0).standard_normal((1, 6, 6, 3), np.float32)
    interpreter = make_interpreter(model, kernels="xnnpack")
    interpreter.allocate_tensors()
    interpreter.set_tensor(g.inputs[0], x)
    interpreter.invoke()
    expected = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    with Session(model, NnapiDelegate(driver="stub")) as session:
        np.testing.assert_array_equal(session.run(x)[0], expected)
    reference = vision.unpool(*vision.pool_with_argmax(x, custom_options=options), custom_options=options)
    np.testing.assert_array_equal(reference, expected)


def test_points_that_are_not_finite_sample_zeros():
    g = GraphBuilder()
    model = g.write(g.op("Resampler", g.input((1, 1, 4, 1)), g.input((1, 1, 4, 2)), custom_options=b""))
    points = np.float32([[[[np.nan, 0], [0, np.inf], [-np.inf, 0], [0.5, 0]]]])
    with Session(model, NnapiDelegate(driver="stub")) as session:
        assert session.run(np.float32([2, 4, 8, 16]).reshape(1, 1, 4, 1), points)[0].ravel().tolist() == [
            0,
            0,
            0,
            3,
        ]


@pytest.mark.parametrize("op", ["MaxPoolingWithArgmax2D", "MaxUnpooling2D", "Landmarks2TransformMatrix"])
@pytest.mark.parametrize("options", [b"", b"\xff" * 40, bytes(40)])
def test_damaged_options_refuse_the_node(op, options):
    g = GraphBuilder()
    crops = op.startswith("Landmarks")
    x = g.input((1, 2, 3) if crops else (1, 2, 2, 1))
    outputs = [g.tensor((1, 4, 4)) for _ in range(1 + ("Argmax" in op))]
    g.node(op, [x] * (1 + ("Unpool" in op)), outputs, custom_options=options, version=1 + crops)
    (node,) = NnapiDelegate(driver="stub").plan(g.write(*outputs)).report.nodes
    assert "custom option" in node.refusal.reason
