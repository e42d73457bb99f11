"""`nnapi verify` on sound and on faulty drivers."""

import pytest

import stub_driver
from delegate_core.graph import GraphBuilder, read
from stub_driver import WrongKernel
from support.commands import demo, finish, on_stub, saved, start
from support.shared import shared

#: Between them: hybrid ops, LSTM state, resource variables, WHILE, a composite, fp16 and a custom op.
VARIED_MODELS = [
    "tiny_kws_dscnn_hybrid",
    "dtln_lstm_int8",
    "lstm_mnist_f32",
    "wakeword_okay_nabu_int8",
    "ocr_crnn_while_hybrid",
    "sdpa_composite",
    "blazeface_short_fp16",
    "ssd_mobilenet_v1_uint8",
]


def wrong_nodes(found):
    return {node["node"]: node["status"] for node in found["node_results"] if node["detail"]}


@pytest.mark.parametrize("name", VARIED_MODELS)
def test_real_models_pass_on_the_sound_stub(name):
    backend = ["nnapi", "neuron"][VARIED_MODELS.index(name) % 2]
    done = on_stub("verify", shared("models", f"{name}.tflite"), "--backend", backend, "--json")
    if "builtin" in done.err:
        pytest.skip("this TFLite runtime is too old for the model")
    assert (done.status, done.json["passed"], done.json["first_divergence"]) == (0, True, None)
    assert any(node["isolated"] for node in done.json["node_results"])


def test_one_wrong_convolution_in_mobilenet_is_named_and_reduced_to_itself(tmp_path):
    model, small = shared("models", "mobilenet_v2_int8.tflite"), tmp_path / "small.tflite"
    main = read(model).subgraphs[0]
    (node,) = [i for i, n in enumerate(main.nodes) if main.tensors[n.outputs[0]].shape == (1, 7, 7, 320)]
    again = "verify", small, "--input", tmp_path / "small.npz", "--json"
    with stub_driver.inject(WrongKernel("CONV_2D", "last_element", output_shape=(1, 7, 7, 320))):
        done = on_stub("verify", model, "--reduce", small, "--json")
        assert (done.status, wrong_nodes(done.json)) == (1, {node: "differs"})
        assert done.json["first_divergence"].items() >= {("node", node), ("op", "CONV_2D")}
        assert wrong_nodes(on_stub(*again).json) == {0: "differs"}
    assert len(read(small).subgraphs[0].nodes) == 1
    assert on_stub(*again).status == 0


def test_a_fault_that_needs_the_whole_partition_of_mobilenet_is_named():
    model = shared("models", "mobilenet_v2_int8.tflite")
    convolutions = [i for i, node in enumerate(read(model).subgraphs[0].nodes) if node.op == "CONV_2D"]
    with stub_driver.inject(WrongKernel("CONV_2D", nth=20)):
        done = on_stub("verify", model, "--json")
    assert (done.status, wrong_nodes(done.json)) == (1, {convolutions[19]: "differs in context"})


def test_the_text_names_the_node_and_the_files(tmp_path):
    with stub_driver.inject(WrongKernel("ADD", "drop_activation")):
        done = on_stub("verify", demo(tmp_path), "--reduce", tmp_path / "small.tflite")
        assert on_stub("verify", demo(tmp_path), "--relative=9", "--max-error=9").status == 0
    assert done.status == 1
    assert all(text in done.out for text in ("FAILED: node 3 (ADD) differs", "with node 3", "small.npz"))


def test_nothing_is_reduced_when_all_is_well(tmp_path):
    done = on_stub("verify", demo(tmp_path), "--reduce", tmp_path / "small.tflite")
    assert (done.status, [path.name for path in tmp_path.iterdir()]) == (0, ["model.tflite"])
    assert "PASSED" in done.out


def test_a_driver_that_takes_nothing_fails(tmp_path):
    with stub_driver.use_profile("takes-nothing"):
        done = on_stub("verify", demo(tmp_path))
    assert done.status == 1
    assert "NOT VERIFIED" in done.out
    assert "PASSED" not in done.out


def test_a_model_that_no_driver_could_take_neither_fails_nor_passes(tmp_path):
    b = GraphBuilder()
    x = b.input((4,), "complex64")
    done = on_stub("verify", saved(tmp_path, b.write(b.op("REAL", x, dtype="float32"))), "--json")
    assert (done.status, done.json["passed"], done.json["delegated"]) == (0, False, 0)
    assert done.json["verdict"].startswith("NOT VERIFIED")


def test_a_crash_is_bisected_to_its_node(tmp_path):
    arguments = "verify", demo(tmp_path), "--driver=stub", "--json", "--reduce", tmp_path / "small.tflite"
    done = finish(start(*arguments, faults=[{"kind": "abort", "operation": "MAX_POOL_2D"}]))
    assert (done.status, wrong_nodes(done.json), done.json["reduced_nodes"]) == (1, {4: "fails"}, [4])
    assert "SIGABRT" in done.json["first_divergence"]["detail"]
    assert "MAX_POOL_2D" in (tmp_path / "small.c").read_text()


def test_dynamic_int4_is_held_to_the_dequantised_model():
    done = on_stub("verify", shared("faults", "int4_fc.tflite"), "--input", shared("faults", "int4_fc.npz"))
    if "version" in done.err:
        pytest.skip("this TFLite runtime is too old for the model")
    assert (done.status, "PASSED" in done.out) == (0, True)
