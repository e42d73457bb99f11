"""Volumes, detections, and MediaPipe's custom ops, with numpy functions for those that TFLite lacks."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from nnapi_py.spec import Array

from ...graph.model import Tensor
from .draft import OLD_RUNTIME, Draft, recipe
from .weights import CLAMPS, floats

#: TfLitePadding, and the bounds of each TfLiteFusedActivation.
_SAME, _VALID = 1, 2
_BOUNDS = (-np.inf, np.inf), (0, np.inf), (-1, 1), (0, 6)


@recipe("CONV_3D")
def conv_3d(d: Draft, op: str) -> None:
    x = d.source(["float32"], (5, 5))
    options: dict[str, Any] = {
        "padding": d.pick("SAME", "VALID"),
        "fused_activation_function": d.pick(*CLAMPS),
    }
    same, dilates, window, result = options["padding"] == "SAME", d.chance(30), [], []
    for name, size in zip("dhw", x.shape[1:4]):
        stride = options[f"stride_{name}"] = d.pick(1, 1, 2, 3)
        dilation = options[f"dilation_{name}_factor"] = d.integer(1, 2) if dilates else 1
        window.append(d.integer(1, 4 if same else (size - 1) // dilation + 1))
        result.append((size - (1 if same else (window[-1] - 1) * dilation + 1)) // stride + 1)
    filters = d.integer(1, 3)
    inputs = [x, floats(d, (*window, x.shape[4], filters), 0.5, 90), *[floats(d, (filters,))][: d.pick(1, 0)]]
    d.node(op, inputs, d.like(x, (x.shape[0], *result, filters)), **options)


@recipe("TFLite_Detection_PostProcess")
def detection(d: Draft, op: str) -> None:
    """Scores take few values, so many are equal, and the boxes overlap. Some have no area.

    In regular suppression, tflite-runtime 2.14 orders equal scores of two classes otherwise than LiteRT does.
    """
    count, classes, most = d.integer(1, 14), d.integer(1, 4), d.integer(1, 6)
    options = {
        "num_classes": classes,
        "max_detections": most,
        "max_classes_per_detection": 2 if d.chance(4) else 1,
        "nms_score_threshold": d.pick(0.0, 0.25, 0.75, 1.0),
        "nms_iou_threshold": d.pick(0.4375, 0.125, 0.75, 1.0),
        "use_regular_nms": d.chance(40) and not (OLD_RUNTIME and classes > 1),
        "detections_per_class": d.pick(100, 1, 2),
        **dict(
            zip(
                ("y_scale", "x_scale", "h_scale", "w_scale"),
                d.pick((10.0, 10.0, 5.0, 5.0), (4.0, 8.0, 2.0, 3.0)),
            )
        ),
    }
    quantized = d.chance(50)

    def stored(shape: Sequence[int], scale: float, zero_point: int, steps: Any, constant: int = 0) -> Tensor:
        if quantized:
            return d.feed(Tensor("uint8", tuple(shape), scale, zero_point), lambda: steps(shape), constant)
        return d.feed(Tensor("float32", tuple(shape)), lambda: (steps(shape) - zero_point) * scale, constant)

    def anchors(shape: Sequence[int]) -> Array:
        return d.rng.integers(80, 160, shape) * (d.rng.random(shape) < 0.95)

    inputs = [
        stored((1, count, d.pick(4, 4, 6)), 2.0**-6, 128, lambda shape: d.rng.integers(0, 256, shape)),
        stored(
            (1, count, classes + d.pick(1, 0)), 2.0**-8, 0, lambda shape: d.rng.integers(0, 8, shape) * 32
        ),
        stored((count, 4), 2.0**-8, 0, anchors, 90),
    ]
    rows = most * int(options["max_classes_per_detection"])
    outputs = [Tensor("float32", shape) for shape in ((1, rows, 4), (1, rows), (1, rows), (1,))]
    d.node(op, inputs, *outputs, custom_options=bytes(flexbuffers.Dumps(options)))


def pool_with_argmax(x: Array, *, custom_options: bytes) -> tuple[Array, Array]:
    """MediaPipe's MaxPoolingWithArgmax2D."""
    padding, stride_w, stride_h, window_w, window_h, activation = struct.unpack_from("<6i", custom_options)
    sizes, strides, window = (
        np.array(x.shape[1:3]),
        np.array([stride_h, stride_w]),
        np.array([window_h, window_w]),
    )
    counts = (sizes - (1 if padding == _SAME else window)) // strides + 1
    margins = np.maximum((counts - 1) * strides + window - sizes, 0) // 2
    largest = np.full((x.shape[0], *counts, x.shape[3]), np.finfo(np.float32).min)
    indexes = np.zeros_like(largest)
    for place in np.ndindex(*counts):
        for index, offset in enumerate(np.ndindex(*window)):
            source = place * strides - margins + offset
            if (source >= 0).all() and (source < sizes).all():
                values, target = x[:, source[0], source[1]], (slice(None), *place)
                better = values > largest[target]
                largest[target][better], indexes[target][better] = values[better], index
    return np.clip(largest, *_BOUNDS[activation]), indexes + np.float32(0.1)


