/* The memory that large tensors cross in: two anonymous files, so nothing needs sizing and nothing
 * is left after a kill. The server only ever copies to and from them, so nothing that a worker does
 * can change bytes that have been checked. Thread-safe between open and close. */
#ifndef THAL_PYTHON_MEMORY_H
#define THAL_PYTHON_MEMORY_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct python_memory {
    int inbound_fd;
    int outbound_fd;
    atomic_uchar *flags; /* SLOT_COUNT of them, shared with the worker. */

    pthread_mutex_t lock;
    struct memory_block *blocks;
    size_t block_count;
    uint64_t inbound_size;
    uint64_t inbound_used;
    size_t cached_size; /* Of free blocks that still have their pages. */
} python_memory;

/* Returns 0 or an errno. Close it either way. */
int memory_open(python_memory *memory);
void memory_close(python_memory *memory);

/* Copies bytes to a block that stays the worker's until it is released. Returns 0 or an errno. */
int memory_put(python_memory *memory, const void *bytes, size_t size, size_t *out_block,
               uint64_t *out_offset);

/* False if the worker does not hold that block. */
bool memory_release(python_memory *memory, size_t block);

/* Whether trimming would give anything back, and doing so. */
bool memory_has_cache(python_memory *memory);
void memory_trim(python_memory *memory);

/* Whether the worker's file holds that range, and copying it out. */
bool memory_holds(const python_memory *memory, uint64_t offset, uint64_t size);
bool memory_get(const python_memory *memory, uint64_t offset, void *out_bytes, size_t size);

/* Gives back the start of the worker's file, while the worker waits to be told. */
void memory_trim_outbound(const python_memory *memory, uint64_t extent);

/* Call it after reading a message's tensors, which end at `extent`, before telling the worker. */
void memory_done_reading(const python_memory *memory, uint64_t extent);

#endif
