"""Each guide works when it is followed in order, in an empty folder.

A block that follows "as `NAME`:" is saved under that name. Each line of an `sh` block is run, and must exit
with 0 unless its comment says "status 1". `text` blocks, which install things or need a device, are not run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

GUIDES = sorted((Path(__file__).parents[1] / "docs" / "guides").glob("*.md"))
BLOCK = re.compile(r"(?:as `(\S+)`:\n\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """This Python and its `nnapi` come first. The commands share bytecode, so that each starts sooner."""
    return os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(tmp_path_factory.mktemp("bytecode")),
    }


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.name)
def test_guide_can_be_followed(guide, tmp_path, environment):
    blocks = BLOCK.findall(guide.read_text())
    assert any(language == "sh" for _, language, _ in blocks)
    for name, language, text in blocks:
        if name:
            (tmp_path / name).write_text(text)
        elif language != "text":
            assert language == "sh", f"the guide doesn't say where to save this:\n{text}"
            for line in text.splitlines():
                done = subprocess.run(
                    line,
                    shell=True,
                    cwd=tmp_path,
                    env=environment,
                    capture_output=True,
                    text=True,
                    timeout=300,
                )
                assert done.returncode == int("status 1" in line), f"{line}\n{done.stdout}{done.stderr}"
                assert "Traceback" not in done.stderr, f"{line}\n{done.stderr}"
