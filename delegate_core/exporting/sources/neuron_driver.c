/* The runtime's use of Neuron, which stores compiled networks in place of a cache of its own. */
#include "runtime.h"

/* A file of the cache is this, and then the network. A stale or damaged one is a miss. */
typedef struct { uint64_t format, hash; } cache_header;
enum { CACHE_FORMAT = 1, PATH_ROOM = 4096 };

static bool has_service(void) {
    void *helper = dlopen("libneuron_sys_util.mtk.so", RTLD_LAZY);
    int (*get)(int32_t *);
    int32_t magic = 0;
    return FIND(helper, "NeuronService_getNeuroPilotMagicNumber", get) && !get(&magic) && magic >= NEURON_FIRST_WITH_SERVICE;
}

/* On a machine without the Neuron service, its adapters are the last resort. */
static int open_system_library(nn_library *nn) {
    static const char *const direct[] = {NEURON_DIRECT_ADAPTERS};
    size_t count = has_service() ? 0 : sizeof direct / sizeof *direct;
    for (size_t i = 0; i < count; i++)
        if (!nn_open(nn, direct[i], NULL)) return 0;
    return nn_open(nn, NULL, NULL);
}

int driver_open(runtime *run, const char *path) {
    nn_library *nn = &run->nn;
    uint8_t version[3] = {0};
    uint32_t count = 0;
    NN_CHECK(path ? nn_open(nn, path, NULL) : open_system_library(nn));
    NN_TRY(nn, _getVersion, version);
    run->identity = hash_bytes(0, version, sizeof version);
    if (nn->_getDeviceCount && nn->Device_getDescription) NN_TRY(nn, _getDeviceCount, &count);
    for (uint32_t i = 0; i < count; i++) {
        void *device = NULL;
        const char *description = NULL;
        NN_TRY(nn, _getDevice, i, &device);
        NN_TRY(nn, Device_getDescription, device, &description);
        run->identity = hash_text(run->identity, description);
    }
    return choose_named_devices(run);
}

int driver_allocate(runtime *run) {
    return plan.options.device_memory ? arena_on_device(run, plan.options.cacheable) : arena_private(run);
}

static int compile(runtime *run, const plan_step *step, compiled *made) {
    nn_library *nn = &run->nn;
    const plan_options *options = &plan.options;
    const char *flags = options->compile_options;
    nn_weights weights = {.bytes = plan_weights};
    NN_CHECK(nn_build(nn, step->model, &weights, &made->built));
    if (run->device_count) {
        NN_TRY(nn, Compilation_createForDevices, made->built->model, run->devices, run->device_count, &made->compilation);
    } else if (flags && !nn->Compilation_setOptimizationString) { /* a compiler for hosts takes them at creation */
        NN_TRY(nn, Compilation_createWithOptions, made->built->model, &made->compilation, flags);
        flags = NULL;
    } else {
        NN_TRY(nn, Compilation_create, made->built->model, &made->compilation);
    }
    if (flags) NN_TRY(nn, Compilation_setOptimizationString, made->compilation, flags);
    if (options->optimization_hint) NN_TRY(nn, Compilation_setOptimizationHint, made->compilation, options->optimization_hint);
    if (options->preference >= 0) NN_TRY(nn, Compilation_setPreference, made->compilation, options->preference);
    if (options->priority >= 0) NN_TRY(nn, Compilation_setPriority, made->compilation, options->priority);
    return NN_CALL(nn, Compilation_finish, made->compilation);
}

static bool restore(runtime *run, compiled *made, const char *path, uint64_t key) {
    FILE *file = fopen(path, "rbe");
    cache_header header;
    long size = file && !fseek(file, 0, SEEK_END) ? ftell(file) - (long)sizeof header : 0;
    bool is_restored = size > 0 && !fseek(file, 0, SEEK_SET) && fread(&header, sizeof header, 1, file) &&
                       (made->stored = malloc((size_t)size)) && fread(made->stored, (size_t)size, 1, file) &&
                       header.format == CACHE_FORMAT && header.hash == hash_bytes(key, made->stored, (size_t)size) &&
                       (made->built = calloc(1, sizeof *made->built)) &&
                       !NN_CALL(&run->nn, Model_restoreFromCompiledNetwork, &made->built->model, &made->compilation,
                                made->stored, (size_t)size);
    if (file) fclose(file);
    if (!is_restored) free_compiled(run, made);
    return is_restored;
}

/* Readers see a whole file or none. */
static void write_file(const char *path, const cache_header *header, const void *network, size_t size) {
    char temporary[PATH_ROOM + 8];
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    int fd = mkstemp(temporary);
    if (fd < 0) return;
    FILE *file = fdopen(fd, "wb");
    bool is_written = file && fwrite(header, sizeof *header, 1, file) && fwrite(network, size, 1, file);
    if ((file ? fclose(file) : close(fd)) || !is_written || rename(temporary, path)) unlink(temporary);
}

static void store(runtime *run, compiled *made, const char *path, uint64_t key) {
    size_t size = 0;
    void *network = NN_CALL(&run->nn, Compilation_getCompiledNetworkSize, made->compilation, &size) ? NULL : malloc(size);
    if (network && !NN_CALL(&run->nn, Compilation_storeCompiledNetwork, made->compilation, network, size))
        write_file(path, &(cache_header){CACHE_FORMAT, hash_bytes(key, network, size)}, network, size);
    free(network);
}

int driver_compile(runtime *run, const plan_step *step, compiled *made, const char *cache_dir) {
    char path[PATH_ROOM];
    uint8_t token[32];
    unsigned long long words[4];
    cache_token(run, step, token);
    memcpy(words, token, sizeof words);
    if (!cache_dir || snprintf(path, sizeof path, "%s/%016llx%016llx.network", cache_dir, words[0], words[1]) >= PATH_ROOM)
        return compile(run, step, made);
    if (restore(run, made, path, words[2])) return 0;
    NN_CHECK(compile(run, step, made));
    store(run, made, path, words[2]);
    return 0;
}

int driver_bind(runtime *run, const plan_step *step, compiled *made) {
    nn_library *nn = &run->nn;
    NN_TRY(nn, Execution_create, made->compilation, &made->execution);
    NN_CHECK(set_buffers(run, step, made->execution, run->arena.memory != NULL));
    if (plan.options.deadline_ms) NN_TRY(nn, Execution_setDeadline, made->execution, plan.options.deadline_ms);
    if (plan.options.abort_time_ms) NN_TRY(nn, Execution_setAbortTime, made->execution, plan.options.abort_time_ms);
    return 0;
}

/* Neuron's known clients set buffers that go by pointer again before each computation. */
int driver_compute(runtime *run, const plan_step *step, compiled *made) {
    if (!run->arena.memory) NN_CHECK(set_buffers(run, step, made->execution, false));
    return nn_compute(&run->nn, made->execution);
}
