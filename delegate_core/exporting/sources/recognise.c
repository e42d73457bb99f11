/* Compares an interpreter's model with the hashes in plan.c. It hashes what the exporter hashed in the file. */
#include "recognise.h"

enum { MMAP_RO = 1, AFFINE = 1, BLOCKWISE = 2, CUSTOM = 32, DENSE = 0, MOST_SHAPE_OPTIONS = 8 };
enum { C_FLOAT32 = 1, C_BOOL = 6, C_FLOAT16 = 10, C_FLOAT64 = 11 };

#define OTHER_MODEL "this is not the model that was exported: "

/* Also for a TfLiteFloatArray, which has the same layout. */
static uint64_t hash_ints(uint64_t hash, const TfLiteIntArray *ints) {
    int count = ints ? ints->size : 0;
    hash = hash_word(hash, (uint32_t)count);
    for (int i = 0; i < count; i++) hash = hash_word(hash, (uint32_t)ints->data[i]);
    return hash;
}

static uint64_t hash_long_ints(uint64_t hash, const TfLiteIntArray *ints) {
    return hash_bytes(hash, ints->data, 4 * (size_t)ints->size);
}

/* Copies the next field of a C struct. A node with no options has zeros. */
static void next_field(const char *options, size_t *at, void *value, size_t size) {
    *at = (*at + size - 1) & ~(size - 1);
    if (options) memcpy(value, options + *at, size);
    else memset(value, 0, size);
    *at += size;
}

/* The letters: `w` is four bytes, and a digit is an enumeration in which 0 means that digit. `?` is a bool,
 * `v` eight sizes and their count, `f` a count and floats, `t` text, and `b` bytes and their count. */
static uint64_t hash_options(uint64_t hash, const char *letters, const char *options) {
    size_t at = 0, size;
    uint32_t word, sizes[MOST_SHAPE_OPTIONS];
    const char *pointer;
    uint8_t flag;
#define NEXT(value) next_field(options, &at, &(value), sizeof(value))
    for (; *letters; letters++) {
        switch (*letters) {
        case '?': NEXT(flag); hash = hash_word(hash, flag); break;
        case 't': NEXT(pointer); hash = hash_text(hash, pointer); break;
        case 'b': NEXT(pointer); NEXT(size); hash = hash_bytes(hash, pointer, size); break;
        case 'f': NEXT(word); NEXT(pointer); hash = hash_bytes(hash, pointer, 4 * (size_t)word); break;
        case 'v':
            for (int i = 0; i < MOST_SHAPE_OPTIONS; i++) NEXT(sizes[i]);
            NEXT(word);
            hash = hash_word(hash, word);
            for (uint32_t i = 0; i < word && i < MOST_SHAPE_OPTIONS; i++) hash = hash_word(hash, sizes[i]);
            break;
        default: NEXT(word); hash = hash_word(hash, word || *letters == 'w' ? word : (uint32_t)(*letters - '0'));
        }
    }
    return hash;
}

static bool is_same_node(const plan_node *expected, const TfLiteNode *node, const TfLiteRegistration *op) {
    uint64_t hash = hash_word(hash_word(0, (uint32_t)op->builtin_code), (uint32_t)op->version);
    hash = hash_ints(hash_ints(hash_ints(hash, INTS(node->inputs)), INTS(node->outputs)), INTS(node->intermediates));
    if (hash != expected->hash) return false; /* before another op's options are read as this one's */
    if (op->builtin_code != CUSTOM) hash = hash_options(0, expected->fields, (const char *)node->builtin_data);
    else hash = hash_bytes(hash_text(0, op->custom_name), (const void *)node->custom_initial_data, (size_t)node->custom_initial_data_size);
    return hash == expected->options;
}

static uint64_t hash_channels(uint64_t hash, const TfLiteAffineQuantization *channels, int rank) {
    const TfLiteIntArray *zeros = INTS(channels->zero_point);
    hash = hash_word(hash_long_ints(hash, INTS(channels->scale)), rank == 1 ? 0 : (uint32_t)channels->quantized_dimension);
    if (!zeros || !zeros->size) return hash_word(hash, 0);
    /* Where all zero points are the same, newer runtimes store only one. */
    bool differ = memcmp(zeros->data, zeros->data + 1, 4 * (size_t)(zeros->size - 1));
    return differ ? hash_long_ints(hash, zeros) : hash_word(hash, (uint32_t)zeros->data[0]);
}

/* `blocks` has the tensor of scales, that of zero points or -1, and the size. */
static uint64_t hash_blocks(uint64_t hash, const TfLiteContext *context, const int32_t blocks[3]) {
    for (int i = 0; i < 2; i++) {
        const TfLiteTensor *held = (size_t)blocks[i] < context->tensors_size ? &context->tensors[blocks[i]] : NULL;
        if (held && held->allocation_type == MMAP_RO) hash = hash_bytes(hash, (const void *)held->data, held->bytes);
    }
    return hash_word(hash, (uint32_t)blocks[2]);
}

