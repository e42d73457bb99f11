/* Opens an NNAPI or Neuron library, and builds and runs models that are written as tables.
 * The printer puts NN_PREFIX, NN_LIBRARIES, NN_RESULTS, NN_FUNCTIONS, NN_TABLE and the operand types before this text.
 * A function that returns int gives 0, or else leaves the cause in the library's `error`. */
#ifndef NN_RUNTIME_H
#define NN_RUNTIME_H

#include <stdbool.h>
#include <stdint.h>
#if __STDC_HOSTED__ /* without the C library's headers, declare its functions before this text */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#endif

typedef struct { uint32_t count; const uint32_t *items; } nn_list;
/* Only Neuron has zero points for each channel. NNAPI's struct is the first three fields. */
typedef struct { uint32_t axis, count; const float *scales; uint32_t zero_count; const int32_t *zero_points; } nn_channels;
typedef struct { int32_t code; uint32_t rank; const uint32_t *sizes; float scale; int32_t zero_point; } nn_type;

/* Where a constant's value is: at `value` (NULL if omitted), at `offset` in the weights, or in another model. */
enum { NN_VARIABLE, NN_INLINE, NN_WEIGHTS, NN_REFERENCE };

typedef struct {
    int32_t code, zero_point;
    float scale;
    int source;
    const char *extension; /* if not NULL, `code` counts within this extension */
    nn_list shape;
    nn_channels channels;
    const void *value;
    size_t length, offset;
} nn_operand;

typedef struct { int32_t code; const char *extension; nn_list inputs, outputs; } nn_operation;

typedef struct {
    uint32_t operand_count;
    const nn_operand *operands;
    uint32_t operation_count;
    const nn_operation *operations;
    nn_list inputs, outputs;
    bool relaxed;
} nn_model;

/* The separate weights: from `start` on in the driver's own `memory` object if that is not NULL, or else `bytes`. */
typedef struct { const void *bytes; const void *memory; size_t start; } nn_weights;

/* An input, or an expected output with its tolerances. A negative `atol` allows any values.
 * `kind` is 'f', 'i', 'u' or 'b', and `item` is the size of an element. */
typedef struct { nn_list shape; size_t length; double atol, rtol; char kind; int item; const void *data; } nn_tensor;

/* Each function of the API, without its prefix. One that the library lacks is NULL. */
typedef struct {
#define NN_FIELD(returns, name, parameters) returns(*name) parameters;
    NN_FUNCTIONS(NN_FIELD)
    void *device; /* NULL lets the runtime choose */
    char error[320];
} nn_library;

/* A driver's model, and a chain of those that it refers to, which must live as long. */
typedef struct nn_built { void *model; struct nn_built *next; } nn_built;

