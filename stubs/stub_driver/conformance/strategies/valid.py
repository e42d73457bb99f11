"""Valid models: one operation, or a graph of several."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.spec import SCALAR_TYPES, Array
from nnapi_py.table import NNAPI
from nnapi_py.table.evaluation import DYNAMIC_SHAPES_LEVEL
from nnapi_py.table.parameters import F32, FLOAT

from ...executor import Executor
from ..case import Case
from ..cutting import cut
from ..reference import UNSPECIFIED
from ..sequences import EXTRA_CALLS
from ..variants import Variant
from . import boxes, control, elementwise, images, layout, recurrent  # noqa: F401  (they register recipes)
from .draft import RECIPES, Draft
from .focus import Sizes
from .sketch import Drawn, Sketch, Unfit

_RELAXED_LEVEL = 2
_LARGEST_SOURCE = 400
_TRIES = 4
#: Rounding that grows from one operation to the next could overflow float16 from here.
_LARGEST_VALUE = 1000


def _start(sketch: Sketch, choices: Sequence[Variant]) -> list[Drawn]:
    first = sketch.pick(choices)
    sketch.spec.relaxed = first.type in (F32, FLOAT) and sketch.level >= _RELAXED_LEVEL and sketch.flag(4)
    return _draft(sketch, first).finish()


def _draft(sketch: Sketch, variant: Variant, source: Drawn | None = None) -> Draft:
    draft = Draft(sketch, NNAPI[variant.code], variant.type, source)
    RECIPES[variant.code](draft)
    return draft


def _follow(sketch: Sketch, choices: Sequence[Variant]) -> list[Drawn]:
    """Add an operation. If a few tries find one that can, it reads an earlier result: mostly a recent one."""
    for tried in range(2 * _TRIES):
        latest = sketch.results[::-1] if tried < _TRIES else []
        source = sketch.pick(latest[: sketch.pick((1, 1, 3, len(latest)))]) if latest else None
        if fitting := [variant for variant in choices if not source or variant.type == source.operand.type]:
            count = len(sketch.spec.operands)
            try:
                draft = _draft(sketch, sketch.pick(fitting), source)
                if not source or draft.reads(source):
                    return draft.finish()
            except Unfit:
                pass
            sketch.forget_from(count)
    raise Unfit


def one_operation(sketch: Sketch, choices: Sequence[Variant], open_shapes: bool = True) -> Case:
    """A model of one operation out of `choices`. With `open_shapes`, some leave their results' sizes open."""
    results, spec = _start(sketch, choices), sketch.spec
    spec.outputs = [result.index for result in results]
    may_open = open_shapes and sketch.level >= DYNAMIC_SHAPES_LEVEL and spec.operations[0].code != Op.WHILE
    if may_open and sketch.flag(8):
        for result in results:
            spec.operands[result.index] = result.operand._replace(shape=(0,) * len(result.shape))
    return sketch.case()


def graph(sketch: Sketch, choices: Sequence[Variant], usual: int = 6, length: int | None = None) -> Case:
    """A model of `length` operations, or up to `usual`. Some results are read twice, or also leave."""
    count = sketch.count(usual - 1, length and length - 1)
    results = _start(sketch, choices)
    spec, written = sketch.spec, [*results]
    values = dict(zip(spec.inputs, sketch.inputs))
    for _ in range(count):
        _offer(sketch, results, values)
        results = _follow(sketch, choices)
        written += results
    read = {index for operation in spec.operations for index in operation.inputs}
    shown = sketch.flag()
    spec.outputs = [
        result.index for result in written if result.index not in read or (shown and sketch.flag(3))
    ]
    return sketch.case()


def pair(sketch: Sketch, first: Variant, seconds: Sequence[Variant]) -> Case:
    """A model in which one of `seconds` reads the result of `first`. Now and then that result leaves too."""
    between = _start(sketch, [first])
    _offer(sketch, between, dict(zip(sketch.spec.inputs, sketch.inputs)))
    fitting = [second for second in seconds if sketch.results and second.type == between[0].operand.type]
    if not fitting or not (draft := _draft(sketch, fitting[0], between[0])).reads(between[0]):
        raise Unfit
    sketch.spec.outputs = [result.index for result in (*between * sketch.flag(5), *draft.finish())]
    return sketch.case()


def _offer(sketch: Sketch, results: list[Drawn], values: dict[int, Array]) -> None:
    """Compute the latest results, and let later operations read those that every driver agrees on."""
    spec = sketch.spec
    values.update(zip(spec.inputs, sketch.inputs))
    last = cut(sketch.case(), [len(spec.operations) - 1], values)
    for position, (result, array) in enumerate(zip(results, Executor(last.spec).run(last.inputs))):
        result.values = values[result.index] = array
        code = spec.operations[-1].code
        is_fixed = result.operand.type not in SCALAR_TYPES and all(result.shape)
        is_specified = code != Op.RANDOM_MULTINOMIAL and (code, position) not in UNSPECIFIED
        fits = array.size <= min(max(sketch.focus.sizes.value * 2, _LARGEST_SOURCE), Sizes.LAYER.value)
        largest = result.operand.scale * 256 if array.itemsize == 1 else np.abs(array).max(initial=0)
        if is_fixed and is_specified and fits and largest < _LARGEST_VALUE:
            sketch.results.append(result)


def call_sequence(sketch: Sketch, choices: Sequence[Variant]) -> Case:
    """A valid model, and calls to make amid those that build and run it. Most must be refused."""
    calls = [sketch.pick(list(EXTRA_CALLS)) for _ in range(sketch.number(1, 12))]
    return replace(one_operation(sketch, choices), calls=tuple(calls))
