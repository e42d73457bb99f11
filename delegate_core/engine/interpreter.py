"""The TFLite interpreter in which a session runs a signature that is not delegated whole."""

from __future__ import annotations

from collections.abc import Callable, Iterable, MutableMapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nnapi_py.spec import Array

from ..framework import Context, SimpleDelegate
from ..graph import ModelFile
from ..graph.node_checks import check_cpu_nodes
from ..mapping.fragment import Slot
from ..runtimes import MissingRuntimeError, installed_runtimes, make_interpreter
from .executable import Executable
from .kernel import Kernel

T = TypeVar("T")

_PRODUCTS = {"FULLY_CONNECTED", "BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"}


class _PlannedDelegate(SimpleDelegate):
    """Claims the nodes that an executable has planned. Being the session's own, it has only its errors."""

    def __init__(self, executable: Executable, name: str) -> None:
        self.executable, self.name = executable, name

    def select_nodes(self, context: Context) -> Iterable[int]:
        context.shared[Executable] = self.executable
        return self.executable.claimed(context.index)

    def create_kernel(self) -> Kernel:
        return Kernel()


class SessionInterpreter:
    """Every entry of the executable must have been planned. Its plans are used as they are.

    Arrays are copied in and out, since an interpreter refuses to run while views of its tensors exist. That
    goes for recurrent state too, which TFLite would clear at each resize.
    """

    def __init__(self, file: ModelFile, executable: Executable, name: str, kernels: str) -> None:
        if not installed_runtimes():
            raise MissingRuntimeError(
                "some nodes need TFLite's CPU kernels, which come with: pip install 'nnapi-py[litert]'"
                + executable.report.reasons()
            )
        for plan in executable.plans.values():
            check_cpu_nodes(plan.subgraph, plan.refusals)
        self._subgraphs, self._delegate = file.graph.subgraphs, _PlannedDelegate(executable, name)
        make = partial(make_interpreter, file.source, kernels=kernels, delegates=[self._delegate])
        self._call = partial(raising_own_error, self._delegate)
        self._interpreter = self._call(make)
        # Only the wrapper underneath takes a subgraph's index. A signature runner would reallocate each call.
        self._wrapper: Any = self._interpreter._interpreter

    def prepare(self, index: int, arrays: MutableMapping[Slot, Array]) -> Callable[[], None]:
        """Allocate a subgraph for the shapes of `arrays`, and return what runs it on them."""
        subgraph, wrapper = self._subgraphs[index], self._wrapper
        for i in subgraph.inputs:
            self._call(
                partial(wrapper.ResizeInputTensor, i, np.array(arrays[i].shape, np.int32), False, index)
            )
        self._call(partial(wrapper.AllocateTensors, index))
        recurrent = [i for i in arrays if isinstance(i, int) and subgraph.tensors[i].variable]
        inputs, outputs = {*subgraph.inputs, *recurrent}, {*subgraph.outputs, *recurrent}

        def run() -> None:
            for i in inputs:
                wrapper.SetTensor(i, _settable(arrays[i]), index)
            wrapper.Invoke(index)
            for i in outputs:
                value = wrapper.GetTensor(i, index)
                if value.shape == arrays[i].shape:
                    arrays[i][...] = value
                else:
                    arrays[i] = value

        return partial(self._call, run)


def raising_own_error(delegate: SimpleDelegate, step: Callable[[], T]) -> T:
    """Call an interpreter, and raise its delegate's own exception in place of TFLite's text about it."""
    try:
        return step()
    finally:
        if (error := delegate.take_error()) is not None:
            raise error from None


def kernel_sets(executable: Executable) -> list[str]:
    """The sets of TFLite's kernels to try for the nodes that stay on the CPU, best first.

    XNNPACK is many times faster for some products, and has some custom ops. But it fails on some valid
    models, misreads attention composites, and leaves decoded weights unwritten where they are an output.
    """
    left = [
        (plan.subgraph, plan.subgraph.nodes[node])
        for plan in executable.plans.values()
        for node in plan.refusals
    ]
    if any(node.custom_options is not None for _, node in left):
        return ["xnnpack"]
    is_risky = executable.planner.variables.reason or any(
        "attention" in (node.options.get("name") or "")
        or any(subgraph.tensors[i].data is not None for i in set(node.outputs).intersection(subgraph.outputs))
        for subgraph, node in left
    )
    is_worth_it = any(node.op in _PRODUCTS for _, node in left)
    return ["xnnpack", "optimised"] if is_worth_it and not is_risky else ["optimised"]


def _settable(array: Array) -> Array:
    """TFLite takes the raw bytes of a scalar string's array, which for an object would be its address."""
    if array.ndim or not array.dtype.hasobject:
        return array
    text = array.item()
    data = text.encode() if isinstance(text, str) else text
    return np.ndarray((), f"S{len(data)}", data + b"\0")
