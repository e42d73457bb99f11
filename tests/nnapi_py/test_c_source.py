"""Printed C compiles without a warning, and does on a driver what the bindings do."""

import os
import subprocess

import numpy as np
import pytest

import neuron_py.c_source
import stub_driver
from neuron_py.table import SQUARED_DIFFERENCE
from nnapi_py.c_source import Printer
from nnapi_py.codes import Op, OperandCode
from nnapi_py.spec import ChannelScales, ModelSpec, Operand, Operation
from support.c_programs import compile_c, run_c

F32 = OperandCode.TENSOR_FLOAT32
HOSTILE = '*/ #error "x" \\\n??/\n/* é'


def adding(weights, code=Op.ADD, type=F32):
    x = Operand(type, weights.shape, name=HOSTILE)
    operands = [x, x._replace(value=weights), Operand(OperandCode.INT32, value=0), x]
    return ModelSpec(operands, [Operation(code, (0, 1, 2), (3,))], [0], [3])


def status(tmp_path, source, backend="nnapi"):
    return run_c(compile_c(source, tmp_path), stub_driver.library_path(backend)).returncode


@pytest.mark.parametrize(
    ("size", "type", "dtype"), [(5000, F32, "f4"), (5, OperandCode.TENSOR_FLOAT16, "f2")]
)
def test_a_reproducer_fails_only_beyond_its_tolerance(tmp_path, size, type, dtype):
    x = np.resize(np.array([1e-7, -2.5, 7, np.nan, 0.1], dtype), size)
    spec = adding(x, type=type)
    for error, wanted in ((0.05, 0), (0.2, 1)):
        source = Printer().reproducer(spec, [x], [x + x + error], [(0.1, 0)], device="stub-npu", note=HOSTILE)
        assert status(tmp_path, source) == wanted


def test_referenced_models_and_channel_scales_reach_the_driver(tmp_path):
    x, w = np.float32([1, 2]), np.float32([10, 20])
    operands = [
        Operand(OperandCode.TENSOR_BOOL8, (1,)),
        *(Operand(OperandCode.MODEL, value=adding(w, code)) for code in (Op.ADD, Op.SUB)),
        *[Operand(F32, (2,))] * 2,
        Operand(OperandCode.TENSOR_QUANT8_SYMM_PER_CHANNEL, (2,), 0, 0, np.int8([1, -2]), ChannelScales(w)),
    ]
    spec = ModelSpec(operands, [Operation(Op.IF, (0, 1, 2, 3), (4,))], [0, 3], [4])
    assert status(tmp_path, Printer().reproducer(spec, [np.array([False]), x], [x - w], [(0, 0)])) == 0


def test_neurons_general_operations_get_their_names(tmp_path):
    x = np.float32([1, 5])
    spec = ModelSpec([Operand(F32, (2,))] * 3, [Operation(SQUARED_DIFFERENCE, (0, 1), (2,))], [0, 1], [2])
    source = neuron_py.c_source.Printer().reproducer(spec, [x, -x], [4 * x * x], [(0, 0)])
    assert status(tmp_path, source, "neuron") == 0


def test_separate_weights_are_stored_once_and_found_by_offset(tmp_path):
    first, second = np.arange(33, dtype="f4"), np.ones(33, "f4")
    printer = Printer(separate_weights=True)
    models = [printer.model(adding(w), name) for w, name in ((first, "a"), (second, "b"), (first, "c"))]
    assert len(printer.weights) == 192 + second.nbytes
    main = """int main(int count, char **arguments) {
        nn_library nn; nn_built *built; static char bytes[400]; nn_weights weights = {.bytes = bytes};
        if (count < 2 || nn_open(&nn, arguments[1], NULL) || nn_build(&nn, &b, &weights, &built)) return 1;
        nn_free(&nn, built);
        return a.operands[1].offset != c.operands[1].offset || b.operands[1].offset != 192;
    }"""
    assert status(tmp_path, "\n".join([printer.runtime(), *models, main])) == 0


def test_a_missing_library_is_not_the_drivers_fault(tmp_path):
    x = np.float32([1])
    program = compile_c(Printer().reproducer(adding(x), [x], [x], [None]), tmp_path)
    done = subprocess.run([program, os.devnull + "/absent.so"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "absent.so" in done.stdout


def test_a_large_model_computes_the_same_from_its_pooled_arrays(tmp_path):
    x = np.float32([1, 2, 3])
    spec = ModelSpec([Operand(F32, (3,))], inputs=[0], outputs=[0])
    for step in range(100):
        added = spec.add(Operand(F32, (3,), value=x * step)), spec.add(Operand(OperandCode.INT32, value=0))
        spec.operations.append(Operation(Op.ADD, (*spec.outputs, *added), (spec.add(Operand(F32, (3,))),)))
        spec.outputs = list(spec.operations[-1].outputs)
    assert status(tmp_path, Printer().reproducer(spec, [x], [x * 4951], [(0, 0)])) == 0
