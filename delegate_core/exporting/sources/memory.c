/* Memory that a driver can use in place: the arena of buffers, and the weights inside this library's own file. */
#include "runtime.h"

static int map_arena(runtime *run, int flags, int fd) {
    void *bytes = mmap(NULL, plan.arena_size, PROT_READ | PROT_WRITE, flags, fd, 0);
    if (bytes == MAP_FAILED) return NN_FAIL(&run->nn, "there is no memory for buffers of %zu bytes", plan.arena_size);
    run->arena.bytes = bytes;
    return 0;
}

/* The driver keeps its own duplicate of the descriptor. */
static int arena_from(runtime *run, int fd) {
    int code = map_arena(run, MAP_SHARED, fd);
    if (!code) code = NN_CALL(&run->nn, Memory_createFromFd, plan.arena_size, PROT_READ | PROT_WRITE, fd, 0, &run->arena.memory);
    close(fd);
    return code;
}

int arena_private(runtime *run) { return map_arena(run, MAP_PRIVATE | MAP_ANONYMOUS, -1); }

#ifdef __ANDROID__
typedef struct { uint32_t width, height, layers, format; uint64_t usage; uint32_t stride, reserved[3]; } hardware_description;
enum { FORMAT_BLOB = 0x21, READ_WRITE_RARELY = 0x22, READ_WRITE_OFTEN = 0x33 };

int arena_shared(runtime *run) {
    void *android = dlopen("libandroid.so", RTLD_LAZY);
    int (*create)(const char *, size_t);
    int fd = FIND(android, "ASharedMemory_create", create) ? create("nnapi-py", plan.arena_size) : -1;
    return fd < 0 ? arena_private(run) : arena_from(run, fd);
}

int arena_on_device(runtime *run, bool cacheable) {
    void *android = dlopen("libandroid.so", RTLD_LAZY), *bytes = NULL;
    int (*allocate)(const hardware_description *, void **), (*lock)(void *, uint64_t, int32_t, const void *, void **);
    hardware_description blob = {.width = (uint32_t)plan.arena_size, .height = 1, .layers = 1, .format = FORMAT_BLOB,
                                 .usage = cacheable ? READ_WRITE_OFTEN : READ_WRITE_RARELY};
    if (!FIND(android, "AHardwareBuffer_allocate", allocate) || !FIND(android, "AHardwareBuffer_lock", lock) ||
        allocate(&blob, &run->arena.hardware_buffer) || lock(run->arena.hardware_buffer, blob.usage, -1, NULL, &bytes))
        return NN_FAIL(&run->nn, "there is no AHardwareBuffer of %zu bytes", plan.arena_size);
    run->arena.bytes = bytes;
    return NN_CALL(&run->nn, Memory_createFromAHardwareBuffer, run->arena.hardware_buffer, &run->arena.memory);
}

static void free_hardware_buffer(arena *held) {
    void *android = dlopen("libandroid.so", RTLD_LAZY);
    int (*unlock)(void *, int32_t *);
    void (*release)(void *);
    if (held->bytes && FIND(android, "AHardwareBuffer_unlock", unlock)) unlock(held->hardware_buffer, NULL);
    if (FIND(android, "AHardwareBuffer_release", release)) release(held->hardware_buffer);
    held->bytes = NULL;
}
#else
int arena_shared(runtime *run) {
    int fd = (int)syscall(SYS_memfd_create, "nnapi-py", 1 /* MFD_CLOEXEC */);
    if (fd >= 0 && !ftruncate(fd, (off_t)plan.arena_size)) return arena_from(run, fd);
    if (fd >= 0) close(fd);
    return arena_private(run);
}

/* A dma-buf. A machine with no heap for those gets plain memory, which gives the same results. */
int arena_on_device(runtime *run, bool cacheable) {
    struct { uint64_t size; uint32_t fd, flags; uint64_t heap_flags; } request = {plan.arena_size, 0, O_RDWR | O_CLOEXEC, 0};
    int heap = cacheable ? -1 : open("/dev/dma_heap/system-uncached", O_RDONLY | O_CLOEXEC), failed;
    if (heap < 0 && (heap = open("/dev/dma_heap/system", O_RDONLY | O_CLOEXEC)) < 0) return arena_private(run);
    failed = ioctl(heap, _IOWR('H', 0, request), &request);
    close(heap);
    return failed ? NN_FAIL(&run->nn, "there is no dma-buf of %zu bytes", plan.arena_size) : arena_from(run, (int)request.fd);
}
#endif

void arena_free(runtime *run) {
    if (run->arena.memory) run->nn.Memory_free(run->arena.memory);
#ifdef __ANDROID__
    if (run->arena.hardware_buffer) free_hardware_buffer(&run->arena);
#endif
    if (run->arena.bytes) munmap(run->arena.bytes, plan.arena_size);
}

/* What is found out about the weights, once in a process. */
static pthread_mutex_t weights_lock = PTHREAD_MUTEX_INITIALIZER;
static struct { bool is_checked, is_intact, is_sought; int fd; size_t start; } weights = {.fd = -1};

bool weights_are_intact(void) {
    size_t size = (uintptr_t)plan_weights_end - (uintptr_t)plan_weights;
    pthread_mutex_lock(&weights_lock);
    if (!weights.is_checked) weights.is_intact = hash_bytes(0, plan_weights, size) == plan.weights_hash;
    weights.is_checked = true;
    pthread_mutex_unlock(&weights_lock);
    return weights.is_intact;
}

/* The kernel names the very file that is mapped, which may be an APK. It marks one that has been replaced as
 * deleted, so that one doesn't open. */
static void seek_weights(void) {
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[4352], *path, *end;
    unsigned long from, to, offset, address = (uintptr_t)plan_weights;
    while (maps && fgets(line, sizeof line, maps)) {
        if (sscanf(line, "%lx-%lx %*s %lx", &from, &to, &offset) != 3 || address < from || address >= to) continue;
        if ((path = strchr(line, '/')) && (end = strchr(path, '\n'))) {
            *end = 0;
            weights.fd = open(path, O_RDONLY | O_CLOEXEC);
            weights.start = offset + (address - from);
        }
        break;
    }
    if (maps) fclose(maps);
}

/* A descriptor of the file that has the weights from `start` on, or -1. The caller doesn't close it. */
int weights_file(size_t *start) {
    pthread_mutex_lock(&weights_lock);
    if (!weights.is_sought) seek_weights();
    weights.is_sought = true;
    pthread_mutex_unlock(&weights_lock);
    *start = weights.start;
    return weights.fd;
}

__attribute__((destructor)) static void close_weights_file(void) {
    if (weights.fd >= 0) close(weights.fd);
}