def unpool(x: Array, indexes: Array, *, custom_options: bytes) -> Array:
    """MediaPipe's MaxUnpooling2D, where the windows tile the result."""
    _, _, _, window_w, window_h = struct.unpack_from("<5i", custom_options)
    y = np.zeros((x.shape[0], x.shape[1] * window_h, x.shape[2] * window_w, x.shape[3]), x.dtype)
    for batch, row, column, channel in np.ndindex(x.shape):
        down, across = divmod(int(indexes[batch, row, column, channel]), window_w)
        y[batch, row * window_h + down, column * window_w + across, channel] = x[batch, row, column, channel]
    return y


def _pool_options(padding: int, strides: Sequence[int], window: Sequence[int], activation: int = 0) -> bytes:
    return struct.pack("<6i16x", padding, *strides[::-1], *window[::-1], activation)


@recipe("MaxPoolingWithArgmax2D")
def mediapipe_pool(d: Draft, op: str) -> None:
    x, padding = d.source(["float32"], (4, 4)), d.pick(_SAME, _VALID)
    window = [d.integer(1, 3 if padding == _SAME else min(size, 3)) for size in x.shape[1:3]]
    strides = [d.integer(1, 3) for _ in window] if d.chance(40) else window
    options = _pool_options(padding, strides, window, d.pick(0, 0, 1, 2, 3))
    shape = pool_with_argmax(np.zeros(x.shape, np.float32), custom_options=options)[0].shape
    d.reference = pool_with_argmax
    d.node(op, [x], d.like(x, shape), d.like(x, shape), custom_options=options)


@recipe("MaxUnpooling2D")
def mediapipe_unpool(d: Draft, op: str) -> None:
    x, (height, width) = d.source(["float32"], (4, 4)), (d.pick(2, 1, 3), d.pick(2, 1, 3))
    indexes = d.feed(d.like(x), lambda: d.rng.integers(0, height * width, x.shape) + 0.1)
    y = d.like(x, (x.shape[0], x.shape[1] * height, x.shape[2] * width, x.shape[3]))
    d.reference = unpool
    d.node(
        op,
        [x, indexes],
        y,
        custom_options=_pool_options(d.pick(_SAME, _VALID), (height, width), (height, width)),
    )


def _bilinear(image: Array, x: float, y: float) -> Array:
    """A sample of one image, which is zero beyond its edges."""
    total = np.zeros(image.shape[2])
    for row in (int(np.floor(y)), int(np.floor(y)) + 1):
        for column in (int(np.floor(x)), int(np.floor(x)) + 1):
            if 0 <= row < image.shape[0] and 0 <= column < image.shape[1]:
                total += (1 - abs(y - row)) * (1 - abs(x - column)) * image[row, column].astype(np.float64)
    return total


def resample(images: Array, points: Array) -> Array:
    """MediaPipe's Resampler."""
    result = np.zeros(images.shape)
    for place in np.ndindex(images.shape[:3]):
        x, y = points[place].tolist()
        if -1 < x < images.shape[2] and -1 < y < images.shape[1]:
            result[place] = _bilinear(images[place[0]], x, y)
    return result


