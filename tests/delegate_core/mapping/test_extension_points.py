"""Users' own mappings, rewrites and vendor operations, in a stock interpreter."""

import numpy as np
import pytest

import stub_driver
from delegate_core import Kind, Mappings, NnapiDelegate, Unsupported
from delegate_core.agreement import random_inputs
from delegate_core.graph import GraphBuilder, read
from nnapi_py.codes import Activation, Op, OperandCode
from nnapi_py.spec import Extension
from nnapi_py.table import Definition, Signature, tensor
from support.engine import both_backends, check, in_interpreter

SWISH = Definition(
    Extension("com.example.swish", 0),
    [Signature((tensor("x"),), (tensor("y"),))],
    types={OperandCode.TENSOR_FLOAT32: 1},
    shape=lambda call: [call.x.shape],
    name="SWISH",
)


def single(op, **options):
    b = GraphBuilder()
    return b.write(b.op(op, b.input((2, 3)), **options))


def swish(expose_gate=False):
    b = GraphBuilder()
    x = b.input((2, 3))
    gate = b.op("LOGISTIC", x)
    return b.write(b.op("MUL", x, gate), *[gate] * expose_gate)


def became(report):
    assert report.fully_delegated, report
    return [name for node in report.nodes for name in node.operations]


@both_backends
def test_an_override_holds_for_its_own_delegate_only(kind):
    mappings = Mappings()
    mappings.maps("RELU")(lambda b, x: b.op(Op.MAXIMUM, x, np.zeros(1, np.float32)))
    assert became(check(single("RELU"), kind(driver="stub", mappings=mappings))) == ["MAXIMUM"]
    assert became(check(single("RELU"), kind(driver="stub"))) == ["RELU"]


@both_backends
def test_a_custom_op_gets_its_options(kind):
    from flatbuffers import flexbuffers

    mappings = Mappings()

    @mappings.maps("Scale", shape=lambda node, x: x.shape)
    def scale(b, x, *, factor):
        return b.op(Op.MUL, x, np.float32([factor]), Activation.NONE)

    model = single("Scale", custom_options=bytes(flexbuffers.Dumps({"factor": 2.5})))
    delegate, x = kind(driver="stub", mappings=mappings), np.float32([[1, 2, 3]] * 5)
    np.testing.assert_array_equal(in_interpreter(model, delegate, [[x]])[0][0], x * 2.5)
    assert became(delegate.report) == ["MUL"]


def test_nodes_of_one_custom_op_each_get_their_own_options():
    mappings = Mappings()

    @mappings.maps("Scale")
    def scale(b, x, *, custom_options):
        return b.op(Op.MUL, x, np.float32([custom_options[0]]), Activation.NONE)

    b = GraphBuilder()
    doubled = b.op("Scale", b.input((3,)), custom_options=b"\2")
    model = b.write(b.op("Scale", doubled, custom_options=b"\5"))
    delegate = NnapiDelegate(driver="stub", mappings=mappings)
    assert in_interpreter(model, delegate, [[np.float32([1, 2, 3])]])[0][0].tolist() == [10, 20, 30]
    assert became(delegate.report) == ["MUL", "MUL"]


def test_an_invalid_tensor_is_refused_by_its_reader_as_well_as_its_writer():
    b = GraphBuilder()
    x = b.input((4,), "uint8", 0.5)
    invalid = b.op("MUL", x, x, scale=-0.5)
    model = b.write(b.op("DEQUANTIZE", invalid, dtype="float32", scale=0))
    nodes = NnapiDelegate(driver="stub").plan(model).report.nodes
    assert ["has scale -0.5" in node.refusal.reason for node in nodes] == [True, True]


def test_a_mapping_cannot_pass_a_resource_handle_on():
    mappings = Mappings()
    mappings.maps("Pass")(lambda b, handle: handle)
    b = GraphBuilder()
    passed = b.op("Pass", b.input((), "resource"), custom_options=b"")
    (node,) = NnapiDelegate(driver="stub", mappings=mappings).plan(b.write(passed)).report.nodes
    assert "is resource, which NNAPI has no type for" in node.refusal.reason


def with_swish_rewrite():
    mappings = Mappings()
    mappings.add_operation(SWISH)

    @mappings.rewrite("LOGISTIC", "MUL")
    def fuse(b, logistic, mul):
        if set(mul.inputs) != {*logistic.inputs, *logistic.outputs}:
            raise Unsupported(Kind.UNSUPPORTED_OPERATOR_VARIANT, "it is no swish")
        return b.op(SWISH.code, b.tensor(logistic.inputs[0]))

    return mappings


@pytest.fixture
def vendor_kernel():
    with stub_driver.add_operation(SWISH, lambda x: x / (1 + np.exp(-x))):
        yield


@both_backends
def test_a_rewrite_emits_a_vendor_operation(kind, vendor_kernel):
    assert became(check(swish(), kind(driver="stub", mappings=with_swish_rewrite()))) == ["SWISH"]


@both_backends
def test_a_chain_whose_middle_is_an_output_is_mapped_node_by_node(kind, vendor_kernel):
    report = check(swish(expose_gate=True), kind(driver="stub", mappings=with_swish_rewrite()))
    assert became(report) == ["LOGISTIC", "MUL"]


@both_backends
def test_a_chain_is_mapped_node_by_node_if_the_driver_lacks_the_operation(kind):
    assert became(check(swish(), kind(driver="stub", mappings=with_swish_rewrite()))) == ["LOGISTIC", "MUL"]


@both_backends
def test_a_custom_op_becomes_a_vendor_operation(kind, vendor_kernel):
    mappings = Mappings()
    mappings.add_operation(SWISH)
    mappings.maps("Swish")(lambda b, x: b.op(SWISH.code, x))
    model, delegate = single("Swish", custom_options=b""), kind(driver="stub", mappings=mappings)
    ((x,),) = inputs = random_inputs(read(model), invocations=1)
    np.testing.assert_allclose(in_interpreter(model, delegate, inputs)[0][0], x / (1 + np.exp(-x)), 1e-6)
    assert became(delegate.report) == ["SWISH"]


def test_a_mapping_can_copy_its_input_with_an_operation():
    mappings, b = Mappings(), GraphBuilder()
    mappings.maps("RELU")(lambda b, x: b.copy(x))
    model = b.write(b.op("RELU", b.op("ABS", b.input((2, 3)))))
    assert check(model, NnapiDelegate(driver="stub", mappings=mappings)).nodes[1].operations == ("CAST",)
