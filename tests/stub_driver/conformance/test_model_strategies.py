"""The strategies give what they promise."""

from dataclasses import replace

import numpy as np
import pytest

from nnapi_py.codes import Op, OperandCode
from nnapi_py.spec import OMITTED, Operand
from nnapi_py.spec_io import digest
from nnapi_py.table import NNAPI, Stage, Violation
from stub_driver.conformance import Target, Tolerances
from stub_driver.conformance.cutting import cut
from stub_driver.conformance.reference import disagreement, every_value
from stub_driver.conformance.script import script_for
from stub_driver.conformance.strategies import graphs, invalid_models, models, variants
from stub_driver.executor import Executor
from stub_driver.searching import Search


def drawn(strategy, count):
    cases = []
    Search(cases.append).draw(strategy, count, "0")
    assert cases
    return cases


def call_of(case):
    code, *sides = case.spec.operations[0]
    return NNAPI.bind(code, *([case.spec.operands[index] for index in side] for side in sides))


def test_the_variants_are_the_tables_but_for_one_that_is_never_valid():
    listed = {(definition.code, main) for definition in NNAPI for main in definition.types}
    assert listed - set(variants()) == {(Op.DIV, OperandCode.TENSOR_QUANT8_ASYMM_SIGNED)}
    assert len({variant.code for variant in variants()}) == 106
    x = Operand(OperandCode.TENSOR_QUANT8_ASYMM_SIGNED, (1,), 1.0)
    with pytest.raises(Violation, match="no quantised division"):
        NNAPI.infer(Op.DIV, NNAPI[Op.DIV].arrange(x, x), [x])


@pytest.mark.parametrize("level", [1, 8])
def test_every_operation_has_valid_models_in_every_type(level):
    for variant in variants(level=level):
        for case in drawn(models([variant], level), 2):
            assert NNAPI.explain(case.spec, case.inputs) is None
            assert NNAPI.feature_level(case.spec) <= level
            assert (call_of(case).definition.code, call_of(case).type) == variant
            assert all(y.size and np.isfinite(y).all() for y in Executor(case.spec).run(case.inputs))


def test_convolutions_come_in_every_signature_and_filter_type():
    calls = [call_of(case) for case in drawn(models(variants("CONV_2D")), 120)]
    assert {len(call.inputs) for call in calls} == {len(form.inputs) for form in NNAPI[Op.CONV_2D].signatures}
    assert OperandCode.TENSOR_QUANT8_SYMM_PER_CHANNEL in {call.filter.type for call in calls}
    assert {call.filter.value is None for call in calls} == {True, False}


def test_graphs_are_valid_and_mostly_connected():
    cases = drawn(graphs(variants()), 80)
    followers = linked = 0
    for case in cases:
        assert NNAPI.explain(case.spec, case.inputs) is None
        written = {index for operation in case.spec.operations for index in operation.outputs}
        followers += len(case.spec.operations) - 1
        linked += sum(not written.isdisjoint(operation.inputs) for operation in case.spec.operations)
    assert linked > followers / 2


def test_a_graph_cut_to_its_last_operation_gives_the_same_result():
    for case in drawn(graphs(variants("ADD TANH CONCATENATION")), 10):
        last = cut(case, [len(case.spec.operations) - 1], every_value(case))
        expected = every_value(case)[case.spec.operations[-1].outputs[0]]
        np.testing.assert_array_equal(Executor(last.spec).run(last.inputs)[0], expected)


def test_mistakes_are_caught_at_every_stage():
    cases = drawn(invalid_models(variants("ADD CONV_2D SOFTMAX")), 150)
    stages = {NNAPI.violation(case.spec, case.inputs).stage for case in cases}
    building = {Stage.ADD_OPERAND, Stage.SET_VALUE, Stage.ADD_OPERATION, Stage.IDENTIFY, Stage.FINISH}
    assert stages - {Stage.SET_CHANNELS} == {*building, Stage.COMPUTE}


def test_no_mistake_is_one_that_androids_device_runs_or_crashes_on():
    for case in drawn(invalid_models(variants("MAX_POOL_2D SVDF")), 100):
        violation = NNAPI.violation(case.spec, case.inputs)
        if violation.stage is Stage.COMPUTE:
            assert not violation.rule.startswith(("activation", "stride", "pad", "rank", "state ")), violation
            assert call_of(case).arguments.get("padding", Operand(0, value=1)).value in (1, 2)


def test_a_script_holds_its_case_exactly():
    choices = variants("WHILE LSTM CONV_2D")
    for case in drawn(graphs(choices), 15) + drawn(invalid_models(choices), 25):
        names = {"__name__": "finding"}
        exec(script_for(case, '"""\nraise SystemExit', Target(), Tolerances(), 1, None), names)
        assert digest(names["case"].spec) == digest(case.spec)
        assert names["case"].mistake == case.mistake
        for copy, array in zip(names["case"].inputs, case.inputs, strict=True):
            np.testing.assert_array_equal(copy, array, strict=True)


def test_a_step_either_way_is_rounding_and_a_step_one_way_is_not():
    choice = [found for found in variants("RESHAPE") if found.type == OperandCode.TENSOR_QUANT8_ASYMM]
    case = max(drawn(models(choice), 30), key=lambda case: case.inputs[0].size)
    (expected,) = Executor(case.spec).run(case.inputs)

    def verdict(errors):
        actual = (expected.astype(int) + errors).clip(0, 255).astype(np.uint8)
        return disagreement(case, [actual], [expected], Tolerances())

    assert verdict(np.resize([1, -1, 0], expected.shape)) is None
    assert "one step too high" in verdict(1)


def test_a_bidirectional_lstm_needs_the_same_parts_in_both_cells():
    """Android's CPU device crashes on such a model, or computes something else."""
    cases = drawn(models(variants("BIDIRECTIONAL_SEQUENCE_LSTM")), 40)
    case = next(case for case in cases if call_of(case).value("bw_cell_to_output") is not None)
    operands = [*case.spec.operands]
    for gate in ("input", "forget", "output"):
        index = case.spec.operations[0].inputs[call_of(case).positions[f"bw_cell_to_{gate}"]]
        operands[index] = operands[index]._replace(value=OMITTED)
    assert "bw_cell_to_output is omitted" in NNAPI.explain(replace(case.spec, operands=operands), case.inputs)
