#include "net/upload.h"

#include "base/checked.h"

#include <string.h>

/* Reserves room ahead, so most bodies are never moved. Untouched pages cost nothing. */
enum {
    FIRST_CAPACITY = 1 << 20
};

uv_buf_t thal_upload_room(const thal_upload *upload)
{
    if (!upload->buffer)
        return (uv_buf_t){0};
    return (uv_buf_t){.base = upload->buffer->bytes + upload->lead + upload->size,
                      .len = upload->capacity - upload->size};
}

static bool grow(thal_upload *upload, size_t needed)
{
    size_t margins = upload->lead + upload->padding;
    size_t whole;
    if (!upload->buffer && upload->is_declared && thal_size_add(upload->most, margins, &whole) &&
        (upload->buffer = thal_buffer_reuse(upload->budget, whole))) {
        upload->capacity = upload->most;
        return true;
    }
    size_t capacity = THAL_MIN(upload->most, THAL_MAX(needed * 2, FIRST_CAPACITY));
    if (upload->buffer ? !thal_buffer_reallocate(&upload->buffer, capacity + margins)
                       : !(upload->buffer = thal_buffer_create(capacity + margins)))
        return false;
    upload->buffer->budget = upload->budget;
    upload->capacity = capacity;
    return true;
}

thal_status thal_upload_append(thal_upload *upload, const char *bytes, size_t size)
{
    if (size > upload->capacity - upload->size && !grow(upload, upload->size + size))
        return thal_fail_memory();
    if (upload->size + size > upload->buffer->charged) {
        THAL_TRY(thal_budget_charge(upload->budget, size));
        upload->buffer->charged += size;
    }
    char *end = upload->buffer->bytes + upload->lead + upload->size;
    if (end != bytes)
        memcpy(end, bytes, size);
    upload->size += size;
    return THAL_OK;
}

void thal_upload_deinit(thal_upload *upload)
{
    thal_buffer_release(upload->buffer);
    *upload = (thal_upload){0};
}
