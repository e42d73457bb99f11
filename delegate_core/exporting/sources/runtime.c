/* Compiles the plan's models, and carries out its steps. */
#include "runtime.h"

int choose_named_devices(runtime *run) {
    if (plan.options.device_count > MOST_DEVICES) return NN_FAIL(&run->nn, "too many devices are named");
    for (uint32_t i = 0; i < plan.options.device_count; i++) {
        NN_CHECK(nn_choose_device(&run->nn, plan.options.devices[i]));
        run->devices[run->device_count++] = run->nn.device;
    }
    return 0;
}

int set_buffers(runtime *run, const plan_step *step, void *execution, bool padded) {
    nn_library *nn = &run->nn;
    void *memory = run->arena.memory;
    for (uint32_t i = 0; i < step->inputs.count + step->outputs.count; i++) {
        bool is_input = i < step->inputs.count;
        int32_t index = (int32_t)(is_input ? i : i - step->inputs.count);
        const plan_buffer *buffer = &plan.buffers[(is_input ? step->inputs : step->outputs).items[index]];
        size_t size = buffer->size + (padded ? -buffer->size % PLAN_ALIGNMENT : 0);
        if (memory && is_input) NN_TRY(nn, Execution_setInputFromMemory, execution, index, NULL, memory, buffer->offset, size);
        else if (memory) NN_TRY(nn, Execution_setOutputFromMemory, execution, index, NULL, memory, buffer->offset, size);
        else if (is_input) NN_TRY(nn, Execution_setInput, execution, index, NULL, run->arena.bytes + buffer->offset, size);
        else NN_TRY(nn, Execution_setOutput, execution, index, NULL, run->arena.bytes + buffer->offset, size);
    }
    return 0;
}

void cache_token(const runtime *run, const plan_step *step, uint8_t token[32]) {
    for (int i = 0; i < 32; i++) token[i] = step->token[i] ^ (uint8_t)(run->identity >> 8 * (i % 8));
}

void free_compiled(runtime *run, compiled *made) {
    if (made->execution) run->nn.Execution_free(made->execution);
    if (made->burst) run->nn.Burst_free(made->burst);
    if (made->compilation) run->nn.Compilation_free(made->compilation);
    nn_free(&run->nn, made->built);
    free(made->stored);
    memset(made, 0, sizeof *made);
}

/* A cache that can't be made only costs time. */
static void make_folders(const char *path) {
    char *copy = strdup(path);
    for (char *slash = copy; slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(copy, 0700);
    }
    free(copy);
    mkdir(path, 0700);
}

int runtime_open(runtime *run, const char *driver, const char *cache_dir) {
    memset(run, 0, sizeof *run);
    if (!weights_are_intact()) return NN_FAIL(&run->nn, "this was built with a weights.bin other than the exported one");
    if (!cache_dir) cache_dir = plan.options.cache_dir;
    if (cache_dir && !*cache_dir) cache_dir = NULL;
    NN_CHECK(driver_open(run, driver));
    NN_CHECK(driver_allocate(run));
    if (cache_dir) make_folders(cache_dir);
    if (!(run->steps = calloc(plan.step_count + 1, sizeof *run->steps))) return NN_FAIL(&run->nn, "out of memory");
    for (uint32_t i = 0; i < plan.step_count; i++) {
        const plan_step *step = &plan.steps[i];
        if (step->action != STEP_EXECUTE) continue;
        if (driver_compile(run, step, &run->steps[i], cache_dir) || driver_bind(run, step, &run->steps[i])) {
            char cause[sizeof run->nn.error];
            memcpy(cause, run->nn.error, sizeof cause);
            return NN_FAIL(&run->nn, "the device refuses the model: %.280s", cause);
        }
    }
    runtime_reset(run);
    return 0;
}

int runtime_invoke(runtime *run, const plan_partition *partition) {
    for (uint32_t i = partition->first_step; i < partition->first_step + partition->step_count; i++) {
        const plan_step *step = &plan.steps[i];
        NN_CHECK(step->action == STEP_EXECUTE ? driver_compute(run, step, &run->steps[i]) : convert(run, step));
    }
    return 0;
}

void runtime_reset(runtime *run) {
    for (uint32_t i = 0; i < plan.buffer_count; i++) {
        const plan_buffer *buffer = &plan.buffers[i];
        if (buffer->start == STARTS_FILLED) memset(runtime_buffer(run, i), (int)buffer->first, buffer->size);
        if (buffer->start == STARTS_COPIED) memcpy(runtime_buffer(run, i), plan_weights + buffer->first, buffer->size);
    }
}

void runtime_close(runtime *run) {
    for (uint32_t i = 0; run->steps && i < plan.step_count; i++) free_compiled(run, &run->steps[i]);
    free(run->steps);
    if (run->weights_memory) run->nn.Memory_free(run->weights_memory);
    arena_free(run);
}
