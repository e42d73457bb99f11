"""TFLite's public C structs, as far as a delegate needs them. `make generate` compiles them."""

# A pointer that we read in bulk or use as a key is a uintptr_t, which cffi gives as a plain int.
DECLARATIONS = """
typedef struct { int size; int data[]; } TfLiteIntArray;

typedef struct { uintptr_t scale, zero_point; int32_t quantized_dimension; } TfLiteAffineQuantization;
typedef struct { int format, dense_size; uintptr_t array_segments, array_indices; } TfLiteDimensionMetadata;
typedef struct {
    uintptr_t traversal_order, block_map;
    TfLiteDimensionMetadata *dim_metadata;
    int dim_metadata_size;
} TfLiteSparsity;

typedef struct {
    int type;
    uintptr_t data, dims;
    float scale;
    int32_t zero_point;
    int allocation_type;
    size_t bytes;
    uintptr_t allocation, name, delegate;
    int buffer_handle;
    bool data_is_stale, is_variable;
    struct { int quantization_type; uintptr_t quantization; };
    uintptr_t sparsity, dims_signature;
} TfLiteTensor;

typedef struct {
    uintptr_t inputs, outputs, intermediates, temporaries, user_data, builtin_data, custom_initial_data;
    int custom_initial_data_size;
    uintptr_t delegate;
    bool might_have_side_effect;
} TfLiteNode;

typedef struct {
    uintptr_t (*init)(uintptr_t context, uintptr_t buffer, size_t length);
    void (*free)(uintptr_t context, uintptr_t user_data);
    int (*prepare)(uintptr_t context, uintptr_t node);
    int (*invoke)(uintptr_t context, uintptr_t node);
    void *profiling_string;
    int32_t builtin_code;
    const char *custom_name;
    int version;
    void *registration_external, *async_kernel;
    uint64_t inplace_operator;
} TfLiteRegistration;

typedef struct {
    void *data;
    int (*Prepare)(uintptr_t context, uintptr_t delegate);
    void *CopyFromBufferHandle, *CopyToBufferHandle;
    void (*FreeBufferHandle)(uintptr_t context, uintptr_t delegate, int *handle);
    int64_t flags;
    void *opaque_delegate_builder;
} TfLiteDelegate;

typedef struct { uintptr_t delegate, nodes_to_replace, input_tensors, output_tensors; } TfLiteDelegateParams;

typedef struct TfLiteContext TfLiteContext;
struct TfLiteContext {
    size_t tensors_size;
    int (*GetExecutionPlan)(TfLiteContext *, uintptr_t *plan);
    TfLiteTensor *tensors;
    void *impl;
    int (*ResizeTensor)(TfLiteContext *, TfLiteTensor *, uintptr_t new_size);
    void (*ReportError)(TfLiteContext *, const char *format, ...);
    int (*AddTensors)(TfLiteContext *, int count, int *first);
    int (*GetNodeAndRegistration)(TfLiteContext *, int index, TfLiteNode **, TfLiteRegistration **);
    int (*ReplaceNodeSubsetsWithDelegateKernels)(
        TfLiteContext *, TfLiteRegistration, const TfLiteIntArray *nodes, uintptr_t delegate);
    int recommended_num_threads;
    void *GetExternalContext, *SetExternalContext;
    bool allow_fp32_relax_to_fp16;
    void *profiler, *AllocatePersistentBuffer, *AllocateBufferForEval, *RequestScratchBufferInArena;
    void *GetScratchBuffer, *ResizeTensorExplicit;
    int (*PreviewDelegatePartitioning)(
        TfLiteContext *, const TfLiteIntArray *nodes, TfLiteDelegateParams **, int *count);
    void *GetTensor, *GetEvalTensor, *GetModelMetadata;
    int (*AcquireSubgraphContext)(TfLiteContext *, int index, uintptr_t *acquired);
    int (*ReleaseSubgraphContext)(TfLiteContext *, int index);
};

uintptr_t calloc(size_t count, size_t size);
void free(uintptr_t);
"""
