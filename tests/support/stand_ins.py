"""Programs that stand in for adb and ssh. The "device" is this machine, with a home folder of its own."""

import os
import textwrap
import threading
import time
from pathlib import Path

from support.bindings import NULL_DRIVER, build_library

_RECORD = """
    here=$(dirname "$0")
    printf '%s\\n' "$@" >> "$here/arguments"
    shell() {
        echo $$ > "$here/pid"
        unset XDG_CACHE_HOME
        echo "Welcome, and a banner with no end of line" | tr -d '\\n'
        HOME="$here/home folder" exec sh
    }
"""
_PROGRAMS = {
    "adb": """
        case "$1 $3" in
            devices*) echo "List of devices attached"; cat "$here/devices" ;;
            *logcat) cat "$here/logcat" ;;
            *shell) shell ;;
        esac
    """,
    "ssh": """
        if [ -e "$here/refusal" ]; then cat "$here/refusal" >&2; exit 255; fi
        shell
    """,
}


class StandIns:
    """Puts both on the PATH. Their files are in `folder`: devices, logcat and refusal say how they answer."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.home = folder, folder / "home folder"
        self.home.mkdir(parents=True)
        #: The agent's folder on the device.
        self.storage = self.home / ".cache" / "nnapi-py" / "remote"
        for name, text in _PROGRAMS.items():
            write_program(folder / name, _RECORD + text)
        (folder / "devices").write_text("PHONE1\tdevice\n")
        (folder / "logcat").write_text("")
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.delenv("ANDROID_SERIAL", raising=False)

    @property
    def arguments(self):
        return (self.folder / "arguments").read_text().splitlines()


def write_program(path, script):
    path.write_text("#!/bin/sh\n" + textwrap.dedent(script))
    path.chmod(0o755)


def null_driver_with(folder, function=None, body=""):
    """The null driver, with `body` as that of one function, such as "Model_addOperation"."""
    source = NULL_DRIVER.read_text()
    if function:
        for kind in ("NN", "ACCEPT", "ANSWER", "CREATE"):
            source = source.replace(f"{kind}({function})", f"{kind}(Unused)").replace(
                f"{kind}({function},", f"{kind}(Unused,"
            )
        headers = "".join(f"#include <{name}.h>\n" for name in ("signal", "stdio", "unistd"))
        source += f"{headers} int NN({function})(void) {{ {body}; return 0; }}"
    return build_library(folder / f"lib{function or 'null'}.so", source)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def hanging_driver(folder):
    """A driver that makes the file `folder/hung` when it computes, and never returns."""
    return null_driver_with(folder, "Execution_compute", f'fopen("{folder}/hung", "w"); for (;;) pause()')


def when_hung(folder, action):
    threading.Thread(target=lambda: (wait_until((folder / "hung").exists), action()), daemon=True).start()
