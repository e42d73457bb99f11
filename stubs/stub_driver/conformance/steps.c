/* The steps that a finding's program is made of. Each does what its namesake in the Python checker does.
 * The printer puts the settings and the model runtime before this text. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#if THREADS
#include <pthread.h>
#endif

enum { ALIGNED, UNALIGNED, PAGE_END, PADDED, ROOMY, SHORT, MEMORY, FAR_MEMORY, MEMORIES, DEVICE };
enum { SYNCHRONOUS, ASYNCHRONOUS, FENCED };
enum { KEEP, CONFIRM, SAME, CLOSE };
enum { FILL = 0xA5, FAR = 1 << 16, COPIED = 128 };
/* A step's result when the driver need not offer what it asks for. */
enum { UNAVAILABLE = -2 };

typedef int routine(nn_library *nn);
typedef struct { size_t block, start, length; } span_t;
typedef struct { int place; size_t blocks, spans, inputs; const size_t *sizes; const span_t *span; } layout_t;
typedef struct { char *bytes, *before, *mapping; size_t size, mapped; void *memory, *on_device; } block_t;

/* `rules` has a letter for each output: e for elementwise, s for not all a step off one way, r for also rounded
 * without a lean, u for rows in any order, d for a distribution, and - for any contents.
 * `first` has the results of the first run. */
typedef struct { const nn_model *tables; const nn_tensor *inputs, *expected; const char *rules; char **first; } sample;

typedef struct { layout_t layout; span_t *span; block_t *block; sample *holds; } buffers_t;
typedef struct { nn_built *built; buffers_t weights; } model_t;
typedef struct { void *compilation, *restored_model, *network; model_t *model; } compilation_t;
typedef struct { void *burst; } burst_t;
typedef struct { void *execution, *event; compilation_t *compilation; buffers_t *buffers; } execution_t;

static char cache_folder[4096];

static inline void *zeroed(size_t count, size_t size) {
    void *bytes = calloc(count + 1, size);
    if (!bytes) abort();
    return bytes;
}

/* Buffers */

static inline char *address(const buffers_t *buffers, size_t at) {
    return buffers->block[buffers->span[at].block].bytes + buffers->span[at].start;
}

static inline int shared_descriptor(size_t size) {
    int (*create)(const char *, size_t), fd;
    void *android = dlopen("libandroid.so", RTLD_LAZY), *symbol = android ? dlsym(android, "ASharedMemory_create") : NULL;
    memcpy(&create, &symbol, sizeof symbol);
    if (symbol) return create("finding", size);
    fd = (int)syscall(SYS_memfd_create, "finding", 0);
    return fd < 0 || ftruncate(fd, (off_t)size) ? -1 : fd;
}

static inline int map_block(nn_library *nn, block_t *block, int place) {
    /* Neuron takes shared memory by pointer. */
    bool shared = place >= MEMORY && !NEURON;
    size_t page = (size_t)sysconf(_SC_PAGESIZE), pages = (block->size + page - 1) / page * page;
    size_t offset = shared && place == FAR_MEMORY ? FAR : 0;
    int fd = shared ? shared_descriptor(offset + block->size) : -1, code = 0;
    block->mapped = pages + (place == PAGE_END ? page : 0);
    block->bytes = block->mapping = mmap(NULL, block->mapped, PROT_READ | PROT_WRITE,
                                         shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, fd, (off_t)offset);
    if (block->mapping == MAP_FAILED) return NN_FAIL(nn, "no memory could be mapped");
    block->before = zeroed(block->size, 1);
    if (place == PAGE_END) {
        block->bytes += pages - block->size;
        mprotect(block->mapping + pages, page, PROT_NONE);
    }
    if (shared) {
        code = NN_CALL(nn, Memory_createFromFd, block->size, PROT_READ | PROT_WRITE, fd, offset, &block->memory);
        close(fd);
    }
    return code;
}

