"""Ordinary models of every kind are read, written and run."""

import gc
import os
import subprocess
import sys
import zipfile

import flatbuffers
import numpy as np
import pytest

from delegate_core.graph import GraphBuilder, ModelFile, Tensor, difference, read, same_graph, write
from delegate_core.graph.demo import demo_graph
from delegate_core.runtimes import make_interpreter
from nnapi_py.sharing import address_of
from support import sample_graphs as samples
from support.delegates import needs_runtime
from support.interpreting import outputs_of
from support.shared import shared, shared_names

CORPUS = shared_names("models", "*.tflite")


def through_schema(graph, change):
    """The model as LiteRT's generated code writes it, after `change(model)`."""
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    model = schema.ModelT.InitFromPackedBuf(write(graph))
    change(model)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize("sample", samples.SAMPLES)
def test_write_then_read_gives_the_same_graph(sample):
    assert difference(read(write(sample())), sample()) is None


@pytest.mark.parametrize("sample", samples.SAMPLES)
def test_the_generated_schema_agrees_on_every_table(sample):
    assert difference(read(through_schema(sample(), lambda model: None)), sample()) is None


@pytest.mark.parametrize("name", CORPUS)
def test_a_real_model_survives_writing(name):
    graph = read(shared("models", name))
    assert difference(read(write(graph)), graph) is None


@pytest.mark.parametrize(
    "name",
    [
        "blazeface_full_sparse",
        "dtln_lstm_int8",
        "lstm_mnist_f32",
        "ocr_crnn_while_hybrid",
        "ssd_mobilenet_v1_uint8",
        "toy_llm_kv_cache",
        "wakeword_okay_nabu_int8",
    ],
)
def test_a_rewritten_model_computes_what_the_original_does(name):
    path = shared("models", f"{name}.tflite")
    graph = read(path)
    inputs = [graph.subgraphs[0].tensors[index] for index in graph.subgraphs[0].inputs]
    random = np.random.default_rng(0)
    arrays = [random.uniform(0, 3, tensor.shape).astype(tensor.dtype) for tensor in inputs]
    for ours, original in zip(outputs_of(write(graph), *arrays), outputs_of(path, *arrays), strict=True):
        np.testing.assert_array_equal(ours, original)


@pytest.mark.parametrize("block", [False, True])
def test_tflite_expands_the_sparse_weights_that_we_write(block):
    (y,) = outputs_of(write(samples.sparse_graph(block)), np.zeros((4, 4), np.float32))
    np.testing.assert_array_equal(y, samples.SPARSE_WEIGHTS)


def test_tflite_runs_the_loop_that_we_write():
    assert outputs_of(write(samples.loop_graph()), np.float32([1, 2]))[0].tolist() == [8, 16]


@needs_runtime
def test_tflite_keeps_the_state_that_we_mark_as_variable():
    interpreter = make_interpreter(write(samples.recurrent_graph()))
    interpreter.allocate_tensors()
    for _ in range(3):
        interpreter.set_tensor(0, np.float32([[2]]))
        interpreter.invoke()
    assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).item() == 6


@needs_runtime
@pytest.mark.parametrize("kernels", ["reference", "xnnpack"])
def test_the_demo_runs_by_signature_with_any_batch(kernels):
    run = make_interpreter(write(demo_graph()), kernels=kernels).get_signature_runner("serving_default")
    scores = run(image=np.random.default_rng(0).random((3, 32, 32, 3), np.float32))["scores"]
    np.testing.assert_allclose(scores.sum(axis=1), [1, 1, 1], rtol=1e-5)
    assert scores.std(axis=0).min() > 0


def test_the_demo_command_writes_the_model(tmp_path):
    subprocess.run([sys.executable, "-m", "delegate_core.graph.demo", tmp_path / "m.tflite"], check=True)
    assert same_graph(read(tmp_path / "m.tflite"), demo_graph())


def test_reading_a_file_leaves_its_weights_out_of_memory(tmp_path):
    b = GraphBuilder()
    x = b.input((2**14,))
    for index in range(1024):  # 64 MiB
        x = b.op("ADD", x, np.full(2**14, index, np.float32))
    (tmp_path / "large.tflite").write_bytes(b.write(x))
    file = ModelFile(tmp_path / "large.tflite")
    graph, start = file.graph, address_of(file.data)
    with open("/proc/self/smaps") as maps:
        resident_kb = int(maps.read().split(f"\n{start:x}-")[1].split("Rss:")[1].split()[0])
    assert resident_kb < 16 * 1024
    assert graph.subgraphs[0].tensors[-2].data[0] == 1023


