"""The layers of a real model, each as a case of its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from nnapi_py.codes import Op
from nnapi_py.operands import has_known_shape
from nnapi_py.spec import DTYPES, Array, ModelSpec, Operand
from nnapi_py.spec_io import digest
from nnapi_py.table import NNAPI, Violation

from ..executor import Executor, LoopTimeout
from .case import Case
from .cutting import cut
from .strategies.values import FINE, uniform


def layer_cases(specs: Iterable[ModelSpec], seed: int = 0) -> dict[str, list[Case]]:
    """Each different operation of these models, with its own shapes and weights, by the operation's name.

    A layer gets what the reference kernels give it when the model runs on random inputs. Left out are
    vendors' operations, and layers that can't run on such inputs or whose results are then not finite.
    """
    rng, rows, seen = np.random.default_rng(abs(seed)), dict[str, list[Case]](), set()
    for number, spec in enumerate(specs):
        for position, case in _layers(spec, rng):
            if (key := digest(case.spec)) not in seen:
                seen.add(key)
                label = f"operation {position} of partition {number}"
                rows.setdefault(case.operations[0], []).append(replace(case, label=label))
    return dict(sorted(rows.items()))


def _layers(spec: ModelSpec, rng: np.random.Generator) -> Iterator[tuple[int, Case]]:
    runs: tuple[dict[int, Array], dict[int, Array]] = {}, {}
    for position in NNAPI.check_finish(spec):
        code, reads, writes = spec.operations[position]
        variables = [index for index in reads if spec.operands[index].value is None]
        missing = [index for index in variables if index not in runs[0]]
        if (
            code not in list(Op)
            or not variables
            or not all(has_known_shape(spec.operands[i]) for i in missing)
        ):
            continue
        for values in runs:
            values.update((index, _random(spec.operands[index], rng)) for index in missing)
        first, second = (cut(Case(spec, ()), [position], values) for values in runs)
        try:
            results = [*map(Executor(first.spec).run, (first.inputs, second.inputs))]
        except (Violation, LoopTimeout):
            continue
        if all(np.isfinite(array).all() for arrays in results for array in arrays):
            for values, arrays in zip(runs, results):
                values.update(zip(writes, arrays))
            yield (
                position,
                replace(first, alternatives=dict(zip(first.spec.inputs, second.inputs)), inexact=True),
            )


def _random(operand: Operand, rng: np.random.Generator) -> Array:
    """Integers are as often as not indexes, for which only 0 is sure to be valid."""
    if DTYPES[operand.type] == np.int32:
        return np.zeros(operand.shape, np.int32)
    return np.asarray(uniform(rng, operand, -1, 1, FINE))
