"""Public models, exported and built, give the bytes that the Python delegate gives."""

import pytest

from delegate_core import NeuronDelegate, NnapiDelegate, export
from delegate_core.runtimes import installed_runtimes
from support.c_programs import run_c
from support.engine import both_backends
from support.exports import assert_same_bytes, built, invocations, make, outputs_in_interpreter
from support.shared import shared, shared_names

EVERY_MODEL = [
    f"{folder}/{name}" for folder in ("models", "modern") for name in shared_names(folder, "*.tflite")
]
needs_litert = pytest.mark.skipif(
    "litert" not in installed_runtimes(), reason="the model is too new for tflite-runtime"
)


@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("models/wakeword_okay_nabu_int8", NeuronDelegate, {}),  # resource variables
        ("models/dtln_lstm_int8", NnapiDelegate, {}),  # variable tensors
        ("models/tiny_autoencoder_int8", NnapiDelegate, {"feature_level": 3}),  # int8 as uint8
        ("models/blazeface_full_sparse", NeuronDelegate, {"skip_ops": "RESIZE_BILINEAR"}),  # sparse, in parts
        ("models/ocr_crnn_while_hybrid", NnapiDelegate, {"skip_ops": "WHILE"}),  # inside called subgraphs
        pytest.param("modern/gemma3_dyn4b32", NnapiDelegate, {}, marks=needs_litert),  # block-wise weights
    ],
)
def test_a_sample(name, kind, options, tmp_path):
    assert_same_bytes(shared(f"{name}.tflite"), tmp_path, kind(driver="stub", **options))


def test_main_under_the_address_sanitiser(tmp_path):
    model, delegate = (
        shared("models", "wakeword_okay_nabu_int8.tflite"),
        NnapiDelegate(driver="stub", feature_level=3),
    )
    done = export(model, tmp_path, delegate)
    make(tmp_path, "main", "CFLAGS=-Wall -Werror -g -fsanitize=address,undefined -fno-sanitize-recover=all")
    calls = invocations(model, done)
    (tmp_path / "in").write_bytes(b"".join(x.tobytes() for _, (x,) in calls))
    words = "--input", tmp_path / "in", "--output", tmp_path / "out", "--steps", "3", "--runs", "0"
    ran = run_c(tmp_path / "main", *words, ASAN_OPTIONS="detect_leaks=0")  # the stub's Python frees little
    assert ran.returncode == 0, ran.stderr
    expected = outputs_in_interpreter(model, delegate, calls)
    assert (tmp_path / "out").read_bytes() == b"".join(y.tobytes() for (y,) in expected)


@pytest.mark.optin
@pytest.mark.filterwarnings("ignore::delegate_core.NothingDelegatedWarning")
@both_backends
@pytest.mark.parametrize("name", EVERY_MODEL)
def test_every_model(name, kind, tmp_path):
    if "edgetpu" in name:  # only an Edge TPU can run its one op
        assert not built(shared(name), tmp_path, kind(driver="stub")).report.delegated
    else:
        assert_same_bytes(shared(name), tmp_path, kind(driver="stub"))
