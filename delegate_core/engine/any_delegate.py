"""Runs a model on any `SimpleDelegate`, and reports where its nodes ran, as a `Session` does for our two."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from nnapi_py.spec import Array

from ..framework import Context, SimpleDelegate, SimpleDelegateKernel
from ..framework.partition import partition_nodes
from ..graph import ModelFile, Subgraph
from ..graph.model_file import Source
from ..mapping.refusal import Kind, Refusal
from ..runtimes import make_interpreter
from .delegates import DriverDelegate
from .interpreter import raising_own_error
from .plan import PartitionPlan
from .report import NodeReport, Report, SubgraphReport
from .session import Session


def open_session(model: Source | ModelFile, delegate: SimpleDelegate) -> Session | InterpreterSession:
    """A model's primary subgraph, ready to run on any delegate."""
    return (
        Session(model, delegate)
        if isinstance(delegate, DriverDelegate)
        else InterpreterSession(model, delegate)
    )


def allows_fp16(delegate: SimpleDelegate) -> bool:
    """Whether a delegate has been allowed to compute float32 in float16."""
    return isinstance(delegate, DriverDelegate) and delegate.options.allow_fp16


class InterpreterSession:
    """A stock interpreter with a delegate. The backend in its `report` is the delegate's name.

    reported_as: the index that the primary subgraph has in the report, if it is a copy of that one.
    """

    def __init__(self, model: Source | ModelFile, delegate: SimpleDelegate, reported_as: int = 0) -> None:
        self._reported_as = reported_as
        self._file = model if isinstance(model, ModelFile) else ModelFile(model)
        self._main, self._delegate = self._file.graph.subgraphs[0], delegate
        self.reset_state()

    def reset_state(self) -> None:
        """Start again with a new interpreter."""
        self._observer = _Observer(self._delegate, self._file.graph.subgraphs, self._reported_as)
        self.report, self._call = self._observer.report, partial(raising_own_error, self._observer)
        self._interpreter = self._call(
            lambda: make_interpreter(self._file.source, delegates=[self._observer])
        )
        self._call(self._interpreter.allocate_tensors)
        self._shapes = [self._main.tensors[index].shape for index in self._main.inputs]

    def run(self, *inputs: Array) -> list[Array]:
        """The outputs for some inputs, which may have new shapes."""
        if (shapes := [array.shape for array in inputs]) != self._shapes:
            for index, shape in zip(self._main.inputs, shapes, strict=True):
                self._interpreter.resize_tensor_input(index, shape)
            self._call(self._interpreter.allocate_tensors)
            self._shapes = shapes
        for index, array in zip(self._main.inputs, inputs):
            self._interpreter.set_tensor(index, array)
        self.invoke()
        return [np.asarray(self._interpreter.get_tensor(index)) for index in self._main.outputs]

    def invoke(self) -> None:
        """Run again on the inputs of the latest `run`."""
        self._call(self._interpreter.invoke)

    def __enter__(self) -> InterpreterSession:
        return self

    def __exit__(self, *exception: object) -> None:
        self._observer.close()


class _Observer(SimpleDelegate):
    """Stands between an interpreter and a delegate, and notes which nodes the delegate takes."""

    def __init__(self, delegate: SimpleDelegate, subgraphs: Sequence[Subgraph], primary: int) -> None:
        delegate._check_open()
        self._delegate, self._subgraphs, self._primary = delegate, subgraphs, primary
        self.name, self.flags = delegate.name, delegate.flags
        self.report = Report(delegate.name, "", [], 0)

    def initialize(self, context: Context) -> None:
        self._delegate.initialize(context)

    def create_kernel(self) -> SimpleDelegateKernel:
        return self._delegate.create_kernel()

    def select_nodes(self, context: Context) -> Iterable[int]:
        taken, subgraph = list(self._delegate.select_nodes(context)), self._subgraphs[context.index]
        planned = (PartitionPlan(*found, (), {}) for found in partition_nodes(subgraph, taken))
        partitions = [replace(plan.report(subgraph.tensors), compilations=1) for plan in planned]
        places = {node: number for number, partition in enumerate(partitions) for node in partition.nodes}
        nodes = [
            NodeReport(
                index,
                node.op,
                subgraph.tensors[node.outputs[0]].name if node.outputs else "",
                places.get(index),
                None if index in places else self._refusal(context, index),
                (node.op,) if index in places else (),
                False,
            )
            for index, node in enumerate(subgraph.nodes)
        ]
        found = SubgraphReport(context.index or self._primary, subgraph.name, nodes, partitions)
        others = [other for other in self.report.subgraphs if other.index != found.index]
        self.report.subgraphs[:] = sorted([*others, found], key=lambda each: each.index)
        return taken

    def _refusal(self, context: Context, index: int) -> Refusal:
        answer: bool | str = False
        with suppress(NotImplementedError):  # it may define only select_nodes
            answer = self._delegate.is_node_supported(context.subgraph().nodes[index], context)
        if isinstance(answer, str) or not answer:
            return Refusal(Kind.UNSUPPORTED_OPERATOR, answer or f"{self.name} does not take it")
        return Refusal(Kind.PARTITION_LIMIT, f"{self.name} supports it, but did not select its partition")
