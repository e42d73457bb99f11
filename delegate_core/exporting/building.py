"""Builds an export for a phone or a board, with no NDK."""

from __future__ import annotations

import re
from pathlib import Path

from nnapi_py.remote import toolchain

_RUNTIME = "plan", "runtime", "driver", "memory", "convert", "hash"
_SOURCES = {
    "delegate.so": ("delegate", "recognise", *_RUNTIME),
    "libmodel.so": ("model", *_RUNTIME),
    "main": ("main", "model", *_RUNTIME),
}
_FLAGS = "-std=c99 -O2 -Wall -Wextra -Werror -fvisibility=hidden"


def find_platform(name: str) -> toolchain.Platform:
    if name not in toolchain.PLATFORMS:
        raise ValueError(f"there is no platform {name!r}; choose from {', '.join(toolchain.PLATFORMS)}")
    return toolchain.PLATFORMS[name]


def cross_build(folder: Path, platform: toolchain.Platform, whole: bool) -> list[Path]:
    """Build in a subfolder that is named after the platform, and return the files made."""
    place, flags = folder / platform.name, [*_FLAGS.split(), f"-I{folder.absolute()}"]
    place.mkdir(exist_ok=True)
    imports, names = _imports((folder / "system.h").read_text()), [*_SOURCES] if whole else ["delegate.so"]
    for name in names:
        sources = [folder.absolute() / f"{source}.c" for source in _SOURCES[name]]
        toolchain.build(sources, platform, place / name, imports=imports, shared=name != "main", flags=flags)
    return [place / name for name in names]


def _imports(header: str) -> dict[str, list[str]]:
    """The functions that system.h declares, under the comments that name their libraries."""
    sections = re.findall(r"/\* (lib\w+\.so) \*/\n(.*?)(?=/\*|#endif)", header, re.DOTALL)
    return {library: re.findall(r"(\w+)\)?\((?!mem)", text) for library, text in sections}
