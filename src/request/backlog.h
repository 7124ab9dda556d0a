/* Keeps one client that does not read its stream from holding a decoupled model.
 *
 * A congested stream pauses, and a backend may be unable to serve anyone else meanwhile. Backends
 * do not say so; it shows as an instance that answers nobody while other requests wait for it. Its
 * paused streams are then allowed a larger backlog, so that it can finish them and move on. At the
 * backlog's limit it keeps pace with a client that still reads, and a stream whose client has
 * stopped is ended with an error.
 *
 * Threading: thread-safe. The lock is taken before any request's. */
#ifndef THAL_REQUEST_BACKLOG_H
#define THAL_REQUEST_BACKLOG_H

#include "os/timer.h"
#include "request/response.h"

/* Time is counted in ticks, so that a pause of the server is not held against a client. */
enum {
    THAL_BACKLOG_TICK_MS = 100,
    THAL_BACKLOG_EXTEND_AFTER_TICKS = 10, /* Of others waiting. */
    THAL_BACKLOG_END_AFTER_TICKS = 50,    /* The same. */
    THAL_BACKLOG_STALLED_TICKS = 100,     /* Of a client reading nothing. */
    THAL_BACKLOG_LIMIT = 128 << 20,
};

/* The requests of one model version. */
typedef struct thal_backlogs thal_backlogs;

/* With no `timers`, the caller calls thal_backlogs_tick. */
THAL_MUST_USE thal_status thal_backlogs_create(thal_timers *timers, size_t instance_count,
                                               thal_backlogs **out_backlogs);
/* After every request has been removed. Accepts NULL. */
void thal_backlogs_destroy(thal_backlogs *backlogs);
void thal_backlogs_tick(thal_backlogs *backlogs);

/* Before a request that has a budget is queued. Sets its `backlog`. */
THAL_MUST_USE thal_status thal_backlogs_add(thal_backlogs *backlogs, thal_request *request);

/* An instance begins a request, or a step of it. Does nothing if that request was not added. */
void thal_backlog_start(thal_request *request, size_t instance);

/* Takes each response, or NULL, on its way to the client, and returns what to deliver. Once the
 * stream has been ended that is NULL, and an error if `final`. */
thal_response *thal_backlog_filter(thal_request *request, thal_response *response, bool final);

void thal_backlog_remove(thal_request *request);

#endif
