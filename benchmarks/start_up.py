"""What it costs to get going: imports, and an interpreter that is ready to invoke."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from delegate_core.runtimes import KERNEL_SETS, interpreter_module

from .measure import Bench, Row, cost_row, duration, python

_TIMED_IMPORT = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
#: `import delegate_core` alone loads nothing, since each name is imported on first use.
_IMPORTS = {"import nnapi_py": 1.5, "from delegate_core import NnapiDelegate, Session": 2}

_FIRST_READY = """
import sys, time
from delegate_core.runtimes import interpreter_module, make_interpreter
from delegate_core import NnapiDelegate
interpreter_module()
start = time.perf_counter()
interpreter = make_interpreter(sys.argv[1], delegates=[NnapiDelegate(driver=sys.argv[2])])
interpreter.allocate_tensors()
print(time.perf_counter() - start)
"""


def ready_time(path: Path, delegate: Callable[[], object] | None) -> float:
    """The time from nothing to allocated tensors, with the delegate's own making. Teardown is left out."""
    module, name = interpreter_module(), str(path)
    kernels = module.OpResolverType[KERNEL_SETS["optimised"]]
    start = time.perf_counter()
    delegates = [delegate()] if delegate else []
    interpreter = module.Interpreter(
        name, experimental_delegates=delegates, experimental_op_resolver_type=kernels
    )
    interpreter.allocate_tensors()
    return time.perf_counter() - start


def rows(bench: Bench) -> Iterator[Row]:
    for name, most in (("mobilenet_v2_int8", 18), ("blazeface_full_sparse", 30)):
        times: dict[bool, list[float]] = {False: [], True: []}
        for _ in range(200):  # seconds, so that a shared core has a quiet moment
            for delegated, found in times.items():
                found += [
                    ready_time(bench.model(name), bench.delegate if delegated else None) for _ in range(5)
                ]
        yield cost_row(f"Interpreter ready, {name}", min(times[True]), "no delegate", min(times[False]), most)

    arguments = "-c", _FIRST_READY, bench.model("mobilenet_v2_int8"), bench.null_driver
    first = min(float(python(*arguments)) for _ in range(10))
    yield Row("The first in a process, mobilenet_v2_int8", duration(first))

    imports: dict[str, list[float]] = {statement: [] for statement in ("import numpy", *_IMPORTS)}
    for _ in range(15):
        for statement, found in imports.items():
            found.append(float(python("-c", _TIMED_IMPORT.format(statement))))
    numpy = min(imports["import numpy"])
    for statement, limit in _IMPORTS.items():
        yield cost_row(f"`{statement}`", min(imports[statement]), "`import numpy`", numpy, limit)
