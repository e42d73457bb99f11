"""What the framework checks before it trusts a runtime, and keeps apart between users of a delegate."""

import struct
import sys
import threading
from types import SimpleNamespace

import pytest

from delegate_core.framework import UnsupportedRuntimeError, abi, compatibility, reader
from delegate_core.graph import GraphBuilder, schema
from delegate_core.graph.option_table import LAYOUTS
from delegate_core.graph.options import UNKNOWN
from delegate_core.runtimes import make_interpreter
from support.delegates import Delegate, Observer, ResizingKernel, chain, needs_runtime, ready, run

pytestmark = needs_runtime


def constructor(package, version, monkeypatch, **arguments):
    """Ask for a delegate's pointer as the Interpreter of that package would."""
    monkeypatch.setitem(sys.modules, package, SimpleNamespace(__version__=version))
    names = {"__name__": f"{package}.interpreter", "delegate": Delegate()}
    return eval("delegate._get_native_delegate_pointer()", names, arguments)


def test_an_old_runtime_is_refused(monkeypatch):
    with pytest.raises(UnsupportedRuntimeError, match=r"tflite_runtime 2\.13\.0 is too old.*2\.14 or later"):
        constructor("tflite_runtime", "2.13.0", monkeypatch, model_content=b"model")
    assert constructor("tflite_runtime", "2.100.0rc1", monkeypatch, model_content=b"model")


def test_an_interpreter_with_other_arguments_is_refused(monkeypatch):
    with pytest.raises(UnsupportedRuntimeError, match="the way that its Interpreter is given a model"):
        constructor("future_runtime", "9.0", monkeypatch, model=b"model")


def test_a_context_of_another_layout_is_refused():
    def shifted(context):
        address = int(abi.ffi.cast("uintptr_t", context._c))
        with pytest.raises(UnsupportedRuntimeError, match="layout of TfLiteContext"):
            compatibility.check_context(address - struct.calcsize("P"))
        return "refused"

    observer = Observer(shifted)
    make_interpreter(chain("ADD"), delegates=[observer])
    assert observer.seen == ["refused"]


def test_tensors_of_another_size_are_refused(monkeypatch):
    layout = reader._TENSOR.format
    monkeypatch.setattr(reader, "_TENSOR", struct.Struct(layout[: layout.rindex("P") - 2] + "0s"))
    with pytest.raises(RuntimeError, match="layout of TfLiteTensor"):
        make_interpreter(chain("ADD", "MUL", "ADD"), delegates=[Delegate()])


@pytest.mark.parametrize("by_path", [False, True])
def test_an_option_that_only_the_file_shows_is_noticed(monkeypatch, tmp_path, by_path):
    b, known = GraphBuilder(), LAYOUTS["MUL"].table
    x = b.input((4,))
    with monkeypatch.context() as newer:
        newer.setattr(LAYOUTS["MUL"], "table", schema.Table({known.names[0]: "B", "future": "B"}))
        newer.setattr(LAYOUTS["MUL"], "slots", (1,))
        model = b.write(b.op("MUL", b.op("ADD", x, x), x, fused_activation_function="RELU"))
    (tmp_path / "model.tflite").write_bytes(model)
    observer = Observer(lambda context: [UNKNOWN in node.options for node in context.subgraph().nodes])
    make_interpreter(tmp_path / "model.tflite" if by_path else model, delegates=[observer])
    assert observer.seen == [[False, True]]


def test_an_error_is_taken_only_by_the_thread_that_met_it():
    class Failing(ResizingKernel):
        def eval(self, context):
            raise KeyError("mine")

    delegate, taken = Delegate(Failing), []
    with pytest.raises(RuntimeError, match="mine"):
        run(ready(chain("ADD"), delegate))
    other = threading.Thread(target=lambda: taken.append(delegate.take_error()))
    other.start()
    other.join()
    assert (taken, type(delegate.take_error()), delegate.last_error) == ([None], KeyError, None)


def test_a_limit_that_is_set_late_counts_or_is_refused():
    delegate = Delegate()
    delegate.max_delegated_partitions = 1
    with pytest.raises(ValueError, match="whole number"):
        delegate.min_nodes_per_partition = -1
    interpreter = ready(chain("ADD", "ABS", "MUL"), delegate)
    assert len(delegate.kernels) == 1
    with pytest.raises(AttributeError, match="already uses this delegate"):
        delegate.max_delegated_partitions = 2
    del interpreter
    delegate.max_delegated_partitions = 2
