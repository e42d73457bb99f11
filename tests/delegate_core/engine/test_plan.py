"""A plan is plain data, made once, by negotiating with a driver that may refuse things or be unwell."""

import dataclasses
import gc

import numpy as np
import pytest

import nnapi_py
import stub_driver
from delegate_core import Kind, Mappings, NeuronDelegate, NnapiDelegate, Plan, Session, Unsupported
from delegate_core.graph import GraphBuilder, Tensor
from nnapi_py.codes import Activation, Op, OperandCode
from stub_driver import Device, Fail, Profile
from support.delegates import X, chain
from support.engine import both_backends, both_hosts, calls, check, dense, in_session, partitions

pytestmark = pytest.mark.filterwarnings("ignore::delegate_core.NothingDelegatedWarning")


def device(**limits):
    return stub_driver.use_profile(Profile(devices=[Device(**limits)]))


def test_a_plan_holds_no_handle_and_its_models_run_on_the_bindings():
    gc.collect()
    before = stub_driver.live_handles()
    plan = NnapiDelegate(driver="stub", skip_ops="TANH").plan(chain("ADD", "TANH", "MUL"))
    assert isinstance(plan, Plan)
    assert stub_driver.live_handles() == before
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.subgraphs = {}
    assert [partition.nodes for partition in plan.partitions] == partitions(plan.report) == [(0,), (2,)]
    results = [nnapi_py.load("stub").model(spec).compile().run(X)[0] for spec in plan.specs()]
    np.testing.assert_array_equal(results, [X + 3, X * 3])


@both_backends
def test_a_partly_delegated_session_maps_each_node_once_and_sends_each_model_once(kind):
    mappings, mapped = Mappings(), []

    @mappings.maps("ADD")
    def add(b, x, y):
        mapped.append(b.node.outputs)
        return b.op(Op.ADD, x, y, Activation.NONE)

    delegate = kind(driver="stub", mappings=mappings, skip_ops="TANH")
    assert partitions(check(chain("ADD", "TANH", "ADD", "ADD"), delegate, in_session)) == [(0,), (2, 3)]
    assert len(mapped) == len(set(mapped)) == 3
    assert len(calls("Model_finish")) == len(calls("Compilation_finish")) == 2


def negations():
    """NEG as itself, as a product, and as a difference."""
    mappings = Mappings()

    @mappings.maps("NEG")
    def negate(b, x):
        return b.first(
            lambda: b.op(Op.NEG, x),
            lambda: b.op(Op.MUL, x, np.float32([-1]), Activation.NONE),
            lambda: b.op(Op.SUB, np.float32([0]), x, Activation.NONE),
        )

    return mappings


@both_backends
@both_hosts
@pytest.mark.parametrize(("excluded", "form"), [([], "NEG"), (["NEG"], "MUL"), (["NEG", "MUL"], "SUB")])
def test_the_next_form_is_offered_with_one_query_for_all_its_nodes(kind, host, excluded, form):
    with device(excluded_operations=excluded):
        report = check(chain(*["NEG", "TANH"] * 20), kind(driver="stub", mappings=negations()), host)
    assert {node.operations for node in report.nodes} == {(form,), ("TANH",)}
    # On Neuron a compilation fails first, and the bindings ask once more to explain that.
    assert len(calls("getSupportedOperations")) <= len(excluded) + 1 + (kind is NeuronDelegate)


def test_a_node_with_no_form_left_names_those_tried():
    with device(excluded_operations=["NEG", "MUL", "SUB"]):
        node = NnapiDelegate(driver="stub", mappings=negations()).plan(chain("NEG", "TANH")).report.nodes[0]
    assert "does not support NEG" in node.refusal.reason
    assert node.refusal.hint == "a device that takes NEG on TENSOR_FLOAT32"
    assert [note.split()[7] for note in node.notes] == ["MUL", "SUB"]


def test_an_avoided_operation_costs_only_its_nodes_form():
    delegate = NnapiDelegate(driver="stub", mappings=negations(), avoid_operations=[(0, 2, "neg")])
    report = check(chain("NEG", "TANH", "NEG"), delegate)
    assert [node.operations for node in report.nodes] == [("NEG",), ("TANH",), ("MUL",)]


