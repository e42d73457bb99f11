"""NNAPI's C functions and constants, called line by line as in C. Usage: python ndk_style.py [DRIVER]

It computes relu(a + b). Each comment has the C that the next line stands for.
"""

import sys

import numpy as np

import nnapi_py

runtime = nnapi_py.load(*sys.argv[1:])
lib, ffi = runtime.lib, runtime.ffi


def check(result):
    assert result == lib.ANEURALNETWORKS_NO_ERROR, result


# ANeuralNetworksModel* model; ANeuralNetworksModel_create(&model);
created = ffi.new("ANeuralNetworksModel**")
check(lib.ANeuralNetworksModel_create(created))
model = created[0]

# uint32_t sizes[] = {4};
sizes = ffi.new("uint32_t[]", [4])
# ANeuralNetworksOperandType vector = {ANEURALNETWORKS_TENSOR_FLOAT32, 1, sizes};
vector = ffi.new("ANeuralNetworksOperandType*", [lib.ANEURALNETWORKS_TENSOR_FLOAT32, 1, sizes])
# ANeuralNetworksOperandType number = {ANEURALNETWORKS_INT32};
number = ffi.new("ANeuralNetworksOperandType*", [lib.ANEURALNETWORKS_INT32])
for operand in (vector, vector, number, vector):
    check(lib.ANeuralNetworksModel_addOperand(model, operand))

# int32_t relu = ANEURALNETWORKS_FUSED_RELU;
relu = ffi.new("int32_t*", lib.ANEURALNETWORKS_FUSED_RELU)
check(lib.ANeuralNetworksModel_setOperandValue(model, 2, relu, ffi.sizeof("int32_t")))
check(lib.ANeuralNetworksModel_addOperation(model, lib.ANEURALNETWORKS_ADD, 3, [0, 1, 2], 1, [3]))
check(lib.ANeuralNetworksModel_identifyInputsAndOutputs(model, 2, [0, 1], 1, [3]))
check(lib.ANeuralNetworksModel_finish(model))

created = ffi.new("ANeuralNetworksCompilation**")
check(lib.ANeuralNetworksCompilation_create(model, created))
compilation = created[0]
check(lib.ANeuralNetworksCompilation_setPreference(compilation, lib.ANEURALNETWORKS_PREFER_LOW_POWER))
check(lib.ANeuralNetworksCompilation_finish(compilation))

# float a[] = {1, 2, 3, 4}, b[] = {-2, -2, -2, -2}, out[4];
a, b, out = np.float32([[1, 2, 3, 4], [-2, -2, -2, -2], [0, 0, 0, 0]])
created = ffi.new("ANeuralNetworksExecution**")
check(lib.ANeuralNetworksExecution_create(compilation, created))
execution = created[0]
check(lib.ANeuralNetworksExecution_setInput(execution, 0, ffi.NULL, ffi.from_buffer(a), a.nbytes))
check(lib.ANeuralNetworksExecution_setInput(execution, 1, ffi.NULL, ffi.from_buffer(b), b.nbytes))
check(lib.ANeuralNetworksExecution_setOutput(execution, 0, ffi.NULL, ffi.from_buffer(out), out.nbytes))
check(lib.ANeuralNetworksExecution_compute(execution))

lib.ANeuralNetworksExecution_free(execution)
lib.ANeuralNetworksCompilation_free(compilation)
lib.ANeuralNetworksModel_free(model)
assert out.tolist() == [0, 0, 1, 2]
print(out)
