/* An NNAPI library that writes down the arguments whose layout differs between processors.
 *
 * Its device's version is the text so far. A computation adds the model's large constant to the input.
 * It includes no header of the C library, so it also builds for Android.
 */
#include <stddef.h>
#include <stdint.h>

int snprintf(char *, size_t, const char *, ...);
void abort(void), *mmap(void *, size_t, int, int, int, long);

#define NN(name) ANeuralNetworks##name
#define NOTE(...) (used += snprintf(notes + used, sizeof notes - used, __VA_ARGS__), 0)
#define ACCEPT(name) int NN(name)(void) { return 0; }
#define CREATE(name, ...) int NN(name)(__VA_ARGS__ const char **out) { *out = #name; return 0; }

typedef struct { int32_t type; uint32_t rank; const uint32_t *sizes; float scale; int32_t zero_point; } Type;
typedef struct { uint32_t axis, count; const float *scales; } Channels;

static char notes[4096];
static size_t used;
static const float *constant, *input;
static float *output;
static size_t count;

int64_t NN(_getRuntimeFeatureLevel)(void) { return 1000008; }
uint64_t NN(_getMaximumLoopTimeout)(void) { return 15000000000; }
int NN(_getDeviceCount)(uint32_t *out) { return *out = 2, 0; }
int NN(_getDevice)(uint32_t index, const char **out) { return *out = index ? "second" : "first", 0; }
int NN(Device_getName)(const char *device, const char **out) { return *out = device, 0; }
int NN(Device_getVersion)(const char *device, const char **out) { return *out = notes, used = 0, 0; }
int NN(Device_getFeatureLevel)(const char *device, int64_t *out) { return *out = 1000008, 0; }
int NN(Device_wait)(void) { abort(); return 0; }

CREATE(Model_create, ) CREATE(MemoryDesc_create, ) CREATE(Execution_create, void *compilation, )
ACCEPT(Model_addOperation) ACCEPT(Model_identifyInputsAndOutputs) ACCEPT(Model_finish) ACCEPT(Compilation_finish)
ACCEPT(Execution_setReusable) ACCEPT(Event_wait) ACCEPT(Model_free) ACCEPT(Compilation_free) ACCEPT(Execution_free)
ACCEPT(Memory_free) ACCEPT(MemoryDesc_free) ACCEPT(Event_free)

int NN(Model_addOperand)(void *model, const Type *t) {
    return t->scale ? NOTE("type %d %u %u %g %d;", t->type, t->rank, t->sizes[1], t->scale, t->zero_point) : 0;
}
int NN(Model_setOperandSymmPerChannelQuantParams)(void *model, int32_t index, const Channels *c) {
    return NOTE("channels %u %u %g;", c->axis, c->count, c->scales[1]);
}
int NN(Model_setOperandValue)(void *model, int32_t index, const float *value, size_t length) {
    if (length > 128) constant = value;
    return 0;
}
int NN(Compilation_createForDevices)(void *model, const char **devices, uint32_t count, const char **out) {
    return *out = "compilation", NOTE("devices %s %s;", devices[0], devices[count - 1]);
}
int NN(Compilation_setTimeout)(void *compilation, uint64_t duration) {
    return NOTE("timeout %llu;", (unsigned long long)duration);
}
int NN(MemoryDesc_addInputRole)(void *desc, const char *compilation, uint32_t index, float frequency) {
    return NOTE("role %s %u %g;", compilation, index, frequency);
}
int NN(Memory_createFromFd)(size_t size, int protect, int fd, size_t offset, void **out) {
    return *out = mmap(NULL, size, protect, 1 /* MAP_SHARED */, fd, offset), 0;
}
int NN(Execution_setInput)(void *execution, int32_t index, void *type, const float *buffer, size_t length) {
    return input = buffer, count = length / sizeof(float), 0;
}
int NN(Execution_setOutputFromMemory)(void *execution, int32_t index, void *type, char *memory, size_t offset) {
    return output = (float *)(memory + offset), 0;
}
int NN(Execution_startComputeWithDependencies)(void *execution, void *events, uint32_t event_count,
                                               uint64_t duration, const char **out) {
    for (size_t i = 0; i < count; i++) output[i] = input[i] + constant[i];
    return *out = "event", NOTE("start %llu;", (unsigned long long)duration);
}

int NeuronModel_create(const char **out) { return *out = "model", 0; }
int NeuronCompilation_getInputPaddedSize(void *compilation, int32_t index, size_t *out) {
    return *out = 0x80000000u + index, 0;
}