static uint64_t hash_sparsity(uint64_t hash, const TfLiteSparsity *sparsity) {
    hash = hash_ints(hash_ints(hash, INTS(sparsity->traversal_order)), INTS(sparsity->block_map));
    for (int i = 0; i < sparsity->dim_metadata_size; i++) {
        const TfLiteDimensionMetadata *level = &sparsity->dim_metadata[i];
        if (level->format == DENSE) hash = hash_word(hash, (uint32_t)level->dense_size);
        else hash = hash_long_ints(hash_long_ints(hash, INTS(level->array_segments)), INTS(level->array_indices));
    }
    return hash;
}

/* All but the values, and the shape of a tensor that is computed, which follows from those of the inputs. */
static uint64_t hash_tensor(const TfLiteContext *context, const TfLiteTensor *tensor, bool is_constant) {
    const TfLiteAffineQuantization *channels = (const TfLiteAffineQuantization *)tensor->quantization;
    int type = tensor->type;
    uint32_t scale;
    uint64_t hash = hash_word(hash_word(0, (uint32_t)type), 2u * is_constant + tensor->is_variable);
    if (is_constant || tensor->is_variable) hash = hash_ints(hash, INTS(tensor->dims));
    if (tensor->sparsity) hash = hash_sparsity(hash, (const TfLiteSparsity *)tensor->sparsity);
    if (tensor->quantization_type == BLOCKWISE) return hash_blocks(hash, context, (const int32_t *)tensor->quantization);
    if (type == C_FLOAT32 || type == C_FLOAT16 || type == C_FLOAT64 || type == C_BOOL) return hash;
    if (tensor->quantization_type == AFFINE && channels && channels->scale && INTS(channels->scale)->size > 1)
        return hash_channels(hash, channels, INTS(tensor->dims)->size);
    memcpy(&scale, &tensor->scale, sizeof scale);
    return hash_word(hash_word(hash, scale), (uint32_t)tensor->zero_point);
}

static int recognise_tensors(nn_library *nn, const TfLiteContext *context, const plan_subgraph *subgraph, int index) {
    if (context->tensors_size < subgraph->tensor_count) return NN_FAIL(nn, OTHER_MODEL "subgraph %d has fewer tensors", index);
    for (uint32_t i = 0; i < subgraph->tensor_count; i++) {
        const TfLiteTensor *tensor = &context->tensors[i];
        const plan_tensor *expected = &subgraph->tensors[i];
        bool is_constant = tensor->allocation_type == MMAP_RO && tensor->data && tensor->bytes;
        if (!expected->hash) continue;
        if (hash_tensor(context, tensor, is_constant) != expected->hash || is_constant != (expected->size > 0))
            return NN_FAIL(nn, OTHER_MODEL "tensor %u of subgraph %d has another type, shape or quantisation", i, index);
        if (is_constant && (tensor->bytes < expected->size || hash_bytes(0, (const void *)tensor->data, expected->size) != expected->values))
            return NN_FAIL(nn, OTHER_MODEL "tensor %u of subgraph %d holds other weights", i, index);
    }
    return 0;
}

static int recognise_nodes(nn_library *nn, TfLiteContext *context, const plan_subgraph *subgraph, int index) {
    uintptr_t address = 0;
    if (context->GetExecutionPlan(context, &address)) return NN_FAIL(nn, "TFLite does not show its nodes");
    const TfLiteIntArray *order = INTS(address);
    for (int i = 0; i < order->size; i++) {
        TfLiteNode *node;
        TfLiteRegistration *op;
        if (context->GetNodeAndRegistration(context, order->data[i], &node, &op)) return NN_FAIL(nn, "TFLite does not show its nodes");
        if (order->data[i] != i || node->delegate) return NN_FAIL(nn, "another delegate has nodes of subgraph %d", index);
        if ((uint32_t)i < subgraph->node_count && !is_same_node(&subgraph->nodes[i], node, op))
            return NN_FAIL(nn, OTHER_MODEL "node %d of subgraph %d differs", i, index);
    }
    if ((uint32_t)order->size == subgraph->node_count) return 0;
    return NN_FAIL(nn, OTHER_MODEL "subgraph %d has %d nodes, not %u", index, order->size, subgraph->node_count);
}

static bool is_same_list(const TfLiteIntArray *ints, nn_list list) {
    return ints && (uint32_t)ints->size == list.count && (!list.count || !memcmp(ints->data, list.items, 4 * (size_t)list.count));
}

