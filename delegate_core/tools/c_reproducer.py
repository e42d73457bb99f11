"""A reduced model as a C program, for a driver's vendor, who may have neither Python nor TFLite."""

from __future__ import annotations

import numpy as np

import neuron_py.c_source
import nnapi_py.c_source
from nnapi_py.comparison import EXACT, Margin
from nnapi_py.spec import Array

from ..agreement import Tolerance, without_hybrid_ops
from ..engine.delegates import DriverDelegate
from ..engine.workspace import cleared_value
from ..framework import SimpleDelegate
from ..graph import read
from ..mapping.conversion import converter, encoding
from ..mapping.fragment import Port
from .node_limits import rounding_magnitude
from .reference import Cpu, NoReferenceError, Reference
from .verification import Reduction


def with_c_source(
    reduction: Reduction, delegate: SimpleDelegate, cpu: Cpu, tolerance: Tolerance
) -> Reduction:
    """The reduction with its C program, if the delegate is one of a driver."""
    if not isinstance(delegate, DriverDelegate):
        return reduction
    return reduction._replace(c_source=_program(reduction, delegate, cpu, tolerance))


def _program(reduction: Reduction, delegate: DriverDelegate, cpu: Cpu, tolerance: Tolerance) -> str | None:
    """The operations that the driver gets for the wrong node's partition, with TFLite's results to check.

    There is no program if the node is not delegated as a whole, or if TFLite can't say what is right.
    """
    graph, plan = read(reduction.model), delegate.plan(reduction.model)
    main = graph.subgraphs[0]
    segments = (segment for partition in plan.partitions for segment in partition.segments)
    segment = next((s for s in segments if reduction.position in s.nodes and s.computes), None)
    if segment is None or any(
        port.slot is not None and not isinstance(port.slot, int) for port in segment.inputs
    ):
        return None
    ports = [port for port in (*segment.inputs, *segment.outputs) if isinstance(port.slot, int)]
    shown = tuple({int(port.slot) for port in ports if not port.tensor.variable}.difference(main.inputs))  # type: ignore[arg-type]
    exposed = without_hybrid_ops(
        graph._replace(subgraphs=(main._replace(outputs=shown), *graph.subgraphs[1:]))
    )
    try:
        (results,) = Reference(cpu, exposed, [reduction.inputs]).first()
    except NoReferenceError:
        return None
    values: dict[object, Array] = dict(zip((*main.inputs, *shown), (*reduction.inputs, *results)))
    inputs, expected = (
        [_for_driver(port, values) for port in side] for side in (segment.inputs, segment.outputs)
    )
    node = main.nodes[reduction.position]
    alone = main._replace(nodes=(node,))
    count = len(reduction.nodes)  # rounding adds up over them
    widened = tolerance._replace(steps=count * tolerance.steps, relative=count * tolerance.relative)
    margins = [
        _margin(port, array, widened, rounding_magnitude(alone, inputs, array, tolerance))
        if port.slot in node.outputs
        else None
        for port, array in zip(segment.outputs, expected)
    ]
    printer = (neuron_py if plan.backend == "neuron" else nnapi_py).c_source.Printer()
    return printer.reproducer(
        segment.spec,
        inputs,
        expected,
        margins,
        device=plan.devices[0] if len(plan.devices) == 1 else None,
        note=f"The operations of a TFLite {node.op}. The expected values are those of TFLite's CPU kernels.",
    )


def _for_driver(port: Port, values: dict[object, Array]) -> Array:
    """A tensor's values in the type that the driver has it in. State starts at zero."""
    tensor = port.tensor
    source = values.get(port.slot, tensor.data)
    if source is None:
        source = np.full(tensor.shape, cleared_value(tensor), tensor.dtype)
    if encoding(tensor) == encoding(port.operand):
        return source.reshape(port.operand.shape)
    converted = np.zeros(port.operand.shape, encoding(port.operand).dtype)
    converter(converted, encoding(port.operand), np.array(source), encoding(tensor))()
    return converted


def _margin(port: Port, expected: Array, tolerance: Tolerance, magnitude: float) -> Margin:
    if port.tensor.quantized:
        return Margin(tolerance.steps * (port.tensor.scale if expected.dtype.kind == "f" else 1))
    return (
        Margin(tolerance.relative * magnitude, tolerance.relative)
        if port.tensor.dtype.startswith("float")
        else EXACT
    )
