"""Whatever happens to a model's file, what was loaded from it stays as it was."""

import gc
import mmap
import os

import numpy as np
import pytest

import nnapi_py
import stub_driver
from delegate_core import NnapiDelegate, Session
from delegate_core.graph import GraphBuilder, ModelError, ModelFile, read, same_graph, write
from nnapi_py import sharing
from support.bindings import descriptors_and_mappings
from support.delegates import Observer, needs_runtime, ready, run


def dense(weight):
    b = GraphBuilder()
    x = b.input((1, 256), signature=(-1, 256))
    weights = np.full((64, 256), weight, np.float32)
    return b.write(b.op("FULLY_CONNECTED", x, weights, np.zeros(64, np.float32), shape=(1, 64)))


def ones(batch):
    return np.ones((batch, 256), np.float32)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.tflite").write_bytes(dense(1))
    return tmp_path / "model.tflite"


@pytest.mark.parametrize("later", [dense(2), b""], ids=["rewritten", "emptied"])
def test_a_session_keeps_the_weights_that_it_loaded(path, later):
    with Session(path, NnapiDelegate(driver="stub", require_full_delegation=True)) as session:
        path.write_bytes(later)
        assert [session.run(ones(batch))[0][0, 0] for batch in (1, 2, 1)] == [256] * 3


@needs_runtime
@pytest.mark.parametrize("later", [dense(2), b""], ids=["rewritten", "emptied"])
def test_nodes_on_the_cpu_keep_their_weights_too(path, later):
    observer = Observer(lambda context: context.subgraph().tensors[1].data)
    interpreter = ready(path, observer)
    path.write_bytes(later)
    assert run(interpreter, ones(2))[0, 0] == 256
    del interpreter
    gc.collect()
    assert (observer.seen[0] == 1).all()


def test_a_graph_can_be_written_over_its_own_file(path):
    graph = read(path)
    with path.open("wb") as file:
        file.write(write(graph))
    assert same_graph(read(path), read(dense(1)))


def test_a_file_that_changes_during_the_copy_is_refused(path, monkeypatch):
    monkeypatch.setattr(sharing, "seal", lambda fd: path.write_bytes(dense(2) + b"more"))
    with pytest.raises(ModelError, match="changed while it was being read"):
        ModelFile(path)


def test_the_snapshot_cannot_be_changed_and_its_source_is_not_copied_again(path):
    with ModelFile(path) as file, ModelFile(file.source) as again:
        assert os.path.sameopenfile(file.fd, again.fd)
        with pytest.raises(PermissionError):
            file.source.write_bytes(b"")
        assert mmap.mmap(file.fd, 0, prot=mmap.PROT_READ)[:] == dense(1)


def test_a_closed_file_holds_no_descriptor_and_stays_readable(path):
    gc.collect()
    before = descriptors_and_mappings()[0]
    with ModelFile(path) as file:
        assert descriptors_and_mappings()[0] == before + 1
    assert (descriptors_and_mappings()[0], file.fd, file.source) == (before, None, dense(1))
    assert same_graph(file.graph, read(dense(1)))


@needs_runtime
def test_a_delegate_gets_the_interpreters_model_even_if_the_file_has_gone(path):
    def look(context):
        path.unlink()
        return context.model_file().graph, os.fstat(context.weights().fd).st_nlink

    observer = Observer(look)
    ready(path, observer)
    [(graph, links)] = observer.seen
    assert same_graph(graph, read(dense(1)))
    assert links == 0


def test_a_driver_that_is_denied_a_file_supports_nothing_in_it(path):
    runtime = nnapi_py.load("stub")
    with path.open("rb") as file, stub_driver.inject(stub_driver.FilesDenied()):
        model = runtime.model()
        constant = model.tensor(nnapi_py.tensor_type((64,), np.float32))
        model.set_operand_memory(constant, runtime.memory_from_fd(file.fileno()), 0, 256)
        model.finish(model.ops.add(model.input((64,)), constant))
        assert model.supported_operations("stub-npu") == [False]
        assert model.supported_operations("nnapi-reference") == [True]


@pytest.mark.parametrize("host", [Session, pytest.param(ready, marks=needs_runtime)])
def test_a_model_on_shared_storage_is_delegated(path, host):
    with stub_driver.inject(stub_driver.FilesDenied()):
        delegate = NnapiDelegate(driver="stub")
        host(path, delegate)
    assert delegate.report.delegated == 1
