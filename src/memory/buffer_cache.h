/* Large blocks that have just been freed, kept for the next request of about their size. Faulting
 * in new pages costs more than copying a tensor, and malloc unmaps every block above 32 MiB.
 *
 * Like malloc it is one for the process, and thread-safe. A block that nobody takes is freed within
 * seconds, or sooner if one of another size is needed, so the cache adds little to peak memory. */
#ifndef THAL_MEMORY_BUFFER_CACHE_H
#define THAL_MEMORY_BUFFER_CACHE_H

#include <stddef.h>

enum {
    THAL_SMALLEST_CACHED_BLOCK = 256 << 10
};

/* A cached block of at least *size bytes, whose own size replaces *size; or NULL. */
void *thal_buffer_cache_take(size_t *size);

/* Frees the oldest blocks until `size` bytes are freed. Call it before allocating that many. */
void thal_buffer_cache_evict(size_t size);

/* Takes a block from malloc, and frees it unless it is worth keeping. */
void thal_buffer_cache_put(void *block, size_t size);

#endif
