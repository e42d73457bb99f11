"""Declarations, enumerations and struct layouts, against the recorded ABI."""

import json
import re
import subprocess
from pathlib import Path

import pytest

import neuron_py
import nnapi_py
from neuron_py.constants import neuron_constants
from neuron_py.runtime import API as NEURON
from nnapi_py import codes
from nnapi_py.constants import nnapi_constants
from nnapi_py.runtime import API as NNAPI
from support.shared import shared

each_api = pytest.mark.parametrize("api", [NNAPI, NEURON], ids=lambda api: api.backend)

#: What docs/neuron.md lists as reachable only through `runtime.lib`.
RAW_ONLY = re.compile(r"^## Raw functions\n(.*?)(^## |\Z)", re.MULTILINE | re.DOTALL)
ROOT = Path(__file__).parents[2]


def recorded(api):
    return json.loads(shared("abi", f"{api.backend}.json").read_text())


def members(enum, prefix):
    return {prefix + name: int(member) for name, member in enum.__members__.items()}


@each_api
def test_functions_match(api):
    functions = recorded(api)["functions"]
    assert set(api.functions) == set(functions)
    for name, fact in functions.items():
        # A C++ reference is a pointer, and const on a value is no part of the ABI.
        types = [p["type"].replace("&", "*").replace("const size_t", "size_t") for p in fact["params"]]
        assert [ctype for ctype, _ in api.functions[name].parameters] == types, name
        assert api.functions[name].returns == fact["returns"], name


def test_feature_levels_match():
    for name, fact in recorded(NNAPI)["functions"].items():
        level = codes.feature_level_of(fact["api_level"]) if fact["api_level"] else 8
        assert NNAPI.functions[name].level == level, name


@each_api
def test_struct_layouts_match(api):
    if api.ffi.sizeof("void*") != 8:
        pytest.skip("the recorded offsets are for 64 bits")
    for name, fact in recorded(api)["structs"].items():
        fields = [(field, found.type, found.offset) for field, found in api.ffi.typeof(name).fields]
        assert fields == [(f["name"], api.ffi.typeof(f["type"]), f["offset_lp64"]) for f in fact["fields"]]
        assert api.ffi.sizeof(name) == fact["size_lp64"]


#: Offsets and then the size, by the ARM procedure call standard: every field here is aligned to its size.
ARM32_LAYOUTS = {
    "OperandType": [0, 4, 8, 12, 16, 20],
    "SymmPerChannelQuantParams": [0, 4, 8, 12],
    "PerChannelQuantParams": [0, 4, 8, 12, 16, 20],
    "RuntimeVersion": [0, 1, 2, 3],
}


@each_api
def test_struct_layouts_on_32_bits(api):
    """cffi lays structs out as the platform's compiler does. With no 8-byte field, any ILP32 one agrees."""
    checks = ['_Static_assert(sizeof(void*) == 4, "");']
    native = api.ffi.sizeof("void*") == 4
    types = {"nnapi": nnapi_py, "neuron": neuron_py}[api.backend].declarations.TYPES
    for name in re.findall(r"} (\w+);", types):
        *offsets, size = ARM32_LAYOUTS[name.removeprefix(api.prefix)]
        for (field, found), offset in zip(api.ffi.typeof(name).fields, offsets, strict=True):
            assert found.type.kind == "pointer" or api.ffi.sizeof(found.type) <= 4
            assert found.offset == offset or not native
            checks.append(f'_Static_assert(__builtin_offsetof({name}, {field}) == {offset}, "{field}");')
        checks.append(f'_Static_assert(sizeof({name}) == {size}, "{name}");')
    command = ["cc", *([] if native else ["-m32"]), "-ffreestanding", "-fsyntax-only", "-x", "c", "-"]
    if subprocess.run(command, input=b"", capture_output=True).returncode:
        pytest.skip("this compiler has no 32-bit target")
    subprocess.run(command, input=f"#include <stdint.h>\n{types}{''.join(checks)}", text=True, check=True)


def enumerated(facts):
    return {name: value for enumeration in facts["enums"].values() for name, value in enumeration.items()}


def test_nnapi_constants_match():
    facts = recorded(NNAPI)
    assert nnapi_constants() == enumerated(facts) | facts["constants"]


def test_neuron_constants_match():
    facts, constants = recorded(NEURON), neuron_constants()
    del constants["NEURON_REVERSE"], constants["NEURON_QUANTIZED_LSTM"]  # the sources don't name these
    assert constants == enumerated(facts) | facts["constants"]
    hints = facts["chromeos_delegate_enums"]["OptimizationHint"]
    for name, value in members(neuron_py.OptimizationHint, "").items():
        assert hints["kOptimization" + name.title().replace("_", "")] == value


@each_api
def test_raw_library_has_every_function(api):
    runtime = {"nnapi": nnapi_py, "neuron": neuron_py}[api.backend].load("stub")
    assert all(callable(getattr(runtime.lib, name)) for name in api.functions)


@each_api
def test_each_function_has_a_wrapper_or_is_documented_as_raw(api):
    files = [path for path in ROOT.glob("n*_py/*.py") if path.name != "declarations.py"]
    source = "".join(path.read_text() for path in files)
    for role in ("Input", "Output"):
        source += source.replace("Execution_set{role}", f"Execution_set{role}")
    unwrapped = {
        name for name in api.functions if not re.search(rf'[".]{name.removeprefix(api.prefix)}\b', source)
    }
    section = RAW_ONLY.search((ROOT / "docs" / "neuron.md").read_text())[1]
    assert unwrapped == set(re.findall(rf"`({api.prefix}\w+)`", section))