def test_a_form_that_fails_to_compile_gives_way_to_the_next():
    with stub_driver.inject(Fail("Compilation_finish", "OP_FAILED", operation="NEG")):
        report = check(chain("NEG", "TANH"), NnapiDelegate(driver="stub", mappings=negations()))
    assert [node.operations for node in report.nodes] == [("MUL",), ("TANH",)]


@both_hosts
def test_int8_goes_as_uint8_to_a_device_that_has_only_that(host):
    b = GraphBuilder()
    x = b.input((2, 64), "int8", 0.5, -3)
    with device(tensor_types=["TENSOR_QUANT8_ASYMM", "TENSOR_INT32"]):
        report = check(
            b.write(b.op("ADD", x, x, scale=1.0, zero_point=7)), NnapiDelegate(driver="stub"), host
        )
    assert report.fully_delegated
    assert stub_driver.received_models()[-1].operands[0].storage == (
        OperandCode.TENSOR_QUANT8_ASYMM,
        (2, 64),
        0.5,
        125,
    )


@pytest.mark.parametrize(("old_takes_it", "delegated"), [(True, False), (False, True)])
def test_each_device_is_held_to_its_own_level(old_takes_it, delegated):
    b = GraphBuilder()
    model = b.write(b.op("RESIZE_BILINEAR", b.input((1, 2, 3, 1)), [4, 9], shape=(1, 4, 9, 1)))
    old = Device("old", feature_level=2, operations=["RESIZE_BILINEAR" if old_takes_it else "TANH"])
    with stub_driver.use_profile(Profile(devices=[old, Device("new", feature_level=3)])):
        report = check(model, NnapiDelegate(driver="stub"))
    assert ("RESIZE_BILINEAR" in report.nodes[0].operations) == delegated


def integers_as_floats():
    """int32 NEG computed in float32, and an int32 MAXIMUM that has no other form."""
    mappings = Mappings()
    floats = Tensor("float32", ())
    mappings.maps("NEG")(lambda b, x: b.converted(b.op(Op.NEG, b.converted(x, floats)), b.output))
    mappings.maps("MAXIMUM")(lambda b, x, y: b.op(Op.MAXIMUM, x, y))
    return mappings


@pytest.mark.parametrize(
    ("between", "excluded", "expected"),
    [
        (False, ["CAST"], [("NEG",), ("NEG",)]),
        (True, [], [("NEG", "CAST"), ("MAXIMUM",), ("CAST", "NEG")]),
    ],
)
def test_conversions_cancel_or_go_to_an_edge_or_become_operations(between, excluded, expected):
    b = GraphBuilder()
    y = b.op("NEG", b.input((4,), "int32"))
    model = b.write(b.op("NEG", b.op("MAXIMUM", y, np.int32([-2])) if between else y))
    with (
        device(excluded_operations=excluded),
        Session(model, NnapiDelegate(driver="stub", mappings=integers_as_floats())) as session,
    ):
        assert session.run([1, 2, 3, -4])[0].tolist() == [1, 2, 2 if between else 3, -4]
        assert [node.operations for node in session.report.nodes] == expected
        with pytest.raises(OverflowError, match="16777217 is out of range"):
            session.run([2**24 + 1, 0, 0, 0])


def test_a_conversion_that_nobody_can_do_costs_its_node():
    b = GraphBuilder()
    model = b.write(b.op("MAXIMUM", b.op("NEG", b.input((4,), "int32")), np.int32([-2])))
    with device(excluded_operations=["CAST"]):
        report = check(model, NnapiDelegate(driver="stub", mappings=integers_as_floats()))
    assert partitions(report) == [(1,)]
    assert "can't convert" in report.nodes[0].refusal.reason


