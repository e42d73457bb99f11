"""Exports models, builds them with their own Makefile, and runs the results beside the Python delegate."""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import stub_driver
from delegate_core import export
from delegate_core.agreement import random_inputs
from delegate_core.exporting.running import BuiltLibrary, run_subgraph
from delegate_core.exporting.tables import signatures_of
from delegate_core.graph import read
from delegate_core.runtimes import interpreter_module, make_interpreter


def make(folder, *arguments):
    alone = os.environ | {"MAKEFLAGS": ""}  # or the variables of `make test` would override the export's
    done = subprocess.run(["make", "-s", "-C", folder, *arguments], capture_output=True, text=True, env=alone)
    assert (done.returncode, done.stderr) == (0, "")


@cache
def _objects(backend):
    """Keeps the objects that don't depend on the model, so that each is compiled only once."""
    return tempfile.TemporaryDirectory()


def built(model, folder, delegate, **settings):
    """Export and run make."""
    done = export(model, folder, delegate, **settings)
    kept = Path(_objects(done.report.backend).name)
    for path in kept.iterdir():
        shutil.copy(path, folder)
    make(folder)
    for path in set(folder.glob("*.o")) - {folder / "plan.o"}:
        shutil.copy(path, kept)
    return done


def stub_path(done):
    return str(stub_driver.library_path(done.report.backend))


def loaded(done, **options):
    """The export's delegate.so, on the stub."""
    options = {"driver": stub_path(done)} | options
    return interpreter_module().load_delegate(str(done.folder / "delegate.so"), options)


def kernels_of(interpreter):
    """How many partitions the primary subgraph has had delegated."""
    return sum(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details())


def invocations(model, done):
    """Three rounds of seeded inputs for each signature in turn, as (signature, inputs by name)."""
    graph, rounds = read(model), []
    for name, (index, inputs, _) in signatures_of(graph).items():
        shapes = {i: done.shapes[name][label] for i, label in zip(inputs.indexes, inputs.names)}
        rounds.append([(name, arrays) for arrays in random_inputs(graph, shapes=shapes, subgraph=index)])
    return [call for calls in zip(*rounds) for call in calls]


def outputs_in_interpreter(model, delegate, calls):
    interpreter, graph = make_interpreter(model, delegates=[delegate]), read(model)
    signatures = signatures_of(graph)
    return [run_subgraph(interpreter, graph, signatures[name][0], arrays) for name, arrays in calls]


def as_bytes(runs):
    return [[(array.dtype, array.shape, array.tobytes()) for array in arrays] for arrays in runs]


def assert_same_bytes(model, folder, delegate, **settings):
    """Both products give what the Python delegate gives. Returns the export."""
    done = built(model, folder, delegate, **settings)
    calls = invocations(model, done)
    expected = as_bytes(outputs_in_interpreter(model, delegate, calls))
    assert as_bytes(outputs_in_interpreter(model, loaded(done, require_delegation="true"), calls)) == expected
    assert (folder / "libmodel.so").exists() == done.whole
    if done.whole:
        with BuiltLibrary(folder, stub_path(done)) as library:
            assert as_bytes([library.run(*call) for call in calls]) == expected
    return done
