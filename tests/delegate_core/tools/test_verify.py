"""Each kind of fault that `verify` tells apart, on small models."""

import numpy as np
import pytest

import stub_driver
from delegate_core import Mappings, NnapiDelegate, verify
from delegate_core.graph import GraphBuilder, read, write
from delegate_core.graph.demo import demo_graph
from nnapi_py import Op
from stub_driver import Flaky, Unwritten, WrongKernel
from support.engine import accumulator, both_backends
from support.sample_graphs import loop_graph

DEMO = write(demo_graph())


def run(model=DEMO, *faults, kind=NnapiDelegate, options=None, **settings):
    with stub_driver.inject(*faults):
        return verify(model, kind(driver="stub", **options or {}), **settings)


def wrong(result):
    return {node.node: node.status for node in result.nodes if node.faulty}


@both_backends
def test_a_wrong_op_stands_apart_from_the_drift_after_it(kind):
    result = run(DEMO, WrongKernel("DEPTHWISE_CONV_2D"), kind=kind)
    assert (wrong(result), result.passed) == ({1: "differs"}, False)
    assert result.nodes[2].accumulated.error > 1e-2
    assert result.nodes[2].isolated.error < 1e-6


def test_a_fault_in_context_is_reduced_to_what_it_needs():
    fault = WrongKernel("CONV_2D", nth=2)
    result = run(DEMO, fault, reduce=True)
    assert (wrong(result), result.reduction.nodes) == ({2: "differs in context"}, [0, 2])
    assert wrong(run(result.reduction.model, fault, inputs=result.reduction.inputs)) == {
        1: "differs in context"
    }


def test_a_node_that_would_be_wrong_only_by_itself_is_not_blamed():
    assert wrong(run(DEMO, WrongKernel("CONV_2D", nth=1))) == {0: "differs"}


def test_a_wrong_fusion_shows_only_with_its_inner_result_hidden():
    mappings = Mappings()

    @mappings.rewrite("NEG", "ABS")
    def forgets_abs(b, first, second):
        return b.op(Op.NEG, b.tensor(first.inputs[0]))

    b = GraphBuilder()
    x = b.input((16,))
    for op in ("TANH", "SIN", "NEG", "ABS", "SIN"):
        x = b.op(op, x)
    result = run(b.write(x), options={"mappings": mappings}, reduce=True)
    assert (wrong(result), result.reduction.nodes) == ({3: "ends a divergence"}, [2, 3])


@both_backends
@pytest.mark.parametrize(("fault", "status"), [(Flaky, "nondeterministic"), (Unwritten, "unwritten")])
@pytest.mark.parametrize("options", [{}, {"skip_ops": ["RESHAPE"]}])
def test_unstable_and_unwritten_output(kind, fault, status, options):
    result = run(DEMO, fault("MAX_POOL_2D"), kind=kind, options=options)
    assert (wrong(result), result.passed) == ({4: status}, False)


def test_unwritten_output_is_caught_even_where_the_right_value_is_zero():
    b = GraphBuilder()
    model = b.write(b.op("RELU", b.input((4,))))
    result = run(model, Unwritten(), inputs=[np.float32([1, 2, 3, -4])])
    assert all(output.agrees for output in result.outputs)
    assert (result.instability.fault, wrong(result)) == ("unwritten", {0: "unwritten"})


def test_quantised_errors_are_in_steps():
    b = GraphBuilder()
    x = b.input((256,), "int8", 0.1)
    model = b.write(b.op("ADD", x, x, scale=0.5))
    result = run(model, WrongKernel("ADD", lambda call, outputs: [outputs[0] + np.int8(3)]))
    assert (wrong(result), result.nodes[0].isolated.steps) == ({0: "differs"}, 3)


@pytest.mark.parametrize("skipped", [[], ["FULLY_CONNECTED"]])
def test_a_hybrid_op_is_held_to_the_float_model_only_where_it_is_delegated(skipped):
    b = GraphBuilder()
    weights = b.constant(np.random.default_rng(0).integers(-127, 128, (8, 64)), "int8", 0.01)
    y = b.op("FULLY_CONNECTED", b.input((1, 64)), weights, None, shape=(1, 8), version=3)
    result = run(b.write(b.op("NEG", y)), options={"skip_ops": skipped})
    assert result.passed
    assert result.outputs[0].error < 1e-5


@pytest.mark.parametrize(("signature", "subgraph"), [("add", 0), ("double", 2)])
def test_state_in_any_signature(signature, subgraph):
    model = accumulator(twin=True)
    assert run(model, signature=signature).passed
    result = run(model, WrongKernel("ADD"), signature=signature)
    (node,) = wrong(result)
    assert read(model).subgraphs[subgraph].nodes[node].op == "ADD"


@pytest.mark.parametrize("skipped", [[], ["WHILE"]])
def test_a_fault_in_a_loops_body_names_the_loop(skipped):
    model, options = write(loop_graph()), {"skip_ops": skipped}
    fault = WrongKernel("ADD", output_shape=(2,))
    assert run(model, options=options).passed
    assert run(model, fault, options=options).first_divergence.op == "WHILE"


def test_new_shapes_and_fp16():
    assert run(shapes={"image": (3, 32, 32, 3)}).verdict.startswith("PASSED: the outputs and 8 nodes")
    with stub_driver.use_profile("fp16"):
        result = run(options={"allow_fp16": True})
    assert result.passed
    assert result.nodes[0].isolated.error > 1e-5
