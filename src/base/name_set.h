/* A Bloom filter of names, with one bit each. Names can share a bit, so "no" is certain and "yes"
 * only likely. A zeroed set is empty. Thread-safe. */
#ifndef THAL_NAME_SET_H
#define THAL_NAME_SET_H

#include "base/hash.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

enum {
    THAL_NAME_SET_WORDS = 32
};

typedef struct thal_name_set {
    _Atomic(uint64_t) words[THAL_NAME_SET_WORDS];
} thal_name_set;

static inline size_t thal_name_set_bit(const char *name)
{
    return thal_hash(THAL_HASH_START, name, strlen(name)) % (THAL_NAME_SET_WORDS * UINT64_C(64));
}

static inline bool thal_name_set_may_have(const thal_name_set *set, const char *name)
{
    size_t bit = thal_name_set_bit(name);
    return (atomic_load(&set->words[bit / 64]) >> (bit % 64)) & 1;
}

/* Returns whether the set has grown. */
static inline bool thal_name_set_add(thal_name_set *set, const char *name)
{
    if (thal_name_set_may_have(set, name))
        return false;
    size_t bit = thal_name_set_bit(name);
    atomic_fetch_or(&set->words[bit / 64], UINT64_C(1) << (bit % 64));
    return true;
}

static inline bool thal_name_sets_may_meet(const thal_name_set *a, const thal_name_set *b)
{
    for (size_t i = 0; i < THAL_NAME_SET_WORDS; i++) {
        if (atomic_load(&a->words[i]) & atomic_load(&b->words[i]))
            return true;
    }
    return false;
}

#endif
