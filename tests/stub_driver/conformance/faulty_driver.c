/* A driver with one planted fault, named by the variable FAULT. It passes every call on to the library that
 * it is linked to, and defines only the functions that its faults need. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ADD = 0, AVERAGE_POOL_2D = 1, CONCATENATION = 2, CONV_2D = 3, DEPTHWISE_CONV_2D = 4, FULLY_CONNECTED = 9,
       LOGISTIC = 14, MAX_POOL_2D = 17, MUL = 18, SOFTMAX = 25, TRANSPOSE = 37, GATHER = 51 };
enum { FLOAT = 3, INT = 4, UINT8 = 5, INT8 = 14, MOST = 80 };

typedef struct { int32_t code; uint32_t rank; const uint32_t *sizes; float scale; int32_t zero; } type_t;
typedef struct { int32_t code, zero; uint32_t rank, size[5]; float scale; size_t count, length; const void *value; } operand_t;
typedef struct { operand_t *operands; uint32_t count, operations, inputs, in[MOST], out, first_input, outputs; int32_t code; } model_t;
typedef struct { model_t *model; char *first; int runs, preference; } compilation_t;
typedef struct { compilation_t *of; char *in, *out, *copy; size_t in_length, out_length; int runs; } execution_t;

static bool fault(const char *name) { return getenv("FAULT") && !strcmp(getenv("FAULT"), name); }

/* What is known about each of the inner library's handles. */
static struct { const void *handle; void *record; } records[4096];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int compilations_alive;

static void *record(const void *handle, size_t size) {
    size_t at = 0, vacant = 0;
    pthread_mutex_lock(&lock);
    for (; at < 4096 && records[at].handle != handle; at++) vacant = records[at].handle || vacant ? vacant : at + 1;
    if (at == 4096) records[at = vacant - 1].handle = handle, records[at].record = calloc(1, size);
    pthread_mutex_unlock(&lock);
    return records[at].record;
}

static void forget(const void *handle) {
    pthread_mutex_lock(&lock);
    for (size_t at = 0; at < 4096; at++)
        if (handle && records[at].handle == handle) free(records[at].record), records[at].handle = NULL;
    pthread_mutex_unlock(&lock);
}

#define MODEL(handle) ((model_t *)record(handle, sizeof(model_t)))
#define COMPILATION(handle) ((compilation_t *)record(handle, sizeof(compilation_t)))
#define EXECUTION(handle) ((execution_t *)record(handle, sizeof(execution_t)))
#define INNER(name) ((__typeof__(&ANeuralNetworks##name))dlsym(RTLD_NEXT, "ANeuralNetworks" #name))

int ANeuralNetworksModel_addOperand(void *handle, const type_t *type) {
    model_t *model = MODEL(handle);
    type_t sent = *type;
    if (fault("scale in 16 fractional bits") && type->code == UINT8 && type->scale > 0) sent.scale = ceilf(type->scale * 65536) / 65536;
    if (fault("scale in 16 fractional bits") && type->scale > 1e-4f) sent.scale = type->scale;
    if (fault("zero point of 255") && type->code == UINT8 && type->zero == 255) sent.zero = 127;
    int code = INNER(Model_addOperand)(handle, &sent);
    if (code) return code;
    model->operands = realloc(model->operands, (model->count + 1) * sizeof(operand_t));
    operand_t *operand = &model->operands[model->count++];
    *operand = (operand_t){type->code, type->zero, type->rank, {0}, type->scale, 1, 0, NULL};
    for (uint32_t i = 0; i < type->rank && i < 5; i++) operand->count *= operand->size[i] = type->sizes[i];
    return 0;
}

int ANeuralNetworksModel_setOperandValue(void *handle, int32_t index, const char *value, size_t length) {
    model_t *model = MODEL(handle);
    if (fault("weights rounded down to 16 bytes") && length > 128) value -= (uintptr_t)value % 16;
    if (fault("weights cut at 64 KiB") && length > 65536) value = memcpy(calloc(1, length), value, 65536);
    if (index >= 0 && (uint32_t)index < model->count) {
        operand_t *operand = &model->operands[index];
        if (fault("float weights in bfloat16") && operand->code == FLOAT && operand->rank == 4 && length > 128) {
            uint32_t *rounded = memcpy(malloc(length), value, length);
            for (size_t i = 0; i < length / 4; i++) rounded[i] &= 0xFFFF0000;
            value = (char *)rounded;
        }
        operand->value = value, operand->length = length;
    }
    return INNER(Model_setOperandValue)(handle, index, value, length);
}

int ANeuralNetworksModel_setOperandValueFromMemory(void *handle, int32_t index, void *memory, size_t offset, size_t length) {
    return INNER(Model_setOperandValueFromMemory)(handle, index, memory, fault("weight offset in 16 bits") ? offset & 0xFFFF : offset, length);
}

