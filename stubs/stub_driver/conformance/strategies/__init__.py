"""Hypothesis strategies for small cases. `conform` makes its own from the same recipes, in every size."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hypothesis import reject
from hypothesis import strategies as st

from nnapi_py.codes import LATEST_FEATURE_LEVEL
from nnapi_py.table import NNAPI, OperationTable

from ..case import Case
from ..variants import Variant, variants
from .choices import Drawn
from .mistakes import with_mistake
from .sketch import Sketch, Unfit
from .valid import call_sequence, graph, one_operation

__all__ = ["Variant", "call_sequences", "graphs", "invalid_models", "models", "variants"]


@st.composite
def _drawn(draw: st.DrawFn, make: Callable[[Sketch], Case], level: int) -> Case:
    try:
        return make(Sketch(Drawn(draw), level))
    except Unfit:
        reject()


def models(choices: Sequence[Variant], level: int = LATEST_FEATURE_LEVEL) -> st.SearchStrategy[Case]:
    """A model of one operation out of `choices`, for a device of this feature level.

    Some leave the sizes of their results for the driver to work out.
    """
    return _drawn(lambda sketch: one_operation(sketch, choices), level)


def graphs(
    choices: Sequence[Variant], level: int = LATEST_FEATURE_LEVEL, max_operations: int = 6
) -> st.SearchStrategy[Case]:
    """A model of several operations. Most read an earlier result, and some results are read twice."""
    return _drawn(lambda sketch: graph(sketch, choices, max_operations), level)


def invalid_models(
    choices: Sequence[Variant], level: int = LATEST_FEATURE_LEVEL, table: OperationTable = NNAPI
) -> st.SearchStrategy[Case]:
    """A model of one operation with one mistake, which Android rejects by the time that it computes."""
    return _drawn(lambda sketch: with_mistake(sketch, choices, table), level)


def call_sequences(choices: Sequence[Variant], level: int = LATEST_FEATURE_LEVEL) -> st.SearchStrategy[Case]:
    """A valid model, and calls to make amid those that build and run it. Most must be refused."""
    return _drawn(lambda sketch: call_sequence(sketch, choices), level)
