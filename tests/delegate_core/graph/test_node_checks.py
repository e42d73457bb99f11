"""Nodes that would crash TFLite are found first."""

import os
import signal

import numpy as np
import pytest

from delegate_core.graph import ABSENT, GraphBuilder, ModelError, extract, read, write
from delegate_core.graph.node_checks import check_cpu_nodes
from delegate_core.runtimes import make_interpreter
from support.delegates import needs_runtime
from support.shared import shared, shared_names


def binary(op, dtype, a, b, out, shapes=((4,), (4,))):
    builder = GraphBuilder()
    x, y = builder.input(shapes[0], dtype, a), builder.input(shapes[1], dtype, b)
    return builder.write(builder.op(op, x, y, scale=out))


def test_a_required_input_or_output_must_be_there():
    b = GraphBuilder()
    with pytest.raises(ModelError, match=r"node 0 \(TRANSPOSE\): its input 1 is left out"):
        read(b.write(b.op("TRANSPOSE", b.input((2, 2)), None)))
    b = GraphBuilder()
    b.node("SIGN", [b.input((2,))], [])
    with pytest.raises(ModelError, match="no output"):
        read(b.write())


@pytest.mark.parametrize("scale", [0, -1, np.nan, np.inf])
@pytest.mark.parametrize("op", ["ADD", "SUB", "SQUARED_DIFFERENCE"])
def test_a_scale_must_be_a_positive_number(op, scale):
    with pytest.raises(ModelError, match=r"its scales are 0\.5, 0\.5"):
        read(binary(op, "int8", 0.5, 0.5, scale))


@pytest.mark.parametrize(
    ("model", "hazard"),
    [
        (binary("ADD", "int8", 1, 1, 2**-19), "too fine"),
        (binary("ADD", "int16", 1, 1, 2**-14), "too fine"),
        (binary("SQUARED_DIFFERENCE", "int8", 1, 1, 2**-12), "too fine"),
        (binary("SUB", "float32", 0, 0, 0, ((1,) * 8 + (2,), (1,))), "more than 8 axes"),
    ],
    ids=["add", "add16", "squared", "rank"],
)
def test_a_node_that_only_the_cpu_cannot_run_is_read(model, hazard):
    subgraph = read(model).subgraphs[0]
    check_cpu_nodes(subgraph, [])
    with pytest.raises(ModelError, match=hazard):
        check_cpu_nodes(subgraph)


@pytest.mark.parametrize("folder", ["models", "modern"])
def test_real_models_pass(folder):
    graphs = [read(path) for path in shared(folder).glob("*.tflite")]
    assert graphs
    for subgraph in (subgraph for graph in graphs for subgraph in graph.subgraphs):
        check_cpu_nodes(subgraph)


def damaged(graph):
    """Variants of a model of one node, each with one thing wrong."""
    subgraph = graph.subgraphs[0]
    node, tensors = subgraph.nodes[0], subgraph.tensors
    lists = [(*node.inputs[:at], ABSENT, *node.inputs[at + 1 :]) for at in range(min(len(node.inputs), 5))]
    nodes = [node._replace(inputs=inputs) for inputs in (*lists, node.inputs[:-1])] + [
        node._replace(outputs=())
    ]
    variants = [subgraph._replace(nodes=(each,)) for each in nodes]
    for at, tensor in enumerate(tensors):
        for scale in (0.0, -1.0, np.nan, 1e-30, 1e30) if tensor.scale else ():
            variants.append(
                subgraph._replace(tensors=(*tensors[:at], tensor._replace(scale=scale), *tensors[at + 1 :]))
            )
    return [write(graph._replace(subgraphs=(each, *graph.subgraphs[1:]))) for each in variants]


def status_of_running(model):
    if not (pid := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            interpreter = make_interpreter(model)
            interpreter.allocate_tensors()
            for details in interpreter.get_input_details():
                interpreter.set_tensor(details["index"], np.zeros(details["shape"], details["dtype"]))
            interpreter.invoke()
        finally:
            os._exit(0)
    return os.waitpid(pid, 0)[1]


@pytest.mark.optin
@needs_runtime
@pytest.mark.parametrize("name", shared_names("modern", "*int*.tflite"))
def test_no_damaged_node_that_passes_crashes_tflite(name):
    graph = read(shared("modern", name))
    for op, position in {node.op: at for at, node in enumerate(graph.subgraphs[0].nodes)}.items():
        for model in damaged(extract(graph, [position])):
            try:
                check_cpu_nodes(read(model).subgraphs[0])
            except ModelError:
                continue
            assert status_of_running(model) == 0, op