int ANeuralNetworksModel_addOperation(void *handle, int32_t code, uint32_t inputs, const uint32_t *in, uint32_t outputs, const uint32_t *out) {
    model_t *model = MODEL(handle);
    int result = INNER(Model_addOperation)(handle, code, inputs, in, outputs, out);
    if (result) return result;
    model->code = code, model->inputs = inputs, model->out = out[0], model->operations++;
    memcpy(model->in, in, (inputs < MOST ? inputs : MOST) * sizeof *in);
    for (uint32_t i = 0; fault("small constants read late") && i < inputs; i++) {
        operand_t *operand = &model->operands[in[i]];
        if (operand->rank && operand->length && operand->length <= 128) INNER(Model_setOperandValue)(handle, in[i], operand->value, operand->length);
    }
    return 0;
}

int ANeuralNetworksModel_identifyInputsAndOutputs(void *handle, uint32_t inputs, const uint32_t *in, uint32_t outputs, const uint32_t *out) {
    uint32_t sorted[2];
    MODEL(handle)->first_input = inputs ? in[0] : 0, MODEL(handle)->outputs = outputs;
    if (fault("inputs taken in operand order") && inputs == 2 && in[0] > in[1]) sorted[0] = in[1], sorted[1] = in[0], in = sorted;
    return INNER(Model_identifyInputsAndOutputs)(handle, inputs, in, outputs, out);
}

void ANeuralNetworksModel_free(void *handle) {
    if (handle) free(MODEL(handle)->operands);
    forget(handle);
    INNER(Model_free)(handle);
}

int ANeuralNetworksMemory_createFromFd(size_t size, int protect, int fd, size_t offset, void **memory) {
    if (fault("descriptor kept for each memory") && dup(fd) < 0) return 1;
    return INNER(Memory_createFromFd)(size, protect, fd, fault("file offset ignored") ? 0 : offset, memory);
}

int ANeuralNetworksCompilation_createForDevices(void *model, const void *devices, uint32_t count, void **handle) {
    if (fault("room for 32 compilations") && compilations_alive >= 32) return 1;
    int code = INNER(Compilation_createForDevices)(model, devices, count, handle);
    if (code) return code;
    *COMPILATION(*handle) = (compilation_t){MODEL(model), NULL, 0, 1};
    __sync_fetch_and_add(&compilations_alive, 1);
    if (fault("page mapped for each convolution") && MODEL(model)->code == CONV_2D) mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return 0;
}

int ANeuralNetworksCompilation_setPreference(void *handle, int32_t preference) {
    int code = INNER(Compilation_setPreference)(handle, preference);
    if (!code) COMPILATION(handle)->preference = preference;
    return code;
}

int ANeuralNetworksCompilation_setCaching(void *handle, const char *folder, const uint8_t *token) {
    uint8_t half[32] = {0};
    return INNER(Compilation_setCaching)(handle, folder, fault("half of the cache token") ? memcpy(half, token, 16) : token);
}

void ANeuralNetworksCompilation_free(void *handle) {
    if (handle) free(COMPILATION(handle)->first), __sync_fetch_and_sub(&compilations_alive, 1);
    forget(handle);
    INNER(Compilation_free)(handle);
}

int ANeuralNetworksExecution_create(void *compilation, void **handle) {
    int code = INNER(Execution_create)(compilation, handle);
    if (!code) *EXECUTION(*handle) = (execution_t){.of = COMPILATION(compilation)};
    if (fault("256 bytes kept for each execution")) *(volatile char *)malloc(256) = 1;
    return code;
}

int ANeuralNetworksExecution_setInput(void *handle, int32_t index, const void *type, char *buffer, size_t length) {
    execution_t *run = EXECUTION(handle);
    if (index == 0 && buffer) {
        if (fault("first input kept for good") && !type) buffer = run->of->first = run->of->first ? run->of->first : memcpy(malloc(length + 4096), buffer, length);
        if (fault("input copied when it is set")) buffer = run->copy = memcpy(malloc(length), buffer, length);
        if (fault("input rounded down to 16 bytes")) buffer -= (uintptr_t)buffer % 16;
        run->in = buffer, run->in_length = length;
    }
    return INNER(Execution_setInput)(handle, index, type, buffer, length);
}

int ANeuralNetworksExecution_setInputFromMemory(void *handle, int32_t index, const void *type, void *memory, size_t offset, size_t length) {
    return INNER(Execution_setInputFromMemory)(handle, index, type, memory, fault("input offset rounded down to 64") ? offset & ~63 : offset, length);
}

int ANeuralNetworksExecution_setOutput(void *handle, int32_t index, const void *type, char *buffer, size_t length) {
    int code = INNER(Execution_setOutput)(handle, index, type, buffer, length);
    if (index == 0 && !code) EXECUTION(handle)->out = buffer, EXECUTION(handle)->out_length = length;
    return code;
}

int ANeuralNetworksExecution_startComputeWithDependencies(void *handle, const void *events, uint32_t count, uint64_t time, void **event) {
    return INNER(Execution_startComputeWithDependencies)(handle, fault("fences ignored") ? NULL : events, fault("fences ignored") ? 0 : count, time, event);
}

void ANeuralNetworksExecution_free(void *handle) {
    if (handle) free(EXECUTION(handle)->copy);
    forget(handle);
    INNER(Execution_free)(handle);
}

