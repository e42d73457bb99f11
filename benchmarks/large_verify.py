"""The time and memory of `nnapi verify` on a model with large results: python -m benchmarks.large_verify

The model has the layers and sizes of Whisper-tiny's encoder for 1,500 frames, with random int8 weights and
float activations. One invocation's results take over a gigabyte.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from delegate_core.graph import GraphBuilder

FRAMES, WIDTH, HEADS, LAYERS, MELS = 1500, 384, 6, 4, 80


class Encoder:
    def __init__(self) -> None:
        self.b, self._rng = GraphBuilder(), np.random.default_rng(0)

    def model(self) -> bytes:
        b = self.b
        x = self._convolution(b.input((1, 1, 2 * FRAMES, MELS)), MELS, 1)
        x = self._reshape(self._convolution(x, WIDTH, 2), 1, FRAMES, WIDTH)
        x = b.op("ADD", x, self._floats(1, FRAMES, WIDTH))
        for _ in range(LAYERS):
            x = b.op("ADD", x, self._attention(self._norm(x)))
            hidden = b.op("GELU", self._dense(self._norm(x), WIDTH, 4 * WIDTH))
            x = b.op("ADD", x, self._dense(hidden, 4 * WIDTH, WIDTH))
        return b.write(self._norm(x))

    def _floats(self, *shape: int) -> np.ndarray:
        return self._rng.uniform(-0.1, 0.1, shape).astype(np.float32)

    def _weights(self, *shape: int) -> int:
        return self.b.constant(
            self._rng.integers(-127, 128, shape), "int8", 0.014 / np.sqrt(np.prod(shape[1:]))
        )

    def _reshape(self, x: int, *shape: int) -> int:
        return self.b.op("RESHAPE", x, np.int32(shape), shape=shape)

    def _convolution(self, x: int, channels: int, stride: int) -> int:
        weights, shape = self._weights(WIDTH, 1, 3, channels), (1, 1, 2 * FRAMES // stride, WIDTH)
        options = {"stride_w": stride, "stride_h": 1, "padding": "SAME"}
        return self.b.op(
            "GELU", self.b.op("CONV_2D", x, weights, self._floats(WIDTH), shape=shape, **options)
        )

    def _dense(self, x: int, inputs: int, units: int) -> int:
        arguments = x, self._weights(units, inputs), self._floats(units)
        return self.b.op("FULLY_CONNECTED", *arguments, shape=(1, FRAMES, units), keep_num_dims=True)

    def _norm(self, x: int) -> int:
        b = self.b

        def mean(values: int) -> int:
            return b.op("MEAN", values, np.int32([2]), shape=(1, FRAMES, 1), keep_dims=True)

        centred = b.op("SUB", x, mean(x))
        scale = b.op("RSQRT", b.op("ADD", mean(b.op("MUL", centred, centred)), np.float32([1e-5])))
        return b.op(
            "ADD", b.op("MUL", b.op("MUL", centred, scale), 1 + self._floats(WIDTH)), self._floats(WIDTH)
        )

    def _attention(self, x: int) -> int:
        b, depth, swap = self.b, WIDTH // HEADS, np.int32([0, 2, 1, 3])
        split = (self._reshape(self._dense(x, WIDTH, WIDTH), 1, FRAMES, HEADS, depth) for _ in range(3))
        queries, keys, values = (
            b.op("TRANSPOSE", each, swap, shape=(1, HEADS, FRAMES, depth)) for each in split
        )
        scores = b.op("BATCH_MATMUL", queries, keys, adj_y=True, shape=(1, HEADS, FRAMES, FRAMES))
        shares = b.op("SOFTMAX", b.op("MUL", scores, np.float32([depth**-0.5])), beta=1.0)
        mixed = b.op("BATCH_MATMUL", shares, values, shape=(1, HEADS, FRAMES, depth))
        joined = self._reshape(
            b.op("TRANSPOSE", mixed, swap, shape=(1, FRAMES, HEADS, depth)), 1, FRAMES, WIDTH
        )
        return self._dense(joined, WIDTH, WIDTH)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "encoder.tflite")
        path.write_bytes(Encoder().model())
        start = time.perf_counter()
        child = subprocess.Popen([sys.executable, "-m", "delegate_core", "verify", path, "--driver", "stub"])
        _, _, usage = os.wait4(child.pid, 0)
        print(
            f"{path.stat().st_size / 1e6:.1f} MB file: {time.perf_counter() - start:.1f} s, "
            f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
            f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB in the largest process"
        )


if __name__ == "__main__":
    main()
