/* The rate limiter: an instance may run a batch only while it holds the resources that its group
 * names. A scheduler asks before it forms the batch, so requests wait in their own queue, where
 * they can still be batched, cancelled or timed out.
 *
 * Thread-safe. It calls back only from a timer, so any lock may be held. */
#ifndef THAL_LIMITER_H
#define THAL_LIMITER_H

#include "model/instance.h"

#define THAL_EVERY_DEVICE (-1)

/* One --rate-limit-resource. */
typedef struct thal_resource_limit {
    const char *name;
    uint32_t count;
    int32_t device; /* Or THAL_EVERY_DEVICE. */
} thal_resource_limit;

typedef struct thal_limiter thal_limiter;

/* The permits of one model's instances. All functions accept NULL, for a model with no limits. */
typedef struct thal_permits thal_permits;

/* The limits are borrowed. */
THAL_MUST_USE thal_status thal_limiter_create(const thal_resource_limit *limits, size_t count,
                                              thal_limiter **out_limiter);

/* After every model's permits. Accepts NULL. */
void thal_limiter_destroy(thal_limiter *limiter);

/* Registers the model with its runtime's limiter, if there is one. `on_grant` runs on the timer
 * thread when an instance that was refused would now succeed. Grants that it does not take go to
 * others. */
THAL_MUST_USE thal_status thal_permits_create(const thal_model *model, thal_callback *on_grant,
                                              void *context, thal_permits **out_permits);

/* Once no batch runs. Waits for the callback, so hold no lock. */
void thal_permits_destroy(thal_permits *permits);

/* Whether the instance may run a batch now. If not, it is waiting in line. */
bool thal_permits_take(thal_permits *permits, const thal_instance *instance);
bool thal_permits_is_waiting(const thal_permits *permits, const thal_instance *instance);

/* Returns the resources after a batch. With `wants_more`, the instance queues for them again. */
void thal_permits_return(thal_permits *permits, const thal_instance *instance, bool wants_more);

#endif
