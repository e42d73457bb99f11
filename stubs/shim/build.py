"""Generates the stub's exported C functions from the bindings' declarations, and links the libraries."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
NNAPI = runpy.run_path(str(ROOT / "nnapi_py" / "declarations.py"))
NEURON = runpy.run_path(str(ROOT / "neuron_py" / "declarations.py"))
CODES = runpy.run_path(str(ROOT / "nnapi_py" / "codes.py"))
#: As older adapters are: without the calls for extensions.
BASIC_NEURON = NEURON | {"PROTOTYPES": {0: re.sub(r"int \$\w*Extension[^;]*;", "", NEURON["PROTOTYPES"][0])}}

#: Each library: its path, its backend, its declarations and its feature level.
LIBRARIES = [
    ("libneuron_adapter.so", "neuron", NEURON, CODES["LATEST_FEATURE_LEVEL"]),
    ("basic/libneuron_adapter.so", "neuron", BASIC_NEURON, CODES["LATEST_FEATURE_LEVEL"]),
    ("libneuralnetworks.so", "nnapi", NNAPI, CODES["LATEST_FEATURE_LEVEL"]),
    *(
        (f"level-{level}/libneuralnetworks.so", "nnapi", NNAPI, level)
        for level in range(1, CODES["LATEST_FEATURE_LEVEL"])
    ),
]


def compiler():
    """The command that compiles C, or None where there is none that works."""
    usual = [sysconfig.get_config_var("CC") or "cc", "cc"]
    for command in map(shlex.split, [os.environ["CC"]] if os.environ.get("CC") else usual):
        trial = [*command, "-fsyntax-only", HERE / "forward.c"]
        if shutil.which(command[0]) and subprocess.run(trial, check=False).returncode == 0:
            return command
    return None


def forwarder(function):
    """The C definition of one exported function. Pointers reach Python as integers."""
    codes, values = "", ""
    for ctype, name in function.parameters:
        if ctype == "float":
            code, cast = "d", "(double)"
        elif ctype.endswith("*"):
            code, cast = "K", "(unsigned long long)(uintptr_t)"
        elif ctype.startswith(("uint", "size_t")):
            code, cast = "K", "(unsigned long long)"
        else:
            code, cast = "i", "(int)"
        codes += code
        values += f", {cast}{name}"
    # Without Python, a result code is OP_FAILED on both APIs, and a number is -1.
    failure = int(CODES["Result"].OP_FAILED) if function.returns == "int" else -1
    call = f'shim_forward(&function, "{function.name}", {failure}, "({codes})"{values})'
    return (
        f'__attribute__((visibility("default"))) {function.prototype()} {{\n'
        "    static PyObject *function;\n"
        f"    {call if function.returns == 'void' else f'return {call}'};\n"
        "}\n"
    )


def source(backend, declarations, level, python):
    """The C source of one library."""
    functions = NNAPI["functions"](declarations["PREFIX"], declarations["PROTOTYPES"]).values()
    python_bytes = "".join(f"\\{byte:03o}" for byte in os.fsencode(python))
    return "\n".join(
        [
            '#include "shim.h"',
            declarations["TYPES"],
            f'const char shim_backend[] = "{backend}";',
            f"const int shim_feature_level = {level};",
            f'const char shim_default_python[] = "{python_bytes}";',
            *(forwarder(function) for function in functions if function.level <= level),
        ]
    )


def build(folder, python=""):
    """Write every library under `folder`. A running process keeps the old file that it has mapped.

    `python` is the interpreter to start in other programs, for libraries outside its site-packages.
    """
    command = [*compiler(), "-O1", "-fPIC", "-fvisibility=hidden", "-pthread", f"-I{HERE}"]
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        subprocess.run([*command, "-c", HERE / "start.c", HERE / "forward.c"], cwd=scratch, check=True)
        for path, backend, declarations, level in LIBRARIES:
            target = Path(folder, path)
            (scratch / "exports.c").write_text(source(backend, declarations, level, python))
            link = ["-shared", f"-Wl,-soname,{target.name},-z,nodelete", "-o", target.name]
            files = ["exports.c", "start.o", "forward.o", "-ldl"]
            subprocess.run([*command, *link, *files], cwd=scratch, check=True)
            target.parent.mkdir(exist_ok=True)
            os.replace(scratch / target.name, target)
