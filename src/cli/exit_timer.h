/* Keeps --exit-timeout-secs on a thread of its own, so that it bounds every wait of a stopping
 * server, those in frameworks and exit handlers included. */
#ifndef THAL_EXIT_TIMER_H
#define THAL_EXIT_TIMER_H

#include "os/thread.h"

#include <stdatomic.h>

typedef struct thal_exit_timer {
    int timeout_s;
    uint64_t deadline_ns;
    thal_latch started;
    _Atomic(const char *) stage;
    atomic_bool expired;
} thal_exit_timer;

/* It must not move, and lasts until the process exits. */
THAL_MUST_USE thal_status thal_exit_timer_init(thal_exit_timer *timer, int timeout_s);

/* Once. The timeout begins after `grace_s`, and cannot be called off. */
void thal_exit_timer_start(thal_exit_timer *timer, unsigned grace_s);

/* Names what the exit waits for from now on, as in "models were still running". A constant. */
void thal_exit_timer_set_stage(thal_exit_timer *timer, const char *stage);

/* Logs the stage and exits with status 1. Other threads are still at work, so nothing is freed and
 * no exit handler runs. */
_Noreturn void thal_exit_timer_expire(thal_exit_timer *timer);

#endif
