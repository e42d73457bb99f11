"""Lends the stub's packages to a client whose own Python, of another environment, lacks them.

The shim runs this module in the Python that has nnapi-py, and gives what it prints to `borrow` in the client.
There nothing of ours can be imported yet, so it uses only the standard library.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import json
import sys
import sysconfig
from pathlib import Path
from typing import Any

_OURS = "stub_driver", "nnapi_py", "neuron_py"
#: These work only in a Python of the version that they were built for.
_COMPILED = "numpy", "_cffi_backend"


class _Finder:
    """Finds the lent packages, and no others of their environment."""

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        folder = self._folders.get(name)
        return importlib.machinery.PathFinder.find_spec(name, [folder]) if folder else None


def describe() -> dict[str, Any]:
    """This Python, and the folder that holds each package."""
    folders = {}
    for name in _OURS + _COMPILED:
        spec = importlib.util.find_spec(name)
        assert spec
        assert spec.origin
        folders[name] = str(Path(spec.origin).parents[1 if spec.submodule_search_locations else 0])
    return {"script": __file__, "abi": sysconfig.get_config_var("SOABI"), "folders": folders}


def borrow(lent: dict[str, Any]) -> None:
    """Make the packages of `describe` importable in this Python, after any that it has itself."""
    lacking = [name for name in _COMPILED if importlib.util.find_spec(name) is None]
    if lacking and lent["abi"] != sysconfig.get_config_var("SOABI"):
        raise ImportError(
            f"the stub runs inside this Python and needs {' and '.join(lacking)}, which it can't borrow "
            f"from another version of Python. Install them with: {sys.executable} -m pip install numpy cffi"
        )
    sys.meta_path.append(_Finder(lent["folders"]))


if __name__ == "__main__":
    print(json.dumps(describe()))
