"""How fast the stub computes whole models, and how fast mappings are tested."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from functools import partial

from delegate_core import NnapiDelegate
from delegate_core.agreement import random_inputs
from delegate_core.graph import read
from delegate_core.testing import check_mapping

from .measure import Bench, Row, fastest, once, ready, verdict

_SLOW_ENOUGH = 0.010
_EXAMPLES = 300


def _speed_ups(bench: Bench) -> dict[str, float]:
    """For each model that is slow on TFLite's reference kernels, how many times faster the stub runs it."""
    found = {}
    for path in sorted(bench.models.glob("*.tflite")):
        try:
            reference = ready(path, kernels="reference")
        except (RuntimeError, ValueError):
            continue  # it has a custom op
        stub = ready(path, NnapiDelegate(driver="stub"), kernels="reference")
        (inputs,) = random_inputs(read(path), invocations=1)
        for interpreter in (reference, stub):
            for details, array in zip(interpreter.get_input_details(), inputs):
                interpreter.set_tensor(details["index"], array)
        rounds = min(max(round(1 / once(reference.invoke)), 4), 60)  # about a second of the reference
        theirs, ours = fastest(reference.invoke, stub.invoke, rounds=rounds)
        if theirs > _SLOW_ENOUGH:
            found[path.stem] = theirs / ours
    return found


def rows(bench: Bench) -> Iterator[Row]:
    ratios = _speed_ups(bench)
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    peer = "TFLite's reference kernels"
    what = f"Inference on the stub, geometric mean of {len(ratios)} models"
    yield Row(what, "", peer, f"{mean:.1f}x faster", verdict("4x faster", mean >= 4))
    what = f"Inference on the stub, worst model ({worst})"
    yield Row(what, "", peer, f"{ratios[worst]:.1f}x faster", verdict("not slower", ratios[worst] >= 1))

    for op in ("ADD", "CONV_2D", "STRIDED_SLICE"):
        check_mapping(op, examples=20)
        rate = _EXAMPLES / once(partial(check_mapping, op, examples=_EXAMPLES))
        yield Row(
            f"`check_mapping`, {op}", f"{rate:.0f} a second", "", "", verdict("150 a second", rate >= 150)
        )
