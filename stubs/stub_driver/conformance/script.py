"""A case as a Python script that tries it again."""

from __future__ import annotations

import argparse
import ast
import base64
import os
import zlib
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nnapi_py.codes import Op, OperandCode
from nnapi_py.spec import OMITTED, Array, ChannelScales, ModelSpec, Operand, Operation, Shape

from ..settings import use_profile
from .case import Broken, Case
from .hosts import host_for
from .reference import Tolerances
from .target import Target

#: A larger array is written as compressed bytes.
_MOST_NUMBERS = 4096
_TEMPLATE = '''"""Tries one case on a driver, and exits with 1 if it fails. See --help for other drivers."""

import numpy as np
from numpy import inf, nan

from nnapi_py.codes import Op, OperandCode
from nnapi_py.spec import OMITTED, ChannelScales, ModelSpec, Operand, Operation
from stub_driver.conformance import Case, Target, Tolerances, replay
from stub_driver.conformance.script import unpacked

FOUND = {found!r}

case = {case}

if __name__ == "__main__":
    raise SystemExit(
        replay(
            case,
            {target!r},
            {tolerances!r},
            timeout={timeout!r},
            stub_profile={profile!r},
        )
    )
'''


def script_for(
    case: Case | None, found: str, target: Target, tolerances: Tolerances, timeout: float, profile: str | None
) -> str:
    """The script's text. With no case, it only loads the driver."""
    settings = {"target": target, "tolerances": tolerances, "timeout": timeout, "profile": profile}
    return _TEMPLATE.format(found=found, case=_case(case) if case else None, **settings)


def _case(case: Case) -> str:
    fields = [_model(case.spec), f"inputs={_block('(', map(_value, case.inputs), ')')}"]
    named = "mistake", "calls", "ignored", "inexact", "label"
    fields += [f"{name}={getattr(case, name)!r}" for name in named if getattr(case, name)]
    if case.alternatives is not None:
        pairs = (f"{index}: {_value(value)}" for index, value in case.alternatives.items())
        fields.append(f"alternatives={_block('{', pairs, '}')}")
    if case.expected is not None:
        fields.append(f"expected={_block('(', map(_value, case.expected), ')')}")
    if case.trials is not None:
        fields.append(f"trials={case.trials!r}")
    if case.others:
        fields.append(f"others={_block('(', map(_case, case.others), ')')}")
    return _block("Case(", fields, ")")


def _block(opening: str, items: Any, closing: str) -> str:
    lines = [f"    {line}" for item in items for line in f"{item},".split("\n")]
    return "\n".join([opening, *lines, closing])


def _model(spec: ModelSpec) -> str:
    operations = (
        f"Operation({_member(Op, code)}, {reads}, {writes})" for code, reads, writes in spec.operations
    )
    fields = [
        f"operands={_block('[', map(_operand, spec.operands), ']')}",
        f"operations={_block('[', operations, ']')}",
        *(f"{name}={getattr(spec, name)}" for name in ("inputs", "outputs", "relaxed")),
    ]
    return _block("ModelSpec(", fields, ")")


def _member(kind: Any, code: Any) -> str:
    return f"{kind.__name__}.{kind(code).name}" if code in list(kind) else repr(code)


def _operand(operand: Operand) -> str:
    fields = [_member(OperandCode, operand.type)]
    fields += [
        f"{name}={getattr(operand, name)!r}"
        for name in ("shape", "scale", "zero_point")
        if getattr(operand, name)
    ]
    if operand.value is not None:
        fields.append(f"value={_value(operand.value)}")
    if operand.channels:
        fields.append(f"channels=ChannelScales({_value(operand.channels.scales)}, {operand.channels.axis})")
    return f"Operand({', '.join(fields)})"


def _value(value: Any) -> str:
    if isinstance(value, ModelSpec):
        return _model(value)
    if isinstance(value, np.ndarray) and not 0 < value.size <= _MOST_NUMBERS:
        packed = base64.b64encode(zlib.compress(value.tobytes(), 1)).decode()
        return f"unpacked({value.dtype.name!r}, {value.shape}, {packed!r})"
    if isinstance(value, np.ndarray):
        return f"np.array({value.tolist()}, {value.dtype.name!r})"
    return repr(value)


def unpacked(dtype: str, shape: Shape, packed: str) -> Array:
    """An array that a script holds as compressed bytes."""
    return np.frombuffer(zlib.decompress(base64.b64decode(packed)), dtype).reshape(shape)


def read_script(path: str | os.PathLike[str]) -> Case | None:
    """The case in a saved script. The script is read and not run, so it can only describe a case."""
    makers = Case, ChannelScales, ModelSpec, Operand, Operation, unpacked
    names: dict[str, Any] = {"inf": np.inf, "nan": np.nan, "OMITTED": OMITTED, "np.array": np.array}
    names |= {maker.__name__: maker for maker in makers}
    names |= {f"{kind.__name__}.{member.name}": member for kind in (Op, OperandCode) for member in kind}

    def value(node: Any) -> Any:
        if isinstance(node, ast.Call):
            return value(node.func)(
                *map(value, node.args), **{str(k.arg): value(k.value) for k in node.keywords}
            )
        if isinstance(node, ast.Name | ast.Attribute):
            return names[ast.unparse(node)]
        if isinstance(node, ast.Dict):
            return dict(zip(map(value, node.keys), map(value, node.values)))
        if isinstance(node, ast.List | ast.Tuple):
            return (list if isinstance(node, ast.List) else tuple)(map(value, node.elts))
        return -value(node.operand) if isinstance(node, ast.UnaryOp) else ast.literal_eval(node)

    try:
        assigned = [node for node in ast.parse(Path(path).read_bytes()).body if isinstance(node, ast.Assign)]
        return value({ast.unparse(node.targets[0]): node.value for node in assigned}["case"])
    except (SyntaxError, LookupError, TypeError, ValueError, zlib.error) as error:
        raise ValueError(f"{os.fspath(path)} is not the script of a finding: {error!r}") from None


def replay(
    case: Case | None,
    target: Target,
    tolerances: Tolerances,
    *,
    timeout: float,
    stub_profile: str | None = None,
) -> int:
    """A saved script's command line. Returns 0 if the case passes, 1 if it fails and 2 if it can't run."""
    parser = argparse.ArgumentParser(description="Try one case on a driver.")
    parser.add_argument("--driver", help="stub, or the path of a library; by default the one that failed")
    parser.add_argument("--accelerator-name", "--device", dest="device", help="the name of a device")
    parser.add_argument("--remote", help="adb[:SERIAL], ssh:HOST or local; by default where it failed")
    parser.add_argument("--in-process", action="store_true", help="start no child process, as for a debugger")
    args = parser.parse_args()
    if args.driver:
        target, stub_profile = Target(target.backend, args.driver, remote=target.remote), None
    target = replace(target, device=args.device or target.device, remote=args.remote or target.remote)
    with ExitStack() as stack:
        if stub_profile:
            stack.enter_context(use_profile(stub_profile))
        host = host_for(target, tolerances, timeout, args.in_process)
        stack.enter_context(closing(host))
        try:
            host.open()
            supported = case is None or host.check(case, timeout)
        except Broken as broken:
            print(f"FAILED {broken}\n{broken.output}".strip())
            return 1
        except (OSError, ValueError) as error:
            print(error)
            return 2
    print("passed" if supported else "skipped: the device does not support this model")
    return 0 if supported else 2
