/* Runs the model on files of raw bytes, and times it. It is also an example of model.h. */
#include "system.h"
#include "model.h"

static const char usage[] =
    "usage: main [--input FILE]... [--output FILE]... [--steps N] [--runs N]\n"
    "            [--signature NAME] [--driver PATH] [--cache-dir FOLDER]\n\n"
    "Give a file for each input in order, or none for zeros. The same goes for the outputs, which are written.\n"
    "--steps  how many successive invocations each file holds; default: 1\n"
    "--runs   how many more invocations to time; default: 10\n";

enum { FINE, FAILED, BAD_INPUT };

/* The files of the inputs or of the outputs, and their contents for all the steps. */
typedef struct { size_t count; const char **paths; char **contents; } files;

typedef struct {
    model_options options;
    const char *signature;
    long steps, runs;
    files inputs, outputs;
} request;

#define COMPLAIN(status, ...) (dprintf(2, "error: " __VA_ARGS__), dprintf(2, "\n"), status)

static double now_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static bool read_number(const char *text, long least, long *number) {
    char *end;
    *number = strtol(text, &end, 10);
    return end != text && !*end && *number >= least && *number <= 100000000;
}

static bool parse(request *asked, char **words) {
    for (; *words; words += 2) {
        const char *flag = words[0], *value = words[1];
        if (!value) return false;
        if (!strcmp(flag, "--input")) asked->inputs.paths[asked->inputs.count++] = value;
        else if (!strcmp(flag, "--output")) asked->outputs.paths[asked->outputs.count++] = value;
        else if (!strcmp(flag, "--signature")) asked->signature = value;
        else if (!strcmp(flag, "--driver")) asked->options.driver = value;
        else if (!strcmp(flag, "--cache-dir")) asked->options.cache_dir = value;
        else if (!strcmp(flag, "--steps") ? !read_number(value, 1, &asked->steps)
                                          : strcmp(flag, "--runs") || !read_number(value, 0, &asked->runs)) return false;
    }
    return true;
}

/* Lists the inputs or the outputs, and makes room for the contents of their files. */
static int prepare(model *net, const request *asked, const files *given, bool are_inputs) {
    const char *kind = are_inputs ? "input" : "output";
    const model_buffer *buffer;
    size_t count = 0;
    for (; (buffer = (are_inputs ? model_input_at : model_output_at)(net, asked->signature, count)); count++) {
        printf("%s %zu: %s [", kind, count, buffer->type);
        for (uint32_t i = 0; i < buffer->rank; i++) printf(i ? ", %u" : "%u", buffer->shape[i]);
        printf("], %zu bytes, ", buffer->size);
        for (const char *at = buffer->name; *at; at++) printf(*at >= ' ' && *at < 127 ? "%c" : "\\x%02x", (unsigned char)*at);
        printf("\n");
        if (count < given->count && !(given->contents[count] = calloc((size_t)asked->steps, buffer->size + 1)))
            return COMPLAIN(FAILED, "out of memory");
    }
    if (!given->count || given->count == count) return FINE;
    return COMPLAIN(BAD_INPUT, "the model has %zu %ss, and %zu files are given", count, kind, given->count);
}

static int read_input(const char *path, char *content, size_t size) {
    FILE *file = fopen(path, "rb");
    if (!file) return COMPLAIN(BAD_INPUT, "can't open %s", path);
    size_t count = fread(content, 1, size + 1, file);
    fclose(file);
    return count == size ? FINE : COMPLAIN(BAD_INPUT, "%s has %s than the %zu bytes of its input", path, count < size ? "fewer" : "more", size);
}

static int write_output(const char *path, const char *content, size_t size) {
    FILE *file = fopen(path, "wb");
    bool is_written = file && fwrite(content, 1, size, file) == size;
    return file && !fclose(file) && is_written ? FINE : COMPLAIN(BAD_INPUT, "can't write %s", path);
}

static int run_steps(model *net, const request *asked) {
    const files *inputs = &asked->inputs, *outputs = &asked->outputs;
    size_t steps = (size_t)asked->steps;
    for (size_t i = 0; i < inputs->count; i++)
        if (read_input(inputs->paths[i], inputs->contents[i], steps * model_input_at(net, asked->signature, i)->size)) return BAD_INPUT;
    for (size_t step = 0; step < steps; step++) {
        for (size_t i = 0; i < inputs->count; i++) {
            const model_buffer *input = model_input_at(net, asked->signature, i);
            memcpy(input->data, inputs->contents[i] + step * input->size, input->size);
        }
        if (model_invoke(net, asked->signature)) return COMPLAIN(FAILED, "%s", model_error(net));
        for (size_t i = 0; i < outputs->count; i++) {
            const model_buffer *output = model_output_at(net, asked->signature, i);
            memcpy(outputs->contents[i] + step * output->size, output->data, output->size);
        }
    }
    for (size_t i = 0; i < outputs->count; i++)
        if (write_output(outputs->paths[i], outputs->contents[i], steps * model_output_at(net, asked->signature, i)->size)) return BAD_INPUT;
    return FINE;
}

static int time_runs(model *net, const request *asked) {
    double start = now_us();
    for (long run = 0; run < asked->runs; run++)
        if (model_invoke(net, asked->signature)) return COMPLAIN(FAILED, "%s", model_error(net));
    if (asked->runs) printf("invoke: %.4f us, the mean of %ld runs\n", (now_us() - start) / (int)asked->runs, asked->runs);
    return FINE;
}

static int check_signature(const char *name) {
    for (size_t i = 0; model_signature(i); i++)
        if (!name || !strcmp(name, model_signature(i))) return FINE;
    return COMPLAIN(BAD_INPUT, "there is no signature %s; README.md lists them", name ? name : "");
}

static int run(const request *asked) {
    char error[400];
    if (check_signature(asked->signature)) return BAD_INPUT;
    double start = now_us();
    model *net = model_create(&asked->options, error, sizeof error);
    if (!net) return COMPLAIN(FAILED, "%s", error);
    printf("create: %.0f us\n", now_us() - start);
    int status = prepare(net, asked, &asked->inputs, true);
    if (!status) status = prepare(net, asked, &asked->outputs, false);
    if (!status) status = run_steps(net, asked);
    if (!status) status = time_runs(net, asked);
    model_free(net);
    return status;
}

int main(int count, char **words) {
    const char *paths[2][count];
    char *contents[2][count];
    request asked = {.steps = 1, .runs = 10, .inputs = {0, paths[0], contents[0]}, .outputs = {0, paths[1], contents[1]}};
    if (!parse(&asked, words + 1)) {
        dprintf(2, "%s", usage);
        return BAD_INPUT;
    }
    memset(contents, 0, sizeof contents);
    int status = run(&asked);
    for (int i = 0; i < count; i++) free(contents[0][i]), free(contents[1][i]);
    return status;
}
