import numpy as np
import pytest

import neuron_py
from nnapi_py import Extension, ModelSpec, Operand, Operation
from nnapi_py.spec_io import digest
from support.bindings import X, add_model


def test_a_listing_names_each_argument(nnapi):
    model = nnapi.model()
    x = model.input((None, 8, 8, 3), np.int8, 0.5, -1, name="im\x1bage")
    weights = model.constant(np.ones((2, 3, 3, 3)), np.int8, [0.5, 0.25])
    model.finish(model.ops.reshape(model.ops.conv_2d(x, weights, activation="relu", scale=2), [-1, 72]))
    assert str(model.spec).splitlines() == [
        "model 0",
        r"  input %0 'im\x1bage' int8[?, 8, 8, 3] scale 0.5 zero point -1",
        "  constant %1 int8[2, 3, 3, 3] 2 scales along axis 0",
        "  0: CONV_2D(%0, %1, bias=[0, 0], padding=valid, stride_w=1, stride_h=1, activation=relu)"
        " -> %7 int8[?, 6, 6, 2] scale 2 zero point 0",
        "  1: RESHAPE(%7, shape=[-1, 72]) -> %9 int8[?, 72] scale 2 zero point 0",
        "  outputs %9",
    ]


def test_a_listing_has_the_models_that_are_referred_to(nnapi):
    model, branch = nnapi.model(), add_model(nnapi)
    x = model.input((16,))
    model.finish(model.ops.if_(model.input((1,), bool), branch, branch, [x, x]))
    assert "IF(%1, model 1, model 2, %0, %0)" in model.listing().replace("then_model=", "").replace(
        "else_model=", ""
    )
    assert "\n\nmodel 1\n  input %0 'a' float32[16]" in model.listing()


def test_neurons_own_operations_and_invalid_models_are_listed():
    model = neuron_py.load("stub").model()
    model.ops.gelu_v2(model.input((4,)))
    assert "GELU_V2(%0, approximate=1)" in model.listing()
    broken = ModelSpec([Operand(77)], [Operation(999, (0, 5), (6,))], [0], [9])
    assert "(%0, %5) -> %6 (no such operand)" in str(broken)


def test_a_saved_spec_loads_and_runs(nnapi, tmp_path):
    spec = add_model(nnapi).spec
    spec.save(tmp_path / "add.spec")
    loaded = ModelSpec.load(str(tmp_path / "add.spec"))
    assert (digest(loaded), str(loaded)) == (digest(spec), str(spec))
    assert (nnapi.model(loaded).compile().run(X, X)[0] == 2 * X).all()


def test_a_vendors_operand_type_is_saved(tmp_path):
    ModelSpec([Operand(Extension("com.example", 3))]).save(tmp_path / "spec")
    assert ModelSpec.load(tmp_path / "spec").operands[0].type == Extension("com.example", 3)


@pytest.mark.parametrize(("keep", "message"), [(0, "not a stored"), (12, "cut short"), (-1, "damaged")])
def test_a_damaged_file_is_named(nnapi, tmp_path, keep, message):
    path = tmp_path / "add.spec"
    add_model(nnapi).spec.save(path)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(ValueError, match=f"add.spec.*{message}"):
        ModelSpec.load(path)