static inline int map_blocks(nn_library *nn, buffers_t *buffers, const layout_t *layout) {
    buffers->layout = *layout;
    buffers->span = memcpy(zeroed(layout->spans, sizeof(span_t)), layout->span, layout->spans * sizeof(span_t));
    buffers->block = zeroed(layout->blocks, sizeof(block_t));
    for (size_t i = 0; i < layout->blocks; i++) {
        buffers->block[i].size = layout->sizes[i];
        NN_CHECK(map_block(nn, &buffers->block[i], layout->place));
        memset(buffers->block[i].bytes, FILL, layout->sizes[i]);
    }
    return 0;
}

static inline void remember(buffers_t *buffers) {
    for (block_t *block = buffers->block; block < buffers->block + buffers->layout.blocks; block++)
        memcpy(block->before, block->bytes, block->size);
}

static inline int check_guards(nn_library *nn, buffers_t *buffers) {
    for (size_t i = buffers->layout.inputs; i < buffers->layout.spans; i++) {
        block_t *block = &buffers->block[buffers->span[i].block];
        if (block->on_device) NN_TRY(nn, Memory_copy, block->on_device, block->memory);
        memcpy(block->before + buffers->span[i].start, address(buffers, i), buffers->span[i].length);
    }
    for (block_t *block = buffers->block; block < buffers->block + buffers->layout.blocks; block++)
        if (memcmp(block->before, block->bytes, block->size)) return NN_FAIL(nn, "it changed bytes outside the outputs");
    return 0;
}

static inline int put(nn_library *nn, buffers_t *buffers, sample *data, int fill) {
    buffers->holds = data;
    for (size_t i = 0; i < buffers->layout.blocks; i++) memset(buffers->block[i].bytes, fill, buffers->block[i].size);
    for (size_t i = 0; i < buffers->layout.inputs; i++) {
        block_t *block = &buffers->block[buffers->span[i].block];
        if (data->inputs[i].data) memcpy(address(buffers, i), data->inputs[i].data, data->inputs[i].length);
        if (block->on_device) NN_TRY(nn, Memory_copy, block->memory, block->on_device);
    }
    remember(buffers);
    return 0;
}

static inline int device_memory(nn_library *nn, void *compilation, bool is_input, size_t index, void **memory) {
    void *description = NULL;
    NN_TRY(nn, MemoryDesc_create, &description);
    if (is_input) NN_TRY(nn, MemoryDesc_addInputRole, description, compilation, (uint32_t)index, 1);
    else NN_TRY(nn, MemoryDesc_addOutputRole, description, compilation, (uint32_t)index, 1);
    NN_TRY(nn, MemoryDesc_finish, description);
    NN_TRY(nn, Memory_createFromDesc, description, memory);
    nn->MemoryDesc_free(description);
    return 0;
}

static inline int allocate(nn_library *nn, buffers_t *buffers, sample *data, const layout_t *layout, int fill,
                           compilation_t *user) {
    NN_CHECK(map_blocks(nn, buffers, layout));
    for (size_t i = 0; user && i < layout->spans; i++) {
        bool is_input = i < layout->inputs;
        if (device_memory(nn, user->compilation, is_input, is_input ? i : i - layout->inputs, &buffers->block[i].on_device))
            return UNAVAILABLE;
    }
    return put(nn, buffers, data, fill);
}

static inline int free_buffers(nn_library *nn, buffers_t *buffers) {
    for (size_t i = 0; i < buffers->layout.blocks; i++) {
        block_t *block = &buffers->block[i];
        if (block->on_device) nn->Memory_free(block->on_device);
        if (block->memory) nn->Memory_free(block->memory);
        munmap(block->mapping, block->mapped);
        free(block->before);
    }
    free(buffers->block);
    free(buffers->span);
    memset(buffers, 0, sizeof *buffers);
    return 0;
}

/* Models and compilations */

static inline int supports(nn_library *nn, void *model, uint32_t operations) {
    bool answers[operations + 1];
    if (nn->device) NN_TRY(nn, Model_getSupportedOperationsForDevices, model, &nn->device, 1, answers);
    else return 0;
    strcpy(nn->error, "the device does not support the model");
    return memchr(answers, false, operations) ? UNAVAILABLE : 0;
}

