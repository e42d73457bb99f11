"""Faults of the kinds that real drivers have, planted in a C wrapper around the stub.

The default tests try a few. `-m optin` tries them all at default settings, on three seeds.
"""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import stub_driver
from stub_driver.conformance import PROPERTIES, Settings, Suite, Target, conform
from stub_driver.conformance.known import COMBINED
from stub_driver.conformance.variants import named_operations, variants
from support.c_programs import compile_c, run_c

#: Each fault, the operation to name, and the properties that it may show as.
FAULTS = {
    "channel tail past 64": ("CONV_2D", "agrees"),
    "filters of 7 by 7": ("CONV_2D", "agrees"),
    "exactly 32 filters": ("CONV_2D", "agrees"),
    "stem of a real network": ("CONV_2D", "agrees"),
    "rows wider than 256": ("DEPTHWISE_CONV_2D", "agrees"),
    "batches past 16": ("FULLY_CONNECTED", "agrees"),
    "element count in 16 bits": ("ADD", "agrees"),
    "tensors past 1 MiB": ("MUL", "agrees"),
    "pool of over 256 pixels": ("AVERAGE_POOL_2D", "agrees"),
    "more than 8 inputs": ("CONCATENATION", "agrees"),
    "transposed tiles of 32": ("TRANSPOSE", "agrees"),
    "an axis past 255": ("GATHER", "agrees builds"),
    "weights cut at 64 KiB": ("FULLY_CONNECTED", "agrees builds"),
    "more than 32 operations": ("ADD", "agrees"),
    "operand index in 8 bits": ("MUL", "agrees"),
    "accumulator of 24 bits": ("FULLY_CONNECTED", "agrees"),
    "int32 through float": ("ADD", "agrees"),
    "maximum starts at 0": ("MAX_POOL_2D", "agrees"),
    "softmax without the maximum": ("SOFTMAX", "agrees"),
    "logistic overflows": ("LOGISTIC", "agrees"),
    "scale in 16 fractional bits": ("ADD", "agrees"),
    "zero point of 255": ("ADD", "agrees"),
    "float weights in bfloat16": ("CONV_2D", "agrees"),
    "first input kept for good": ("RELU", "follows"),
    "input copied when it is set": ("RELU", "modes"),
    "input rounded down to 16 bytes": ("RELU", "places"),
    "input offset rounded down to 64": ("RELU", "modes places"),
    "file offset ignored": ("RELU", "places writes"),
    "weights rounded down to 16 bytes": ("FULLY_CONNECTED", "places"),
    "weight offset in 16 bits": ("FULLY_CONNECTED", "places"),
    "small constants read late": ("FULLY_CONNECTED", "places"),
    "whole vectors written": ("RELU", "writes"),
    "whole vectors read": ("RELU", "survives"),
    "inputs taken in operand order": ("SUB", "builds"),
    "low power loses precision": ("RELU", "builds"),
    "half of the cache token": ("FULLY_CONNECTED", "caches"),
    "fences ignored": ("RELU", "modes"),
    "room for 32 compilations": ("RELU", "shares"),
    "one scratch buffer for all threads": ("RELU", "shares"),
    "run counter of 8 bits": ("RELU", "lasts frees"),
    "100th reuse": ("RELU", "lasts"),
    "burst queue of 128": ("RELU", "lasts shares frees"),
    "every 700th execution": ("RELU", " ".join(PROPERTIES)),
    "256 bytes kept for each execution": ("RELU", "frees"),
    "descriptor kept for each memory": ("RELU", "frees modes places"),
    "page mapped for each convolution": ("CONV_2D", "frees"),
}
IN_GRAPHS = "more than 32 operations", "operand index in 8 bits"
#: An agent gets no offset into a file, unreadable page, late fence or threads, and its constants are copies.
ONLY_LOCALLY = {
    *("file offset ignored", "whole vectors read", "fences ignored"),
    *("one scratch buffer for all threads", "small constants read late"),
}
QUICK = "first input kept for good", "whole vectors written", "softmax without the maximum"


