"""`nnapi conform`."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

import stub_driver
from delegate_core.cli import main
from stub_driver import Hang, WrongKernel
from support.shared import shared

QUICK = ["conform", "--driver", "stub", "--examples", "1"]
#: A test runner in the background ignores Ctrl-C, and its children inherit that.
INTERRUPTIBLE = """
import signal, sys
from delegate_core.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_sound_driver_gets_a_plain_table_and_status_0(capsys):
    assert main([*QUICK, "--ops", "abs,NEG"]) == 0
    out = capsys.readouterr().out
    rows = [line.split()[:2] for line in out.splitlines()]
    assert ["ABS", "passed"] in rows
    assert ["graphs", "passed"] in rows
    assert "\x1b" not in out


def test_a_finding_reaches_every_format_and_can_become_known(capsys):
    files = ["--junit", "report.xml", "--write-known-failures", "known.txt"]
    command = [*QUICK, "--ops", "LOGICAL_NOT", "ABS", "--json"]
    with stub_driver.inject(WrongKernel("LOGICAL_NOT")):
        assert main([*command, *files]) == 1
        (finding,) = json.loads(capsys.readouterr().out)["findings"]
        assert main([*command, "--known-failures", "known.txt"]) == 0
    assert (finding["operation"], finding["property"]) == ("LOGICAL_NOT", "agrees")
    assert Path(finding["script"]).is_file()
    suite = ElementTree.parse("report.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("5", "1", "0")
    assert suite.find("testcase[failure]").get("name") == "LOGICAL_NOT"


def test_findings_are_replayed_and_reports_compared(capsys):
    def saved(name, *flags):
        status = main([*QUICK, "--in-process", "--json", *flags])
        Path(name).write_text(capsys.readouterr().out)
        return status

    with stub_driver.inject(WrongKernel("LOGICAL_NOT")):
        assert saved("first.json", "--ops", "LOGICAL_NOT") == 1
        assert saved("before.json", "--replay", "nnapi-findings", "--findings-dir", "again") == 1
    assert saved("after.json", "--replay", "nnapi-findings", "--accelerator-name", "stub-npu") == 0
    assert main(["conform", "--compare", "before.json", "after.json"]) == 0
    assert "failed: agrees TENSOR_BOOL8  passed" in capsys.readouterr().out
    assert main(["conform", "--compare", "after.json", "before.json"]) == 1


def test_the_layers_of_a_model_are_tested(capsys):
    command = [*QUICK, "--model", str(shared("models", "tiny_resnet8_f32.tflite")), "--in-process", "--json"]
    with stub_driver.inject(WrongKernel("ADD")):
        assert main([*command, "--ops", "ADD,SOFTMAX"]) == 1
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [(row["name"], row["status"]) for row in rows] == [("ADD", "failed"), ("SOFTMAX", "passed")]


def test_cts_vectors_are_run(capsys):
    command = [*QUICK, "--vectors", str(shared("nnapi-cts", "FLOOR.jsonl.xz"))]
    assert main(command) == 0
    with stub_driver.inject(WrongKernel("FLOOR")):
        assert main(command) == 1
    assert "(floor" in capsys.readouterr().out


def test_a_run_in_which_nothing_passes_fails(capsys):
    with stub_driver.use_profile("takes-nothing"):
        assert main([*QUICK, "--ops", "ABS", "--junit", "report.xml"]) == 1
    assert "Nothing passed" in capsys.readouterr().out
    assert ElementTree.parse("report.xml").find("testsuite").get("failures") == "1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ops", "CONV2D"], "try CONV_2D"),
        (["--device", "npu"], "the devices are: stub-npu, nnapi-reference"),
        (["--driver", "./absent.so"], "could not be loaded"),
        (["--atol", "-1"], "atol is -1"),
        (["--time-budget", "0"], "time_budget is 0"),
        (["--replay", "."], "holds no script of a finding"),
        (["--vectors", "."], "holds no .jsonl"),
        (["--timeout", "0"], "timeout is 0"),
        (["--known-failures", "absent.txt"], "absent.txt"),
        (["--junit", "absent/report.xml"], "can't be written"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(capsys, arguments, message):
    assert main([*QUICK, *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def wait_for(condition):
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.01)
    pytest.fail("it never happened")


def processes_in(folder):
    """The live processes that work in this folder."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            found += [link.parent] * (link.readlink() == folder)
        except OSError:
            continue
    return found


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_no_child_outlives_the_command(tmp_path, ending, status):
    folder = tmp_path / "work"
    folder.mkdir()
    with stub_driver.inject(Hang("load")):
        command = [sys.executable, "-c", INTERRUPTIBLE, *QUICK, "--timeout", "600"]
        process = subprocess.Popen(
            command, cwd=folder, env=stub_driver.environment({"TMPDIR": str(tmp_path)})
        )
    try:
        wait_for(lambda: any("libneuralnetworks" in (p / "maps").read_text() for p in processes_in(folder)))
    finally:
        process.send_signal(ending)
    assert process.wait() == status
    wait_for(lambda: not processes_in(folder))
    assert not list(folder.iterdir())
