"""A whole run: every row in turn, within a time budget, and on from where an earlier run stopped."""

from __future__ import annotations

import itertools
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from nnapi_py.files import write_atomically

from .case import Broken, Case
from .known import ANY, COMBINED
from .results import LOAD, Report, Row, read_report
from .settings import Settings
from .suite import Suite
from .target import Target
from .variants import named_operations, variants

#: The run ends once this many operations in a row kill the driver before any model passes.
_HOPELESS = 3
#: With a time budget, every row gets these shares of a full run's cases in turn, and then ever more.
_FIRST_SHARES = 0.05, 0.2, 0.5


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run. `report` has what it had found."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report


def conform(
    driver: str | os.PathLike[str] | None = None,
    *,
    backend: str = "nnapi",
    device: str | None = None,
    remote: str | None = None,
    ops: Iterable[str | int] | str | None = None,
    cases: Mapping[str, Sequence[Case]] | None = None,
    resume: str | os.PathLike[str] | None = None,
    progress: Callable[[Report, int], object] | None = None,
    **settings: Any,
) -> Report:
    """Test a driver. `ops` limits the operations, and `settings` are the fields of `Settings`.

    cases: what to try in place of generated models, by the name of its row.
    resume: a JSON file that is given the report after each row. If it exists, the run goes on from there.
    progress: gets the report so far and the number of rows to come in all, at the start and after each row.
    """
    operations = [code.name for code in named_operations(ops)]
    names = (
        [*operations, *COMBINED] if cases is None else [n for n in cases if ops is None or n in operations]
    )
    target = Target(backend, None if driver is None else os.fspath(driver), device, remote)
    suite = Suite(target, Settings(**settings), operations)
    earlier = read_report(resume) if resume and os.path.exists(resume) else None
    report = Report(suite.info, suite.settings.seed, suite.settings.examples, isolated=False)

    def advanced() -> None:
        report.isolated, report.dropped_trials = suite.isolated, suite.dropped_trials
        if resume and report.rows and report.rows[-1].name != LOAD:
            write_atomically(resume, json.dumps(report.to_json()).encode())
        if progress:
            progress(report, max(len(names), len(report.rows)))

    try:
        suite.open()
        report.driver = suite.info
        if earlier:
            _take_over(report, earlier)
        report.stopped = "interrupted"  # what the file says, should this process be killed
        advanced()
        report.stopped = _fill(suite, report, names, cases, advanced)
    except Broken as broken:
        report.stopped = ""
        report.rows.append(Row(LOAD, findings=[suite.finding(LOAD, None, broken)]))
    except KeyboardInterrupt:
        report.stopped = "interrupted"
        advanced()
        raise Interrupted(report) from None
    finally:
        suite.close()
    tried = {ANY, *(row.name for row in report.rows if row.status in ("passed", "known"))}
    if not (report.stopped or earlier):
        report.unused_known = [str(e) for e in suite.known if e.operation in tried and e not in suite.matched]
    advanced()
    return report


def _take_over(report: Report, earlier: Report) -> None:
    for name in ("backend", "path", "device", "version"):
        if (old := getattr(earlier.driver, name)) != (new := getattr(report.driver, name)):
            raise ValueError(f"the run to resume tested a driver whose {name} was {old!r}, not {new!r}")
    if earlier.seed != report.seed:
        raise ValueError(f"the run to resume had the seed {earlier.seed}, not {report.seed}")
    report.rows = earlier.rows


def _fill(
    suite: Suite,
    report: Report,
    names: Sequence[str],
    cases: Mapping[str, Sequence[Case]] | None,
    advanced: Callable[[], None],
) -> str:
    """Try each row's cases. Returns "time" if the budget ran out before a full run's were tried."""
    shares: Iterable[float] = [1]
    if budget := suite.settings.time_budget:
        suite.deadline = time.monotonic() + budget
        is_open_ended = suite.settings.examples is None and cases is None
        shares = itertools.chain(_FIRST_SHARES, itertools.count(1) if is_open_ended else [1])
    rows = {row.name: row for row in report.rows}
    for share in shares:
        before = [dict(row.tried) for row in report.rows]
        for name in names:
            if name not in rows:
                report.rows.append(rows.setdefault(name, Row(name)))
            if cases is None:
                _fill_row(suite, rows[name], report.rows, share)
            else:
                suite.given(rows[name], cases[name], share)
            advanced()
        if time.monotonic() > suite.deadline:
            return "time" if share <= 1 else ""
        if share > 1 and before == [row.tried for row in report.rows]:
            break  # every row has ended in a finding
    return ""


def _fill_row(suite: Suite, row: Row, rows: list[Row], share: float) -> None:
    deaths = [other for other in rows if any(found.property == "survives" for found in other.findings)]
    if len(deaths) >= _HOPELESS and not any(other.passed for other in rows):
        row.note = "" if row.findings else "not tried: the driver dies on every model"
    elif row.name in COMBINED:
        sound = {other.name: other.types for other in rows if other.sound}
        choices = [found for found in variants() if found.type.name in sound.get(found.code.name, ())]
        suite.combined(row.name, choices, row, share)
    else:
        suite.operation(row.name, row, share)
