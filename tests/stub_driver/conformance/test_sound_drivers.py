"""Nothing is reported of a sound driver, and nothing is claimed of what it doesn't support."""

import sys
import tempfile
from pathlib import Path

import pytest

import stub_driver
from stub_driver import WrongKernel
from stub_driver.conformance import Tolerances, conform
from stub_driver.conformance.known import Known, add_known, read_known


@pytest.mark.parametrize("backend", ["nnapi", "neuron"])
def test_every_operation_passes_on_the_stub(backend, tmp_path):
    report = conform("stub", backend=backend, examples=1)
    assert report.findings == []
    assert [row.status for row in report.rows] == ["passed"] * 109
    assert report.ok
    assert report.isolated
    assert not (tmp_path / "nnapi-findings").exists()


@pytest.mark.parametrize(
    "profile", sorted(set(stub_driver.PROFILES) - {"default", "takes-nothing", "ten-operations"})
)
def test_the_shipped_profiles_are_sound(profile):
    backend = "neuron" if profile.startswith("neuron") else "nnapi"
    with stub_driver.use_profile(profile) as chosen:
        report = conform("stub", backend=backend, ops="CONV_2D PACK", examples=1, in_process=True)
    assert report.findings == []
    assert report.driver.feature_level == chosen.feature_level
    assert (report.rows[1].note == f"not in feature level {chosen.feature_level}") == (
        chosen.feature_level < 6
    )
    assert report.ok or profile == "relaxed-only"


def test_what_is_unsupported_is_skipped_and_is_no_success():
    with stub_driver.use_profile("takes-nothing"):
        report = conform("stub", ops="ADD", examples=2)
    assert not report.ok
    assert (report.findings, report.passed, report.rows[0].rejected) == ([], 0, 0)
    assert (report.rows[0].status, report.rows[0].skipped) == ("skipped", 10)


def test_the_named_device_is_the_one_tested():
    with stub_driver.inject(WrongKernel("ABS")):
        report = conform("stub", device="nnapi-reference", ops="ABS", examples=1)
    assert report.ok
    assert report.driver.other_devices == ["stub-npu"]


def test_where_no_child_starts_the_driver_runs_here(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", "")
    report = conform("stub", ops="ABS", examples=1)
    assert report.ok
    assert not report.isolated
    assert not (tmp_path / "nnapi-findings").exists()


def test_a_finding_is_saved_even_if_its_folder_cannot_be_made(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "nnapi-findings").write_text("a file")
    with stub_driver.inject(WrongKernel("ABS")):
        (finding,) = conform("stub", ops="ABS", examples=1, in_process=True).findings
    assert "Op.ABS" in Path(finding.script).read_text()


def test_tolerances_apply():
    def nearly(call, outputs):
        return [(outputs[0] + 0.02).astype(outputs[0].dtype)]

    with stub_driver.inject(WrongKernel("SIN", nearly)):
        assert not conform("stub", ops="SIN", examples=1, in_process=True).ok
        assert conform("stub", ops="SIN", examples=1, in_process=True, tolerances=Tolerances(atol=0.03)).ok


def test_a_known_failure_covers_only_what_it_names(tmp_path):
    known = tmp_path / "known.txt"
    known.write_text("version 1\nFLOOR agrees TENSOR_FLOAT32  # ours\nFLOOR writes\nADD agrees\n")
    with stub_driver.inject(WrongKernel("FLOOR")):
        report = conform("stub", ops="FLOOR ABS", examples=2, known_failures=known)
        assert [finding.type for finding in report.findings] == ["TENSOR_FLOAT16"]
        add_known(known, report.findings)
        report = conform("stub", ops="FLOOR ABS", examples=2, known_failures=known)
    assert report.ok
    assert (report.rows[0].status, report.rows[0].passed) == ("known", 0)
    assert report.unused_known == ["FLOOR writes"]
    assert "# ours" in known.read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_known_failures_file_is_read_as_people_save_it(tmp_path, encoding):
    text = "# é\r\nVersion 1 \r\n\r\n\tconv_2d  Agrees \r\ngraphs * *"
    (tmp_path / "known.txt").write_bytes(text.encode(encoding))
    assert read_known("known.txt") == [Known("CONV_2D", "agrees"), Known("graphs")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must start with the line 'version 1'"),
        ("version 2\nADD agrees", "must start with the line 'version 1'"),
        ("version 1\nCONV2D agrees", "line 2: 'CONV2D' is not an NNAPI operation; try CONV_2D"),
        ("version 1\nADD", "line 2: expected an operation"),
        ("version 1\n\nADD wrong", "line 3: 'wrong' is not a property"),
        ("version 1\nADD agrees float", "line 2: 'float' is not an operand type"),
    ],
)
def test_a_bad_known_failures_file_is_explained(tmp_path, text, message):
    (tmp_path / "known.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_known("known.txt")
