/* gzip and deflate for HTTP bodies and gRPC messages. These take time in proportion to the plain
 * size, which may be a thousand times the compressed one: keep them off event loops. */
#ifndef THAL_COMPRESS_H
#define THAL_COMPRESS_H

#include "base/text.h"
#include "base/view.h"
#include "memory/buffer.h"

#include <uv.h>

typedef enum thal_coding {
    THAL_CODING_IDENTITY,
    THAL_CODING_GZIP,
    THAL_CODING_DEFLATE, /* With zlib's wrapper, as both protocols define it. */
} thal_coding;

/* "identity", "gzip" or "deflate". */
const char *thal_coding_name(thal_coding coding);
/* Reads such a name in any case. False if it is none of them. */
bool thal_coding_parse(thal_view name, thal_coding *out_coding);

typedef struct thal_inflate_options {
    thal_coding coding; /* Not identity. */
    size_t limit;       /* The most bytes that may come out. */
    size_t lead;        /* Bytes to leave free before them, to align what is inside. */
    size_t padding;     /* Readable bytes to leave after them. */
    thal_budget *budget;
} thal_inflate_options;

typedef struct thal_inflated {
    thal_buffer *buffer; /* Charged to the budget, and the caller's. NULL on failure. */
    const char *bytes;
    size_t size;
    bool too_large; /* The failure is that `limit` was passed. */
} thal_inflated;

/* THAL_INVALID_ARG for data that is damaged or too large, THAL_UNAVAILABLE past the budget. */
THAL_MUST_USE thal_status thal_inflate(const void *bytes, size_t size,
                                       const thal_inflate_options *options,
                                       thal_inflated *out_inflated);

/* Appends the pieces as one compressed stream. `coding` is not identity. */
THAL_MUST_USE thal_status thal_deflate(thal_coding coding, const uv_buf_t *pieces, size_t count,
                                       thal_text *out_text);

#endif
