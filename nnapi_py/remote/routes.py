"""How to get a shell on the other machine: through adb, through ssh, or here."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from typing import NamedTuple

from ..errors import InputError, LoadError

_ADB_SECONDS = 30
_ADB_ADVICE = {
    "unauthorized": "Unlock it, and accept the prompt to allow USB debugging.",
    "no": "This user may not open its USB device: add a udev rule, or join the group plugdev.",
    "offline": "Plug it in again, or run `adb reconnect offline`.",
}
_HOST = re.compile(r"(?!-)(?:[\w.+-]+@)?(?!-)(?:[\w.-]+|\[[\w:.%]+\])(:\d+)?", re.ASCII)
_SSH_OPTIONS = "-T -a -x -o ClearAllForwardings=yes -o ConnectTimeout=20 -o ServerAliveInterval=5"
#: Drivers run in processes of their own, so their lines are known only by their tags.
_DRIVER_TAG = re.compile(r"(?i)neural|nnapi|nnhal|neuron|apusys|mdla|\bnpu|hexagon|qnn|armnn|edgetpu|^DEBUG$")
_LOG_LINES = 15


class Route(NamedTuple):
    """`command` starts a shell there that reads its standard input. `adb` is adb with the device's serial."""

    name: str
    command: tuple[str, ...]
    adb: tuple[str, ...] = ()


def find_route(text: str) -> Route:
    """The route for "adb", "adb:SERIAL", "ssh:HOST" or "local". Nothing in `text` ever reaches a shell."""
    kind, _, place = text.partition(":")
    if kind == "adb":
        adb = _program("adb", "Install Android's platform tools, and put them on the PATH.")
        serial = _choose_device(adb, place or os.environ.get("ANDROID_SERIAL", ""))
        return Route(f"adb:{serial}", (adb, "-s", serial, "shell", "-T", "sh"), (adb, "-s", serial))
    if kind == "ssh":
        host = place.removeprefix("//")
        if not (matched := _HOST.fullmatch(host)):
            raise InputError(f"{text!r} names no host: write ssh:HOST, ssh:USER@HOST or ssh:USER@HOST:PORT")
        ssh = _program("ssh", "Install OpenSSH's client.")
        destination = f"ssh://{host}" if matched[1] else host.replace("[", "").replace("]", "")
        return Route(f"ssh:{host}", (ssh, *_SSH_OPTIONS.split(), "--", destination, "sh"))
    if text != "local":
        raise InputError(f"{text!r} is no remote: write adb, adb:SERIAL, ssh:HOST or local")
    if sys.platform != "linux":
        raise LoadError('The remote "local" needs Linux. Reach a device with adb or ssh:HOST.')
    return Route("local", ("/bin/sh",))


def _program(name: str, advice: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise LoadError(f"{name} was not found. {advice}")
    return path


def _ask_adb(*command: str) -> str:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_ADB_SECONDS)
    except subprocess.TimeoutExpired:
        raise LoadError("adb does not answer. Run `adb kill-server`, and try again.") from None
    if done.returncode:
        raise LoadError(f"adb failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode(errors="replace")


def _choose_device(adb: str, serial: str) -> str:
    states = dict(re.findall(r"^(.+)\t(\w+)", _ask_adb(adb, "devices"), re.M))
    listed = ", ".join(states)
    if not states:
        raise LoadError(
            "adb sees no device. Plug one in, and turn on USB debugging in its developer options."
        )
    if not serial and len(states) > 1:
        raise LoadError(f"adb sees several devices: {listed}. Choose one with adb:SERIAL.")
    serial = serial or next(iter(states))
    if serial not in states:
        raise LoadError(f"adb sees no device {serial!r}, only {listed}.")
    if (state := states[serial]) != "device":
        advice = _ADB_ADVICE.get(state, "Start Android on it.")
        raise LoadError(f"The device {serial} is {'not accessible' if state == 'no' else state}. {advice}")
    return serial


def recent_log(route: Route, since: str, pid: int) -> list[str]:
    """The latest warnings and errors in logcat from the agent's process and from drivers, and no app's.

    `since` is a time on the device, in seconds since 1970.
    """
    if not (route.adb and since.isdecimal()):
        return []
    try:
        _choose_device(route.adb[0], route.adb[-1])  # logcat would wait for a device that is gone
        log = _ask_adb(*route.adb, "logcat", "-d", "-v", "brief", "-t", f"{since}.000", "*:W")
    except LoadError:
        return []
    lines = re.finditer(r"^[WEF]/(.*?) *\( *(\d+)\): [^\r\n]*", log, re.M)
    ours = [line[0] for line in lines if int(line[2]) == pid or _DRIVER_TAG.search(line[1])]
    return [f"logcat: {line}" for line in ours[-_LOG_LINES:]]
