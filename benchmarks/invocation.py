"""What one invocation costs, on the null driver."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import nnapi_py
from delegate_core import Context, Session, SimpleDelegate, SimpleDelegateKernel

from .measure import Bench, Row, cost_row, duration, fastest, ready, verdict


class EmptyKernel(SimpleDelegateKernel):
    def eval(self, context: Context) -> None:
        pass


class EmptyDelegate(SimpleDelegate):
    """Takes every node and does nothing: the least that a Python delegate can cost."""

    def is_node_supported(self, node: Any, context: Context) -> bool:
        return True

    def create_kernel(self) -> EmptyKernel:
        return EmptyKernel()


def _pytorch_add(x: np.ndarray[Any, Any]) -> Callable[[], object]:
    """One ADD through PyTorch's NNAPI module, which finds the loaded null driver by its soname."""
    import torch
    from torch.backends._nnapi.prepare import convert_model_to_nnapi

    class Add(torch.nn.Module):
        def forward(self, a, b):  # type: ignore[no-untyped-def]
            return a + b

    tensors = [torch.from_numpy(x), torch.from_numpy(x.copy())]
    module = convert_model_to_nnapi(torch.jit.trace(Add().eval(), tuple(tensors)), tensors)
    return partial(module, *tensors)


def _run_row(bench: Bench) -> Row:
    what, target = "`compilation.run`, ADD of 16 floats", "3x faster"
    x = np.ones(16, np.float32)
    model = nnapi_py.load(bench.null_driver).model()
    model.finish(model.ops.add(model.input((16,)), model.input((16,))))
    run = partial(model.compile().run, x, x)
    if importlib.util.find_spec("torch") is None:
        return Row(what, duration(*fastest(run, number=20_000)), "PyTorch is not installed", "", target)
    ours, theirs = fastest(run, _pytorch_add(x), number=20_000)
    beside = f"PyTorch's NNAPI module, {duration(theirs)}"
    return Row(
        what, duration(ours), beside, f"{theirs / ours:.1f}x faster", verdict(target, theirs >= 3 * ours)
    )


def _filled(interpreter: Any) -> Any:
    """Untouched pages would all read as one page of zeros, which is always in the cache."""
    for details in interpreter.get_input_details():
        interpreter.tensor(details["index"])()[...] = 1
    return interpreter


def _budget(empty: Any, interpreter: Any, session: Session) -> Callable[[], None]:
    """Three empty invocations, and the C++ delegate's copies between an interpreter and shared memory."""
    inputs, outputs = (
        [interpreter.tensor(details["index"])() for details in side]
        for side in (interpreter.get_input_details(), interpreter.get_output_details())
    )
    pairs = *zip(session.inputs, inputs), *zip(outputs, session.outputs)
    copies, invoke = [[array.data.cast("B") for array in pair] for pair in pairs], empty.invoke

    def spend() -> None:
        invoke()
        invoke()
        invoke()
        for destination, source in copies:
            destination[:] = source

    return spend


def rows(bench: Bench) -> Iterator[Row]:
    yield _run_row(bench)
    for name in ("tiny_autoencoder_int8", "mobilenet_v2_uint8", "deeplabv3_257_f32"):
        path = bench.model(name)
        session, empty = Session(path, bench.delegate()), ready(path, EmptyDelegate())
        ours, floor = fastest(session.invoke, empty.invoke, number=20_000)
        yield cost_row(f"`Session.invoke()`, {name}", ours, "empty Python delegate", floor, 1.5)

        interpreter = _filled(ready(path, bench.delegate()))
        budget = _budget(empty, _filled(ready(path, EmptyDelegate())), session)
        ours, most = fastest(interpreter.invoke, budget, number=200, rounds=100)
        yield cost_row(f"`Interpreter.invoke()`, {name}", ours, "3 empty invocations and one copy", most, 1)
