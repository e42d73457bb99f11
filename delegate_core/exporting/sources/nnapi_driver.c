/* The runtime's use of NNAPI. An option that the system is too old for is left out: it can't change a result. */
#include "runtime.h"

enum { LEVEL_1 = 27, LEVEL_2, LEVEL_3, LEVEL_4, LEVEL_5, LEVEL_7 = 1000007 };

static int64_t runtime_level(const nn_library *nn) {
    if (nn->_getRuntimeFeatureLevel) return nn->_getRuntimeFeatureLevel();
    return nn->Compilation_setPriority ? LEVEL_4 : nn->_getDeviceCount ? LEVEL_3
           : nn->Model_relaxComputationFloat32toFloat16 ? LEVEL_2 : LEVEL_1;
}

static int level_number(int64_t level) { return (int32_t)level > 1000000 ? (int)level - 1000000 : (int)level - LEVEL_1 + 1; }

static int check_level(runtime *run, const char *whose, int64_t level) {
    if (level >= plan.options.feature_level) return 0;
    return NN_FAIL(&run->nn, "the model was exported for feature level %d, and %s has %d; export it with --feature-level %d",
                   level_number(plan.options.feature_level), whose, level_number(level), level_number(level));
}

static int choose_accelerators(runtime *run) {
    nn_library *nn = &run->nn;
    uint32_t count = 0;
    NN_TRY(nn, _getDeviceCount, &count);
    for (uint32_t i = 0; i < count && run->device_count < MOST_DEVICES; i++) {
        const char *name = NULL;
        NN_TRY(nn, _getDevice, i, &run->devices[run->device_count]);
        NN_TRY(nn, Device_getName, run->devices[run->device_count], &name);
        run->device_count += plan.options.may_use_cpu || !name || strcmp(name, "nnapi-reference");
    }
    return run->device_count ? 0 : NN_FAIL(nn, "this system has no NNAPI accelerator");
}

int driver_open(runtime *run, const char *path) {
    nn_library *nn = &run->nn;
    NN_CHECK(nn_open(nn, path, NULL));
    run->level = runtime_level(nn);
    run->identity = hash_word(0, (uint64_t)run->level);
    NN_CHECK(check_level(run, "this system", run->level));
    if (run->level < LEVEL_3 && !plan.options.device_count) return 0; /* the system alone chooses */
    NN_CHECK(plan.options.device_count ? choose_named_devices(run) : choose_accelerators(run));
    run->device_level = LEVEL_1;
    for (uint32_t i = 0; i < run->device_count; i++) {
        const char *name = NULL, *version = NULL;
        int64_t level = 0;
        NN_TRY(nn, Device_getName, run->devices[i], &name);
        NN_TRY(nn, Device_getVersion, run->devices[i], &version);
        NN_TRY(nn, Device_getFeatureLevel, run->devices[i], &level);
        run->identity = hash_text(hash_text(run->identity, name), version);
        if (level > run->device_level) run->device_level = level;
    }
    if (run->device_level > run->level) run->device_level = run->level;
    return check_level(run, "the device", run->device_level);
}

int driver_allocate(runtime *run) { return arena_shared(run); }

/* As part of a file, the weights reach the driver with no copy. */
static nn_weights shared_weights(runtime *run) {
    nn_weights weights = {.bytes = plan_weights};
    int fd = plan.weights_size ? weights_file(&weights.start) : -1;
    if (fd >= 0 && !run->weights_memory &&
        NN_CALL(&run->nn, Memory_createFromFd, weights.start + plan.weights_size, PROT_READ, fd, 0, &run->weights_memory))
        run->weights_memory = NULL;
    weights.memory = run->weights_memory;
    return weights;
}

static int compile(runtime *run, const plan_step *step, compiled *made, const nn_weights *weights, const char *cache_dir) {
    nn_library *nn = &run->nn;
    const plan_options *options = &plan.options;
    uint8_t token[32];
    NN_CHECK(nn_build(nn, step->model, weights, &made->built));
    if (!run->device_count) NN_TRY(nn, Compilation_create, made->built->model, &made->compilation);
    else NN_TRY(nn, Compilation_createForDevices, made->built->model, run->devices, run->device_count, &made->compilation);
    if (options->preference >= 0) NN_TRY(nn, Compilation_setPreference, made->compilation, options->preference);
    if (options->priority >= 0 && run->level >= LEVEL_4) NN_TRY(nn, Compilation_setPriority, made->compilation, options->priority);
    if (options->compilation_timeout_ns && run->level >= LEVEL_4)
        NN_TRY(nn, Compilation_setTimeout, made->compilation, options->compilation_timeout_ns);
    if (cache_dir && run->level >= LEVEL_3) {
        cache_token(run, step, token);
        NN_TRY(nn, Compilation_setCaching, made->compilation, cache_dir, token);
    }
    return NN_CALL(nn, Compilation_finish, made->compilation);
}

int driver_compile(runtime *run, const plan_step *step, compiled *made, const char *cache_dir) {
    nn_weights weights = shared_weights(run);
    int burst = plan.options.burst;
    if (compile(run, step, made, &weights, cache_dir)) {
        /* The cache may be to blame, or the driver's process may be barred from the file. */
        free_compiled(run, made);
        weights.memory = NULL;
        NN_CHECK(compile(run, step, made, &weights, NULL));
    }
    if (burst < 0) burst = run->device_level >= LEVEL_5 && run->device_level <= LEVEL_7;
    return burst && run->level >= LEVEL_3 ? NN_CALL(&run->nn, Burst_create, made->compilation, &made->burst) : 0;
}

int driver_bind(runtime *run, const plan_step *step, compiled *made) {
    nn_library *nn = &run->nn;
    const plan_options *options = &plan.options;
    if (made->execution) nn->Execution_free(made->execution);
    made->execution = NULL;
    NN_TRY(nn, Execution_create, made->compilation, &made->execution);
    if (run->level >= LEVEL_5) {
        NN_TRY(nn, Execution_setReusable, made->execution, true);
        NN_TRY(nn, Execution_enableInputAndOutputPadding, made->execution, true);
    }
    if (options->execution_timeout_ns && run->level >= LEVEL_4)
        NN_TRY(nn, Execution_setTimeout, made->execution, options->execution_timeout_ns);
    if (options->loop_timeout_ns && run->level >= LEVEL_4)
        NN_TRY(nn, Execution_setLoopTimeout, made->execution, options->loop_timeout_ns);
    return set_buffers(run, step, made->execution, run->level >= LEVEL_5);
}

int driver_compute(runtime *run, const plan_step *step, compiled *made) {
    if (made->is_spent) NN_CHECK(driver_bind(run, step, made));
    made->is_spent = run->level < LEVEL_5;
    if (made->burst) return NN_CALL(&run->nn, Execution_burstCompute, made->execution, made->burst);
    return nn_compute(&run->nn, made->execution);
}
