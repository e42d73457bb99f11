"""The suite finds each fault that is planted in the stub, here and through an agent.

Each run is limited to the faulty operation, and to a part of the cases that a default run gives it.
"""

import subprocess
import sys

import pytest

import stub_driver
from nnapi_py import ModelSpec
from stub_driver import Abort, Fail, Flaky, Hang, Lenient, Overrun, StaleCache, Unwritten, WrongKernel
from stub_driver.conformance import Broken, Case, Settings, Suite, Target, conform

FAULTS = {
    "swapped strides": (WrongKernel("CONV_2D", "swap_strides"), "CONV_2D", "agrees"),
    "swapped window": (WrongKernel("MAX_POOL_2D", "swap_filter_size"), "MAX_POOL_2D", "agrees runs"),
    "swapped operands": (WrongKernel("SUB", "swap_inputs"), "SUB", "agrees"),
    "zero point in a convolution": (WrongKernel("CONV_2D", "zero_point"), "CONV_2D", "agrees shares"),
    "zero point in a sum": (WrongKernel("ADD", "zero_point"), "ADD", "agrees"),
    "dropped activation": (WrongKernel("FULLY_CONNECTED", "drop_activation"), "FULLY_CONNECTED", "agrees"),
    "reversed output": (WrongKernel("DEPTHWISE_CONV_2D", "reverse"), "DEPTHWISE_CONV_2D", "agrees"),
    "dropped bias": (WrongKernel("TRANSPOSE_CONV_2D", "drop_bias"), "TRANSPOSE_CONV_2D", "agrees"),
    "dropped beta": (WrongKernel("SOFTMAX", "drop_beta"), "SOFTMAX", "agrees"),
    "padding side in a pool": (WrongKernel("AVERAGE_POOL_2D", "padding_side"), "AVERAGE_POOL_2D", "agrees"),
    "padding side in PAD": (WrongKernel("PAD", "padding_side"), "PAD", "agrees"),
    "last element": (WrongKernel("LSTM", "last_element"), "LSTM", "agrees"),
    "skewed samples": (WrongKernel("RANDOM_MULTINOMIAL", "zeros"), "RANDOM_MULTINOMIAL", "agrees"),
    "only in a graph": (WrongKernel("TANH", nth=2), "TANH", "agrees"),
    "unwritten output": (Unwritten("GREATER"), "GREATER", "writes"),
    "overrun": (Overrun("RESHAPE", size=1), "RESHAPE", "writes"),
    "flaky": (Flaky("MUL"), "MUL", "repeats"),
    "stale cache": (StaleCache(), "CONV_2D", "caches"),
    "claims but can't compile": (Fail("Compilation_finish"), "MEAN", "compiles"),
    "compiles but can't run": (Fail("compute"), "MEAN", "runs"),
    "no bursts": (Fail("Execution_burstCompute"), "RELU", "modes"),
    "no fences": (Fail("Execution_startComputeWithDependencies"), "RELU", "modes"),
    "accepts an invalid model": (Lenient("Execution_compute"), "ADD", "rejects builds"),
    "accepts a late call": (Lenient("Compilation_setPreference"), "FLOOR", "calls"),
    "abort": (Abort("compute", operation="TILE"), "TILE", "survives"),
}

IN_COMBINED_ROWS = "only in a graph", "accepts a late call"


class Found(Exception):
    pass


def findings(*faults, **settings):
    with stub_driver.inject(*faults):
        report = conform("stub", **settings)
    assert not report.ok
    return report.findings


def first_finding(name, **settings):
    def stop(report, total):
        if report.findings:
            raise Found(report.findings[0])

    fault, operation, broken = FAULTS[name]
    examples = 2 if name in IN_COMBINED_ROWS else 20
    with stub_driver.inject(fault), pytest.raises(Found) as found:
        conform("stub", ops=operation, examples=examples, progress=stop, **settings)
    (finding,) = found.value.args
    assert finding.property in broken.split()
    assert set(finding.operations) == {operation}
    return finding


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found_and_shrunk(name):
    finding = first_finding(name, in_process=name != "abort", shrink_seconds=0.5)
    assert len(finding.operations) <= 2


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found_through_an_agent(name):
    first_finding(name, remote="local", shrink_seconds=0)


def test_neuron_is_held_to_its_restored_networks():
    fault = Fail("Model_restoreFromCompiledNetwork")
    finding = findings(fault, backend="neuron", ops="ABS", examples=4, in_process=True)[0]
    assert (finding.property, finding.call) == ("caches", "NeuronModel_restoreFromCompiledNetwork")


@pytest.mark.parametrize("remote", [None, "local"])
def test_a_hang_is_a_finding_and_the_run_goes_on(remote):
    with stub_driver.inject(Hang("compute", operation="ABS")):
        report = conform("stub", ops="ABS NEG", examples=1, timeout=3, shrink_seconds=0, remote=remote)
    (finding,) = report.findings
    assert (finding.operations, finding.call) == (["ABS"], "ANeuralNetworksExecution_compute")
    assert "hung" in finding.message
    assert [row.status for row in report.rows] == ["failed", "passed", "passed", "passed", "passed"]


def test_a_fault_in_a_graph_shrinks_even_with_no_time_to_search():
    assert first_finding("only in a graph", in_process=True, shrink_seconds=0).operations == ["TANH"] * 2


def test_a_crash_on_an_invalid_model_says_what_the_mistake_was():
    case = Case(ModelSpec(), (), mistake="it is empty")
    finding = Suite(Target(), Settings()).finding("ADD", case, Broken("survives", "SIGFPE"))
    assert finding.message == "SIGFPE, on an invalid model: it is empty"


def test_an_abort_on_load_is_a_finding():
    (finding,) = findings(Abort("load", signal="SIGSEGV"))
    assert (finding.operation, finding.call, finding.signal) == ("load", "dlopen", "SIGSEGV")


def test_a_driver_that_aborts_in_every_support_query_is_given_up_on():
    found = findings(Abort("support"), shrink_seconds=0)
    assert [(each.call, each.signal) for each in found] == 3 * [
        ("ANeuralNetworksModel_getSupportedOperationsForDevices", "SIGABRT")
    ]


def test_the_script_reproduces_a_finding_and_passes_on_a_sound_driver():
    finding = first_finding("swapped strides", shrink_seconds=0)
    again = subprocess.run([sys.executable, finding.script], capture_output=True, text=True)
    assert again.returncode == 1
    assert finding.message in again.stdout
    assert (
        subprocess.run([sys.executable, finding.script, "--driver", "stub", "--in-process"]).returncode == 0
    )


def test_without_a_child_the_fatal_case_is_left_on_disk(tmp_path):
    code = "from stub_driver.conformance import conform; conform('stub', ops='NEG', in_process=True)"
    with stub_driver.inject(Abort("compute", signal="SIGKILL", operation="NEG")):
        assert subprocess.run([sys.executable, "-c", code], env=stub_driver.environment()).returncode == -9
    (script,) = tmp_path.glob("nnapi-findings/running-*.py")
    again = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "SIGKILL in ANeuralNetworksExecution_compute" in again.stdout
