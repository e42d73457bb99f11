/* The exported model as a library that needs no TFLite.
 *
 * Write the inputs' `data`, call model_invoke, and read the outputs' `data`. The driver works on those bytes in
 * place. A model serves one thread at a time; create one for each thread.
 * A `signature` of NULL is the primary one. */
#ifndef MODEL_H
#define MODEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct model model;

typedef struct {
    const char *driver;    /* the path of a library; NULL for the system's */
    const char *cache_dir; /* a folder for compiled models; NULL for the exported one, and "" for none */
} model_options;

/* An input or an output. It and its `data` last as long as the model. */
typedef struct {
    const char *name, *type; /* the type is TFLite's, such as "float32" */
    uint32_t rank;
    const uint32_t *shape;
    float scale; /* 0 unless it is quantised */
    int32_t zero_point;
    void *data;
    size_t size; /* in bytes */
} model_buffer;

/* Opens the driver and compiles every signature. `options` may be NULL.
 * On failure it returns NULL, and writes the cause to `error` if that is not NULL. */
model *model_create(const model_options *options, char *error, size_t error_size);

/* The name of each signature, then NULL. A model with no signatures has one, named "". */
const char *model_signature(size_t position);

/* By name, or by position. NULL if there is no such signature or buffer. */
const model_buffer *model_input(model *self, const char *signature, const char *name);
const model_buffer *model_output(model *self, const char *signature, const char *name);
const model_buffer *model_input_at(model *self, const char *signature, size_t position);
const model_buffer *model_output_at(model *self, const char *signature, size_t position);

/* Computes the outputs from the inputs, and returns 0 if all went well. */
int model_invoke(model *self, const char *signature);

/* The cause of the latest failure. */
const char *model_error(const model *self);

/* Gives all state its first values. Signatures share their variables. */
void model_reset(model *self);

void model_free(model *self);

#ifdef __cplusplus
}
#endif

#endif
