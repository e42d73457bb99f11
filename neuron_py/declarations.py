"""The Neuron Adapter's C declarations, in the form of `nnapi_py.declarations`.

`make generate` and the stub's build load this file by path, so it imports nothing.
"""

PREFIX = "Neuron"

TYPES = """
typedef struct AHardwareBuffer AHardwareBuffer;
typedef struct $Compilation $Compilation;
typedef struct $Device $Device;
typedef struct $Event $Event;
typedef struct $Execution $Execution;
typedef struct $Memory $Memory;
typedef struct $Model $Model;
typedef int32_t $OperationType;
typedef int32_t $FeatureType;
typedef int32_t CompilationType;
typedef struct $OperandType {
    int32_t type; uint32_t dimensionCount; const uint32_t* dimensions; float scale; int32_t zeroPoint;
} $OperandType;
typedef struct $SymmPerChannelQuantParams {
    uint32_t channelDim; uint32_t scaleCount; const float* scales;
} $SymmPerChannelQuantParams;
typedef struct $PerChannelQuantParams {
    uint32_t channelDim; uint32_t scaleCount; const float* scales;
    uint32_t zeroPointCount; const int32_t* zeroPoints;
} $PerChannelQuantParams;
typedef struct $RuntimeVersion { uint8_t major; uint8_t minor; uint8_t patch; } $RuntimeVersion;
""".replace("$", PREFIX)

