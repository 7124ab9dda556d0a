/* Counts the users of something, so that its owner can wait for them before tearing it down.
 * Pinning costs one atomic operation. Thread-safe. */
#ifndef THAL_OS_PINS_H
#define THAL_OS_PINS_H

#include "os/thread.h"

#include <stdatomic.h>

typedef struct thal_pins {
    atomic_size_t count; /* The users, and the owner until it drains. */
    thal_latch drained;
} thal_pins;

static inline void thal_pins_init(thal_pins *pins)
{
    atomic_init(&pins->count, 1);
    thal_latch_init(&pins->drained, 1);
}

/* For a caller that holds a pin already, or otherwise knows that the count is above 0. */
static inline void thal_pins_add(thal_pins *pins)
{
    atomic_fetch_add_explicit(&pins->count, 1, memory_order_relaxed);
}

/* False if the count has reached 0. */
static inline bool thal_pins_try_add(thal_pins *pins)
{
    size_t count = atomic_load_explicit(&pins->count, memory_order_relaxed);
    while (count && !atomic_compare_exchange_weak(&pins->count, &count, count + 1))
        continue;
    return count > 0;
}

static inline void thal_pins_remove(thal_pins *pins)
{
    if (atomic_fetch_sub_explicit(&pins->count, 1, memory_order_acq_rel) == 1)
        thal_latch_count_down(&pins->drained);
}

/* For the owner, once. Returns false if the deadline passed with users left. */
static inline bool thal_pins_drain(thal_pins *pins, uint64_t deadline_ns)
{
    thal_pins_remove(pins);
    return thal_latch_wait(&pins->drained, deadline_ns);
}

static inline void thal_pins_deinit(thal_pins *pins)
{
    thal_latch_deinit(&pins->drained);
}

#endif
