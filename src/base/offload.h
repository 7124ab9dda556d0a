/* Decides what work is too big for an event loop, and so goes to a thread pool.
 *
 * Work on a loop delays all of that loop's other connections. Handing it to a pool costs two
 * wake-ups, which would dominate a small request. The size at which the hand-off pays depends on
 * what a byte costs, so each kind of work has its own. */
#ifndef THAL_BASE_OFFLOAD_H
#define THAL_BASE_OFFLOAD_H

#include <stdbool.h>
#include <stddef.h>

/* Each value is the most that a loop does itself. */
typedef enum thal_work {
    /* Bytes of protobuf fields to decode. One or two can make a whole element or message. */
    THAL_WORK_PROTOBUF = 16 << 10,
    /* Bytes of JSON to parse, or of tensors to print or compress. An element takes several. */
    THAL_WORK_TEXT = 32 << 10,
    /* Bytes that are only copied, hashed or scanned, or handed to a backend that never blocks. */
    THAL_WORK_BYTES = 64 << 10,
    /* System calls that do not block, such as one for each tensor in shared memory. */
    THAL_WORK_SYSTEM_CALLS = 16,
} thal_work;

static inline bool thal_should_offload(thal_work kind, size_t amount)
{
    return amount > (size_t)kind;
}

#endif
