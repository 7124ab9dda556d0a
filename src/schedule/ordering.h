/* preserve_ordering: holds responses back until those of all earlier requests have gone out. */
#ifndef THAL_ORDERING_H
#define THAL_ORDERING_H

#include "os/pins.h"
#include "request/request.h"

typedef struct thal_ordering {
    pthread_mutex_t lock;
    thal_link entries;
    bool delivering; /* A thread is delivering, with the lock dropped. */
    thal_pins users;
} thal_ordering;

void thal_ordering_init(thal_ordering *ordering);

/* Once every request has been answered. Blocks briefly. */
void thal_ordering_deinit(thal_ordering *ordering);

/* Allocates what the request will need, so that entering cannot fail. */
THAL_MUST_USE thal_status thal_ordering_prepare(thal_ordering *ordering, thal_request *request);

/* Gives a prepared request the next place in line. Calls nothing, so any lock may be held. */
void thal_ordering_enter(thal_request *request);

bool thal_ordering_has_entered(const thal_request *request);

#endif
