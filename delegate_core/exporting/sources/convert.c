/* Copies elements between two ways of storing the same real values.
 *
 * COPY: nothing changes. FLIP: each byte's top bit changes, between int8 and uint8.
 * EXACT: int32 or int64 goes to another type, and a value that this type can't hold is an error.
 * ROUND: each real value goes to the nearest one that the new type holds, halves away from zero. */
#include "runtime.h"

enum { CHUNK = 256 };
#define TWO_TO_32 4294967296.0

static const struct { const char *name; double least, most; } types[] = {
    [TYPE_BOOL] = {"bool", 0, 0},
    [TYPE_INT8] = {"int8", INT8_MIN, INT8_MAX},
    [TYPE_UINT8] = {"uint8", 0, UINT8_MAX},
    [TYPE_INT16] = {"int16", INT16_MIN, INT16_MAX},
    [TYPE_UINT16] = {"uint16", 0, UINT16_MAX},
    [TYPE_INT32] = {"int32", INT32_MIN, INT32_MAX},
    [TYPE_UINT32] = {"uint32", 0, UINT32_MAX},
    [TYPE_INT64] = {"int64", -0x1p63, 0x1p63 - 1024},
    [TYPE_FLOAT16] = {"float16", 0, 0},
    [TYPE_FLOAT32] = {"float32", 0, 0},
    [TYPE_FLOAT64] = {"float64", 0, 0},
};

static uint16_t to_half(double value) {
    int exponent = -13, sign = signbit(value) ? 0x8000 : 0;
    double size = fabs(value);
    if (!(size < 65520)) return (uint16_t)(sign | (isnan(size) ? 0x7E00 : 0x7C00));
    if (size >= 0x1p-14) frexp(size, &exponent);
    return (uint16_t)(sign + ((exponent + 13) << 10) + (int)rint(ldexp(size, 11 - exponent)));
}

/* int64 goes by halves, because on 32-bit ARM a plain cast needs a library that only the NDK has. */
static double from_int64(int64_t value) { return (int32_t)(value >> 32) * TWO_TO_32 + (uint32_t)value; }

static int64_t to_int64(double value) {
    double high = floor(value / TWO_TO_32);
    return (int32_t)high * (INT64_C(1) << 32) + (uint32_t)(value - high * TWO_TO_32);
}

static void load(double *values, plan_type type, const void *buffer, size_t first, size_t count) {
#define LOAD(code, stored, function) \
    case code: for (size_t i = 0; i < count; i++) values[i] = function(((const stored *)buffer)[first + i]); break
    switch (type) {
        LOAD(TYPE_BOOL, uint8_t, !!);
        LOAD(TYPE_INT8, int8_t, );
        LOAD(TYPE_UINT8, uint8_t, );
        LOAD(TYPE_INT16, int16_t, );
        LOAD(TYPE_UINT16, uint16_t, );
        LOAD(TYPE_INT32, int32_t, );
        LOAD(TYPE_UINT32, uint32_t, );
        LOAD(TYPE_INT64, int64_t, from_int64);
        LOAD(TYPE_FLOAT16, uint16_t, nn_from_half);
        LOAD(TYPE_FLOAT32, float, );
        default: memcpy(values, (const double *)buffer + first, count * sizeof *values);
    }
}

static void store(const double *values, plan_type type, void *buffer, size_t first, size_t count) {
#define STORE(code, stored, function) \
    case code: for (size_t i = 0; i < count; i++) ((stored *)buffer)[first + i] = (stored)function(values[i]); break
    switch (type) {
        STORE(TYPE_BOOL, uint8_t, !!);
        STORE(TYPE_INT8, int8_t, );
        STORE(TYPE_UINT8, uint8_t, );
        STORE(TYPE_INT16, int16_t, );
        STORE(TYPE_UINT16, uint16_t, );
        STORE(TYPE_INT32, int32_t, );
        STORE(TYPE_UINT32, uint32_t, );
        STORE(TYPE_INT64, int64_t, to_int64);
        STORE(TYPE_FLOAT16, uint16_t, to_half);
        STORE(TYPE_FLOAT32, float, );
        default: memcpy((double *)buffer + first, values, count * sizeof *values);
    }
}

/* TFLite dequantises in float32, so this does too. */
static void dequantize(double *values, size_t count, const plan_buffer *source) {
    float scale = (float)source->scale, zero_point = (float)source->zero_point;
    for (size_t i = 0; i < count; i++) values[i] = (float)(((float)values[i] - zero_point) * scale);
}

static void quantize(double *steps, const double *values, size_t count, const plan_buffer *to) {
    double scale = to->scale, zero_point = to->zero_point, least = types[to->type].least, most = types[to->type].most;
    for (size_t i = 0; i < count; i++) {
        double exact = values[i] / scale, step = trunc(exact + copysign(0.5, exact)) + zero_point;
        steps[i] = isnan(step) ? zero_point : step < least ? least : step > most ? most : step;
    }
}

int convert(runtime *run, const plan_step *step) {
    const plan_buffer *source = &plan.buffers[step->inputs.items[0]], *to = &plan.buffers[step->outputs.items[0]];
    const uint8_t *restrict read = runtime_buffer(run, step->inputs.items[0]);
    uint8_t *restrict written = runtime_buffer(run, step->outputs.items[0]);
    bool to_integer = types[to->type].most > 0;
    if (step->action == STEP_COPY) {
        memcpy(written, read, to->size);
        return 0;
    }
    if (step->action == STEP_FLIP) { /* with the padding, which makes the loop one for vectors */
        for (size_t at = 0, size = to->size; at < size; at += PLAN_ALIGNMENT)
            for (size_t i = 0; i < PLAN_ALIGNMENT; i++) written[at + i] = read[at + i] ^ 0x80;
        return 0;
    }
    for (size_t first = 0; first < to->count; first += CHUNK) {
        double values[CHUNK], steps[CHUNK];
        size_t count = to->count - first < CHUNK ? to->count - first : CHUNK;
        load(values, source->type, read, first, count);
        if (step->action == STEP_ROUND && (source->scale != 1 || source->zero_point)) dequantize(values, count, source);
        if (to_integer) quantize(steps, values, count, to);
        store(to_integer ? steps : values, to->type, written, first, count);
        if (step->action == STEP_ROUND) continue;
        load(steps, to->type, written, first, count);
        for (size_t i = 0; i < count; i++)
            if ((steps[i] - to->zero_point) * to->scale != values[i])
                return NN_FAIL(&run->nn, "the %s value %.0f is out of range for the driver's %s",
                               types[source->type].name, values[i], types[to->type].name);
    }
    return 0;
}
