"""An int8 convolution with a scale for each channel. Usage: python quantized_convolution.py [DRIVER]"""

import sys

import numpy as np

import nnapi_py

rng = np.random.default_rng(0)
image = rng.uniform(-1, 1, (1, 8, 8, 3))
weights = rng.normal(0, 0.2, (4, 3, 3, 3))  # output channels, height, width, input channels
bias = rng.normal(0, 0.2, 4)

input_scale, output_scale = 1 / 127, 4 / 127
weight_scales = np.abs(weights).max(axis=(1, 2, 3)) / 127
quantized_weights = nnapi_py.quantize(weights, nnapi_py.tensor_type(weights.shape, np.int8, weight_scales))
quantized_bias = np.round(bias / (input_scale * weight_scales))

with nnapi_py.load(*sys.argv[1:]) as runtime, runtime.model() as model:
    y = model.ops.conv_2d(
        model.input(image.shape, np.int8, input_scale),
        model.constant(quantized_weights, np.int8, weight_scales),
        model.constant(quantized_bias, np.int32),  # beside per-channel weights, its scale is implied
        padding="valid",
        scale=output_scale,
    )
    model.finish(y)
    with model.compile() as compilation:
        (result,) = compilation.run(nnapi_py.quantize(image, compilation.inputs[0]))

windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), axis=(1, 2))
expected = np.einsum("nhwcij,oijc->nhwo", windows, weights) + bias
steps = np.abs(result - expected / output_scale).max()
assert steps < 1.5
print(f"{y}: at most {steps:.2f} quantisation steps from the float result")