/* Large constants lie as `weights` says, if it is given. With `scratch`, small ones are overwritten at once. */
static inline int build(nn_library *nn, model_t *model, const nn_model *tables, const layout_t *weights, bool scratch,
                        bool optional) {
    size_t placed = 0;
    alarm(TIMEOUT);
    model->built = zeroed(1, sizeof(nn_built));
    if (weights) NN_CHECK(map_blocks(nn, &model->weights, weights));
    NN_TRY(nn, Model_create, &model->built->model);
    for (uint32_t i = 0; i < tables->operand_count; i++) {
        static volatile uint64_t small[COPIED / 8];
        nn_operand operand = tables->operands[i];
        nn_weights lent = {.bytes = NULL};
        float scales[operand.channels.count + 1];
        if (operand.source == NN_INLINE && operand.length > COPIED && weights && placed < weights->spans) {
            const span_t *span = &weights->span[placed];
            lent = (nn_weights){.bytes = model->weights.block[span->block].bytes,
                                .memory = model->weights.block[span->block].memory};
            memcpy(address(&model->weights, placed++), operand.value, operand.length);
            operand.source = NN_WEIGHTS;
            operand.offset = span->start;
        } else if (operand.source == NN_INLINE && operand.length && operand.length <= COPIED && scratch) {
            operand.value = memcpy((void *)small, operand.value, operand.length);
        }
        if (scratch && operand.channels.scales)
            operand.channels.scales = memcpy(scales, operand.channels.scales, operand.channels.count * sizeof(float));
        NN_CHECK(nn_add_operand(nn, model->built, (int32_t)i, &operand, &lent));
        if (scratch) memset((void *)small, 1, COPIED);
    }
    if (weights) remember(&model->weights);
    for (uint32_t i = 0; i < tables->operation_count; i++)
        NN_CHECK(nn_add_operation(nn, model->built->model, &tables->operations[i]));
    NN_CHECK(nn_finish(nn, model->built->model, tables));
    return optional ? supports(nn, model->built->model, tables->operation_count) : 0;
}

static inline int free_model(nn_library *nn, model_t *model) {
    nn_free(nn, model->built);
    return free_buffers(nn, &model->weights);
}

static inline int compile(nn_library *nn, compilation_t *made, model_t *model, int preference, int priority,
                          const void *token, bool restored) {
    alarm(TIMEOUT);
    *made = (compilation_t){.model = model};
    NN_CHECK(nn_compilation(nn, model->built->model, &made->compilation));
    if (preference >= 0) NN_TRY(nn, Compilation_setPreference, made->compilation, preference);
    if (priority >= 0) NN_TRY(nn, Compilation_setPriority, made->compilation, priority);
    if (token) NN_TRY(nn, Compilation_setCaching, made->compilation, cache_folder, token);
    NN_TRY(nn, Compilation_finish, made->compilation);
#if NEURON
    if (restored) {
        size_t size = 0;
        NN_TRY(nn, Compilation_getCompiledNetworkSize, made->compilation, &size);
        NN_TRY(nn, Compilation_storeCompiledNetwork, made->compilation, made->network = zeroed(size, 1), size);
        nn->Compilation_free(made->compilation);
        NN_TRY(nn, Model_restoreFromCompiledNetwork, &made->restored_model, &made->compilation, made->network, size);
    }
#endif
    return (void)restored, 0;
}

static inline int free_compilation(nn_library *nn, compilation_t *made) {
    nn->Compilation_free(made->compilation);
    if (made->restored_model) nn->Model_free(made->restored_model);
    free(made->network);
    return 0;
}

static inline int open_burst(nn_library *nn, burst_t *made, compilation_t *of) {
    static bool has_made_one;
    int code = NN_CALL(nn, Burst_create, of->compilation, &made->burst);
    has_made_one |= !code;
    return has_made_one ? code : UNAVAILABLE;
}

static inline int free_burst(nn_library *nn, burst_t *made) { return nn->Burst_free(made->burst), 0; }

/* Executions */

