import json

import pytest

import stub_driver
from delegate_core import Kind, NeuronDelegate, NnapiDelegate
from support.delegates import chain
from support.engine import both_backends, both_hosts, calls, check, dense, partitions

#: Three partitions, of 1, 3 and 2 nodes, when TANH is skipped.
STRIPED = chain("ADD", "TANH", "ADD", "MUL", "ADD", "TANH", "MUL", "MUL")


def argument(call):
    (value,) = {value for entry in calls(call) for value in entry.arguments.values()}
    return value


@both_hosts
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(0,), (2, 3, 4), (6, 7)]),
        ({"max_delegated_partitions": 1}, [(2, 3, 4)]),
        ({"min_nodes_per_partition": 2}, [(2, 3, 4), (6, 7)]),
        ({"skip_nodes": [3, (0, 7)]}, [(0,), (2,), (4,), (6,)]),
    ],
)
def test_limits_and_skip_lists(host, options, expected):
    report = check(STRIPED, NnapiDelegate(driver="stub", skip_ops="tanh", **options), host)
    assert partitions(report) == expected
    assert report.nodes[1].refusal.kind == Kind.SKIPPED
    for name in options:
        assert name in str(report)


def test_nnapi_options_reach_the_driver():
    delegate = NnapiDelegate(
        driver="stub",
        execution_preference="sustained_speed",
        execution_priority=110,
        use_burst_computation=True,
        max_compilation_timeout_duration_ns=11 * 10**9,
        max_execution_timeout_duration_ns=12 * 10**9,
        max_execution_loop_timeout_duration_ns=13 * 10**9,
    )
    assert check(dense(), delegate).fully_delegated
    assert argument("setPreference") == 2
    assert argument("setPriority") == 110
    assert argument("Compilation_setTimeout") == 11 * 10**9
    assert argument("Execution_setTimeout") == 12 * 10**9
    assert argument("setLoopTimeout") == 13 * 10**9
    assert len(calls("burstCompute")) == 3


def test_neuron_has_mediateks_defaults():
    assert check(dense(), NeuronDelegate(driver="stub")).fully_delegated
    assert (argument("setPreference"), argument("setPriority")) == (1, 110)
    assert not calls("setOptimizationHint")


SETTINGS = """// as ChromeOS ships it
{
  "stable_delegate_loader_settings": {"delegate_path": "/usr/lib64/libtensorflowlite_mtk_neuron_delegate.so"},
  "mtk_neuron_settings": {
    "execution_preference": PREFERENCE_TURBO_BOOST,
    "execution_priority": "PRIORITY_LOW",
    "optimization_hints": [OPTIMIZATION_LOW_LATENCY, OPTIMIZATION_BATCH_PROCESSING],
    "operation_check_mode": PRE_OPERATION_CHECK,
    "allow_fp16_precision_for_fp32": true,
    "compile_options": ["--opt 3", "--a//b"],
    "accelerator_names": ["mtk-mdla"],
    inference_deadline_ms: "700",
    "inference_abort_time_ms": 9000.0,
  }
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_neuron_settings_files_reach_the_driver(tmp_path, encoding):
    path = tmp_path / "settings.json"
    path.write_text(SETTINGS, encoding, newline="\r\n")
    assert check(chain("ADD"), NeuronDelegate(driver="stub", settings=path)).fully_delegated
    assert (argument("setPreference"), argument("setPriority"), argument("setOptimizationHint")) == (3, 90, 5)
    assert argument("setOptimizationString") == "--opt 3 --a//b"
    assert (argument("setDeadline"), argument("setAbortTime")) == (700, 9000)
    assert len(calls("Compilation_getSupportedOperations")) == 1
    assert stub_driver.received_models()[-1].relaxed


def test_keywords_override_settings():
    settings = {"mtk_neuron_settings": {"execution_priority": 1, "use_cacheable_buffer": False}}
    options = NeuronDelegate(driver="stub", settings=settings, execution_priority="medium").options
    assert (options.execution_priority, options.use_cacheable_buffer) == ("medium", False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a JSON settings file"),
        ("[1]", "not a JSON object"),
        (json.dumps({"mtk_neuron_settings": {"use_awhb": True}}), "no setting 'use_awhb'"),
        (json.dumps({"mtk_neuron_settings": {"execution_priority": "TOP"}}), "not one of PRIORITY_UNDEFINED"),
        (json.dumps({"mtk_neuron_settings": {"inference_deadline_ms": 70000}}), "from 0 to 65535"),
    ],
)
def test_bad_settings_name_their_fault(tmp_path, text, message):
    (tmp_path / "settings.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        NeuronDelegate(driver="stub", settings=tmp_path / "settings.json")


@both_backends
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"execution_preference": "quick"},
            "execution_preference: .quick. is unknown; choose from undefined, low_power",
        ),
        ({"max_delegated_partitions": -1}, "max_delegated_partitions: -1 is not"),
        ({"allow_fp16": "false"}, "not true or false"),
        ({"feature_level": 9}, "feature_level: 9 is not a whole number from 1 to 8"),
        ({"cachedir": "x"}, "cachedir"),
    ],
)
def test_bad_options_name_their_fault(kind, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kind(driver="stub", **options)


@both_hosts
def test_timings_are_recorded_for_each_partition(host):
    report = check(STRIPED, NnapiDelegate(driver="stub", skip_ops=["TANH"], measure_timing=True), host)
    assert [len(partition.timings) for partition in report.partitions] == [3, 3, 3]
    assert all(0 < timing.in_driver <= timing.wall for timing in report.partitions[0].timings)
