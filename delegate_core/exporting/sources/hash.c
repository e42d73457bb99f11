/* A hash that keeps up with memory: the NH function on each block, with the blocks' sums chained. */
#include "runtime.h"

enum { BLOCK = 4 * HASH_WORDS, HALF = HASH_WORDS / 2 };

/* Compilers turn this loop into vector instructions. */
static inline uint64_t block_sum(const uint8_t *block) {
    uint64_t sum = 0;
    for (int i = 0; i < HALF; i++) {
        uint32_t a, b;
        memcpy(&a, block + 4 * i, 4);
        memcpy(&b, block + 4 * (HALF + i), 4);
        sum += (uint64_t)(a + hash_keys[i]) * (b + hash_keys[HALF + i]);
    }
    return sum;
}

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size) {
    const uint8_t *at = bytes;
    hash = hash_word(hash, size);
    for (; size >= BLOCK; at += BLOCK, size -= BLOCK) hash = hash_word(hash, block_sum(at));
    if (size) {
        uint8_t last[BLOCK] = {0};
        hash = hash_word(hash, block_sum(memcpy(last, at, size)));
    }
    return hash;
}
