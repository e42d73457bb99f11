"""NNAPI's C declarations, as text. `$` stands for `PREFIX`.

`make generate` compiles them. It and the stub's build load this file by path, so it imports only the
standard library.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

PREFIX = "ANeuralNetworks"

TYPES = """
typedef struct AHardwareBuffer AHardwareBuffer;
typedef struct $Burst $Burst;
typedef struct $Compilation $Compilation;
typedef struct $Device $Device;
typedef struct $Event $Event;
typedef struct $Execution $Execution;
typedef struct $Memory $Memory;
typedef struct $MemoryDesc $MemoryDesc;
typedef struct $Model $Model;
typedef int32_t $OperationType;
typedef struct $OperandType {
    int32_t type; uint32_t dimensionCount; const uint32_t* dimensions; float scale; int32_t zeroPoint;
} $OperandType;
typedef struct $SymmPerChannelQuantParams {
    uint32_t channelDim; uint32_t scaleCount; const float* scales;
} $SymmPerChannelQuantParams;
""".replace("$", PREFIX)

#: The functions that each feature level adds.
PROTOTYPES = {
    1: """
int $Memory_createFromFd(size_t size, int protect, int fd, size_t offset, $Memory** memory);
void $Memory_free($Memory* memory);
int $Model_create($Model** model);
int $Model_addOperand($Model* model, const $OperandType* type);
int $Model_setOperandValue($Model* model, int32_t index, const void* buffer, size_t length);
int $Model_setOperandValueFromMemory($Model* model, int32_t index, const $Memory* memory, size_t offset,
    size_t length);
int $Model_addOperation($Model* model, $OperationType type, uint32_t inputCount, const uint32_t* inputs,
    uint32_t outputCount, const uint32_t* outputs);
int $Model_identifyInputsAndOutputs($Model* model, uint32_t inputCount, const uint32_t* inputs,
    uint32_t outputCount, const uint32_t* outputs);
int $Model_finish($Model* model);
void $Model_free($Model* model);
int $Compilation_create($Model* model, $Compilation** compilation);
int $Compilation_setPreference($Compilation* compilation, int32_t preference);
int $Compilation_finish($Compilation* compilation);
void $Compilation_free($Compilation* compilation);
int $Execution_create($Compilation* compilation, $Execution** execution);
int $Execution_setInput($Execution* execution, int32_t index, const $OperandType* type, const void* buffer,
    size_t length);
int $Execution_setInputFromMemory($Execution* execution, int32_t index, const $OperandType* type,
    const $Memory* memory, size_t offset, size_t length);
int $Execution_setOutput($Execution* execution, int32_t index, const $OperandType* type, void* buffer,
    size_t length);
int $Execution_setOutputFromMemory($Execution* execution, int32_t index, const $OperandType* type,
    const $Memory* memory, size_t offset, size_t length);
int $Execution_startCompute($Execution* execution, $Event** event);
void $Execution_free($Execution* execution);
int $Event_wait($Event* event);
void $Event_free($Event* event);
""",
    2: """
int $Model_relaxComputationFloat32toFloat16($Model* model, bool allow);
""",
    3: """
int $_getDeviceCount(uint32_t* numDevices);
int $_getDevice(uint32_t devIndex, $Device** device);
int $Device_getName(const $Device* device, const char** name);
int $Device_getType(const $Device* device, int32_t* type);
int $Device_getVersion(const $Device* device, const char** version);
int $Device_getFeatureLevel(const $Device* device, int64_t* featureLevel);
int $Device_getExtensionSupport(const $Device* device, const char* extensionName, bool* isExtensionSupported);
int $Memory_createFromAHardwareBuffer(const AHardwareBuffer* ahwb, $Memory** memory);
int $Model_setOperandSymmPerChannelQuantParams($Model* model, int32_t index,
    const $SymmPerChannelQuantParams* channelQuant);
int $Model_getSupportedOperationsForDevices(const $Model* model, const $Device* const* devices,
    uint32_t numDevices, bool* supportedOps);
int $Model_getExtensionOperandType($Model* model, const char* extensionName,
    uint16_t operandCodeWithinExtension, int32_t* type);
int $Model_getExtensionOperationType($Model* model, const char* extensionName,
    uint16_t operationCodeWithinExtension, $OperationType* type);
int $Model_setOperandExtensionData($Model* model, int32_t index, const void* data, size_t length);
int $Compilation_createForDevices($Model* model, const $Device* const* devices, uint32_t numDevices,
    $Compilation** compilation);
int $Compilation_setCaching($Compilation* compilation, const char* cacheDir, const uint8_t* token);
int $Burst_create($Compilation* compilation, $Burst** burst);
void $Burst_free($Burst* burst);
int $Execution_setMeasureTiming($Execution* execution, bool measure);
int $Execution_compute($Execution* execution);
int $Execution_burstCompute($Execution* execution, $Burst* burst);
int $Execution_getDuration(const $Execution* execution, int32_t durationCode, uint64_t* duration);
int $Execution_getOutputOperandRank($Execution* execution, int32_t index, uint32_t* rank);
int $Execution_getOutputOperandDimensions($Execution* execution, int32_t index, uint32_t* dimensions);
""",
    4: """
