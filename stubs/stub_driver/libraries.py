"""Where the stub's libraries are, and how another program finds them."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

FOLDER = Path(__file__).resolve().parent / "lib"
NAMES = {"nnapi": "libneuralnetworks.so", "neuron": "libneuron_adapter.so"}


def library_path(backend: str = "nnapi", feature_level: int | None = None) -> Path:
    """The stub library of a backend.

    An NNAPI library exports only the functions of `feature_level`, which defaults to the profile's.
    """
    from nnapi_py.codes import FEATURE_LEVEL_CODES, LATEST_FEATURE_LEVEL

    from .settings import current_profile

    if backend not in NAMES:
        raise ValueError(f"unknown backend {backend!r}; choose from {', '.join(NAMES)}")
    if feature_level is not None and backend != "nnapi":
        raise ValueError("only NNAPI has feature levels")
    if feature_level is not None and feature_level not in FEATURE_LEVEL_CODES:
        raise ValueError(f"the feature level is {feature_level!r}; it must be 1 to {LATEST_FEATURE_LEVEL}")
    profile = current_profile()
    level = feature_level or profile.feature_level
    if backend == "nnapi":
        variant = f"level-{level}" if level < LATEST_FEATURE_LEVEL else ""
    else:
        variant = "" if profile.neuron_extensions else "basic"
    path = FOLDER / variant / NAMES[backend]
    if not path.exists():
        raise FileNotFoundError(
            f"This install of nnapi-py is pure Python, so it lacks the stub's {NAMES[backend]}. To get it, "
            "reinstall from source on Linux with a C compiler, and with NNAPI_PURE_PYTHON unset: "
            "pip install --force-reinstall --no-deps --no-cache-dir SOURCE (an sdist, a folder or a git URL)"
        )
    return path


def environment(base: Mapping[str, str] | None = None) -> dict[str, str]:
    """`base` (by default `os.environ`), changed so that a command finds the stub by its library names.

    The command gets this Python, and the profile and faults that are in force.
    """
    from . import settings
    from .profile_file import dump_profile

    changed = dict(os.environ if base is None else base)
    folders = dict.fromkeys(str(library_path(backend).parent) for backend in NAMES)
    changed["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [*folders, changed.get("LD_LIBRARY_PATH")]))
    changed["NNAPI_STUB_PYTHON"] = sys.executable
    if profile := settings.profile_for_children():
        changed[settings.VARIABLE] = dump_profile(profile)
    return changed


def describe_python() -> None:
    """Print this interpreter and its shared libpython. The shim reads them to start Python in a client."""
    folders = sysconfig.get_config_var("LIBDIR"), Path(sys.base_prefix, "lib")
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    for library in (Path(folder, name) for folder in folders):
        if library.exists():
            print(sys.executable, library, sep="\n")
            return
    sys.exit(f"nnapi-py stub: {name} is not installed. On Debian it is in the package libpython3-dev.")
