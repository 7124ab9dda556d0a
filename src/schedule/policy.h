/* Which requests form the next batch. Pure: a queue and a time in, a decision out.
 *
 * Every batch holds the queue's first request, so one that has n ahead of it runs within n + 1
 * batches. No request passes one of a higher priority. */
#ifndef THAL_POLICY_H
#define THAL_POLICY_H

#include "config/config.h"
#include "observe/metrics/stats.h"
#include "schedule/queue.h"

typedef struct thal_batch_policy {
    uint32_t max_rows; /* 1 runs every request alone, whatever its size. */
    const uint32_t *preferred_rows;
    size_t preferred_count;
    uint64_t delay_us;
    const thal_config *config; /* Tells which inputs are ragged or padded. */
    /* Of a batch's rows times its greatest length. With 0, no request is padded. */
    uint64_t max_padded_elements;
} thal_batch_policy;

typedef struct thal_decision {
    size_t count;     /* Run this many; or, if 0, ... */
    uint64_t wait_ns; /* ... decide again at this time, or when the queue changes. */
    thal_close_reason reason;
} thal_decision;

/* Writes the batch to `out_requests`, the best suited first. That needs room for `max_rows`, or for
 * the whole queue if it is shorter. If it is NULL, the batch is the front of the queue, with no
 * request skipped or padded. */
thal_decision thal_policy_decide(const thal_batch_policy *policy, const thal_queue *queue,
                                 uint64_t now_ns, thal_request **out_requests);

/* For the direct sequence batcher: counts all the requests that can join the first, wherever they
 * are in the queue, and waits for `least_rows` of them until the delay is over. */
thal_decision thal_policy_decide_rows(const thal_batch_policy *policy, uint32_t least_rows,
                                      const thal_queue *queue, uint64_t now_ns);

/* Whether two requests to a model that batches have inputs that can be joined as they are. */
bool thal_policy_can_join(const thal_config *config, const thal_request *a, const thal_request *b);

#endif
