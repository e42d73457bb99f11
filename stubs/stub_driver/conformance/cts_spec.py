"""A case as a spec for the generator of Android's CTS and VTS tests (`tools/test_generator` in AOSP)."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np

from nnapi_py.codes import Op, OperandCode
from nnapi_py.spec import DTYPES, OMITTED, ModelSpec

from .case import Case
from .reference import SAMPLING, specified
from .samples import Sample


def cts_spec(case: Case, found: str) -> str | None:
    """The spec's text, or None for a case that no spec can hold: an invalid model, or a sequence of calls.

    A spec has only the model, its inputs and its results. Android's tests choose how to run it.
    """
    if (
        case.mistake
        or case.calls
        or not all(operation.code in list(Op) for operation in case.spec.operations)
    ):
        return None
    sample, spec = Sample(case), case.spec
    lines = [f"# {line}" for line in textwrap.wrap(ascii(found)[1:-1], 108)]
    shapes = {index: array.shape for index, array in zip(spec.outputs, sample.expected)}
    ignored = {index for position, index in enumerate(spec.outputs) if position not in specified(case)}
    lines += _model(spec, "model", shapes, ignored)
    for each in {id(each): each for each in (sample, sample.with_other_inputs) if each.judged}.values():
        arrays = zip((*spec.inputs, *spec.outputs), (*each.inputs, *each.expected))
        entries = [f"    model_{index}: {_values(array)}," for index, array in arrays]
        draws = any(operation.code == Op.RANDOM_MULTINOMIAL for operation in spec.operations)
        judging = f".WithMultinomialDistributionTolerance({SAMPLING})" if draws else ""
        lines += ["", "Example({", *entries, f"}}, model=model){judging}.DisableLifeTimeVariation()"]
    return "\n".join(lines) + "\n"


def _model(spec: ModelSpec, name: str, shapes: dict[int, Any], ignored: set[int]) -> list[str]:
    """The lines that define a model. Its inputs and outputs are added first, which keeps their order."""
    lines = [""]
    for index, operand in enumerate(spec.operands):
        variable, value = f"{name}_{index}", operand.value
        if isinstance(value, ModelSpec):
            lines += [*_model(value, f"{variable}_body", {}, set()), ""]
            lines.append(f'{variable} = SubgraphReference("{variable}", {variable}_body)')
            continue
        shape = list(shapes.get(index, operand.shape))
        arguments = [
            f'"{variable}"',
            repr((OperandCode(operand.type).name, shape, operand.scale, operand.zero_point)),
        ]
        if value is not None:
            arguments.append("None" if value is OMITTED else _values(np.asarray(value, DTYPES[operand.type])))
        if operand.channels:
            scales = _values(operand.channels.scales)
            arguments.append(f"extraParams=SymmPerChannelQuantParams({operand.channels.axis}, {scales})")
        role = (
            "Parameter" if value is not None
            else "Input" if index in spec.inputs
            else "IgnoredOutput" if index in ignored
            else "Output" if index in spec.outputs
            else "Internal"
        )  # fmt: skip
        lines.append(f"{variable} = {role}({', '.join(arguments)})")

    def named(indexes: Any) -> str:
        return ", ".join(f"{name}_{index}" for index in indexes)

    lines.append(f"{name} = Model().RelaxedExecution({spec.relaxed})")
    lines.append(f"{name}.IdentifyInputs({named(spec.inputs)}).IdentifyOutputs({named(spec.outputs)})")
    for code, inputs, outputs in spec.operations:
        lines.append(f'{name}.Operation("{Op(code).name}", {named(inputs)}).To({named(outputs)})')  # type: ignore[arg-type]
    return lines


def _values(array: Any) -> str:
    numbers = [] if array is None else np.ravel(array).tolist()
    text = ", ".join(repr(n) if np.isfinite(n) else f'float("{n}")' for n in numbers)
    return "[" + "\n        ".join(textwrap.wrap(text, 100, break_on_hyphens=False)) + "]"
