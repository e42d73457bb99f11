"""Asks the other machine's shell what it is, builds the agent for it, sends that and starts it."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import LoadError
from ..files import write_atomically
from ..text import printable_lines
from . import toolchain
from .link import Link
from .routes import Route, find_route
from .toolchain import PLATFORMS, Platform
from .wire import REPLY, Reply

#: The agent's folder is kept under this many bytes.
FOLDER_LIMIT = 512 << 20

_START_SECONDS = 120  # long enough to type a password
_MARK = "nnapi-py "
#: The shell gets this as one line, and then reads either "clean" or the agent's size and bytes. No text of
#: the user's is in it. The agent removes its own file. The size check is for the caches that drivers write.
_SCRIPT = f"""
umask 077; system=linux; bits=$(getconf LONG_BIT 2>/dev/null);
folder=${{XDG_CACHE_HOME:-$HOME/.cache}}/nnapi-py/remote;
if [ -e /system/bin/linker -o -e /system/bin/linker64 ]; then
    system=android; bits=32; [ -e /system/bin/linker64 ] && bits=64;
    [ -w /data/local/tmp ] && folder=/data/local/tmp/nnapi-py;
fi;
set -- $(du -sk "$folder" 2>/dev/null) 0; used=$1;
[ $used -gt {FOLDER_LIMIT >> 10} ] && rm -rf "$folder/weights" "$folder/caches" && used=0;
property() {{ getprop $1 2>/dev/null; }};
echo; for fact in "$system" "$(uname -m)" "$bits" "$folder" "$used" "$HOME" "$(date +%s)" "$(uname -r)"
    "$(property ro.product.model)" "$(property ro.build.version.release)" "$(property ro.build.fingerprint)";
do echo "{_MARK}$fact"; done;
read size || exit;
if [ "$size" = clean ]; then rm -rf "$folder" && echo "{_MARK}removed"; exit; fi;
agent=$folder/agent.$$; export NNAPI_AGENT_FOLDER="$folder";
mkdir -p "$folder/weights" "$folder/caches" && chmod 700 "$folder" && : >"$agent" &&
dd bs=1 count=$size of="$agent" 2>/dev/null && chmod 700 "$agent" &&
exec $NNAPI_AGENT_RUNNER "$agent" "$agent";
rm -f "$agent"; exit
"""
_IMPORTS = {
    "libdl.so": "dlopen dlsym dlerror dladdr",
    "libc.so": """calloc realloc free _exit memcpy memset memcmp strlen mmap munmap signal setenv system
        open close dup2 fcntl ioctl ftruncate mkdir unlink poll read write syscall fork getpid setpgid kill
        waitpid prctl clock_gettime setrlimit""",
}


class Machine(NamedTuple):
    """What the other machine's shell says of it. The last three are empty off Android."""

    system: str
    processor: str
    bits: str
    #: Where the agent keeps its files.
    folder: str
    used_kb: str
    home: str
    #: Its clock when it was reached, in seconds since 1970.
    time: str
    kernel: str
    model: str
    android: str
    fingerprint: str

    @property
    def platform(self) -> Platform:
        """What the agent must be built for. The processor's name alone does not tell 32 bits from 64."""
        is_64 = self.bits == "64" if self.bits else self.processor in ("x86_64", "aarch64")
        if self.processor in ("x86_64", "i686") and is_64:
            return PLATFORMS[f"{self.system}-x86_64"]
        if self.processor in ("aarch64", "armv7l", "armv8l"):
            return PLATFORMS[f"{self.system}-{'arm64' if is_64 else 'armv7'}"]
        found = f"{self.bits}-bit {self.processor}" if self.bits else self.processor
        raise LoadError(f"The agent runs on arm64, armv7 and x86-64, not on {found}.")


def launch(route: Route) -> tuple[Link, Machine, Reply]:
    """A link to a new agent, and its greeting: `label` is its process id, and `code` its slots' address."""
    with _shell(route) as (link, machine):
        agent = agent_for(machine.platform)
        link.send(b"%d\n%s" % (len(agent), agent))
        return link, machine, Reply(*REPLY.unpack(link.receive(REPLY.size)))


def clean(remote: str) -> str:
    """Remove the agent's folder from a machine such as "adb" or "ssh:HOST", and return its path."""
    with _shell(find_route(remote)) as (link, machine):
        link.send(b"clean\n")
        _next_fact(link)
        link.close()
        return machine.folder


@contextmanager
def _shell(route: Route) -> Iterator[tuple[Link, Machine]]:
    link = Link(route.command, _START_SECONDS)
    problem = f"{route.name} could not be reached"
    try:
        link.send(" ".join(_SCRIPT.split()).encode() + b"\n")
        machine = Machine(*(_next_fact(link) for _ in Machine._fields))
        problem = f"On {route.name}, the agent's folder {machine.folder} could not be used"
        yield link, machine
    except EOFError:
        reason = printable_lines(link.close()) or (
            "it does not answer" if link.stalled else "the link closed"
        )
        raise LoadError(f"{problem}: {reason}") from None
    except BaseException:
        link.close()
        raise


def _next_fact(link: Link) -> str:
    """Other lines are those of a login script."""
    while not (line := link.receive_line()).startswith(_MARK):
        pass
    return line.removeprefix(_MARK)


def agent_for(platform: Platform) -> bytes:
    """The agent's program. It is built on first use, and cached in a file that starts with its SHA-256."""
    here = Path(__file__).parent
    sources = b"".join((here / name).read_bytes() for name in ("agent.c", "android_start.c"))
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nnapi-py", "agents")
    kept = folder / f"{platform.name}-{hashlib.sha256(sources).hexdigest()[:16]}"
    with suppress(OSError):
        data = kept.read_bytes()
        if hashlib.sha256(data[32:]).digest() == data[:32]:
            return data[32:]
    with tempfile.TemporaryDirectory() as scratch:
        imports = {library: names.split() for library, names in _IMPORTS.items()}
        toolchain.build([here / "agent.c"], platform, Path(scratch, "agent"), imports=imports)
        agent = Path(scratch, "agent").read_bytes()
    with suppress(OSError):  # a cache that can't be written only costs time
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(kept, hashlib.sha256(agent).digest(), agent)
    return agent
