"""Why a C function returns a result, for failures that are about the order or the arguments of calls.

Faults in a model itself are found by `explain`.
"""

from __future__ import annotations

import re

_ONE_DEVICE = "needs a compilation for exactly one named device, as in model.compile(runtime.devices[0])"
_NOT_COMPILED = "the compilation is not finished, or its finish() failed"
_STARTED = "the execution has been started, so it can't be changed: make a new one"
_COMPUTE = "Execution_(compute|burstCompute|startCompute.*)|Event_wait"
_SHAPES = "Execution_getOutputOperand.*"
_ROLE = "MemoryDesc_add(In|Out)putRole"

#: For each result, patterns for the function's name without its prefix. The first that matches counts.
_CAUSES = {
    "BAD_STATE": {
        "Compilation_create.*|Model_getSupported.*": (
            "the model is not finished, or its finish() failed; call model.finish(outputs) first"
        ),
        "Model_setOperandValueFromModel": "the model that is referred to must be finished first",
        "Model_(add|set|identify|relax|finish).*": (
            "finish() has been called on the model, and even after a failure it can't be changed"
        ),
        "Burst_create|Execution_create|Compilation_getPreferred.*": _NOT_COMPILED,
        "Compilation_(set.*|finish|addExtensionAttribute|getSupportedOperations)": (
            "finish() has been called on the compilation, so it can't be changed; "
            "give settings to model.compile(), or start from model.compilation()"
        ),
        "Execution_enableInputAndOutputPadding": "padding must be chosen before any input or output is set",
        "Execution_set(In|Out)put.*": f"it can be set only once. Or else {_STARTED}",
        "Execution_(set.*|addExtensionAttribute)": _STARTED,
        _COMPUTE: (
            "the execution or its burst is still running, or it was started before, even if that failed, "
            "and is not reusable; wait for its event, or make a new one"
        ),
        "Execution_getDuration": (
            "timing must be asked for before computing, and the computation must have succeeded"
        ),
        _SHAPES: "shapes are known only after a computation that has been waited for and has not failed",
        "Memory_createFromDesc": "the description is not finished; call its finish() first",
        "MemoryDesc_.*": "the description is finished, so it can't be changed",
    },
    "BAD_DATA": {
        "Compilation_createForDevices|Model_getSupportedOperationsForDevices": (
            "the list of devices must have at least one, and none twice"
        ),
        "Compilation_getPreferred.*Input": "the model has no input of that index",
        f"Compilation_getPreferred.*Output|{_SHAPES}": "the model has no tensor output of that index",
        "Compilation_setPreference": "that is not a preference",
        "Compilation_setPriority": "that is not a priority",
        ".*_setTimeout": f"a timeout {_ONE_DEVICE}",
        "Execution_setMeasureTiming": f"timing {_ONE_DEVICE}",
        "Execution_getDuration": "that is not a kind of duration",
        "Execution_burstCompute": "the burst and the execution must come from the same compilation",
        "Execution_startComputeWithDependencies": (
            f"a fenced execution needs the full shape of every output, and its timeout {_ONE_DEVICE}"
        ),
        "Execution_set(In|Out)putFromMemory": (
            "memory from a description can be used only whole, and only in a role that it was given"
        ),
        "Model_setOperandValueFromMemory": "memory from a description can't hold a constant",
        "Model_identifyInputsAndOutputs": (
            "an operand can be made an input or output only once, even by a call that failed"
        ),
        "Event_createFromSyncFenceFd": "the descriptor is not that of a sync fence",
        "Event_getSyncFenceFd": "this event has no fence; only work started with `after` may have one",
        _ROLE: (
            "a role needs a finished compilation, one of its indexes, a frequency above 0 and up to 1, and "
            "the type and shape of the other roles, and can't be added twice"
        ),
        "MemoryDesc_setDimensions": "the shape must agree with those of the roles",
        "MemoryDesc_finish": "a description needs at least one role",
        "Memory_copy": (
            "both memories must have the same size and tensor type, and a source from a description "
            "must have been written successfully"
        ),
        "getDevice": "there is no device of that index",
    },
    "OP_FAILED": {
        "Memory_createFromDesc": "it could not be allocated; give any unknown sizes with set_shape",
        "Memory_createFromFd": "the descriptor is not open, or could not be duplicated",
    },
    "OUTPUT_INSUFFICIENT_SIZE": {f"{_COMPUTE}|{_SHAPES}": "an output's buffer is smaller than its result"},
    "MISSED_DEADLINE_PERSISTENT": {
        f"{_COMPUTE}|Compilation_finish": "the work can't be done within its timeout"
    },
    "MISSED_DEADLINE_TRANSIENT": {_COMPUTE: "a timeout passed, such as that of a WHILE which does not end"},
    "UNEXPECTED_NULL": {".*": "a pointer that it needs is null"},
}


def usual_cause(call: str, result: str) -> str:
    """Why the C function `call`, with or without its API's prefix, returns the named result, or ""."""
    name = call.removeprefix("ANeuralNetworks").removeprefix("Neuron").lstrip("_")
    return next((cause for names, cause in _CAUSES.get(result, {}).items() if re.fullmatch(names, name)), "")
