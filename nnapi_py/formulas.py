"""Functions that NNAPI has no operation for, from ones that it has.

Each takes anything with arithmetic operators: a model's tensors, a mapping's terms or numpy's arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

# GELU is x * logistic(p(x)), for an odd polynomial p with these coefficients, lowest first.
_GELU_TANH = (math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715)
#: A minimax fit to the logit of the normal distribution. It rises everywhere, and keeps GELU within 7e-8.
_GELU_EXACT = (
    1.59576899,
    7.26678227e-2,
    -6.59094928e-5,
    -1.10555892e-4,
    7.94622759e-6,
    -2.6729381e-7,
    3.61872825e-9,
)


def gelu_logit(x: Any, approximate: bool) -> Any:
    """The `p` for which GELU is `x * logistic(p)`. With `approximate`, that is GELU's tanh form.

    It uses Horner's rule, in a multiple of `x` for which the highest coefficient is 1 and needs no product.
    """
    coefficients = _GELU_TANH if approximate else _GELU_EXACT
    factor = coefficients[-1] ** (1 / (2 * len(coefficients) - 1))
    *others, highest = (value / factor ** (2 * power + 1) for power, value in enumerate(coefficients[:-1]))
    x = x * factor
    square = x * x
    total = square + highest
    for coefficient in reversed(others):
        total = total * square + coefficient
    return total * x


def standardized(x: Any, mean: Callable[[Any], Any], rsqrt: Callable[[Any], Any], epsilon: float) -> Any:
    """`x` with a mean of 0 and a variance of 1, as in a layer or group norm. `mean` keeps the axes."""
    centered = x - mean(x)
    return centered * rsqrt(mean(centered * centered) + epsilon)
