"""The invariants hold for the built-in mappings, and each check notices when its own is broken."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import strategies as st

import stub_driver
from delegate_core import Mappings, NnapiDelegate, Unsupported, testing
from delegate_core.engine.driver import Driver
from delegate_core.graph import GraphBuilder, write
from delegate_core.mapping.link import OperandMapping
from delegate_core.mapping.refusal import Kind
from delegate_core.testing import OPS, Case, CheckFailed, check_invariants, graphs, nodes
from nnapi_py.codes import Op

EXAMPLES = int(os.environ.get("NNAPI_EXAMPLES", "15"))
SEED = int(os.environ.get("NNAPI_SEED", "0"))
ANY_NODE = st.one_of([nodes(op) for op in OPS])


@pytest.mark.parametrize("strategy", [graphs(), ANY_NODE], ids=["graphs", "nodes"])
@pytest.mark.parametrize("level", [1, 2, 3, 4, 8])
def test_invariants_on_a_library_of_each_level(level, strategy):
    driver = stub_driver.library_path(feature_level=level)
    assert check_invariants(strategy, driver=driver, examples=EXAMPLES, seed=SEED + level)


@pytest.mark.parametrize("strategy", [graphs(), ANY_NODE], ids=["graphs", "nodes"])
@pytest.mark.parametrize("level", [3, None])
def test_invariants_on_neuron(level, strategy):
    assert check_invariants(strategy, backend="neuron", feature_level=level, examples=EXAMPLES, seed=SEED + 9)


@pytest.mark.parametrize("limit", [{"max_delegated_partitions": 1}, {"min_nodes_per_partition": 2}], ids=str)
def test_invariants_under_partition_limits(limit):
    assert check_invariants(examples=2 * EXAMPLES, seed=SEED, **limit)


def test_invariants_where_the_device_refuses_nodes():
    with stub_driver.use_profile("int8-only"):
        assert check_invariants(examples=2 * EXAMPLES, seed=SEED)


def test_a_fault_in_a_graph_shrinks_to_at_most_two_nodes(tmp_path):
    mappings = Mappings()
    mappings.maps("TANH")(lambda b, x: b.op(Op.LOGISTIC, x, like=b.output))
    with pytest.raises(CheckFailed, match="is wrong") as caught:
        check_invariants(mappings=mappings, examples=200, save_to=tmp_path)
    ops = [node.op for node in caught.value.case.graph.subgraphs[0].nodes]
    assert "TANH" in ops
    assert len(ops) <= 2


def chain():
    """ADD and MUL, which share a constant, and then a node that no mapping takes, and ADD again."""
    b = GraphBuilder()
    weights = b.constant(np.float32([1, 2, 3]))
    y = b.op("MUL", b.op("ADD", b.input((3,)), weights), weights)
    y = b.op("ADD", b.op("FAKE_QUANT", y, min=-8, max=8, num_bits=8), y)
    return Case(b.graph(y), ((np.float32([1, -1, 0.5]),),))


def delegate_with(op, function, **options):
    mappings = Mappings()
    mappings.maps(op)(function)
    return NnapiDelegate(driver="stub", mappings=mappings, **options)


def test_a_refusal_with_no_reason_is_noticed():
    def silent(b, x, y):
        raise Unsupported(Kind.UNSUPPORTED_OPERATOR, "")

    with pytest.raises(CheckFailed, match="no kind or no reason"):
        testing.check_refusals(chain(), delegate_with("MUL", silent))


def test_a_refusal_that_leaves_something_behind_is_noticed():
    def spoiling(b, x, weights):
        b.mapper.operands[id(weights)] = b.operand(weights)._replace(name="spoilt")
        raise Unsupported(Kind.UNSUPPORTED_OPERATOR, "no")

    with pytest.raises(CheckFailed, match="leaves something behind"):
        testing.check_refusals(chain(), delegate_with("ADD", spoiling))


def test_a_second_operand_for_a_tensor_is_noticed():
    copying = delegate_with("MUL", lambda b, x, weights: b.op(Op.MUL, x, weights._replace(), 0))
    with pytest.raises(CheckFailed, match="2 operands for the constant"):
        testing.check_operands(chain(), copying)


def test_an_operation_above_the_level_is_noticed():
    def reckless(b, x, y):
        b.mapper.target = b.mapper.target._replace(level=8)
        return b.op(Op.MAXIMUM, x, y)

    with pytest.raises(CheckFailed, match="needs feature level 3"):
        testing.check_feature_level(chain(), delegate_with("MUL", reckless, feature_level=1))


def test_an_operand_that_is_written_twice_is_noticed(monkeypatch):
    finish = OperandMapping.finish

    def repeating(self, wanted):
        segment = finish(self, wanted)
        segment.spec.operations += segment.spec.operations[:1]
        return segment

    monkeypatch.setattr(OperandMapping, "finish", repeating)
    with pytest.raises(CheckFailed, match="2 times"):
        testing.check_operands(chain(), NnapiDelegate(driver="none"))


def test_an_ignored_partition_limit_is_noticed(monkeypatch):
    monkeypatch.setattr("delegate_core.engine.negotiation.Negotiation._drop_unwanted", lambda self: False)
    with pytest.raises(CheckFailed, match="2 partitions, and the limit is 1"):
        testing.check_partitions(chain(), NnapiDelegate(driver="stub", max_delegated_partitions=1))


def test_a_cache_key_that_ignores_weights_is_noticed(monkeypatch):
    monkeypatch.setattr(Driver, "cache_key", lambda self, spec: repr(spec.operations).encode())
    with pytest.raises(CheckFailed, match="ignores the weights"):
        testing.check_cache_key(chain(), NnapiDelegate(driver="stub"))


KEYS = """
import sys
from delegate_core import NeuronDelegate, NnapiDelegate
from delegate_core.graph import read
from delegate_core.testing import cache_keys
for delegate in NnapiDelegate(driver="stub"), NeuronDelegate(driver="stub"):
    print(*(key.hex() for key in cache_keys(read(sys.argv[1]), delegate)))
"""


def test_cache_keys_are_the_same_in_every_process(tmp_path):
    path = tmp_path / "chain.tflite"
    path.write_bytes(write(chain().graph))
    command = [sys.executable, "-c", KEYS, path]
    first, second = (subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": n}) for n in "12")
    assert first == second
    assert len(set(first.split())) == 4