@pytest.fixture(scope="module")
def wrapper(tmp_path_factory):
    library, inner = tmp_path_factory.mktemp("wrapper") / "wrapper.so", stub_driver.library_path()
    source = Path(__file__).with_name("faulty_driver.c")
    flags = ["-shared", "-fPIC", "-Wl,--no-as-needed", f"-Wl,-rpath,{inner.parent}", "-ldl", "-lm"]
    subprocess.run(["cc", source, "-o", library, *flags, inner], check=True)
    return str(library)


class FirstFinding(Exception):
    pass


def properties_of(name):
    """A wrong kernel may first show on a case's second inputs."""
    return FAULTS[name][1].replace("agrees", "agrees follows").split()


def first_finding(wrapper, **settings):
    def stop(report, total):
        if report.findings:
            raise FirstFinding(report.findings[0])

    with pytest.raises(FirstFinding) as stopped:
        conform(wrapper, progress=stop, **settings)
    return stopped.value.args[0]


def assert_reproduces_in_c(finding, wrapper, tmp_path):
    program = compile_c(Path(finding.c_program).read_text(), tmp_path)
    assert run_c(program, wrapper).returncode == 1
    assert run_c(program, wrapper, FAULT="").returncode == 0


@pytest.mark.parametrize("name", QUICK)
def test_a_fault_is_found_and_reproduced_in_c(name, wrapper, monkeypatch, tmp_path):
    monkeypatch.setenv("FAULT", name)
    finding = first_finding(wrapper, ops=FAULTS[name][0], examples=20, shrink_seconds=1)
    assert finding.property in properties_of(name)
    assert_reproduces_in_c(finding, wrapper, tmp_path)


def test_a_finding_shrinks_to_the_smallest_size_and_names_the_wrapper(wrapper, monkeypatch):
    monkeypatch.setenv("FAULT", "batches past 16")
    finding = first_finding(wrapper, ops="FULLY_CONNECTED", shrink_seconds=600)
    assert finding.case.inputs[0].size == 17
    assert wrapper in Path(finding.script).read_text()
    assert subprocess.run([sys.executable, finding.script], capture_output=True).returncode == 1


@pytest.mark.optin
@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_is_found_when_its_operation_is_named(name, wrapper, monkeypatch, tmp_path):
    monkeypatch.setenv("FAULT", name)
    finding = first_finding(wrapper, ops=FAULTS[name][0])
    assert finding.property in properties_of(name), finding
    assert_reproduces_in_c(finding, wrapper, tmp_path)


@pytest.mark.optin
@pytest.mark.parametrize("name", sorted(FAULTS.keys() - ONLY_LOCALLY))
def test_each_fault_is_found_through_an_agent(name, wrapper, monkeypatch):
    monkeypatch.setenv("FAULT", name)
    finding = first_finding(wrapper, ops=FAULTS[name][0], remote="local", shrink_seconds=0)
    assert finding.property in [*properties_of(name), "agrees"], (
        finding
    )  # plain weights may be unaligned there


@pytest.mark.optin
@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_is_found_at_default_settings(name, seed, wrapper, monkeypatch):
    """The rows of a default run, but with the likeliest one first, and only until the first finding."""
    monkeypatch.setenv("FAULT", name)
    monkeypatch.setattr("stub_driver.conformance.suite._CAREFUL_FINDINGS", 0)
    likeliest, properties = FAULTS[name]
    if (
        name in IN_GRAPHS
        or name == "fences ignored"
        or properties.startswith(("lasts", "shares", "frees modes"))
    ):
        likeliest = "graphs" if name in IN_GRAPHS else "lifetime"
    rows = dict.fromkeys([likeliest, *(code.name for code in named_operations()), *COMBINED])
    with closing(Suite(Target(driver=wrapper), Settings(seed=seed, shrink_seconds=0))) as suite:
        suite.open()
        tried = (suite.combined(row, variants()) if row in COMBINED else suite.operation(row) for row in rows)
        assert any(row.findings for row in tried)
