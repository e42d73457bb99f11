"""Time budgets, Ctrl-C, resuming and comparing."""

import pytest

import stub_driver
from stub_driver import Fail, WrongKernel
from stub_driver.conformance import Interrupted, conform, differences, read_report
from stub_driver.conformance.known import add_known
from support.libraries import build_support_library

QUICK = {"ops": "FLOOR LOGICAL_NOT", "examples": 1, "in_process": True}


def counts(report):
    return [(row.name, row.passed, row.rejected, row.tried) for row in report.rows]


def interrupt_after_a_row(report, total):
    if len(report.rows) == 1 and not hasattr(report, "was_interrupted"):
        report.was_interrupted = True
        raise KeyboardInterrupt


def test_an_interrupted_run_has_a_report_and_resumes_to_the_whole_one():
    with pytest.raises(Interrupted) as stopped:
        conform("stub", resume="run.json", progress=interrupt_after_a_row, **QUICK)
    assert stopped.value.report.passed > 0
    assert not stopped.value.report.ok
    assert [row.name for row in read_report("run.json").rows] == ["FLOOR"]
    resumed = conform("stub", resume="run.json", **QUICK)
    assert resumed.ok
    assert counts(resumed) == counts(conform("stub", **QUICK))
    with pytest.raises(ValueError, match="had the seed 0, not 1"):
        conform("stub", resume="run.json", seed=1, **QUICK)


def test_a_file_that_is_no_report_is_refused_and_kept(tmp_path):
    (tmp_path / "notes.json").write_text("[1]")
    with pytest.raises(ValueError, match=r"notes\.json is not a report"):
        conform("stub", resume="notes.json", **QUICK)
    assert (tmp_path / "notes.json").read_text() == "[1]"


def test_a_time_budget_ends_the_run_and_says_so():
    report = conform("stub", time_budget=0.01, in_process=True)
    assert report.stopped == "time"
    assert "not tried: out of time" in {row.note for row in report.rows}


def test_two_runs_differ_in_the_rows_that_a_fault_touches():
    with stub_driver.inject(WrongKernel("FLOOR")):
        faulty = conform("stub", **QUICK)
    ((name, before, after),) = differences(conform("stub", **QUICK), faulty)
    assert (name, before[:6], after) == ("FLOOR", "passed", "failed: agrees TENSOR_FLOAT32")


def test_one_run_finds_all_that_the_next_must_know():
    settings = {**QUICK, "shrink_seconds": 0}
    with stub_driver.inject(WrongKernel("FLOOR"), Fail("Execution_burstCompute")):
        add_known("known.txt", conform("stub", keep_going=True, **settings).findings)
        report = conform("stub", known_failures="known.txt", **settings)
    assert report.ok
    assert (report.rows[0].status, report.unused_known) == ("known", [])


@pytest.mark.parametrize("remote", [None, "local"])
def test_a_support_library_and_a_runtime_without_bursts_pass(remote, tmp_path):
    library = build_support_library(tmp_path, stub_driver.library_path())
    with stub_driver.inject(Fail("Burst_create")):
        report = conform(library, ops="LOGICAL_NOT", examples=2, remote=remote)
    assert report.ok
    assert "asynchronous" not in report.driver.abilities


def test_the_stub_is_tested_only_when_it_is_named():
    with pytest.raises(OSError, match="--driver stub"):
        conform(**QUICK)
