"""What a failed call raises, and how it is explained."""

import pickle

import numpy as np
import pytest

import nnapi_py
import stub_driver
from nnapi_py import BadDataError, DriverError, Op, Operand, OperandCode, tensor_type
from nnapi_py.errors import ERROR_CLASSES
from support.bindings import X, add_model


def test_each_result_has_its_class(runtime):
    for result in list(runtime.calls.api.results)[1:]:
        fault = stub_driver.Fail("Model_create", result.name)
        with stub_driver.inject(fault), pytest.raises(ERROR_CLASSES[result.name]) as raised:
            runtime.model()
        error = pickle.loads(pickle.dumps(raised.value))
        assert (error.code, error.result) == (result.value, result)
        verdict = f"{runtime.calls.api.prefix}Model_create returned {result.name} ({result.value})"
        assert str(error).partition(": ")[0] == verdict


def test_an_unlisted_code(nnapi):
    error = nnapi.calls.api.error("Model_finish", 99)
    assert (type(error), error.result) == (DriverError, None)
    assert "an unlisted code (99)" in str(error)


def test_an_operand_that_nothing_writes_is_named(runtime):
    model = runtime.model()
    forgotten = model.tensor(tensor_type((4,), name="forgotten"))
    total = model.ops.add(model.input((4,)), forgotten)
    with pytest.raises(BadDataError, match=r"Model_finish .*operand 0 'forgotten': nothing writes it"):
        model.finish(total)


def test_a_wrong_bias_scale_is_named(nnapi):
    model = nnapi.model()
    x = model.input((1, 2), np.uint8, 0.5)
    weights, bias = model.constant([[1, 2]], np.uint8, 0.5), model.constant([0], scale=0.3, name="b")
    activation, y = (
        model.add_operand(Operand(OperandCode.INT32, value=0)),
        model.tensor(x.operand._replace(shape=(1, 1))),
    )

    def build_and_run():
        model.add_operation(Op.FULLY_CONNECTED, [x, weights, bias, activation], [y])
        model.finish(y)
        model.compile().run([[1, 2]])

    with pytest.raises(DriverError, match=r"operation 0 \(FULLY_CONNECTED\), operand 2 'b': .*scale.*0\.25"):
        build_and_run()


def test_a_failure_that_depends_on_the_inputs_is_explained(nnapi):
    model = nnapi.model()
    model.finish(model.ops.reshape(model.input((16,)), model.input((2,), np.int32)))
    with pytest.raises(nnapi_py.OpFailedError, match=r"Execution_compute .*operation 0 \(RESHAPE\)"):
        model.compile().run(X, [3, 5])


def test_an_operation_above_the_devices_level_is_explained():
    model = nnapi_py.load(stub_driver.library_path(feature_level=3)).model()
    with pytest.raises(BadDataError, match=r"HARD_SWISH.*needs feature level 4, and this device has level 3"):
        model.ops.hard_swish(model.input((4,)))


def test_operations_that_the_device_lacks_are_named():
    with (
        stub_driver.use_profile("int8-only"),
        pytest.raises(BadDataError, match=r"not support operation 0 \(ADD\)"),
    ):
        add_model(nnapi_py.load("stub")).compile("stub-npu")


def test_mistakes_in_order_are_explained(nnapi):
    model = add_model(nnapi)
    with pytest.raises(nnapi_py.BadStateError, match="already finished"):
        model.input((1,))
    execution = model.compile().execution()
    execution.set_input(0, X)
    with pytest.raises(BadDataError, match="input 1 'b' has no buffer"):
        execution.compute()
    with pytest.raises(nnapi_py.InputError, match="32 bytes"):
        model.compile(cache_dir=".", cache_token=b"short")
