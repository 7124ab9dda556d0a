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

/* A request that the backend cannot tell from the client's, which becomes its parent. */
THAL_MUST_USE static inline thal_status thal_own_copy(thal_request *request,
                                                      thal_request **out_copy)
{
    THAL_TRY(thal_request_create_from(&request->body, request, out_copy));
    thal_request_body *body = &(*out_copy)->body;
    body->input_order = request->body.input_order;
    body->trace_context = request->body.trace_context;
    body->call_depth = request->body.call_depth;
    return THAL_OK;
}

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