const plan_partition *find_partition(const plan_subgraph *subgraph, const TfLiteDelegateParams *made) {
    for (uint32_t i = 0; i < subgraph->partition_count; i++) {
        const plan_partition *partition = &subgraph->partitions[i];
        if (is_same_list(INTS(made->nodes_to_replace), partition->nodes) && is_same_list(INTS(made->output_tensors), partition->results))
            return partition;
    }
    return NULL;
}

/* TFLite hides a subgraph's outputs, but they show in the outputs of its partitions. */
static int recognise_partitions(nn_library *nn, TfLiteContext *context, const plan_subgraph *subgraph, int index) {
    TfLiteDelegateParams *made = NULL;
    TfLiteIntArray *nodes = delegated_nodes(subgraph);
    int count = 0;
    bool failed = !nodes || context->PreviewDelegatePartitioning(context, nodes, &made, &count);
    free(nodes);
    for (int i = 0; i < count && !failed; i++) failed = !find_partition(subgraph, &made[i]);
    return failed ? NN_FAIL(nn, OTHER_MODEL "subgraph %d has other outputs or partitions", index) : 0;
}

static void ignore_report(TfLiteContext *context, const char *format, ...) { (void)context, (void)format; }

/* Only a failure tells how many subgraphs there are. It is muted, or its text would lead the next real error. */
TfLiteContext *acquire_subgraph(TfLiteContext *context, int index) {
    void (*report)(TfLiteContext *, const char *, ...) = context->ReportError;
    uintptr_t acquired = 0;
    context->ReportError = ignore_report;
    int failed = context->AcquireSubgraphContext(context, index, &acquired);
    context->ReportError = report;
    return failed ? NULL : (TfLiteContext *)acquired;
}

static int recognise_subgraph(nn_library *nn, TfLiteContext *context, int index) {
    if ((uint32_t)index == plan.subgraph_count) return NN_FAIL(nn, OTHER_MODEL "it has more subgraphs");
    const plan_subgraph *subgraph = &plan.subgraphs[index];
    NN_CHECK(recognise_nodes(nn, context, subgraph, index));
    NN_CHECK(recognise_tensors(nn, context, subgraph, index));
    NN_CHECK(check_inputs(nn, context, subgraph, true));
    return subgraph->partition_count ? recognise_partitions(nn, context, subgraph, index) : 0;
}

int recognise_model(nn_library *nn, TfLiteContext *context) {
    TfLiteContext *acquired;
    int index = 0;
    for (; (acquired = acquire_subgraph(context, index)); index++) {
        int code = recognise_subgraph(nn, acquired, index);
        context->ReleaseSubgraphContext(context, index);
        NN_CHECK(code);
    }
    return (uint32_t)index == plan.subgraph_count ? 0 : NN_FAIL(nn, OTHER_MODEL "it has fewer subgraphs");
}

static const char *shape_text(char text[96], const void *sizes, uint32_t rank) {
    int length = text[0] = 0;
    for (uint32_t i = 0; i < rank && length < 80; i++)
        length += snprintf(text + length, 16, i ? ", %d" : "%d", ((const int *)sizes)[i]);
    return text;
}

int check_shape(nn_library *nn, const TfLiteContext *context, uint32_t tensor, nn_list shape) {
    const TfLiteIntArray *dims = INTS(context->tensors[tensor].dims);
    char present[96], exported[96];
    if (is_same_list(dims, shape)) return 0;
    return NN_FAIL(nn, "tensor %u has the shape [%s], and the model was exported for [%s]; shapes are fixed at export", tensor,
                   dims ? shape_text(present, dims->data, (uint32_t)dims->size) : "", shape_text(exported, shape.items, shape.count));
}

int check_inputs(nn_library *nn, const TfLiteContext *context, const plan_subgraph *subgraph, bool or_stated) {
    for (uint32_t i = 0; i < subgraph->input_count; i++) {
        const plan_input *input = &subgraph->inputs[i];
        if (!(or_stated && is_same_list(INTS(context->tensors[input->tensor].dims), input->stated)))
            NN_CHECK(check_shape(nn, context, input->tensor, input->shape));
    }
    return 0;
}

static TfLiteIntArray *append(TfLiteIntArray *ints, nn_list list) {
    for (uint32_t i = 0; ints && i < list.count; i++) ints->data[ints->size++] = (int)list.items[i];
    return ints;
}

TfLiteIntArray *new_ints(nn_list list) { return append(calloc(list.count + 1, sizeof(int)), list); }

TfLiteIntArray *delegated_nodes(const plan_subgraph *subgraph) {
    TfLiteIntArray *nodes = calloc(subgraph->node_count + 1, sizeof(int));
    for (uint32_t i = 0; i < subgraph->partition_count; i++) append(nodes, subgraph->partitions[i].nodes);
    return nodes;
}
