"""Whatever a device refuses, the results are the same. NNAPI_EXAMPLES raises the number of examples."""

import os

import pytest
from hypothesis import strategies as st

import stub_driver
from delegate_core import Mappings, NnapiDelegate
from delegate_core.graph import write
from delegate_core.mapping.ops import norms
from delegate_core.testing import (
    OPS,
    Case,
    CheckFailed,
    check_agreement,
    check_mapping,
    check_on_devices,
    devices,
    graphs,
    nodes,
    on_devices,
    search,
)
from nnapi_py.codes import Activation, Op

EXAMPLES = int(os.environ.get("NNAPI_EXAMPLES", "60"))


@pytest.mark.parametrize("backend", ["nnapi", "neuron"])
def test_graphs_agree_on_any_device(backend):
    assert check_on_devices(backend=backend, examples=EXAMPLES) > EXAMPLES


def test_single_nodes_agree_on_any_device():
    assert check_on_devices(st.sampled_from(OPS).flatmap(nodes), examples=3 * EXAMPLES) > EXAMPLES


def test_a_rewrite_agrees_on_any_device():
    summary = check_mapping(norms.layer_norm, devices=devices(), examples=EXAMPLES // 2)
    assert summary.accepted
    assert summary.refused + summary.skipped


def test_devices_refuse_some_nodes_and_change_the_forms_of_others():
    refused, changed = [], []

    def count(case):
        usual = NnapiDelegate(driver="stub").plan(write(case.graph)).report.nodes
        with stub_driver.use_profile(case.profile):
            limited = NnapiDelegate(driver="stub").plan(write(case.graph)).report.nodes
        refused.extend(new for old, new in zip(usual, limited) if new.refusal and not old.refusal)
        changed.extend(new for old, new in zip(usual, limited) if new.operations not in ((), old.operations))

    search(on_devices(graphs(["SUB", "SLICE", "PACK", "ELU"])), count, examples=60)
    assert min(len(refused), len(changed)) >= 5


def test_a_wrong_second_form_is_found_and_saved_with_its_device(tmp_path):
    mappings = Mappings(builtin=False)
    mappings.maps("NEG")(
        lambda b, x: b.first(lambda: b.op(Op.NEG, x), lambda: b.op(Op.MUL, x, x, Activation.NONE))
    )
    assert check_mapping("NEG", mappings, examples=20).accepted
    with pytest.raises(CheckFailed, match="is wrong") as caught:
        check_mapping("NEG", mappings, devices=devices(), save_to=tmp_path)
    case = Case.load(caught.value.path)
    with stub_driver.use_profile(case.profile), pytest.raises(CheckFailed, match="is wrong"):
        check_agreement(case, NnapiDelegate(driver="stub", mappings=mappings))
