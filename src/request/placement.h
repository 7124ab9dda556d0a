/* Where in a client's shared memory an input lies, or an output is to go. */
#ifndef THAL_REQUEST_PLACEMENT_H
#define THAL_REQUEST_PLACEMENT_H

#include "request/request.h"

struct thal_placement {
    const char *tensor;
    bool is_output;
    bool is_written; /* A response has put this output there. */
    size_t index;    /* Among the request's inputs or outputs, as they came. */
    const char *region_name;
    uint64_t offset;
    uint64_t size;
    thal_buffer *region; /* Set by the service for an output. The request releases it. */
};

/* A tensor's shared_memory_* parameters, as a front end found them. Zeroed if there are none. */
typedef struct thal_placement_fields {
    const char *region; /* Not NUL-terminated. */
    size_t region_size;
    bool has_size;
    bool has_offset;
    uint64_t size;
    uint64_t offset;
} thal_placement_fields;

static inline bool thal_placement_is_given(const thal_placement_fields *fields)
{
    return fields->region || fields->has_size || fields->has_offset;
}

/* Records that the input or output which was added last is in shared memory. */
THAL_MUST_USE thal_status thal_request_place(thal_request *request, bool is_output,
                                             const thal_placement_fields *fields);

/* Releases the shared memory regions. Harmless if repeated. */
void thal_request_release_regions(thal_request *request);

#endif
