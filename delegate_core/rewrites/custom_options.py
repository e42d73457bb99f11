"""The options of well-known custom ops, for shape rules and mappings. Damaged ones raise `ValueError`."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple, TypeVar, get_type_hints

from ..graph.option_table import ACTIVATION, PADDING

T = TypeVar("T", bound=tuple[Any, ...])


class Pool(NamedTuple):
    """MediaPipe's MaxPoolingWithArgmax2D and MaxUnpooling2D. Pairs are the height and then the width."""

    padding: str
    strides: tuple[int, int]
    window: tuple[int, int]
    activation: str


class Detection(NamedTuple):
    """TFLite_Detection_PostProcess."""

    num_classes: int
    max_detections: int
    max_classes_per_detection: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    use_regular_nms: bool = False
    detections_per_class: int = 100


class DetectionCounts(NamedTuple):
    """The part of `Detection` that decides the shapes of the outputs."""

    max_detections: int
    max_classes_per_detection: int


class Crop(NamedTuple):
    """MediaPipe's TransformTensorBilinear."""

    output_height: int
    output_width: int


class Region(NamedTuple):
    """Version 2 of MediaPipe's Landmarks2TransformMatrix."""

    subset_idxs: list  # type: ignore[type-arg]
    left_rotation_idx: int
    right_rotation_idx: int
    target_rotation_radians: float
    output_height: int
    output_width: int
    scale_x: float
    scale_y: float


def pool_options(data: bytes | None) -> Pool:
    """The options of a pool, which are stored as the C struct TfLitePoolParams."""
    try:
        padding, *sizes, activation = struct.unpack_from("<I4iI", data or b"")
        scheme = PADDING.c_names[padding]
        if scheme and min(sizes) > 0:
            return Pool(scheme, (sizes[1], sizes[0]), (sizes[3], sizes[2]), ACTIVATION.names[activation])
    except (struct.error, IndexError):
        pass
    raise ValueError("the custom options are not a padding, two strides, a window and an activation")


def named_options(kind: type[T], data: bytes | None) -> T:
    """The entries of a FlexBuffers map that are fields of `kind`. Kernels ignore any others."""
    from flatbuffers import flexbuffers  # slow to import, and few models need it

    try:
        given = dict(flexbuffers.Loads(data))
    except Exception:  # the decoder has no error type of its own
        raise ValueError("the custom options are damaged") from None
    fields = {}
    for name, wanted in get_type_hints(kind).items():
        value = given.get(name, getattr(kind, "_field_defaults", {}).get(name))
        if not isinstance(value, (int, wanted) if wanted in (bool, float) else wanted):
            raise ValueError(f"the custom option {name} is {value!r}, and must be of type {wanted.__name__}")
        fields[name] = wanted(value)
    return kind(**fields)
