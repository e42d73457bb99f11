"""Builds C programs and shared libraries for phones and boards with the `ziglang` package, and no NDK."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ..errors import Error

_ANDROID_LINK_FLAGS = (
    "-z max-page-size=16384 -z now -z relro -z noexecstack --hash-style=both --no-undefined -s"
)


class BuildError(Error):
    """The compiler is not installed, or it failed."""


class Platform(NamedTuple):
    """What to build for. `triple` is the compiler's name for it, and `word` the size of a pointer."""

    system: str
    machine: str
    triple: str
    word: int

    @property
    def name(self) -> str:
        """Its key in `PLATFORMS`, such as "android-arm64"."""
        return f"{self.system}-{self.machine}"


#: Android from API 27, and Linux from glibc 2.17.
PLATFORMS = {
    platform.name: platform
    for platform in (
        Platform("android", "arm64", "aarch64-linux-android27", 8),
        Platform("android", "armv7", "armv7a-linux-androideabi27", 4),
        Platform("android", "x86_64", "x86_64-linux-android27", 8),
        Platform("linux", "arm64", "aarch64-linux-gnu.2.17", 8),
        Platform("linux", "armv7", "arm-linux-gnueabihf.2.17", 4),
        Platform("linux", "x86_64", "x86_64-linux-gnu.2.17", 8),
    )
}


def build(
    sources: Sequence[Path],
    platform: Platform,
    output: Path,
    *,
    imports: Mapping[str, Iterable[str]],
    shared: bool = False,
    flags: Sequence[str] = ("-Os",),
) -> None:
    """Compile and link C files into a program, or with `shared` a library.

    For Android there are only the compiler's own headers, such as stdint.h, so the sources must declare the
    system's functions themselves. `imports` names those by library: {"libc.so": ["malloc"]}.
    """
    output = output.absolute()
    kind = ["-shared", f"-soname={output.name}"] if shared else ["-pie"]
    if platform.system == "linux":
        linking = ["-shared", f"-Wl,{kind[1]}"] if shared else kind
        _zig(
            "cc", "-target", platform.triple, *flags, "-fPIC", *linking, "-s", *sources, "-ldl", "-o", output
        )
        return
    imported = {library: [*names] for library, names in imports.items()}
    if not shared:
        sources = [Path(__file__).with_name("android_start.c"), *sources]
        imported.setdefault("libc.so", []).append("__libc_init")
        kind += ["--dynamic-linker", "/system/bin/linker64" if platform.word == 8 else "/system/bin/linker"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        objects = [_compile(file, platform, folder / f"{at}.o", flags) for at, file in enumerate(sources)]
        stand_ins = [_stand_in(folder / library, names, platform) for library, names in imported.items()]
        _zig("ld.lld", *kind, *_ANDROID_LINK_FLAGS.split(), *objects, *stand_ins, "-o", output)


def _compile(source: Path, platform: Platform, output: Path, flags: Sequence[str]) -> Path:
    """`zig cc` refuses Android, so this goes to its clang. With "-meabi gnu", ARM code calls plain memcpy."""
    freestanding = "-fPIC -ffreestanding -nostdlibinc -fno-stack-protector -fno-unwind-tables -meabi gnu"
    headers = "-isystem", _package() / "lib" / "include"
    _zig(
        "clang",
        f"--target={platform.triple}",
        *flags,
        *freestanding.split(),
        *headers,
        "-c",
        source,
        "-o",
        output,
    )
    return output


def _stand_in(library: Path, names: Iterable[str], platform: Platform) -> Path:
    """A library of empty functions to link against, in place of Android's own."""
    source, versions = library.with_suffix(".c"), library.with_suffix(".map")
    source.write_text("".join(f"void {name}(void) {{}}\n" for name in sorted(set(names))))
    versions.write_text("LIBC { global: *; };")
    compiled = _compile(source, platform, library.with_suffix(".o"), ["-w"])
    versioned = [f"--version-script={versions}"] if library.name in ("libc.so", "libdl.so", "libm.so") else []
    _zig("ld.lld", "-shared", f"-soname={library.name}", *versioned, compiled, "-o", library)
    return library


def _package() -> Path:
    found = find_spec("ziglang")
    if found is None or found.origin is None:
        raise BuildError("Building for a device needs a compiler: pip install 'nnapi-py[remote]'")
    return Path(found.origin).parent


def _zig(*arguments: str | Path) -> None:
    program = _package() / ("zig.exe" if sys.platform == "win32" else "zig")
    done = subprocess.run([program, *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise BuildError(f"zig {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}")
