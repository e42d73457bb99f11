"""The bounds that `resolve` gives to integers hold for every input."""

import itertools

import numpy as np
import pytest

from delegate_core.agreement import cpu_outputs
from delegate_core.graph import GraphBuilder
from delegate_core.rewrites import resolve


def clamped(b, count, low, high):
    return b.op("MINIMUM", b.op("MAXIMUM", b.input((count,), "int32"), np.int32(low)), np.int32(high))


def bounds(b, y):
    return resolve(b.subgraph(y)).tensors[y].bounds


@pytest.mark.parametrize(
    "op", ["ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "NEG", "SIGN"]
)
@pytest.mark.parametrize(
    ("first", "second"), [*itertools.product([(-7, -2), (-3, 8), (0, 9)], [(-4, -2), (-2, 3)])]
)
def test_every_result_lies_within_the_bounds(op, first, second):
    pairs = [(x, y) for x in range(first[0], first[1] + 1) for y in range(second[0], second[1] + 1) if y]
    b, count = GraphBuilder(), 1 if op in ("NEG", "SIGN") else 2
    y = b.op(op, *(clamped(b, len(pairs), *each) for each in (first, second)[:count]))
    results = cpu_outputs(b.write(y), [np.int32(pairs).T.copy()[:count]])["reference"][0][0]
    low, high = bounds(b, y)
    assert -40 < low <= results.min() <= results.max() <= high < 40


def test_a_result_that_may_overflow_has_none():
    b = GraphBuilder()
    assert bounds(b, b.op("MUL", clamped(b, 2, 0, 2**16), np.int32(2**15))) is None


def test_a_float_has_bounds_only_while_it_is_whole():
    b = GraphBuilder()
    x = b.op("CAST", clamped(b, 2, 1, 9), dtype="float32")
    assert bounds(b, b.op("CONCATENATION", x, np.float32([0]), shape=(3,))) == (0, 9)
    assert bounds(b, b.op("CONCATENATION", x, np.float32([0.5]), shape=(3,))) is None
    assert bounds(b, b.op("DIV", x, x)) is None
