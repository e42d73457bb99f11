"""What each device of a driver says that it supports, and the stub profile that imitates it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from nnapi_py import DriverError
from nnapi_py.codes import Op, OperandCode
from nnapi_py.spec import OMITTED, SCALAR_TYPES, ModelSpec, Operand

from ..profiles import CPU_NAME, Device, Profile
from .case import Broken
from .hosts import DriverHost, host_for
from .reference import Tolerances
from .strategies.choices import Rolled
from .strategies.focus import Focus
from .strategies.sketch import Sketch, Unfit
from .strategies.valid import one_operation
from .target import DriverInfo, Subject, Target
from .variants import Variant, variants

_MODELS = 10
_WEIGHTED = Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.GROUPED_CONV_2D, Op.TRANSPOSE_CONV_2D, Op.FULLY_CONNECTED
_USUAL_RANK = 4


@dataclass
class Capabilities:
    """One device's answers about a few small models of each operation in each main type.

    An answer is "yes", "no", "some" where it depends on the model, "relaxed" where only models that allow
    float16 are taken, or "crashed". `limits` are the same answers as the stub's profiles put them.
    """

    driver: DriverInfo
    operations: dict[str, dict[str, str]] = field(default_factory=dict)
    limits: Device = field(default_factory=Device)


class _Answer(NamedTuple):
    spec: ModelSpec
    taken: bool

    @property
    def tensors(self) -> list[Operand]:
        return [o for o in self.spec.operands if o.type not in SCALAR_TYPES and o.value is not OMITTED]


def capabilities(
    target: Target, timeout: float = 30, progress: Callable[[int, int], object] | None = None
) -> list[Capabilities]:
    """Ask each device, or the one that the target names. `progress` gets the questions done and in all."""
    found: list[Capabilities] = []
    names: list[str | None] = [target.device]
    for name in names:
        with closing(host_for(replace(target, device=name), Tolerances(), timeout)) as host:
            info = host.open()
            if not info.device and info.backend == "nnapi":
                raise ValueError("below feature level 3, a runtime can't be asked what it supports")
            names += info.other_devices if name is None else []
            found.append(_ask_device(host, info, timeout, progress))
    return found


def profile_of(devices: Sequence[Capabilities], name: str = "asked") -> Profile:
    """A stub profile with these devices. The stub adds Android's CPU device itself."""
    level = max(device.driver.feature_level for device in devices)
    return Profile(name, level, devices=[each.limits for each in devices if each.driver.device != CPU_NAME])


def _ask_device(
    host: DriverHost, info: DriverInfo, timeout: float, progress: Callable[[int, int], object] | None
) -> Capabilities:
    found, answers = Capabilities(info), []
    listed = variants(None, info.feature_level)
    for done, variant in enumerate(listed):
        specs = list(_models(variant, info.feature_level))
        try:
            new = [*map(_Answer, specs, host.call(_ask, specs, timeout=timeout))]
        except Broken:
            new = []
        found.operations.setdefault(variant.code.name, {})[variant.type.name] = _verdict(new)
        answers += new
        if progress:
            progress(done + 1, len(listed))
    found.limits = _limits(info, answers)
    return found


def _models(variant: Variant, level: int) -> Iterator[ModelSpec]:
    """Models with fixed shapes. Those of float32 come both strict and relaxed."""
    for number in range(_MODELS):
        try:
            spec = one_operation(Sketch(Rolled(Focus(str(number))), level), [variant], open_shapes=False).spec
        except Unfit:
            continue
        yield replace(spec, relaxed=False)
        if any(operand.type == OperandCode.TENSOR_FLOAT32 for operand in spec.operands):
            yield replace(spec, relaxed=True)


def _ask(subject: Subject, specs: Sequence[ModelSpec]) -> list[bool]:
    def ask(spec: ModelSpec) -> bool:
        with subject.runtime.model(spec) as model:
            return subject.supports(model)

    answers = []
    for spec in specs:
        try:
            answers.append(subject.runtime.library.batch(partial(ask, spec)))
        except DriverError:
            answers.append(False)
    return answers


def _verdict(answers: Sequence[_Answer]) -> str:
    taken = [answer for answer in answers if answer.taken]
    if not taken:
        return "no" if answers else "crashed"
    return (
        "yes" if len(taken) == len(answers) else "relaxed" if all(a.spec.relaxed for a in taken) else "some"
    )


def _limits(info: DriverInfo, answers: Sequence[_Answer]) -> Device:
    """The narrowest limits that let through every model that was taken."""
    taken = [answer for answer in answers if answer.taken]
    types: dict[str, set[str]] = {}
    for spec, _ in taken:
        code, inputs, _ = spec.operations[0]
        types.setdefault(Op(code).name, set()).add(OperandCode(spec.operands[inputs[0]].type).name)  # type: ignore[arg-type]
    floats = [a.spec for a in taken if any(o.type == OperandCode.TENSOR_FLOAT32 for o in a.tensors)]
    weighted = [answer.spec for answer in taken if answer.spec.operations[0].code in _WEIGHTED]
    weights = [spec.operands[index] for spec in weighted for index in spec.operations[0].inputs[1:3]]
    rank = max((len(operand.shape) for answer in taken for operand in answer.tensors), default=0)
    return Device(
        info.device or Device.name,
        feature_level=info.feature_level,
        operations=sorted(types),
        operation_types={name: sorted(found) for name, found in sorted(types.items())},
        tensor_types=sorted(
            {OperandCode(operand.type).name for answer in taken for operand in answer.tensors}
        ),
        float_needs_relaxed=bool(floats) and all(spec.relaxed for spec in floats),
        constant_weights=bool(weights) and all(operand.value is not None for operand in weights),
        max_rank=_USUAL_RANK if rank <= _USUAL_RANK else None,
    )
