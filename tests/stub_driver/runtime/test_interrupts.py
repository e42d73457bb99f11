"""Ctrl-C at any point of a computation leaves the execution and its burst usable."""

import sys

import numpy as np
import pytest

import nnapi_py
from support.bindings import X, add_model


def interrupt_at(step):
    """A profiler that raises at that call or return inside the stub, which is where Python takes signals."""
    steps = iter(range(1, sys.maxsize))

    def profile(frame, event, argument):
        in_stub = "stub_driver" in frame.f_code.co_filename
        is_step = event in ("call", "c_return") and getattr(argument, "__name__", "") != "__exit__"
        if in_stub and is_step and next(steps) == step:
            raise KeyboardInterrupt

    return profile


@pytest.mark.parametrize("burst", [False, True])
def test_a_binding_works_after_an_interrupt(burst):
    out = np.zeros(16, np.float32)
    binding = add_model(nnapi_py.load("stub")).compile().bind([X, X], [out], burst=burst)
    binding.invoke()
    interrupts = 0
    for step in range(1, 200):
        sys.setprofile(interrupt_at(step))
        try:
            binding.invoke()
        except KeyboardInterrupt:
            interrupts += 1
        finally:
            sys.setprofile(None)
        out[...] = 0
        binding.invoke()
        assert (out == 2 * X).all(), step
    assert interrupts > 20
