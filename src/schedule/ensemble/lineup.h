/* Keeps the requests of one sequence to one ensemble in their order of arrival, however its earlier
 * steps finish. The server has one lineup, so that the order outlasts a reload of the ensemble.
 * Thread-safe. Its lock is taken before an ensemble's. */
#ifndef THAL_SCHEDULE_ENSEMBLE_LINEUP_H
#define THAL_SCHEDULE_ENSEMBLE_LINEUP_H

#include "base/list.h"
#include "request/request.h"

typedef struct thal_lineup thal_lineup;

/* Its owner embeds it. */
typedef struct thal_lineup_place {
    const thal_request_body *body; /* Names the ensemble and the sequence. */
    void (*wake)(void *context);   /* Runs under the lock, once it is no longer behind. */
    void *context;
    atomic_bool is_behind; /* An earlier request of its sequence has not left. */

    /* Private. */
    thal_link link;
    thal_link *bucket; /* NULL unless it is in the lineup. */
} thal_lineup_place;

THAL_MUST_USE thal_status thal_lineup_create(thal_lineup **out_lineup);
/* Accepts NULL. */
void thal_lineup_destroy(thal_lineup *lineup);

/* Does nothing for a request that has no sequence. */
void thal_lineup_join(thal_lineup *lineup, thal_lineup_place *place);
/* Does nothing unless the place is in the lineup. */
void thal_lineup_leave(thal_lineup *lineup, thal_lineup_place *place);

#endif
