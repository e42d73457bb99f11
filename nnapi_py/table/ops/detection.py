"""Operations that choose among detected boxes."""

from __future__ import annotations

import enum

from ...codes import Op
from ...spec import Shape
from ..call import Call
from ..definition import Definition
from ..parameters import BOOL, I8, I32, INT, MAIN, REAL, SYMM16, U8, Signature, scalar, tensor
from ..violation import Kind
from .common import NCHW, NOT_NEGATIVE, POSITIVE, expect_shape, floats, in_layout, nhwc, reals
from .regions import BATCHES, coordinates, expect_ordered


class Suppression(enum.IntEnum):
    """How an overlapping box's score is lowered."""

    HARD = 0
    LINEAR = 1
    GAUSSIAN = 2


def _expect_classes(call: Call) -> None:
    if call.scores.shape[-1] < 2:
        text = f"has the shape {list(call.scores.shape)}; it needs a class beside the background"
        raise call.broken("scores", Kind.SHAPE, text)


def suppressed(call: Call) -> list[Shape]:
    """`scores` is [regions, classes] and `rois` [regions, classes * 4]. The data decides the rest."""
    regions, classes = call.scores.shape
    _expect_classes(call)
    expect_shape(call, "rois", (regions, classes * 4), "to match scores")
    expect_shape(call, "batches", (regions,), "to have one element for each region")
    expect_ordered(call, "rois")
    return [(0,), (0, 4), (0,), (0,)]


def proposed(call: Call) -> list[Shape]:
    """`scores` has a channel, and `deltas` four, for each anchor. The data decides how many are kept."""
    batches, height, width, anchors = nhwc(call, "scores")
    expect_shape(call, "deltas", in_layout(call, batches, height, width, anchors * 4), "to match scores")
    expect_shape(call, "anchors", (anchors, 4), "to match scores")
    expect_shape(call, "image_sizes", (batches, 2), "to match scores")
    expect_ordered(call, "anchors")
    return [(0,), (0, 4), (0,)]


def postprocessed(call: Call) -> list[Shape]:
    """`scores` is [batches, anchors, classes], where class 0 is the background.

    `deltas` is [batches, anchors, 4 or more], as dy, dx, dh, dw. `anchors` is [anchors, 4], as centre y,
    centre x, height, width. The outputs have N rows for each batch: N is `max_detections`, times
    `max_classes_per_detection` unless `regular_nms` is set. `scores_out` is [batches, N]. `boxes` is
    [batches, N, 4], as y1, x1, y2, x2. `classes` is [batches, N], and numbers the first real class 1 with
    `background_in_label`, or else 0. `counts` is [batches], and says how many of the rows are valid.
    """
    batches, anchors, _ = call.scores.shape
    _expect_classes(call)
    length = call.deltas.shape[2]
    expect_shape(call, "deltas", (batches, anchors, 4 if length < 4 else length), "to match scores")
    expect_shape(call, "anchors", (anchors, 4), "to match scores")
    regular = call.known("regular_nms")
    name = "max_detections_per_class" if regular else "max_classes_per_detection"
    if (limit := call.known(name)) < 1:
        raise call.broken(
            name, Kind.VALUE, f"is {limit}; it must be above 0 when regular_nms is {bool(regular)}"
        )
    count = call.known("max_detections") * (1 if regular else limit)
    return [(batches, count), (batches, count, 4), (batches, count), (batches,)]


_KEPT_SCORES = tensor("scores_out", quantization="scores")
_NMS_LIMIT = Signature(
    (
        tensor("scores", rank=2),
        coordinates("rois", 2),
        BATCHES,
        scalar("score_threshold", REAL, 0.0),
        scalar("max_detections", INT, -1),
        scalar("kernel", INT, Suppression.HARD, choices=Suppression),
        scalar("iou_threshold", REAL),
        scalar("sigma", REAL, 1.0),
        scalar("nms_score_threshold", REAL, 0.0),
    ),
    (_KEPT_SCORES, coordinates("rois_out"), tensor("classes", I32), tensor("batches_out", I32)),
)
_PROPOSALS = Signature(
    (
        tensor("scores", rank=4),
        tensor("deltas", rank=4),
        tensor("anchors", {U8: SYMM16, I8: SYMM16, None: MAIN}, rank=2, quantization={SYMM16: (0.125, 0)}),
        coordinates("image_sizes", 2),
        *(scalar(name, REAL, 1.0) for name in ("stride_h", "stride_w")),
        *(scalar(name, INT, -1) for name in ("pre_nms_limit", "post_nms_limit")),
        scalar("iou_threshold", REAL),
        scalar("min_size", REAL, 0.0),
        NCHW,
    ),
    (_KEPT_SCORES, coordinates("rois"), tensor("batches", I32)),
)
_POSTPROCESSING = Signature(
    (
        tensor("scores", rank=3),
        tensor("deltas", rank=3),
        tensor("anchors", rank=2),
        *(scalar(f"scale_{side}", REAL, bounds=POSITIVE) for side in "yxhw"),
        scalar("regular_nms", BOOL, False),
        scalar("max_detections", bounds=POSITIVE),
        *(scalar(name, INT, 1) for name in ("max_classes_per_detection", "max_detections_per_class")),
        *(scalar(name, REAL, bounds=NOT_NEGATIVE) for name in ("score_threshold", "iou_threshold")),
        scalar("background_in_label", BOOL, False),
    ),
    (tensor("scores_out"), tensor("boxes"), tensor("classes", I32), tensor("counts", I32)),
)

DEFINITIONS = [
    Definition(
        Op.BOX_WITH_NMS_LIMIT,
        [_NMS_LIMIT],
        reals(3),
        suppressed,
        takes_empty=True,
        summary="The best boxes of each class, after non-maximum suppression",
    ),
    Definition(
        Op.GENERATE_PROPOSALS,
        [_PROPOSALS],
        reals(3),
        proposed,
        summary="Regions proposed from anchors, deltas and scores",
    ),
    Definition(
        Op.DETECTION_POSTPROCESSING,
        [_POSTPROCESSING],
        floats(3),
        postprocessed,
        summary="A single-shot detector's boxes, decoded and suppressed",
    ),
]
