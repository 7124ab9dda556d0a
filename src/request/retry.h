/* THAL_UNAVAILABLE invites a client to send its request again, so it may be given only if no
 * stateful model has run for the request, nor will. Each request counts the runs of such models,
 * its own and its descendants'. Thread-safe for anyone who holds a reference. */
#ifndef THAL_REQUEST_RETRY_H
#define THAL_REQUEST_RETRY_H

#include "request/request.h"

/* Counts a run before it is queued. Returns false, and counts nothing, if the request or an
 * ancestor has already been told to retry. */
THAL_MUST_USE bool thal_retry_count_run(thal_request *request);

/* Takes back a run that never started. */
void thal_retry_uncount_run(thal_request *request);

/* Returns false if a run is counted. Otherwise none can be from now on. */
bool thal_retry_allow(thal_request *request);

/* Takes an error for the request's sender and returns it, as THAL_INTERNAL if it invites a retry
 * that is not safe. Passes THAL_OK through. */
THAL_MUST_USE thal_status thal_retry_vet(thal_request *request, thal_status error);

/* Takes the error, and returns it as THAL_INTERNAL with a warning not to retry. */
THAL_MUST_USE thal_status thal_retry_forbid(thal_status error);

#endif
