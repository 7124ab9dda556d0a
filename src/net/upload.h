/* A message body as it arrives, in one buffer. Beyond the share that thal_buffer_reuse allows, the
 * budget is charged only for bytes that have come, so declaring sizes cannot use it up. */
#ifndef THAL_UPLOAD_H
#define THAL_UPLOAD_H

#include "memory/buffer.h"

#include <uv.h>

/* Start with zeroes and the first five fields. */
typedef struct thal_upload {
    thal_budget *budget;
    size_t most; /* The declared size, or else a limit. The caller keeps within it. */
    bool is_declared;
    size_t lead;    /* Bytes to leave free before the body, to align what is inside. */
    size_t padding; /* Readable bytes to leave after it. */

    thal_buffer *buffer; /* NULL until a byte comes. */
    size_t size;
    size_t capacity;
} thal_upload;

/* Room that the next bytes can be read into, which may be empty. */
uv_buf_t thal_upload_room(const thal_upload *upload);

/* Copies the bytes, unless they are at the start of the room. `size` is not 0. */
THAL_MUST_USE thal_status thal_upload_append(thal_upload *upload, const char *bytes, size_t size);

/* Releases the buffer and zeroes the upload. */
void thal_upload_deinit(thal_upload *upload);

#endif
