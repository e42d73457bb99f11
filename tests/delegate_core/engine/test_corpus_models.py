"""Public models run on both backends, and at old feature levels, and agree with TFLite's CPU kernels."""

import pytest

import stub_driver
from delegate_core import NeuronDelegate, NnapiDelegate
from delegate_core.agreement import cpu_outputs, model_agreement, random_inputs
from delegate_core.graph import read
from support.engine import in_interpreter, in_session, partitions
from support.shared import shared, shared_names

WHOLE = {"mobilenet_v2_uint8", "mobilenet_v2_int8", "tiny_resnet8_f32", "deeplabv3_257_f32"}
#: NNAPI has no convolution with int16 activations.
NOTHING = {"kws_dscnn_int16x8"}


@pytest.mark.filterwarnings("ignore::delegate_core.NothingDelegatedWarning")
@pytest.mark.parametrize("name", shared_names("models", "*.tflite"))
def test_model_agrees_with_the_cpu(name):
    path = shared("models", name)
    graph = read(path)
    inputs = random_inputs(graph)
    try:
        expected = cpu_outputs(path, inputs)
    except (RuntimeError, ValueError) as error:
        pytest.skip(f"this TFLite runtime can't run the model itself: {error}")

    def report_of(delegate, host=in_interpreter):
        for verdict in model_agreement(graph, host(path, delegate, inputs), expected):
            assert not verdict.differs, f"{delegate.name}, level {delegate.report.feature_level}: {verdict}"
        return delegate.report

    for kind in (NnapiDelegate, NeuronDelegate):
        report = report_of(kind(driver="stub"))
        assert report.delegated or path.stem in NOTHING
        if path.stem in WHOLE:
            assert partitions(report) == [tuple(range(len(report.nodes)))]
        if path.stem in WHOLE or kind is NnapiDelegate:
            assert partitions(report_of(kind(driver="stub"), in_session)) == partitions(report)
    for level in (1, 2, 3, 4):
        with stub_driver.use_profile(f"level-{level}"):
            delegate = NnapiDelegate(driver="stub")
            if list(expected) == ["xnnpack"] and not delegate.plan(path).report.fully_delegated:
                continue  # only XNNPACK has its custom op
            assert report_of(delegate).feature_level == level
