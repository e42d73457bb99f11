/* A TFLite external delegate for the exported model.
 *
 * A kernel that fails has no way back to the CPU, so the model is recognised and all of it is compiled before
 * any node is claimed. Otherwise the delegate claims nothing, and says why. */
#include "recognise.h"

enum { OK, ERROR, ALLOW_DYNAMIC_TENSORS = 1, ANDROID_LOG_WARN = 5 };
#define NAME "ExportedDelegate"

/* The plan in one interpreter, which is known by its primary subgraph. It lasts as long as any of its kernels. */
typedef struct instance {
    struct instance *next;
    const TfLiteContext *primary;
    unsigned users;
    runtime run;
} instance;

typedef struct { instance *owner; const plan_subgraph *subgraph; const plan_partition *partition; bool fits; } kernel;

typedef struct {
    TfLiteDelegate base;
    char *driver, *cache_dir;
    bool is_required;
} delegate;

/* What a kernel's `init` is to be part of. */
typedef struct { instance *owner; const plan_subgraph *subgraph; bool failed; } claim;

static instance *instances;
static pthread_mutex_t instances_lock = PTHREAD_MUTEX_INITIALIZER;

/* Python hides what goes to TFLite's reporter unless a call fails, so this goes to the system's own logs. */
static void warn(const char *text) {
    dprintf(2, NAME ": %s\n", text);
#ifdef __ANDROID__
    void *log = dlopen("liblog.so", RTLD_LAZY);
    int (*write_line)(int, const char *, const char *);
    if (FIND(log, "__android_log_write", write_line)) write_line(ANDROID_LOG_WARN, NAME, text);
#endif
}

static int fail(TfLiteContext *context, const char *cause) {
    context->ReportError(context, NAME ": %s. ", cause);
    return ERROR;
}

static int decline(const delegate *self, TfLiteContext *context, const char *cause) {
    char text[400];
    snprintf(text, sizeof text, "no node is delegated, as %s", cause);
    if (self->is_required) return fail(context, text);
    warn(text);
    return OK;
}

/* The instance of an interpreter with one more user, or NULL. */
static instance *use(const TfLiteContext *primary) {
    pthread_mutex_lock(&instances_lock);
    instance *found = instances;
    while (found && found->primary != primary) found = found->next;
    if (found) found->users++;
    pthread_mutex_unlock(&instances_lock);
    return found;
}

static void enlist(instance *made) {
    pthread_mutex_lock(&instances_lock);
    made->next = instances;
    instances = made;
    pthread_mutex_unlock(&instances_lock);
}

static void release(instance *used) {
    pthread_mutex_lock(&instances_lock);
    bool is_last = !--used->users;
    for (instance **link = &instances; is_last && *link; link = &(*link)->next) {
        if (*link != used) continue;
        *link = used->next;
        break;
    }
    pthread_mutex_unlock(&instances_lock);
    if (is_last) {
        runtime_close(&used->run);
        free(used);
    }
}

static uintptr_t kernel_init(uintptr_t context, uintptr_t buffer, size_t length) {
    const TfLiteDelegateParams *made = (const TfLiteDelegateParams *)buffer;
    claim *pending = ((TfLiteDelegate *)made->delegate)->data;
    const plan_partition *partition = find_partition(pending->subgraph, made);
    kernel *self = partition ? malloc(sizeof *self) : NULL;
    (void)context, (void)length;
    if (self) *self = (kernel){use(pending->owner->primary), pending->subgraph, partition, false};
    else pending->failed = true;
    return (uintptr_t)self;
}

static void kernel_free(uintptr_t context, uintptr_t address) {
    kernel *self = (kernel *)address;
    (void)context;
    if (self) release(self->owner);
    free(self);
}

static int check_shapes(const kernel *self, const TfLiteContext *context) {
    nn_library *nn = &self->owner->run.nn;
    NN_CHECK(check_inputs(nn, context, self->subgraph, false));
    for (uint32_t i = 0; i < self->partition->input_count; i++)
        NN_CHECK(check_shape(nn, context, self->partition->inputs[i].tensor, self->partition->inputs[i].shape));
    return 0;
}

/* A caller may allocate for the shapes in the model's file and resize afterwards, so those fail only when run. */
static int kernel_prepare(uintptr_t address, uintptr_t node) {
    TfLiteContext *context = (TfLiteContext *)address;
    kernel *self = (kernel *)((TfLiteNode *)node)->user_data;
    nn_library *nn = &self->owner->run.nn;
    self->fits = !check_shapes(self, context);
    if (check_inputs(nn, context, self->subgraph, true)) return fail(context, nn->error);
    for (uint32_t i = 0; i < self->partition->output_count; i++) {
        const plan_edge *edge = &self->partition->outputs[i];
        if (context->tensors[edge->tensor].is_variable) continue;
        TfLiteIntArray *shape = new_ints(edge->shape);
        if (!shape) return fail(context, "out of memory");
        NN_CHECK(context->ResizeTensor(context, &context->tensors[edge->tensor], (uintptr_t)shape));
    }
    return OK;
}

static int copy_edges(runtime *run, const TfLiteContext *context, const plan_edge *edges, uint32_t count, bool inwards) {
    for (const plan_edge *edge = edges; count--; edge++) {
        const TfLiteTensor *tensor = &context->tensors[edge->tensor];
        void *theirs = (void *)tensor->data, *ours = runtime_buffer(run, edge->buffer);
        size_t size = plan.buffers[edge->buffer].size;
        if (!size) continue;
        if (tensor->bytes != size || !theirs)
            return NN_FAIL(&run->nn, "tensor %u has %zu bytes, not %zu", edge->tensor, theirs ? tensor->bytes : 0, size);
        memcpy(inwards ? ours : theirs, inwards ? theirs : ours, size);
    }
    return 0;
}