def transform_image(image: Array, matrix: Array, *, output_height: int, output_width: int) -> Array:
    """Version 2 of MediaPipe's TransformTensorBilinear."""
    result = np.zeros((1, output_height, output_width, image.shape[3]))
    for row, column in np.ndindex(output_height, output_width):
        x, y = matrix[0, :2][:, [0, 1, 3]] @ [column + 0.5, row + 0.5, 1] - 0.5
        if 0 <= x <= image.shape[2] - 1 and 0 <= y <= image.shape[1] - 1:
            result[0, row, column] = _bilinear(image[0], x, y)
    return result


def transform_landmarks(landmarks: Array, matrix: Array) -> Array:
    """Version 2 of MediaPipe's TransformLandmarks."""
    moved = landmarks[..., :2] @ matrix[0, :2, :2].T + matrix[0, :2, 3]
    return np.concatenate([moved, landmarks[..., 2:]], -1)


def crop_around_landmarks(landmarks: Array, *, custom_options: bytes) -> Array:
    """Version 2 of MediaPipe's Landmarks2TransformMatrix. Points are complex numbers here."""
    options = flexbuffers.Loads(custom_options)
    points = landmarks[0, :, 0].astype(np.float64) + 1j * landmarks[0, :, 1]
    angle = np.angle(points[options["right_rotation_idx"]] - points[options["left_rotation_idx"]])
    turn = np.exp(1j * (options["target_rotation_radians"] - angle))
    turned = points[options["subset_idxs"]] * turn
    low, high = (complex(end(turned.real), end(turned.imag)) for end in (np.min, np.max))
    across = (high - low).real * options["scale_x"] / options["output_width"] / turn
    down = 1j * (high - low).imag * options["scale_y"] / options["output_height"] / turn
    origin = (low + high) / 2 / turn - (
        across * options["output_width"] + down * options["output_height"]
    ) / 2
    matrix = np.eye(4)
    matrix[0], matrix[1] = (part([across, down, 0, origin]) for part in (np.real, np.imag))
    return matrix[None]


def _eighths(d: Draft, shape: Sequence[int], low: int, high: int) -> Tensor:
    """Coordinates that float32 computes exactly with, so that a point on an edge stays on it."""
    return d.feed(Tensor("float32", tuple(shape)), lambda: d.rng.integers(8 * low, 8 * high + 1, shape) / 8)


@recipe("Resampler")
def mediapipe_resampler(d: Draft, op: str) -> None:
    image = d.source(["float32"], (4, 4))
    d.reference = resample
    d.node(op, [image, _eighths(d, (*image.shape[:3], 2), -2, 5)], d.like(image), custom_options=b"")


@recipe("TransformTensorBilinear")
def mediapipe_transform_image(d: Draft, op: str) -> None:
    image = d.fill(Tensor("float32", (1, d.integer(1, 8), d.integer(1, 8), d.integer(1, 3))))
    options = {"output_height": d.integer(1, 5), "output_width": d.integer(1, 5)}
    y = d.like(image, (1, *options.values(), image.shape[3]))
    d.reference = transform_image
    d.node(op, [image, _eighths(d, (1, 4, 4), -1, 2)], y, custom_options=bytes(flexbuffers.Dumps(options)))


@recipe("TransformLandmarks")
def mediapipe_transform_landmarks(d: Draft, op: str) -> None:
    landmarks = d.fill(Tensor("float32", (1, d.integer(1, 6), d.pick(2, 3))))
    d.reference = transform_landmarks
    d.node(op, [landmarks, d.fill(Tensor("float32", (1, 4, 4)))], d.like(landmarks), custom_options=b"")


@recipe("Landmarks2TransformMatrix")
def mediapipe_crop(d: Draft, op: str) -> None:
    count = d.integer(2, 9)
    options = {
        "subset_idxs": array("i", [d.integer(0, count - 1) for _ in range(d.integer(1, 6))]),
        "left_rotation_idx": d.integer(0, count - 1),
        "right_rotation_idx": count - 1 - d.integer(0, count - 1),
        "target_rotation_radians": d.pick(0.0, 0.5, -1.5),
        "output_height": d.integer(1, 16),
        "output_width": d.integer(1, 16),
        "scale_x": d.pick(1.5, 1.0),
        "scale_y": d.pick(1.5, 2.0),
    }
    landmarks, matrix = _eighths(d, (1, count, 3), -6, 6), Tensor("float32", (1, 4, 4))
    d.reference = crop_around_landmarks
    d.node(op, [landmarks], matrix, custom_options=bytes(flexbuffers.Dumps(options)))
