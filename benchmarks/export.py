"""What exported C costs, on the null driver: getting ready, invoking, and building."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from delegate_core import export
from delegate_core.graph import GraphBuilder
from delegate_core.runtimes import interpreter_module

from .measure import Bench, Row, cost_row, duration, fastest, once, python, ready, verdict
from .start_up import ready_time

#: What an invocation through TFLite's C++ NNAPI delegate costs beyond its copies. No wheel has that delegate.
_CPP_INVOCATION = 0.8e-6
_LARGE_MODEL = 2500

_FIRST_READY = """
import sys, time
from delegate_core.runtimes import interpreter_module, make_interpreter
load = interpreter_module().load_delegate
start = time.perf_counter()
make_interpreter(sys.argv[1], delegates=[load(sys.argv[2], {"driver": sys.argv[3]})]).allocate_tensors()
print(time.perf_counter() - start)
"""


def _built(bench: Bench, name: str) -> Path:
    folder = export(bench.model(name), bench.scratch / name, bench.delegate()).folder
    subprocess.run(["make", "-s", "-C", folder], check=True)
    return folder


def _loader(bench: Bench, folder: Path) -> Callable[[], Any]:
    """What loads an export's delegate. If that claims nothing, the interpreter raises."""
    options = {"driver": str(bench.null_driver), "require_delegation": "true"}
    return partial(interpreter_module().load_delegate, str(folder / "delegate.so"), options)


def _ready_rows(bench: Bench, name: str, most: float) -> Iterator[Row]:
    path, folder = bench.model(name), _built(bench, name)
    load, library = _loader(bench, folder), folder / "delegate.so"
    plain, ours = [], []
    for _ in range(200):
        plain += [ready_time(path, None) for _ in range(5)]
        ours += [ready_time(path, load) for _ in range(5)]
    yield cost_row(f"Interpreter ready with delegate.so, {name}", min(ours), "no delegate", min(plain), most)
    first = min(float(python("-c", _FIRST_READY, path, library, bench.null_driver)) for _ in range(10))
    yield Row(f"The first in a process, {name}", duration(first))


def _invocation_row(bench: Bench, name: str) -> Row:
    interpreter = ready(bench.model(name), _loader(bench, _built(bench, name))())
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    for details in inputs:  # untouched pages would all read as one page of zeros
        interpreter.tensor(details["index"])()[...] = 1
    sizes = [interpreter.get_tensor(details["index"]).nbytes for details in inputs + outputs]
    pairs = [(np.ones(size, np.uint8).data, np.ones(size, np.uint8).data) for size in sizes]
    empty = [(to[:0], source[:0]) for to, source in pairs]

    def copier(copies: list[tuple[memoryview, memoryview]]) -> Callable[[], None]:
        def copy() -> None:
            for to, source in copies:
                to[:] = source

        return copy

    ours, full, loop = fastest(interpreter.invoke, copier(pairs), copier(empty), number=200, rounds=100)
    what = f"`Interpreter.invoke()` with delegate.so, {name}"
    return cost_row(what, ours, "0.8 µs and one copy", _CPP_INVOCATION + max(full - loop, 0), 1)


def _library_row(bench: Bench, name: str) -> Row:
    command = [_built(bench, name) / "main", "--driver", bench.null_driver, "--runs", "100000"]
    printed = (subprocess.run(command, check=True, capture_output=True, text=True).stdout for _ in range(5))
    ours = min(float(re.findall(r"invoke: (\S+) us", text)[0]) for text in printed) / 1e6
    return Row(f"`model_invoke`, {name}", duration(ours), target=verdict("at most 1 µs", ours <= 1e-6))


def _build_row(bench: Bench) -> Row:
    b, rng = GraphBuilder(), np.random.default_rng(0)
    x = b.input((1, 16))
    for _ in range(_LARGE_MODEL // 2):
        weights, bias = rng.standard_normal((16, 16), np.float32), rng.standard_normal(16, np.float32)
        x = b.op("TANH", b.op("FULLY_CONNECTED", x, weights, bias, shape=(1, 16)))
    model, folder = b.write(x), bench.scratch / "large"
    seconds = once(lambda: export(model, folder, bench.delegate()))
    seconds += once(lambda: subprocess.run(["make", "-s", "-C", folder], check=True))
    what = f"Export and `make`, {_LARGE_MODEL:,} nodes"
    return Row(what, duration(seconds), target=verdict("under 30 s", seconds < 30))


def rows(bench: Bench) -> Iterator[Row]:
    yield from _ready_rows(bench, "mobilenet_v2_int8", 1.3)
    yield from _ready_rows(bench, "blazeface_full_sparse", 5)
    for name in ("tiny_autoencoder_int8", "mobilenet_v2_uint8", "deeplabv3_257_f32"):
        yield _invocation_row(bench, name)
    yield _library_row(bench, "deeplabv3_257_f32")
    yield _build_row(bench)
