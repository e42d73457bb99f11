"""Public models and today's converters' models are delegated, and agree with TFLite's CPU kernels.

`nodes_left.tsv` has how many nodes of each model version 0.1.0 left on the CPU, at each feature level and on
Neuron. No later version may leave more.
"""

import csv
import fnmatch
from pathlib import Path

import pytest

import stub_driver
from delegate_core import NeuronDelegate, NnapiDelegate
from delegate_core.agreement import cpu_outputs, model_agreement, random_inputs
from delegate_core.graph import read
from support.engine import in_interpreter, in_session, partitions
from support.shared import shared

pytestmark = pytest.mark.filterwarnings("ignore::delegate_core.NothingDelegatedWarning")

with Path(__file__).with_name("nodes_left.tsv").open(newline="") as file:
    NODES_LEFT = {row.pop("model"): row for row in csv.DictReader(file, delimiter="\t")}


def path_of(name):
    return shared(*f"{name}.tflite".split("/"))


def agreement_check(name):
    """A function that runs a model on a delegate, asserts that no output differs, and returns the report."""
    path = path_of(name)
    graph = read(path)
    inputs = random_inputs(graph)
    try:
        expected = cpu_outputs(path, inputs)
    except (RuntimeError, ValueError) as error:
        pytest.skip(f"this TFLite runtime can't run the model itself: {error}")

    def report_of(delegate, host=in_interpreter):
        if list(expected) == ["xnnpack"] and not delegate.plan(path).report.fully_delegated:
            return delegate.report  # only XNNPACK has its custom op
        for verdict in model_agreement(graph, host(path, delegate, inputs), expected):
            assert not verdict.differs, f"{delegate.name}, level {delegate.report.feature_level}: {verdict}"
        return delegate.report

    return report_of


@pytest.mark.parametrize("name", NODES_LEFT)
def test_no_more_nodes_are_left_than_before(name):
    for target, most in NODES_LEFT[name].items():
        if target == "neuron":
            delegate = NeuronDelegate(driver="none")
        else:
            delegate = NnapiDelegate(driver="none", feature_level=int(target))
        main = delegate.plan(path_of(name)).report.subgraphs[0]
        assert len(main.refused) <= int(most), (target, main.reasons())


@pytest.mark.parametrize("name", NODES_LEFT)
def test_model_agrees_with_the_cpu(name):
    report_of, was_whole = agreement_check(name), NODES_LEFT[name]["8"] == "0"
    report = report_of(NnapiDelegate(driver="stub"))
    assert report.delegated
    if was_whole:
        assert partitions(report) == [tuple(range(len(report.nodes)))]
    assert report_of(NeuronDelegate(driver="stub"), in_session).delegated >= report.delegated
    with stub_driver.use_profile("armnn"):
        assert report_of(NnapiDelegate(driver="stub"), in_session).delegated


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.optin] * name.startswith("modern")) for name in NODES_LEFT]
)
def test_model_agrees_at_older_feature_levels(name):
    report_of = agreement_check(name)
    for level in (1, 2, 3, 4):
        with stub_driver.use_profile(f"level-{level}"):
            report = report_of(NnapiDelegate(driver="stub"))
        assert report.feature_level == level
        assert len(report.subgraphs[0].refused) <= int(NODES_LEFT[name][str(level)])


@pytest.mark.parametrize(
    "name", [*fnmatch.filter(NODES_LEFT, "modern/*_int8"), *fnmatch.filter(NODES_LEFT, "*_w4a8")]
)
def test_int8_model_agrees_on_an_int8_accelerator(name):
    report_of = agreement_check(name)
    with stub_driver.use_profile("int8-only"):
        assert report_of(NnapiDelegate(driver="stub")).delegated