uint64_t $_getDefaultLoopTimeout(void);
uint64_t $_getMaximumLoopTimeout(void);
int $Device_wait(const $Device* device);
int $MemoryDesc_create($MemoryDesc** desc);
int $MemoryDesc_addInputRole($MemoryDesc* desc, const $Compilation* compilation, uint32_t index,
    float frequency);
int $MemoryDesc_addOutputRole($MemoryDesc* desc, const $Compilation* compilation, uint32_t index,
    float frequency);
int $MemoryDesc_setDimensions($MemoryDesc* desc, uint32_t rank, const uint32_t* dimensions);
int $MemoryDesc_finish($MemoryDesc* desc);
void $MemoryDesc_free($MemoryDesc* desc);
int $Memory_createFromDesc(const $MemoryDesc* desc, $Memory** memory);
int $Memory_copy(const $Memory* src, const $Memory* dst);
int $Model_setOperandValueFromModel($Model* model, int32_t index, const $Model* value);
int $Compilation_setPriority($Compilation* compilation, int priority);
int $Compilation_setTimeout($Compilation* compilation, uint64_t duration);
int $Execution_setTimeout($Execution* execution, uint64_t duration);
int $Execution_setLoopTimeout($Execution* execution, uint64_t duration);
int $Execution_startComputeWithDependencies($Execution* execution, const $Event* const* dependencies,
    uint32_t num_dependencies, uint64_t duration, $Event** event);
int $Event_createFromSyncFenceFd(int sync_fence_fd, $Event** event);
int $Event_getSyncFenceFd(const $Event* event, int* sync_fence_fd);
""",
    5: """
int64_t $_getRuntimeFeatureLevel(void);
int $Compilation_getPreferredMemoryAlignmentForInput(const $Compilation* compilation, uint32_t index,
    uint32_t* alignment);
int $Compilation_getPreferredMemoryAlignmentForOutput(const $Compilation* compilation, uint32_t index,
    uint32_t* alignment);
int $Compilation_getPreferredMemoryPaddingForInput(const $Compilation* compilation, uint32_t index,
    uint32_t* padding);
int $Compilation_getPreferredMemoryPaddingForOutput(const $Compilation* compilation, uint32_t index,
    uint32_t* padding);
int $Execution_enableInputAndOutputPadding($Execution* execution, bool enable);
int $Execution_setReusable($Execution* execution, bool reusable);
""",
    8: """
int $Compilation_addExtensionAttribute($Compilation* compilation, const char* extensionName,
    uint16_t attributeCodeWithinExtension, const void* data, size_t length);
int $Execution_addExtensionAttribute($Execution* execution, const char* extensionName,
    uint16_t attributeCodeWithinExtension, const void* data, size_t length);
""",
}

#: The functions of libandroid that make memory.
LIBANDROID = """
typedef struct {
    uint32_t width, height, layers, format; uint64_t usage; uint32_t stride, rfu0; uint64_t rfu1;
} AHardwareBuffer_Desc;
int ASharedMemory_create(const char* name, size_t size);
int ASharedMemory_setProt(int fd, int prot);
int AHardwareBuffer_allocate(const AHardwareBuffer_Desc* desc, void** buffer);
void AHardwareBuffer_acquire(void* buffer);
void AHardwareBuffer_release(void* buffer);
void AHardwareBuffer_describe(const void* buffer, AHardwareBuffer_Desc* desc);
int AHardwareBuffer_lock(void* buffer, uint64_t usage, int32_t fence, const void* rect, void** address);
int AHardwareBuffer_unlock(void* buffer, int32_t* fence);
"""


class Function(NamedTuple):
    """One C function. `parameters` are (type, name) pairs; `level` is the feature level that adds it."""

    name: str
    returns: str
    parameters: tuple[tuple[str, str], ...]
    level: int

    def prototype(self) -> str:
        """The declaration in C, without its semicolon."""
        parameters = ", ".join(f"{ctype} {name}" for ctype, name in self.parameters)
        return f"{self.returns} {self.name}({parameters or 'void'})"


def functions(prefix: str, prototypes: Mapping[int, str]) -> dict[str, Function]:
    """The functions of either API by C name, given its `PREFIX` and `PROTOTYPES`."""
    found = {}
    for level, text in prototypes.items():
        for returns, name, parameters in re.findall(r"(\w+) (\w+)\(([^)]*)\);", text.replace("$", prefix)):
            pairs = re.findall(r"\s*([^,]+) (\w+)(?:,|$)", parameters)
            found[name] = Function(name, returns, tuple(pairs), level)
    return found
