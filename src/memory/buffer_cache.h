/* Large blocks that have just been freed, kept for the next request of about their size. Fresh
 * pages cost more than all the copying that a tensor gets, and malloc keeps none above 32 MiB.
 *
 * Like malloc it is one for the process, and thread-safe. A block that nobody takes is freed within
 * seconds, and sooner to make way for one of another size: so spares add little to the peak. */
#ifndef THAL_MEMORY_BUFFER_CACHE_H
#define THAL_MEMORY_BUFFER_CACHE_H

#include <stddef.h>

enum {
    THAL_SMALLEST_SPARE = 256 << 10
};

/* A block from malloc of at least *size bytes, whose own size replaces *size. Or NULL. */
void *thal_spares_take(size_t *size);

/* Frees spares of at least `size` bytes, or all, before that many are taken from malloc. */
void thal_spares_make_way(size_t size);

/* Takes a block from malloc, of any size. */
void thal_spares_give(void *block, size_t size);

#endif