static inline int lend(nn_library *nn, void *execution, const buffers_t *buffers, bool backwards) {
    const nn_model *tables = buffers->holds->tables;
    size_t count = buffers->layout.spans, inputs = buffers->layout.inputs;
    if (buffers->layout.place == PADDED) NN_TRY(nn, Execution_enableInputAndOutputPadding, execution, true);
    for (size_t done = 0; done < count; done++) {
        size_t at = backwards ? count - 1 - done : done;
        const block_t *block = &buffers->block[buffers->span[at].block];
        void *memory = block->on_device ? block->on_device : block->memory;
        size_t start = buffers->span[at].start, length = block->on_device ? 0 : buffers->span[at].length;
        int32_t index = (int32_t)(at < inputs ? at : at - inputs);
        if (at < inputs) {
            const nn_tensor *input = &buffers->holds->inputs[at];
            nn_type room;
            const nn_type *type = nn_input_type(&tables->operands[tables->inputs.items[at]], input, &room);
            if (memory && input->data) NN_TRY(nn, Execution_setInputFromMemory, execution, index, type, memory, start, length);
            else NN_TRY(nn, Execution_setInput, execution, index, type, input->data ? address(buffers, at) : NULL, length);
        } else if (memory) {
            NN_TRY(nn, Execution_setOutputFromMemory, execution, index, NULL, memory, start, length);
        } else {
            NN_TRY(nn, Execution_setOutput, execution, index, NULL, address(buffers, at), length);
        }
    }
    return 0;
}

static inline int bind_buffers(nn_library *nn, execution_t *run, compilation_t *of, buffers_t *buffers, bool reusable,
                               bool timed, bool backwards) {
    *run = (execution_t){.compilation = of, .buffers = buffers};
    NN_TRY(nn, Execution_create, of->compilation, &run->execution);
    if (reusable && nn->Execution_setReusable) NN_TRY(nn, Execution_setReusable, run->execution, true);
    if (timed) NN_TRY(nn, Execution_setMeasureTiming, run->execution, true);
    return lend(nn, run->execution, buffers, backwards);
}

#if THREADS
static pthread_barrier_t *meeting;
#endif

static inline int start(nn_library *nn, execution_t *run, int mode, burst_t *burst, execution_t *after) {
    int code;
    alarm(TIMEOUT);
#if THREADS
    if (meeting) pthread_barrier_wait(meeting);
#endif
    if (mode == ASYNCHRONOUS) return NN_CALL(nn, Execution_startCompute, run->execution, &run->event);
    if (mode == FENCED)
        return NN_CALL(nn, Execution_startComputeWithDependencies, run->execution, after ? &after->event : NULL,
                       after != NULL, 0, &run->event);
    code = burst ? NN_CALL(nn, Execution_burstCompute, run->execution, burst->burst) : nn_compute(nn, run->execution);
    if (run->buffers->layout.place != SHORT) return code;
    return code == 8 ? 0 : NN_FAIL(nn, "outputs that are too short gave code %d, not OUTPUT_INSUFFICIENT_SIZE", code);
}

static inline int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* For results whose order is open: their sorted values must agree, or for samples each class's share. */
static inline int compare_sorted(nn_library *nn, uint32_t output, const void *actual, const nn_tensor *expected, bool shares) {
    size_t count = expected->length / (size_t)expected->item, wrong = 0;
    double *got = zeroed(2 * count, sizeof(double)), *wanted = got + count;
    for (size_t i = 0; i < count; i++) got[i] = nn_element(expected, actual, i), wanted[i] = nn_element(expected, expected->data, i);
    qsort(got, count, sizeof *got, by_value);
    qsort(wanted, count, sizeof *got, by_value);
    for (size_t i = 0, slack = shares ? (size_t)(SAMPLING * (double)count) : 0; i < count; i++) {
        double low = wanted[i < slack ? 0 : i - slack], high = wanted[i + slack < count ? i + slack : count - 1];
        double allowed = expected->atol + expected->rtol * fabs(wanted[i]);
        wrong += !((i < slack || got[i] >= low - allowed) && (i + slack >= count || got[i] <= high + allowed));
    }
    free(got);
    return wrong ? NN_FAIL(nn, "output %u: its values differ, in whatever order", (unsigned)output) : 0;
}

