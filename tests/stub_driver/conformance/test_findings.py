"""What is saved of a finding, by this release and by the last one, and what can be done with it."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import stub_driver
from nnapi_py.spec_io import digest
from stub_driver import Abort, Lenient, WrongKernel
from stub_driver.conformance import Target, Tolerances, conform
from stub_driver.conformance.c_program import c_program
from stub_driver.conformance.cts_spec import cts_spec
from stub_driver.conformance.folder import saved_cases
from stub_driver.conformance.known import Known, read_known
from stub_driver.conformance.script import read_script, script_for
from stub_driver.conformance.sequences import EXTRA_CALLS
from stub_driver.conformance.series import Schedule
from stub_driver.conformance.target import Subject
from stub_driver.conformance.variants import variants
from stub_driver.executor import Executor
from support.c_programs import compile_c, run_c

RELEASED = Path(__file__).with_name("released")
HOSTILE = '*/ """ \\\n#error \x1b'


def schedule_for(backend="nnapi"):
    return Schedule(Subject(Target(backend, "stub")).info, 0, None, 1000)


def status_in_c(case, schedule, folder, *faults):
    program = compile_c(c_program(case, HOSTILE, schedule.info, Tolerances(), 120), folder)
    with stub_driver.inject(*faults):
        return run_c(program, stub_driver.library_path(schedule.info.backend)).returncode


@pytest.mark.parametrize("backend", ["nnapi", "neuron"])
def test_every_quick_trial_passes_in_c(backend, tmp_path):
    schedule = schedule_for(backend)
    case = schedule.combined("lifetime", variants("FULLY_CONNECTED"))[0].make(0).case
    assert status_in_c(replace(case, trials=None), schedule, tmp_path) == 0


def test_a_c_program_makes_the_extra_calls_and_survives_a_crash(tmp_path):
    schedule = schedule_for()
    case = replace(schedule.valid("ADD")[0].make(0).case, calls=tuple(EXTRA_CALLS))
    assert status_in_c(case, schedule, tmp_path) == 0
    for fault in (Lenient("Compilation_setPreference"), Abort("compute")):
        with stub_driver.inject(fault):
            assert run_c(tmp_path / "program", stub_driver.library_path()).returncode == 1


def test_a_cts_spec_holds_the_model_and_its_results():
    """Android's generator is not at hand, so a recorder stands in for the names that it gives a spec."""
    case, examples = schedule_for().valid("CONV_2D")[2].make(0).case, []

    class Model:
        def __getattr__(self, name):
            return lambda *arguments: self

    def example(values, model):
        examples.append(values)
        return model

    names = dict.fromkeys(("Input", "Output", "Parameter"), lambda name, *rest, **extra: name)
    exec(
        cts_spec(case, HOSTILE),
        {**names, "Model": Model, "Example": example, "SymmPerChannelQuantParams": slice},
    )
    (expected,) = Executor(case.spec).run(case.inputs)
    assert examples[0][f"model_{case.spec.outputs[0]}"] == expected.ravel().tolist()


def test_a_large_case_is_read_back_from_its_script_without_running_it(tmp_path):
    case = schedule_for().valid("ADD")[0].make(9).case
    assert case.inputs[0].size > 4096
    (tmp_path / "a.py").write_text(
        script_for(case, HOSTILE, Target(), Tolerances(), 1, None) + "raise SystemExit"
    )
    copy = read_script("a.py")
    assert (digest(copy.spec), copy.trials) == (digest(case.spec), case.trials)
    np.testing.assert_array_equal(copy.inputs[0], case.inputs[0], strict=True)
    (tmp_path / "b.py").write_text("case = open('made', 'w')")
    with pytest.raises(ValueError, match=r"b\.py is not the script of a finding"):
        read_script("b.py")
    assert not (tmp_path / "made").exists()


def test_the_released_scripts_still_run_and_replay(tmp_path):
    for script in RELEASED.glob("*.py.txt"):
        copy = shutil.copy(script, tmp_path / script.stem)
        assert subprocess.run([sys.executable, copy], capture_output=True).returncode == 1
    cases = saved_cases(tmp_path)
    assert conform("stub", cases=cases, in_process=True).passed == 2
    with stub_driver.inject(WrongKernel("SUB", "swap_inputs"), Lenient("Compilation_setPreference")):
        report = conform("stub", cases=cases, in_process=True, known_failures=RELEASED / "known-failures.txt")
    assert [(row.name, row.status) for row in report.rows] == [("SUB", "known"), ("calls", "known")]


def test_the_released_known_failures_are_read_whole():
    wanted = [Known("SUB", "agrees", "TENSOR_FLOAT32"), Known("calls", "calls")]
    assert read_known(RELEASED / "known-failures.txt") == wanted
