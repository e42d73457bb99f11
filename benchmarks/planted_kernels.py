"""How often verify blames the right node for one wrong kernel: python -m benchmarks.planted_kernels

Each trial picks a model, one of the operations that it sends to the stub, and a way to be wrong. The fault is
planted in every operation of that kind and output shape. The right answer doesn't come from verify: the nodes
that own those operations have their results made outputs, on a sound stub and on the faulty one, and the
first whose result moves by more than its limit is the one to blame. If none moves, the trial is not counted.
"""

from __future__ import annotations

import argparse
import random
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import stub_driver
from delegate_core import NnapiDelegate, Session, verify
from delegate_core.agreement import TIGHT, Runs, difference, random_inputs, relative_error
from delegate_core.agreement.outputs import floor_of
from delegate_core.graph import Graph, extract, read, write
from delegate_core.tools.dissection import has_state
from delegate_core.tools.node_limits import rounding_magnitude
from nnapi_py import DriverError, Op
from nnapi_py.spec import Array
from nnapi_py.supervisor import call_in_child

SHARED = Path(__file__).resolve().parents[2] / "shared"
TARGET = 0.98


def _quiet(relative: float, steps: int, every: int) -> Callable[[Any, list[Array]], list[Array]]:
    """A small error in one of `every` elements."""

    def distort(call: Any, outputs: list[Array]) -> list[Array]:
        values = outputs[0].copy()
        some = values.reshape(-1)[::every]
        if values.dtype.kind == "f":
            some *= 1 + relative
        elif values.dtype.kind in "iu":
            some[...] = np.where(some > np.iinfo(values.dtype).max - steps, some - steps, some + steps)
        return [values, *outputs[1:]]

    return distort


QUIET = {"1% or 3 steps": _quiet(1e-2, 3, 1), "0.1% or 3 steps, in some": _quiet(1e-3, 3, 7)}
#: The named ways to be wrong that apply to any operation. The others each need a certain argument.
GENERAL = "offset", "last_element", "zeros", "negate", "reverse", "nan"


def results(graph: Graph, indexes: list[int], inputs: Runs) -> list[dict[int, Array]]:
    """Some tensors of a model in each invocation, on the stub as it now is."""
    main = graph.subgraphs[0]
    shown = tuple(dict.fromkeys([*indexes, *main.outputs]))
    model = write(Graph((main._replace(outputs=shown), *graph.subgraphs[1:])))
    with Session(model, NnapiDelegate(driver="stub")) as session:
        return [dict(zip(shown, session.run(*arrays))) for arrays in inputs]


def first_moved(graph: Graph, owners: list[int], fault: stub_driver.Fault) -> int | None:
    """The first of some nodes whose result the fault moves by more than its limit."""
    main, inputs = graph.subgraphs[0], random_inputs(graph)

    def arrays(indexes: Any) -> list[int]:
        return [
            i
            for i in indexes
            if i >= 0
            and main.tensors[i].data is None
            and not main.tensors[i].variable
            and main.tensors[i].dtype != "resource"
        ]

    written = arrays(index for node in owners for index in main.nodes[node].outputs)
    sound = results(graph, written, inputs)
    read_values = results(
        graph, arrays(index for node in owners for index in main.nodes[node].inputs), inputs
    )
    with stub_driver.inject(fault):
        faulty = results(graph, written, inputs)
    for node in owners:
        alone = extract(graph, [node])
        for right, wrong, given in zip(sound, faulty, read_values):
            for index in arrays(main.nodes[node].outputs):
                tensor, fed = main.tensors[index], [given[i] for i in arrays(main.nodes[node].inputs)]
                if alone.subgraphs[1:] or has_state(alone):
                    moved = relative_error(wrong[index], right[index], tensor) > floor_of(alone)
                else:
                    magnitude = rounding_magnitude(alone.subgraphs[0], fed, right[index], TIGHT)
                    moved = difference(wrong[index], right[index], tensor, TIGHT, magnitude) is not None
                if moved:
                    return node
    return None


def trial(path: Path, seed: int) -> tuple[str, str]:
    """How one trial ends, and what it was."""
    rng, graph, plan = random.Random(seed), read(path), NnapiDelegate(driver="stub").plan(path)
    operations = [
        (operation.code, segment.spec.operands[operation.outputs[0]].shape, owner)
        for partition in plan.partitions
        for segment in partition.segments
        for operation, owner in zip(segment.spec.operations, segment.owners)
    ]
    if not operations:
        return "not counted", ""
    # By kind first, or nearly half of the faults would be in RESHAPE, ADD and MUL.
    code = rng.choice(sorted({code for code, _, _ in operations}))
    shape = rng.choice([shape for other, shape, _ in operations if other == code])
    way = rng.choice(rng.choice([GENERAL, list(QUIET), list(stub_driver.DISTORTIONS)]))
    fault = stub_driver.WrongKernel(Op(code).name, QUIET.get(way, way), output_shape=shape)
    owners = {owner for *kind, owner in operations if kind == [code, shape] or kind[0] in (Op.IF, Op.WHILE)}
    try:
        right = first_moved(graph, sorted(owners), fault)
    except (DriverError, RuntimeError):  # the fault leads to an index that is out of range, or the like
        return "not counted", ""
    if right is None:
        return "not counted", ""
    with stub_driver.inject(fault):
        blamed = verify(path, NnapiDelegate(driver="stub")).first_divergence
    what = f"{path.stem}, seed {seed}: {way} in {Op(code).name} {list(shape)} moves node {right}"
    if blamed is None:
        return "missed", what
    # An earlier node with the same wrong kernel may be within its limit of the stub, but not of the CPU.
    is_right = blamed.node == right or (blamed.node < right and blamed.node in owners)
    return ("right", what) if is_right else ("misblamed", f"{what}, not {blamed.node} ({blamed.op})")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.planted_kernels", description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=[SHARED / "models", SHARED / "modern"])
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0, help="that of the first trial")
    arguments = parser.parse_args()
    paths = sorted(path for folder in arguments.folders for path in folder.glob("*.tflite"))
    if not paths:
        parser.error("there are no .tflite files; name their folders")
    warnings.simplefilter("ignore")
    counts = Counter[str]()
    for seed in range(arguments.seed, arguments.seed + arguments.trials):
        outcome, what = call_in_child(partial(trial, random.Random(-seed - 1).choice(paths), seed))
        counts[outcome] += 1
        if outcome in ("missed", "misblamed"):
            print(f"{outcome}: {what}", flush=True)
    counted = counts.total() - counts["not counted"]
    share = counts["right"] / max(counted, 1)
    print(f"The right node is blamed in {counts['right']} of {counted} trials ({share:.1%}); {dict(counts)}")
    return share < TARGET


if __name__ == "__main__":
    raise SystemExit(main())
