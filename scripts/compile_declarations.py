"""Writes the C declarations as cffi's precompiled modules. Parsing them would add 50 ms to every program."""

import runpy
from pathlib import Path

import cffi

ROOT = Path(__file__).resolve().parents[1]
# By path, since the packages can't be imported while a module that this writes is missing.
NNAPI = runpy.run_path(str(ROOT / "nnapi_py" / "declarations.py"))
NEURON = runpy.run_path(str(ROOT / "neuron_py" / "declarations.py"))
TFLITE = runpy.run_path(str(ROOT / "delegate_core" / "framework" / "declarations.py"))


def header(api):
    functions = NNAPI["functions"](api["PREFIX"], api["PROTOTYPES"]).values()
    return api["TYPES"] + "".join(f"{function.prototype()};" for function in functions)


#: The C text of each module.
MODULES = {
    "nnapi_py._ffi": header(NNAPI),
    "nnapi_py._android_ffi": NNAPI["LIBANDROID"],
    "neuron_py._ffi": header(NEURON),
    "delegate_core.framework._ffi": TFLITE["DECLARATIONS"],
}


def write(root):
    """Write every module under `root`, and return their paths within it."""
    paths = [Path(*name.split(".")).with_suffix(".py") for name in MODULES]
    for (name, text), path in zip(MODULES.items(), paths):
        ffi = cffi.FFI()
        ffi.cdef(text)
        ffi.set_source(name, None)
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        ffi.emit_python_code(str(root / path))
    return paths


if __name__ == "__main__":
    write(ROOT)
