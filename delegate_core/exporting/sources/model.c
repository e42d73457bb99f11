/* The functions of model.h. */
#include "runtime.h"

#pragma GCC visibility push(default)
#include "model.h"
#pragma GCC visibility pop

struct model {
    runtime run;
    model_buffer buffers[]; /* for each signature, its inputs and then its outputs */
};

static size_t buffers_before(const plan_signature *signature) {
    size_t count = 0;
    while (signature-- != plan.signatures) count += signature->input_count + signature->output_count;
    return count;
}

static model_buffer *describe(model *self, model_buffer *next, const plan_endpoint *ends, uint32_t count) {
    for (const plan_endpoint *end = ends; count--; end++)
        *next++ = (model_buffer){end->name, end->type, end->shape.count, end->shape.items, end->scale, end->zero_point,
                                 runtime_buffer(&self->run, end->buffer), plan.buffers[end->buffer].size};
    return next;
}

static void destroy(model *self) {
    if (self) runtime_close(&self->run);
    free(self);
}

model *model_create(const model_options *options, char *error, size_t error_size) {
    const plan_signature *end = plan.signatures + plan.signature_count;
    model *self = calloc(1, sizeof *self + buffers_before(end) * sizeof(model_buffer));
    if (!self || runtime_open(&self->run, options ? options->driver : NULL, options ? options->cache_dir : NULL)) {
        if (error) snprintf(error, error_size, "%s", self ? self->run.nn.error : "out of memory");
        destroy(self);
        return NULL;
    }
    model_buffer *next = self->buffers;
    for (const plan_signature *each = plan.signatures; each != end; each++)
        next = describe(self, describe(self, next, each->inputs, each->input_count), each->outputs, each->output_count);
    self->run.nn.error[0] = 0;
    return self;
}

const char *model_signature(size_t position) { return position < plan.signature_count ? plan.signatures[position].name : NULL; }

static const plan_signature *find_signature(model *self, const char *name) {
    for (uint32_t i = 0; i < plan.signature_count; i++)
        if (!name || !strcmp(name, plan.signatures[i].name)) return &plan.signatures[i];
    (void)NN_FAIL(&self->run.nn, "there is no signature \"%.200s\"", name ? name : "");
    return NULL;
}

/* By `name`, or by `position` if that is NULL. */
static const model_buffer *find_buffer(model *self, const char *signature, bool is_input, const char *name, size_t position) {
    const plan_signature *found = find_signature(self, signature);
    if (!found) return NULL;
    const model_buffer *first = self->buffers + buffers_before(found) + (is_input ? 0 : found->input_count);
    for (size_t i = 0; i < (is_input ? found->input_count : found->output_count); i++)
        if (name ? !strcmp(name, first[i].name) : i == position) return &first[i];
    if (name) (void)NN_FAIL(&self->run.nn, "there is no %s \"%.200s\"", is_input ? "input" : "output", name);
    else (void)NN_FAIL(&self->run.nn, "there is no %s %zu", is_input ? "input" : "output", position);
    return NULL;
}

const model_buffer *model_input(model *self, const char *signature, const char *name) {
    return find_buffer(self, signature, true, name, 0);
}

const model_buffer *model_output(model *self, const char *signature, const char *name) {
    return find_buffer(self, signature, false, name, 0);
}

const model_buffer *model_input_at(model *self, const char *signature, size_t position) {
    return find_buffer(self, signature, true, NULL, position);
}

const model_buffer *model_output_at(model *self, const char *signature, size_t position) {
    return find_buffer(self, signature, false, NULL, position);
}

int model_invoke(model *self, const char *signature) {
    const plan_signature *found = find_signature(self, signature);
    if (!found) return -1;
    const plan_subgraph *subgraph = &plan.subgraphs[found->subgraph];
    for (uint32_t i = 0; i < subgraph->partition_count; i++) NN_CHECK(runtime_invoke(&self->run, &subgraph->partitions[i]));
    return 0;
}

const char *model_error(const model *self) { return self->run.nn.error; }

void model_reset(model *self) { runtime_reset(&self->run); }

void model_free(model *self) { destroy(self); }
