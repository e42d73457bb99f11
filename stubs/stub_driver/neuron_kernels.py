"""Kernels for the operations that only Neuron has, or that it computes differently."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from neuron_py import table
from neuron_py.codes import NeuronOp
from nnapi_py.codes import Op
from nnapi_py.spec import Array

from .kernels import KERNELS, Kernel
from .kernels.registry import Site

_erf = np.vectorize(math.erf, otypes=[np.float32])


def gelu(x: Array, approximate: int) -> Array:
    if approximate:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + _erf(x / math.sqrt(2)))


def rms_normalization(x: Array, gamma: Array, beta: Array, epsilon: float) -> Array:
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + epsilon) * gamma + beta


def unpack(x: Array, axis: int) -> list[Array]:
    return [np.atleast_1d(part) for part in np.moveaxis(x, axis, 0)]


def mirror_pad(x: Array, paddings: Array, mode: int) -> Array:
    return np.pad(x, paddings, "reflect" if mode == table.MIRROR_MODES["REFLECT"] else "symmetric")


def detect(scores: Array, boxes: Array, anchors: Array, site: Site) -> list[Array]:
    """What TFLite's kernel gives, with zeros in the rows that it leaves unused."""
    settings, scores = site.settings, scores[0, :, 1:]
    codes = boxes[0, :, :4].astype(np.float64) / [settings[f"scale_{axis}"] for axis in "yxhw"]
    centres = (codes[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    reaches = (0.5 * np.exp(codes[:, 2:]) * anchors[:, 2:]).astype(np.float32)
    corners = np.concatenate([centres - reaches, centres + reaches], 1)
    most, each = settings["max_detections"], settings["max_classes"]

    def kept(values: Array, limit: int) -> list[int]:
        left = [
            row for row in np.argsort(-values, kind="stable") if values[row] >= settings["score_threshold"]
        ]
        rows: list[int] = []
        while left and len(rows) < limit:
            rows.append(left.pop(0))
            overlaps = _overlaps(corners[left], corners[rows[-1]])
            left = [row for row, overlap in zip(left, overlaps) if not overlap > settings["iou_threshold"]]
        return rows

    if settings["regular"]:
        limit = min(most, settings["max_per_class"])
        found = [(row, label) for label, values in enumerate(scores.T) for row in kept(values, limit)]
        placed = dict(enumerate(sorted(found, key=lambda pair: -scores[pair])[:most]))
        count = len(placed)
    else:
        labels = np.argsort(-scores, 1, kind="stable")[:, :each]
        rows = kept(np.take_along_axis(scores, labels[:, :1], 1)[:, 0], most)
        placed = {
            i * each + j: (row, label) for i, row in enumerate(rows) for j, label in enumerate(labels[row])
        }
        count = len(rows)
    best_scores, best_boxes, classes = (np.zeros(output.shape, np.float32) for output in site.outputs[:3])
    for place, (row, label) in placed.items():
        best_scores[0, place], best_boxes[0, place] = scores[row, label], corners[row]
        classes[0, place] = label + settings["background_in_label"]
    return [best_scores, best_boxes, classes, np.array([count], np.float32)]


def _overlaps(boxes: Array, box: Array) -> Array:
    """Intersection over union. It is NaN for two boxes with no area."""
    sides = np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])
    shared = sides.clip(0).prod(1)
    return shared / ((boxes[:, 2:] - boxes[:, :2]).prod(1) + (box[2:] - box[:2]).prod() - shared)


NEURON_KERNELS: dict[Any, Any] = {
    table.DETECTION: detect,
    table.MIRROR_PAD: Kernel(mirror_pad, stored=True),
    table.REVERSE: Kernel(lambda x, axes: np.flip(x, axes.tolist()), stored=True),
    table.UNPACK: Kernel(unpack, stored=True),
    Op.MEAN: replace(KERNELS[Op.MEAN], quantized=None),  # on real values, as it may rescale
    NeuronOp.GELU_V2: Kernel(gelu, elementwise=True),
    table.REQUANTIZE: KERNELS[Op.QUANTIZE],
    table.RMS_NORMALIZATION: rms_normalization,
    table.RSQRT: KERNELS[Op.RSQRT],
    table.SQUARED_DIFFERENCE: lambda a, b: np.square(a - b),
}