def test_the_host_never_does_all_of_a_partitions_work():
    mappings, b = Mappings(), GraphBuilder()
    mappings.maps("CAST", ignores=["in_data_type", "out_data_type"])(lambda b, x: b.converted(x, b.output))
    model = b.write(b.op("CAST", b.input((4,), "int32"), dtype="float32"))
    with device(excluded_operations=["CAST"]):
        assert not NnapiDelegate(driver="stub", mappings=mappings).plan(model).report.delegated


def test_what_is_derived_from_weights_is_made_once_for_all_shapes():
    mappings, made = Mappings(), []

    @mappings.maps("ADD")
    def add(b, x, y):
        negated = b.derived(y, "negated", lambda: made.append(y) or b.constant(-y.data))
        return b.op(Op.SUB, x, negated, Activation.NONE)

    with Session(chain("ADD"), NnapiDelegate(driver="stub", mappings=mappings)) as session:
        for size in (1, 2, 3):
            np.testing.assert_array_equal(session.run(X.repeat(size, 0))[0], X.repeat(size, 0) + 3)
        assert session.report.nodes[0].operations == ("SUB",)
    assert len(made) == 1


def test_a_rewrite_that_refuses_leaves_a_note():
    mappings = Mappings()

    @mappings.rewrite("NEG", "TANH")
    def never(b, *nodes):
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, "not today")

    report = check(chain("NEG", "TANH"), NnapiDelegate(driver="stub", mappings=mappings))
    assert report.fully_delegated
    assert report.nodes[1].notes == ("the rewrite never was not used: not today",)


@both_backends
@pytest.mark.parametrize("result", ["DEAD_OBJECT", "MISSED_DEADLINE_TRANSIENT", "UNAVAILABLE_DEVICE"])
def test_an_unwell_driver_is_not_bisected(kind, result):
    with stub_driver.inject(Fail("Compilation_finish", result)):
        report = check(chain(*["ADD"] * 32), kind(driver="stub"))
    assert len(calls("Compilation_finish")) <= 2
    assert all(result in node.refusal.reason for node in report.nodes)


def test_a_driver_that_comes_back_costs_nothing():
    with stub_driver.inject(Fail("Compilation_finish", "DEAD_OBJECT", nth=1)):
        assert partitions(check(chain("ADD", "MUL"), NnapiDelegate(driver="stub"))) == [(0, 1)]
    assert calls("Device_wait")


@both_backends
@pytest.mark.parametrize(
    "fault",
    [
        Fail("Compilation_finish", "OP_FAILED"),
        Fail("Compilation_finish", "OP_FAILED", nth=1),
        Fail("support", "DEAD_OBJECT"),
        Fail("support", "OP_FAILED"),
    ],
    ids=repr,
)
def test_a_bad_moment_is_not_cached(kind, fault, tmp_path):
    model = chain(*["ADD"] * 8)
    with stub_driver.inject(fault):
        kind(driver="stub", cache_dir=tmp_path).plan(model)
    report = kind(driver="stub", cache_dir=tmp_path).plan(model).report
    assert report.fully_delegated
    assert report.partitions[0].compilations == 1


def test_an_answer_that_nothing_is_supported_is_not_cached(tmp_path):
    with device(operations=[]):
        for _ in range(2):
            stub_driver.clear_history()
            assert not NnapiDelegate(driver="stub", cache_dir=tmp_path).plan(dense()).report.delegated
            assert calls("getSupportedOperations")


def test_buffers_that_the_driver_cannot_take_cost_their_partition():
    with stub_driver.inject(Fail("Execution_setInput", "BAD_DATA")):
        session = Session(chain("ADD"), NeuronDelegate(driver="stub"))
        np.testing.assert_array_equal(session.run(X)[0], X + 3)
    assert "could not use its buffers of 16, 16 bytes" in session.report.nodes[0].refusal.reason


@pytest.mark.parametrize(("level", "bursts"), [(4, False), (5, True), (7, True), (8, False)])
def test_bursts_are_used_where_tflite_uses_them(level, bursts):
    with stub_driver.use_profile(f"level-{level}"):
        assert check(dense(), NnapiDelegate(driver="stub")).fully_delegated
    assert bool(calls("burstCompute")) == bursts
