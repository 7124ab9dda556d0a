/* Runs the requests that the batcher makes itself: the row check's trials, and the parts of a large
 * request. Each runs alone, outside the queue and its limits, alternating with the queue's
 * batches. */
#ifndef THAL_SCHEDULE_BATCH_OWN_REQUESTS_H
#define THAL_SCHEDULE_BATCH_OWN_REQUESTS_H

#include "request/response.h"

typedef struct thal_own_runner {
    /* Takes the request, and may answer it before it returns. Hold no lock. */
    void (*run)(struct thal_own_runner *runner, thal_request *request);
} thal_own_runner;

/* For the callback of such a request. A backend may send its one response before the final flag, so
 * this keeps it in *held. Takes `response`. Returns NULL until `final`, and then the answer, unless
 * memory is short. */
static inline thal_response *thal_own_response(thal_response **held, thal_response *response,
                                               bool final)
{
    if (*held)
        thal_response_destroy(response);
    else
        *held = response;
    if (!final)
        return NULL;
    thal_response *answer = *held;
    *held = NULL;
    return answer ? answer
                  : thal_response_create_error(
                        thal_fail(THAL_INTERNAL, "the model ended the request without an answer"));
}

#endif