/* Quantised results may be a step off, but not all in one direction, on either side of zero. */
static inline int check_lean(nn_library *nn, uint32_t output, const void *actual, const nn_tensor *expected, int zero,
                             bool rounds) {
    size_t count = expected->length / (size_t)expected->item;
    double low = INFINITY, high = -INFINITY, sums[3] = {0}, counts[3] = {0};
    for (size_t i = 0; i < count; i++) {
        low = fmin(low, nn_element(expected, expected->data, i));
        high = fmax(high, nn_element(expected, expected->data, i));
    }
    for (size_t i = 0; i < count; i++) {
        double wanted = nn_element(expected, expected->data, i), error = nn_element(expected, actual, i) - wanted;
        if (wanted == low || wanted == high) continue;
        sums[2] += error, counts[2]++;
        if (rounds && wanted != zero) sums[wanted > zero] += error, counts[wanted > zero]++;
    }
    for (int side = 0; side < 3; side++)
        if (side == 2 ? counts[2] >= 16 && fabs(sums[2]) == counts[2]
                      : counts[side] >= LEAN_VALUES && fabs(sums[side]) > MOST_LEAN * counts[side])
            return NN_FAIL(nn, "output %u is off by %+.2f steps on average", (unsigned)output, sums[side] / counts[side]);
    return 0;
}

static inline int check_shape(nn_library *nn, void *execution, uint32_t output, const nn_operand *declared, nn_list shape) {
    uint32_t rank = 0, sizes[shape.count + 1];
    bool open = declared->shape.count != shape.count;
    for (uint32_t i = 0; i < declared->shape.count; i++) open |= !declared->shape.items[i];
    if (!open || !nn->Execution_getOutputOperandRank) return 0;
    NN_TRY(nn, Execution_getOutputOperandRank, execution, (int32_t)output, &rank);
    if (rank == shape.count) NN_TRY(nn, Execution_getOutputOperandDimensions, execution, (int32_t)output, sizes);
    if (rank == shape.count && !memcmp(sizes, shape.items, rank * sizeof *sizes)) return 0;
    return NN_FAIL(nn, "output %u has the wrong shape", (unsigned)output);
}

static inline int check_results(nn_library *nn, void *execution, buffers_t *buffers, int check) {
    sample *data = buffers->holds;
    uint32_t outputs = data->tables->outputs.count;
    char **first = data->first, **kept = !first && check != CLOSE ? zeroed(outputs, sizeof(char *)) : NULL;
    for (uint32_t i = 0; i < outputs; i++) {
        const nn_tensor *expected = &data->expected[i];
        const nn_operand *declared = &data->tables->operands[data->tables->outputs.items[i]];
        const char *actual = address(buffers, buffers->layout.inputs + i), rule = data->rules[i];
        if (rule == '-') continue;
        NN_CHECK(check_shape(nn, execution, i, declared, expected->shape));
        if (expected->atol >= 0 && (rule == 'u' || rule == 'd')) NN_CHECK(compare_sorted(nn, i, actual, expected, rule == 'd'));
        else NN_CHECK(nn_compare(nn, i, actual, expected));
        if (expected->atol >= 0 && (rule == 'r' || rule == 's'))
            NN_CHECK(check_lean(nn, i, actual, expected, declared->zero_point, rule == 'r'));
        if (first && check != CLOSE && memcmp(first[i], actual, expected->length))
            return NN_FAIL(nn, "output %u differs from an earlier run's", (unsigned)i);
        if (kept) kept[i] = memcpy(zeroed(expected->length, 1), actual, expected->length);
    }
    if (kept) data->first = kept;
    return 0;
}

static inline int finish(nn_library *nn, execution_t *run, int check) {
    if (run->event) {
        NN_TRY(nn, Event_wait, run->event);
        nn->Event_free(run->event);
        run->event = NULL;
    }
    NN_CHECK(check_guards(nn, run->buffers));
    NN_CHECK(check_guards(nn, &run->compilation->model->weights));
    return run->buffers->layout.place == SHORT ? 0 : check_results(nn, run->execution, run->buffers, check);
}

