"""Each kind of fault that `verify` tells apart, on small models."""

import os

import numpy as np
import pytest

import stub_driver
from delegate_core import Mappings, NnapiDelegate, agreement, bench, tune, verify
from delegate_core.agreement import random_inputs
from delegate_core.graph import GraphBuilder, read, write
from delegate_core.graph.demo import demo_graph
from delegate_core.runtimes import make_interpreter
from delegate_core.tools import node_checks
from nnapi_py import LoadError, Op
from stub_driver import Abort, Fail, Flaky, Unwritten, WrongKernel
from support.c_programs import compile_c, run_c
from support.engine import accumulator, both_backends, calls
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
    assert result.outputs[0].limit == (2e-2 if skipped else 1e-3)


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


def lookup():
    b = GraphBuilder()
    ids = b.op("RESHAPE", b.input((1, 4), "int32"), np.int32([4]), shape=(4,))
    table = np.random.default_rng(0).standard_normal((1000, 8), np.float32)
    return b.write(b.op("GATHER", table, ids, shape=(4, 8)))


def test_a_driver_that_drops_the_high_bits_of_an_id_is_caught():
    def low_bits(call, outputs):
        table, ids = call.inputs[0].value, call.inputs[2].value
        return [table[ids & 255].reshape(outputs[0].shape)]

    assert run(lookup()).passed
    assert wrong(run(lookup(), WrongKernel("GATHER", low_bits))) == {1: "differs"}


def scaled(factor):
    return lambda call, outputs: [outputs[0] * np.float32(factor)]


def test_a_mask_or_small_values_dont_hide_a_quiet_fault():
    b = GraphBuilder()
    mask = np.float32([0, 0, 0, np.finfo(np.float32).min])
    small = b.op("MUL", b.op("SOFTMAX", b.op("ADD", b.input((2, 4)), mask)), np.float32([1e-6]))
    model = b.write(b.op("NEG", small))
    for operation, node in ("SOFTMAX", 1), ("NEG", 3):
        assert wrong(run(model, WrongKernel(operation, scaled(1.001)))) == {node: "differs"}
    with stub_driver.use_profile("fp16"):
        assert run(model, options={"allow_fp16": True}).nodes[0].status == "agrees"


def test_a_quiet_fusion_is_found_though_the_outputs_agree():
    mappings = Mappings()

    @mappings.rewrite("NEG", "ABS")
    def nearly(b, first, second):
        return b.op(Op.MUL, b.op(Op.ABS, b.tensor(first.inputs[0])), np.float32([1.0005]), 0)

    b = GraphBuilder()
    result = run(
        b.write(b.op("SIN", b.op("ABS", b.op("NEG", b.input((16,)))))), options={"mappings": mappings}
    )
    assert result.outputs[0].agrees
    assert wrong(result) == {1: "ends a divergence"}


def test_a_large_model_is_checked_in_stages(monkeypatch):
    monkeypatch.setattr(node_checks, "STAGE_BYTES", 1)
    assert run().verdict.startswith("PASSED: the outputs and 8 nodes")
    assert wrong(run(DEMO, WrongKernel("MAX_POOL_2D", scaled(1.001)))) == {4: "differs"}


def test_a_sound_model_is_compiled_at_most_three_times():
    stub_driver.clear_history()
    assert run().passed
    assert len(calls("Compilation_finish")) <= 3


def test_a_kernel_set_that_aborts_is_not_the_drivers_fault(monkeypatch):
    def make(model, kernels, **options):
        return os.abort() if kernels == "optimised" else make_interpreter(model, kernels=kernels)

    monkeypatch.setattr(agreement.cpu, "make_interpreter", make)
    result = run(lookup())
    assert result.passed
    assert "optimised kernels can't run the model: SIGABRT" in result.notes[0]


@both_backends
def test_an_execution_that_fails_is_bisected_to_its_node(kind):
    result = run(DEMO, Fail(operation="MAX_POOL_2D"), kind=kind, reduce=True)
    assert (wrong(result), result.failed, result.reduction.nodes) == ({4: "fails"}, True, [4])
    assert "OP_FAILED" in result.first_divergence.detail


@pytest.mark.parametrize(("fault", "words"), [(Fail(), "no one node"), (Fail(nth=1), "did not fail again")])
def test_a_failure_that_no_node_causes_blames_none(fault, words):
    result = run(DEMO, fault)
    assert (wrong(result), result.failed) == ({}, True)
    assert words in result.notes[0]


def test_a_remote_crash_is_bisected_on_new_connections():
    result = run(DEMO, Abort(operation="MAX_POOL_2D"), options={"remote": "local"})
    assert wrong(result) == {4: "fails"}
    assert "SIGABRT" in result.first_divergence.detail


