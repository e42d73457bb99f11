"""TFLite_Detection_PostProcess: decoding boxes, and non-maximum suppression.

NNAPI's DETECTION_POSTPROCESSING leaves open the order of equal scores, which 8-bit scores often have. So the
suppression is written out, a round for each detection: take the best score left, and strike out the boxes
that overlap its box. A score that is struck out becomes the lowest float.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnapi_py.codes import Activation, Op

from ...graph.model import Tensor
from ...rewrites.custom_options import Detection, named_options
from ..builder import Builder
from ..lowering import moves
from ..lowering.formulas import cast, floats, gate
from ..lowering.lookup import require_small, take
from ..lowering.masks import compare, select
from ..lowering.quantization import FLOAT, INT, dequantize
from ..lowering.terms import Term
from ..refusal import Kind, Unsupported, or_refuse
from ..registry import Mappings

mappings = Mappings(builtin=False)

#: Each round takes about 25 operations. With more rounds than this, the CPU is the better place.
_MAX_ROUNDS = 32
#: Added to a union of areas, so that two empty boxes overlap by 0.
_TINY = 1e-37


class _Boxes(NamedTuple):
    """Decoded boxes, one to a column."""

    #: The lower corners negated, above the upper ones, so that one MINIMUM gives an intersection.
    corners: Term
    areas: Term
    #: Whether no coordinate or area can be infinite or NaN.
    finite: bool


def checked_options(b: Builder, codes: Tensor, scores: Tensor, anchors: Tensor, data: bytes) -> Detection:
    """The node's options. It refuses a node that TFLite's kernel rejects, or leaves the result of open."""
    options = or_refuse(named_options, Detection, data)
    count, classes = anchors.size // 4, options.num_classes
    if (
        (codes.rank, codes.shape[:2], anchors.shape) != (3, (1, count), (count, 4))
        or codes.shape[2] < 4
        or scores.shape not in ((1, count, classes), (1, count, classes + 1))
        or len(b.outputs) != 4
    ):
        shapes = ", ".join(str(list(x.shape)) for x in (codes, scores, anchors))
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_SIZE, f"{shapes} are not boxes of {classes} classes")
    if {codes.dtype, scores.dtype} - {"float32", "uint8"} or anchors.dtype != codes.dtype:
        raise Unsupported(Kind.UNSUPPORTED_INPUT_TYPE, "TFLite takes only float32 and uint8 detections")
    if options.max_classes_per_detection != 1:
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_VALUE,
            "with several classes for each detection, TFLite leaves the order of equal scores open",
        )
    scales = options.y_scale, options.x_scale, options.h_scale, options.w_scale
    least = min(classes, options.max_detections, options.detections_per_class, *scales)
    if not (least > 0 and 0 < options.nms_iou_threshold <= 1 and abs(options.nms_score_threshold) < 1e30):
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, f"an option is out of range in {options}")
    if b.mapper.target.relaxed:
        raise Unsupported(
            Kind.UNSUPPORTED_OPERATOR_VARIANT, "in float16, other boxes would be chosen", "allow_fp16=False"
        )
    return options


@mappings.maps("TFLite_Detection_PostProcess")
def detect(
    b: Builder, codes: Tensor, scores: Tensor, anchors: Tensor, *, custom_options: bytes
) -> list[Tensor]:
    """Up to 32 detections, of one class each. Unused rows are zero; TFLite may leave them unwritten."""
    options = checked_options(b, codes, scores, anchors, custom_options)
    require_small(options.max_detections, "rounds of suppression", _MAX_ROUNDS)
    boxes, threshold = _decoded(b, codes, anchors, options), options.nms_score_threshold
    scores = moves.part(b, b.reshape(scores, scores.shape[1:]), 1, -options.num_classes, None)
    if scores.dtype == "float32":  # strike out NaN
        passing = compare(b, Op.GREATER_EQUAL, scores, floats(b, [threshold]).tensor)
        scores = select(b, passing, scores, floats(b, [-np.inf]).tensor)
    suppress = _suppress_in_each_class if options.use_regular_nms else _suppress_across_classes
    rows, labels, best = suppress(b, boxes, scores, options)

    used = gate(best - threshold).relu1().relu()
    spare = anchors.shape[0]  # the column of zeros
    rows = cast((rows - spare) * used + spare, INT)
    corners = moves.pad(b, boxes.corners.tensor, [(0, 0), (0, 1)], moves.stored_zero(b, FLOAT))
    chosen = moves.permute(b, take(b, corners, rows.tensor, 1), [1, 0])
    return [
        (Term(b, chosen) * floats(b, [-1, -1, 1, 1])).tensor,
        (labels * used).tensor,
        (best.combine(Op.MAXIMUM, threshold) * used).tensor,
        b.op(Op.REDUCE_SUM, used.tensor, [0], True),
    ]


def _decoded(b: Builder, codes: Tensor, anchors: Tensor, options: Detection) -> _Boxes:
    def halves(x: Tensor) -> list[Term]:
        columns = moves.permute(b, dequantize(b, moves.part(b, b.reshape(x, x.shape[-2:]), 1, 0, 4)), [1, 0])
        return _halves(Term(b, columns))

    (offset, growth), (middle, size) = halves(codes), halves(anchors)
    centre = offset / floats(b, [[options.y_scale], [options.x_scale]]) * size + middle
    reach = (growth / floats(b, [[options.h_scale], [options.w_scale]])).apply(Op.EXP) * size * 0.5
    corners = Term(b, moves.concatenate(b, [(reach - centre).tensor, (centre + reach).tensor], 0))
    smallest = min(options.y_scale, options.x_scale, options.h_scale, options.w_scale)
    finite = codes.dtype == "uint8" and 255 * codes.scale / smallest < 30 and anchors.scale < 10
    return _Boxes(corners, _areas(corners), finite)


def _suppress_across_classes(b: Builder, boxes: _Boxes, scores: Tensor, options: Detection) -> list[Term]:
    """The row, class and score of each detection, where a box counts only in its best class."""
    left = Term(b, dequantize(b, b.op(Op.REDUCE_MAX, scores, [1], False)))
    rows, best = [], []
    for remaining in reversed(range(options.max_detections)):
        rows.append(_best(left, 0))
        best.append(_at(left, rows[-1], 0))
        if remaining:
            left = left.combine(Op.MINIMUM, _survivors(boxes, rows[-1], options.nms_iou_threshold))
    chosen = _joined(rows)
    labels = _best(_at(Term(b, scores), cast(chosen, INT), 0), 1)
    return [chosen, cast(labels, FLOAT), _joined(best)]


def _suppress_in_each_class(b: Builder, boxes: _Boxes, scores: Tensor, options: Detection) -> list[Term]:
    """The same, where a box strikes out others only in one class. In a tie, the lower class wins."""
    left = Term(b, moves.permute(b, dequantize(b, scores), [1, 0]))
    classes = floats(b, np.arange(options.num_classes)[:, None])
    room = floats(b, np.full(classes.tensor.shape, options.detections_per_class - 0.5))
    rows, labels, best = [], [], []
    for remaining in reversed(range(options.max_detections)):
        labels.append(_best(Term(b, b.op(Op.REDUCE_MAX, left.tensor, [1], False)), 0))
        of_class = Term(b, b.reshape(_at(left, labels[-1], 0).tensor, scores.shape[:1]))
        rows.append(_best(of_class, 0))
        best.append(_at(of_class, rows[-1], 0))
        if remaining:
            distance = (classes - cast(labels[-1], FLOAT)).apply(Op.ABS)
            survivors = _survivors(boxes, rows[-1], options.nms_iou_threshold)
            left = left.combine(Op.MINIMUM, survivors.combine(Op.MAXIMUM, gate(distance - 0.5)))
            if options.detections_per_class < options.max_detections:
                room = room - (1 - distance).relu()
                left = left.combine(Op.MINIMUM, gate(room))
    return [_joined(rows), _joined(labels), _joined(best)]


def _survivors(boxes: _Boxes, row: Term, threshold: float) -> Term:
    """A `gate` that is shut for the box in `row`, and for those that overlap it by over `threshold`."""
    b = row.b
    shared = _areas(boxes.corners.combine(Op.MINIMUM, _at(boxes.corners, row, 1)))
    union = boxes.areas + _at(boxes.areas, row, 0) - shared + _TINY
    margin = threshold - shared / union
    if not boxes.finite:  # an overlap of NaN strikes nothing out
        negative = compare(b, Op.LESS, margin.tensor, moves.stored_zero(b, FLOAT))
        margin = Term(b, select(b, negative, margin.tensor, moves.stored_zero(b, FLOAT)))
    distance = (floats(b, np.arange(margin.tensor.size)) - cast(row, FLOAT)).apply(Op.ABS)
    return gate(margin.combine(Op.MINIMUM, distance - 0.5))


def _areas(corners: Term) -> Term:
    negated_lows, highs = _halves(corners)
    heights, widths = _halves(highs.combine(Op.ADD, negated_lows, Activation.RELU))
    return Term(corners.b, corners.b.reshape((heights * widths).tensor, corners.tensor.shape[1:]))


def _best(scores: Term, axis: int) -> Term:
    return Term(scores.b, scores.b.op(Op.ARGMAX, scores.tensor, axis))


def _at(x: Term, indexes: Term, axis: int) -> Term:
    return Term(x.b, take(x.b, x.tensor, indexes.tensor, axis))


def _halves(x: Term) -> list[Term]:
    return [Term(x.b, half) for half in moves.split(x.b, x.tensor, 0, [x.tensor.shape[0] // 2] * 2)]


def _joined(parts: list[Term]) -> Term:
    """The parts as one vector of floats."""
    tensors = [(cast(part, FLOAT) if part.is_integer else part).tensor for part in parts]
    return Term(parts[0].b, moves.concatenate(parts[0].b, tensors, 0))