#: Neuron has no feature levels, and any release may lack any function.
PROTOTYPES = {
    0: """
int $_getVersion($RuntimeVersion* version);
int $_getNeuroPilotMagicNumber(int32_t* magic);
int $_getFeatureSupportedStatus($FeatureType type, bool* supported);
int $_getL1MemorySizeKb(uint32_t* sizeKb);
int $_getDeviceCount(uint32_t* numDevices);
int $_getDevice(uint32_t devIndex, $Device** device);
int $Device_getName(const $Device* device, const char** name);
int $Device_getDescription(const $Device* device, const char** description);
int $Device_getExtensionSupport(const char* extensionName, bool* isExtensionSupported);
int $Debug_setReportPath($Model* model, const char* path);

int $Memory_createFromFd(size_t size, int protect, int fd, size_t offset, $Memory** memory);
int $Memory_createFromAHardwareBuffer(const AHardwareBuffer* ahwb, $Memory** memory);
void $Memory_free($Memory* memory);

int $Model_create($Model** model);
int $Model_setName($Model* model, const char* name);
int $Model_addOperand($Model* model, const $OperandType* type);
int $Model_setOperandValue($Model* model, int32_t index, const void* buffer, size_t length);
int $Model_setOperandValueFromModel($Model* model, int32_t index, const $Model* value);
int $Model_setOperandSymmPerChannelQuantParams($Model* model, int32_t index,
    const $SymmPerChannelQuantParams* channelQuant);
int $Model_setOperandPerChannelQuantParams($Model* model, int32_t index,
    const $PerChannelQuantParams* channelQuant);
int $Model_setOperandExtensionData($Model* model, int32_t index, const void* data, size_t length);
int $Model_getExtensionOperandType($Model* model, const char* extensionName,
    uint16_t operandCodeWithinExtension, int32_t* type);
int $Model_getExtensionOperationType($Model* model, const char* extensionName,
    uint16_t operationCodeWithinExtension, int32_t* type);
int $Model_addOperation($Model* model, $OperationType type, uint32_t inputCount, const uint32_t* inputs,
    uint32_t outputCount, const uint32_t* outputs);
int $Model_addOperationExtension($Model* model, const char* name, const char* vendor, const $Device* device,
    uint32_t inputCount, const uint32_t* inputs, uint32_t outputCount, const uint32_t* outputs);
int $Model_identifyInputsAndOutputs($Model* model, uint32_t inputCount, const uint32_t* inputs,
    uint32_t outputCount, const uint32_t* outputs);
int $Model_relaxComputationFloat32toFloat16($Model* model, bool allow);
int $Model_suppressInputConversion($Model* model, bool suppress);
int $Model_suppressOutputConversion($Model* model, bool suppress);
int $Model_finish($Model* model);
int $Model_getSupportedOperations($Model* model, bool* supported, uint32_t operationCount);
int $Model_getSupportedOperationsForDevices(const $Model* model, const $Device* const* devices,
    uint32_t numDevices, bool* supportedOps);
int $Model_restoreFromCompiledNetwork($Model** model, $Compilation** compilation, const void* buffer,
    size_t size);
int $Model_restoreFromCompiledNetworkV2($Model** model, $Compilation** compilation, const void* buffer,
    size_t size, const CompilationType* type);
void $Model_free($Model* model);

int $Compilation_create($Model* model, $Compilation** compilation);
int $Compilation_createV2($Model* model, CompilationType type, const char* options,
    $Compilation** compilation);
int $Compilation_createWithOptions($Model* model, $Compilation** compilation, const char* options);
int $Compilation_createForDevices($Model* model, const $Device* const* devices, uint32_t numDevices,
    $Compilation** compilation);
int $Compilation_createForBatch($Model* model, $Compilation** compilation);
int $Compilation_createForDebug($Model* model, $Compilation** compilation);
int $Compilation_createForMultiExecutions($Model* model, $Compilation** compilation);
int $Compilation_setPreference($Compilation* compilation, int32_t preference);
int $Compilation_setPriority($Compilation* compilation, int priority);
int $Compilation_setCaching($Compilation* compilation, const char* cacheDir, const uint8_t* token);
int $Compilation_setL1MemorySizeKb($Compilation* compilation, uint32_t sizeKb);
int $Compilation_setOptimizationHint($Compilation* compilation, uint32_t optimizationCode);
int $Compilation_setOptimizationString($Compilation* compilation, const char* optimizationString);
int $Compilation_getOptimizationString($Compilation* compilation, const char** optimizationString);
int $Compilation_setOnlyAllowOptimizationString($Compilation* compilation, bool allow);
int $Compilation_setSWDilatedConv($Compilation* compilation, bool enable);
int $Compilation_setTrimIOAlignment($Compilation* compilation, bool enable);
int $Compilation_getSupportedOperations($Compilation* compilation, uint32_t operationCount, bool* supported);
int $Compilation_finish($Compilation* compilation);
int $Compilation_getInputPaddedDimensions($Compilation* compilation, int32_t index, uint32_t* dimensions);
int $Compilation_getOutputPaddedDimensions($Compilation* compilation, int32_t index, uint32_t* dimensions);
int $Compilation_getInputPaddedSize($Compilation* compilation, int32_t index, size_t* size);
int $Compilation_getOutputPaddedSize($Compilation* compilation, int32_t index, size_t* size);
int $Compilation_getCompiledNetworkSize($Compilation* compilation, size_t* size);
int $Compilation_storeCompiledNetwork($Compilation* compilation, void* buffer, size_t size);
void $Compilation_free($Compilation* compilation);

int $Execution_create($Compilation* compilation, $Execution** execution);
int $Execution_setInput($Execution* execution, int32_t index, const $OperandType* type, const void* buffer,
    size_t length);
int $Execution_setInputFromMemory($Execution* execution, uint32_t index, const $OperandType* type,
    const $Memory* memory, size_t offset, size_t length);
int $Execution_setOutput($Execution* execution, int32_t index, const $OperandType* type, void* buffer,
    size_t length);
int $Execution_setOutputFromMemory($Execution* execution, uint32_t index, const $OperandType* type,
    const $Memory* memory, size_t offset, size_t length);
int $Execution_setLoopTimeout($Execution* execution, uint64_t duration);
int $Execution_setBoostHint($Execution* execution, uint8_t boostValue);
int $Execution_setCacheFlushHint($Execution* execution, uint8_t flushHint);
int $Execution_setDeadline($Execution* execution, uint16_t deadline);
int $Execution_setAbortTime($Execution* execution, uint16_t abortTime);
int $Execution_setRunnerPoolSize($Execution* execution, uint8_t numRunners);
int $Execution_setIODone($Execution* execution, int idx);
int $Execution_setBatchDone($Execution* execution);
int $Execution_compute($Execution* execution);
int $Execution_startComputeWithDependencies($Execution* execution, const $Event* const* dependencies,
    uint32_t num_dependencies, uint64_t duration, $Event** event);
int $Execution_getOutputOperandRank($Execution* execution, int32_t index, uint32_t* rank);
int $Execution_getOutputOperandDimensions($Execution* execution, int32_t index, uint32_t* dimensions);
void $Execution_free($Execution* execution);

int $Event_createFromSyncFenceFd(int sync_fence_fd, $Event** event);
int $Event_getSyncFenceFd(const $Event* event, int* sync_fence_fd);
int $Event_wait($Event* event);
void $Event_free($Event* event);
""",
}
