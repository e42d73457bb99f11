/* A model is built and run once. The printer defines each AT_ macro as the extra calls to make at that point. */

/* `wanted` is the result code that Android gives, or -1 for any error. */
static inline int expect(nn_library *nn, const char *name, int code, int wanted) {
    return (wanted < 0 ? code != 0 : code == wanted) ? 0 : NN_FAIL(nn, "'%s' gave code %d, not %d", name, code, wanted);
}

static inline int compile_another(nn_library *nn, void *model, bool finished) {
    void *compilation = NULL;
    NN_CHECK(nn_compilation(nn, model, &compilation));
    if (finished) NN_TRY(nn, Compilation_finish, compilation);
    nn->Compilation_free(compilation);
    return 0;
}

static inline int run_another(nn_library *nn, void *compilation, const buffers_t *buffers) {
    void *execution = NULL;
    int code;
    NN_TRY(nn, Execution_create, compilation, &execution);
    if (buffers) NN_CHECK(lend(nn, execution, buffers, false));
    code = nn_compute(nn, execution);
    nn->Execution_free(execution);
    return code;
}

static int walk(nn_library *nn, sample *data, const layout_t *layout) {
    const nn_model *tables = data->tables;
    nn_built built = {NULL, NULL};
    buffers_t lent;
    execution_t run = {0};
    void *model, *compilation = NULL;
    NN_CHECK(allocate(nn, &lent, data, layout, FILL, NULL));
    NN_TRY(nn, Model_create, &built.model);
    model = built.model;
    for (uint32_t i = 0; i < tables->operand_count; i++)
        NN_CHECK(nn_add_operand(nn, &built, (int32_t)i, &tables->operands[i], NULL));
    for (uint32_t i = 0; i < tables->operation_count; i++) NN_CHECK(nn_add_operation(nn, model, &tables->operations[i]));
    AT_MODEL_OPEN
    NN_CHECK(nn_finish(nn, model, tables));
    AT_MODEL_FINISHED
    NN_CHECK(nn_compilation(nn, model, &compilation));
    AT_COMPILATION_OPEN
    NN_TRY(nn, Compilation_finish, compilation);
    AT_COMPILATION_FINISHED
    NN_TRY(nn, Execution_create, compilation, &run.execution);
    AT_EXECUTION_OPEN
    NN_CHECK(put(nn, &lent, data, FILL));
    NN_CHECK(lend(nn, run.execution, &lent, false));
    NN_CHECK(nn_compute(nn, run.execution));
    AT_EXECUTION_DONE
    NN_CHECK(check_guards(nn, &lent));
    return check_results(nn, run.execution, &lent, CLOSE);
}
