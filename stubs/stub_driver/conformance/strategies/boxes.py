"""Recipes for regions and detections. No score ties, and no overlap is near a threshold."""

from __future__ import annotations

import math

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import Array, Shape
from nnapi_py.table.ops.detection import Suppression

from .draft import Draft, recipe
from .images import in_layout

#: Boxes are about 10 pixels wide, in cells this far apart. Two overlap by over a half, or not at all.
_CELL = 16
_OVERLAP = 0.3125


def _boxes(op: Draft, count: int) -> Array:
    """Boxes of which each two share a cell, and differ."""
    cells, shifts = np.divmod(op.rng.permutation(count), 2)
    corners = np.stack([8 + _CELL * cells + shifts, 8 + op.rng.integers(2, size=count)], axis=-1)
    return np.concatenate([corners, corners + np.array([10, 11])], axis=-1)


def _scores(op: Draft, shape: Shape) -> Array:
    """Different multiples of 1/64, all above 1/8."""
    return (op.rng.choice(96, math.prod(shape), replace=False).reshape(shape) + 9) / 64


def _deltas(op: Draft, shape: Shape) -> Array:
    return op.rng.integers(-2, 3, shape) / 32


def _batches(op: Draft, batches: int, regions: int) -> None:
    op.data("batches", np.sort(op.rng.integers(batches, size=regions)))


@recipe(Op.ROI_ALIGN, Op.ROI_POOLING)
def regions(op: Draft) -> None:
    """Corners are on whole pixels, and bins and samples divide them into binary fractions."""
    batches, height, width = op.unusual(2, 5), 1 + op.unusual(5, 8, 16), 1 + op.unusual(5, 8, 16)
    x = op.tensor("x", in_layout(op, batches, height, width, op.size(3, height * width, most=300)), -1, 1)
    count, strides = op.unusual(3, 9, 17, 33), (op.pick((1.0, 2.0)), op.pick((1.0, 4.0)))
    corners = np.sort(op.rng.integers((width, height), size=(count, 2, 2)), axis=1)
    op.data("rois", (corners * strides).reshape(count, 4))
    _batches(op, batches, count)
    op.set(stride_w=strides[0], stride_h=strides[1], height=op.pick((1, 2, 4)), width=op.pick((1, 2, 4)))
    op.set(samples_h=op.pick((1, 2, 0)), samples_w=op.pick((1, 2, 0)))
    op.output_like["y"] = x.operand._replace(
        scale=x.operand.scale * (op.number(1, 2) if "samples_h" in op else 1)
    )


@recipe(Op.AXIS_ALIGNED_BBOX_TRANSFORM)
def box_transform(op: Draft) -> None:
    count, batches = op.unusual(4, 9, 33, 70), op.number(1, 2)
    op.data("rois", _boxes(op, count))
    op.data("deltas", _deltas(op, (count, 4 * op.number(1, 2))) * 4, scale=1 / 64)
    _batches(op, batches, count)
    op.data("image_sizes", op.rng.integers(14, 40, (batches, 2)))


@recipe(Op.HEATMAP_MAX_KEYPOINT)
def heatmap(op: Draft) -> None:
    """Each heatmap is a dome, so its peak is well defined."""
    count, size, keypoints = op.unusual(2, 9), op.number(2, 4), op.unusual(3, 17, 33)
    peaks = op.rng.integers(size, size=(2, count, 1, 1, keypoints)) + op.rng.choice(
        [-0.25, 0, 0.25], (2, 1, 1, 1, 1)
    )
    rows, columns = np.indices((size, size, 1))[:2]
    domes = 2 - ((rows - peaks[0]) ** 2 + (columns - peaks[1]) ** 2) / 2
    op.data("x", domes.transpose(0, 3, 1, 2) if op.setting("nchw") else domes, scale=1 / 16)
    op.data("boxes", _boxes(op, count))


@recipe(Op.BOX_WITH_NMS_LIMIT)
def suppression(op: Draft) -> None:
    """Only hard suppression has a limit, since two lowered scores may come close."""
    count, classes = op.unusual(5, 9, 17, 30), op.number(2, 3)
    scores = _scores(op, (count, classes))
    op.data("scores", scores, scale=1 / 64)
    op.data("rois", np.concatenate([_boxes(op, count) for _ in range(classes)], axis=1))
    _batches(op, op.number(1, 2), count)
    op.set(score_threshold=_threshold(op, scores[:, 1:]), iou_threshold=_OVERLAP, sigma=op.pick((1.0, 0.5)))
    if op.setting("kernel") == Suppression.HARD:
        op.set(max_detections=op.pick((-1, 1, 3)), nms_score_threshold=1 / 128)


def _threshold(op: Draft, scores: Array) -> float:
    """Between two scores, and below the best."""
    return op.pick((0.0, float(scores.flat[0]) - 1 / 128))


@recipe(Op.GENERATE_PROPOSALS)
def proposals(op: Draft) -> None:
    batches, height, width, anchors = op.number(1, 2), op.number(1, 3), op.number(1, 3), op.number(1, 2)
    op.data("scores", _scores(op, in_layout(op, batches, height, width, anchors)), scale=1 / 64)
    op.data("deltas", _deltas(op, in_layout(op, batches, height, width, anchors * 4)), scale=1 / 64)
    op.data("anchors", _boxes(op, anchors))
    op.data("image_sizes", np.full((batches, 2), (height * _CELL + 2, width * 2 * _CELL)))
    op.set(stride_h=_CELL, stride_w=2 * _CELL, iou_threshold=_OVERLAP, min_size=op.pick((0.0, 2.0)))
    op.set(pre_nms_limit=op.pick((-1, 2, 5)), post_nms_limit=op.pick((-1, 1, 3)))


@recipe(Op.DETECTION_POSTPROCESSING)
def postprocessing(op: Draft) -> None:
    batches, count, classes = op.number(1, 2), op.unusual(5, 9, 12), op.number(2, 4)
    scores, boxes = _scores(op, (batches, count, classes)), _boxes(op, count)
    op.data("scores", scores)
    op.data("deltas", _deltas(op, (batches, count, op.pick((4, 6)))))
    op.data("anchors", np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]) / _CELL)
    op.set(**{f"scale_{side}": op.pick((1.0, 4.0)) for side in "yxhw"})
    op.set(max_detections=op.number(1, 4), max_detections_per_class=op.number(1, 2))
    op.set(max_classes_per_detection=op.number(1, classes - 1))
    op.set(score_threshold=_threshold(op, scores[..., 1:]), iou_threshold=_OVERLAP)
