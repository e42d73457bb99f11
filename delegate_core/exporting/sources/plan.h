/* The types of the tables in plan.c, which is the only source file that depends on the model. */
#ifndef PLAN_H
#define PLAN_H

#include "system.h"
#include "nn.h"

typedef enum {
    TYPE_OTHER, TYPE_BOOL, TYPE_INT8, TYPE_UINT8, TYPE_INT16, TYPE_UINT16, TYPE_INT32, TYPE_UINT32, TYPE_INT64,
    TYPE_FLOAT16, TYPE_FLOAT32, TYPE_FLOAT64
} plan_type;

/* What a buffer holds at first and after a reset: anything, the byte `first`, or the weights from `first` on. */
typedef enum { STARTS_UNSET, STARTS_FILLED, STARTS_COPIED } plan_start;

/* `size` bytes at `offset` in the arena. A stored element `q` means `(q - zero_point) * scale`. */
typedef struct {
    size_t offset, size, count;
    plan_type type;
    double scale;
    int32_t zero_point;
    plan_start start;
    size_t first;
} plan_buffer;

/* EXECUTE has the driver compute a model. The others fill one buffer from another: see convert.c. */
typedef enum { STEP_EXECUTE, STEP_COPY, STEP_FLIP, STEP_EXACT, STEP_ROUND } plan_action;

typedef struct {
    plan_action action;
    nn_list inputs, outputs; /* of buffers */
    const nn_model *model;
    const uint8_t *token; /* 32 bytes: a hash of the model, its weights and the options */
} plan_step;

/* A TFLite tensor that is copied to or from a buffer. */
typedef struct { uint32_t tensor, buffer; nn_list shape; } plan_edge;

/* Nodes that run as one kernel of the delegate. `results` are all their tensors that other nodes read. */
typedef struct {
    nn_list nodes, results;
    uint32_t first_step, step_count;
    uint32_t input_count;
    const plan_edge *inputs;
    uint32_t output_count;
    const plan_edge *outputs;
} plan_partition;

/* What recognise.c expects. `fields` has a letter for each of a node's options. A tensor's hash of 0 fits any. */
typedef struct { uint64_t hash, options; const char *fields; } plan_node;
typedef struct { uint64_t hash, values; size_t size; } plan_tensor;

/* An input of a subgraph, with the shape that it was exported for and the one in the model's file. */
typedef struct { uint32_t tensor; nn_list shape, stated; } plan_input;

typedef struct {
    uint32_t node_count;
    const plan_node *nodes;
    uint32_t tensor_count;
    const plan_tensor *tensors;
    uint32_t input_count;
    const plan_input *inputs;
    uint32_t partition_count;
    const plan_partition *partitions;
} plan_subgraph;

/* An input or output of a signature. */
typedef struct { const char *name, *type; uint32_t buffer; nn_list shape; float scale; int32_t zero_point; } plan_endpoint;

typedef struct {
    const char *name;
    uint32_t subgraph, input_count;
    const plan_endpoint *inputs;
    uint32_t output_count;
    const plan_endpoint *outputs;
} plan_signature;

/* The delegate's options. A preference, priority or burst of -1, and any other 0, leaves the default. */
typedef struct {
    int64_t feature_level; /* as NNAPI numbers it */
    uint32_t device_count;
    const char *const *devices;
    const char *cache_dir;
    bool require_delegation;
    int preference, priority;
    /* NNAPI's */
    bool may_use_cpu;
    int burst;
    uint64_t compilation_timeout_ns, execution_timeout_ns, loop_timeout_ns;
    /* Neuron's */
    const char *compile_options;
    uint32_t optimization_hint;
    bool device_memory, cacheable;
    uint16_t deadline_ms, abort_time_ms;
} plan_options;

typedef struct {
    plan_options options;
    size_t arena_size, weights_size;
    uint64_t weights_hash;
    uint32_t buffer_count;
    const plan_buffer *buffers;
    uint32_t step_count;
    const plan_step *steps;
    uint32_t subgraph_count;
    const plan_subgraph *subgraphs;
    uint32_t signature_count; /* 0 unless the model is delegated whole. The primary subgraph's is first. */
    const plan_signature *signatures;
} plan_tables;

/* Each buffer starts at a multiple of this, and owns the bytes up to the next. */
enum { PLAN_ALIGNMENT = 128, HASH_WORDS = 128 };

#pragma GCC visibility push(hidden)
extern const plan_tables plan;
extern const uint32_t hash_keys[HASH_WORDS];
extern const uint8_t plan_weights[], plan_weights_end[];
#pragma GCC visibility pop

#endif
