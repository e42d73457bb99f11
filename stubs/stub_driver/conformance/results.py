"""What a run found, as data."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from .case import Case
from .target import DriverInfo

FORMAT_VERSION = 1
#: The row of a driver that dies before any model is tried.
LOAD = "load"


@dataclass
class Finding:
    """A broken property, with the smallest case that was found to break it.

    `operation` is the name of its row, and `type` the main type, for a valid model of one operation.
    """

    operation: str
    property: str
    message: str
    type: str = ""
    #: The C function that failed, crashed or hung; the signal; and what the driver printed before it died.
    call: str = ""
    signal: str = ""
    output: str = ""
    #: The operations of the case, and the script that reproduces it.
    operations: list[str] = field(default_factory=list)
    script: str = ""
    #: The same case as a C program, and as a spec for Android's test generator where it can be one.
    c_program: str = ""
    cts_spec: str = ""
    case: Case | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return (
            f"{' '.join(filter(None, (self.operation, self.type)))} breaks '{self.property}': {self.message}"
        )


@dataclass
class Row:
    """The cases of one operation, or of "graphs", "lifetime", "calls" or "load"."""

    name: str
    #: Valid models for which every property held, and those that the device does not support.
    passed: int = 0
    skipped: int = 0
    #: Invalid models that were rejected, and cases that failed as the known-failures file says.
    rejected: int = 0
    known: int = 0
    #: The main types in which a model passed.
    types: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: Why nothing was tried, if so.
    note: str = ""
    seconds: float = 0.0
    #: How many cases of each series have been tried, which is where a resumed run goes on.
    tried: dict[str, int] = field(default_factory=dict)
    #: False once a model has failed when run plainly. The operation is then kept out of the combined rows.
    sound: bool = True

    @property
    def status(self) -> str:
        """One of "failed", "known", "passed" and "skipped"."""
        return (
            "failed" if self.findings else "known" if self.known else "passed" if self.passed else "skipped"
        )

    @property
    def outcome(self) -> str:
        """The status, with what failed or else the types that passed."""
        failures = sorted(f"{found.property} {found.type}".strip() for found in self.findings)
        details = ", ".join(failures or sorted(name.removeprefix("TENSOR_") for name in self.types))
        return f"{self.status}: {details}" if details else self.status


@dataclass
class Report:
    """The results of a run."""

    driver: DriverInfo
    seed: int
    examples: int | None
    #: Whether the driver ran in a child process.
    isolated: bool
    rows: list[Row] = field(default_factory=list)
    #: The entries of the known-failures file that were tried, and matched no failure.
    unused_known: list[str] = field(default_factory=list)
    #: The trials that were left out from some point on, having failed in several rows.
    dropped_trials: list[str] = field(default_factory=list)
    #: Why the run ended before it had tried all its cases: "time", "interrupted", or "" if it did not.
    stopped: str = ""

    @property
    def findings(self) -> list[Finding]:
        """Every failure that is not a known one."""
        return [finding for row in self.rows for finding in row.findings]

    @property
    def passed(self) -> int:
        """The number of valid models for which every property held."""
        return sum(row.passed for row in self.rows)

    @property
    def ok(self) -> bool:
        """Whether there is no finding, something passed, and the run was not interrupted."""
        return self.passed > 0 and not self.findings and self.stopped != "interrupted"

    def to_json(self) -> dict[str, Any]:
        """The report as plain data."""
        return {
            "format": FORMAT_VERSION,
            "ok": self.ok,
            **_plain(self, "rows"),
            "driver": _plain(self.driver),
            **{name: sum(getattr(row, name) for row in self.rows) for name in _COUNTS},
            "rows": [{**_plain(row, "findings"), "status": row.status} for row in self.rows],
            "findings": [_plain(finding, "case") for finding in self.findings],
        }


def read_report(path: str | os.PathLike[str]) -> Report:
    """The report in a file that holds `Report.to_json` as JSON. Its findings have no `case`."""
    try:
        data = json.loads(Path(path).read_bytes())
        if data["format"] != FORMAT_VERSION:
            raise ValueError(f"it has format {data['format']}, and this release reads {FORMAT_VERSION}")
        rows = [_record(Row, row) for row in data["rows"]]
        for finding in (_record(Finding, found) for found in data["findings"]):
            {row.name: row for row in rows}[finding.operation].findings.append(finding)
        return _record(Report, {**data, "driver": _record(DriverInfo, data["driver"]), "rows": rows})
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{os.fspath(path)} is not a report of nnapi conform: {error}") from None


def differences(old: Report, new: Report) -> list[tuple[str, str, str]]:
    """Each row whose outcome differs between two runs: its name, and its outcome in each."""
    before, after = ({row.name: row.outcome for row in report.rows} for report in (old, new))
    pairs = ((name, before.get(name, "not run"), after.get(name, "not run")) for name in before | after)
    return [pair for pair in pairs if pair[1] != pair[2]]


def _record(kind: Any, data: dict[str, Any]) -> Any:
    return kind(**{found.name: data[found.name] for found in fields(kind) if found.name in data})


_COUNTS = "passed", "skipped", "rejected", "known"


def _plain(record: Any, *left_out: str) -> dict[str, Any]:
    return {found.name: getattr(record, found.name) for found in fields(record) if found.name not in left_out}
