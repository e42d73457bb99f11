"""Every built-in mapping, against TFLite's CPU kernels.

For a long search, set NNAPI_EXAMPLES (for each op), and if you like NNAPI_SEED, NNAPI_DRIVER (the path of
an NNAPI library), NNAPI_DEVICE and NNAPI_JOURNAL (where each case is saved before it runs).
"""

import os

import pytest

from delegate_core import Mappings
from delegate_core.mapping.refusal import Kind
from delegate_core.runtimes import installed_runtimes
from delegate_core.testing import OPS, NothingTested, check_mapping

MAPPED = list(Mappings())
EXAMPLES = int(os.environ.get("NNAPI_EXAMPLES", "30"))
SETTINGS = {
    "seed": int(os.environ.get("NNAPI_SEED", "0")),
    "driver": os.environ.get("NNAPI_DRIVER", "stub"),
    "accelerator_name": os.environ.get("NNAPI_DEVICE"),
    "journal": os.environ.get("NNAPI_JOURNAL"),
}
#: If a few examples are mostly refused, this many decide.
SAMPLE = 80
#: The lowest feature level that takes a fair share of an op's examples. It is 1 for the ops not listed.
LOWEST_LEVELS = {
    op: level
    for level, ops in {
        2: "BIDIRECTIONAL_SEQUENCE_LSTM LSTM UNIDIRECTIONAL_SEQUENCE_LSTM",
        3: """ARG_MAX ARG_MIN COS ELU EQUAL EXP GREATER GREATER_EQUAL LESS LESS_EQUAL LOG LOGICAL_AND
            LOGICAL_NOT LOGICAL_OR LOG_SOFTMAX MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MINIMUM NOT_EQUAL ONE_HOT
            POW REDUCE_ALL REDUCE_ANY REDUCE_PROD RSQRT SELECT SELECT_V2 SIN SQRT TOPK_V2
            Landmarks2TransformMatrix MaxPoolingWithArgmax2D MaxUnpooling2D TFLite_Detection_PostProcess""",
        4: "BROADCAST_ARGS IF RANK Resampler TransformTensorBilinear",
    }.items()
    for op in ops.split()
}
FAIR_SHARE = 0.2


def search(op, examples, **options):
    """The summary of a search, whether or not anything was delegated."""
    try:
        summary = check_mapping(op, examples=examples, **SETTINGS | options)
    except NothingTested as failure:
        summary = failure.summary
    if not summary.accepted + summary.refused:
        assert "litert" not in installed_runtimes(), summary
        pytest.skip(f"the installed TFLite runtime is too old for {op}")
    return summary


def share_taken(summary):
    return summary.accepted / (summary.accepted + summary.refused)


def test_every_mapping_has_a_strategy():
    assert not set(MAPPED) - set(OPS)
    assert not set(LOWEST_LEVELS) - set(MAPPED)


@pytest.mark.parametrize("op", MAPPED)
def test_mapping_agrees_with_the_cpu_and_takes_most_examples(op):
    summary = search(op, EXAMPLES)
    if summary.accepted <= summary.refused and EXAMPLES < SAMPLE:
        summary = search(op, SAMPLE)
    assert summary.accepted > summary.refused, summary
    assert Kind.UNSUPPORTED_BY_DEVICE not in {kind for kind, _ in summary.refusals}, summary


@pytest.mark.parametrize("op", MAPPED)
def test_mapping_agrees_at_older_feature_levels_and_is_taken_from_its_lowest(op):
    lowest = LOWEST_LEVELS.get(op, 1)
    for level in range(1, 8) if "NNAPI_EXAMPLES" in os.environ else sorted({1, 3, 4, lowest}):
        options = {"feature_level": level, "seed": SETTINGS["seed"] + level}
        summary = search(op, EXAMPLES // 2, **options)
        if level >= lowest:
            if share_taken(summary) < FAIR_SHARE and EXAMPLES // 2 < SAMPLE:
                summary = search(op, SAMPLE, **options)
            assert share_taken(summary) >= FAIR_SHARE, f"at feature level {level}, {summary}"
        assert Kind.UNSUPPORTED_BY_DEVICE not in {kind for kind, _ in summary.refusals}, summary


@pytest.mark.skipif("NNAPI_DRIVER" in os.environ, reason="the driver is an NNAPI library")
@pytest.mark.parametrize("op", MAPPED)
def test_mapping_agrees_on_neuron_in_a_stock_interpreter(op):
    summary = search(op, EXAMPLES // 2, backend="neuron", interpreter=True, seed=SETTINGS["seed"] + 8)
    assert summary.accepted, summary
