/* One answer to a request. It has one owner at a time.
 *
 * Until it is destroyed, a delivered response counts against the byte budget and towards its
 * request's congestion. So a front end destroys it once the socket has taken its bytes, and that
 * is all that back-pressure needs. */
#ifndef THAL_REQUEST_RESPONSE_H
#define THAL_REQUEST_RESPONSE_H

#include "request/request.h"

struct thal_response {
    thal_response_body body; /* Owns the error and a reference to each output's buffer. */
    thal_arena arena;

    /* Set on delivery. */
    thal_request *request; /* A reference. */
    const char *model_name;
    int64_t model_version;
    bool final;
    bool is_refusal; /* It waited for a load, and then its model did not accept it. */

    /* For the receiver, to carry the response to another thread. */
    thal_task task;

    /* Private. */
    thal_budget *budget;
    size_t charged;
    bool unread;
};

/* With room for `output_capacity` outputs and none yet. NULL when memory is short. */
thal_response *thal_response_create(size_t output_capacity);

/* Takes the error. NULL when memory is short. */
thal_response *thal_response_create_error(thal_status error);

/* For the request's owner: completes it with `error`, which it takes. */
void thal_request_fail(thal_request *request, thal_status error);

/* Copies `body`, shares its tensor data and takes its error. NULL when memory is short. */
thal_response *thal_response_create_from(const thal_response_body *body);

/* Drops the outputs and parameters in favour of `error`, which it takes. */
void thal_response_set_error(thal_response *response, thal_status error);

/* Puts the outputs in the order in which the request names them, for clients that read them by
 * position. Any others follow. */
THAL_MUST_USE thal_status thal_response_order_outputs(thal_response *response,
                                                      const thal_request *request);

/* Counts its bytes, as they are now, in the budget until it is destroyed. */
void thal_response_charge(thal_response *response, thal_budget *budget);
/* If the budget has no room for an answer of `size` bytes, turns it into an error. */
void thal_response_shed(thal_response *response, thal_budget *budget, size_t size);
/* Marks the response as delivered for `request`, and starts counting its bytes. */
void thal_response_bind(thal_response *response, thal_request *request, thal_budget *budget);

/* Stops counting it towards congestion, for a receiver that keeps it after acting on it. */
void thal_response_mark_read(thal_response *response);

/* From any thread. Accepts NULL. */
void thal_response_destroy(thal_response *response);

#endif
