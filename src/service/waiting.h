/* Requests that wait for their model to be loaded on demand. Private to this folder. */
#ifndef THAL_SERVICE_WAITING_H
#define THAL_SERVICE_WAITING_H

#include "service/state.h"

typedef struct thal_wait_terms {
    unsigned flags;   /* As for thal_service_infer. */
    bool has_version; /* As in thal_waiter. */
    size_t size;      /* To charge to the byte budget while it waits. */
    /* Called after the wait. On success the request holds the pin on the service. */
    thal_status (*admit)(thal_service *service, thal_request *request, unsigned flags);
} thal_wait_terms;

/* Queues the request if its model has to be loaded first, or if earlier requests still wait for
 * that. It is then accepted, and holds the caller's pin on the service. */
THAL_MUST_USE thal_status thal_service_wait_for_load(thal_service *service, thal_request *request,
                                                     thal_wait_terms terms, bool *out_waits);

#endif
