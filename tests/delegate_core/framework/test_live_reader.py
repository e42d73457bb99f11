import numpy as np
import pytest

from delegate_core import graph
from delegate_core.framework import Serialization
from delegate_core.graph import GraphBuilder, SparseDimension, Sparsity, Tensor
from delegate_core.runtimes import installed_runtimes, interpreter_module, make_interpreter
from support.delegates import Delegate, Observer, chain, needs_runtime, ready
from support.shared import shared, shared_names

pytestmark = needs_runtime


def comparable(tensor):
    """TFLite widens sparse indexes to int32, and drops the signature of a constant."""
    if tensor.sparsity:
        levels = tuple(
            level if level.indices is None else (0, level.segments.tolist(), level.indices.tolist())
            for level in tensor.sparsity.dimensions
        )
        tensor = tensor._replace(sparsity=tensor.sparsity._replace(dimensions=levels))
    return tensor if tensor.data is None else tensor._replace(signature=None)


def assert_same_as_file(model):
    observer = Observer(lambda context: (context.index, context.subgraph(), context.subgraphs()))
    make_interpreter(model, delegates=[observer])
    subgraphs = graph.read(model).subgraphs
    assert [index for index, _, _ in observer.seen] == list(range(len(subgraphs)))
    for (index, own, _), first, stored in zip(observer.seen, observer.seen[0][2], subgraphs, strict=True):
        for live in (own, first):
            assert graph.difference(live.nodes, stored.nodes) is None, index
            tensors = tuple(map(comparable, live.tensors[: len(stored.tensors)]))
            assert graph.difference(tensors, tuple(map(comparable, stored.tensors))) is None, index


@pytest.mark.parametrize("name", shared_names("models", "*.tflite"))
def test_the_live_reader_equals_the_file_reader_on_real_models(name):
    path = shared("models", name)
    try:
        make_interpreter(path)
    except ValueError as error:
        pytest.skip(f"this runtime can't load the model: {error}")
    assert_same_as_file(path)


def test_the_live_reader_equals_the_file_reader_on_each_kind_of_tensor_and_node():
    b = GraphBuilder()
    x = b.input((1, 2, 2, 2), "int8", 0.5, -3, name="entrée", signature=(-1, 2, 2, 2))
    weights = b.constant(np.arange(6).reshape(3, 1, 1, 2), "int8", [0.1, 0.2, 0.3])
    y = b.op("CONV_2D", x, weights, None, shape=(1, 1, 2, 3), stride_h=2, padding="VALID")
    levels = SparseDimension(2), SparseDimension(0, np.int32([0, 1, 2]), np.int32([2, 0]))
    sparse = b.add(Tensor("float32", (2, 3), data=np.float32([5, 7]), sparsity=Sparsity((0, 1), (), levels)))
    others = [
        b.op("DENSIFY", sparse),
        b.tensor((4,), variable=True),
        b.constant(True),
        b.constant(np.float16([1, 2])),
        b.add(Tensor("int4", (4,), data=np.uint8([0x21, 0x43]))),
        b.tensor((), "resource"),
    ]
    b.node("Mine", others, [b.tensor(())], custom_options=b"\0blob", intermediates=[b.tensor((0,))])
    b.node("Empty", [], [b.tensor(())], custom_options=b"")
    second = GraphBuilder()
    assert_same_as_file(b.write(y, subgraphs=[second.subgraph(second.input((1,)))]))


def test_weights_are_read_only_views_of_the_bytes_given():
    model = chain("ADD")
    observer = Observer(lambda context: context.subgraph().tensors[1].data)
    ready(model, observer)
    assert np.shares_memory(observer.seen[0], np.frombuffer(model, np.uint8))
    assert not observer.seen[0].flags.writeable


@pytest.mark.skipif("litert" not in installed_runtimes(), reason="only LiteRT takes a Path")
def test_a_path_object_given_to_the_interpreter_is_the_models_source(tmp_path):
    path, observer = tmp_path / "model.tflite", Observer(lambda context: context.model_source)
    path.write_bytes(chain("ADD"))
    interpreter_module("litert").Interpreter(path, experimental_delegates=[observer])
    assert observer.seen == [str(path)]


def test_a_live_subgraph_has_the_cache_key_of_its_file(tmp_path):
    model, delegate, cache = chain("ADD", "ABS"), Delegate(), Serialization(tmp_path)
    ready(model, delegate)
    assert delegate.context.model_source is model
    live, stored = delegate.context.subgraph(), graph.read(model).subgraphs[0]
    assert cache.entry_for_delegate("key", live) == cache.entry_for_delegate("key", stored)


def test_counting_subgraphs_adds_nothing_to_a_later_error():
    interpreter = make_interpreter(chain("ADD"), delegates=[Observer(lambda context: context.subgraphs())])
    with pytest.raises(RuntimeError, match=r"^Invoke called on model that is not ready"):
        interpreter.invoke()
