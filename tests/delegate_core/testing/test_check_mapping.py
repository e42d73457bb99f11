"""What `check_mapping` reports, saves and refuses, for builtin and custom ops."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st

import stub_driver
from delegate_core import Mappings, NnapiDelegate, Unsupported
from delegate_core.graph import GraphBuilder, same_graph
from delegate_core.mapping.refusal import Kind
from delegate_core.testing import (
    Case,
    CheckFailed,
    NothingTested,
    cases,
    check_agreement,
    check_mapping,
    custom_nodes,
    nodes,
    search,
)
from nnapi_py.codes import Op


def registry(op, function):
    mappings = Mappings(builtin=False)
    mappings.maps(op)(function)
    return mappings


def floor_of_low_ranks(b, x):
    if x.rank > 2:
        raise Unsupported(Kind.UNSUPPORTED_OPERAND_RANK, f"{x.name!r} has shape {list(x.shape)}")
    return b.op(Op.FLOOR, x)


FLOOR = registry("FLOOR", floor_of_low_ranks)
WRONG_FLOOR = registry("FLOOR", lambda b, x: b.op(Op.ABS, b.op(Op.FLOOR, x)))


@pytest.mark.parametrize("backend", ["nnapi", "neuron"])
@pytest.mark.parametrize("interpreter", [False, True])
def test_the_summary_counts_examples_and_groups_reasons(backend, interpreter):
    summary = check_mapping("FLOOR", FLOOR, examples=40, backend=backend, interpreter=interpreter)
    assert summary.accepted + summary.refused == 40
    assert summary.accepted > 5
    assert list(summary.refusals) == [(Kind.UNSUPPORTED_OPERAND_RANK, "_ has shape _")]
    assert f"{summary.accepted} accepted, {summary.refused} refused" in str(summary)


def test_it_fails_if_nothing_is_delegated():
    with pytest.raises(NothingTested, match="FLOOR has no mapping"):
        check_mapping("FLOOR", Mappings(builtin=False), examples=5)


def test_a_failure_is_minimal_repeatable_and_can_be_replayed(tmp_path):
    for _ in range(2):
        with pytest.raises(CheckFailed, match=r"(?s)FLOOR: output .* is wrong.*FLOOR v1.*Saved as") as caught:
            check_mapping("FLOOR", WRONG_FLOOR, save_to=tmp_path / "new folder")
    path = caught.value.path
    assert sorted(path.parent.iterdir()) == [path.with_suffix(".npz"), path]
    case = Case.load(path)
    assert same_graph(case.graph, caught.value.case.graph)
    assert case.invocations[0][0].size <= 4
    with pytest.raises(CheckFailed, match="is wrong"):
        check_agreement(case, NnapiDelegate(driver="stub", mappings=WRONG_FLOOR))
    assert check_agreement(case, NnapiDelegate(driver="stub", mappings=FLOOR)).fully_delegated


def test_an_exception_in_a_mapping_is_the_cause_of_the_failure(tmp_path):
    with pytest.raises(CheckFailed, match="ZeroDivisionError") as caught:
        check_mapping("FLOOR", registry("FLOOR", lambda b, x: 1 / 0), save_to=tmp_path)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_node_that_is_claimed_but_does_not_compile_is_a_failure(tmp_path):
    fault = stub_driver.Fail("Compilation_finish", "OP_FAILED")
    with stub_driver.inject(fault), pytest.raises(CheckFailed, match=r"took node 0, but .*OP_FAILED"):
        check_mapping("FLOOR", FLOOR, save_to=tmp_path)


def test_a_driver_is_named_by_path_and_device_and_the_journal_holds_the_last_case(tmp_path):
    journal = tmp_path / "last.tflite"
    options = {
        "driver": stub_driver.library_path(),
        "accelerator_name": "nnapi-reference",
        "journal": journal,
    }
    assert check_mapping("FLOOR", FLOOR, examples=5, **options).accepted
    assert Case.load(journal).graph.subgraphs[0].nodes[0].op == "FLOOR"


def test_every_invocation_is_saved_and_none_lingers(tmp_path):
    found = []
    search(nodes("RNN"), found.append, examples=1)
    (case,) = found
    assert same_graph(Case.load(case.save(tmp_path / "a.tflite")).invocations, case.invocations)
    assert len(case.invocations) == 3
    shorter = case._replace(invocations=case.invocations[:1])
    assert len(Case.load(shorter.save(tmp_path / "a.tflite")).invocations) == 1


def scaled_sum(x, y, *, gain=1.0):
    return (x + y) * gain


def test_a_custom_op_is_held_to_a_numpy_function(tmp_path):
    add = registry("ScaledSum", lambda b, x, y, *, gain=1.0: b.op(Op.ADD, x, y, 0, like=b.output))
    assert check_mapping("ScaledSum", add, reference=scaled_sum, examples=20).accepted == 20
    quantized = custom_nodes("ScaledSum", scaled_sum, types=["uint8", "int8"])
    assert check_mapping("ScaledSum", add, strategy=quantized, examples=20).accepted == 20
    with_gain = custom_nodes("ScaledSum", scaled_sum, options={"gain": st.sampled_from([1.0, 2.0])})
    with pytest.raises(CheckFailed, match="against the numpy reference"):
        check_mapping("ScaledSum", add, strategy=with_gain, save_to=tmp_path)


def test_a_refused_custom_op_is_counted():
    summary = check_mapping("Floor", registry("Floor", floor_of_low_ranks), reference=np.floor, examples=40)
    assert summary.accepted
    assert summary.refused


def test_strategies_may_be_drafts_or_plain_graphs():
    def draft(d):
        x = d.source(["float32"], (2, 2))
        d.node("FLOOR", [x], d.like(x))

    def graph(size):
        b = GraphBuilder()
        return b.graph(b.op("FLOOR", b.input((size,))))

    assert check_mapping("FLOOR", FLOOR, strategy=cases(draft), examples=10).accepted == 10
    assert check_mapping("FLOOR", FLOOR, strategy=st.integers(1, 4).map(graph)).accepted == 4


def test_what_tflite_cannot_run_is_skipped_and_never_passed():
    b = GraphBuilder()
    too_new = st.just(b.graph(b.op("FLOOR", b.input((2,)), version=99)))
    with pytest.raises(NothingTested, match="0 accepted, 0 refused, 1 skipped"):
        check_mapping("FLOOR", FLOOR, strategy=too_new)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"op": "Mine"}, "no strategy for 'Mine'"),
        ({"op": "FLOOR", "backend": "gpu"}, "not one of nnapi, neuron"),
        ({"op": "FLOOR", "feature_level": 27}, "not a whole number from 1 to 8"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises(ValueError, match=words):
        check_mapping(**arguments)


def test_a_missing_runtime_is_not_blamed_on_the_mapping(monkeypatch):
    monkeypatch.setattr("delegate_core.runtimes.installed_runtimes", list)
    with pytest.raises(ImportError, match="pip install"):
        check_mapping("FLOOR", FLOOR)


def test_the_tutorial_finds_its_bug_and_fixes_it(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "check_a_mapping.py"))
    found, fixed = capsys.readouterr().out.split("After the fix")
    assert "alpha=1.5" in found
    assert "float32[1]" in found
    assert "accepted" in fixed
