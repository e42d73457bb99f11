"""`verify` with the user's own delegate, reference, comparator and inputs."""

import numpy as np
import pytest

from delegate_core import (
    Mappings,
    NnapiDelegate,
    SimpleDelegate,
    SimpleDelegateKernel,
    bench,
    explain,
    verify,
)
from delegate_core.graph import GraphBuilder
from delegate_core.tools.page import render_page
from nnapi_py import InputError, Op
from support.commands import on_stub, saved

X = np.float32([[1, -2, 3, -4]])


def chain(*ops, **options):
    b = GraphBuilder()
    x = b.input((1, 4), name="x", signature=(-1, 4))
    for op in ops:
        x = b.op(op, x, **options)
    return b.write(x)


def on_the_stub(model, **settings):
    return verify(model, NnapiDelegate(driver="stub"), **settings)


class Unary(SimpleDelegate):
    def __init__(self, **functions):
        self.functions = functions

    def is_node_supported(self, node, context):
        return node.op in self.functions or "it has no function"

    def create_kernel(self):
        return UnaryKernel(self.functions)


class UnaryKernel(SimpleDelegateKernel):
    def __init__(self, functions):
        self.functions = functions

    def eval(self, context):
        values = {index: context.tensor(index).array.copy() for index in self.partition.inputs}
        for node in map(context.subgraph().nodes.__getitem__, self.partition.nodes):
            values[node.outputs[0]] = self.functions[node.op](values[node.inputs[0]])
        for index in self.partition.outputs:
            context.tensor(index).array[...] = values[index]


def test_any_delegate_is_explained_timed_and_verified():
    model, delegate = chain("NEG", "SIN", "ABS", "COS"), Unary(NEG=np.negative, SIN=np.sin, COS=np.cos)
    explanation = explain(model, delegate)
    assert [partition.nodes for partition in explanation.report.partitions] == [(0, 1), (3,)]
    assert [(r.op, r.refusal.reason) for r in explanation.reasons] == [("ABS", "it has no function")]
    assert bench(model, delegate, num_runs=3).latency.runs == 3
    result = verify(model, delegate)
    assert result.verdict.startswith("PASSED: the outputs and 3 nodes")
    assert "Unary" in render_page(result)


@pytest.mark.parametrize(("sine", "status"), [(np.tanh, "differs"), (lambda x: 1 / 0, "fails")])
def test_any_delegates_wrong_node_is_named(sine, status):
    result = verify(chain("NEG", "SIN", "ABS"), Unary(NEG=np.negative, SIN=sine), reduce=True)
    assert (result.first_divergence.node, result.first_divergence.status) == (1, status)
    assert result.reduction.nodes == [1]


@pytest.mark.parametrize(("operation", "passes"), [(Op.ABS, True), (Op.NEG, False)])
def test_a_custom_op_is_held_to_its_reference(operation, passes):
    mappings = Mappings()
    mappings.maps("Size")(lambda b, x: b.op(operation, x))
    b = GraphBuilder()
    y = b.tensor((4,))
    b.node("Size", [b.op("SIN", b.input((4,)))], [y], custom_options=b"")
    model, delegate = b.write(b.op("NEG", y)), NnapiDelegate(driver="stub", mappings=mappings)
    with pytest.raises(ValueError, match="op_references"):
        verify(model, delegate)
    result = verify(model, delegate, op_references={"Size": np.abs})
    assert [node.status for node in result.nodes] == ["agrees", "agrees" if passes else "differs", "agrees"]
    result = verify(model, delegate, reference=lambda x: -np.abs(np.sin(x)))
    assert (result.passed, result.nodes[1].status) == (passes, "not checked alone")


def test_reference_outputs_are_arrays_a_file_or_a_function(tmp_path):
    np.savez(tmp_path / "right.npz", -X)
    np.save(tmp_path / "right.npy", -X[0].astype(np.float64))
    for reference in (-X, [-X], np.negative, tmp_path / "right.npz", tmp_path / "right.npy"):
        assert "agree with your reference" in on_the_stub(chain("NEG"), inputs=X, reference=reference).verdict
    assert "differ from your reference" in on_the_stub(chain("NEG"), inputs=X, reference=X).verdict
    with pytest.raises(InputError, match="need the inputs"):
        on_the_stub(chain("NEG"), reference=X)
    with pytest.raises(InputError, match="has 2 outputs"):
        on_the_stub(chain("NEG"), inputs=X, reference=[X, X])


def test_a_comparator_takes_the_place_of_the_limit():
    def same_class(name, actual, expected):
        return actual.argmax() == expected.argmax()

    assert on_the_stub(chain("NEG"), inputs=X, reference=-2 * X, comparator=same_class).passed
    assert on_the_stub(chain("NEG"), inputs=X, reference=X, comparator=same_class).failed
    assert on_the_stub(chain("NEG"), comparator=lambda *_: False).failed
    with pytest.raises(TypeError, match="True or False"):
        on_the_stub(chain("NEG"), comparator=lambda name, actual, expected: actual == expected)


def test_every_sample_of_a_folder_counts_and_may_have_its_own_shape(tmp_path):
    samples, right = tmp_path / "samples", tmp_path / "right"
    (samples / "third").mkdir(parents=True)
    right.mkdir()
    for name, array in {"2": X, "10": np.vstack([X, X]), "third/x": 2 * X}.items():
        np.save(samples / f"{name}.npy", array)
        np.save(right / f"{name.removesuffix('/x')}.npy", -array)
    (samples / ".DS_Store").write_text("")
    (samples / "labels.txt").write_text("")
    command = "verify", saved(tmp_path, chain("NEG")), "--input", samples
    assert "3 samples" in on_stub(*command).out
    assert on_stub(*command, "--reference", right).status == 0
    np.save(right / "third.npy", X)
    assert on_stub(*command, "--reference", right).status == 1
    (right / "10.npy").unlink()
    on_stub(*command, "--reference", right).refused("has no 10.npz")


def test_functions_come_from_a_file(tmp_path):
    checks = tmp_path / "checks.py"
    checks.write_text("def flipped(x):\n    return x\n\ndef anything(*_):\n    return True\n")
    command = "verify", saved(tmp_path, chain("NEG"))
    assert on_stub(*command, "--reference", f"{checks}:flipped").status == 1
    assert (
        on_stub(*command, "--reference", f"{checks}:flipped", "--comparator", f"{checks}:anything").status
        == 0
    )
    assert "node 0 (NEG)" in on_stub(*command, "--op-reference", f"NEG={checks}:flipped").out
    on_stub(*command, "--comparator", f"{checks}:absent").refused("no function absent")
