#include "base/buffer.h"

#include <stdlib.h>

#define LARGEST_BUFFER ((size_t)PTRDIFF_MAX - sizeof(thal_buffer))

thal_buffer *thal_buffer_create(size_t size)
{
    thal_buffer *buffer = size <= LARGEST_BUFFER ? malloc(sizeof *buffer + size) : NULL;
    if (buffer)
        *buffer = (thal_buffer){.references = 1};
    return buffer;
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
    thal_buffer *moved = size <= LARGEST_BUFFER ? realloc(*buffer, sizeof *moved + size) : NULL;
    if (!moved) {
        thal_budget_refund(budget, added);
        return thal_fail_memory();
    }
    thal_budget_refund(budget, before + added - size);
    moved->charged = size;
    *buffer = moved;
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
    free(buffer);
}
