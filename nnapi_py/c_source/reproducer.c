/* Computes `model` once from `inputs`, and compares the results with `expected`. */
static int reproduce(nn_library *nn) {
    nn_built *built = NULL;
    void *compilation = NULL, *execution = NULL, *outputs[model.outputs.count + 1];
    NN_CHECK(nn_build(nn, &model, NULL, &built));
    NN_CHECK(nn_compilation(nn, built->model, &compilation));
    NN_TRY(nn, Compilation_finish, compilation);
    NN_TRY(nn, Execution_create, compilation, &execution);
    for (uint32_t i = 0; i < model.inputs.count; i++) {
        nn_type room;
        const nn_type *type = nn_input_type(&model.operands[model.inputs.items[i]], &inputs[i], &room);
        NN_TRY(nn, Execution_setInput, execution, (int32_t)i, type, inputs[i].data, inputs[i].length);
    }
    for (uint32_t i = 0; i < model.outputs.count; i++) {
        size_t length = expected[i].length ? expected[i].length : 1; /* a length of 0 would omit it */
        if (!(outputs[i] = malloc(length))) return NN_FAIL(nn, "out of memory");
        NN_TRY(nn, Execution_setOutput, execution, (int32_t)i, NULL, memset(outputs[i], 0xA5, length), length);
    }
    NN_CHECK(nn_compute(nn, execution));
    for (uint32_t i = 0; i < model.outputs.count; i++) NN_CHECK(nn_compare(nn, i, outputs[i], &expected[i]));
    nn->Execution_free(execution);
    nn->Compilation_free(compilation);
    nn_free(nn, built);
    return 0;
}

int main(int count, char **arguments) {
    static nn_library nn;
    int status = nn_open(&nn, count > 1 ? arguments[1] : NULL, count > 2 ? arguments[2] : device) ? 2 : reproduce(&nn) ? 1 : 0;
    printf("%s%s\n", status == 1 ? "FAILED: " : "", status ? nn.error : "passed");
    return status;
}