def test_weights_are_aligned_read_only_views_that_outlive_the_file_object(tmp_path):
    path = tmp_path / "模型 é.tflite"
    path.write_bytes(write(demo_graph()))
    file = ModelFile(str(path))
    assert (file.path, os.fstat(file.fd).st_size) == (path, len(file.data))
    weights = [tensor.data for tensor in file.graph.subgraphs[0].tensors if tensor.data is not None]
    assert all(np.shares_memory(data, np.frombuffer(file.data, np.uint8)) for data in weights)
    assert all(data.ctypes.data % 16 == 0 and not data.flags.writeable for data in weights)
    with pytest.raises(BufferError):
        file.data.close()
    descriptor = file.fd
    del file
    gc.collect()
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(descriptor)
    np.testing.assert_array_equal(weights[0], demo_graph().subgraphs[0].tensors[2].data)


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_a_model_may_be_bytes_with_metadata_appended(kind):
    file = ModelFile(kind(write(demo_graph()) + b"PK\x03\x04 labels.txt"))
    assert same_graph(file.graph, demo_graph())
    assert file.path is None
    assert os.pread(file.fd, 4, 4) == b"TFL3"


def test_buffers_and_custom_options_may_lie_after_the_flatbuffer():
    b = GraphBuilder()
    graph = b.graph(b.op("Mine", b.input((3,)), [1.0, 2.0, 3.0], custom_options=b"options"))

    def move_out(model):
        buffer, operator = model.buffers[1], model.subgraphs[0].operators[0]
        buffer.data, buffer.offset, buffer.size = None, 4096, 12
        operator.customOptions, operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = (
            None,
            4108,
            7,
        )

    model = through_schema(graph, move_out).ljust(4096, b"\0") + np.float32([1, 2, 3]).tobytes() + b"options"
    assert difference(read(model), graph) is None
    with pytest.raises(ValueError, match=r"buffer 1: .* truncated"):
        read(model[:4100])
    with pytest.raises(ValueError, match=r"node 0: .* truncated"):
        read(model[:-1])


def test_old_operator_codes_are_read():
    def forget_new_codes(model):
        for code in model.operatorCodes:
            code.builtinCode = 0

    assert same_graph(read(through_schema(demo_graph(), forget_new_codes)), demo_graph())


def test_one_zero_point_serves_all_channels():
    def shorten(model):
        model.subgraphs[0].tensors[1].quantization.zeroPoint = [0]

    assert same_graph(read(through_schema(samples.quantized_graph(), shorten)), samples.quantized_graph())


def test_a_tensor_stored_in_a_way_that_we_can_t_decode_has_a_type_that_nothing_takes():
    def disguise(model):
        tensors = model.subgraphs[0].tensors
        tensors[0].type = 99
        tensors[1].quantization.detailsType = 2
        tensors[2].externalBuffer, tensors[2].buffer = 1, 0

    graph = read(through_schema(samples.quantized_graph(), disguise))
    types = [tensor.dtype for tensor in graph.subgraphs[0].tensors[:3]]
    assert types == ["type_99", "specially_quantized_int8", "external_int32"]
    with pytest.raises(ValueError, match="'type_99', which can't be written"):
        write(graph)


def test_types_that_numpy_lacks_keep_their_bytes():
    b = GraphBuilder()
    graph = b.graph(b.add(Tensor("int4", (5,), 0.5, data=np.uint8([0x21, 0x43, 0x05]))))
    assert same_graph(read(write(graph)), graph)


def test_a_strided_constant_is_written_by_value_and_a_shared_one_once():
    b = GraphBuilder()
    data = np.arange(20_000, dtype=np.float32).reshape(100, 200).T
    model = b.write(*(b.add(Tensor("float32", data.shape, data=data)) for _ in range(3)))
    assert len(model) < 2 * data.nbytes
    np.testing.assert_array_equal(read(model).subgraphs[0].tensors[2].data, data)


def test_data_that_contradicts_its_tensor_is_not_written():
    b = GraphBuilder()
    with pytest.raises(ValueError, match=r"is float32 \[2\], and its data is float64 \[2\]"):
        b.write(b.add(Tensor("float32", (2,), data=np.ones(2))))


def test_difference_names_the_place():
    graph = demo_graph()
    main = graph.subgraphs[0]
    weights = main.tensors[2]
    assert difference(main, main._replace(inputs=(1,))) == ".inputs[0]: 0 is not 1"
    assert difference(weights, weights._replace(data=-weights.data)) == ".data: the arrays differ"
    assert "only one has" in difference(graph, graph._replace(signatures={}))


def test_metadata_and_attached_files_survive_an_edit(tmp_path):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

    def add_metadata(model):
        model.metadata = []
        for name in (b"TFLITE_METADATA", b"model_control_dependencies"):
            entry, buffer = schema.MetadataT(), schema.BufferT()
            entry.name, entry.buffer, buffer.data = name, len(model.buffers), [1, 2, 3]
            model.metadata.append(entry)
            model.buffers.append(buffer)

    path = tmp_path / "model.tflite"
    path.write_bytes(through_schema(demo_graph(), add_metadata))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    path.write_bytes(write(read(path)._replace(description="edited")))
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    stored = [(entry.name, list(model.buffers[entry.buffer].data)) for entry in model.metadata]
    assert stored == [(b"TFLITE_METADATA", [1, 2, 3])]
    with zipfile.ZipFile(path) as archive:
        assert archive.read("labels.txt") == read(path).attachments["labels.txt"] == b"cat\ndog\n"
