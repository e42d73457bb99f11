"""Shape rules for the layers of networks: windows, products, recurrent cells and detection."""

from __future__ import annotations

import math

from nnapi_py.spec import Shape

from ..graph.model import Node, Tensor
from .custom_options import Crop, DetectionCounts, named_options, pool_options
from .geometry import broadcast, integer, integers, output_size, transpose_bias_options
from .rules import OpTable, divide, require

RULES = OpTable()
CUSTOM_RULES = OpTable()


@RULES.on("CONV_2D DEPTHWISE_CONV_2D")
def convolution(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Shape:
    options = node.options
    batch, height, width, _ = x.shape
    filters, window_h, window_w, depth = weights.shape
    return (
        batch,
        output_size(options["padding"], height, window_h, options["stride_h"], options["dilation_h_factor"]),
        output_size(options["padding"], width, window_w, options["stride_w"], options["dilation_w_factor"]),
        filters if node.op == "CONV_2D" else depth,
    )


@RULES.on("CONV_3D")
def convolution_3d(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Shape:
    options = node.options
    sizes = [
        output_size(options["padding"], size, window, options[f"stride_{a}"], options[f"dilation_{a}_factor"])
        for a, size, window in zip("dhw", x.shape[1:-1], weights.shape[:3], strict=True)
    ]
    return (x.shape[0], *sizes, weights.shape[4])


@RULES.on("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D")
def pool(node: Node, x: Tensor) -> Shape:
    options = node.options
    batch, height, width, depth = x.shape
    return (
        batch,
        output_size(options["padding"], height, options["filter_height"], options["stride_h"]),
        output_size(options["padding"], width, options["filter_width"], options["stride_w"]),
        depth,
    )


@RULES.on("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def resize(node: Node, x: Tensor, size: Tensor) -> Shape:
    (batch, _, _, depth), (height, width) = x.shape, integers(size)
    return batch, height, width, depth


@RULES.on("FULLY_CONNECTED")
def fully_connected(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Shape:
    units, depth = weights.shape
    if node.options["keep_num_dims"]:
        require(x.shape[-1] == depth, "the input and the weights differ in depth")
        return (*x.shape[:-1], units)
    return divide(x.size, depth), units


@RULES.on("BATCH_MATMUL")
def batch_matmul(node: Node, a: Tensor, b: Tensor) -> Shape:
    rows, inner = a.shape[-2:][:: -1 if node.options["adj_x"] else 1]
    depth, columns = b.shape[-2:][:: -1 if node.options["adj_y"] else 1]
    require(inner == depth, "the inner sizes differ")
    return (*broadcast(a.shape[:-2], b.shape[:-2]), rows, columns)


@RULES.on("RNN UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(node: Node, x: Tensor, weights: Tensor, *others: Tensor) -> Shape:
    return (*x.shape[:-1], weights.shape[0])


@RULES.on("SVDF")
def svdf(node: Node, x: Tensor, features: Tensor, *others: Tensor) -> Shape:
    return x.shape[0], divide(features.shape[0], node.options["rank"])


@RULES.on("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(node: Node, *inputs: Tensor) -> Shape | list[Shape]:
    if node.options.get("kernel_type") == "BASIC":
        x, activation, weights, _, state = inputs
        return [activation.shape, state.shape, (x.shape[0], weights.shape[1]), (x.shape[0], weights.shape[0])]
    x, recurrent_to_output = inputs[0], inputs[8]
    return (*x.shape[:-1], recurrent_to_output.shape[-1])


@RULES.on("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(node: Node, *inputs: Tensor) -> list[Shape]:
    return _both_ways(node, inputs[0], inputs[1].shape[0], inputs[5].shape[0])


@RULES.on("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(node: Node, *inputs: Tensor) -> list[Shape]:
    return _both_ways(node, inputs[0], inputs[8].shape[1], inputs[25].shape[1])


def _both_ways(node: Node, x: Tensor, forward: int, backward: int) -> list[Shape]:
    widths = [forward + backward] if node.options["merge_outputs"] else [forward, backward]
    return [(*x.shape[:-1], width) for width in widths]


@RULES.on("LSH_PROJECTION")
def lsh_projection(node: Node, seeds: Tensor, *others: Tensor) -> Shape:
    return (seeds.shape[0] if node.options["type"] == "SPARSE" else seeds.size,)


@RULES.on("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def non_max_suppression(
    node: Node, boxes: Tensor, scores: Tensor, most: Tensor, *others: Tensor
) -> list[Shape]:
    selected: Shape = (integer(most),)
    return [selected, ()] if node.op.endswith("V4") else [selected, selected, ()]


@CUSTOM_RULES.on("TFLite_Detection_PostProcess")
def detection(node: Node, *inputs: Tensor) -> list[Shape]:
    count = math.prod(named_options(DetectionCounts, node.custom_options))
    return [(1, count, 4), (1, count), (1, count), (1,)]


@CUSTOM_RULES.on("Convolution2DTransposeBias")
def transpose_bias(node: Node, x: Tensor, weights: Tensor, bias: Tensor) -> Shape:
    scheme, stride_w, stride_h = transpose_bias_options(node.custom_options or b"")
    sizes = []
    for size, window, stride in zip(x.shape[1:-1], weights.shape[1:-1], (stride_h, stride_w), strict=True):
        cropped = max(0, window - (size - 1) % stride - 1) if scheme == "SAME" else 0
        sizes.append(stride * (size - 1) + window - cropped)
    return (x.shape[0], *sizes, weights.shape[0])


@CUSTOM_RULES.on("MaxPoolingWithArgmax2D")
def pool_with_argmax(node: Node, x: Tensor) -> list[Shape]:
    scheme, strides, window, _ = pool_options(node.custom_options)
    sizes = (output_size(scheme, *axis) for axis in zip(x.shape[1:-1], window, strides, strict=True))
    return [(x.shape[0], *sizes, x.shape[-1])] * 2


@CUSTOM_RULES.on("MaxUnpooling2D")
def unpool(node: Node, x: Tensor, indexes: Tensor) -> Shape:
    (batch, height, width, depth), window = x.shape, pool_options(node.custom_options).window
    return batch, height * window[0], width * window[1], depth


@CUSTOM_RULES.on("Resampler TransformLandmarks")
def moved_values(node: Node, x: Tensor, movement: Tensor) -> Shape:
    return x.shape


@CUSTOM_RULES.on("TransformTensorBilinear")
def crop(node: Node, image: Tensor, matrix: Tensor) -> Shape:
    batch, _, _, depth = image.shape
    return (batch, *named_options(Crop, node.custom_options), depth)


@CUSTOM_RULES.on("Landmarks2TransformMatrix")
def transform_matrix(node: Node, landmarks: Tensor) -> Shape:
    return 1, 4, 4
