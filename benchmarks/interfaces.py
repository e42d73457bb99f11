"""The other functions and commands, each on a small and a large model. These have no peer and no target."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import nnapi_py
from delegate_core import NeuronDelegate, NnapiDelegate, Session, export
from delegate_core.agreement import random_inputs
from delegate_core.graph import GraphBuilder, read, write

from .measure import Bench, Row, duration, fastest, once, python

_MODELS = "tiny_kws_dscnn_hybrid", "movenet_lightning_int8"


def _functions(bench: Bench, path: Path) -> dict[str, Callable[[], object]]:
    graph, session = read(path), Session(path, bench.delegate())
    (inputs,) = random_inputs(graph, invocations=1)
    cache, saved = bench.scratch / "cache", bench.scratch / f"{path.stem}.spec"
    (spec,) = bench.delegate().plan(path).specs()
    spec.save(saved)
    remote = NnapiDelegate(driver=bench.null_driver, remote="local")
    return {
        "`read`": partial(read, path),
        "`write`": partial(write, graph),
        "`Session(...)`, null driver": lambda: Session(path, bench.delegate()),
        "`Session.run`, null driver": partial(session.run, *inputs),
        "`Session.submit` and wait, null driver": lambda: session.submit(*inputs).result(),
        "`Session(...)`, Neuron stub": lambda: Session(path, NeuronDelegate(driver="stub")),
        "`Session(...)`, NNAPI stub, warm cache": lambda: Session(
            path, NnapiDelegate(driver="stub", cache_dir=cache)
        ),
        "`Session(...)`, null driver in an agent": lambda: Session(path, remote),
        "`delegate.plan`, null driver": lambda: bench.delegate().plan(path),
        "`export`, null driver": lambda: export(path, bench.scratch / path.stem, bench.delegate()),
        "`spec.save`": partial(spec.save, saved),
        "`ModelSpec.load`": partial(nnapi_py.ModelSpec.load, saved),
        "`str(spec)`": partial(str, spec),
    }


def _scripting(bench: Bench, size: int) -> dict[str, Callable[[], object]]:
    """What works on arrays and tensors, with `size` elements."""
    runtime, values = nnapi_py.load(bench.null_driver), np.ones((size // 16, 16), np.float32)
    stored_as = runtime.model().input(values.shape, np.int8, scale=0.5)

    def build() -> None:
        model = runtime.model()
        x = model.input(values.shape)
        model.finish(model.gelu(model.layer_norm(x * values) @ np.eye(16) + 1)[:, ::2])

    b = GraphBuilder()
    session = Session(b.write(b.op("NEG", b.input(values.shape))), bench.delegate())
    session.feed_back({0: 0})
    return {
        "`quantize`": partial(nnapi_py.quantize, values, stored_as),
        "`dequantize`": partial(nnapi_py.dequantize, values.astype(np.int8), stored_as),
        "A model from operators, `layer_norm` and `gelu`": build,
        "`Session.invoke` with `feed_back`": session.invoke,
    }


def rows(bench: Bench) -> Iterator[Row]:
    small, large = map(bench.model, _MODELS)

    def row(what: str, times: list[float]) -> Row:
        return Row(f"{what}, {large.stem}", duration(times[1]), f"{small.stem}, {duration(times[0])}")

    on_small, on_large = _functions(bench, small), _functions(bench, large)
    for what in on_small:
        yield row(what, fastest(on_small[what], on_large[what], rounds=5))
    few, many = _scripting(bench, 16), _scripting(bench, 2**20)
    for what in few:
        times = fastest(few[what], many[what], rounds=5)
        yield Row(f"{what}, 2^20 elements", duration(times[1]), f"16 elements, {duration(times[0])}")
    commands: dict[str, list[object]] = {
        **{command: [] for command in ("run", "explain", "verify", "bench")},
        **{command: ["--output", bench.scratch / command] for command in ("tune", "export")},
        "conform": ["--model"],
    }
    for command, flags in commands.items():
        nnapi = partial(python, "-m", "delegate_core", command, "--driver", "stub", *flags)
        yield row(f"`nnapi {command}`", [once(partial(nnapi, path)) for path in (small, large)])
    for command in ("--help", "doctor", "doctor --driver stub --capabilities", "stub path"):
        yield Row(
            f"`nnapi {command}`", duration(once(partial(python, "-m", "delegate_core", *command.split())))
        )