static inline int free_execution(nn_library *nn, execution_t *run) { return nn->Execution_free(run->execution), 0; }

/* An invalid model may be refused by any call. */
static inline int run_once(nn_library *nn, const nn_model *tables, const nn_tensor *inputs) {
    model_t model = {0};
    compilation_t compilation;
    void *execution = NULL;
    NN_CHECK(build(nn, &model, tables, NULL, false, true));
    NN_CHECK(compile(nn, &compilation, &model, -1, -1, NULL, false));
    NN_TRY(nn, Execution_create, compilation.compilation, &execution);
    for (uint32_t i = 0; i < tables->inputs.count; i++)
        NN_TRY(nn, Execution_setInput, execution, (int32_t)i, NULL, inputs[i].data, inputs[i].length);
    for (uint32_t i = 0; i < tables->outputs.count; i++) {
        static const unsigned char item_sizes[] = {4, 4, 4, 4, 4, 1, 1, 2, 2, 1, 2, 1, 2, 1, 1}; /* by operand type */
        const nn_operand *output = &tables->operands[tables->outputs.items[i]];
        size_t length = (size_t)output->code < sizeof item_sizes ? item_sizes[output->code] : 1;
        for (uint32_t axis = 0; axis < output->shape.count; axis++) length *= output->shape.items[axis];
        length = length ? length : FAR;
        NN_TRY(nn, Execution_setOutput, execution, (int32_t)i, NULL, zeroed(length, 1), length);
    }
    return nn_compute(nn, execution);
}

static inline int expect_rejection(nn_library *nn, const nn_model *tables, const nn_tensor *inputs) {
    return run_once(nn, tables, inputs) ? 0 : NN_FAIL(nn, "it built, compiled and ran an invalid model");
}

/* Repeating, threads and leaks */

static inline int repeat(nn_library *nn, int times, routine *round) {
    while (times--) NN_CHECK(round(nn));
    return 0;
}

static inline int try(nn_library *nn, const char *name, routine *trial) {
    int code = (printf("with %s\n", name), fflush(stdout), trial(nn));
    return code == UNAVAILABLE ? 0 : code;
}

#if THREADS
typedef struct { nn_library nn; routine *steps; execution_t *run; sample *data; int signal; pthread_t thread; } worker_t;

static inline void *work(void *argument) {
    worker_t *worker = argument;
    int code = worker->steps(&worker->nn);
    if (code) printf("FAILED: %s\n", worker->nn.error), fflush(stdout), _exit(code == UNAVAILABLE ? 66 : 65);
    return NULL;
}

static inline int together(nn_library *nn, int count, routine *const *threads) {
    worker_t workers[count];
    pthread_barrier_t barrier;
    pthread_barrier_init(meeting = &barrier, NULL, (unsigned)count);
    for (int i = 0; i < count; i++) {
        workers[i] = (worker_t){.nn = *nn, .steps = threads[i]};
        pthread_create(&workers[i].thread, NULL, work, &workers[i]);
    }
    for (int i = 0; i < count; i++) pthread_join(workers[i].thread, NULL);
    meeting = NULL;
    return pthread_barrier_destroy(&barrier);
}

static inline void *write_late(void *argument) {
    worker_t *worker = argument;
    usleep((useconds_t)(LATE_SECONDS * 1e6));
    put(&worker->nn, worker->run->buffers, worker->data, FILL);
    return write(worker->signal, "1", 1) == 1 ? NULL : argument;
}

/* A pipe stands in for the fence. A driver may refuse it, but must not compute before it is ready. */
static inline int start_late(nn_library *nn, execution_t *run, sample *data) {
    worker_t worker = {.nn = *nn, .run = run, .data = data};
    execution_t fence = {0};
    int ends[2], code;
    if (pipe(ends) || NN_CALL(nn, Event_createFromSyncFenceFd, ends[0], &fence.event)) return UNAVAILABLE;
    worker.signal = ends[1];
    pthread_create(&worker.thread, NULL, write_late, &worker);
    code = start(nn, run, FENCED, NULL, &fence) || NN_CALL(nn, Event_wait, run->event);
    pthread_join(worker.thread, NULL);
    return code ? UNAVAILABLE : 0;
}
#endif