def test_a_reproducer_has_the_invocation_that_fails():
    b = GraphBuilder()
    model = b.write(b.op("NEG", b.input((1,))))
    last = random_inputs(read(model))[-1][0]
    fault = WrongKernel("NEG", lambda call, outputs: [outputs[0] + (outputs[0] == -last)])
    assert run(model, fault, reduce=True).reduction.inputs == [last]


@pytest.mark.parametrize("fault", [WrongKernel("CONV_2D", nth=2), WrongKernel("ADD"), Fail(operation="ADD")])
def test_the_c_reproducer_fails_only_on_the_faulty_driver(tmp_path, fault):
    program = compile_c(run(DEMO, fault, reduce=True).reduction.c_source, tmp_path)
    assert run_c(program).returncode == 0
    with stub_driver.use_profile(stub_driver.Profile(faults=[fault])):
        assert run_c(program).returncode == 1


def test_the_stub_never_stands_in():
    for tool in (verify, bench, tune):
        with pytest.raises(LoadError, match="stub"):
            tool(DEMO)


@pytest.mark.parametrize("skipped", [[], ["GATHER"]])
def test_a_wrong_index_is_blamed_before_the_lookup_that_it_breaks(skipped):
    b = GraphBuilder()
    ids = b.op("ARG_MAX", b.input((4, 8)), np.int32(1), shape=(4,), dtype="int32", output_type="int32")
    model = b.write(b.op("GATHER", np.arange(8, dtype=np.float32), ids, shape=(4,)))
    assert run(model, WrongKernel("ARGMAX"), options={"skip_ops": skipped}).first_divergence.node == 0


def test_a_large_model_runs_on_the_quickest_kernels(monkeypatch):
    monkeypatch.setattr("delegate_core.tools.verify.LARGE_BYTES", 1)
    assert [(output.nearest, output.agrees) for output in run().outputs] == [("xnnpack", True)]
    assert wrong(run(DEMO, WrongKernel("ADD"))) == {3: "differs"}


def test_one_wrong_element_of_a_form_that_only_the_whole_model_has_is_found():
    b = GraphBuilder()
    x = b.input((100, 100), "int8", 0.1)
    fused = WrongKernel("ADD", "last_element", when=lambda call: call.value("activation") != 0)
    result = run(b.write(b.op("RELU", b.op("ADD", x, x))), fused, reduce=True)
    assert result.outputs[0].agrees
    assert (wrong(result), result.reduction.nodes) == ({0: "ends a divergence"}, [0, 1])


def test_a_wrong_form_that_the_model_lacks_comes_after_one_that_it_has():
    b = GraphBuilder()
    x = b.input((3, 3))
    for _ in range(2):
        x = b.op("TRANSPOSE", x, np.int32([1, 0]))
    result = run(b.write(b.op("NEG", x)), WrongKernel("TRANSPOSE"), WrongKernel("NEG"))
    assert (wrong(result)[0], result.first_divergence.node) == ("differs alone", 2)


def test_a_node_that_is_wrong_only_alone_hides_no_later_fault():
    b = GraphBuilder()
    x = b.input((3, 3))
    for _ in range(2):
        x = b.op("TRANSPOSE", x, np.int32([1, 0]))
    result = run(b.write(b.op("NEG", x)), WrongKernel("TRANSPOSE", "nan"), WrongKernel("NEG", "nan"))
    assert result.first_divergence.node == 2


def test_a_wrong_reshape_is_blamed_and_not_its_reader():
    b = GraphBuilder()
    x = b.op("RESHAPE", b.op("SIN", b.input((2, 6))), np.int32([3, 4]), shape=(3, 4))
    result = run(b.write(b.op("SOFTMAX", x)), WrongKernel("RESHAPE", "reverse"), reduce=True)
    assert wrong(result) == {1: "differs in context"}
    assert result.reduction.nodes == [0, 1, 2]


def test_a_quiet_fault_in_a_loop_is_found():
    result = run(write(loop_graph()), WrongKernel("ADD", scaled(1.0002), output_shape=(2,)))
    assert result.outputs[0].agrees
    assert result.first_divergence.op == "WHILE"


def test_an_index_that_a_near_tie_changes_is_left_to_the_nodes():
    b = GraphBuilder()
    scores = b.op("MUL", b.input((1, 4)), np.ones(4, np.float32))
    model = b.write(b.op("ARG_MAX", scores, np.int32(1), shape=(1,), dtype="int32", output_type="INT32"))
    mappings, tied = Mappings(), [np.ones((1, 4), np.float32)]

    @mappings.maps("MUL")
    def rounds_up(b, x, y, *, fused_activation_function):
        return b.op(Op.MUL, x, np.float32([1, 1, 1 + 2**-22, 1]), 0)

    result = run(model, inputs=tied, options={"mappings": mappings})
    assert (result.passed, result.outputs[0].result) == (True, "can't be judged")
    assert wrong(run(model, WrongKernel("ARGMAX"), inputs=tied)) == {1: "differs"}
