"""Inputs that ordinary examples lack: infinities, NaN, huge and tiny magnitudes, and stray indexes."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence

import numpy as np
from hypothesis import strategies as st

from nnapi_py.spec import Array

from ..case import Case

_FLOAT, _INT = np.finfo(np.float32), np.iinfo(np.int32)

#: The magnitudes of each kind. Each is drawn with either sign.
_MAGNITUDES: dict[str, list[float]] = {
    "infinite": [np.inf],
    "nan": [np.nan],
    "huge": [float(_FLOAT.max), 2e38, 1e30, 2e19, 2.0**31, 1.9524017e9, 1.06663016e8, 2.0**24 + 2, 65520],
    "tiny": [float(_FLOAT.tiny), 1e-30, 1e-20, 1e-8, 0],
}
KINDS = tuple(_MAGNITUDES)

#: Beyond what float16 and float32 hold exactly, and the ends of int32.
_LARGE_INTEGERS = [_INT.min, _INT.min + 1, -(2**24) - 1, -2049, 2049, 2**24 + 1, 2**30 + 3, _INT.max]


def with_extremes(cases: st.SearchStrategy[Case], kinds: Sequence[str] = KINDS) -> st.SearchStrategy[Case]:
    """`cases` with some elements of their float32 inputs replaced by values of one of the `kinds`.

    A case gets one kind only, because a huge input widens the tolerance for all of its results.
    """
    if unknown := set(kinds) - set(KINDS):
        raise ValueError(f"{', '.join(sorted(unknown))}: the kinds of extremes are {', '.join(KINDS)}")
    signed = [_MAGNITUDES[kind] + [-value for value in _MAGNITUDES[kind]] for kind in kinds]
    return _sprinkled(cases, signed, lambda case, index: _dtype(case, index) == "float32")


def with_large_integers(cases: st.SearchStrategy[Case], positions: Sequence[int]) -> st.SearchStrategy[Case]:
    """`cases` with large values in the run-time int32 inputs that the first node has at these `positions`."""
    return _sprinkled(cases, [_LARGE_INTEGERS], _integer_inputs(positions))


def with_stray_indexes(cases: st.SearchStrategy[Case], position: int) -> st.SearchStrategy[Case]:
    """`cases` with values that may be out of range in one input of the first node, unless it is constant."""
    return _sprinkled(cases, [range(1, 10), range(-3, 0), _LARGE_INTEGERS], _integer_inputs([position]))


def _dtype(case: Case, index: int) -> str:
    return case.graph.subgraphs[0].tensors[index].dtype


def _integer_inputs(positions: Sequence[int]) -> Callable[[Case, int], bool]:
    def is_chosen(case: Case, index: int) -> bool:
        inputs = case.graph.subgraphs[0].nodes[0].inputs
        chosen = [tensor for position, tensor in enumerate(inputs) if position in positions]
        return index in chosen and _dtype(case, index) in ("int32", "int64")

    return is_chosen


def _sprinkled(
    cases: st.SearchStrategy[Case], pools: Sequence[Sequence[float]], is_chosen: Callable[[Case, int], bool]
) -> st.SearchStrategy[Case]:
    """Put values from one of the `pools` into the model inputs that `is_chosen` picks by tensor index."""

    def sprinkle(case: Case) -> Case:
        # The case seeds the choices, so that hypothesis spends its examples on new models.
        rng = np.random.default_rng(zlib.crc32(repr(case).encode()))
        pool, share = pools[int(rng.integers(len(pools)))], rng.choice([0.05, 0.3, 0.7])

        def changed(index: int, array: Array) -> Array:
            if not (array.size and is_chosen(case, index)):
                return array
            hit = np.asarray(rng.random(array.shape) < share)
            hit.flat[rng.integers(array.size)] |= rng.random() < 0.7
            return np.where(hit, rng.choice(pool, array.shape), array).astype(array.dtype)

        inputs = case.graph.subgraphs[0].inputs
        return case._replace(invocations=tuple(tuple(map(changed, inputs, run)) for run in case.invocations))

    return cases.map(sprinkle)
