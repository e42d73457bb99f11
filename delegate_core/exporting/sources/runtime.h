/* The plan on a driver. delegate.c and model.c are its two users.
 * A function that returns int gives 0, or else leaves the cause in `nn.error`. */
#ifndef RUNTIME_H
#define RUNTIME_H

#include "plan.h"

enum { MOST_DEVICES = 16 };

/* The memory of all buffers. `memory` is the driver's object for it, or NULL if it goes by pointer. */
typedef struct { uint8_t *bytes; void *memory, *hardware_buffer; } arena;

/* The driver's objects for a step. `stored` is a compiled network from the cache, which Neuron may point into. */
typedef struct { nn_built *built; void *compilation, *burst, *execution, *stored; bool is_spent; } compiled;

typedef struct {
    nn_library nn;
    int64_t level, device_level;
    uint32_t device_count;
    void *devices[MOST_DEVICES];
    uint64_t identity; /* a hash of the devices and the driver's version */
    void *weights_memory;
    arena arena;
    compiled *steps;
} runtime;

/* runtime.c. `driver` and `cache_dir` may be NULL. Call runtime_close even if runtime_open fails. */
int runtime_open(runtime *run, const char *driver, const char *cache_dir);
int runtime_invoke(runtime *run, const plan_partition *partition);
void runtime_reset(runtime *run);
void runtime_close(runtime *run);

static inline uint8_t *runtime_buffer(const runtime *run, uint32_t buffer) {
    return run->arena.bytes + plan.buffers[buffer].offset;
}

/* driver.c, which is written for NNAPI or for Neuron. */
int driver_open(runtime *run, const char *path);
int driver_allocate(runtime *run);
int driver_compile(runtime *run, const plan_step *step, compiled *made, const char *cache_dir);
int driver_compute(runtime *run, const plan_step *step, compiled *made);
int driver_bind(runtime *run, const plan_step *step, compiled *made);

/* For driver.c, from runtime.c. */
int choose_named_devices(runtime *run);
int set_buffers(runtime *run, const plan_step *step, void *execution, bool padded);
void cache_token(const runtime *run, const plan_step *step, uint8_t token[32]);
void free_compiled(runtime *run, compiled *made);

/* memory.c */
int arena_private(runtime *run);
int arena_shared(runtime *run);
int arena_on_device(runtime *run, bool cacheable);
void arena_free(runtime *run);
bool weights_are_intact(void);
int weights_file(size_t *start);

/* convert.c */
int convert(runtime *run, const plan_step *step);

/* hash.c. These tell models apart and find damage. They are no defence against a forgery. */
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size);

static inline uint64_t hash_word(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15u + 1;
    return hash ^ hash >> 32;
}

static inline uint64_t hash_text(uint64_t hash, const char *text) {
    return hash_bytes(hash, text, text ? strlen(text) : 0);
}

#endif
