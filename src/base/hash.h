/* FNV-1a, for noticing that something has changed. It is no defence against chosen input. */
#ifndef THAL_HASH_H
#define THAL_HASH_H

#include <stddef.h>
#include <stdint.h>

#define THAL_HASH_START UINT64_C(0xcbf29ce484222325)

static inline uint64_t thal_hash(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

#endif