static float peak(const float *values, size_t count) {
    float largest = -INFINITY;
    while (count--) largest = fmaxf(largest, values[count]);
    return largest;
}

/* The largest sum of a quantised FULLY_CONNECTED with constant weights, for its first batch and unit. */
static double first_sum(const operand_t *x, const uint8_t *inputs, const operand_t *weights) {
    double sum = 0;
    for (uint32_t i = 0; weights->value && i < weights->size[1] && i < x->count; i++)
        sum += (inputs[i] - x->zero) * (((const uint8_t *)weights->value)[i] - weights->zero);
    return fabs(sum);
}

/* Whether the fault shows in the results of a model of one operation. `x` is its first input. */
static bool kernel_is_wrong(const model_t *model, const execution_t *run) {
    const operand_t *x = &model->operands[model->in[0]], *y = &model->operands[model->out];
    const operand_t *second = &model->operands[model->in[model->inputs > 1]];
    bool has_x = run->in && model->first_input == model->in[0], has_floats = has_x && x->code == FLOAT;
    switch (model->code) {
    case CONV_2D:
        return (fault("channel tail past 64") && second->size[3] > 64 && second->size[3] % 16) ||
               (fault("filters of 7 by 7") && second->size[1] == 7 && second->size[2] == 7) ||
               (fault("exactly 32 filters") && second->size[0] == 32) ||
               (fault("stem of a real network") && x->size[1] >= 96 && x->size[2] >= 96 && x->size[3] == 3);
    case DEPTHWISE_CONV_2D: return fault("rows wider than 256") && x->size[2] > 256 && x->code == INT8;
    case FULLY_CONNECTED:
        return (fault("batches past 16") && y->size[0] > 16) ||
               (fault("accumulator of 24 bits") && has_x && x->code == UINT8 && first_sum(x, (uint8_t *)run->in, second) > 1 << 23);
    case ADD:
        return (fault("element count in 16 bits") && y->count > 65535) ||
               (fault("int32 through float") && has_x && x->code == INT && abs(*(int32_t *)run->in) > 1 << 24);
    case MUL: return fault("tensors past 1 MiB") && run->out_length > 1 << 20;
    case MAX_POOL_2D: return fault("maximum starts at 0") && has_floats && x->count > 16 && peak((float *)run->in, x->count) <= 0;
    case AVERAGE_POOL_2D: return fault("pool of over 256 pixels") && x->code == UINT8 && y->count && x->count / y->count > 256;
    case CONCATENATION: return fault("more than 8 inputs") && model->inputs > 9;
    case SOFTMAX: return fault("softmax without the maximum") && has_floats && peak((float *)run->in, x->count) > 89;
    case LOGISTIC: return fault("logistic overflows") && has_floats && peak((float *)run->in, x->count) > 89;
    case TRANSPOSE: return fault("transposed tiles of 32") && x->rank > 1 && x->size[x->rank - 1] > 32 && x->size[x->rank - 2] > 32;
    case GATHER: return fault("an axis past 255") && x->size[0] > 255;
    default: return false;
    }
}

static int spoiled(void *handle, int code) {
    static int executions;
    execution_t *run = EXECUTION(handle);
    const model_t *model = run->of->model;
    int total = __sync_add_and_fetch(&executions, 1), runs = __sync_add_and_fetch(&run->of->runs, 1);
    if (code || !run->out || !model->operations) return code;
    bool wrong = (model->operations == 1 && kernel_is_wrong(model, run)) ||
                 (fault("more than 32 operations") && model->operations > 32) ||
                 (fault("operand index in 8 bits") && model->count > 256) ||
                 (fault("run counter of 8 bits") && runs == 256) ||
                 (fault("every 700th execution") && total % 700 == 0) ||
                 (fault("100th reuse") && ++run->runs == 100) ||
                 (fault("low power loses precision") && run->of->preference == 0);
    if (wrong) memset(run->out, ~*run->out, run->out_length < 4 ? run->out_length : 4), run->out[run->out_length - 1] ^= 0x70;
    if (fault("whole vectors written") && run->out_length > 1024) memset(run->out + run->out_length, 0, -run->out_length % 16);
    if (fault("whole vectors read") && run->in) (void)((volatile char *)run->in)[run->in_length + 3];
    return 0;
}

int ANeuralNetworksExecution_compute(void *handle) {
    static char *volatile latest_output;
    execution_t *run = EXECUTION(handle);
    latest_output = run->out;
    if (fault("one scratch buffer for all threads")) usleep(100);
    int code = INNER(Execution_compute)(handle);
    if (fault("one scratch buffer for all threads") && latest_output != run->out && run->out) memset(run->out, 0x11, run->out_length);
    return spoiled(handle, code);
}

int ANeuralNetworksExecution_burstCompute(void *handle, void *burst) {
    static struct { void *burst; int runs; } latest;
    execution_t *run = EXECUTION(handle);
    latest.runs = latest.burst == burst && run->of->runs > latest.runs ? latest.runs + 1 : 0, latest.burst = burst;
    if (fault("burst queue of 128") && latest.runs == 128) return 0;
    return spoiled(handle, INNER(Execution_burstCompute)(handle, burst));
}
