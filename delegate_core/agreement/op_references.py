"""Numpy functions that stand in for the CPU kernels that TFLite lacks, such as those of custom ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnapi_py.spec import Array

from ..framework import Context, SimpleDelegate, SimpleDelegateKernel
from ..graph.model import ABSENT, Node, Tensor
from ..mapping.node_options import RAW, decode_options
from .one_op import real_values, stored_values

#: A function for each of some ops, by the op's name.
OpReferences: TypeAlias = Mapping[str, Callable[..., Any]]


def call_reference(reference: Callable[..., Any], node: Node, arrays: Sequence[Array | None]) -> list[Array]:
    """The results of a numpy function, which is given the options that it takes as keyword-only arguments."""
    parameters = inspect.signature(reference).parameters if inspect.isfunction(reference) else {}
    names = [name for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY]
    if RAW in names:
        options: Any = {RAW: node.custom_options}
    else:
        options = node.options if node.custom_options is None or not names else decode_options(node)
    results = reference(*arrays, **{name: options[name] for name in names if name in options})
    return [np.asarray(result) for result in (results if isinstance(results, (tuple, list)) else [results])]


def reference_results(
    reference: Callable[..., Any], node: Node, tensors: Sequence[Tensor], values: Mapping[int, Array]
) -> list[Array]:
    """A node's stored results, from the stored `values` of its inputs. The function works in real numbers."""
    arrays: list[Array | None] = []
    for index in node.inputs:
        found = None if index == ABSENT else values.get(index, tensors[index].data)
        arrays.append(
            real_values(found, tensors[index]) if found is not None and tensors[index].quantized else found
        )
    results = call_reference(reference, node, arrays)
    if len(results) != len(node.outputs):
        raise ValueError(f"the reference gives {len(results)} results, and {node.op} has {len(node.outputs)}")
    return [stored_values(result, tensors[index]) for result, index in zip(results, node.outputs)]


class ReferenceDelegate(SimpleDelegate):
    """Runs the ops that have a reference, so that an interpreter can run the rest of a model around them."""

    def __init__(self, references: OpReferences) -> None:
        self._references = references

    def is_node_supported(self, node: Node, context: Context) -> bool:
        return node.op in self._references

    def create_kernel(self) -> SimpleDelegateKernel:
        return _ReferenceKernel(self._references)


class _ReferenceKernel(SimpleDelegateKernel):
    def __init__(self, references: OpReferences) -> None:
        self._references = references

    def prepare(self, context: Context) -> None:
        for index in self.partition.outputs:
            context.tensor(index).mark_dynamic()

    def eval(self, context: Context) -> None:
        subgraph = context.subgraph()
        values = {index: context.tensor(index).array.copy() for index in self.partition.inputs}
        for position in self.partition.nodes:
            node = subgraph.nodes[position]
            results = reference_results(self._references[node.op], node, subgraph.tensors, values)
            values.update(zip(node.outputs, results))
        for index in self.partition.outputs:
            context.tensor(index).resize(values[index].shape)
            context.tensor(index).array[...] = values[index]
