/* Reference-counted bytes. Tensors are slices of these, so they cross threads without copies.
 * Retain and release from any thread; everything else only while holding the sole reference. */
#ifndef THAL_MEMORY_BUFFER_H
#define THAL_MEMORY_BUFFER_H

#include "memory/budget.h"

#include <stdalign.h>

struct thal_buffer {
    atomic_size_t references;
    thal_budget *budget; /* Refunded `charged` bytes when the last reference goes. May be NULL. */
    size_t charged;
    size_t block_size; /* With this header. */
    void (*release)(void *context);
    void *context;
    alignas(max_align_t) char bytes[];
};

/* `size` uninitialised bytes that no budget counts, or NULL when memory is short. */
thal_buffer *thal_buffer_create(size_t size);

/* The same, charged to `budget`, which must outlive the buffer. */
THAL_MUST_USE thal_status thal_buffer_create_charged(thal_budget *budget, size_t size,
                                                     thal_buffer **out_buffer);

/* The same for bytes that a client has only announced. NULL unless the buffer cache has a block and
 * the budget stays three quarters free; the caller then grows a buffer as the bytes come. */
thal_buffer *thal_buffer_reuse(thal_budget *budget, size_t size);

/* Resizes a buffer, which may move, and charges nothing. On failure it is left as it was. */
THAL_MUST_USE bool thal_buffer_reallocate(thal_buffer **buffer, size_t size);

/* Resizes a charged buffer, which may move. On failure it is left as it was. */
THAL_MUST_USE thal_status thal_buffer_resize(thal_buffer **buffer, size_t size);

/* Keeps someone else's memory alive. Returns NULL, after calling `release`, if memory is short. */
thal_buffer *thal_buffer_wrap(void (*release)(void *context), void *context);

/* Both accept NULL. */
void thal_buffer_retain(thal_buffer *buffer);
void thal_buffer_release(thal_buffer *buffer);

#endif
