"""Block-wise int4 and packed int2 weights are read, cut out and written back with their meaning."""

import numpy as np
import pytest

from delegate_core.graph import Blocks, GraphBuilder, ModelError, difference, extract, read, write
from delegate_core.runtimes import installed_runtimes, make_interpreter
from support.delegates import Observer
from support.interpreting import outputs_of
from support.shared import shared

needs_litert = pytest.mark.skipif("litert" not in installed_runtimes(), reason="only LiteRT has blocks")
REAL = ["bert_dyn4b32", "gemma3_dyn4b32", "hf_llm_dyn4b32", "llm_dyn4b32", "llm_dyn2"]


def lookup(blocks):
    """Rows of a 2 x 4 table that holds 1, 2, 3, 4 and 5, 6, 7, -8."""
    b = GraphBuilder()
    table = b.tensor((2, 4), "int4", data=np.uint8([0x21, 0x43, 0x65, 0x87]), blocks=blocks)
    return b.write(b.op("EMBEDDING_LOOKUP", b.input((2,), "int32"), table, shape=(2, 4), dtype="float32"))


@needs_litert
def test_tflite_gives_each_written_block_its_scale():
    interpreter = make_interpreter(lookup(Blocks(np.float16([[1, 2], [4, 8]]), None, 2)))
    interpreter.allocate_tensors()
    interpreter.set_tensor(1, np.int32([1, 0]))
    interpreter.invoke()
    assert interpreter.get_tensor(2).tolist() == [[20, 24, 56, -64], [1, 2, 6, 8]]


def test_zero_points_are_kept():
    blocks = Blocks(np.float16([[1], [2]]), np.int8([[3], [-4]]), 4)
    table = read(lookup(blocks)).subgraphs[0].tensors[0]
    assert (table.dtype, table.quantized) == ("int4", True)
    assert difference(table.blocks, blocks) is None


@pytest.mark.parametrize(
    ("count", "size", "message"),
    [(2, 3, "blocks of 3 don't divide"), (2, 0, "blocks of 0"), (3, 2, "are not 4 constant numbers")],
)
def test_blocks_that_do_not_fit_are_damage(count, size, message):
    with pytest.raises(ModelError, match=message):
        read(lookup(Blocks(np.ones(count, np.float16), None, size)))


@pytest.mark.parametrize("name", REAL)
def test_a_real_model_survives_writing(name):
    graph = read(shared("modern", f"{name}.tflite"))
    assert difference(read(write(graph)), graph) is None


@needs_litert
@pytest.mark.parametrize("name", REAL)
def test_the_live_reader_sees_the_same_weights(name):
    path = shared("modern", f"{name}.tflite")
    observer = Observer(lambda context: context.subgraph().tensors)
    make_interpreter(path, delegates=[observer])
    pairs = zip(observer.seen[0], read(path).subgraphs[0].tensors)
    packed = [(live, stored) for live, stored in pairs if stored.dtype in ("int4", "int2")]
    assert packed
    for live, stored in packed:
        assert difference(live, stored._replace(signature=None)) is None


@needs_litert
def test_an_extracted_node_takes_its_scales_along():
    graph = read(shared("modern", "llm_dyn4b32.tflite"))
    tensors, nodes = graph.subgraphs[0].tensors, graph.subgraphs[0].nodes
    position = next(i for i, node in enumerate(nodes) if node.op == "FULLY_CONNECTED")
    model = write(extract(graph, [position]))
    [weights] = [tensor for tensor in read(model).subgraphs[0].tensors if tensor.blocks]
    assert difference(weights, tensors[nodes[position].inputs[1]]) is None
    x = np.ones(tensors[nodes[position].inputs[0]].shape, np.float32)
    assert outputs_of(model, x)[0].any()
