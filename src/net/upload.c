#include "net/upload.h"

#include "base/checked.h"

#include <stdlib.h>
#include <string.h>

/* Pages that are never written cost nothing, and most bodies then never move. */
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

/* Not thal_buffer_resize, which charges for the whole capacity. */
static bool grow(thal_upload *upload, size_t needed)
{
    size_t capacity = THAL_MIN(upload->most, THAL_MAX(needed * 2, FIRST_CAPACITY));
    size_t size = upload->lead + capacity + upload->padding;
    thal_buffer *buffer =
        upload->buffer ? realloc(upload->buffer, sizeof *buffer + size) : thal_buffer_create(size);
    if (!buffer)
        return false;
    buffer->budget = upload->budget;
    upload->buffer = buffer;
    upload->capacity = capacity;
    return true;
}

thal_status thal_upload_append(thal_upload *upload, const char *bytes, size_t size)
{
    if (size > upload->capacity - upload->size && !grow(upload, upload->size + size))
        return thal_fail_memory();
    THAL_TRY(thal_budget_charge(upload->budget, size));
    upload->buffer->charged += size;
    char *end = upload->buffer->bytes + upload->lead + upload->size;
    if (end != bytes)
        memcpy(end, bytes, size);
    upload->size += size;
    return THAL_OK;
}
