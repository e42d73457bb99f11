"""SmolLM2-135M with `allow_fp16`. NNAPI_SMOLLM names a folder with the converted files.

Each has the signatures `prefill_64` and `decode`, and a cache of 256 positions.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import stub_driver
from delegate_core import NnapiDelegate, Session
from delegate_core.runtimes import make_interpreter

pytestmark = pytest.mark.optin

#: "What is the capital of France?", in the model's chat template.
PROMPT = [1, 4093, 198, 1780, 314, 260, 3575, 282, 4649, 47, 2, 198, 1, 520, 9531, 198]
PREFILL, CACHE, STEPS = 64, 256, 8
#: Logits of about 20 have steps of 1/64 in float16, and thirty layers add their own rounding.
NEAR_TIE = 0.25


def inputs_for(tokens, start, length):
    positions = np.arange(start, start + length, dtype=np.int32)
    mask = np.where(np.arange(CACHE) <= positions[:, None], 0, -1e30).astype(np.float32)
    padded = np.int32([[*tokens, *[0] * (length - len(tokens))]])
    return {"tokens": padded, "input_pos": positions, "mask": mask[None, None]}


def logits_of(prefill, decode, cache, forced=None):
    """The logits of each step. The next token is the best one, or else that of `forced`."""
    cache = prefill(**inputs_for(PROMPT[:-1], 0, PREFILL), **cache)
    token, steps = PROMPT[-1], []
    for step in range(STEPS):
        cache = decode(**inputs_for([token], len(PROMPT) - 1 + step, 1), **cache)
        steps.append(cache.pop("logits").ravel())
        token = (steps if forced is None else forced)[step].argmax()
    return np.array(steps)


def on_the_cpu(path):
    interpreter = make_interpreter(path, kernels="optimised")
    prefill, decode = map(interpreter.get_signature_runner, ("prefill_64", "decode"))
    inputs = decode.get_input_details()
    return logits_of(
        prefill, decode, {k: np.zeros(v["shape"], "f") for k, v in inputs.items() if "cache" in k}
    )


def on_the_driver(path, forced=None, **options):
    def by_name(runner):
        return lambda **inputs: dict(zip(runner.outputs.names, runner.run(**inputs)))

    with Session(path, NnapiDelegate(driver="stub", **options), signature="decode") as session:
        cache = {
            name: np.zeros_like(session.inputs[name]) for name in session.inputs.names if "cache" in name
        }
        logits = logits_of(by_name(session.signature("prefill_64")), by_name(session), cache, forced)
        planned = [subgraph for subgraph in session.report.subgraphs if subgraph.partitions]
        assert [(len(subgraph.partitions), subgraph.refused) for subgraph in planned] == [(1, [])] * 2
        return logits


@pytest.mark.parametrize("name", ["f32", "dyn8", "wo4", "dyn4b32"])
def test_the_next_tokens_are_the_float_runs(name):
    if "NNAPI_SMOLLM" not in os.environ:
        pytest.skip("NNAPI_SMOLLM does not name the folder of converted files")
    path = Path(os.environ["NNAPI_SMOLLM"], f"{name}.tflite")
    # TFLite's kernels for dynamic weights quantise the activations too, so theirs is no float run.
    expected = on_the_driver(path) if name.startswith("dyn") else on_the_cpu(path)
    with stub_driver.use_profile("fp16"):
        actual = on_the_driver(path, expected, allow_fp16=True)
    assert np.isfinite(actual).all()
    assert not np.array_equal(actual, expected)
    shortfalls = expected.max(1) - expected[range(STEPS), actual.argmax(1)]
    assert shortfalls.max() <= NEAR_TIE, (actual.argmax(1), expected.argmax(1))