#define NN_FAIL(nn, ...) (snprintf((nn)->error, sizeof (nn)->error, __VA_ARGS__), -1)
/* Calls a function that has a result code. NN_TRY also returns from the caller if that fails. */
#define NN_CALL(nn, name, ...) \
    ((nn)->name ? nn_result(nn, #name, (nn)->name(__VA_ARGS__)) : NN_FAIL(nn, "there is no " NN_PREFIX #name))
#define NN_CHECK(call) do { int nn_code = (call); if (nn_code) return nn_code; } while (0)
#define NN_TRY(nn, ...) NN_CHECK(NN_CALL(nn, __VA_ARGS__))

static inline int nn_result(nn_library *nn, const char *name, int code) {
    static const char *const meanings[] = {NN_RESULTS};
    const char *meaning = (size_t)code < sizeof meanings / sizeof *meanings ? meanings[code] : "unknown";
    if (code) snprintf(nn->error, sizeof nn->error, NN_PREFIX "%s failed with code %d (%s)", name, code, meaning);
    return code;
}

static inline int nn_choose_device(nn_library *nn, const char *wanted) {
    uint32_t count = 0;
    NN_TRY(nn, _getDeviceCount, &count);
    for (uint32_t i = 0; i < count; i++) {
        void *device = NULL;
        const char *name = NULL;
        NN_TRY(nn, _getDevice, i, &device);
        NN_TRY(nn, Device_getName, device, &name);
        if (name && !strcmp(name, wanted)) {
            nn->device = device;
            return 0;
        }
    }
    return NN_FAIL(nn, "there is no device named %.200s", wanted);
}

/* A support library has one symbol, which gives a table: an int64 feature level, and then the functions. */
static inline void nn_read_table(nn_library *nn, void *handle, const char *getter) {
    void *symbol = getter ? dlsym(handle, getter) : NULL;
    const char *(*get_table)(void), *entry;
    memcpy(&get_table, &symbol, sizeof symbol);
    if (!symbol || !(entry = get_table())) return;
    entry += sizeof(int64_t);
#define NN_TAKE(name) memcpy(&nn->name, entry, sizeof symbol), entry += sizeof symbol;
    NN_TABLE(NN_TAKE)
}

/* `path` is NULL for the system's library, and `device` is NULL to let the runtime choose. */
static inline int nn_open(nn_library *nn, const char *path, const char *device) {
    static const char *const names[] = {NN_LIBRARIES};
    void *handle = path ? dlopen(path, RTLD_LAZY) : NULL, *symbol;
    memset(nn, 0, sizeof *nn);
    for (size_t i = 0; !path && !handle && i < sizeof names / sizeof *names; i++) handle = dlopen(names[i], RTLD_LAZY);
    if (!handle) return NN_FAIL(nn, "%.300s", dlerror());
#define NN_BIND(returns, name, parameters) \
    symbol = dlsym(handle, NN_PREFIX #name); \
    memcpy(&nn->name, &symbol, sizeof symbol);
    NN_FUNCTIONS(NN_BIND)
    if (!nn->Model_create) nn_read_table(nn, handle, NN_TABLE_GETTER);
    if (!nn->Model_create) return NN_FAIL(nn, "the library has no " NN_PREFIX "Model_create");
    return device ? nn_choose_device(nn, device) : 0;
}

/* Frees what nn_build made, even if that failed. Free the model's compilations first. */
static inline void nn_free(nn_library *nn, nn_built *built) {
    while (built) {
        nn_built *next = built->next;
        if (built->model) nn->Model_free(built->model);
        free(built);
        built = next;
    }
}

static inline int nn_build(nn_library *nn, const nn_model *tables, const nn_weights *weights, nn_built **built);

static inline int nn_add_operand(nn_library *nn, nn_built *built, int32_t index, const nn_operand *operand,
                                 const nn_weights *weights) {
    void *model = built->model;
    nn_type type = {operand->code, operand->shape.count, operand->shape.items, operand->scale, operand->zero_point};
    if (operand->extension) NN_TRY(nn, Model_getExtensionOperandType, model, operand->extension, operand->code, &type.code);
    NN_TRY(nn, Model_addOperand, model, &type);
#ifdef NN_HAS_ZERO_POINTS
    if (operand->channels.zero_points) NN_TRY(nn, Model_setOperandPerChannelQuantParams, model, index, &operand->channels);
#endif
    if (operand->channels.scales && !operand->channels.zero_points)
        NN_TRY(nn, Model_setOperandSymmPerChannelQuantParams, model, index, &operand->channels);
    if (operand->source == NN_INLINE) return NN_CALL(nn, Model_setOperandValue, model, index, operand->value, operand->length);
    if (operand->source == NN_WEIGHTS) {
        if (!weights) return NN_FAIL(nn, "the model needs its weights");
        if (weights->memory)
            return NN_CALL(nn, Model_setOperandValueFromMemory, model, index, weights->memory,
                           weights->start + operand->offset, operand->length);
        return NN_CALL(nn, Model_setOperandValue, model, index, (const char *)weights->bytes + operand->offset, operand->length);
    }
    if (operand->source == NN_REFERENCE) {
        while (built->next) built = built->next;
        NN_CHECK(nn_build(nn, operand->value, weights, &built->next));
        NN_TRY(nn, Model_setOperandValueFromModel, model, index, built->next->model);
    }
    return 0;
}

static inline int nn_add_operation(nn_library *nn, void *model, const nn_operation *operation) {
    int32_t code = operation->code;
    if (operation->extension) NN_TRY(nn, Model_getExtensionOperationType, model, operation->extension, operation->code, &code);
    return NN_CALL(nn, Model_addOperation, model, code, operation->inputs.count, operation->inputs.items,
                   operation->outputs.count, operation->outputs.items);
}

/* Says which operands are the model's inputs and outputs, and finishes it. */
static inline int nn_finish(nn_library *nn, void *model, const nn_model *tables) {
    NN_TRY(nn, Model_identifyInputsAndOutputs, model, tables->inputs.count, tables->inputs.items,
           tables->outputs.count, tables->outputs.items);
    if (tables->relaxed && nn->Model_relaxComputationFloat32toFloat16)
        NN_TRY(nn, Model_relaxComputationFloat32toFloat16, model, true);
    return NN_CALL(nn, Model_finish, model);
}

/* Builds and finishes a model: (*built)->model. `weights` may be NULL if all constants are inline. */
static inline int nn_build(nn_library *nn, const nn_model *tables, const nn_weights *weights, nn_built **built) {
    if (!(*built = calloc(1, sizeof **built))) return NN_FAIL(nn, "out of memory");
    NN_TRY(nn, Model_create, &(*built)->model);
    for (uint32_t i = 0; i < tables->operand_count; i++)
        NN_CHECK(nn_add_operand(nn, *built, (int32_t)i, &tables->operands[i], weights));
    for (uint32_t i = 0; i < tables->operation_count; i++)
        NN_CHECK(nn_add_operation(nn, (*built)->model, &tables->operations[i]));
    return nn_finish(nn, (*built)->model, tables);
}

/* An unfinished compilation for the library's device. Set its options, then call Compilation_finish. */
static inline int nn_compilation(nn_library *nn, void *model, void **compilation) {
    if (nn->device) return NN_CALL(nn, Compilation_createForDevices, model, &nn->device, 1, compilation);
    return NN_CALL(nn, Compilation_create, model, compilation);
}

/* Computes and waits, at any feature level. */
static inline int nn_compute(nn_library *nn, void *execution) {
    void *event = NULL;
    int code;
    if (nn->Execution_compute) return NN_CALL(nn, Execution_compute, execution);
    NN_TRY(nn, Execution_startCompute, execution, &event);
    code = NN_CALL(nn, Event_wait, event);
    nn->Event_free(event);
    return code;
}

/* The type argument of Execution_setInput: NULL, unless the model leaves the operand's shape open. */
static inline const nn_type *nn_input_type(const nn_operand *operand, const nn_tensor *input, nn_type *type) {
    bool open = operand->shape.count != input->shape.count;
    for (uint32_t i = 0; i < operand->shape.count; i++) open |= !operand->shape.items[i];
    *type = (nn_type){operand->code, input->shape.count, input->shape.items, operand->scale, operand->zero_point};
    return open && input->data ? type : NULL;
}

/* The number that the bits of a float16 stand for. */
static inline double nn_from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? ldexp(fraction + 1024, exponent - 25) : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

/* An element of a tensor like `like`, as a number. */
static inline double nn_element(const nn_tensor *like, const void *data, size_t index) {
    union { float f; int32_t i32; int16_t i16; uint16_t u16; int8_t i8; uint8_t u8; } at;
    memcpy(&at, (const char *)data + index * (size_t)like->item, (size_t)like->item);
    if (like->kind == 'f') return like->item == 2 ? nn_from_half(at.u16) : at.f;
    if (like->kind == 'b') return at.u8 != 0;
    if (like->item == 4) return at.i32;
    if (like->item == 2) return like->kind == 'i' ? at.i16 : at.u16;
    return like->kind == 'i' ? at.i8 : at.u8;
}

/* Fails if an element of `actual` is beyond the tolerances of `expected`. NaN agrees only with NaN. */
static inline int nn_compare(nn_library *nn, uint32_t output, const void *actual, const nn_tensor *expected) {
    size_t count = expected->length / (size_t)expected->item, wrong = 0, first = 0;
    for (size_t i = 0; i < count && expected->atol >= 0; i++) {
        double got = nn_element(expected, actual, i), wanted = nn_element(expected, expected->data, i);
        bool close = isfinite(wanted) && fabs(got - wanted) <= expected->atol + expected->rtol * fabs(wanted);
        if (!close && got != wanted && !(isnan(got) && isnan(wanted)) && !wrong++) first = i;
    }
    if (!wrong) return 0;
    return NN_FAIL(nn, "output %u: %zu of %zu elements differ; element %zu is %.9g, expected %.9g", (unsigned)output,
                   wrong, count, first, nn_element(expected, actual, first), nn_element(expected, expected->data, first));
}

#endif
