"""The folder of findings: each one as a Python script, a C program and a spec for Android's tests."""

from __future__ import annotations

import hashlib
import os
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nnapi_py.files import write_atomically

from .c_program import c_program
from .case import Case
from .cts_spec import cts_spec
from .hosts import stub_profile
from .known import COMBINED, GRAPHS
from .results import LOAD, Finding
from .script import read_script, script_for
from .settings import Settings
from .target import DriverInfo, Target
from .variants import named_operations

_SPEC_SUFFIX = ".mod.py"


class FindingsFolder:
    """Saves findings, and the case that is running where a crash would end the run."""

    def __init__(self, target: Target, settings: Settings) -> None:
        self._target, self._settings = target, settings
        self._path = Path(settings.findings_dir)
        self._existed = self._path.exists()
        self._journal: Path | None = None

    def save(self, finding: Finding, info: DriverInfo) -> None:
        """Write the finding's files, and note their paths in it."""
        case, settings = finding.case, self._settings
        script = self._script(case, str(finding), info)
        stem = f"{finding.operation}-{finding.property}-{hashlib.sha256(script.encode()).hexdigest()[:8]}"
        finding.script = str(self._write(f"{stem}.py", script))
        program = c_program(case, str(finding), info, settings.tolerances, settings.timeout)
        finding.c_program = str(self._write(f"{stem}.c", program))
        if case and (spec := cts_spec(case, str(finding))):
            finding.cts_spec = str(self._write(stem.lower().replace("-", "_") + _SPEC_SUFFIX, spec))

    def note_running(self, case: Case | None, info: DriverInfo) -> None:
        """Keep this case's script until the next one's, or until `close`."""
        script = self._script(case, "This was running when the process ended.", info)
        self._journal = self._write(f"running-{os.getpid()}.py", script)

    def close(self) -> None:
        """Remove the running case's script."""
        if self._journal:
            self._journal.unlink(missing_ok=True)
            if not self._existed:
                with suppress(OSError):  # it stays if it holds findings
                    self._path.rmdir()

    def _script(self, case: Case | None, found: str, info: DriverInfo) -> str:
        target, profile = replace(self._target, device=info.device or self._target.device), None
        if info.is_stub or target.driver == "stub":
            target = replace(target, driver="stub")
        elif target.driver and not target.remote and os.path.exists(target.driver):
            target = replace(target, driver=os.path.abspath(target.driver))
        with suppress(ValueError):  # a fault that holds a function can't be written down
            profile = stub_profile()
        return script_for(case, found, target, self._settings.tolerances, self._settings.timeout, profile)

    def _write(self, name: str, text: str) -> Path:
        """A folder that can't be written costs no finding: a temporary one takes its place."""
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path / name, text.encode())
        except OSError:
            self._path = Path(tempfile.mkdtemp(prefix="nnapi-findings-"))
            write_atomically(self._path / name, text.encode())
        return self._path / name


def saved_cases(path: str | os.PathLike[str]) -> dict[str, list[Case]]:
    """The cases of a finding's script, or of a folder of them, by row. Each is labelled with its file."""
    scripts = sorted(Path(path).glob("*.py")) if os.path.isdir(path) else [Path(path)]
    rows: dict[str, list[Case]] = {}
    for script in (found for found in scripts if not found.name.endswith(_SPEC_SUFFIX)):
        if case := read_script(script):  # a finding in loading has none, and every run loads the driver
            rows.setdefault(_row_of(script, case), []).append(replace(case, label=str(script)))
    if not rows and not any(script.name.startswith(LOAD) for script in scripts):
        raise ValueError(f"{os.fspath(path)} holds no script of a finding")
    return rows


def _row_of(script: Path, case: Case) -> str:
    name = script.name.partition("-")[0]
    with suppress(ValueError):
        return name if name in COMBINED else named_operations([name])[0].name
    return GRAPHS
