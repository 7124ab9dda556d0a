/* Looks an admitted request up in the response cache, and stores its answer after a miss. */
#ifndef THAL_SERVICE_CACHE_LOOKUP_H
#define THAL_SERVICE_CACHE_LOOKUP_H

#include "service/state.h"

typedef struct thal_lookup {
    /* Set by the caller, who keeps these versions pinned until the request ends. */
    thal_service *service;
    thal_version *version;
    thal_version *const *steps; /* For an ensemble: one for each of its dependencies. */
    thal_request *request;

    /* Private. */
    thal_cache_key key; /* Counted in the byte budget. It has bytes only during a miss. */
    thal_task task;
} thal_lookup;

/* Whether the cache has any part in this request. `flags` are thal_service_infer's. */
bool thal_lookup_applies(const thal_version *version, const thal_request *request, unsigned flags);

/* Answers from the cache, or else submits to the version's scheduler. Ownership is as for that. */
THAL_MUST_USE thal_status thal_lookup_submit(thal_lookup *lookup);

/* With the model's answer, before that is changed for its receiver. Accepts a NULL response. */
void thal_lookup_finish(thal_lookup *lookup, const thal_response *response);

#endif
