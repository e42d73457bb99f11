"""The strategies' models are valid by TFLite's own judgement, and varied. No delegate takes part."""

import numpy as np
import pytest

from delegate_core.agreement import run_interpreter
from delegate_core.graph import write
from delegate_core.graph.options import BUILTIN_CODES, default_options
from delegate_core.runtimes import installed_runtimes, make_interpreter
from delegate_core.testing import OPS, check_round_trip, graphs, nodes, search
from support.shared import shared

TOO_OLD = ("Didn't find op for builtin opcode", "builtin_code out of range")


def examples(strategy, count):
    found = []
    search(strategy, found.append, examples=count)
    return found


def check_valid(case):
    check_round_trip(case)
    main = case.graph.subgraphs[0]
    try:
        runs = run_interpreter(make_interpreter(write(case.graph)), case.invocations)
    except ValueError as error:
        if "litert" in installed_runtimes() or not any(words in str(error) for words in TOO_OLD):
            raise
        return
    for index, array in zip(main.outputs, runs[-1], strict=True):
        assert (array.dtype.name, array.shape) == main.tensors[index][:2]
        assert np.isfinite(array).all()


@pytest.mark.parametrize("op", [op for op in OPS if op in BUILTIN_CODES])
def test_tflite_runs_each_node_and_gives_the_declared_shape(op):
    def check(case):
        assert op in {node.op for node in case.graph.subgraphs[0].nodes}
        check_valid(case)

    search(nodes(op), check, name=op, examples=15)


def test_tflite_runs_each_graph():
    search(graphs(), check_valid, examples=100)


@pytest.mark.skipif("litert" not in installed_runtimes(), reason="only LiteRT's XNNPACK has the custom op")
def test_the_numpy_reference_of_mediapipes_op_matches_xnnpack():
    compared = 0
    for case in examples(nodes("Convolution2DTransposeBias"), 60):
        main = case.graph.subgraphs[0]
        (node,), (x,) = main.nodes, case.invocations[0]
        _, w, bias = (main.tensors[index].data for index in node.inputs)
        _, stride_w, stride_h = np.frombuffer(node.custom_options, "<i4")
        if x.shape[1] % stride_h or x.shape[2] % stride_w or w.shape[1] < stride_h or w.shape[2] < stride_w:
            continue  # there XNNPACK pads as TRANSPOSE_CONV does, unlike MediaPipe
        ((y,),) = run_interpreter(make_interpreter(write(case.graph), kernels="xnnpack"), case.invocations)
        np.testing.assert_allclose(
            y, case.reference(x, w, bias, custom_options=node.custom_options), atol=1e-4
        )
        compared += 1
    assert compared > 30


def test_every_op_of_the_cpp_delegate_has_a_strategy():
    assert not set(shared("models", "cpp-delegate-ops.txt").read_text().split()) - set(OPS)


def test_convolutions_cover_every_form_of_weights_and_every_option():
    forms, options, versions = set(), set(), set()
    for case in examples(nodes("CONV_2D"), 400):
        main = case.graph.subgraphs[0]
        node = main.nodes[-1]
        x, w, _ = (main.tensors[index] for index in node.inputs)
        kind = "fp16" if len(main.nodes) > 1 else "run-time" if w.data is None else w.dtype
        forms.add((x.dtype, kind, w.channels is not None))
        options |= {name for name, value in node.options.items() if value != default_options(node.op)[name]}
        versions.add(node.version)
    assert forms >= {("float32", kind, False) for kind in ("float32", "fp16", "run-time", "int8")}
    assert forms >= {("float32", "int8", True), ("int8", "int8", True), ("uint8", "uint8", False)}
    assert options == set(default_options("CONV_2D")) - {"quantized_bias_type"}
    assert versions == {1, 2, 3, 4, 5, 6}


def test_ranks_run_from_0_to_6():
    assert {case.invocations[0][0].ndim for case in examples(nodes("ABS"), 300)} == set(range(7))


def test_graphs_have_fan_out_shuffled_numbers_fp16_weights_and_unsupported_nodes():
    mains = [case.graph.subgraphs[0] for case in examples(graphs(), 100)]

    def fans_out(main):
        read = [i for node in main.nodes for i in set(node.inputs) if i >= 0 and i not in main.inputs]
        return len(set(read)) < len(read)

    assert sum(map(fans_out, mains)) > 10
    assert sum(any(node.outputs[0] < node.inputs[0] for node in main.nodes) for main in mains) > 30
    assert sum(any(tensor.dtype == "float16" for tensor in main.tensors) for main in mains) > 5
    assert sum(any(node.op == "FAKE_QUANT" for node in main.nodes) for main in mains) > 15


def test_a_misspelt_op_gets_a_suggestion():
    with pytest.raises(ValueError, match="did you mean 'CONV_2D'"):
        nodes("conv2d")
