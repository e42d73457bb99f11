/* Stands in for libandroid, and for an NNAPI and a Neuron library that import its hardware buffers. */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "null_driver.c"

typedef struct {
    uint32_t width, height, layers, format;
    uint64_t usage;
    uint32_t stride, rfu0;
    uint64_t rfu1;
} Desc;
typedef struct { Desc desc; int references; void* data; } HardwareBuffer;

int shared_memories, references, locks, imported_usage;

int ASharedMemory_create(const char* name, size_t size) {
    int fd = memfd_create(name, 0);
    shared_memories++;
    return ftruncate(fd, size) ? -1 : fd;
}

int ASharedMemory_setProt(int fd, int prot) { return 0; }

void AHardwareBuffer_acquire(HardwareBuffer* buffer) { buffer->references++, references++; }

void AHardwareBuffer_release(HardwareBuffer* buffer) {
    references--;
    if (--buffer->references) return;
    munmap(buffer->data, buffer->desc.width);
    free(buffer);
}

int AHardwareBuffer_allocate(const Desc* desc, HardwareBuffer** out) {
    if (desc->format != 0x21 || desc->height != 1 || desc->layers != 1 || desc->rfu0 || desc->rfu1) return -22;
    *out = malloc(sizeof **out);
    **out = (HardwareBuffer){*desc, 0, mmap(0, desc->width, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
    AHardwareBuffer_acquire(*out);
    return 0;
}

void AHardwareBuffer_describe(const HardwareBuffer* buffer, Desc* out) { *out = buffer->desc; }

int AHardwareBuffer_lock(HardwareBuffer* buffer, uint64_t usage, int32_t fence, void* rect, void** out) {
    if (usage & ~buffer->desc.usage) return -22;
    *out = buffer->data;
    locks++;
    return 0;
}

int AHardwareBuffer_unlock(HardwareBuffer* buffer, int32_t* fence) { return locks--, 0; }

int NN(Memory_createFromAHardwareBuffer)(const HardwareBuffer* buffer, void** memory) {
    imported_usage = buffer->desc.usage;
    return NN(Model_create)(memory);
}

int NeuronModel_create(void** model) { return NN(Model_create)(model); }
void NeuronMemory_free(Object* memory) { release(memory); }
int NeuronMemory_createFromAHardwareBuffer(const HardwareBuffer* buffer, void** memory) {
    return NN(Memory_createFromAHardwareBuffer)(buffer, memory);
}
