#include "memory/buffer.h"

#include "memory/buffer_cache.h"

#include <stdlib.h>

#define LARGEST_BUFFER ((size_t)PTRDIFF_MAX - sizeof(thal_buffer))

/* A buffer that grows evicts cached blocks only from this size on; other requests need them. */
#define SMALLEST_TO_EVICT ((size_t)16 << 20)

static thal_buffer *obtain(size_t size, bool may_allocate)
{
    if (size > LARGEST_BUFFER)
        return NULL;
    size_t block_size = sizeof(thal_buffer) + size;
    thal_buffer *buffer = thal_buffer_cache_take(&block_size);
    if (!buffer && may_allocate)
        buffer = malloc(block_size);
    if (buffer)
        *buffer = (thal_buffer){.references = 1, .block_size = block_size};
    return buffer;
}

thal_buffer *thal_buffer_create(size_t size)
{
    return obtain(size, true);
}

/* The budget does not count cached blocks, so the cache is used only while the budget has room. */
static bool may_use_cache(const thal_budget *budget, size_t size)
{
    size_t share = budget->limit / 4;
    return size >= THAL_SMALLEST_CACHED_BLOCK && size <= share && budget->used <= share - size;
}

thal_buffer *thal_buffer_reuse(thal_budget *budget, size_t size)
{
    thal_buffer *buffer = may_use_cache(budget, size) ? obtain(size, false) : NULL;
    if (buffer) {
        thal_budget_force(budget, size);
        buffer->budget = budget;
        buffer->charged = size;
    }
    return buffer;
}

bool thal_buffer_reallocate(thal_buffer **buffer, size_t size)
{
    size_t before = (*buffer)->block_size;
    if (size > before && size >= SMALLEST_TO_EVICT)
        thal_buffer_cache_evict(size - before);
    thal_buffer *moved = size <= LARGEST_BUFFER ? realloc(*buffer, sizeof *moved + size) : NULL;
    if (!moved)
        return false;
    moved->block_size = sizeof *moved + size;
    *buffer = moved;
    return true;
}

thal_status thal_buffer_create_charged(thal_budget *budget, size_t size, thal_buffer **out_buffer)
{
    *out_buffer = NULL;
    THAL_TRY(thal_budget_charge(budget, size));
    thal_buffer *buffer = thal_buffer_create(size);
    if (!buffer) {
        thal_budget_refund(budget, size);
        return thal_fail_memory();
    }
    buffer->budget = budget;
    buffer->charged = size;
    *out_buffer = buffer;
    return THAL_OK;
}

thal_status thal_buffer_resize(thal_buffer **buffer, size_t size)
{
    thal_budget *budget = (*buffer)->budget;
    size_t before = (*buffer)->charged;
    size_t added = size > before ? size - before : 0;
    if (added)
        THAL_TRY(thal_budget_charge(budget, added));
    if (!thal_buffer_reallocate(buffer, size)) {
        thal_budget_refund(budget, added);
        return thal_fail_memory();
    }
    thal_budget_refund(budget, before + added - size);
    (*buffer)->charged = size;
    return THAL_OK;
}

thal_buffer *thal_buffer_wrap(void (*release)(void *context), void *context)
{
    thal_buffer *buffer = thal_buffer_create(0);
    if (!buffer) {
        release(context);
        return NULL;
    }
    buffer->release = release;
    buffer->context = context;
    return buffer;
}

void thal_buffer_retain(thal_buffer *buffer)
{
    if (buffer)
        atomic_fetch_add_explicit(&buffer->references, 1, memory_order_relaxed);
}

void thal_buffer_release(thal_buffer *buffer)
{
    if (!buffer || atomic_fetch_sub_explicit(&buffer->references, 1, memory_order_acq_rel) != 1)
        return;
    if (buffer->release)
        buffer->release(buffer->context);
    if (buffer->budget)
        thal_budget_refund(buffer->budget, buffer->charged);
    if (buffer->budget && !may_use_cache(buffer->budget, buffer->charged))
        free(buffer);
    else
        thal_buffer_cache_put(buffer, buffer->block_size);
}