static int kernel_invoke(uintptr_t address, uintptr_t node) {
    TfLiteContext *context = (TfLiteContext *)address;
    const kernel *self = (const kernel *)((TfLiteNode *)node)->user_data;
    const plan_partition *partition = self->partition;
    runtime *run = &self->owner->run;
    if ((!self->fits && check_shapes(self, context)) ||
        copy_edges(run, context, partition->inputs, partition->input_count, true) || runtime_invoke(run, partition) ||
        copy_edges(run, context, partition->outputs, partition->output_count, false))
        return fail(context, run->nn.error);
    return OK;
}

static int claim_nodes(delegate *self, TfLiteContext *context, instance *owner, const plan_subgraph *subgraph) {
    TfLiteRegistration registration = {.init = kernel_init, .free = kernel_free, .prepare = kernel_prepare,
                                       .invoke = kernel_invoke, .custom_name = NAME, .version = 1};
    claim pending = {owner, subgraph, false};
    TfLiteIntArray *nodes = delegated_nodes(subgraph);
    if (!nodes) return fail(context, "out of memory");
    self->base.data = &pending;
    int status = context->ReplaceNodeSubsetsWithDelegateKernels(context, registration, nodes, (uintptr_t)self);
    self->base.data = NULL;
    free(nodes);
    return pending.failed ? fail(context, "TFLite made partitions other than the exported ones") : status;
}

/* The number of a subgraph, and the context of the primary one. */
static uint32_t locate(TfLiteContext *context, const TfLiteContext **primary) {
    for (int index = 0;; index++) {
        const TfLiteContext *found = acquire_subgraph(context, index);
        if (found) context->ReleaseSubgraphContext(context, index);
        if (!index) *primary = found;
        if (!found || found == context) return (uint32_t)index;
    }
}

/* The first subgraph with partitions decides for all, since they may share variables. */
static int start(delegate *self, TfLiteContext *context, uint32_t index, const TfLiteContext *primary) {
    uint32_t first = 0;
    int status = OK;
    while (first < plan.subgraph_count && !plan.subgraphs[first].partition_count) first++;
    if (first == plan.subgraph_count) return index ? OK : decline(self, context, "the exported plan has no partition");
    if (index && index != first) return OK;
    instance *made = calloc(1, sizeof *made);
    if (!made) return decline(self, context, "there is no memory");
    made->primary = primary;
    made->users = 1;
    if (recognise_model(&made->run.nn, context)) {
        if (!index) status = decline(self, context, made->run.nn.error);
    } else if (index == first && runtime_open(&made->run, self->driver, self->cache_dir)) {
        status = decline(self, context, made->run.nn.error);
    } else if (index == first) {
        enlist(made);
        status = claim_nodes(self, context, made, &plan.subgraphs[index]);
    }
    release(made);
    return status;
}

/* TFLite calls this for each subgraph in turn, and may call it again for one whose inputs were resized. */
static int delegate_prepare(uintptr_t address, uintptr_t delegate_address) {
    TfLiteContext *context = (TfLiteContext *)address;
    delegate *self = (delegate *)delegate_address;
    const TfLiteContext *primary = NULL;
    uint32_t index = locate(context, &primary);
    instance *owner = use(primary);
    if (!owner) return start(self, context, index, primary);
    int status = plan.subgraphs[index].partition_count ? claim_nodes(self, context, owner, &plan.subgraphs[index]) : OK;
    release(owner);
    return status;
}

PUBLIC void tflite_plugin_destroy_delegate(TfLiteDelegate *base) {
    delegate *self = (delegate *)base;
    if (!self) return;
    free(self->driver);
    free(self->cache_dir);
    free(self);
}

/* NULL, or what is wrong with the option. */
static const char *set_option(delegate *self, const char *key, const char *value) {
    char **text = !strcmp(key, "driver") ? &self->driver : !strcmp(key, "cache_dir") ? &self->cache_dir : NULL;
    if (text) {
        free(*text);
        return (*text = strdup(value)) ? NULL : "there is no memory";
    }
    if (strcmp(key, "require_delegation")) return "the options are driver, cache_dir and require_delegation";
    self->is_required = !strcmp(value, "true") || !strcmp(value, "True") || !strcmp(value, "1");
    return self->is_required || !strcmp(value, "false") || !strcmp(value, "False") || !strcmp(value, "0") ? NULL : "it takes true or false";
}

PUBLIC TfLiteDelegate *tflite_plugin_create_delegate(const char *const *keys, const char *const *values, size_t count,
                                                     void (*report)(const char *)) {
    delegate *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    self->base.Prepare = delegate_prepare;
    self->base.flags = ALLOW_DYNAMIC_TENSORS;
    self->is_required = plan.options.require_delegation;
    for (size_t i = 0; i < count; i++) {
        const char *problem = set_option(self, keys[i], values[i]);
        char text[200];
        if (!problem) continue;
        snprintf(text, sizeof text, "the option %.80s can't be set: %s", keys[i], problem);
        (report ? report : warn)(text);
        tflite_plugin_destroy_delegate(&self->base);
        return NULL;
    }
    return &self->base;
}