static inline double entries(const char *path) {
    double count = 0;
    DIR *folder = opendir(path);
    while (folder && readdir(folder)) count++;
    if (folder) closedir(folder);
    return count;
}

/* The descriptors, threads, bytes of heap and bytes of address space that this process holds. */
static inline void measure(double *held) {
    struct counts { size_t fields[10]; } (*mallinfo)(void), heap = {{0}};
#ifdef __ANDROID__
    void *symbol = dlsym(RTLD_DEFAULT, "mallinfo");
#else
    void *symbol = dlsym(RTLD_DEFAULT, "mallinfo2");
#endif
    FILE *sizes = fopen("/proc/self/statm", "r");
    if (!sizes || fscanf(sizes, "%lf", &held[3]) != 1) held[3] = 0;
    if (sizes) fclose(sizes);
    memcpy(&mallinfo, &symbol, sizeof symbol);
    if (symbol) heap = mallinfo();
    held[0] = entries("/proc/self/fd");
    held[1] = entries("/proc/self/task");
    held[2] = (double)(heap.fields[4] + heap.fields[7]);
    held[3] *= (double)sysconf(_SC_PAGESIZE);
}

/* A leak goes on through every window of rounds. A pool, a log or a cache fills up and stops. */
static inline int watch(nn_library *nn, routine *round) {
    static const struct { const char *name; double rate, total; } leaks[] = {LEAKS};
    static const int windows[] = {WINDOWS, 0};
    double before[4], after[4];
    unsigned suspects = 15;
    NN_CHECK(repeat(nn, WARM_UP, round));
    measure(before);
    for (int window = 0; windows[window] && suspects; window++) {
        NN_CHECK(repeat(nn, windows[window], round));
        measure(after);
        for (int i = 0; i < 4; i++) {
            double gain = after[i] - before[i];
            before[i] = after[i];
            if (gain < leaks[i].rate * windows[window]) suspects &= ~(1u << i);
            if (suspects >> i & 1 && (!windows[window + 1] || (window > 1 && gain >= leaks[i].total)))
                return NN_FAIL(nn, "the process gains %g %s in each round", gain / windows[window], leaks[i].name);
        }
    }
    return 0;
}

/* The driver runs in a child, so that a crash or a hang gives the status 1 too. */

static routine reproduce;

static inline int child(const char *library, const char *device) {
    static nn_library nn;
    int code;
    alarm(TIMEOUT + 60);
    if (nn_open(&nn, library, device)) return printf("%s\n", nn.error), 2;
    code = reproduce(&nn);
    printf("%s%s\n", code && code != UNAVAILABLE ? "FAILED: " : "", code ? nn.error : "passed");
    return code == UNAVAILABLE ? 2 : code != 0;
}

int main(int count, char **arguments) {
    const char *temporary = getenv("TMPDIR");
    struct dirent *entry;
    DIR *cache;
    int status = 0;
    snprintf(cache_folder, sizeof cache_folder, "%s/finding-XXXXXX", temporary ? temporary : ".");
    if (!mkdtemp(cache_folder)) return perror(cache_folder), 2;
    if (!fork()) {
        status = child(count > 1 ? arguments[1] : NULL, count > 2 ? arguments[2] : DEVICE_NAME);
        fflush(stdout);
        _exit(64 + status); /* unlike any status of a driver that calls exit */
    }
    wait(&status);
    for (cache = opendir(cache_folder); cache && (entry = readdir(cache));) unlinkat(dirfd(cache), entry->d_name, 0);
    rmdir(cache_folder);
    if (WIFEXITED(status) && WEXITSTATUS(status) >= 64 && WEXITSTATUS(status) <= 66) return WEXITSTATUS(status) - 64;
    if (WIFEXITED(status)) printf("FAILED: the process exited with status %d\n", WEXITSTATUS(status));
    else printf("FAILED: %s\n", WTERMSIG(status) == SIGALRM ? "a call hung" : strsignal(WTERMSIG(status)));
    return 1;
}
